//! One debugged process: resuming and stopping its threads together.

mod changes;
pub(super) mod condition;
pub(super) mod crossing;
pub(super) mod engine;
mod family;
mod leave;
mod motion;
pub(super) mod news;
pub(super) mod syscalls;
pub(super) mod threadwise;
pub(super) mod verdict;
mod vfork;
mod waves;

use std::{
    any::Any,
    collections::{HashMap, VecDeque},
    time::Instant,
};

use rustc_hash::FxHashMap;

use self::{crossing::Crossing, verdict::Verdict, waves::Waves};
use super::{
    BreakpointKind, Caught, Change, Condition, Engine, Error, Manner, Motion, News, Origin, Pid,
    Result, Signal, StopReason, Target, Tid,
    kernel::ptrace::{self, Restart},
    target::thread::Halt,
    x86_64,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Action {
    pub motion: Motion,
    pub signal: Option<Signal>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Phase {
    /// The client knows that nothing runs.
    Stopped,
    Running,
    /// Waiting for `unstopped` before the client hears of it. The list may name threads that
    /// have since stopped or died.
    Stopping {
        cause: Option<Tid>,
        unstopped: Vec<Tid>,
        since: Instant,
    },
}

pub struct Process {
    pub(super) target: Target,
    engine: Option<Box<dyn Engine>>,
    phase: Phase,
    /// The thread that the latest stop was reported for.
    current: Tid,
    /// The reason to give if a stop has no other.
    interruption: StopReason,
    /// No client decides for it: it is being let go, or is still a wrapper.
    pub(super) is_unattended: bool,
    /// A stop signal went to the program unannounced, so it is to rest until SIGCONT as it would
    /// without us. A resume by the client overrides that.
    obeys_job_control: bool,
    /// The size of each block that the client has allocated.
    allocations: HashMap<u64, u64>,
    pub(super) manner: Manner,
    /// What single threads did, for a threadwise client.
    news: VecDeque<News>,
    deserted: bool,
    /// It is stopped only for a moment, so its threads keep their goals.
    paused: bool,
    caught: Caught,
    conditions: FxHashMap<(BreakpointKind, u64), Condition>,
    crossing: Crossing,
    waves: Waves,
}

impl Process {
    pub(super) fn new(target: Target) -> Self {
        let leader = Tid::leader_of(target.pid);
        let current = target.threads().next().map_or(leader, |first| first.tid);
        Self {
            target,
            engine: None,
            phase: Phase::Stopped,
            current,
            interruption: StopReason::Interrupted,
            is_unattended: false,
            obeys_job_control: false,
            allocations: HashMap::new(),
            manner: Manner::default(),
            news: VecDeque::new(),
            deserted: false,
            paused: false,
            caught: Caught::None,
            conditions: FxHashMap::default(),
            crossing: Crossing::default(),
            waves: Waves::default(),
        }
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    pub fn pid(&self) -> Pid {
        self.target.pid
    }

    pub fn origin(&self) -> Origin {
        self.target.origin
    }

    pub fn is_running(&self) -> bool {
        self.phase != Phase::Stopped
    }

    pub fn current_thread(&self) -> Tid {
        self.current
    }

    /// The process's engine, which `create` makes if there is none.
    pub fn engine<E: Engine>(
        &mut self,
        create: impl FnOnce() -> E,
    ) -> Result<(&mut E, &mut Target)> {
        let engine = self.engine.get_or_insert_with(|| Box::new(create()));
        let engine = (engine.as_mut() as &mut dyn Any).downcast_mut();
        let engine = engine.ok_or_else(|| Error::Refused("another engine is in use".into()))?;
        Ok((engine, &mut self.target))
    }

    fn tell_engine(&mut self, change: Change) {
        if let Some(engine) = &mut self.engine {
            engine.changed(&self.target, change);
        }
    }

    /// Resumes each stopped thread for which `action` has something to do.
    pub fn resume(&mut self, action: impl Fn(Tid) -> Option<Action>) {
        self.phase = Phase::Running;
        (self.obeys_job_control, self.deserted) = (false, false);
        self.tell_engine(Change::Resuming);
        let (mut involved, mut bystanders) = (Vec::new(), Vec::new());
        for thread in self.target.threads.values_mut() {
            if let Some(action) = action(thread.tid).filter(|_| thread.goal.is_none()) {
                thread.goal = Some(action.motion);
                thread.owed_signals.extend(action.signal);
                match thread.is_bystander() {
                    true => bystanders.push(thread.tid),
                    false => involved.push(thread.tid),
                }
                (thread.reason, thread.stop_request) = (None, None);
            }
        }
        if !self.crossing.holds_threads {
            // The first wave goes first, so that it gets to run even if a step ends at once.
            self.resume_in_waves(bystanders);
            for tid in involved {
                self.proceed(tid, None);
                self.follow_up(tid);
            }
        }
        if self.manner.threadwise {
            self.stop_if_idle();
        }
    }

    /// See [`Engine::poll`].
    pub(super) fn poll_engine(&mut self, last: bool) -> bool {
        (self.engine.as_mut()).is_some_and(|it| it.poll(&self.target, last))
    }

    /// Does what is due besides acting on stops, and says whether there was anything.
    pub(super) fn advance(&mut self) -> bool {
        self.advance_crossing() | self.send_wave() | self.give_up_on_vfork()
    }

    fn is_idle(&self) -> bool {
        self.target.threads().all(|thread| !thread.is_resumed())
    }

    /// With no thread resumed, the client would wait for ever.
    fn stop_if_idle(&mut self) {
        if self.phase == Phase::Running && self.is_idle() {
            self.interrupt(StopReason::Interrupted);
        }
    }

    /// Sets a thread going; if that fails, the client hears why.
    fn proceed(&mut self, tid: Tid, signal: Option<Signal>) {
        if let Err(error) = self.set_going(tid, signal) {
            self.failed(tid, error);
        }
    }

    pub(super) fn failed(&mut self, tid: Tid, error: Error) {
        match (error, self.target.thread_mut(tid)) {
            // Its death is on its way to us.
            (Error::Gone(_), Ok(thread)) => thread.halt = None,
            (error, Ok(_)) => {
                tracing::warn!("thread {tid}: {error}");
                self.report(tid, StopReason::Trace(error.to_string()));
            }
            (_, Err(_)) => {}
        }
    }

    /// Stops the process. `reason` goes to one thread, unless another finds a better one first.
    pub fn interrupt(&mut self, reason: StopReason) {
        if self.phase == Phase::Running {
            self.interruption = reason;
            self.begin_stopping(None);
        }
    }

    fn report(&mut self, tid: Tid, reason: StopReason) {
        if let Ok(thread) = self.target.thread_mut(tid) {
            thread.reason = Some(reason);
            (thread.goal, thread.stop_request) = (None, None);
        }
        self.close_crossing(tid);
        if self.manner.threadwise {
            let pid = self.pid();
            self.news.push_back(News::ThreadStopped { pid, tid });
        }
        match &mut self.phase {
            Phase::Stopping { cause, .. } => *cause = cause.or(Some(tid)),
            _ if self.manner.threadwise => self.stop_if_idle(),
            _ => self.begin_stopping(Some(tid)),
        }
    }

    fn begin_stopping(&mut self, cause: Option<Tid>) {
        let unstopped = self.target.interrupt_running();
        self.phase = Phase::Stopping {
            cause,
            unstopped,
            since: Instant::now(),
        };
    }

    /// Acts on what a thread's stop turned out to mean.
    pub(super) fn conclude(&mut self, tid: Tid, verdict: Verdict) -> Result<()> {
        let stopping = self.is_stopping();
        let thread = self.target.thread(tid)?;
        let may_rest = thread.halt != Some(Halt::InsideSyscall);
        match verdict {
            Verdict::Report(reason) if self.is_of_interest(tid, &reason)? => {
                self.report(tid, reason);
            }
            Verdict::Report(StopReason::Breakpoint) => return self.cross(tid),
            Verdict::Report(_) => return self.conclude(tid, Verdict::Quiet),
            Verdict::Quiet if may_rest && let Some(reason) = &thread.stop_request => {
                self.report(tid, reason.clone());
            }
            Verdict::Quiet if stopping && may_rest => {}
            Verdict::Quiet if self.phase == Phase::Running && self.crossing.holds(tid) => {
                // A crossing does not wait for a thread in vfork, so a breakpoint may be out. Asked
                // to stop before it goes, the thread runs no instruction.
                thread.interrupt();
                return self.set_going(tid, None);
            }
            Verdict::Quiet if self.obeys_job_control && ptrace::is_in_group_stop(tid)? => {
                let thread = self.target.thread_mut(tid)?;
                thread.restart(Restart::Listen, None)?;
            }
            Verdict::Quiet if !stopping && self.has_reached_breakpoint(tid)? => {
                return self.conclude(tid, Verdict::Report(StopReason::Breakpoint));
            }
            Verdict::Quiet => self.set_going(tid, None)?,
            Verdict::Deliver(signal) => self.set_going(tid, Some(signal))?,
            Verdict::MovedOn => {}
        }
        // Every stop uses up an interrupt that was on its way.
        self.follow_up(tid);
        Ok(())
    }

    /// Interrupts a thread that has been set going, if it is meant to stop.
    fn follow_up(&mut self, tid: Tid) {
        if let Some(thread) = self.target.thread(tid).ok().filter(|it| it.is_running()) {
            if let Phase::Stopping { unstopped, .. } = &mut self.phase {
                thread.interrupt();
                unstopped.push(tid);
            } else if thread.stop_request.is_some() || self.crossing.holds(tid) {
                thread.interrupt();
            }
        }
    }

    /// Whether a thread that stops is to stay so.
    fn is_stopping(&self) -> bool {
        self.phase != Phase::Running || self.crossing.holds_threads
    }

    /// An engine stops a thread in front of a breakpoint, so there is no need to run into it.
    fn has_reached_breakpoint(&self, tid: Tid) -> Result<bool> {
        let thread = self.target.thread(tid)?;
        if self.engine.is_none() || thread.halt == Some(Halt::InsideSyscall) {
            return Ok(false);
        }
        let registers = thread.registers()?;
        Ok(self.target.has_software_breakpoint(x86_64::pc(&registers))
            && !x86_64::will_restart_syscall(&registers))
    }

    /// A thread that the current stop still waits for.
    pub(super) fn next_unstopped(&mut self) -> Option<Tid> {
        let Phase::Stopping { unstopped, .. } = &mut self.phase else {
            return None;
        };
        let runs = |tid: Tid| self.target.thread(tid).is_ok_and(|it| it.is_running());
        while unstopped.pop_if(|tid| !runs(*tid)).is_some() {}
        unstopped.last().copied()
    }

    /// Ends a stop once every thread has stopped, and names the thread to report.
    pub(super) fn finish_stopping(&mut self) -> Option<Tid> {
        let (None, &Phase::Stopping { cause, .. }) = (self.next_unstopped(), &self.phase) else {
            return None;
        };
        let eventful = self.target.threads().filter(|it| it.reason.is_some());
        let eventful = eventful.map(|thread| thread.tid);
        let resumed = self.target.threads().filter(|it| it.goal.is_some());
        let others = resumed.chain(self.target.threads()).map(|it| it.tid);
        let tid = (cause
            .into_iter()
            .chain(cause.and(Some(eventful)).into_iter().flatten()))
        .chain(others)
        .find(|tid| self.target.threads.contains_key(tid))?;
        // If the whole process is being killed, that is the news.
        if let Err(error @ Error::Gone(_)) = self.target.confirm_stopped(tid) {
            self.failed(tid, error);
            self.begin_stopping(cause);
            return None;
        }
        let thread = self.target.thread_mut(tid).ok()?;
        if !self.manner.threadwise && (cause.is_none() || thread.reason.is_none()) {
            thread.reason = Some(self.interruption.clone());
        }
        for thread in self.target.threads.values_mut().filter(|_| !self.paused) {
            thread.goal = None;
        }
        self.crossing = Crossing::default();
        self.waves.call_off();
        self.target.erase_bypasses();
        self.phase = Phase::Stopped;
        self.current = tid;
        self.tell_engine(Change::Halted);
        Some(tid)
    }
}
