//! A file for code that had none, such as a JIT compiler's. LLDB and perf load only files.

use bytes::BufMut;

const HEADER_SIZE: u16 = 64;
const SEGMENT_SIZE: u16 = 56;
const SECTION_SIZE: u16 = 64;
/// The code has a page of its own, as if it were to be mapped.
const CODE_OFFSET: u64 = 4096;
const NAMES: &[u8] = b"\0.text\0.shstrtab\0";

/// A position-independent ELF file with `code` at address 0, as its one segment and `.text`.
pub fn wrap_in_elf(code: &[u8]) -> Vec<u8> {
    let size = code.len() as u64;
    let sections_offset = u64::from(HEADER_SIZE + SEGMENT_SIZE);
    let names_offset = sections_offset + 3 * u64::from(SECTION_SIZE);
    let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    file.put_u16_le(libc::ET_DYN);
    file.put_u16_le(libc::EM_X86_64);
    file.put_u32_le(libc::EV_CURRENT);
    for entry_or_table in [0, HEADER_SIZE.into(), sections_offset] {
        file.put_u64_le(entry_or_table);
    }
    file.put_u32_le(0);
    for size_or_count in [HEADER_SIZE, SEGMENT_SIZE, 1, SECTION_SIZE, 3, 2] {
        file.put_u16_le(size_or_count);
    }

    file.put_u32_le(libc::PT_LOAD);
    file.put_u32_le(libc::PF_R | libc::PF_X);
    for field in [CODE_OFFSET, 0, 0, size, size, CODE_OFFSET] {
        file.put_u64_le(field);
    }

    const PROGRAM_BITS: u32 = 1;
    const STRINGS: u32 = 3;
    const LOADED_CODE: u64 = 6;
    for (name, kind, flags, offset, size) in [
        (0, 0, 0, 0, 0),
        (1, PROGRAM_BITS, LOADED_CODE, CODE_OFFSET, size),
        (7, STRINGS, 0, names_offset, NAMES.len() as u64),
    ] {
        file.put_u32_le(name);
        file.put_u32_le(kind);
        for field in [flags, 0, offset, size, 0, 0, 0] {
            file.put_u64_le(field);
        }
    }
    file.put_slice(NAMES);
    file.resize(CODE_OFFSET as usize, 0);
    file.put_slice(code);
    file
}
