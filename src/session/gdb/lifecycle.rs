//! Getting and parting with a process, as GDB expects it.

use std::os::unix::ffi::OsStrExt;

use super::stops::Stop;
use crate::{
    process::{Action, Motion, Pid, StopReason},
    protocol::{Failure, Reply},
    session::{Outcome, Session, selection::no_process},
};

impl Session<'_> {
    /// An empty name stands for the program that was started last.
    pub(super) fn run_for_gdb(&mut self, mut arguments: Vec<Vec<u8>>) -> Outcome {
        if let Some(name) = arguments.first_mut().filter(|name| name.is_empty()) {
            let last = self.standing.program.first();
            let last = last.ok_or_else(|| Failure::new("no program was named"))?;
            *name = last.as_bytes().into();
        }
        // The settings last until GDB changes them, and the program shares our terminal.
        let mut launch = self.launch_settings.clone().take(arguments)?;
        launch.isolated = false;
        let pid = self.standing.launch(self.debugger, launch)?;
        self.introduce(pid)
    }

    pub(in crate::session) fn restart(&mut self) -> Outcome {
        let words = self.standing.program.iter();
        let arguments = words.map(|word| word.as_bytes().into()).collect();
        self.kill_each(self.process_ids())?;
        self.run_for_gdb(arguments)
    }

    pub(super) fn attach_for_gdb(&mut self, pid: i32) -> Outcome {
        let pid = self.debugger.attach(Pid::from_raw(pid))?;
        let stop = self.introduce(pid)?;
        if !self.features.non_stop {
            return Ok(stop);
        }
        // GDB goes on to stop the threads that it wants stopped.
        let (motion, signal) = (Motion::Continue, None);
        (self.debugger.process_mut(pid)?).resume(|_| Some(Action { motion, signal }));
        Ok(Reply::ok())
    }

    fn introduce(&mut self, pid: Pid) -> Outcome {
        self.collect_news();
        let stops = &mut self.standing.stops;
        stops.discard_threads_of(pid);
        stops.owes_interrupt = false;
        self.took_charge(pid);
        let first = self.debugger.process(pid)?.target().threads().next();
        let stop = Stop::of(pid, first.ok_or_else(no_process)?, StopReason::Started);
        Ok(self.tell(&stop))
    }

    /// Without multiprocess ids, GDB knows one process only, under a made-up id.
    fn named(&self, pid: Option<i32>) -> Vec<Pid> {
        let pid = pid.filter(|_| self.features.multiprocess);
        pid.map_or_else(|| self.process_ids(), |pid| vec![Pid::from_raw(pid)])
    }

    pub(super) fn detach_for_gdb(&mut self, pid: Option<i32>) -> Outcome {
        let pids = self.named(pid);
        pids.first().ok_or_else(no_process)?;
        for pid in pids {
            self.debugger.halt(pid, StopReason::Requested);
            self.collect_news();
            self.detach_unannounced_children(Some(pid))?;
            self.debugger.detach(pid, false)?;
            self.standing.has_detached = true;
            self.parted_from(pid);
        }
        Ok(Reply::ok())
    }

    fn unannounced_children(&self, parent: Option<Pid>) -> Vec<Pid> {
        let is_parents = |stop: &&Stop| parent.is_none() || stop.thread().map(|it| it.0) == parent;
        let stops = self.standing.stops.untold().filter(is_parents);
        let children = stops.filter_map(Stop::child);
        (children.filter(|&child| self.debugger.process(child).is_ok())).collect()
    }

    pub(super) fn detach_unannounced_children(&mut self, parent: Option<Pid>) -> Outcome<()> {
        for child in self.unannounced_children(parent) {
            self.debugger.detach(child, false)?;
        }
        Ok(())
    }

    pub(super) fn kill_for_gdb(&mut self, pid: Option<i32>) -> Outcome {
        let pids = self.named(pid);
        pids.first().ok_or_else(no_process)?;
        self.kill_each(pids)?;
        Ok(Reply::ok())
    }

    fn kill_each(&mut self, pids: Vec<Pid>) -> Outcome<()> {
        self.collect_news();
        for pid in pids {
            for victim in self
                .unannounced_children(Some(pid))
                .into_iter()
                .chain([pid])
            {
                let has_ended =
                    |stop: &Stop| matches!(*stop, Stop::Exit { pid, .. } if pid == victim);
                if !self.standing.stops.untold().any(has_ended) {
                    self.debugger.kill_and_wait(victim)?;
                }
                self.standing.stops.discard(has_ended);
                self.parted_from(victim);
            }
        }
        Ok(())
    }

    fn parted_from(&mut self, pid: Pid) {
        self.standing.stops.discard_threads_of(pid);
        self.process_gone(pid);
        self.note_parting();
    }
}
