//! How to get a thread's original state back at any instruction of the cache.
//!
//! Every inserted sequence has one instruction that commits it. Up to there the thread counts as
//! being before the program's instruction, and from there on as after it.

use super::{Entry, Key, arena::Area, runtime::Slot};
use crate::{process::x86_64::Registers, trace::flow::Passed};

/// Where the program's pc is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pc {
    Fixed(u64),
    /// This at the mark, and moving along with the instructions copied from there on.
    Copied(u64),
    /// Like `Fixed`, but what is read from the program's memory here is read ahead of its time.
    Peeking(u64),
    InR10,
    /// In that slot, plus this much.
    InSlot(Slot, i8),
}

/// What one of the two registers that we borrow holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Scratch,
    Cursor,
    ProgramR10,
    ProgramR11,
}

impl Content {
    pub const ALL: [Self; 4] = [
        Self::Scratch,
        Self::Cursor,
        Self::ProgramR10,
        Self::ProgramR11,
    ];
}

/// Which of the program's other registers are not in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Displaced {
    Nothing,
    RcxInSlot,
    RcxInR10,
    /// A system call left a cache address there.
    RcxIsPc,
    /// In the runtime routine, all that it uses are in their slots.
    Registers,
    RegistersAndFlags,
}

impl Displaced {
    pub const ALL: [Self; 6] = [
        Self::Nothing,
        Self::RcxInSlot,
        Self::RcxInR10,
        Self::RcxIsPc,
        Self::Registers,
        Self::RegistersAndFlags,
    ];
}

/// Where the program's rsp is, since paired calls and returns point the real one at the landings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rsp {
    InPlace,
    InR10,
    InRcx,
}

impl Rsp {
    pub const ALL: [Self; 3] = [Self::InPlace, Self::InR10, Self::InRcx];
}

/// What is in neither r10 nor r11 is in its slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recipe {
    pub pc: Pc,
    /// `None` in the runtime routine, where the question tells.
    pub passed: Option<Passed>,
    pub r10: Content,
    pub r11: Content,
    pub displaced: Displaced,
    pub rsp: Rsp,
}

/// A recipe that holds from a cache address up to the next mark.
#[derive(Clone, Copy)]
pub struct Mark {
    pub address: u32,
    pub recipe: Recipe,
}

impl Recipe {
    /// The state in which control passes from one fragment to the next.
    pub fn between_fragments(pc: Pc, passed: Passed) -> Self {
        Self {
            pc,
            passed: Some(passed),
            r10: Content::Scratch,
            r11: Content::Cursor,
            displaced: Displaced::Nothing,
            rsp: Rsp::InPlace,
        }
    }

    /// The state in which an indirect branch looks for its target.
    pub fn seeking(rsp: Rsp) -> Self {
        Self {
            displaced: Displaced::RcxInSlot,
            rsp,
            ..Self::between_fragments(Pc::InR10, Passed::ALL)
        }
    }
}

impl Key {
    /// For a thread that is on its way here.
    pub fn recipe(self) -> Recipe {
        Recipe::between_fragments(Pc::Fixed(self.pc), self.entry.arrival())
    }
}

pub struct Recovered {
    pub registers: Registers,
    pub passed: Passed,
    pub cursor: u64,
}

impl Mark {
    pub fn recover(&self, actual: &Registers, area: &Area) -> Recovered {
        let recipe = self.recipe;
        let find = |content: Content, slot: Slot| match content {
            _ if recipe.r11 == content => actual.r11,
            _ if recipe.r10 == content => actual.r10,
            _ => area.get(slot),
        };
        let mut r = *actual;
        r.gs_base = area.get(Slot::ProgramGs);
        r.r10 = find(Content::ProgramR10, Slot::R10);
        r.r11 = find(Content::ProgramR11, Slot::R11);
        r.rsp = match recipe.rsp {
            Rsp::InPlace => actual.rsp,
            Rsp::InR10 => actual.r10,
            Rsp::InRcx => actual.rcx,
        };
        r.rip = match recipe.pc {
            Pc::Fixed(pc) | Pc::Peeking(pc) => pc,
            Pc::Copied(pc) => pc + (actual.rip - u64::from(self.address)),
            Pc::InR10 => actual.r10,
            Pc::InSlot(slot, offset) => area.get(slot).wrapping_add_signed(offset.into()),
        };
        match recipe.displaced {
            Displaced::Nothing => {}
            Displaced::RcxInSlot => r.rcx = area.get(Slot::Rcx),
            Displaced::RcxInR10 => r.rcx = actual.r10,
            Displaced::RcxIsPc => r.rcx = r.rip,
            Displaced::Registers | Displaced::RegistersAndFlags => {
                let slots = [Slot::Rax, Slot::Rcx, Slot::Rdx, Slot::Rsi, Slot::Rdi];
                [r.rax, r.rcx, r.rdx, r.rsi, r.rdi] = slots.map(|slot| area.get(slot));
                // If it waits in a system call, that is ours and must not be restarted.
                r.orig_rax = u64::MAX;
            }
        }
        if recipe.displaced == Displaced::RegistersAndFlags {
            r.eflags = with_saved_flags(r.eflags, area.get(Slot::Flags));
        }
        let asked = || Entry::of_question(area.get(Slot::Question)).arrival();
        Recovered {
            registers: r,
            passed: recipe.passed.unwrap_or_else(asked),
            cursor: find(Content::Cursor, Slot::Cursor),
        }
    }
}

fn with_saved_flags(flags: u64, saved: u64) -> u64 {
    /// SF, ZF, AF, PF and CF.
    const LAHF_FLAGS: u64 = 0xd5;
    const OVERFLOW_BIT: u32 = 11;
    flags & !(LAHF_FLAGS | 1 << OVERFLOW_BIT)
        | saved >> 8 & LAHF_FLAGS
        | (saved & 1) << OVERFLOW_BIT
}
