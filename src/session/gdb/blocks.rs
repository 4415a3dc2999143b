//! A PT stream as the blocks of GDB's BTS format: runs of instructions with no branch taken.

use std::collections::VecDeque;

use crate::pt::{Decoder, Gap, Memory, Run, Sink};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Block {
    pub begin: u64,
    /// The address of the last instruction.
    pub end: u64,
}

/// The format has no gaps, but GDB shows one for a block that ends before it begins.
const GAP: Block = Block { begin: 1, end: 0 };

struct Collector {
    blocks: VecDeque<Block>,
    most: usize,
    /// Where the newest block would go on.
    next: Option<u64>,
}

impl Collector {
    fn push(&mut self, block: Block) {
        if self.blocks.len() == self.most {
            self.blocks.pop_back();
        }
        self.blocks.push_front(block);
    }

    fn extend(&mut self, begin: u64, end: u64) {
        match self.blocks.front_mut() {
            Some(newest) if self.next == Some(begin) => newest.end = end,
            _ => self.push(Block { begin, end }),
        }
    }
}

impl Sink for Collector {
    fn run(&mut self, run: Run<'_>) {
        self.extend(run.start, run.last());
        self.next = Some(run.next);
    }

    fn gap(&mut self, _: Gap) {
        if self.next.take().is_some() {
            self.push(GAP);
        }
    }
}

/// Up to `most` blocks, the newest first. That one ends at `pc`, which has yet to run.
pub fn newest_blocks(trace: &[u8], memory: impl Memory, pc: u64, most: usize) -> VecDeque<Block> {
    let mut collector = Collector {
        blocks: VecDeque::new(),
        most,
        next: None,
    };
    Decoder::new(memory).decode(trace, &mut collector);
    collector.extend(pc, pc);
    collector.blocks.pop_back_if(|oldest| *oldest == GAP);
    collector.blocks
}
