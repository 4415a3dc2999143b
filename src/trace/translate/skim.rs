//! Tells the most common instructions that can be copied as they are, without decoding them.
//!
//! Decoding mispredicts a branch or two for each instruction. This takes none, and leaves whatever
//! it is not sure of to the decoder. The formats are those of the Intel SDM, volume 2, chapter 2.

use std::hint::select_unpredictable as select;

/// The low bits of a form are the size of its immediate.
const IMMEDIATE: u32 = 7;
const KNOWN: u8 = 1 << 3;
const MODRM: u8 = KNOWN | 1 << 4;
/// The rest each rule something out: a ModRM whose `reg` is not 0, a register as `rm`, and REX.W.
const ONLY_FIRST: u8 = 1 << 5;
const ONLY_MEMORY: u8 = 1 << 6;
const ONLY_NARROW: u8 = 1 << 7;

/// By opcode, with 0x100 for the escape byte 0x0f.
static FORMS: [u8; 0x200] = {
    let mut forms = [0; 0x200];
    let mut opcode = 0;
    while opcode < forms.len() {
        forms[opcode] = match opcode {
            // Arithmetic, `test`, `mov`, `movsxd` and shifts.
            0x00..0x40 if opcode % 8 < 4 => MODRM,
            0x63 | 0x84 | 0x85 | 0x88..=0x8b | 0xd1 | 0xd3 => MODRM,
            0x80 | 0x83 | 0xc1 => MODRM | 1,
            0x81 => MODRM | 4,
            0xc6 | 0xf6 => MODRM | ONLY_FIRST | 1,
            // The wide form may announce a restartable sequence.
            0xc7 => MODRM | ONLY_FIRST | ONLY_NARROW | 4,
            0xb8..=0xbf => KNOWN | ONLY_NARROW | 4,
            // `lea`, `push` and `pop`.
            0x8d => MODRM | ONLY_MEMORY,
            0x50..=0x5f => KNOWN,
            // `movups`, `nop`, `movaps`, `cmovcc`, `setcc`, `imul`, `movzx` and `movsx`.
            0x110 | 0x111 | 0x11f | 0x128 | 0x129 | 0x140..=0x14f | 0x190..=0x19f => MODRM,
            0x1af | 0x1b6 | 0x1b7 | 0x1be | 0x1bf => MODRM,
            _ => 0,
        };
        opcode += 1;
    }
    forms
};

/// The length of the instruction that `code` begins with, if that is whole, does not branch, and
/// uses none of r10, r11 and rip.
#[inline(always)]
pub fn plain_length(code: &[u8]) -> Option<usize> {
    let bytes = u64::from_le_bytes(*code.first_chunk()?);
    let has_rex = u32::from(bytes & 0xf0 == 0x40);
    let rex = bytes as u32 & (15 * has_rex);
    let bytes = (bytes >> (8 * has_rex)) as u32;
    let has_escape = u32::from(bytes & 0xff == 0x0f);
    let [opcode, modrm, sib, _] = (bytes >> (8 * has_escape)).to_le_bytes().map(u32::from);
    let form = FORMS[(has_escape << 8 | opcode) as usize];
    let is = |flags: u8| form & flags == flags;

    let (mode, reg, rm) = (modrm >> 6, modrm >> 3 & 7, modrm & 7);
    let has_sib = (mode != 3) & (rm == 4);
    let base = select(has_sib, sib, rm) & 7;
    let has_no_base = (mode == 0) & (base == 5);
    let displacement = u32::from(mode == 1) + 4 * u32::from((mode == 2) | has_no_base);
    let operands = select(is(MODRM), 1 + u32::from(has_sib) + displacement, 0);
    let length = has_rex + has_escape + 1 + operands + (u32::from(form) & IMMEDIATE);

    let is_borrowed = |field: u32, rex_bit: u32| (field & 6 == 2) & (rex & rex_bit != 0);
    let is_doubtful = !is(KNOWN)
        | is_borrowed(select(is(MODRM), base, opcode), 1)
        | is_borrowed(sib >> 3, 2)
        | is_borrowed(reg, 4)
        | is(MODRM) & has_no_base & !has_sib
        | is(ONLY_FIRST) & (reg != 0)
        | is(ONLY_MEMORY) & (mode == 3)
        | is(ONLY_NARROW) & (rex & 8 != 0)
        | (length as usize > code.len());
    (!is_doubtful).then_some(length as usize)
}

#[cfg(test)]
mod tests {
    use iced_x86::{Code, Decoder, DecoderOptions};

    use super::*;
    use crate::trace::{
        flow::Branch,
        translate::{kinds::is_translatable, operands::Needs},
    };

    #[test]
    fn the_decoder_agrees_on_every_instruction_that_is_taken_for_plain() {
        let prefixes = (0x40..0x50).map(|rex| vec![rex]).chain([vec![]]);
        let prefixes = prefixes.flat_map(|rex| [[&rex[..], &[0x0f]].concat(), rex]);
        let mut plain = 0;
        for prefix in prefixes {
            let mut code = [0x11; 16];
            code[..prefix.len()].copy_from_slice(&prefix);
            // The scale in a SIB byte decides nothing.
            let sibs = |modrm: u8| 0..if modrm & 7 == 4 { 64 } else { 1 };
            let pairs = (0..=u16::MAX).map(u16::to_le_bytes);
            for ([opcode, modrm], sib) in pairs.flat_map(|it| sibs(it[1]).map(move |sib| (it, sib)))
            {
                code[prefix.len()..][..3].copy_from_slice(&[opcode, modrm, sib]);
                let Some(length) = plain_length(&code) else {
                    continue;
                };
                let it = Decoder::new(64, &code, DecoderOptions::NONE).decode();
                let is_plain = is_translatable(&it)
                    && Branch::of(&it).is_none()
                    && Needs::of(&it).are_none()
                    && !it.is_ip_rel_memory_operand()
                    && it.code() != Code::Mov_rm64_imm32;
                assert!(is_plain && it.len() == length, "{code:02x?}");
                assert_eq!(plain_length(&code[..length - 1]), None);
                plain += 1;
            }
        }
        assert!(plain > 1_000_000, "{plain}");
    }
}
