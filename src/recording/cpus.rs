//! Per-CPU traces: whose each block is, and in which order the blocks ran.

use std::{cmp::Reverse, collections::BinaryHeap, iter::Peekable, ops::Range};

use super::Cpu;
use crate::{
    pt::{self, Block},
    trace::hardware::{Switch, TscConversion},
};

/// The context switches among a file's perf records.
pub struct Switches<'a> {
    records: &'a [u8],
    offset: usize,
}

impl<'a> Switches<'a> {
    pub fn new(records: &'a [u8]) -> Self {
        Self { records, offset: 0 }
    }

    /// After the last switch: where the bytes begin that are no record, if there are any.
    pub fn damage(&self) -> Option<usize> {
        let rest = &self.records[self.offset..];
        rest.iter().any(|&byte| byte != 0).then_some(self.offset)
    }
}

impl Iterator for Switches<'_> {
    type Item = Switch;

    fn next(&mut self) -> Option<Switch> {
        loop {
            let rest = &self.records[self.offset..];
            let header @ &[.., low, high] = rest.first_chunk::<8>()?;
            let record = rest.get(..u16::from_le_bytes([low, high]).into());
            let record = record.filter(|record| record.len() >= header.len())?;
            self.offset += record.len();
            if let Some(switch) = Switch::parse(record) {
                return Some(switch);
            }
        }
    }
}

/// The bytes from one PSB to the next, with the thread that had the CPU at the first.
pub struct Turn<'a> {
    pub cpu: &'a Cpu,
    pub bytes: Range<usize>,
    pub pid: u32,
    pub tid: u32,
    /// The thread left the CPU before the next PSB, so the end may be another's.
    pub is_shared: bool,
    time: u64,
}

/// The turns of one CPU.
struct Lane<'a> {
    cpu: &'a Cpu,
    clock: TscConversion,
    blocks: Peekable<Box<dyn Iterator<Item = Block> + 'a>>,
    switches: Peekable<Switches<'a>>,
    previous: Option<Switch>,
}

impl<'a> Iterator for Lane<'a> {
    type Item = Turn<'a>;

    fn next(&mut self) -> Option<Turn<'a>> {
        let time_of = |block: &Block| block.time.map(|tsc| self.clock.nanoseconds(tsc));
        loop {
            let block = self.blocks.next()?;
            let Some(time) = time_of(&block) else {
                continue;
            };
            while let Some(switch) = self.switches.next_if(|switch| switch.time <= time) {
                self.previous = Some(switch);
            }
            let came_in = self.previous.filter(|switch| !switch.out);
            let next = self.switches.peek().copied();
            // Records get lost, and either end of a stay is enough unless the two disagree.
            let owner = match (came_in, next.filter(|switch| switch.out)) {
                (Some(first), Some(last)) if first.tid != last.tid => continue,
                (Some(owner), _) | (None, Some(owner)) => owner,
                (None, None) => continue,
            };
            let following = self.blocks.peek();
            let end_time = following.and_then(time_of).unwrap_or(u64::MAX);
            return Some(Turn {
                cpu: self.cpu,
                bytes: block.offset..following.map_or(self.cpu.trace.bytes.len(), |it| it.offset),
                pid: owner.pid,
                tid: owner.tid,
                is_shared: next.is_some_and(|switch| switch.time <= end_time),
                time,
            });
        }
    }
}

/// The turns of all CPUs in the order of time. It holds one turn of each CPU at a time.
pub fn merge(cpus: &[Cpu], clock: TscConversion) -> impl Iterator<Item = Turn<'_>> {
    let lane = |cpu| Lane {
        cpu,
        clock,
        blocks: (Box::new(pt::blocks(&cpu.trace.bytes)) as Box<dyn Iterator<Item = _>>).peekable(),
        switches: Switches::new(&cpu.switches.bytes).peekable(),
        previous: None,
    };
    let mut lanes: Vec<_> = cpus.iter().map(|cpu| lane(cpu).peekable()).collect();
    let heads = lanes.iter_mut().enumerate();
    let heads = heads.filter_map(|(index, lane)| Some(Reverse((lane.peek()?.time, index))));
    let mut heads: BinaryHeap<_> = heads.collect();
    std::iter::from_fn(move || {
        let Reverse((_, index)) = heads.pop()?;
        let turn = lanes[index].next();
        heads.extend(lanes[index].peek().map(|next| Reverse((next.time, index))));
        turn
    })
}
