//! Facts about the process as a whole.

use std::{ffi::OsStr, fmt::Write, os::unix::ffi::OsStrExt, path::Path};

use super::{Outcome, Session, registers::target_description};
use crate::{
    process::{Pid, Target, Tid, status_field, x86_64::Abi},
    protocol::{
        Failure, Reply, Xml,
        packets::{Document, Inspection},
    },
};

impl Session<'_> {
    pub(super) fn handle_inspection(&mut self, request: Inspection) -> Outcome {
        let target = self.target()?;
        let address = match request {
            Inspection::ProcessInfo => return Ok(process_info(target.pid(), target.abi())),
            Inspection::Read(document, (offset, length)) => {
                return Ok(Reply::of_part(&self.document(document)?, offset, length));
            }
            Inspection::LinkerInterfaceAddress => target.debug_pointer_address()?,
            Inspection::FileLoadAddress(path) => load_address(target, &path)?,
        };
        Ok(Reply::of(format_args!("{address:016x}")))
    }

    fn document(&self, document: Document) -> Outcome<Vec<u8>> {
        let target = self.target()?;
        Ok(match document {
            Document::TargetDescription => target_description(target.abi()).into(),
            Document::AuxiliaryVector => target.auxiliary_vector()?,
            Document::Libraries => library_list(target)?.into(),
            Document::SignalInfo => {
                let info = self.thread(None)?.1.siginfo();
                let info =
                    info.ok_or_else(|| Failure::new("the thread did not stop for a signal"))?;
                info.to_bytes()
            }
        })
    }
}

pub(super) fn process_info(pid: Pid, abi: Abi) -> Reply {
    let number = |name: &str, index: usize| {
        let field = status_field(Tid::leader_of(pid), name)?;
        field.split_whitespace().nth(index)?.parse::<u32>().ok()
    };
    let mut reply = Reply::default();
    let numbers = [
        ("pid", number("Pid", 0)),
        ("parent-pid", number("PPid", 0)),
        ("real-uid", number("Uid", 0)),
        ("real-gid", number("Gid", 0)),
        ("effective-uid", number("Uid", 1)),
        ("effective-gid", number("Gid", 1)),
    ];
    for (key, number) in numbers {
        number.map(|number| reply.field(key, format_args!("{number:x}")));
    }
    reply
        .hex_field("triple", abi.triple())
        .text("ostype:linux;endian:little;")
        .field("ptrsize", abi.word_size());
    reply
}

fn library_list(target: &Target) -> Outcome<String> {
    let list = target.libraries()?;
    let mut xml = String::from("<library-list-svr4 version=\"1.0\"");
    if let Some(main) = list.main_link_map {
        write!(xml, " main-lm=\"{main:#x}\"")?;
    }
    xml += ">";
    for library in list.libraries {
        write!(
            xml,
            "<library name=\"{}\" lm=\"{:#x}\" l_addr=\"{:#x}\" l_ld=\"{:#x}\"/>",
            Xml(&library.path),
            library.link_map,
            library.load_bias,
            library.dynamic_section,
        )?;
    }
    Ok(xml + "</library-list-svr4>")
}

fn load_address(target: &Target, path: &[u8]) -> Outcome<u64> {
    let wanted = Path::new(OsStr::from_bytes(path));
    let wanted = wanted.canonicalize().unwrap_or_else(|_| wanted.into());
    let mut regions = target.regions()?.into_iter();
    let first = regions.find(|region| Path::new(OsStr::from_bytes(&region.name)) == wanted);
    let missing = || Failure::new(format_args!("{} is not mapped", wanted.display())).with_code(1);
    Ok(first.ok_or_else(missing)?.range.start)
}
