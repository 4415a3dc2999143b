//! What one pass along a path means for the encoder, worked out once and played many times.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{BranchKind, Passed, Path, PathId, Paths, history::Records, prefetch};
use crate::pt::{Encoder, Outcomes};

const BATCH: usize = 32;

#[derive(Clone, Copy)]
enum Move {
    Conditionals(Outcomes, u64),
    /// Its target counts from the end of the instruction, which keeps a move to two words.
    Direct {
        at: u64,
        length: u8,
        distance: i32,
    },
    PushReturn(u64),
    Indirect(u64),
    Return(u64),
    EnterKernel,
    Gap(u64),
}

/// The moves of many passes, in the order in which they were first met. Threads have one each,
/// which must share no cache line.
#[derive(Default)]
#[repr(align(128))]
pub struct Passages {
    /// Those from one path to the next, by both ids.
    known: FxHashMap<u64, Range<u32>>,
    moves: Vec<Move>,
}

fn pair(from: PathId, to: PathId) -> u64 {
    u64::from(from.0) << 32 | u64::from(to.0)
}

impl Passages {
    /// Encodes the passes from `from` through the paths that follow, for as long as they are known.
    /// Returns the path that it got to.
    pub fn repeat(
        &self,
        paths: &Paths,
        mut from: PathId,
        records: &mut Records,
        encoder: &mut Encoder,
    ) -> PathId {
        // Looking up a batch first keeps the cache misses apart from the mispredicted branches.
        let mut batch = [(from, &[][..]); BATCH];
        loop {
            let mut count = 0;
            while count < BATCH
                && let Some(to) = records.peek_entry()
                && let Some(moves) = self.known.get(&pair(from, to))
            {
                let moves = &self.moves[moves.start as usize..moves.end as usize];
                prefetch(moves.as_ptr(), 0);
                batch[count] = (from, moves);
                (from, count) = (to, count + 1);
                records.next();
            }
            for &(id, moves) in &batch[..count] {
                if encoder.needs_pc()
                    && let Some(path) = paths.get(id)
                {
                    encoder.run_from(path.start);
                }
                play(moves, encoder);
            }
            if count < BATCH {
                return from;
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
        let first = self.moves.len();
        for (branch, target) in path.passage(passed, pc) {
            let (at, next) = (branch.at, branch.next());
            let is_call = branch.kind == BranchKind::IndirectCall
                || branch.kind == BranchKind::Call && target != next;
            if is_call {
                self.add(first, Move::PushReturn(next));
            }
            self.add(
                first,
                match branch.kind {
                    BranchKind::Conditional => {
                        Move::Conditionals(Outcomes::one(target != next), target)
                    }
                    BranchKind::Jump | BranchKind::Call => Move::Direct {
                        at,
                        length: branch.length,
                        distance: target.wrapping_sub(next) as i32,
                    },
                    BranchKind::Return => Move::Return(target),
                    BranchKind::Far if target == next => Move::EnterKernel,
                    _ => Move::Indirect(target),
                },
            );
        }
        // An aborted transaction, for one, goes where no branch leads.
        if !path.can_lead_to(passed, pc) {
            self.add(first, Move::Gap(path.end));
        }
        encoder.run_from(path.start);
        play(&self.moves[first..], encoder);
        match ids {
            Some((from, to)) => {
                let moves = first as u32..self.moves.len() as u32;
                self.known.insert(pair(from, to), moves);
            }
            None => self.moves.truncate(first),
        }
    }

    /// Adds to the pass whose moves begin at `first`.
    fn add(&mut self, first: usize, next: Move) {
        // The encoder needs direct branches only to place an event that comes before any packet.
        if matches!(
            next,
            Move::Conditionals(..) | Move::Indirect(_) | Move::Return(_)
        ) {
            while let [.., Move::Direct { .. }] = self.moves[first..] {
                self.moves.pop();
            }
        }
        if let Move::Conditionals(more, target) = next
            && let Some(last) = self.moves[first..].last_mut()
            && let Move::Conditionals(earlier, _) = *last
            && let Some(all) = earlier.followed_by(more)
        {
            *last = Move::Conditionals(all, target);
        } else {
            self.moves.push(next);
        }
    }
}

#[inline(always)]
fn play(moves: &[Move], encoder: &mut Encoder) {
    for &step in moves {
        match step {
            Move::Conditionals(outcomes, next) => encoder.conditionals(outcomes, next),
            Move::Direct {
                at,
                length,
                distance,
            } => {
                encoder.direct(
                    at,
                    at.wrapping_add_signed(i64::from(length) + i64::from(distance)),
                );
            }
            Move::PushReturn(address) => encoder.push_return(address),
            Move::Indirect(target) => encoder.indirect(target),
            Move::Return(target) => encoder.near_return(target),
            Move::EnterKernel => encoder.enter_kernel(),
            Move::Gap(pc) => encoder.gap(pc),
        }
    }
}
