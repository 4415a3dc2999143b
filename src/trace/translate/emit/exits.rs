//! The direct ways out of a fragment.

use super::{Emitter, Open};
use crate::trace::{
    flow::Passed,
    translate::{
        Entry, Key,
        plan::{Ending, Step},
    },
};

/// An exit whose target is also an earlier one's. It leads through a path of its own, whose record
/// says how far the thread had got.
pub struct MarkedExit<'a> {
    site: u32,
    passed: Passed,
    step: &'a Step,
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
    pub(super) fn can_mark_exit(&self, step: &Step) -> bool {
        let is_guess = step.branch.is_some_and(|it| it.kind.is_indirect());
        self.plan.is_routed && !self.mode.timed && (is_guess || step.condition.is_some())
    }

    /// Leaves `path`, which has yet to pass the branch in `step`, for `key`.
    pub(super) fn side_exit(
        &mut self,
        path: &Open,
        step: &'a Step,
        key: Key,
        condition: Option<u8>,
    ) {
        if !path.leads_to(key.pc) {
            return self.exit(key, condition);
        }
        let site = self.code.jump_on(condition, 0);
        let passed = Passed(path.branches.len() as u8);
        self.marked_exits.push(MarkedExit { site, passed, step });
    }

    pub(super) fn marked_exit(&mut self, MarkedExit { site, passed, step }: MarkedExit) {
        let Some((branch, exit)) = step.branch.and_then(|it| Some((it, it.exit()?))) else {
            return;
        };
        self.code.lead_here(site);
        let mut path = self.record(Key::new(branch.at, Entry::Direct), passed, step.bytes.start);
        self.exit(Key::new(exit, Entry::Direct), None);
        path.take_code(step.bytes.end);
        path.pass(branch, &self.plan.code);
        self.close(path, branch.onward());
    }
}
