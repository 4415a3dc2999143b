//! Calls and returns that the CPU sees as such.
//!
//! A real `call` pushes its landing, the address in the cache right after it, and the callee at
//! once replaces that with the program's return address. The call also notes its landing by sp. A
//! return swaps that note onto the stack for a real `ret`, and the landing swaps back. The note is
//! only a guess: a landing goes on in line only if the program's return address is its own.

use super::{Emitter, Open};
use crate::trace::{
    flow::{Branch, BranchKind},
    translate::{
        Entry, Key,
        assembler::{R10, RCX},
        fragments::Part,
        plan::{Pairing, Step},
        recipe::{Pc, Recipe, Stack},
        runtime::Slot,
    },
};

impl Emitter<'_> {
    /// Returns the pc at which `path` ends.
    pub(super) fn paired_call(&mut self, path: &mut Open, step: &Step, call: Branch) -> u64 {
        if call.kind == BranchKind::Call {
            self.release_registers(path);
        } else {
            self.load_target(path, step, call);
            self.spill_rcx(&mut path.state);
        }
        // From here on the code may be shared with paths that have other numbers of branches.
        let state = Recipe {
            passed: Some(Entry::CallSite.arrival()),
            ..path.state
        };
        self.code.mark(state);
        path.pass(call, &self.plan.code);
        match step.pairing {
            Pairing::Shared(call_site) => _ = self.code.jump(call_site),
            Pairing::First => {
                self.links.set_call_site(call.at, Some(self.code.here()));
                self.workspace.parts.push(Part::CallSite(path.id));
                self.call_site(call);
                self.landing(call);
            }
            _ => {
                self.call_site(call);
                self.code.jump(self.links.routines.stray_return);
            }
        }
        call.onward()
    }

    fn call_site(&mut self, call: Branch) {
        let is_direct = call.kind == BranchKind::Call;
        let scratch = if is_direct { R10 } else { RCX };
        self.code.note_landing(scratch);
        let note_end = self.code.here();
        self.code.constant(scratch, call.next());
        if is_direct {
            let callee = Key::new(call.target, Entry::Called);
            self.links.link(callee, |target| self.code.call(target));
            // The first callee is needed soonest.
            self.workspace.successors.insert(0, callee);
        } else {
            self.code.call(self.links.routines.indirect_call);
        }
        let landing = self.code.here();
        let note = landing - self.links.routines.stray_return;
        self.code.amend((landing - note_end) as usize + 4, note);
        self.code.mark(Recipe::seeking(Stack::PoppedInR10));
    }

    fn landing(&mut self, call: Branch) {
        self.code.replace_popped();
        let matches = self.skip_if_r10_is(call.next());
        self.workspace.parts.push(Part::Guess(self.code.here() - 1));
        self.code.jump(self.links.routines.stray_return);
        self.code.land(matches);
        self.code.load(RCX, Slot::Rcx);
    }

    pub(super) fn paired_return(&mut self, path: &mut Open, branch: Branch) {
        self.release_registers(path);
        self.spill_rcx(&mut path.state);
        self.code.peek(R10);
        (path.state.pc, path.state.stack) = (Pc::Peeking(branch.at), Stack::TopInR10);
        self.code.mark(path.state);
        self.code.recall_landing();
        (self.code).add(RCX, RCX, self.links.routines.stray_return as i32);
        self.code.replace_top(RCX);
        self.code.near_return();
        path.branches.push(branch);
    }
}
