//! Counts what one thread did, and remembers the end of it.

use std::{cmp::Reverse, collections::VecDeque, path::Path};

use super::{GapReport, HotFunction, Options, Position, ThreadReport, last_calls::LastCalls};
use crate::{
    pt::{Gap, Run},
    recording::{
        calls::{Call, How, Moment, Observer},
        code::{FunctionId, Functions},
    },
};

const MOST_GAPS: usize = 100;
const MOST_HOT_FUNCTIONS: usize = 10;
const MOST_LINES: usize = 6;
/// Enough for that many lines, unless they are very long.
const REMEMBERED_RUNS: usize = 32;

#[derive(Clone, Copy, Default)]
struct Counts {
    instructions: u64,
    calls: u64,
}

#[derive(Default)]
pub struct Tally {
    /// By function.
    counts: Vec<Counts>,
    gap_count: u64,
    gaps: Vec<GapReport>,
    calls: LastCalls,
    /// The first and last instruction of the latest runs outside system libraries.
    runs: VecDeque<(u64, u64, FunctionId)>,
    /// Known once the trace is over.
    stopped_at: Option<Option<u64>>,
}

impl Tally {
    #[inline]
    fn counts(&mut self, function: FunctionId) -> &mut Counts {
        let index = function.0 as usize;
        if index >= self.counts.len() {
            self.counts.resize(index + 1, Counts::default());
        }
        &mut self.counts[index]
    }

    pub fn report(self, options: Options, last: Moment) -> ThreadReport {
        let functions = last.functions;
        let stopped_at = self.stopped_at.flatten().zip(self.calls.innermost());
        ThreadReport {
            instructions: last.instructions,
            gap_count: self.gap_count,
            deepest_stack: self.calls.deepest(),
            hottest: self.hottest(functions),
            last_lines: self.last_lines(functions),
            stopped_at: stopped_at.map(|(pc, function)| position(pc, function, functions)),
            last_calls: self.calls.tree(options, functions),
            gaps: self.gaps,
            ..ThreadReport::default()
        }
    }

    fn hottest(&self, functions: &Functions) -> Vec<HotFunction> {
        let counted = (0..).map(FunctionId).zip(&self.counts);
        let mut counted: Vec<_> = counted.filter(|(_, it)| it.instructions > 0).collect();
        counted.sort_by_key(|&(id, it)| (Reverse(it.instructions), functions[id].address));
        let describe = |&(id, counts): &(FunctionId, &Counts)| HotFunction {
            function: functions[id].name.clone(),
            module: functions.module_name(id).map(Into::into),
            instructions: counts.instructions,
            calls: counts.calls,
        };
        counted
            .iter()
            .take(MOST_HOT_FUNCTIONS)
            .map(describe)
            .collect()
    }

    fn last_lines(&self, functions: &Functions) -> Vec<Position> {
        let mut lines: Vec<Position> = Vec::new();
        for &(first, last, function) in self.runs.iter().rev() {
            // Every byte of an instruction has its line, so there is no need to know their starts.
            for address in (first..=last).rev() {
                let here = position(address, function, functions);
                if here.source.is_none() {
                    continue;
                }
                lines.pop_if(|later| later.source == here.source);
                if lines.len() == MOST_LINES {
                    return lines.into_iter().rev().collect();
                }
                lines.push(here);
            }
        }
        lines.into_iter().rev().collect()
    }
}

fn position(address: u64, function: FunctionId, functions: &Functions) -> Position {
    Position {
        address: format!("{address:#x}"),
        function: functions[function].name.clone(),
        source: functions.locate(address),
    }
}

impl Observer for Tally {
    #[inline]
    fn enter(&mut self, call: Call, _: Moment) {
        let is_new = !matches!(call.how, How::AlreadyRunning | How::Resumed);
        self.counts(call.function).calls += u64::from(is_new);
        self.calls.enter(call);
    }

    #[inline]
    fn leave(&mut self, _: FunctionId, _: Moment) {
        if self.stopped_at.is_none() {
            self.calls.leave();
        }
    }

    #[inline]
    fn run(&mut self, run: &Run, function: FunctionId, now: Moment) {
        self.counts(function).instructions += run.lengths.len() as u64;
        if !now.functions[function].is_system {
            if self.runs.len() == REMEMBERED_RUNS {
                self.runs.pop_front();
            }
            self.runs.push_back((run.start, run.last(), function));
        }
    }

    fn gap(&mut self, gap: Gap, file: &Path, now: Moment) {
        self.gap_count += 1;
        self.calls.gap();
        self.runs.clear();
        if self.gaps.len() < MOST_GAPS {
            self.gaps.push(GapReport {
                after_instructions: now.instructions,
                file: file.to_string_lossy().into_owned(),
                offset: gap.offset,
                message: gap.cause.to_string(),
            });
        }
    }

    fn stop(&mut self, pc: Option<u64>, _: Moment) {
        self.stopped_at = Some(pc);
    }
}
