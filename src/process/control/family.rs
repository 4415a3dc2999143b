//! Threads that join and leave a process, and its change of image.

use super::{Phase, crossing::Crossing};
use crate::process::{
    Change, Motion, News, Process, Result, StopReason, Target, Thread, Tid,
    kernel::{
        ptrace::{self, Restart},
        wait::Status,
    },
    target::thread::Halt,
};

impl Process {
    /// The kernel stops a new thread before its first instruction; that stop is still to come.
    pub(in crate::process) fn add_thread(&mut self, mut thread: Thread) {
        let tid = thread.tid;
        thread.goal = Some(Motion::Continue);
        let refusal =
            (self.engine.as_mut()).and_then(|it| it.thread_started(&self.target, tid).err());
        thread.reason = refusal.map(StopReason::Trace);
        if self.manner.reports_threads {
            thread.reason.get_or_insert(StopReason::Created);
        }
        self.target.threads.insert(tid, thread);
        if let Phase::Stopping { unstopped, .. } = &mut self.phase {
            unstopped.push(tid);
        }
    }

    /// Takes in threads that have just been seized. The whole process then counts as running.
    pub(in crate::process) fn add_seized(&mut self, tids: &[Tid]) {
        let threads = &mut self.target.threads;
        threads.extend(tids.iter().map(|&tid| (tid, Thread::new(tid, None))));
        for thread in threads.values_mut() {
            (thread.goal, thread.reason) = (Some(Motion::Continue), None);
        }
        self.phase = Phase::Running;
    }

    pub(in crate::process) fn let_exit(&mut self, tid: Tid) {
        if let Ok(thread) = self.target.thread_mut(tid) {
            thread.halt = Some(Halt::Elsewhere);
            thread.forget_registers();
            // This completes its history. It may have been let go already.
            let _ = self.interpret(tid, Status::Exiting, 0);
            // The last thread's exit is the process's.
            if self.manner.reports_threads && self.target.threads.len() > 1 {
                let status = ptrace::event_message(tid).unwrap_or(0) as libc::c_int;
                let (pid, code) = (self.pid(), libc::WEXITSTATUS(status) as u8);
                self.news.push_back(News::ThreadExited { pid, tid, code });
            }
        }
        // An exited leader lingers until the process ends, and would never stop.
        self.remove_thread(tid);
        let _ = ptrace::restart(tid, Restart::Continue, None);
    }

    pub(in crate::process) fn remove_thread(&mut self, tid: Tid) -> Option<Thread> {
        self.close_crossing(tid);
        let thread = self.target.threads.remove(&tid);
        if let Some(thread) = &thread {
            self.tell_engine(Change::ThreadEnded(tid));
            self.deserted |= thread.is_resumed() && self.is_idle();
        }
        self.stop_if_idle();
        thread
    }

    /// Takes up the image that the thread `former` has put in place, as the leader.
    pub(in crate::process) fn enter_new_image(&mut self, former: Tid) -> Result<()> {
        let leader = Tid::leader_of(self.pid());
        self.target = Target::after_exec(self.pid(), self.origin(), self.target.reaper.clone())?;
        self.target.thread_mut(leader)?.left_exec = true;
        self.allocations.clear();
        self.conditions.clear();
        self.crossing = Crossing::default();
        self.tell_engine(Change::Exec { former });
        self.report(leader, StopReason::Exec);
        Ok(())
    }
}
