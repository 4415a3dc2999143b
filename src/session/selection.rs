//! Which process and thread a request is about.

use std::fmt::{self, Display};

use super::{Outcome, Session};
use crate::{
    process::{Debugger, Pid, Process, Target, Thread, Tid},
    protocol::{Failure, Id, ThreadId},
};

/// A process, and one of its threads unless any will do.
pub type Choice = (Pid, Option<Tid>);

#[derive(Default)]
pub struct Selection {
    /// For memory, registers and queries.
    pub access: Option<Choice>,
    /// For `c` and `s`.
    pub resume: Option<Choice>,
}

impl Selection {
    pub fn initial(debugger: &Debugger) -> Self {
        Self::of(debugger.processes().next().map(Process::pid))
    }

    pub fn of(pid: Option<Pid>) -> Self {
        let choice = pid.map(|pid| (pid, None));
        Self {
            access: choice,
            resume: choice,
        }
    }

    /// A stop reply selects its thread.
    pub fn follow(&mut self, pid: Pid, tid: Tid) {
        self.access = Some((pid, Some(tid)));
    }
}

/// A thread's id in the form that the client expects.
pub struct WireId(pub Option<Pid>, pub Tid);

impl Display for WireId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(pid) => write!(f, "p{:x}.{:x}", pid.as_raw(), self.1),
            None => write!(f, "{:x}", self.1),
        }
    }
}

pub fn no_process() -> Failure {
    Failure::new("no process is being debugged").with_code(0x44)
}

impl Session<'_> {
    pub(super) fn wire_id(&self, pid: Pid, tid: Tid) -> WireId {
        WireId(self.features.multiprocess.then_some(pid), tid)
    }

    pub(super) fn process_ids(&self) -> Vec<Pid> {
        self.debugger.processes().map(Process::pid).collect()
    }

    /// The threads that the client may know of.
    pub(super) fn visible_threads(&self) -> impl Iterator<Item = (Pid, &Thread)> {
        let processes = self.debugger.processes();
        let visible = processes.filter(|process| !self.standing.stops.hides(process.pid()));
        visible.flat_map(|it| it.target().threads().map(|thread| (it.pid(), thread)))
    }

    pub(super) fn process_gone(&mut self, pid: Pid) {
        for choice in [&mut self.selection.access, &mut self.selection.resume] {
            choice.take_if(|choice| choice.0 == pid);
        }
    }

    pub(super) fn pid(&self) -> Outcome<Pid> {
        Ok(self.selection.access.ok_or_else(no_process)?.0)
    }

    pub(super) fn process(&mut self) -> Outcome<&mut Process> {
        let pid = self.pid()?;
        Ok(self.debugger.process_mut(pid)?)
    }

    pub(super) fn target(&self) -> Outcome<&Target> {
        Ok(self.debugger.process(self.pid()?)?.target())
    }

    /// Checks that what `id` names exists. Without a process, it means one in `context`.
    pub(super) fn resolve(&self, id: ThreadId, context: Option<Choice>) -> Outcome<Choice> {
        if matches!(
            (id.process, id.thread),
            (Some(Id::All | Id::Any), Id::One(_))
        ) {
            return Err(Failure::new("a thread's id needs the id of its process"));
        }
        let named = id.process.and_then(Id::one).map(Pid::from_raw);
        let only = || Some(self.debugger.processes().next()?.pid());
        let pid = named.or(context.map(|choice| choice.0)).or_else(only);
        let process = self.debugger.process(pid.ok_or_else(no_process)?)?;
        let tid = id.thread.one().map(Tid);
        if let Some(Err(error)) = tid.map(|tid| process.target().thread(tid)) {
            return Err(Failure::new(error).with_code(0x15));
        }
        Ok((process.pid(), tid))
    }

    /// The thread that `id` names, or else the selected one.
    pub(super) fn thread(&self, id: Option<ThreadId>) -> Outcome<(&Target, &Thread)> {
        let (pid, tid) = match id {
            Some(id) => self.resolve(id, self.selection.access)?,
            None => self.selection.access.ok_or_else(no_process)?,
        };
        let process = self.debugger.process(pid)?;
        let tid = tid.unwrap_or(process.current_thread());
        Ok((process.target(), process.target().thread(tid)?))
    }
}
