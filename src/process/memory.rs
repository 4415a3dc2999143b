use std::{fs::File, os::unix::fs::FileExt};

use super::{Error, Result, Tid};

/// An address space, exactly as it is, breakpoints included.
///
/// `/proc/PID/mem` stays usable when the thread that it was opened through exits, and it can
/// write to read-only code.
pub struct Memory(File);

impl Memory {
    pub fn open(tid: Tid) -> Result<Self> {
        let path = format!("/proc/{tid}/mem");
        let file = File::options().read(true).write(true).open(path);
        file.map(Self)
            .map_err(Error::during("open the process's memory"))
    }

    /// Returns how many bytes could be read; they end at the first unmapped page.
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.0.read_at(buffer, address).unwrap_or(0)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let written = self.0.write_at(bytes, address).unwrap_or(0);
        if written == bytes.len() {
            return Ok(());
        }
        Err(Error::Memory {
            action: "write",
            address: address + written as u64,
        })
    }
}
