//! The flight recorder: runs a program and its children traced, with no debugger.

use std::{
    cell::RefCell,
    collections::{BTreeMap, VecDeque},
    ffi::OsString,
    future::ready,
    rc::Rc,
};

use anyhow::{Context, Result};

use super::{
    Capture, assemble,
    keeper::{Keeper, MEMORY_FOR_ENDED, Remains},
    trigger::{Hit, Trigger},
};
use crate::{
    process::{Action, Debugger, Event, Exit, Launch, Motion, Pid, Policy, StopReason, Tid},
    recording::{Ending, Reason, Recording},
    trace::{EngineChoice, Options, Settings, hardware::Pmu},
};

const MOST_ENDED_PROCESSES: usize = 256;
const MOST_PROBLEMS: usize = 100;

pub enum Subject {
    /// A program and its arguments.
    Command(Vec<OsString>),
    Running(Pid),
}

pub struct Plan {
    pub settings: Settings,
    pub options: Options,
    pub per_cpu: bool,
    /// The function whose entry ends the recording.
    pub trigger: Option<String>,
}

pub enum News {
    /// A process has crashed. The recording has just the thread that did it.
    Crash(Box<Recording>),
    /// It is time to [`Flight::finish`].
    Over(Reason),
}

pub struct Flight {
    plan: Plan,
    debugger: Debugger,
    root: Pid,
    root_exit: Option<Exit>,
    root_captures: Vec<Capture>,
    followed: BTreeMap<Pid, Followed>,
    /// Other processes than the first, oldest first.
    ended: VecDeque<Vec<Capture>>,
    dropped: u64,
    trigger_exists: bool,
    problems: Vec<String>,
}

#[derive(Default)]
struct Followed {
    remains: Rc<RefCell<Remains>>,
    trigger: Trigger,
    /// The breakpoint that is out while a thread steps over it.
    lifted: Option<u64>,
    /// The thread that the engine last complained of.
    complaint: Option<Tid>,
}

impl Flight {
    pub fn start(subject: Subject, plan: Plan) -> Result<Self> {
        let mut debugger = Debugger::new()?;
        debugger.policy = Policy {
            passed_signals: u64::MAX,
            report_forks: true,
            report_vforks: true,
        };
        let root = match subject {
            Subject::Running(pid) => debugger.attach(pid)?,
            Subject::Command(arguments) => debugger.launch(Launch {
                arguments,
                keep_aslr: true,
                search_like_shell: true,
                ..Launch::default()
            })?,
        };
        let mut flight = Self {
            plan,
            debugger,
            root,
            root_exit: None,
            root_captures: Vec::new(),
            followed: BTreeMap::from([(root, Followed::default())]),
            ended: VecDeque::new(),
            dropped: 0,
            trigger_exists: false,
            problems: Vec::new(),
        };
        // A recording has one clock, so children must not choose an engine of the other kind.
        let engine = match flight.plan.settings.engine {
            EngineChoice::Auto if Pmu::usable().is_ok() => EngineChoice::Hardware,
            EngineChoice::Auto => EngineChoice::Translate,
            chosen => chosen,
        };
        flight.trace(root).context("cannot trace the program")?;
        flight.plan.settings.engine = engine;
        flight.arm(root, flight.debugger.process(root)?.current_thread());
        flight.resume(root);
        Ok(flight)
    }

    pub fn pid(&self) -> Pid {
        self.root
    }

    /// Cancelling it loses nothing.
    pub async fn next(&mut self) -> News {
        while self.root_exit.is_none() {
            let news = match self.debugger.next_event().await {
                Event::Exited { pid, exit } => self.bury(pid, Some(exit)),
                Event::Stopped { pid, .. } => self.attend(pid).map(News::Over),
            };
            if let Some(news) = news {
                return news;
            }
        }
        News::Over(Reason::Ended)
    }

