//! Which recipe holds at each address of the cache.
//!
//! There are about nine marks to a fragment, and touching fresh memory costs more than translating,
//! so each is packed into eight bytes.

use std::ops::Range;

use super::{
    recipe::{Content, Displaced, Mark, Pc, Recipe, Rsp},
    runtime::Slot,
};
use crate::trace::flow::{Passed, Pool};

#[derive(Clone, Copy, PartialEq, Eq)]
struct Packed {
    address: u32,
    /// From the top: 14 bits of the pc's offset from the base that applies, 2 of `rsp`, 6 of
    /// `passed`, 3 of the kind of pc, 3 of `displaced`, r10 and r11.
    recipe: u32,
}

const OFFSET_SHIFT: u32 = 18;
const OFFSETS: Range<i64> = -(1 << 13)..1 << 13;
/// `None` and the three values of `Passed` that are no count take the top four of 64.
const NOT_PASSED: u8 = 60;
/// In one path.
pub const MOST_BRANCHES: usize = NOT_PASSED as usize - 1;

#[derive(Default)]
pub struct Marks {
    earlier: Pool<Packed>,
    /// Another at its address would replace it.
    latest: Option<Packed>,
    /// A pc that the offsets count from, and the first address for which they do.
    bases: Pool<(u32, u64)>,
    /// The last of those.
    base: (u32, u64),
}

impl Marks {
    /// `recipe` holds from `address` on, which is no lower than any before.
    // Inlined, most of the packing is done at compile time.
    #[inline(always)]
    pub fn add(&mut self, address: u32, recipe: Recipe) {
        let (kind, pc_offset) = match recipe.pc {
            Pc::Fixed(pc) => (0, self.offset_of(address, pc)),
            Pc::Copied(pc) => (1, self.offset_of(address, pc)),
            Pc::InR10 => (2, 0),
            Pc::InSlot(Slot::FramePc, offset) => (3, offset.into()),
            Pc::InSlot(_, offset) => (4, offset.into()),
            Pc::Peeking(pc) => (5, self.offset_of(address, pc)),
        };
        let passed = recipe.passed.map_or(NOT_PASSED, |passed| passed.0 & 63);
        let packed = (pc_offset as u32) << OFFSET_SHIFT
            | (recipe.rsp as u32) << 16
            | u32::from(passed) << 10
            | kind << 7
            | (recipe.displaced as u32) << 4
            | (recipe.r10 as u32) << 2
            | recipe.r11 as u32;
        self.push(address, packed);
    }

    #[inline]
    fn push(&mut self, address: u32, recipe: u32) {
        if let Some(latest) = self.latest.filter(|it| it.address != address) {
            if latest.recipe == recipe && self.base.0 != address {
                return;
            }
            self.earlier.push(latest);
        }
        self.latest = Some(Packed { address, recipe });
    }

    #[inline]
    fn offset_of(&mut self, address: u32, pc: u64) -> i64 {
        let offset = pc.wrapping_sub(self.base.1) as i64;
        if OFFSETS.contains(&offset) {
            return offset;
        }
        self.base = (address, pc);
        self.bases.push(self.base);
        0
    }

    pub fn has_one_at(&self, address: u32) -> bool {
        self.latest.is_some_and(|it| it.address == address)
    }

    /// The latest at or before `address`.
    pub fn find(&self, address: u32) -> Option<Mark> {
        let is_early = |mark: &Packed| mark.address <= address;
        let Packed {
            address,
            recipe: rest,
        } = (self.latest.filter(is_early)).or(self.earlier.last_of(is_early).copied())?;
        let base = self.bases.last_of(|base| base.0 <= address);
        let base = base.map_or(0, |base| base.1);
        let pc_offset = rest as i32 >> OFFSET_SHIFT;
        let pc = base.wrapping_add_signed(pc_offset.into());
        let field = |shift: u32, mask: u32| (rest >> shift & mask) as usize;
        let recipe = Recipe {
            pc: match field(7, 7) {
                0 => Pc::Fixed(pc),
                1 => Pc::Copied(pc),
                2 => Pc::InR10,
                3 => Pc::InSlot(Slot::FramePc, pc_offset as i8),
                4 => Pc::InSlot(Slot::Pc, pc_offset as i8),
                _ => Pc::Peeking(pc),
            },
            passed: match field(10, 63) as u8 {
                NOT_PASSED => None,
                count @ ..NOT_PASSED => Some(Passed(count)),
                special => Some(Passed(special | !63)),
            },
            r10: Content::ALL[field(2, 3)],
            r11: Content::ALL[field(0, 3)],
            displaced: Displaced::ALL[field(4, 7)],
            rsp: Rsp::ALL[field(16, 3)],
        };
        Some(Mark { address, recipe })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select, test_runner::RngSeed};

    use super::*;

    fn recipe() -> impl Strategy<Value = Recipe> {
        let address = || prop_oneof![0x1000..0x1004u64, 0..0x2_0000u64, any::<u64>()];
        let pc = prop_oneof![
            address().prop_map(Pc::Fixed),
            address().prop_map(Pc::Copied),
            address().prop_map(Pc::Peeking),
            select(vec![
                Pc::InR10,
                Pc::InSlot(Slot::Pc, -2),
                Pc::InSlot(Slot::FramePc, 0)
            ]),
        ];
        let passed = select(vec![
            Passed(0),
            Passed(MOST_BRANCHES as u8),
            Passed::ALL_BUT_LAST,
            Passed::ALL,
            Passed::BY_TARGET,
        ]);
        let content = || select(&Content::ALL);
        (
            pc,
            prop::option::of(passed),
            content(),
            content(),
            select(&Displaced::ALL),
            select(&Rsp::ALL),
        )
            .prop_map(|(pc, passed, r10, r11, displaced, rsp)| Recipe {
                pc,
                passed,
                r10,
                r11,
                displaced,
                rsp,
            })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_address_gives_back_its_latest_recipe(
            steps in prop::collection::vec((0..3u32, recipe()), 1..50),
        ) {
            let (mut marks, mut address) = (Marks::default(), 0);
            let mut expected = std::collections::BTreeMap::new();
            for (distance, recipe) in steps {
                address += distance;
                marks.add(address, recipe);
                expected.insert(address, recipe);
            }
            for (address, recipe) in expected {
                prop_assert_eq!(marks.find(address).unwrap().recipe, recipe);
            }
        }
    }
}
