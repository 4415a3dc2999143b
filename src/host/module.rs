use std::{io, path::Path};

use object::{Architecture, Object, ReadCache};

use super::files::{digest_file, open_regular};
use crate::process::x86_64::Abi;

/// An executable or library, as LLDB needs to know it to find its own copy.
pub struct Module {
    pub identity: Vec<u8>,
    pub abi: Abi,
    pub size: u64,
}

impl Module {
    pub fn read(path: &Path) -> io::Result<Self> {
        let file = open_regular(path)?;
        let size = file.metadata()?.len();
        let contents = ReadCache::new(file);
        let elf = object::File::parse(&contents).map_err(io::Error::other)?;
        let abi = match elf.architecture() {
            Architecture::X86_64 => Abi::X86_64,
            Architecture::I386 => Abi::I386,
            _ => return Err(io::Error::other("it is built for another kind of machine")),
        };
        // LLDB works out the identity of its copy in the same order.
        let identity = match (elf.build_id(), elf.gnu_debuglink()) {
            (Ok(Some(id @ [_, ..])), _) => id.to_vec(),
            (_, Ok(Some((_, checksum @ 1..)))) => checksum.to_le_bytes().into(),
            _ => {
                let mut checksum = crc32fast::Hasher::new();
                digest_file(path, |piece| checksum.update(piece))?;
                checksum.finalize().to_le_bytes().into()
            }
        };
        Ok(Self {
            identity,
            abi,
            size,
        })
    }
}