    /// Lets go of all processes that still run. Also says how the first ended, if it has.
    pub async fn finish(mut self, reason: Reason) -> (Recording, Option<Exit>) {
        // Stopping one process may reveal a child of another, or the end of any.
        loop {
            let running = self.debugger.processes().find(|it| it.is_running());
            let Some(pid) = running.map(|process| process.pid()) else {
                break;
            };
            self.debugger.halt(pid, StopReason::Requested);
        }
        let pids: Vec<Pid> = self.debugger.processes().map(|it| it.pid()).collect();
        for &pid in &pids {
            if let Ok((keeper, target)) = self.keeper(pid) {
                keeper.keep_all(target);
            }
        }
        // Once the first process is let go, its end is for the caller to wait for.
        let root = self.root;
        for pid in pids.into_iter().filter(|&pid| pid != root) {
            let _ = self.debugger.detach(pid, false);
        }
        self.bury_ended().await;
        let _ = self.debugger.detach(root, false);
        while let Some(&pid) = self.followed.keys().next() {
            self.bury(pid, None);
        }

        if let Some(name) = self.plan.trigger.as_ref().filter(|_| !self.trigger_exists) {
            let problem = format!("the trigger was never set: no module had a function {name:?}");
            self.problems.push(problem);
        }
        if self.dropped > 0 {
            let count = self.dropped;
            (self.problems).push(format!(
                "child processes that ended too long ago to be kept: {count}"
            ));
        }
        let mut recording = assemble([self.root_captures].into_iter().chain(self.ended).collect());
        recording.reason = Some(reason);
        recording.problems.extend(self.problems);
        (recording, self.root_exit)
    }

    async fn bury_ended(&mut self) {
        loop {
            tokio::select! {
                biased;
                event = self.debugger.next_event() => if let Event::Exited { pid, exit } = event {
                    self.bury(pid, Some(exit));
                },
                () = ready(()) => return,
            }
        }
    }

    fn keeper(&mut self, pid: Pid) -> Result<(&mut Keeper, &mut crate::process::Target)> {
        let (settings, remains) = (
            self.plan.settings,
            &self.followed.entry(pid).or_default().remains,
        );
        let process = self.debugger.process_mut(pid)?;
        Ok(process.engine(|| Keeper::new(settings, remains.clone()))?)
    }

    fn trace(&mut self, pid: Pid) -> Result<()> {
        let (options, per_cpu) = (self.plan.options, self.plan.per_cpu);
        let (keeper, target) = self.keeper(pid)?;
        keeper.start(target, options, per_cpu)
    }

    fn trace_if_possible(&mut self, pid: Pid) {
        // The kernel allows one Intel PT event for each CPU.
        let are_cpus_taken =
            self.plan.per_cpu && self.plan.settings.engine == EngineChoice::Hardware;
        if are_cpus_taken && pid != self.root {
            self.note("child processes are not traced per CPU by the hardware engine; leave out --per-cpu".into());
        } else if let Err(error) = self.trace(pid) {
            self.note(format!("process {pid} is not traced: {error}"));
        }
    }

