//! How an indirect branch finds its fragment: it jumps through a table, by the low bits of its
//! target, to a chain of fragments that each check whether they are the one.

use std::sync::{Arc, atomic::Ordering::Release};

use super::{assembler::displacement, runtime::TABLE_ENTRIES};
use crate::trace::flow::{Mapping, Pool, prefetch};

pub const JUMP_TABLE_SIZE: usize = 8 * TABLE_ENTRIES;

/// Where a fragment tests the target of an indirect branch.
#[derive(Clone, Copy, Debug)]
pub struct Check {
    pub start: u32,
    /// The site of its jump on to the next in the chain.
    pub onward: u32,
}

#[derive(Clone, Copy)]
struct Member {
    check: Check,
    body: u32,
    next: u32,
}

/// The index of the member that ends every chain.
const MISS: u32 = 0;

pub struct Chains {
    /// The cache, which begins with the table.
    memory: Arc<Mapping>,
    base: u32,
    firsts: Vec<u32>,
    members: Pool<Member>,
}

impl Chains {
    /// Every chain ends at the address `miss`.
    pub fn new(memory: Arc<Mapping>, base: u32, miss: u32) -> Self {
        memory.populate(0..JUMP_TABLE_SIZE);
        let page = u64::from(miss).to_le_bytes().repeat(512);
        for offset in (0..JUMP_TABLE_SIZE).step_by(page.len()) {
            memory.write(offset, &page);
        }
        let mut chains = Self {
            memory,
            base,
            firsts: vec![MISS; TABLE_ENTRIES],
            members: Pool::default(),
        };
        let check = Check {
            start: miss,
            onward: 0,
        };
        chains.enlist(check, 0);
        chains
    }

    pub fn prefetch(&self, pc: u64) {
        prefetch(&self.firsts[slot(pc)], 0);
        prefetch(self.memory.quad(8 * slot(pc)), 0);
    }

    fn enlist(&mut self, check: Check, body: u32) -> u32 {
        let next = MISS;
        self.members.push(Member { check, body, next })
    }

    /// The newest goes first, since older code is mostly start-up that never runs again.
    pub fn add(&mut self, pc: u64, check: Check, body: u32) {
        let member = self.enlist(check, body);
        self.put_first(pc, member);
    }

    /// Moves a fragment to the front of its chain. A thread that misses it meanwhile only asks.
    pub fn promote(&mut self, pc: u64, body: u32) {
        if let Some((before @ Some(_), member)) = self.find(pc, body) {
            self.join(pc, before, self.members[member].next);
            self.put_first(pc, member);
        }
    }

    pub fn remove(&mut self, pc: u64, body: u32) {
        if let Some((before, member)) = self.find(pc, body) {
            self.join(pc, before, self.members[member].next);
        }
    }

    /// Returns the member before it, and the one with `body`.
    fn find(&self, pc: u64, body: u32) -> Option<(Option<u32>, u32)> {
        let (mut before, mut member) = (None, self.firsts[slot(pc)]);
        while member != MISS && self.members[member].body != body {
            (before, member) = (Some(member), self.members[member].next);
        }
        (member != MISS).then_some((before, member))
    }

    fn put_first(&mut self, pc: u64, member: u32) {
        self.join(pc, Some(member), self.firsts[slot(pc)]);
        self.join(pc, None, member);
    }

    /// Makes `after` follow `before`, or else the table.
    fn join(&mut self, pc: u64, before: Option<u32>, after: u32) {
        let target = self.members[after].check.start;
        match before {
            Some(before) => {
                self.members[before].next = after;
                let site = self.members[before].check.onward;
                (self.memory).patch((site - self.base) as usize, displacement(site, target));
            }
            None => {
                self.firsts[slot(pc)] = after;
                self.memory.quad(8 * slot(pc)).store(target.into(), Release);
            }
        }
    }
}

fn slot(pc: u64) -> usize {
    usize::from(pc as u16)
}
