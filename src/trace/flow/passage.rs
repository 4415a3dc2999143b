//! The passes from one path to the next, each worked out once and played many times.
//!
//! Every record is looked up here. So the table holds only indices, and stays in the CPU's caches.

use std::sync::atomic::Ordering::Relaxed;

use super::{Passed, Path, PathId, Paths, history::Records, leg::Leg, prefetch_to_read};
use crate::pt::Encoder;

const FEWEST_SLOTS: usize = 1 << 10;
/// In records: how early a pass is asked for from memory.
const AHEAD: usize = 8;
/// The index of a leg whose key no pass has.
const VACANT: u32 = 0;

/// Threads have one each, which must share no cache line.
#[repr(align(128))]
pub struct Passages {
    /// The first leg of each pass, at or after the slot that its key selects.
    slots: Vec<u32>,
    /// Of those that are not vacant.
    count: usize,
    legs: Vec<Leg>,
}

impl Default for Passages {
    fn default() -> Self {
        Self {
            slots: vec![VACANT; FEWEST_SLOTS],
            count: 0,
            legs: vec![Leg::empty(u64::MAX)],
        }
    }
}

fn key(from: u32, to: u32) -> u64 {
    u64::from(from) << 32 | u64::from(to)
}

impl Passages {
    /// The first slot to try for `key`.
    #[inline(always)]
    fn home(&self, key: u64) -> usize {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        ((u128::from(key.wrapping_mul(GOLDEN_RATIO)) * self.slots.len() as u128) >> 64) as usize
    }

    /// The slot that holds `key`, or else the vacant one that would.
    #[inline(always)]
    fn slot(&self, key: u64) -> usize {
        let mut slot = self.home(key);
        while self.legs[self.slots[slot] as usize].key != key && self.slots[slot] != VACANT {
            slot = (slot + 1) & (self.slots.len() - 1);
        }
        slot
    }

    /// Encodes the passes from `from` through the paths that follow, for as long as they are known.
    /// Returns the path that it got to.
    #[inline(never)]
    pub fn repeat(
        &self,
        paths: &Paths,
        PathId(mut from): PathId,
        records: &mut Records,
        encoder: &mut Encoder,
    ) -> PathId {
        let mut words = records.next_words();
        let count = words.len();
        while let Some((to, rest)) = words.split_first() {
            if let Some([.., from, to]) = rest.first_chunk::<AHEAD>() {
                let index = self.slots[self.home(key(from.load(Relaxed), to.load(Relaxed)))];
                prefetch_to_read(self.legs.as_ptr().wrapping_add(index as usize));
            }
            let to = to.load(Relaxed);
            let first = self.slots[self.slot(key(from, to))];
            if first == VACANT {
                break;
            }
            if encoder.needs_pc()
                && let Some(path) = paths.get(PathId(from))
            {
                encoder.run_from(path.start);
            }
            self.play(first as usize, encoder);
            (from, words) = (to, rest);
        }
        records.skip_words(count - words.len());
        PathId(from)
    }

    #[inline(always)]
    fn play(&self, first: usize, encoder: &mut Encoder) {
        for leg in &self.legs[first..] {
            leg.play(encoder);
            if leg.is_last {
                break;
            }
        }
    }

    /// Encodes a pass that got as far as `passed` and led to `pc`. With `ids`, it can be repeated.
    pub fn encode(
        &mut self,
        path: Path,
        (passed, pc): (Passed, u64),
        ids: Option<(PathId, PathId)>,
        encoder: &mut Encoder,
    ) {
        let (first, key) = (self.legs.len(), ids.map(|(from, to)| key(from.0, to.0)));
        Leg::add_pass(&mut self.legs, key.unwrap_or(0), path, passed, pc);
        encoder.run_from(path.start);
        self.play(first, encoder);
        match key.map(|key| self.slot(key)) {
            Some(slot) if self.slots[slot] == VACANT => {
                (self.slots[slot], self.count) = (first as u32, self.count + 1);
            }
            _ => self.legs.truncate(first),
        }
        if 2 * self.count > self.slots.len() {
            self.grow();
        }
    }

    /// The passes that were met first, and so most likely the common ones, get the best slots.
    fn grow(&mut self) {
        self.slots = vec![VACANT; 4 * self.slots.len()];
        self.legs.reserve_exact(self.slots.len() / 2);
        for index in 1..self.legs.len() {
            let slot = self.slot(self.legs[index].key);
            if self.slots[slot] == VACANT {
                self.slots[slot] = index as u32;
            }
        }
    }
}
