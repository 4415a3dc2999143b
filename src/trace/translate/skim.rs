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
/// A restartable sequence, if it is relative.
const MAY_ANNOUNCE: Traits = 1 << 8;
/// The bits from here up count bytes.
const BYTE: Traits = 1 << 9;

/// The first stands for none.
const PREFIXES: [u8; 4] = [0, 0x66, 0xf2, 0xf3];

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

    /// With 0x100 for the escape byte 0x0f, and above that the index of a prefix.
    const fn of(index: usize) -> Self {
        let modrm = Self::new(true, 0);
        let (prefix, opcode) = (PREFIXES[index >> 9], index & 0x1ff);
        let register = if_borrowed(opcode, BY_REX_B);
        // REX.W overrides the prefix, and so would lengthen the immediate.
        let (word, if_word) = match prefix {
            0x66 => (2, BY_REX_W),
            _ => (4, 0),
        };
        match (prefix, opcode) {
            // SSE: moves, arithmetic and conversions, which have a meaning with every prefix.
            (_, 0x110 | 0x111 | 0x12a | 0x12c | 0x158..=0x15a | 0x15c..=0x15f) => modrm,
            // More SSE moves, `endbr64`, `tzcnt`, and SSE's integer operations.
            (0x66 | 0xf3, 0x16f | 0x17e | 0x17f) | (0xf3, 0x11e | 0x1bc) => modrm,
            (0x66, 0x160..=0x16e | 0x174..=0x176 | 0x1d4 | 0x1d6 | 0x1db | 0x1eb | 0x1ef) => modrm,
            (0xf2 | 0xf3, _) => modrm.with(IS_UNKNOWN),
            // Arithmetic, `test`, `mov`, `movsxd` and shifts.
            (_, 0x00..0x40) if opcode % 8 < 4 => modrm,
            (_, 0x00..0x40) if opcode % 8 == 4 => Self::new(false, 1),
            (_, 0x00..0x40) if opcode % 8 == 5 => Self::new(false, word).with(if_word),
            (_, 0x63 | 0x84 | 0x85 | 0x88..=0x8b | 0xd1 | 0xd3) => modrm,
            (_, 0x6a | 0xa8) => Self::new(false, 1),
            (_, 0x6b | 0x80 | 0x83 | 0xc0 | 0xc1) => Self::new(true, 1),
            (_, 0x69 | 0x81) => Self::new(true, word).with(if_word),
            (_, 0xc6 | 0xf6) => Self::new(true, 1).unless(NOT_FIRST),
            (_, 0xf7) => Self::new(true, word).unless(NOT_FIRST).with(if_word),
            // The wide form may announce a restartable sequence.
            (_, 0xc7) => Self::new(true, word).unless(NOT_FIRST).with(BY_REX_W),
            (_, 0xb8..=0xbf) => Self::new(false, word).with(register | BY_REX_W),
            // `lea`, `push`, `pop`, `nop`, sign extensions of rax, and `leave`.
            (_, 0x8d) => modrm.unless(NOT_MEMORY).with(MAY_ANNOUNCE),
            (_, 0x50..=0x5f) => Self::new(false, 0).with(register),
            (_, 0x90 | 0x98 | 0x99 | 0xc9) => Self::new(false, 0),
            // `nop`, `movaps`, `cmovcc`, `setcc`, `bt`, `imul`, `movzx` and `movsx`.
            (_, 0x11f | 0x128 | 0x129 | 0x140..=0x14f | 0x190..=0x19f | 0x1a3) => modrm,
            (_, 0x1af | 0x1b6 | 0x1b7 | 0x1be | 0x1bf) => modrm,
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

static FORMS: [Form; 0x800] = table!(Form::of, 0x800);
static MODRMS: [Traits; 0x100] = table!(of_modrm, 0x100);
static SIBS: [Traits; 0x100] = table!(of_sib, 0x100);

/// The traits of the opcode that `bytes` begin with and of its operands, and those of them that make
/// it more than plain. `forms` are those for its prefix and escape.
#[inline(always)]
fn weigh(forms: &[Form; 0x100], rex: Traits, bytes: usize) -> (Traits, Traits) {
    let form = &forms[bytes & 0xff];
    let (modrm, sib) = (bytes >> 8 & 0xff, bytes >> 16 & 0x3f);
    let operands = MODRMS[modrm] + select(modrm & 7 == 4, SIBS[modrm & 0xc0 | sib], 0);
    let traits = form.traits + (operands & form.operands);
    (traits, traits & (rex | form.ruled_out))
}

/// The low bits of any REX that `bytes` begin with, its length, and the bytes after it.
#[inline(always)]
fn split_rex(bytes: usize) -> (Traits, usize, usize) {
    let has_rex = bytes & 0xf0 == 0x40;
    let (rex, rest) = select(has_rex, (bytes as Traits & 15, bytes >> 8), (0, bytes));
    (rex, has_rex.into(), rest)
}

/// The length of the instruction that `code` begins with, if that is whole, has neither a prefix nor
/// an escape, does not branch, and uses none of r10, r11 and rip. It takes no branch to find out.
#[inline(always)]
pub fn plain_length(code: &[u8]) -> Option<usize> {
    let (rex, opcode, bytes) = split_rex(usize::from_le_bytes(*code.first_chunk()?));
    let (traits, flaws) = weigh(&FORMS.as_chunks().0[0], rex, bytes);
    let length = opcode + usize::from(traits / BYTE);
    (flaws == 0 && length <= code.len()).then_some(length)
}

/// An instruction that does not branch, and uses neither r10 nor r11.
pub struct Simple {
    pub length: usize,
    pub relative: Option<Relative>,
}

/// A rip-relative operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Relative {
    /// From the start of its displacement to the end of the instruction.
    pub distance: usize,
    pub address: u64,
}

/// Finds more than [`plain_length`], more slowly.
#[inline]
pub fn simple(code: &[u8], at: u64) -> Option<Simple> {
    let bytes = usize::from_le_bytes(*code.first_chunk()?);
    let (resizes, repeats) = (bytes & 0xff == 0x66, bytes & 0xfe == 0xf2);
    let prefix = select(repeats, bytes & 3, resizes.into());
    let (rex, rex_length, bytes) = split_rex(select(prefix != 0, bytes >> 8, bytes));
    let escape = usize::from(bytes & 0xff == 0x0f);
    let forms = &FORMS.as_chunks().0[2 * prefix + escape];
    let (traits, flaws) = weigh(forms, rex, bytes >> (8 * escape));
    let opcode = usize::from(prefix != 0) + rex_length + escape;
    let length = opcode + usize::from(traits / BYTE);
    let instruction = code.get(..length)?;
    let relative = match flaws {
        0 => None,
        IS_RELATIVE if traits & MAY_ANNOUNCE == 0 => {
            let tail = &instruction[opcode + 2..];
            let displacement = i32::from_le_bytes(*tail.first_chunk()?);
            Some(Relative {
                distance: tail.len(),
                address: (at.wrapping_add(length as u64)).wrapping_add_signed(displacement.into()),
            })
        }
        _ => return None,
    };
    Some(Simple { length, relative })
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

    /// Every way to begin an instruction that [`simple`] tells apart, and some that it must refuse.
    fn for_each_beginning(mut visit: impl FnMut(&[u8])) {
        let rexes = || [0].into_iter().chain(0x40..0x50);
        let heads = PREFIXES.into_iter().flat_map(|prefix| {
            rexes().flat_map(move |rex| [[prefix, rex, 0], [prefix, rex, 0x0f]])
        });
        for head in heads {
            // The scale in a SIB byte decides nothing, and no prefix changes what the rest means.
            let sib_count = if head[0] == 0 { 64 } else { 1 };
            let head = Vec::from_iter(head.into_iter().filter(|&it| it != 0));
            let mut code = [0x11; 16];
            code[..head.len()].copy_from_slice(&head);
            for [opcode, modrm] in (0..=u16::MAX).map(u16::to_le_bytes) {
                for sib in 0..if modrm & 7 == 4 { sib_count } else { 1 } {
                    code[head.len()..][..3].copy_from_slice(&[opcode, modrm, sib]);
                    visit(&code);
                }
            }
        }
    }

    #[test]
    fn the_decoder_agrees_on_every_instruction_that_is_taken_for_simple() {
        let (mut plain, mut relative) = (0, 0);
        for_each_beginning(|code| {
            let skimmed = simple(code, 0x1000).map(|it| (it.length, it.relative));
            if let Some(length) = plain_length(code) {
                assert_eq!(skimmed, Some((length, None)));
                assert_eq!(plain_length(&code[..length - 1]), None);
                plain += 1;
            }
            let Some(skimmed) = skimmed else { return };
            let mut decoder = Decoder::with_ip(64, code, 0x1000, DecoderOptions::NONE);
            let it = decoder.decode();
            let operand = it.is_ip_rel_memory_operand().then(|| {
                relative += 1;
                Relative {
                    distance: it.len() - decoder.get_constant_offsets(&it).displacement_offset(),
                    address: it.memory_displacement64(),
                }
            });
            let may_announce = it.code() == Code::Mov_rm64_imm32
                || it.code() == Code::Lea_r64_m && operand.is_some();
            let is_simple = is_translatable(&it)
                && Branch::of(&it).is_none()
                && Needs::of(&it).are_none()
                && !may_announce;
            assert!(is_simple && skimmed == (it.len(), operand), "{code:02x?}");
            assert!(simple(&code[..it.len() - 1], 0x1000).is_none());
        });
        assert!(plain > 1_000_000 && relative > 10_000, "{plain} {relative}");
    }
}
