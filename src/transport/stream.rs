use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::OwnedFd,
};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use tokio::io::{Interest, unix::AsyncFd};

/// A two-way byte stream over any descriptors that can be polled.
///
/// Calls go straight to the kernel first, and wait in the runtime only if they would block.
pub struct Stream {
    input: AsyncFd<File>,
    output: AsyncFd<File>,
}

fn register(descriptor: OwnedFd, interest: Interest) -> io::Result<AsyncFd<File>> {
    let flags = OFlag::from_bits_retain(fcntl(&descriptor, FcntlArg::F_GETFL)?);
    fcntl(&descriptor, FcntlArg::F_SETFL(flags | OFlag::O_NONBLOCK))?;
    // SAFETY: the `File` owns its descriptor, and is never replaced.
    unsafe { AsyncFd::register_with_interest(File::from(descriptor), interest) }.map_err(Into::into)
}

impl Stream {
    pub fn new(descriptor: impl Into<OwnedFd>) -> io::Result<Self> {
        let descriptor = descriptor.into();
        Self::of_pair(descriptor.try_clone()?, descriptor)
    }

    pub fn of_pair(input: OwnedFd, output: OwnedFd) -> io::Result<Self> {
        Ok(Self {
            input: register(input, Interest::READABLE)?,
            output: register(output, Interest::WRITABLE)?,
        })
    }

    /// `None` if nothing has arrived, and `Some(0)` at the end.
    pub fn try_read(&self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        match self.input.get_ref().read(buffer) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Cancelling it loses nothing.
    pub async fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        (self
            .input
            .async_io(Interest::READABLE, |mut file| file.read(buffer)))
        .await
    }

    /// Writes as much as fits at once.
    pub fn try_write(&self, bytes: &[u8]) -> io::Result<usize> {
        match self.output.get_ref().write(bytes) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(0),
            outcome => outcome,
        }
    }

    /// Writes at least one byte. Cancelling it writes none.
    pub async fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        (self
            .output
            .async_io(Interest::WRITABLE, |mut file| file.write(bytes)))
        .await
    }
}
