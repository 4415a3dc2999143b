//! All debugged processes, and the loop that turns wait statuses into events.

use std::{
    collections::{BTreeMap, VecDeque},
    rc::Rc,
    time::{Duration, Instant},
};

use nix::sys::{
    signal::{self, SigSet},
    signalfd::{SfdFlags, SignalFd},
};
use rustc_hash::FxHashMap;
use tokio::io::unix::AsyncFd;

use super::{
    Change, Error, Exit, Origin, Patience, Pid, Process, Result, StopReason, Tid,
    motion::Verdict,
    ptrace::{self, Restart},
    thread::Halt,
    wait::{Reaper, Status},
};

/// The longest that a busy program can keep the client from being heard.
const LONGEST_TURN: Duration = Duration::from_micros(500);

/// Which happenings the client wants to hear of.
#[derive(Clone, Copy, Debug, Default)]
pub struct Policy {
    /// Bit `n - 1` is set if signal `n` goes to the program unannounced.
    pub passed_signals: u64,
    /// If not set, such children are let go.
    pub report_forks: bool,
    pub report_vforks: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Stopped { pid: Pid, tid: Tid },
    Exited { pid: Pid, exit: Exit },
}

pub struct Debugger {
    pub policy: Policy,
    pub(super) processes: BTreeMap<Pid, Process>,
    pub(super) owners: FxHashMap<Tid, Pid>,
    /// First stops of children whose parents have not told us of them yet.
    pub(super) unclaimed: FxHashMap<Tid, Status>,
    pub(super) reaper: Rc<Reaper>,
    pub(super) events: VecDeque<Event>,
    child_signals: AsyncFd<SignalFd>,
    patience: Patience,
}

