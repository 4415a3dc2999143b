//! Which recipe holds at each address of the cache.
//!
//! There are about nine marks to a fragment, and touching fresh memory costs more than translating,
//! so each is packed into eight bytes.

use std::ops::Range;

use super::recipe::{Mark, Recipe};
use crate::trace::flow::Pool;

#[derive(Clone, Copy, Default)]
struct Packed {
    address: u32,
    /// Its fields, and above them the offset of its own address from the base that applies.
    recipe: u32,
}

const OFFSETS: Range<i64> = -(1 << (31 - Recipe::BITS))..1 << (31 - Recipe::BITS);

#[derive(Default)]
pub struct Marks {
    earlier: Pool<Packed>,
    /// Another at its address would replace it. No code lies at 0, where the first one is.
    latest: Packed,
    /// A pc that the offsets count from, and the first address for which they do.
    bases: Pool<(u32, u64)>,
    /// The last of those.
    base: (u32, u64),
}

impl Marks {
    /// `recipe` holds from `address` on, which is no lower than any before.
    #[inline(always)]
    pub fn add(&mut self, address: u32, recipe: Recipe) {
        let offset = match recipe.has_address() {
            true => recipe.address.wrapping_sub(self.base.1) as i64,
            false => 0,
        };
        if !OFFSETS.contains(&offset) {
            return self.add_with_base(address, recipe);
        }
        let recipe = (offset as u32) << Recipe::BITS | recipe.fields;
        if self.latest.recipe != recipe {
            self.push(Packed { address, recipe });
        }
    }

    #[inline(never)]
    fn add_with_base(&mut self, address: u32, recipe: Recipe) {
        self.base = (address, recipe.address);
        self.bases.push(self.base);
        let recipe = recipe.fields;
        self.push(Packed { address, recipe });
    }

    #[inline(always)]
    fn push(&mut self, mark: Packed) {
        let before = std::mem::replace(&mut self.latest, mark);
        if before.address != mark.address {
            self.earlier.append(before);
        }
    }

    pub fn has_one_at(&self, address: u32) -> bool {
        self.latest.address == address
    }

    /// The latest at or before `address`.
    pub fn find(&self, address: u32) -> Option<Mark> {
        let is_early = |mark: &Packed| mark.address <= address;
        let mark = (Some(self.latest).filter(is_early)).or(self.earlier.last_of(is_early).copied());
        let Packed { address, recipe } = mark.filter(|it| it.address != 0)?;
        let base = self.bases.last_of(|base| base.0 <= address);
        let offset = recipe as i32 >> Recipe::BITS;
        let recipe = Recipe {
            address: (base.map_or(0, |base| base.1)).wrapping_add_signed(offset.into()),
            fields: recipe & ((1 << Recipe::BITS) - 1),
        };
        Some(Mark { address, recipe })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::trace::{flow::Passed, translate::recipe::Pc};

    fn recipe() -> impl Strategy<Value = Recipe> {
        let address = || prop_oneof![0x1000..0x1004u64, 0..0x2_0000u64, any::<u64>()];
        let pc = prop_oneof![
            address().prop_map(Pc::Fixed),
            address().prop_map(Pc::Copied),
            Just(Pc::InR10),
        ];
        (pc, 0..2u8).prop_map(|(pc, passed)| Recipe::between_fragments(pc, Passed(passed)))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_address_gives_back_its_latest_recipe(
            steps in prop::collection::vec((0..3u32, recipe()), 1..50),
        ) {
            let (mut marks, mut address) = (Marks::default(), 0x100);
            let mut expected = std::collections::BTreeMap::new();
            for (distance, recipe) in steps {
                address += distance;
                marks.add(address, recipe);
                expected.insert(address, recipe);
            }
            prop_assert!(marks.find(0xff).is_none());
            for (address, recipe) in expected {
                let found = marks.find(address).unwrap().recipe;
                prop_assert_eq!((found.pc(), found.fields), (recipe.pc(), recipe.fields));
            }
        }
    }
}