    fn note(&mut self, problem: String) {
        if self.problems.len() < MOST_PROBLEMS && !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    fn arm(&mut self, pid: Pid, member: Tid) {
        if let Some(function) = &self.plan.trigger
            && let Some(followed) = self.followed.get_mut(&pid)
            && let Ok(process) = self.debugger.process_mut(pid)
        {
            self.trigger_exists |= followed.trigger.update(process, member, function);
        }
    }

    fn resume(&mut self, pid: Pid) {
        if let Ok(process) = self.debugger.process_mut(pid) {
            process.resume(|_| Some(action(Motion::Continue)));
        }
    }

    /// Deals with a stop, and lets the process go on unless the recording is over.
    fn attend(&mut self, pid: Pid) -> Option<Reason> {
        let process = self.debugger.process_mut(pid).ok()?;
        let lifted = self.followed.get_mut(&pid)?.lifted.take();
        let threads = process.target().threads();
        let stops: Vec<_> = threads
            .filter_map(|it| Some((it.tid(), it.reason()?.clone(), it.pc().ok()?)))
            .collect();
        if let Some(address) = lifted.filter(|_| !stops.iter().any(|it| it.1 == StopReason::Exec)) {
            let _ = process.insert_breakpoint(address);
        }
        let mut in_linker = None;
        for (tid, reason, pc) in stops {
            match reason {
                StopReason::Fork(child) => self.follow_child(pid, child, true),
                // It borrows its parent's memory until exec, and an engine would be left in there.
                StopReason::Vfork(child) => self.follow_child(pid, child, false),
                StopReason::Exec => {
                    self.followed.get_mut(&pid)?.trigger = Trigger::default();
                    self.trace_if_possible(pid);
                    self.arm(pid, tid);
                }
                StopReason::Breakpoint => match self.followed.get(&pid)?.trigger.hit_at(pc) {
                    Some(Hit::Function) => {
                        let (function, tid) = (self.plan.trigger.clone()?, tid.0 as u32);
                        return Some(Reason::Trigger { function, tid });
                    }
                    _ => in_linker = Some((tid, pc)),
                },
                StopReason::Trace(why) => {
                    self.note(format!("process {pid}: {why}"));
                    // If it cannot go on traced, recording ends rather than the program.
                    if self.followed.get_mut(&pid)?.complaint.replace(tid) == Some(tid) {
                        return Some(Reason::Interrupted);
                    }
                }
                _ => {}
            }
        }
        let Some((tid, pc)) = in_linker else {
            self.resume(pid);
            return None;
        };
        self.arm(pid, tid);
        self.followed.get_mut(&pid)?.lifted = Some(pc);
        let process = self.debugger.process_mut(pid).ok()?;
        let _ = process.remove_breakpoint(pc);
        process.resume(|other| (other == tid).then_some(action(Motion::Step)));
        None
    }

    fn follow_child(&mut self, parent: Pid, child: Pid, traced: bool) {
        // A thread that has not been resumed since still has its old reason.
        if self.followed.contains_key(&child) || self.debugger.process(child).is_err() {
            return;
        }
        let trigger = self.followed.get(&parent).map(|it| it.trigger.clone());
        self.followed.entry(child).or_default().trigger = trigger.unwrap_or_default();
        if traced {
            self.trace_if_possible(child);
        }
        self.resume(child);
    }

    /// Keeps what is left of a process, which has ended unless `exit` is `None`.
    fn bury(&mut self, pid: Pid, exit: Option<Exit>) -> Option<News> {
        let captures = self
            .followed
            .remove(&pid)?
            .remains
            .take()
            .into_captures(exit);
        let crash = has_crashed(&captures).then(|| crashed_thread(&captures));
        if pid == self.root {
            (self.root_exit, self.root_captures) = (exit, captures);
        } else if !captures.is_empty() {
            self.ended.push_back(captures);
        }
        let size = |it: &Self| it.ended.iter().flatten().map(Capture::size).sum::<usize>();
        while exit.is_some()
            && self.ended.len() > 1
            && (self.ended.len() > MOST_ENDED_PROCESSES || size(self) > MEMORY_FOR_ENDED)
        {
            let plain = self.ended.iter().position(|it| !has_crashed(it));
            self.ended.remove(plain.unwrap_or(0));
            self.dropped += 1;
        }
        crash.flatten().map(|it| News::Crash(Box::new(it)))
    }
}

fn action(motion: Motion) -> Action {
    Action {
        motion,
        signal: None,
    }
}

fn ending_of(captures: &[Capture]) -> Option<&Ending> {
    captures.first()?.process.ending.as_ref()
}

fn has_crashed(captures: &[Capture]) -> bool {
    ending_of(captures).is_some_and(Ending::is_crash)
}

fn crashed_thread(captures: &[Capture]) -> Option<Recording> {
    let Ending::Signal { tid, .. } = *ending_of(captures)? else {
        return None;
    };
    // The kernel kills at once for some faults, such as one that seccomp forbids.
    let tid = tid.unwrap_or(captures.first()?.process.pid);
    assemble(vec![captures.to_vec()]).only_thread(tid)
}
