//! Judges from the samples whether the cache makes its calls in the way that suits the program.

use std::time::Duration;

use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::trace::{
    flow::PathId,
    translate::{Calls, cache::Cache},
};

/// A compiler shows thousands of different paths in a sample, and an interpreter hundreds.
const SPRAWLING: usize = 1024;
/// Between the two, either way loses too little to pay for a change.
const COMPACT: usize = 512;
/// In records. A shorter sample may have few paths for that reason alone.
const TELLING: usize = 4096;
/// The wrong way loses about a fifth, so this much of it costs as much as translating one again.
const PER_FRAGMENT: Duration = Duration::from_micros(5);
const SHORTEST_TRIAL: Duration = Duration::from_millis(200);
/// A program that needs fewer than one new fragment in this time has got going.
const CALM_PACE: Duration = Duration::from_micros(20);
/// A lull that is shorter may be only one loop of its start-up.
const SHORTEST_CALM: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Sprawl {
    /// By how much the time that spoke for the other way leads.
    lead: Duration,
    changes: u32,
    /// During the opening: for how long little has been translated, and how much was by the last look.
    calm: Duration,
    fragment_count: u32,
}

impl Sprawl {
    /// Takes in that the program has run for `period` more of the cache's opening, after which that
    /// has `fragment_count`. Says whether it is time to end the opening.
    pub fn has_settled(&mut self, period: Duration, fragment_count: u32) -> bool {
        let before = std::mem::replace(&mut self.fragment_count, fragment_count);
        let busy = CALM_PACE * fragment_count.saturating_sub(before);
        self.calm = (self.calm + period).saturating_sub(busy);
        self.calm >= SHORTEST_CALM + PER_FRAGMENT * fragment_count
    }

    /// Takes in that `suited` was the better way for `period`. Says whether a change to it would by
    /// now have paid, and after each change is twice as slow to.
    pub fn weigh(&mut self, suited: Calls, period: Duration, cache: &Cache) -> bool {
        if suited == cache.calls() {
            self.lead = self.lead.saturating_sub(period);
            return false;
        }
        self.lead += period;
        let trial = SHORTEST_TRIAL + PER_FRAGMENT * cache.fragment_count();
        let is_due = self.lead >= trial * (1 << self.changes.min(16));
        if is_due {
            (self.lead, self.changes) = (Duration::ZERO, self.changes + 1);
        }
        is_due
    }
}

/// `None` if the sample does not tell.
pub fn suited_to(sample: &[PathId]) -> Option<Calls> {
    let mut paths = FxHashSet::with_capacity_and_hasher(SPRAWLING, FxBuildHasher);
    match (sample.iter()).any(|id| paths.insert(id.0) && paths.len() == SPRAWLING) {
        true => Some(Calls::Paired),
        false => (sample.len() >= TELLING && paths.len() < COMPACT).then_some(Calls::Flat),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_opening_lasts_while_much_code_is_new() {
        let looks_until_settled = |new_fragments: &[u32]| {
            let (mut sprawl, mut count) = (Sprawl::default(), 0);
            new_fragments.iter().position(|new| {
                count += new;
                sprawl.has_settled(Duration::from_millis(20), count)
            })
        };
        assert_eq!(looks_until_settled(&[100, 0]), Some(1));
        assert_eq!(looks_until_settled(&[3000, 3000, 0, 0, 0]), Some(4));
        assert_eq!(looks_until_settled(&[100, 2000, 0, 2000, 0, 1000]), None);
    }

    #[test]
    fn only_a_clear_sample_speaks_for_either_way() {
        let verdict = |records: u32, paths: u32| {
            suited_to(&Vec::from_iter((0..records).map(|it| PathId(it % paths))))
        };
        assert_eq!(verdict(30_000, 200), Some(Calls::Flat));
        assert_eq!(verdict(1_000, 200), None);
        assert_eq!(verdict(30_000, 700), None);
        assert_eq!(verdict(2_000, 1_500), Some(Calls::Paired));
    }
}
