//! New threads, children and images.

use nix::sched::CloneFlags;

use crate::process::{
    Debugger, Pid, Process, Result, StopReason, Thread, Tid,
    kernel::{ptrace, wait::Status},
    target::thread::Vfork,
    x86_64,
};

impl Debugger {
    /// Takes charge of what `parent` has just cloned; returns the reason if `parent` is to stop.
    pub(super) fn child_born(
        &mut self,
        pid: Pid,
        parent: Tid,
        status: Status,
    ) -> Result<Option<StopReason>> {
        let child = Tid(ptrace::event_message(parent)? as libc::pid_t);
        let target = &self.process(pid)?.target;
        let flags = target.clone_flags(&target.thread(parent)?.registers()?);
        target.confirm_stopped(parent)?;
        self.claim(child);
        let target = &self.process(pid)?.target;
        let vfork = status == Status::Vforked;
        let mut thread = Thread::new(child, None);
        thread.is_sharer = !flags.contains(CloneFlags::CLONE_THREAD);
        if !thread.is_sharer || flags.contains(CloneFlags::CLONE_VM) && !vfork {
            // It may have been killed and reaped already.
            if thread.send(pid, 0).is_ok() {
                self.owners.insert(child, pid);
                self.process_mut(pid)?.add_thread(thread);
            }
            return Ok(None);
        }

        let policy = self.policy_for(pid);
        let report = match vfork {
            true => policy.report_vforks,
            false => policy.report_forks,
        };
        if vfork && !report {
            // The child would die of a breakpoint in the memory that it borrows.
            target.breakpoints.borrow_mut().lift(&target.memory);
        }
        let thread = self.process_mut(pid)?.target.thread_mut(parent)?;
        thread.vfork = vfork.then(|| Vfork::new(!report));
        let Ok(mut process) = self.open_child(pid, child, flags.contains(CloneFlags::CLONE_VM))
        else {
            let _ = ptrace::detach(child, None);
            return Ok(None);
        };
        if !report {
            process.let_go();
            return Ok(None);
        }
        let child = self.adopt(process);
        if vfork {
            let thread = self.process_mut(pid)?.target.thread_mut(parent)?;
            thread.vfork_child = Some(child);
            return Ok(Some(StopReason::Vfork(child)));
        }
        Ok(Some(StopReason::Fork(child)))
    }

    fn claim(&mut self, child: Tid) {
        if let Some(first_stop) = self.unclaimed.remove(&child) {
            self.reaper.put_back(child, first_stop);
        }
    }

    /// A thread that is killed inside fork never tells of its child, which is ours all the same
    /// and would stay stopped. Only the call's result, at the thread's exit, names it.
    pub(super) fn release_unannounced_child(&mut self, pid: Pid, exiting: Tid) -> Result<()> {
        let target = &self.process(pid)?.target;
        let registers = x86_64::read_registers(exiting)?;
        let Some(child) = x86_64::cloned_child(target.abi, &registers).map(Tid) else {
            return Ok(());
        };
        let flags = target.clone_flags(&registers);
        if flags.contains(CloneFlags::CLONE_THREAD) || self.owners.contains_key(&child) {
            return Ok(());
        }
        if flags.contains(CloneFlags::CLONE_VM) {
            target.breakpoints.borrow_mut().lift(&target.memory);
        }
        self.claim(child);
        self.open_child(pid, child, flags.contains(CloneFlags::CLONE_VM))?
            .let_go();
        Ok(())
    }

    fn open_child(&self, parent: Pid, child: Tid, shares_memory: bool) -> Result<Process> {
        self.reaper.wait_for_stop(child)?;
        let parent = self.process(parent)?;
        let target = parent.target.open_child(child, shares_memory)?;
        Ok(Process::new(target))
    }

    /// Lets the thread that was held for `child` go on, if the client has resumed or detached it.
    pub(super) fn release_vfork_parent(&mut self, child: Pid) {
        for lender in &mut self.parting {
            // The breakpoints are the lender's alone again, and go with it.
            if lender.target.take_vfork_parent(child).is_some()
                && let Some(child) = self.processes.get_mut(&child)
            {
                child.target.breakpoints = Default::default();
            }
        }
        self.part();
        for process in self.processes.values_mut() {
            process.release_vfork_parent(child);
        }
    }

    /// Whichever thread called exec is now the leader, and the only one.
    pub(super) fn exec(&mut self, pid: Pid) -> Result<()> {
        let leader = Tid::leader_of(pid);
        self.release_vfork_parent(pid);
        let former = Tid(ptrace::event_message(leader)? as libc::pid_t);
        self.process(pid)?.target.confirm_stopped(leader)?;
        if former != leader {
            self.owners.remove(&former);
        }
        let process = self.process_mut(pid)?;
        let others = process.target.threads().filter(|thread| !thread.is_sharer);
        let others: Vec<Tid> = others.map(Thread::tid).collect();
        for tid in others.into_iter().filter(|&tid| tid != former) {
            process.remove_thread(tid);
        }
        self.release_sharers(pid);
        self.process_mut(pid)?.enter_new_image(former)
    }
}
