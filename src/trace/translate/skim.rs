//! Tells the most common instructions without decoding them.
//!
//! Decoding takes a few hundred instructions, and mispredicts a branch or two. This leaves whatever
//! it is not sure of to the decoder. The formats are those of the Intel SDM, volume 2, chapter 2.

use std::hint::select_unpredictable as select;

use crate::trace::flow::{Branch, BranchKind};

/// What one byte of an instruction says. Those of an instruction's bytes are added up.
type Traits = u16;
/// Like the bits of REX: which of them would make it more than plain.
const BY_REX_B: Traits = 1;
const BY_REX_X: Traits = 2;
const BY_REX_R: Traits = 4;
const BY_REX_W: Traits = 8;
const IS_RELATIVE: Traits = 1 << 4;
/// Of a ModRM: its `reg` is not 0, and its `rm` is a register.
const NOT_FIRST: Traits = 1 << 5;
const NOT_MEMORY: Traits = 1 << 6;
const IS_UNKNOWN: Traits = 1 << 7;
/// The high byte counts bytes.
const BYTE: Traits = 1 << 8;

#[derive(Clone, Copy)]
#[repr(align(8))]
struct Form {
    traits: Traits,
    /// All ones if a ModRM follows.
    operands: Traits,
    /// The traits that it must not have, whatever its REX.
    ruled_out: Traits,
}

impl Form {
    const fn new(has_modrm: bool, immediate: Traits) -> Self {
        Self {
            traits: (1 + immediate) * BYTE,
            operands: if has_modrm { !0 } else { 0 },
            ruled_out: IS_RELATIVE | IS_UNKNOWN,
        }
    }

    const fn with(mut self, traits: Traits) -> Self {
        self.traits |= traits;
        self
    }

    const fn unless(mut self, traits: Traits) -> Self {
        self.ruled_out |= traits;
        self
    }

    /// With 0x100 for the escape byte 0x0f.
    const fn of(opcode: usize) -> Self {
        let modrm = Self::new(true, 0);
        let register = if_borrowed(opcode, BY_REX_B);
        match opcode {
            // Arithmetic, `test`, `mov`, `movsxd` and shifts.
            0x00..0x40 if opcode % 8 < 4 => modrm,
            0x00..0x40 if opcode % 8 == 4 => Self::new(false, 1),
            0x00..0x40 if opcode % 8 == 5 => Self::new(false, 4),
            0x63 | 0x84 | 0x85 | 0x88..=0x8b | 0xd1 | 0xd3 => modrm,
            0xa8 => Self::new(false, 1),
            0x6b | 0x80 | 0x83 | 0xc0 | 0xc1 => Self::new(true, 1),
            0x69 | 0x81 => Self::new(true, 4),
            0xc6 | 0xf6 => Self::new(true, 1).unless(NOT_FIRST),
            0xf7 => Self::new(true, 4).unless(NOT_FIRST),
            // The wide form may announce a restartable sequence.
            0xc7 => Self::new(true, 4).unless(NOT_FIRST).with(BY_REX_W),
            0xb8..=0xbf => Self::new(false, 4).with(register | BY_REX_W),
            // `lea`, `push`, `pop`, and sign extensions of rax.
            0x8d => modrm.unless(NOT_MEMORY),
            0x50..=0x5f => Self::new(false, 0).with(register),
            0x98 | 0x99 => Self::new(false, 0),
            // `movups`, `nop`, `movaps`, `cmovcc`, `setcc`, `imul`, `movzx` and `movsx`.
            0x110 | 0x111 | 0x11f | 0x128 | 0x129 | 0x140..=0x14f | 0x190..=0x19f => modrm,
            0x1af | 0x1b6 | 0x1b7 | 0x1be | 0x1bf => modrm,
            _ => modrm.with(IS_UNKNOWN),
        }
    }
}

/// `traits`, if a REX bit would make the low three bits of `field` name r10 or r11.
const fn if_borrowed(field: usize, traits: Traits) -> Traits {
    if field & 6 == 2 { traits } else { 0 }
}

const fn of_modrm(modrm: usize) -> Traits {
    let (mode, reg, rm) = (modrm >> 6, modrm >> 3 & 7, modrm & 7);
    let traits = match (mode, rm) {
        (0, 5) => (4 * BYTE) | IS_RELATIVE,
        (0, _) => 0,
        (1, _) => BYTE,
        (2, _) => 4 * BYTE,
        _ => NOT_MEMORY,
    };
    let not_first = if reg == 0 { 0 } else { NOT_FIRST };
    (BYTE + traits) | not_first | if_borrowed(rm, BY_REX_B) | if_borrowed(reg, BY_REX_R)
}

