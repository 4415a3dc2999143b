//! A process's memory and threads across clone, fork and exec.

use std::{cell::RefCell, rc::Rc};

use nix::sched::CloneFlags;

use super::{Origin, thread::Halt};
use crate::process::{
    Pid, Result, StopReason, Target, Thread, Tid,
    kernel::wait::Reaper,
    x86_64::{self, Registers},
};

impl Target {
    /// Opens a process that waits at its exec event, and takes it to its first instruction.
    pub(in crate::process) fn after_exec(
        pid: Pid,
        origin: Origin,
        reaper: Rc<Reaper>,
    ) -> Result<Self> {
        let leader = Tid::leader_of(pid);
        let mut target = Self::open(pid, leader, origin, reaper)?;
        let thread = Thread::new(leader, Some(Halt::InsideSyscall));
        target.threads.insert(leader, thread);
        target.finish_syscall(leader)?;
        Ok(target)
    }

    /// Of the clone, fork or vfork that a thread with these registers is stopped in.
    pub(in crate::process) fn clone_flags(&self, registers: &Registers) -> CloneFlags {
        x86_64::clone_flags(self.abi, registers, |address| self.read_word(address).ok())
    }

    /// Opens a child that waits at its first stop, with the breakpoints that it has inherited.
    pub(in crate::process) fn open_child(&self, child: Tid, shares_memory: bool) -> Result<Self> {
        let mut target = Self::open(child.as_pid(), child, self.origin, self.reaper.clone())?;
        target.breakpoints = match shares_memory {
            true => self.breakpoints.clone(),
            false => {
                self.bypasses.erase_from(&target.memory);
                let inherited = self.breakpoints.borrow();
                Rc::new(RefCell::new(inherited.copy_for(&target.memory)))
            }
        };
        let mut thread = Thread::new(child, Some(Halt::Elsewhere));
        thread.reason = Some(StopReason::Started);
        target.threads.insert(child, thread);
        Ok(target)
    }

    pub(in crate::process) fn sharers(&self) -> Vec<Tid> {
        let sharers = self.threads().filter(|thread| thread.is_sharer);
        sharers.map(Thread::tid).collect()
    }

    /// Whether a debugged vfork child has borrowed it.
    pub(in crate::process) fn lends_memory(&self) -> bool {
        self.threads().any(|it| it.vfork_child.is_some())
    }

    /// The thread that was held for `child`, which it no longer is.
    pub(in crate::process) fn take_vfork_parent(&mut self, child: Pid) -> Option<&Thread> {
        let mut threads = self.threads.values_mut();
        let parent = threads.find(|it| it.vfork_child == Some(child))?;
        parent.vfork_child = None;
        Some(parent)
    }
}
