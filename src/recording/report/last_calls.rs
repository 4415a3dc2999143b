//! The end of a thread's call tree, in bounded memory.

use std::collections::VecDeque;

use super::{CallReport, Options};
use crate::recording::{
    calls::Call,
    code::{FunctionId, Functions},
};

pub const REMEMBERED: usize = 1 << 14;
/// Of a very deep stack, this many frames are shown at each end.
const STACK_ENDS: usize = 16;

#[derive(Clone, Copy)]
struct Entry {
    call: Call,
    depth: usize,
    count: u64,
    follows_gap: bool,
}

#[derive(Default)]
pub struct LastCalls {
    /// What was on the stack when the oldest of `recent` was called, by depth.
    callers: Vec<Entry>,
    recent: VecDeque<Entry>,
    open: Vec<FunctionId>,
    deepest: usize,
    after_gap: bool,
}

impl LastCalls {
    #[inline]
    pub fn enter(&mut self, call: Call) {
        let (depth, follows_gap) = (self.open.len(), std::mem::take(&mut self.after_gap));
        self.open.push(call.function);
        self.deepest = self.deepest.max(depth + 1);
        if self.recent.len() == REMEMBERED
            && let Some(oldest) = self.recent.pop_front()
        {
            self.callers.truncate(oldest.depth);
            self.callers.push(oldest);
        }
        self.recent.push_back(Entry {
            call,
            depth,
            count: 1,
            follows_gap,
        });
    }

    /// A loop of calls that call nothing takes one entry.
    #[inline]
    pub fn leave(&mut self) {
        self.open.pop();
        let mut newest = self.recent.iter_mut().rev();
        if let (Some(last), Some(before)) = (newest.next(), newest.next())
            && last.depth == self.open.len()
            && last.repeats(before)
        {
            before.count += 1;
            self.recent.pop_back();
        }
    }

    pub fn gap(&mut self) {
        self.after_gap = true;
    }

    pub fn deepest(&self) -> usize {
        self.deepest
    }

    pub fn innermost(&self) -> Option<FunctionId> {
        self.open.last().copied()
    }

    /// The last calls, with their callers and with every call that is still open.
    pub fn tree(&self, options: Options, functions: &Functions) -> Vec<CallReport> {
        let entries: Vec<Entry> = self.callers.iter().chain(&self.recent).copied().collect();
        let is_system = |entry: &Entry| functions[entry.call.function].is_system;
        let mut in_system = Vec::new();
        let is_internal = |entry: &Entry| {
            in_system.truncate(entry.depth);
            in_system.push(is_system(entry));
            in_system.ends_with(&[true, true]) && !options.library_calls
        };
        let internal: Vec<bool> = entries.iter().map(is_internal).collect();

        // Going backwards, a call's caller is the next entry that is less deep.
        let mut chosen: Vec<(Entry, bool)> = Vec::new();
        let (mut open_depth, mut wanted_depth, mut left) = (self.open.len(), 0, options.calls);
        let mut later_is_leaf = false;
        for (index, &entry) in entries.iter().enumerate().rev() {
            let is_open = entry.depth < open_depth;
            let is_caller = entry.depth < wanted_depth;
            let is_recent = left > 0 && !internal[index] && index >= self.callers.len();
            open_depth = open_depth.min(entry.depth);
            if is_open || is_caller || is_recent {
                // With their callees hidden, more calls turn out to be repeats.
                let twin = chosen.last_mut().filter(|(later, later_is_open)| {
                    !later_is_open && later_is_leaf && later.repeats(&entry)
                });
                match twin {
                    Some((later, _)) => {
                        later.count += entry.count;
                        later.follows_gap = entry.follows_gap;
                    }
                    None => {
                        chosen.push((entry, is_open));
                        left = left.saturating_sub(1);
                    }
                }
                later_is_leaf = !is_caller;
                wanted_depth = entry.depth;
            }
        }
        chosen.reverse();

        // Endless recursion would print for pages.
        let end = chosen.len().saturating_sub(options.calls + STACK_ENDS);
        chosen.drain(STACK_ENDS.min(end)..end);
        let describe = |(entry, is_open): (Entry, bool)| CallReport {
            depth: entry.depth,
            function: functions[entry.call.function].name.clone(),
            module: functions.module_name(entry.call.function).map(Into::into),
            how: entry.call.how,
            called_from: entry.call.site.and_then(|site| functions.locate(site)),
            count: entry.count,
            is_open,
            follows_gap: entry.follows_gap,
        };
        chosen.into_iter().map(describe).collect()
    }
}

impl Entry {
    fn repeats(&self, before: &Self) -> bool {
        (self.call, self.depth) == (before.call, before.depth) && !self.follows_gap
    }
}