/// In place of the scale, the top two bits hold the mode of the ModRM that would call for it.
const fn of_sib(sib: usize) -> Traits {
    let (mode, index, base) = (sib >> 6, sib >> 3 & 7, sib & 7);
    let length = match (mode, base) {
        (3, _) => return 0,
        (0, 5) => 5,
        _ => 1,
    };
    (length * BYTE) | if_borrowed(base, BY_REX_B) | if_borrowed(index, BY_REX_X)
}

macro_rules! table {
    ($of:path, $length:expr) => {{
        let (mut all, mut index) = ([$of(0); $length], 0);
        while index < $length {
            all[index] = $of(index);
            index += 1;
        }
        all
    }};
}

static FORMS: [Form; 0x200] = table!(Form::of, 0x200);
static MODRMS: [Traits; 0x100] = table!(of_modrm, 0x100);
static SIBS: [Traits; 0x100] = table!(of_sib, 0x100);

/// The length of the instruction that `code` begins with, if that is whole, does not branch, and
/// uses none of r10, r11 and rip. It takes no branch to find out.
#[inline(always)]
pub fn plain_length(code: &[u8]) -> Option<usize> {
    let bytes = u64::from_le_bytes(*code.first_chunk()?);
    let has_rex = bytes & 0xf0 == 0x40;
    let (rex, bytes) = select(has_rex, (bytes as Traits & 15, bytes >> 8), (0, bytes));
    let has_escape = bytes & 0xff == 0x0f;
    let bytes = select(has_escape, bytes >> 8, bytes) as usize;
    let form = FORMS[usize::from(has_escape) << 8 | bytes & 0xff];
    let (modrm, sib) = (bytes >> 8 & 0xff, bytes >> 16 & 0x3f);
    let operands = MODRMS[modrm] + select(modrm & 7 == 4, SIBS[modrm & 0xc0 | sib], 0);
    let traits = form.traits + (operands & form.operands);
    let length = usize::from(has_rex) + usize::from(has_escape) + usize::from(traits / BYTE);
    (traits & (rex | form.ruled_out) == 0 && length <= code.len()).then_some(length)
}

/// The direct branch or the return that `code` begins with, if that has no prefix, and the low
/// nibble of its opcode if it is a `jcc`.
#[inline(always)]
pub fn branch(code: &[u8], at: u64) -> Option<(Branch, Option<u8>)> {
    use BranchKind::*;
    let (kind, opcode, length, distance) = match *code {
        [opcode @ 0x70..=0x7f, near, ..] => (Conditional, opcode, 2, i32::from(near as i8)),
        [0x0f, opcode @ 0x80..=0x8f, a, b, c, d, ..] => {
            (Conditional, opcode, 6, i32::from_le_bytes([a, b, c, d]))
        }
        [0xe8, a, b, c, d, ..] => (Call, 0, 5, i32::from_le_bytes([a, b, c, d])),
        [0xe9, a, b, c, d, ..] => (Jump, 0, 5, i32::from_le_bytes([a, b, c, d])),
        [0xeb, near, ..] => (Jump, 0, 2, i32::from(near as i8)),
        [0xc3, ..] => (Return, 0, 1, 0),
        _ => return None,
    };
    let next = at.wrapping_add(length.into());
    let (target, stack_change) = match kind {
        Return => (0, 8),
        Call => (next.wrapping_add_signed(distance.into()), -8),
        _ => (next.wrapping_add_signed(distance.into()), 0),
    };
    let branch = Branch::new(kind, at, length, target, stack_change);
    Some((branch, (kind == Conditional).then_some(opcode & 15)))
}

/// Whether `code` begins like an entry of a PLT: with a jump through a pointer next to the code.
pub fn is_plt_entry(code: &[u8]) -> bool {
    const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    let code = code.strip_prefix(ENDBR64).unwrap_or(code);
    matches!(code, [0xff, 0x25, ..] | [0xf2, 0xff, 0x25, ..])
}

#[cfg(test)]
mod tests {
    use iced_x86::{Code, Decoder, DecoderOptions};

    use super::*;
    use crate::trace::translate::{
        kinds::{condition_of, is_translatable},
        operands::Needs,
    };

    #[test]
    fn the_decoder_agrees_on_every_branch_that_is_found() {
        let mut found = 0;
        for (start, rest) in (0..=u16::MAX).flat_map(|it| [(it, 0x11), (it, 0xee)]) {
            let mut code = [rest; 16];
            code[..2].copy_from_slice(&start.to_le_bytes());
            let Some((skimmed, condition)) = branch(&code, 0x1000) else {
                continue;
            };
            let it = Decoder::with_ip(64, &code, 0x1000, DecoderOptions::NONE).decode();
            assert!(is_translatable(&it) && Needs::of(&it).are_none());
            assert_eq!(Branch::of(&it), Some(skimmed));
            assert_eq!(condition_of(&it), condition);
            assert_eq!(branch(&code[..it.len() - 1], 0x1000), None);
            found += 1;
        }
        assert_eq!(found, 2 * (20 * 256 + 16));
    }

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
