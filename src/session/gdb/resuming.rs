//! Resuming and interrupting for GDB.

use std::collections::{HashMap, HashSet};

use super::stops::Stop;
use crate::{
    process::{Action, Motion, Pid, StopReason, Thread, Tid},
    protocol::{Reply, packets::Verb},
    session::{Session, running::execution::Plan},
};

impl Session<'_> {
    /// Of a process that `--attach` has stopped, non-stop mode wants only the first thread so.
    pub(super) fn resume_all_but_first(&mut self) {
        for pid in self.process_ids() {
            let Ok(process) = self.debugger.process_mut(pid) else {
                continue;
            };
            let first = process.target().threads().next();
            let untouched = first.filter(|it| it.reason() == Some(&StopReason::Started));
            if let Some(first) = untouched.map(Thread::tid) {
                let (motion, signal) = (Motion::Continue, None);
                process.resume(|tid| (tid != first).then_some(Action { motion, signal }));
            }
        }
    }

    /// No signal is sent, so a program that blocks or waits for SIGINT stops like any other.
    pub(in crate::session) fn interrupt_for_gdb(&mut self) {
        if !self.features.non_stop {
            // It may have crossed a stop that GDB keeps to itself, so it holds until it is shown.
            self.standing.stops.owes_interrupt = true;
            return self.report_stops();
        }
        let running = self.visible_threads().find(|it| it.1.is_resumed());
        if let Some((pid, tid)) = running.map(|(pid, thread)| (pid, thread.tid()))
            && let Ok(process) = self.debugger.process_mut(pid)
        {
            process.stop_thread(tid, StopReason::Interrupted);
        }
    }

    /// The stop, or in non-stop mode any stops, follow from [`Self::report_stops`].
    pub(in crate::session) fn resume_for_gdb(
        &mut self,
        mut plans: HashMap<Pid, Plan>,
    ) -> Option<Reply> {
        self.collect_news();
        if !self.features.non_stop {
            self.sort_stops(&plans);
        }
        // A resume may have crossed a notification, and must not undo the stop that that tells of.
        let stops = &self.standing.stops;
        let unconfirmed = || stops.untold().chain(&stops.sent);
        let held: HashSet<_> = unconfirmed().filter_map(Stop::thread).collect();
        for child in unconfirmed().filter_map(Stop::child) {
            plans.remove(&child);
        }
        let is_over =
            !self.features.non_stop && (stops.owes_interrupt || !stops.waiting.is_empty());
        let mut resumed = None;
        for (pid, plan) in plans {
            let Ok(process) = self.debugger.process_mut(pid) else {
                continue;
            };
            let action = |tid| plan.action(tid).filter(|_| !held.contains(&(pid, tid)));
            let tids: Vec<Tid> = process.target().threads().map(Thread::tid).collect();
            let first = tids.iter().find(|&&tid| action(tid).is_some());
            resumed = resumed.or(first.map(|&tid| (pid, tid)));
            if first.is_some() && !is_over {
                process.resume(action);
            }
            for &tid in &tids {
                match plan.action(tid) {
                    None if plan.verb(tid) == Some(Verb::Stop) => {
                        process.stop_thread(tid, StopReason::Requested);
                    }
                    Some(action) if held.contains(&(pid, tid)) => {
                        process.owe_signal(tid, action.signal.filter(|_| is_over));
                    }
                    Some(action) if is_over => process.resume_in_place(tid, action.signal),
                    _ => {}
                }
            }
        }
        self.standing.stops.resumed = resumed;
        self.stops_follow(1)
    }

    /// Leaves waiting only the stops that are an answer to this resume.
    fn sort_stops(&mut self, plans: &HashMap<Pid, Plan>) {
        let stops = &mut self.standing.stops;
        let all: Vec<Stop> = (stops.shelved.drain(..).chain(stops.waiting.drain(..))).collect();
        for stop in all {
            let action = (stop.thread()).map(|(pid, tid)| plans.get(&pid)?.action(tid));
            match action {
                Some(None) => stops.shelved.push_back(stop),
                Some(Some(action))
                    if stop.is_stale(self.debugger)
                        || stop.reason() == Some(&StopReason::Stepped)
                            && action.motion == Motion::Continue => {}
                // An interrupt goes first, or threads that keep stopping would put it off for ever.
                Some(_) if stops.owes_interrupt => stops.shelved.push_back(stop),
                _ => stops.waiting.push_back(stop),
            }
        }
    }
}
