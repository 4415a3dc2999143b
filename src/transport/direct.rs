//! Connections whose other end the user has chosen, so that nobody needs to be vetted.

use std::{
    fs::File,
    io,
    os::fd::{AsFd, FromRawFd, OwnedFd, RawFd},
};

use nix::{errno::Errno, unistd};
use socket2::{SockAddr, Socket, Type};
use tokio::net::TcpStream;

use super::{Address, Stream, tcp};

/// Takes over a descriptor that we were started with, so that no program inherits it. Call this
/// before opening anything, or a wrong number could name a descriptor of our own.
pub fn inherit(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: takes no pointer.
    let copy = Errno::result(unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3) })?;
    // SAFETY: the copy is new, so nothing else owns it.
    let copy = unsafe { OwnedFd::from_raw_fd(copy) };
    let null = || File::options().read(true).write(true).open("/dev/null");
    match number {
        0 => unistd::dup2_stdin(null()?)?,
        1 => unistd::dup2_stdout(io::stderr().as_fd())?,
        2 => unistd::dup2_stderr(null()?)?,
        // SAFETY: it is open, and whoever started us has handed it over.
        _ => drop(unsafe { OwnedFd::from_raw_fd(number) }),
    }
    tcp::tune(&copy);
    Ok(copy)
}

/// Takes our input and output. A program then reads nothing, and writes to our standard error.
pub fn take_stdio() -> io::Result<Stream> {
    Stream::of_pair(inherit(0)?, inherit(1)?)
}

pub async fn connect(address: &Address) -> io::Result<Stream> {
    let mut failure = io::ErrorKind::AddrNotAvailable.into();
    for candidate in address.resolve()? {
        match connect_to(&candidate).await {
            Ok(connection) => {
                tcp::tune(&connection);
                return Stream::new(connection);
            }
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

async fn connect_to(address: &SockAddr) -> io::Result<OwnedFd> {
    if let Some(address) = address.as_socket() {
        return Ok(TcpStream::connect(address).await?.into_std()?.into());
    }
    // A Unix socket answers at once.
    let socket = Socket::new(address.domain(), Type::STREAM.nonblocking(), None)?;
    socket.connect(address)?;
    Ok(socket.into())
}
