//! Memory, breakpoints and watchpoints.

use super::scanning;
use crate::{
    process::{
        BreakpointKind, Condition, Error, Permissions, Target,
        x86_64::{Layout, WATCH_SLOTS, Watch, WatchKind},
    },
    protocol::{
        Failure, LARGEST_PACKET, Reply,
        packets::{Memory, PointKind},
    },
    session::{Outcome, Session},
};

/// `None` for a software breakpoint.
fn watch(kind: PointKind, (address, length): (u64, u64)) -> Option<Watch> {
    let kind = match kind {
        PointKind::Software => return None,
        PointKind::Hardware => WatchKind::Execute,
        PointKind::Write => WatchKind::Write,
        PointKind::Read | PointKind::Access => WatchKind::Access,
    };
    Some(Watch {
        kind,
        address,
        length,
    })
}

impl Session<'_> {
    pub(in crate::session) fn handle_memory(&mut self, request: Memory) -> Outcome {
        match request {
            // This is how LLDB tests for the packet.
            Memory::ReadBinary((_, 0)) | Memory::ReadHex((_, 0)) | Memory::CanDescribeRegions => {}
            Memory::ReadHex(span) => return read(self.target()?, span).map(Reply::of_hex),
            Memory::ReadBinary(span) => return read(self.target()?, span).map(Reply::of_binary),
            Memory::Write(address, bytes) => self.process()?.write_memory(address, &bytes)?,
            Memory::Allocate(size, letters) => {
                let address = self
                    .process()?
                    .allocate(size, Permissions::from_letters(&letters))?;
                return Ok(Reply::of(format_args!("{address:016x}")));
            }
            Memory::Free(address) => self.process()?.deallocate(address)?,
            Memory::DescribeRegion(address) => return describe_region(self.target()?, address),
            Memory::Search(span, pattern) => {
                return scanning::search(self.target()?, span, &pattern);
            }
            Memory::Checksum(span) => return scanning::checksum(self.target()?, span),
            Memory::Insert(kind, span, conditions) => self.insert(kind, span, &conditions)?,
            Memory::Remove(kind, span) => match watch(kind, span) {
                Some(watch) => self.process()?.remove_watch(watch)?,
                None => self.process()?.remove_breakpoint(span.0)?,
            },
            Memory::WatchpointCount => return Ok(Reply::of(format_args!("num:{WATCH_SLOTS};"))),
        }
        Ok(Reply::ok())
    }

    /// Setting a breakpoint again replaces its conditions.
    fn insert(&mut self, kind: PointKind, span: (u64, u64), conditions: &[Vec<u8>]) -> Outcome<()> {
        let process = self.process()?;
        let conditional = match kind {
            PointKind::Software => Some(BreakpointKind::Software),
            PointKind::Hardware => Some(BreakpointKind::Hardware),
            _ if conditions.is_empty() => None,
            _ => return Err(Failure::new("a watchpoint cannot have a condition")),
        };
        let registers = || Layout::for_gdb(process.target().abi()).registers.len();
        let condition =
            (!conditions.is_empty()).then(|| Condition::compile(conditions, registers()));
        let condition = condition.transpose()?;
        match watch(kind, span) {
            Some(watch) => process.insert_watch(watch)?,
            None => process.insert_breakpoint(span.0)?,
        }
        if let Some(kind) = conditional {
            process.set_condition(kind, span.0, condition);
        }
        Ok(())
    }
}

/// The protocol lets a read return less than was asked for.
fn read(target: &Target, (address, length): (u64, u64)) -> Outcome<Vec<u8>> {
    let mut bytes = vec![0; length.min(LARGEST_PACKET as u64) as usize];
    let length = target.read_some(address, &mut bytes);
    if length == 0 {
        let action = "read";
        return Err(Error::Memory { action, address }.into());
    }
    bytes.truncate(length);
    Ok(bytes)
}

/// An address that is not mapped is in a region that reaches up to the next mapping.
fn describe_region(target: &Target, address: u64) -> Outcome {
    let next = target.region_from(address)?;
    let next = next.as_ref();
    let region = next.filter(|region| region.range.contains(&address));
    let hole = address..next.map_or(u64::MAX, |next| next.range.start);
    let range = region.map_or(hole, |region| region.range.clone());
    let mut reply = Reply::default();
    reply
        .field("start", format_args!("{:x}", range.start))
        .field("size", format_args!("{:x}", range.end - range.start));
    if let Some(region) = region {
        reply
            .field("permissions", region.permissions)
            .field("flags", "");
        if !region.name.is_empty() {
            reply.hex_field("name", &region.name);
        }
    }
    Ok(reply)
}
