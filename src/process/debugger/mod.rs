//! All debugged processes, and the loop that turns wait statuses into events.

mod attach;
mod family;
pub(super) mod launch;
mod leave;
mod sharers;
mod threadwise;
mod wrapper;

use std::{
    cell::Cell,
    collections::{BTreeMap, VecDeque},
    os::fd::AsFd,
    rc::Rc,
    time::{Duration, Instant},
};

use nix::{
    poll::{PollFd, PollFlags, poll},
    sys::{
        signal::{self, SigSet},
        signalfd::{SfdFlags, SignalFd},
    },
};
use rustc_hash::FxHashMap;
use tokio::{io::unix::AsyncFd, time::timeout_at};

use super::{
    Error, Event, Exit, Manner, News, Patience, Pid, Process, Result, StopReason, Thread, Tid,
    ask_for_prompt_wakeups,
    control::verdict::Verdict,
    kernel::{
        ptrace::{self, Restart},
        status::is_zombie,
        wait::{Reaper, Status},
    },
    target::thread::Halt,
};

/// The longest that a busy program can keep the client from being heard.
const LONGEST_TURN: Duration = Duration::from_micros(500);

const LONGEST_DOZE_MILLISECONDS: u8 = 50;

/// Which happenings the client wants to hear of.
#[derive(Clone, Copy, Debug, Default)]
pub struct Policy {
    /// Bit `n - 1` is set if signal `n` goes to the program unannounced.
    pub passed_signals: u64,
    /// If not set, such children are let go.
    pub report_forks: bool,
    pub report_vforks: bool,
}

impl Policy {
    /// For a process that no client can decide for.
    pub const UNATTENDED: Self = Self {
        passed_signals: u64::MAX,
        report_forks: false,
        report_vforks: false,
    };
}

