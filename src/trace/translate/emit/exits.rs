//! The direct ways out of a fragment.

use super::{Emitter, Open};
use crate::trace::{
    flow::Passed,
    translate::{Entry, Key, plan::Ending, step::Fork},
};

/// An exit whose target is also an earlier one's. It leads through a path of its own, whose record
/// says how far the thread had got.
pub struct MarkedExit<'a> {
    site: u32,
    passed: Passed,
    fork: &'a Fork,
}

impl<'a> Emitter<'a> {
    pub(super) fn finish(&mut self, path: &mut Open, ending: Ending) {
        let key = match ending {
            Ending::Branch => return,
            Ending::Goto(pc) => Key::new(pc, Entry::Direct),
            Ending::BeforeSyscall(key) => key,
        };
        self.workspace
            .binder
            .restore_cursor(self.code, &mut path.state);
        if key.entry.is_syscall() {
            self.screen_syscall(key, &mut path.state);
        }
        self.code.mark(path.state);
        self.exit(key, None);
        self.workspace.successors.push(key);
    }

    pub(super) fn exit(&mut self, key: Key, condition: Option<u8>) {
        (self.links).link(key, |target| self.code.jump_on(condition, target));
    }

    /// A marked exit is slower than a split, but only if it is taken. Its record would let the cursor
    /// slip past the place where the time is due, and `loop` cannot count as not having run.
    pub(super) fn can_mark_exit(&self, fork: &Fork) -> bool {
        let is_guess = fork.branch.kind.is_indirect();
        self.plan.is_routed && !self.mode.timed && (is_guess || fork.condition.is_some())
    }

    /// Leaves `path`, which has yet to pass `fork`, for `key`.
    pub(super) fn side_exit(
        &mut self,
        path: &Open,
        fork: &'a Fork,
        key: Key,
        condition: Option<u8>,
    ) {
        if !path.leads_to(key.pc) {
            return self.exit(key, condition);
        }
        let site = self.code.jump_on(condition, 0);
        let passed = Passed(path.branches.len() as u8);
        self.marked_exits.push(MarkedExit { site, passed, fork });
    }

    pub(super) fn marked_exit(&mut self, MarkedExit { site, passed, fork }: MarkedExit) {
        let branch = fork.branch;
        let Some(exit) = branch.exit() else { return };
        self.code.lead_here(site);
        let mut path = self.record(Key::new(branch.at, Entry::Direct), passed, fork.bytes.start);
        self.exit(Key::new(exit, Entry::Direct), None);
        path.take_code(fork.bytes.end);
        path.pass(branch, &self.plan.code);
        self.close(path, branch.onward());
    }
}