impl Debugger {
    /// Call before any other thread is started, so that all of them block SIGCHLD.
    pub fn new() -> Result<Self> {
        let mask = SigSet::from(signal::SIGCHLD);
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        // SAFETY: the default action involves no handler. If whoever started us ignores SIGCHLD,
        // the kernel would send none.
        let signals = unsafe { signal::signal(signal::SIGCHLD, signal::SigHandler::SigDfl) }
            .and_then(|_| mask.thread_block())
            .and_then(|()| SignalFd::with_flags(&mask, flags))
            .map_err(std::io::Error::from)
            .and_then(|signals| {
                // SAFETY: the `SignalFd` owns its descriptor, and is never replaced.
                Ok(unsafe { AsyncFd::register(signals) }?)
            });
        Ok(Self {
            policy: Policy::default(),
            processes: BTreeMap::new(),
            owners: FxHashMap::default(),
            unclaimed: FxHashMap::default(),
            reaper: Rc::default(),
            events: VecDeque::new(),
            child_signals: signals.map_err(Error::during("listen for SIGCHLD"))?,
            patience: Patience::default(),
        })
    }

    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.processes.values()
    }

    pub fn process(&self, pid: Pid) -> Result<&Process> {
        self.processes.get(&pid).ok_or(Error::UnknownProcess(pid))
    }

    pub fn process_mut(&mut self, pid: Pid) -> Result<&mut Process> {
        let process = self.processes.get_mut(&pid);
        process.ok_or(Error::UnknownProcess(pid))
    }

    pub(super) fn adopt(&mut self, process: Process) -> Pid {
        let pid = process.pid();
        let members = process.target.threads.keys().copied();
        let members = members.chain([Tid::leader_of(pid)]);
        self.owners.extend(members.map(|tid| (tid, pid)));
        self.processes.insert(pid, process);
        pid
    }

    /// Runs the processes until there is something to tell. Cancelling it loses nothing.
    pub async fn next_event(&mut self) -> Event {
        let mut turn_started = Instant::now();
        self.patience.restart();
        loop {
            if let Some(event) = self.events.pop_front() {
                return event;
            }
            if self.work(false) {
                self.patience.answered();
            } else if self.any_running() && self.patience.keep_polling() {
                // Something may be about to happen.
            } else if !self.work(true) {
                self.sleep().await;
                turn_started = Instant::now();
            }
            if self.events.is_empty() && turn_started.elapsed() > LONGEST_TURN {
                tokio::task::yield_now().await;
                turn_started = Instant::now();
            }
        }
    }

    pub fn any_running(&self) -> bool {
        self.processes().any(Process::is_running)
    }

    async fn sleep(&self) {
        if let Ok(mut ready) = self.child_signals.readable().await {
            // SIGCHLD does not queue, so one read takes all there is.
            let _ = ready.get_inner().read_signal();
            ready.clear_ready();
        }
    }

    /// Does a bounded amount of work without blocking, and says whether there was any.
    fn work(&mut self, last: bool) -> bool {
        let mut busy = false;
        let mut awaited = None;
        for (&pid, process) in &mut self.processes {
            if let Some(engine) = &mut process.engine {
                busy |= engine.poll(&process.target, last);
            }
            if let Some(tid) = process.finish_stopping() {
                self.events.push_back(Event::Stopped { pid, tid });
                return true;
            }
            awaited = awaited.or(process.next_unstopped());
        }
        let awaited = awaited.and_then(|tid| Some((tid, self.reaper.poll_thread(tid)?)));
        if let Some((tid, status)) = awaited.or_else(|| self.reaper.poll()) {
            self.dispatch(tid, status);
            busy = true;
        }
        busy
    }

    fn dispatch(&mut self, tid: Tid, status: Status) {
        tracing::trace!("thread {tid}: {status:?}");
        let owner = self.owners.get(&tid).copied();
        let Some((pid, process)) = owner.and_then(|pid| Some((pid, self.processes.get_mut(&pid)?)))
        else {
            return self.dispatch_stranger(tid, status);
        };
        let outcome = match status {
            Status::Dead(exit) => return self.bury(pid, tid, exit),
            Status::Exiting => return process.let_exit(tid),
            Status::Exec => self.exec(pid),
            _ => self.stopped(pid, tid, status),
        };
        if let (Err(error), Ok(process)) = (outcome, self.process_mut(pid)) {
            process.failed(tid, error);
        }
    }

    fn dispatch_stranger(&mut self, tid: Tid, status: Status) {
        match status {
            Status::Dead(_) => {
                self.unclaimed.remove(&tid);
            }
            Status::Exiting => {
                self.unclaimed.remove(&tid);
                let _ = ptrace::restart(tid, Restart::Continue, None);
            }
            _ => {
                self.unclaimed.insert(tid, status);
            }
        }
    }

    fn stopped(&mut self, pid: Pid, tid: Tid, status: Status) -> Result<()> {
        let passed = self.policy.passed_signals;
        let process = self.process_mut(pid)?;
        process.target.thread_mut(tid)?.halt = Some(match status {
            Status::Signal(_) => Halt::SignalDelivery,
            Status::Cloned | Status::Vforked | Status::VforkDone => Halt::InsideSyscall,
            _ => Halt::Elsewhere,
        });
        let verdict = process.interpret(tid, status, passed)?;
        let reason = match status {
            Status::Cloned | Status::Vforked => self.child_born(pid, tid, status)?,
            Status::VforkDone => self.vfork_done(pid)?,
            _ => None,
        };
        let process = self.process_mut(pid)?;
        let reason = reason.or_else(|| process.target.thread_mut(tid).ok()?.reason.take());
        process.conclude(tid, reason.map_or(verdict, Verdict::Report))
    }

    fn bury(&mut self, pid: Pid, tid: Tid, exit: Exit) {
        self.owners.remove(&tid);
        if let Ok(process) = self.process_mut(pid) {
            process.remove_thread(tid);
        }
        // The kernel reports the leader last.
        if tid == Tid::leader_of(pid) {
            self.forget(pid);
            self.events.push_back(Event::Exited { pid, exit });
        }
    }

    fn forget(&mut self, pid: Pid) -> Option<Process> {
        self.owners.retain(|_, owner| *owner != pid);
        self.events
            .retain(|event| !matches!(event, Event::Stopped { pid: of, .. } if *of == pid));
        self.release_vfork_parent(pid);
        self.processes.remove(&pid)
    }

    /// Blocks until the process has stopped or ended. No event tells of the stop.
    pub fn halt(&mut self, pid: Pid, reason: StopReason) {
        while let Ok(process) = self.process_mut(pid) {
            process.interrupt(reason.clone());
            process.finish_stopping();
            if !process.is_running() {
                break;
            }
            let Some((tid, status)) = self.reaper.wait() else {
                break;
            };
            self.dispatch(tid, status);
        }
    }

    /// Leaves the process running as if it had never been debugged, or stopped by SIGSTOP.
    pub fn detach(&mut self, pid: Pid, leave_stopped: bool) -> Result<()> {
        self.process(pid)?;
        self.halt(pid, StopReason::Requested);
        if let Some(process) = self.forget(pid) {
            if leave_stopped {
                let _ = signal::kill(pid, signal::SIGSTOP);
            }
            process.let_go();
        }
        Ok(())
    }

    /// The process's exit follows as an event.
    pub fn kill(&mut self, pid: Pid) -> Result<()> {
        self.process(pid)?;
        signal::kill(pid, signal::SIGKILL).map_err(Error::during("kill the process"))
    }

    /// Kills the process and blocks until it is gone. No event follows.
    pub fn kill_and_wait(&mut self, pid: Pid) -> Result<()> {
        self.kill(pid)?;
        while self.processes.contains_key(&pid)
            && let Some((tid, status)) = self.reaper.wait()
        {
            self.dispatch(tid, status);
        }
        self.discard_exit(pid);
        Ok(())
    }

    pub(super) fn discard_exit(&mut self, pid: Pid) {
        self.events
            .retain(|event| !matches!(event, Event::Exited { pid: of, .. } if *of == pid));
    }

    /// Ends what we launched, and lets go of what we attached to.
    pub fn release_all(&mut self) {
        while let Some((&pid, process)) = self.processes.first_key_value() {
            let outcome = match process.origin {
                Origin::Launched => self.kill_and_wait(pid),
                Origin::Attached => self.detach(pid, false),
            };
            if let Err(error) = outcome {
                tracing::warn!("process {pid}: {error}");
            }
            self.forget(pid);
        }
    }
}

