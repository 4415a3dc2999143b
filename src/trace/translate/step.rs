//! One of the program's instructions, read for translating it.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction};

use super::{
    kinds::{condition_of, is_translatable},
    operands::Needs,
    skim,
};
use crate::{
    process::Target,
    trace::flow::{Branch, BranchKind, rseq},
};

pub enum Step {
    Branch(Fork),
    Other(Decoded),
}

/// A branch, and how it is to be made.
pub struct Fork {
    /// Its place in the plan's code.
    pub bytes: Range<usize>,
    pub branch: Branch,
    /// The low nibble of the opcode of a `jcc`.
    pub condition: Option<u8>,
    /// An indirect jump or call, whose operand gives the target.
    pub indirect: Option<Box<Decoded>>,
    pub pairing: Pairing,
}

pub struct Decoded {
    /// Its place in the plan's code.
    pub bytes: Range<usize>,
    pub instruction: Instruction,
    /// Where the displacement of a rip-relative operand lies within it.
    pub displacement_offset: Option<usize>,
    pub needs: Needs,
}

/// How a branch takes part in paired calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairing {
    None,
    /// The first copy of a call. The fragment goes on where that returns.
    First,
    /// A later copy, which goes through the first one, at this address.
    Shared(u32),
    /// A return, or a call in guarded code, where nothing may run unchecked after it.
    Alone,
}

pub enum Unfit {
    /// It may only have been cut off.
    Invalid,
    Untranslatable,
}

impl Step {
    /// The instruction at `pc` that `code` begins with, for the place `offset` in the plan's code.
    #[inline(always)]
    pub fn read(target: &Target, code: &[u8], pc: u64, offset: usize) -> Result<Self, Unfit> {
        match skim::branch(code, pc) {
            Some((branch, condition)) => Ok(Self::fork(offset, branch, condition, None)),
            None => Self::decode(target, code, pc, offset),
        }
    }

    #[inline(always)]
    fn fork(
        offset: usize,
        branch: Branch,
        condition: Option<u8>,
        indirect: Option<Box<Decoded>>,
    ) -> Self {
        Self::Branch(Fork {
            bytes: offset..offset + usize::from(branch.length),
            branch,
            condition,
            indirect,
            pairing: Pairing::None,
        })
    }

    #[inline(never)]
    fn decode(target: &Target, code: &[u8], pc: u64, offset: usize) -> Result<Self, Unfit> {
        let mut decoder = Decoder::with_ip(64, code, pc, DecoderOptions::NONE);
        let instruction = decoder.decode();
        if instruction.is_invalid() {
            return Err(Unfit::Invalid);
        }
        let needs = Needs::of(&instruction);
        if !is_translatable(&instruction)
            || !needs.can_be_met(&instruction)
            || rseq::is_announced_by(target, &instruction)
        {
            return Err(Unfit::Untranslatable);
        }
        let is_relative = instruction.is_ip_rel_memory_operand();
        let offsets = is_relative.then(|| decoder.get_constant_offsets(&instruction));
        let decoded = Decoded {
            bytes: offset..offset + instruction.len(),
            instruction,
            displacement_offset: offsets.map(|it| it.displacement_offset()),
            needs,
        };
        let Some(branch) = Branch::of(&instruction) else {
            return Ok(Self::Other(decoded));
        };
        let has_operand = matches!(
            branch.kind,
            BranchKind::IndirectJump | BranchKind::IndirectCall
        );
        let indirect = has_operand.then(|| Box::new(decoded));
        Ok(Self::fork(
            offset,
            branch,
            condition_of(&instruction),
            indirect,
        ))
    }

    pub fn bytes(&self) -> &Range<usize> {
        match self {
            Self::Branch(Fork { bytes, .. }) | Self::Other(Decoded { bytes, .. }) => bytes,
        }
    }

    /// Whether it can be copied as it is.
    pub fn is_plain(&self) -> bool {
        matches!(self, Self::Other(it) if it.displacement_offset.is_none() && it.needs.are_none())
    }

    /// No other far branch is translatable.
    pub fn is_syscall(&self) -> bool {
        matches!(self, Self::Branch(it) if it.branch.kind == BranchKind::Far)
    }
}
