//! What the tables for exception handling say. Stripped files have them too.

use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, EhFrame, EndianSlice, LittleEndian, Reader, UnwindSection};
use object::{Object, ObjectSection};

/// A function, or its cold part, as `.eh_frame` knows it.
pub struct Described {
    pub range: Range<u64>,
    /// The address of its table of call sites (LSDA).
    pub call_sites: Option<u64>,
}

/// Sorted by address.
pub fn described_functions(elf: &object::File) -> Vec<Described> {
    let Some(section) = elf.section_by_name(".eh_frame") else {
        return Vec::new();
    };
    let mut frames = EhFrame::new(section.data().unwrap_or_default(), LittleEndian);
    frames.set_address_size(if elf.is_64() { 8 } else { 4 });
    let bases = BaseAddresses::default().set_eh_frame(section.address());
    let (mut entries, mut functions) = (frames.entries(&bases), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(EhFrame::cie_from_offset)
        {
            functions.push(Described {
                range: entry.initial_address()..entry.end_address(),
                call_sites: entry.lsda().and_then(|pointer| pointer.direct().ok()),
            });
        }
    }
    functions.sort_by_key(|function| function.range.start);
    functions
}

/// Where an exception lands that passes the instruction at `offset`, both from the function's
/// start. Knows the table's form that GCC and LLVM write.
pub fn landing_pad(table: &[u8], offset: u64) -> Option<u64> {
    const OMITTED: u8 = gimli::DW_EH_PE_omit.0;
    let mut table = EndianSlice::new(table, LittleEndian);
    if table.read_u8().ok()? != OMITTED {
        return None;
    }
    if table.read_u8().ok()? != OMITTED {
        table.read_uleb128().ok()?; // where the caught types are
    }
    let encoding = gimli::DwEhPe(table.read_u8().ok()?);
    let length = table.read_uleb128().ok()?;
    table.truncate(length as usize).ok()?;
    loop {
        let mut field = || match encoding {
            gimli::DW_EH_PE_uleb128 => table.read_uleb128().ok(),
            gimli::DW_EH_PE_udata4 => table.read_u32().ok().map(u64::from),
            _ => None,
        };
        let (start, length, pad) = (field()?, field()?, field()?);
        if offset.checked_sub(start)? < length {
            return (pad != 0).then_some(pad);
        }
        table.read_uleb128().ok()?; // the action
    }
}
