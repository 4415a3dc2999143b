//! The stops that GDB has yet to hear of. It takes them one at a time.

use std::collections::VecDeque;

use crate::process::{Debugger, Exit, Pid, StopReason, Thread, Tid};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    Thread {
        pid: Pid,
        tid: Tid,
        pc: u64,
        reason: StopReason,
    },
    ThreadExit {
        pid: Pid,
        tid: Tid,
        code: u8,
    },
    Exit {
        pid: Pid,
        exit: Exit,
    },
    NothingResumed,
}

impl Stop {
    pub fn of(pid: Pid, thread: &Thread, reason: StopReason) -> Self {
        Self::Thread {
            pid,
            tid: thread.tid(),
            pc: thread.pc().unwrap_or(0),
            reason,
        }
    }

    pub fn thread(&self) -> Option<(Pid, Tid)> {
        match *self {
            Self::Thread { pid, tid, .. } => Some((pid, tid)),
            _ => None,
        }
    }

    pub fn reason(&self) -> Option<&StopReason> {
        match self {
            Self::Thread { reason, .. } => Some(reason),
            _ => None,
        }
    }

    pub fn child(&self) -> Option<Pid> {
        match *self.reason()? {
            StopReason::Fork(child) | StopReason::Vfork(child) => Some(child),
            _ => None,
        }
    }

    /// Whether GDB has since moved the thread, or removed what stopped it.
    pub fn is_stale(&self, debugger: &Debugger) -> bool {
        let Self::Thread {
            pid,
            tid,
            pc,
            ref reason,
        } = *self
        else {
            return false;
        };
        let Ok(target) = debugger.process(pid).map(|process| process.target()) else {
            return true;
        };
        match (reason, target.thread(tid).and_then(Thread::pc)) {
            (_, Err(_)) => true,
            (StopReason::Breakpoint | StopReason::HardwareBreakpoint, Ok(now)) => {
                now != pc || !target.has_breakpoint(pc)
            }
            (StopReason::Watchpoint(hit), _) => !target.has_watch(hit.watch),
            _ => false,
        }
    }
}

#[derive(Default)]
pub struct Stops {
    /// Oldest first, so that no thread is starved.
    pub waiting: VecDeque<Stop>,
    /// In all-stop mode, those of threads that GDB did not resume the last time. In non-stop mode,
    /// those that must wait until it has finished connecting.
    pub shelved: VecDeque<Stop>,
    /// In non-stop mode, the one that is sent and not yet confirmed.
    pub sent: Option<Stop>,
    /// The user has asked for an interrupt, and has not yet been shown one.
    pub owes_interrupt: bool,
    /// A thread that GDB resumed the last time.
    pub resumed: Option<(Pid, Tid)>,
}

impl Stops {
    pub fn untold(&self) -> impl Iterator<Item = &Stop> {
        self.shelved.iter().chain(&self.waiting)
    }

    pub fn discard(&mut self, is_unwanted: impl Fn(&Stop) -> bool) {
        self.waiting.retain(|stop| !is_unwanted(stop));
        self.shelved.retain(|stop| !is_unwanted(stop));
    }

    pub fn discard_threads_of(&mut self, pid: Pid) {
        self.discard(|stop| match *stop {
            Stop::Thread { pid: of, .. } | Stop::ThreadExit { pid: of, .. } => of == pid,
            Stop::Exit { .. } | Stop::NothingResumed => false,
        });
    }

    /// Whether the process is a child that GDB must not see before its parent's stop.
    pub fn hides(&self, pid: Pid) -> bool {
        self.untold().any(|stop| stop.child() == Some(pid))
    }

    /// Only the program's signals mean anything to the next client.
    pub fn hang_up(&mut self) {
        self.discard(|stop| !matches!(stop.reason(), Some(StopReason::Signal(_))));
        (self.sent, self.owes_interrupt) = (None, false);
    }
}
