//! The code that all fragments share.

use super::{
    Entry, Key,
    assembler::{Assembler, COPY_SIZE, R10, R11, RCX, RSP},
    recipe::{AsAsked, Content, Displaced, Pc, Recipe, Rsp},
    runtime::{self, ONLY_STAMP, SCREEN_FIRST, Slot},
};
use crate::trace::flow::Passed;

/// A way into the runtime routine for each kind of entry.
type Thunks = [u32; Entry::ALL.len()];

/// The address of each.
#[derive(Default)]
pub struct Routines {
    ask: Thunks,
    stamp: Thunks,
    screen: Thunks,
    /// Where every chain ends.
    pub miss: u32,
    /// Takes rsp back from rcx, and goes on to `seek`. It is the callee of every paired indirect
    /// call, and the landing of a return that has no other.
    pub leave_landings: u32,
    /// Looks for an indirect branch's target.
    pub seek: u32,
    /// Just after a `syscall` instruction; for a thread that was stopped in a system call.
    pub after_syscall: u32,
    pub after_sigreturn: u32,
}

impl Routines {
    /// `code` must begin right after the tables.
    pub fn emit(code: &mut Assembler, jump_table: u32) -> Self {
        let mut routines = Self::default();
        routines.emit_runtime(code);
        routines.emit_miss(code);
        routines.emit_for_paired_calls(code, jump_table);
        routines.emit_after_syscall(code);
        routines.emit_after_sigreturn(code, jump_table);
        routines
    }

    fn emit_runtime(&mut self, code: &mut Assembler) {
        let routine = runtime::routine();
        let start = code.here();
        let mut state = Recipe::between_fragments(Pc::InR10, Passed::ALL).with(AsAsked);
        code.mark(state);
        code.raw(&routine.code[..routine.registers_saved]);
        state.set(Pc::InSlot).set((R11, Content::Scratch));
        state.set(Displaced::Registers);
        code.mark(state);
        code.raw(&routine.code[routine.registers_saved..routine.flags_saved]);
        state.set(Displaced::RegistersAndFlags);
        code.mark(state);
        code.raw(&routine.code[routine.flags_saved..]);

        for entry in Entry::ALL {
            for (thunks, flag) in [
                (&mut self.ask, 0),
                (&mut self.stamp, ONLY_STAMP),
                (&mut self.screen, SCREEN_FIRST),
            ] {
                thunks[entry as usize] = code.here();
                code.mark(Recipe::between_fragments(Pc::InR10, entry.arrival()));
                code.store_constant(Slot::Question, entry as u32 | flag);
                code.jump(start);
            }
        }
    }

    fn emit_miss(&mut self, code: &mut Assembler) {
        self.miss = code.here();
        code.mark(Recipe::seeking(Rsp::InPlace));
        code.load(RCX, Slot::Rcx);
        code.jump(self.ask[Entry::Indirect as usize]);
    }

    fn emit_for_paired_calls(&mut self, code: &mut Assembler, jump_table: u32) {
        self.leave_landings = code.here();
        code.mark(Recipe::seeking(Rsp::InRcx));
        code.copy(RSP, RCX);
        self.seek = code.here();
        code.mark(Recipe::seeking(Rsp::InPlace));
        code.jump_through(jump_table);
    }

    fn emit_after_syscall(&mut self, code: &mut Assembler) {
        // The kernel restarts a call by moving the pc back onto this instruction.
        let mut state = Recipe::between_fragments(Pc::BeforeSlot, Passed::ALL);
        state.set((R11, Content::ProgramR11));
        code.mark(state);
        code.syscall();
        self.after_syscall = code.here();
        state.set(Pc::InSlot);
        Self::return_from_kernel(code, state);
        code.load(RCX, Slot::Pc);
        code.copy(R10, RCX);
        code.jump(self.ask[Entry::Direct as usize]);
    }

    /// Every register is the program's. Puts the pc back into the frame, and goes there.
    fn emit_after_sigreturn(&mut self, code: &mut Assembler, jump_table: u32) {
        self.after_sigreturn = code.here();
        let mut state = Recipe::between_fragments(Pc::OfFrame, Passed::ALL);
        state
            .set((R10, Content::ProgramR10))
            .set((R11, Content::ProgramR11));
        code.mark(state);
        code.store(Slot::R10, R10);
        code.store(Slot::R11, R11);
        code.store(Slot::Rcx, RCX);
        state
            .set((R10, Content::Scratch))
            .set((R11, Content::Scratch));
        state.set(Displaced::RcxInSlot);
        code.mark(state);
        code.load(R10, Slot::FramePc);
        code.load(RCX, Slot::EditedFrame);
        code.store_r10_at_rcx();
        code.constant(RCX, 0);
        code.store(Slot::EditedFrame, RCX);
        code.load(R11, Slot::Cursor);
        code.jump_through(jump_table);
    }

    /// Takes r11 back after a `syscall`. The caller is left to put the pc into rcx.
    pub fn return_from_kernel(code: &mut Assembler, mut state: Recipe) {
        state
            .set((R10, Content::Scratch))
            .set((R11, Content::ProgramR11));
        state.set(Displaced::RcxIsPc);
        code.mark(state);
        code.store(Slot::R11, R11);
        code.load(R11, Slot::Cursor);
        state.set((R11, Content::Cursor));
        code.mark(state);
    }

    /// Writes what a branch to `key` must run first: for a paired call, taking rsp back.
    #[inline]
    pub fn porch(code: &mut Assembler, key: Key) {
        if key.entry == Entry::Called {
            code.mark(key.recipe().with(Rsp::InR10));
            code.copy(RSP, R10);
        }
    }

    /// Where the porch before `address` begins.
    pub fn porch_of(address: u32, key: Key) -> u32 {
        address - COPY_SIZE * u32::from(key.entry == Entry::Called)
    }

    /// Writes code that asks the server how to go on at `key`, and returns the site of its jump.
    pub fn ask(&self, code: &mut Assembler, key: Key) -> u32 {
        code.mark(key.recipe());
        code.constant(R10, key.pc);
        code.jump(self.asker(key))
    }

    /// Where that jump leads.
    pub fn asker(&self, key: Key) -> u32 {
        self.ask[key.entry as usize]
    }

    /// Writes code that notes the time of an arrival at `key`, and then goes on after itself.
    pub fn stamp(&self, code: &mut Assembler, key: Key) {
        Self::detour(code, key, &self.stamp);
    }

    /// Writes code that goes on after itself if the system call at `key` is harmless.
    pub fn screen(&self, code: &mut Assembler, key: Key) {
        Self::detour(code, key, &self.screen);
    }

    fn detour(code: &mut Assembler, key: Key, thunks: &Thunks) {
        code.mark(key.recipe());
        code.store_constant(Slot::Answer, 0);
        let constant_end = code.here();
        code.constant(R10, key.pc);
        code.jump(thunks[key.entry as usize]);
        code.amend((code.here() - constant_end) as usize + 4, code.here());
    }
}