impl Drop for Debugger {
    fn drop(&mut self) {
        self.release_all();
    }
}

impl Process {
    fn let_exit(&mut self, tid: Tid) {
        if let Ok(thread) = self.target.thread_mut(tid) {
            thread.halt = Some(Halt::Elsewhere);
            thread.forget_registers();
            // This completes its history. It may have been let go already.
            let _ = self.interpret(tid, Status::Exiting, 0);
        }
        // An exited leader lingers until the process ends, and would never stop.
        self.remove_thread(tid);
        let _ = ptrace::restart(tid, Restart::Continue, None);
    }

    pub(super) fn remove_thread(&mut self, tid: Tid) {
        if self.target.threads.remove(&tid).is_some() {
            self.tell_engine(Change::ThreadEnded(tid));
        }
    }

    /// Undoes all that debugging did to the stopped process, and detaches from it.
    pub(super) fn let_go(mut self) {
        if let Some(mut engine) = self.engine.take() {
            engine.release(&mut self.target);
        }
        let target = &mut self.target;
        if let Some(breakpoints) = Rc::get_mut(&mut target.breakpoints) {
            breakpoints.get_mut().lift(&target.memory);
        }
        target.clear_watches();
        for thread in target.threads.values() {
            // Debuggers keep these three from the program unless told otherwise.
            let debuggers_own = [libc::SIGINT, libc::SIGTRAP, libc::SIGSTOP];
            let mut signal = match thread.reason {
                Some(StopReason::Signal(signal)) if !debuggers_own.contains(&signal) => {
                    Some(signal)
                }
                _ => None,
            };
            if let Some(signal) = signal.take_if(|_| thread.halt != Some(Halt::SignalDelivery)) {
                let _ = ptrace::signal_thread(target.pid, thread.tid, signal);
            }
            if let Err(error) = ptrace::detach(thread.tid, signal) {
                tracing::debug!("{error}");
            }
        }
    }
}
