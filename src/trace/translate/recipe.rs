//! How to get a thread's original state back at any instruction of the cache.
//!
//! Every inserted sequence has one instruction that commits it. Up to there the thread counts as
//! being before the program's instruction, and from there on as after it.

use super::{
    Entry, Key,
    arena::Area,
    assembler::{Gpr, R10, R11},
    runtime::Slot,
};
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
    InSlot,
    /// At the `syscall` instruction just before that.
    BeforeSlot,
    /// In [`Slot::FramePc`].
    OfFrame,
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
    const ALL: [Self; 4] = [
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
    const ALL: [Self; 6] = [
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
    const ALL: [Self; 3] = [Self::InPlace, Self::InR10, Self::InRcx];
}

/// What is in neither r10 nor r11 is in its slot. A fragment makes about twenty of these, so they
/// are kept in the form in which they are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recipe {
    /// Of a [`Pc`] that has one.
    pub address: u64,
    /// The [`Field`]s, in [`Self::BITS`] bits.
    pub fields: u32,
}

#[derive(Clone, Copy)]
struct Field {
    shift: u32,
    mask: u32,
}

const fn field(shift: u32, bits: u32) -> Field {
    let mask = (1 << bits) - 1;
    Field { shift, mask }
}

const IN_R11: Field = field(0, 2);
const IN_R10: Field = field(2, 2);
const DISPLACED: Field = field(4, 3);
const PC_KIND: Field = field(7, 3);
const PASSED: Field = field(10, 6);
const RSP: Field = field(16, 2);

/// This and the three values of `Passed` that are no count are the top four of their field.
const AS_ASKED: u8 = 60;
/// In one path.
pub const MOST_BRANCHES: usize = AS_ASKED as usize - 1;

/// In the runtime routine, the question tells how far the thread had [`Passed`].
pub struct AsAsked;

/// One part of a recipe.
pub trait Ingredient {
    fn add_to(self, recipe: &mut Recipe);
}

impl Ingredient for Pc {
    #[inline(always)]
    fn add_to(self, recipe: &mut Recipe) {
        let (kind, address) = match self {
            Self::Fixed(pc) => (0, pc),
            Self::Copied(pc) => (1, pc),
            Self::Peeking(pc) => (2, pc),
            Self::InR10 => (4, 0),
            Self::InSlot => (5, 0),
            Self::BeforeSlot => (6, 0),
            Self::OfFrame => (7, 0),
        };
        recipe.address = address;
        recipe.write(PC_KIND, kind);
    }
}

impl Ingredient for Passed {
    #[inline(always)]
    fn add_to(self, recipe: &mut Recipe) {
        recipe.write(PASSED, self.0);
    }
}

impl Ingredient for AsAsked {
    fn add_to(self, recipe: &mut Recipe) {
        recipe.write(PASSED, AS_ASKED);
    }
}

impl Ingredient for (Gpr, Content) {
    #[inline(always)]
    fn add_to(self, recipe: &mut Recipe) {
        recipe.write(field_of(self.0), self.1 as u8);
    }
}

impl Ingredient for Displaced {
    #[inline(always)]
    fn add_to(self, recipe: &mut Recipe) {
        recipe.write(DISPLACED, self as u8);
    }
}

impl Ingredient for Rsp {
    #[inline(always)]
    fn add_to(self, recipe: &mut Recipe) {
        recipe.write(RSP, self as u8);
    }
}

#[inline(always)]
fn field_of(register: Gpr) -> Field {
    if register == R10 { IN_R10 } else { IN_R11 }
}

/// A recipe that holds from a cache address up to the next mark.
#[derive(Clone, Copy)]
pub struct Mark {
    pub address: u32,
    pub recipe: Recipe,
}

impl Recipe {
    pub const BITS: u32 = 18;

    /// The state in which control passes from one fragment to the next.
    #[inline(always)]
    pub fn between_fragments(pc: Pc, passed: Passed) -> Self {
        // That is two scratch registers, with all else in place.
        let (address, fields) = (0, 0);
        (Self { address, fields }.with((R11, Content::Cursor)))
            .with(pc)
            .with(passed)
    }

    /// The state in which an indirect branch looks for its target.
    #[inline(always)]
    pub fn seeking(rsp: Rsp) -> Self {
        let arrived = Self::between_fragments(Pc::InR10, Passed::ALL);
        arrived.with(Displaced::RcxInSlot).with(rsp)
    }

    #[inline(always)]
    pub fn set(&mut self, ingredient: impl Ingredient) -> &mut Self {
        ingredient.add_to(self);
        self
    }

    #[inline(always)]
    pub fn with(mut self, ingredient: impl Ingredient) -> Self {
        *self.set(ingredient)
    }

