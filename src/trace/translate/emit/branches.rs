//! The program's branches.

use iced_x86::{Code, OpKind, Register};

use super::{Emitter, Open};
use crate::trace::{
    flow::{Branch, BranchKind, Passed},
    translate::{
        Entry, Key,
        assembler::{Gpr, R10, R11, RCX, RSP},
        fragments::Part,
        recipe::{Content, Displaced, Pc},
        routines::Routines,
        step::{Fork, Pairing},
    },
};

impl<'a> Emitter<'a> {
    /// Writes a branch, and returns the pc at which the path goes on or ends.
    pub(super) fn branch(&mut self, path: &mut Open, fork: &'a Fork) -> u64 {
        let branch = fork.branch;
        match branch.kind {
            BranchKind::Return if fork.pairing != Pairing::None => self.paired_return(path, branch),
            _ if fork.pairing != Pairing::None => return self.paired_call(path, fork),
            BranchKind::Conditional => self.conditional(path, fork),
            BranchKind::Jump | BranchKind::Call => {
                if branch.kind == BranchKind::Call {
                    self.push_return_address(path, branch, R10);
                }
                path.pass(branch, &self.plan.code);
                self.code.mark(path.state);
            }
            BranchKind::Far => self.syscall(path, branch),
            _ if branch.followed => self.guess(path, fork),
            _ => self.indirect(path, fork),
        }
        branch.onward()
    }

    fn conditional(&mut self, path: &mut Open, fork: &'a Fork) {
        let branch = fork.branch;
        self.workspace
            .binder
            .restore_cursor(self.code, &mut path.state);
        self.code.mark_as_copy(branch.at, path.state);
        let exit = Key::new(branch.exit().unwrap_or_default(), Entry::Direct);
        if let Some(condition) = fork.condition {
            // Conditions come in pairs of opposites.
            self.side_exit(
                path,
                fork,
                exit,
                Some(condition ^ u8::from(branch.followed)),
            );
            path.pass(branch, &self.plan.code);
        } else {
            // `loop` and `jrcxz` reach only 127 bytes.
            let bytes = &self.plan.code[fork.bytes.clone()];
            let to_exit = self.code.skip(&bytes[..bytes.len() - 1]);
            path.pass(branch, &self.plan.code);
            self.code.mark(path.state);
            let past_exit = self.code.skip_always();
            self.code.land(to_exit);
            self.code.mark(exit.recipe());
            self.exit(exit, None);
            self.code.land(past_exit);
        }
        self.code.mark(path.state);
    }

    fn push_return_address(&mut self, path: &mut Open, call: Branch, scratch: Gpr) {
        self.workspace
            .successors
            .push(Key::new(call.next(), Entry::Indirect));
        if let Ok(address) = i32::try_from(call.next()) {
            self.code.mark(path.state);
            return self.code.push_constant(address);
        }
        if scratch == R10 {
            self.workspace
                .binder
                .load_address(self.code, &mut path.state, R10, call.next());
        } else {
            self.code.constant(scratch, call.next());
        }
        self.code.push(scratch);
    }

    /// Goes on in line if an indirect branch leads where it usually does.
    fn guess(&mut self, path: &mut Open, fork: &'a Fork) {
        let branch = fork.branch;
        self.load_target(path, fork);
        if branch.kind == BranchKind::Return {
            self.code.copy(R10, RCX);
            path.state.set(Pc::Peeking(branch.at));
        } else {
            self.code.swap(R10, RCX);
        }
        let before = path.state;
        let swapped = before.with(Displaced::RcxInR10);
        self.code.mark(swapped);
        if branch.kind == BranchKind::Return {
            self.code.peek(RCX);
        }
        self.code.compare_rcx(branch.target);
        let matches = self.code.skip_if_rcx_is_zero();
        self.workspace.parts.push(Part::Guess(self.code.here() - 1));
        self.code.copy(RCX, R10);
        self.code.mark(before);
        self.side_exit(path, fork, Key::new(branch.at, Entry::Direct), None);
        self.code.land(matches);
        self.code.mark(swapped);
        self.code.copy(RCX, R10);
        self.code.mark(before);
        match branch.kind {
            BranchKind::IndirectCall => self.push_return_address(path, branch, R10),
            BranchKind::Return => self.code.add(RSP, RSP, branch.stack_change),
            _ => {}
        }
        path.pass(branch, &self.plan.code);
        self.code.mark(path.state);
    }

    /// Puts the cursor in place, and into r10 the target, unless that is on the stack.
    pub(super) fn load_target(&mut self, path: &mut Open, fork: &Fork) {
        if let Some(decoded) = &fork.indirect {
            let (mut load, needs) = (decoded.instruction, decoded.needs);
            self.workspace
                .binder
                .bind(self.code, &mut path.state, &mut load, needs);
            load.set_code(Code::Mov_r64_rm64);
            load.set_op1_kind(load.op0_kind());
            load.set_op1_register(load.op0_register());
            load.set_op0_kind(OpKind::Register);
            load.set_op0_register(Register::R10);
            // The `bnd` prefix.
            load.set_has_repne_prefix(false);
            self.workspace
                .binder
                .vacate(self.code, &mut path.state, R10);
            self.encode(&load, fork.branch.at);
            path.state.set(Pc::Peeking(fork.branch.at));
        }
        self.release_registers(path);
    }

    /// Makes r10 scratch, and puts the cursor in place.
    pub(super) fn release_registers(&mut self, path: &mut Open) {
        let binder = &mut self.workspace.binder;
        binder.vacate(self.code, &mut path.state, R10);
        binder.restore_cursor(self.code, &mut path.state);
    }

    fn indirect(&mut self, path: &mut Open, fork: &Fork) {
        let branch = fork.branch;
        self.load_target(path, fork);
        self.spill_rcx(&mut path.state);
        match (branch.kind, branch.stack_change) {
            (BranchKind::IndirectCall, _) => self.push_return_address(path, branch, RCX),
            (BranchKind::Return, 8) => self.code.pop_r10(),
            (BranchKind::Return, change) => {
                path.state.set(Pc::Peeking(branch.at));
                self.code.mark(path.state);
                self.code.peek(R10);
                self.code.add(RSP, RSP, change);
            }
            _ => {}
        }
        path.branches.push(branch);
        path.state.set(Pc::InR10).set(Passed::ALL);
        self.code.mark(path.state);
        self.code.jump_through(self.links.jump_table());
    }

    fn syscall(&mut self, path: &mut Open, branch: Branch) {
        (self.workspace.binder).fetch(self.code, &mut path.state, R10, Content::ProgramR10);
        self.workspace
            .binder
            .vacate(self.code, &mut path.state, R11);
        self.code.syscall();
        path.branches.push(branch);
        path.reach(branch.next());
        Routines::return_from_kernel(self.code, path.state);
        self.code.constant(RCX, branch.next());
        path.state
            .set((R10, Content::Scratch))
            .set((R11, Content::Cursor));
        self.code.mark(path.state);
    }
}
