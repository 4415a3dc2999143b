use std::{hash::Hasher, ops::Range};

use iced_x86::Instruction;
use rustc_hash::FxHasher;
use smallvec::SmallVec;

use crate::pt::BranchKind;

/// A path goes on at the target of a branch that it follows, and past any other conditional one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Branch {
    pub at: u64,
    /// Of a direct branch, or where an indirect one is expected to go.
    pub target: u64,
    pub length: u8,
    pub kind: BranchKind,
    /// What the instruction adds to the stack pointer.
    pub stack_change: i32,
    /// Whether the path goes on at `target`.
    pub followed: bool,
}

impl Branch {
    #[inline]
    pub fn new(kind: BranchKind, at: u64, length: u8, target: u64, stack_change: i32) -> Self {
        Self {
            at,
            target,
            length,
            kind,
            stack_change,
            followed: matches!(kind, BranchKind::Jump | BranchKind::Call),
        }
    }

    /// The instruction as a PT decoder sees it, if that is as a branch.
    pub fn of(instruction: &Instruction) -> Option<Self> {
        Some(Self::new(
            BranchKind::of(instruction)?,
            instruction.ip(),
            instruction.len() as u8,
            instruction.near_branch_target(),
            instruction.stack_pointer_increment(),
        ))
    }

    pub fn next(&self) -> u64 {
        self.at.wrapping_add(self.length.into())
    }

    /// Where the path goes on, or ends.
    pub fn onward(&self) -> u64 {
        if self.followed {
            self.target
        } else {
            self.next()
        }
    }

    /// The pc of a thread that leaves the path here. An indirect branch that would not go where it
    /// is expected to is left to another path.
    #[inline]
    pub fn exit(&self) -> Option<u64> {
        match self.kind {
            BranchKind::Conditional if self.followed => Some(self.next()),
            BranchKind::Conditional => Some(self.target),
            kind if kind.is_indirect() && self.followed => Some(self.at),
            _ => None,
        }
    }

    fn is_left_for(&self, passed: Passed, pc: u64) -> bool {
        passed == Passed::BY_TARGET && self.exit() == Some(pc)
    }

    fn ends_path(&self) -> bool {
        !self.followed && self.kind != BranchKind::Conditional
    }
}

/// How far a thread got through a path's branches before it left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Passed(pub u8);

impl Passed {
    /// Up to the branch that ends the path.
    pub const ALL_BUT_LAST: Self = Self(253);
    /// To the path's end.
    pub const ALL: Self = Self(254);
    /// To the branch whose [`Branch::exit`] is the new pc, or to the end if there is none.
    pub const BY_TARGET: Self = Self(255);
}

#[derive(Clone, Copy, Debug)]
pub struct Path<'a> {
    pub start: u64,
    /// Where it leads if no branch leaves it.
    pub end: u64,
    /// Where two ways out have the same target, the next path's `arrival` tells them apart.
    pub branches: &'a [Branch],
    /// How the path before this one was left.
    pub arrival: Passed,
    /// Of its code, when it was decoded.
    pub fingerprint: u64,
}

/// Takes in a path's code run by run.
#[derive(Default)]
pub struct Fingerprint(FxHasher);

impl Fingerprint {
    pub fn add(&mut self, run: &[u8]) {
        if !run.is_empty() {
            self.0.write(run);
        }
    }

    pub fn finish(&self) -> u64 {
        self.0.finish()
    }
}

impl<'a> Path<'a> {
    /// The branches that ran on a pass that got as far as `passed` and led to `pc`, each with where
    /// it went.
    pub fn passage(self, passed: Passed, pc: u64) -> impl Iterator<Item = (&'a Branch, u64)> {
        let mut has_left = false;
        let branches = self.branches.iter().take(match passed {
            Passed::ALL_BUT_LAST => self.branches.len().saturating_sub(1),
            Passed(count) => count.into(),
        });
        branches.map_while(move |branch| {
            let leaves = branch.is_left_for(passed, pc);
            let to = match branch.kind {
                _ if std::mem::replace(&mut has_left, leaves) => return None,
                BranchKind::Conditional if leaves => pc,
                _ if leaves => return None,
                _ if branch.ends_path() => pc,
                _ => branch.onward(),
            };
            Some((branch, to))
        })
    }

    /// Whether a pass that got as far as `passed` can have led to `pc`.
    pub fn can_lead_to(&self, passed: Passed, pc: u64) -> bool {
        let leads_there = |it: &Branch| it.ends_path() || it.is_left_for(passed, pc);
        passed.0 < Passed::ALL.0 || pc == self.end || self.branches.iter().any(leads_there)
    }

    /// The pieces of code that it consists of.
    pub fn runs(self) -> impl Iterator<Item = Range<u64>> {
        let jumps = self.branches.iter();
        let jumps = jumps.filter(|it| it.followed);
        let starts = [self.start].into_iter();
        let starts = starts.chain(jumps.clone().map(|jump| jump.target));
        let ends = jumps.map(Branch::next).chain([self.end]);
        let runs = starts.zip(ends).map(|(start, end)| start..end);
        runs.filter(|run| !run.is_empty())
    }

    /// Whether `read`, which works like `Target::read_some`, still finds the same code.
    pub fn is_current(&self, mut read: impl FnMut(u64, &mut [u8]) -> usize) -> bool {
        let mut fingerprint = Fingerprint::default();
        for run in self.runs() {
            let mut code = SmallVec::<u8, 256>::new();
            code.resize((run.end - run.start) as usize, 0);
            let length = read(run.start, &mut code);
            fingerprint.add(&code[..length]);
        }
        fingerprint.finish() == self.fingerprint
    }
}