    #[inline(always)]
    fn write(&mut self, Field { shift, mask }: Field, value: u8) {
        self.fields = self.fields & !(mask << shift) | (u32::from(value) & mask) << shift;
    }

    #[inline(always)]
    fn read(self, Field { shift, mask }: Field) -> usize {
        (self.fields >> shift & mask) as usize
    }

    #[inline(always)]
    pub fn has_address(self) -> bool {
        self.read(PC_KIND) < 4
    }

    pub fn pc(self) -> Pc {
        match self.read(PC_KIND) {
            0 => Pc::Fixed(self.address),
            1 => Pc::Copied(self.address),
            2 => Pc::Peeking(self.address),
            4 => Pc::InR10,
            5 => Pc::InSlot,
            6 => Pc::BeforeSlot,
            _ => Pc::OfFrame,
        }
    }

    /// Of r10 or r11.
    #[inline(always)]
    pub fn content(self, register: Gpr) -> Content {
        Content::ALL[self.read(field_of(register))]
    }

    fn displaced(self) -> Displaced {
        Displaced::ALL[self.read(DISPLACED)]
    }

    fn rsp(self) -> Rsp {
        Rsp::ALL[self.read(RSP)]
    }

    /// `None` for [`AsAsked`].
    fn passed(self) -> Option<Passed> {
        match self.read(PASSED) as u8 {
            AS_ASKED => None,
            count @ ..AS_ASKED => Some(Passed(count)),
            special => Some(Passed(special | !PASSED.mask as u8)),
        }
    }
}

impl Key {
    /// For a thread that is on its way here.
    #[inline(always)]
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
            _ if recipe.content(R11) == content => actual.r11,
            _ if recipe.content(R10) == content => actual.r10,
            _ => area.get(slot),
        };
        let mut r = *actual;
        r.gs_base = area.get(Slot::ProgramGs);
        r.r10 = find(Content::ProgramR10, Slot::R10);
        r.r11 = find(Content::ProgramR11, Slot::R11);
        r.rsp = match recipe.rsp() {
            Rsp::InPlace => actual.rsp,
            Rsp::InR10 => actual.r10,
            Rsp::InRcx => actual.rcx,
        };
        r.rip = match recipe.pc() {
            Pc::Fixed(pc) | Pc::Peeking(pc) => pc,
            Pc::Copied(pc) => pc + (actual.rip - u64::from(self.address)),
            Pc::InR10 => actual.r10,
            Pc::InSlot => area.get(Slot::Pc),
            Pc::BeforeSlot => area.get(Slot::Pc).wrapping_sub(2),
            Pc::OfFrame => area.get(Slot::FramePc),
        };
        match recipe.displaced() {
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
        if recipe.displaced() == Displaced::RegistersAndFlags {
            r.eflags = with_saved_flags(r.eflags, area.get(Slot::Flags));
        }
        let asked = || Entry::of_question(area.get(Slot::Question)).arrival();
        Recovered {
            registers: r,
            passed: recipe.passed().unwrap_or_else(asked),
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

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select, test_runner::RngSeed};

    use super::*;

    type Parts = (Pc, Option<Passed>, [Content; 2], Displaced, Rsp);

    fn parts() -> impl Strategy<Value = Parts> {
        let pc = prop_oneof![
            any::<u64>().prop_map(Pc::Fixed),
            any::<u64>().prop_map(Pc::Copied),
            any::<u64>().prop_map(Pc::Peeking),
            select(&[Pc::InR10, Pc::InSlot, Pc::BeforeSlot, Pc::OfFrame]),
        ];
        let passed = select(&[
            None,
            Some(Passed(0)),
            Some(Passed(MOST_BRANCHES as u8)),
            Some(Passed::ALL_BUT_LAST),
            Some(Passed::ALL),
            Some(Passed::BY_TARGET),
        ]);
        let contents = [select(&Content::ALL), select(&Content::ALL)];
        (
            pc,
            passed,
            contents,
            select(&Displaced::ALL),
            select(&Rsp::ALL),
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_recipe_gives_back_what_was_set_last(changes in prop::collection::vec(parts(), 1..4)) {
            let mut recipe = Recipe::seeking(Rsp::InPlace);
            for parts @ (pc, passed, [r10, r11], displaced, rsp) in changes {
                recipe.set(pc).set((R10, r10)).set((R11, r11)).set(displaced).set(rsp);
                recipe = passed.map_or(recipe.with(AsAsked), |passed| recipe.with(passed));
                let contents = [R10, R11].map(|register| recipe.content(register));
                let read = (recipe.pc(), recipe.passed(), contents, recipe.displaced(), recipe.rsp());
                prop_assert_eq!(read, parts);
                prop_assert!(recipe.fields >> Recipe::BITS == 0);
            }
        }
    }
}