pub struct Debugger {
    pub policy: Policy,
    manner: Manner,
    processes: BTreeMap<Pid, Process>,
    owners: FxHashMap<Tid, Pid>,
    /// First stops of children whose parents have not told us of them yet.
    unclaimed: FxHashMap<Tid, Status>,
    /// Detached, but held while a thread sleeps in vfork, or while a debugged vfork child has
    /// breakpoints in their memory.
    parting: Vec<Process>,
    reaper: Rc<Reaper>,
    events: VecDeque<Event>,
    child_signals: AsyncFd<SignalFd>,
    /// No SIGCHLD has been taken since there was last nothing to do.
    is_caught_up: Cell<bool>,
    patience: Patience,
    /// The thread that was last asked for news in its turn.
    turn: Tid,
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
        ask_for_prompt_wakeups();
        Ok(Self {
            policy: Policy::default(),
            manner: Manner::default(),
            processes: BTreeMap::new(),
            owners: FxHashMap::default(),
            unclaimed: FxHashMap::default(),
            parting: Vec::new(),
            reaper: Rc::default(),
            events: VecDeque::new(),
            child_signals: signals.map_err(Error::during("listen for SIGCHLD"))?,
            is_caught_up: Cell::new(false),
            patience: Patience::default(),
            turn: Tid(0),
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

    pub fn thread(&self, pid: Pid, tid: Tid) -> Result<&Thread> {
        self.process(pid)?.target.thread(tid)
    }

    fn policy_for(&self, pid: Pid) -> Policy {
        match self.process(pid).is_ok_and(|process| process.is_unattended) {
            true => Policy::UNATTENDED,
            false => self.policy,
        }
    }

    fn adopt(&mut self, mut process: Process) -> Pid {
        process.manner = self.manner;
        let pid = process.pid();
        let members = process.target.threads.keys().copied();
        let members = members.chain([Tid::leader_of(pid)]);
        self.owners.extend(members.map(|tid| (tid, pid)));
        self.processes.insert(pid, process);
        pid
    }

    /// Runs the processes until there is something to tell. Cancelling it loses nothing.
    pub async fn next_event(&mut self) -> Event {
        loop {
            if let News::Process(event) = self.next_news().await {
                return event;
            }
        }
    }

    /// As [`Self::next_event`], with what single threads do.
    pub async fn next_news(&mut self) -> News {
        let mut turn_started = Instant::now();
        self.patience.restart();
        loop {
            if let Some(news) = self.take_news() {
                return news;
            }
            if self.is_caught_up.get() && !self.any_running() && !self.reaper.has_backlog() {
                // Asking the kernel would cost each packet a visit of every tracee.
                self.sleep().await;
            }
            if self.work(false) {
                self.patience.answered();
            } else if self.any_running() && self.patience.keep_polling() {
                // Something may be about to happen.
            } else if !self.work(true) {
                self.is_caught_up.set(true);
                self.sleep().await;
                turn_started = Instant::now();
            }
            if self.events.is_empty() && turn_started.elapsed() > LONGEST_TURN {
                tokio::task::yield_now().await;
                turn_started = Instant::now();
            }
        }
    }

    /// Waits for the end of the programs that we started and have let go.
    pub async fn outlive_children(&mut self) {
        while self.reaper.has_tracees() {
            if !self.work(true) {
                self.sleep().await;
            }
        }
    }

    pub fn any_running(&self) -> bool {
        self.processes().any(Process::is_running)
    }

    async fn sleep(&self) {
        let signalled = self.child_signals.readable();
        let ready = match self.processes().filter_map(Process::vfork_deadline).min() {
            Some(deadline) => timeout_at(deadline.into(), signalled).await.ok(),
            None => Some(signalled.await),
        };
        if let Some(Ok(mut ready)) = ready {
            self.take_child_signal();
            ready.clear_ready();
        }
    }

    /// SIGCHLD does not queue, so one read takes all there is.
    fn take_child_signal(&self) {
        let _ = self.child_signals.get_ref().read_signal();
        self.is_caught_up.set(false);
    }

    /// Does a bounded amount of work without blocking, and says whether there was any.
    fn work(&mut self, last: bool) -> bool {
        let mut busy = false;
        let mut awaited = None;
        for (&pid, process) in &mut self.processes {
            if process.poll_engine(last) {
                self.patience.served();
                busy = true;
            }
            busy |= process.advance();
            if let Some(tid) = process.finish_stopping() {
                self.events.push_back(Event::Stopped { pid, tid });
                return true;
            }
            awaited = awaited.or(process.next_unstopped());
        }
        let likely = awaited.or_else(|| self.next_in_turn());
        if let Some((tid, status)) = self.reaper.poll_first(likely) {
            self.dispatch(tid, status);
            busy = true;
        }
        busy
    }

    /// Asked for any thread, `waitpid` names the first ready one in a list of its own, so a few
    /// that keep stopping would starve the others.
    fn next_in_turn(&mut self) -> Option<Tid> {
        let first_from = |from: Tid| {
            let members = self.processes().map(|process| &process.target.threads);
            members
                .filter_map(|threads| Some(*threads.range(from..).next()?.0))
                .min()
        };
        self.turn = first_from(Tid(self.turn.0 + 1)).or_else(|| first_from(Tid(0)))?;
        (self.owners.len() > 1).then_some(self.turn)
    }

    fn dispatch(&mut self, tid: Tid, status: Status) {
        tracing::trace!("thread {tid}: {status:?}");
        let owner = self.owners.get(&tid).copied();
        let Some(pid) = owner.filter(|pid| self.processes.contains_key(pid)) else {
            return self.dispatch_stranger(tid, status);
        };
        let outcome = match status {
            Status::Dead(exit) => return self.bury(pid, tid, exit),
            Status::Exiting => {
                let _ = self.release_unannounced_child(pid, tid);
                self.process_mut(pid).map(|process| process.let_exit(tid))
            }
            Status::Exec if tid != Tid::leader_of(pid) => return self.release_sharer(pid, tid),
            Status::Exec => self.exec(pid),
            _ => self.stopped(pid, tid, status),
        };
        if let (Err(error), Ok(process)) = (outcome, self.process_mut(pid)) {
            process.failed(tid, error);
        }
    }

    fn dispatch_stranger(&mut self, tid: Tid, status: Status) {
        let has_it = |process: &&mut Process| process.target.thread(tid).is_ok();
        if let Some(process) = self.parting.iter_mut().find(has_it) {
            process.hear_from_straggler(tid, status);
            self.part();
        }
        match status {
            Status::VforkDone => {}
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
        let policy = self.policy_for(pid);
        let mut passed = policy.passed_signals;
        let process = self.process_mut(pid)?;
        if status == Status::VforkDone && !process.end_vfork(tid) {
            return Ok(());
        }
        process.close_crossing(tid);
        // Such a client decides by itself whether a step goes into a handler or over it.
        let decides = process.manner.threadwise && !process.is_unattended;
        if decides && process.target.thread(tid)?.is_stepping() {
            passed = 0;
        }
        process.target.thread_mut(tid)?.halt = Some(match status {
            Status::Signal(_) => Halt::SignalDelivery,
            Status::Cloned | Status::Vforked | Status::VforkDone => Halt::InsideSyscall,
            _ => Halt::Elsewhere,
        });
        let verdict = process.interpret(tid, status, passed)?;
        let reason = match status {
            Status::Cloned | Status::Vforked => self.child_born(pid, tid, status)?,
            Status::VforkDone => policy.report_vforks.then_some(StopReason::VforkDone),
            _ => None,
        };
        let process = self.process_mut(pid)?;
        let reason = reason.or_else(|| process.target.thread_mut(tid).ok()?.reason.take());
        process.conclude(tid, reason.map_or(verdict, Verdict::Report))
    }

    fn bury(&mut self, pid: Pid, tid: Tid, exit: Exit) {
        self.forget_thread(pid, tid);
        // The kernel reports the leader last, but not one that had exited before we attached.
        let leader = Tid::leader_of(pid);
        let is_left = |(&tid, &owner): (&Tid, &Pid)| owner == pid && tid != leader;
        if tid == leader || !(self.reaper.is_ours(leader) || self.owners.iter().any(is_left)) {
            self.release_sharers(pid);
            self.forget(pid);
            self.events.push_back(Event::Exited { pid, exit });
        }
    }

    fn forget_thread(&mut self, pid: Pid, tid: Tid) -> Option<Thread> {
        self.owners.remove(&tid);
        self.processes.get_mut(&pid)?.remove_thread(tid)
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
            while process.give_up_on_vfork() {}
            process.finish_stopping();
            if !process.is_running() {
                break;
            }
            let leader = Tid::leader_of(pid);
            let awaited = process.next_unstopped();
            let awaits_leader = awaited == Some(leader);
            if let Some((tid, status)) = self.reaper.poll_first(awaited) {
                self.dispatch(tid, status);
            } else if awaits_leader && is_zombie(leader) {
                // Seized in the middle of its exit, it has no stop left to report.
                if let Ok(process) = self.process_mut(pid) {
                    process.remove_thread(leader);
                }
            } else if self.reaper.has_tracees() {
                self.doze();
            } else {
                break;
            }
        }
    }

    /// Blocks until a tracee may have changed, which includes changes that `waitpid` keeps quiet.
    fn doze(&self) {
        let signals = self.child_signals.get_ref();
        let mut files = [PollFd::new(signals.as_fd(), PollFlags::POLLIN)];
        let _ = poll(&mut files, LONGEST_DOZE_MILLISECONDS);
        self.take_child_signal();
    }
}
