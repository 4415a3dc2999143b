//! Telling GDB of stops. Threads stop one by one; all-stop mode then stops the rest.

use super::stops::Stop;
use crate::{
    process::{Event, Exit, News, Pid, Process, StopReason, Thread, Tid},
    protocol::{Failure, Reply},
    session::{Outcome, Session},
};

impl Session<'_> {
    pub(in crate::session) fn note(&mut self, news: News) {
        let stop = match news {
            News::ThreadStopped { pid, tid } => {
                let thread = self.stopped_thread(pid, tid);
                thread.and_then(|thread| Some(Stop::of(pid, thread, thread.reason()?.clone())))
            }
            News::ThreadExited { pid, tid, code } => Some(Stop::ThreadExit { pid, tid, code }),
            News::Process(Event::Exited { pid, exit }) => {
                self.standing.stops.discard_threads_of(pid);
                self.process_gone(pid);
                self.last_exit = Some(self.exit_reply(pid, exit));
                Some(Stop::Exit { pid, exit })
            }
            // In all-stop mode, having nothing else to say amounts to the same.
            News::Process(Event::Stopped { pid, .. }) => (self.features.non_stop
                && self.features.understood.nothing_resumed
                && self.debugger.process(pid).is_ok_and(Process::is_deserted)
                && !self.debugger.any_running())
            .then_some(Stop::NothingResumed),
        };
        if let Some(((parent, _), child)) = stop.as_ref().and_then(|it| it.thread().zip(it.child()))
        {
            self.inherit_symbols(parent, child);
        }
        self.standing.stops.waiting.extend(stop);
    }

    pub(in crate::session) fn collect_news(&mut self) {
        while let Some(news) = self.debugger.take_news() {
            self.note(news);
        }
    }

    pub(super) fn stopped_thread(&self, pid: Pid, tid: Tid) -> Option<&Thread> {
        let thread = self.debugger.thread(pid, tid).ok();
        thread.filter(|thread| !thread.is_resumed())
    }

    /// Tells GDB of a stop if it is ready for one.
    pub(in crate::session) fn report_stops(&mut self) {
        if !self.features.non_stop && self.stop_replies_owed == 0 {
            return;
        }
        self.collect_news();
        if self.features.non_stop {
            if self.standing.stops.sent.is_none()
                && let Some(reply) = self.send_next()
            {
                self.link.notify("Stop", &reply);
            }
            return;
        }
        if !self.standing.stops.waiting.is_empty() || self.standing.stops.owes_interrupt {
            self.interrupt_all(StopReason::Requested);
        }
        if !self.debugger.any_running() {
            let stop = self.choose_stop();
            if let Some(StopReason::Trace(text)) = stop.reason() {
                self.forward_output(format!("tracestub: {text}\n").as_bytes());
            }
            let reply = self.tell(&stop);
            self.link.send(&reply);
            self.stop_replies_owed = 0;
        }
    }

    fn discard_stops_of_dead_threads(&mut self) {
        let is_dead = |(pid, tid)| self.debugger.thread(pid, tid).is_err();
        (self.standing.stops).discard(|stop| stop.thread().is_some_and(is_dead));
    }

    fn choose_stop(&mut self) -> Stop {
        self.discard_stops_of_dead_threads();
        let stops = &mut self.standing.stops;
        let rank = |&index: &usize| match stops.waiting[index].reason() {
            // GDB copes badly with a step that ends after it has moved on to something else.
            Some(StopReason::Stepped) => 0,
            // At another stop it may read the watched value afresh, and then see no change.
            Some(StopReason::Watchpoint(_)) => 1,
            _ => 2,
        };
        let first = (0..stops.waiting.len()).min_by_key(rank);
        if let Some(stop) = first.and_then(|index| stops.waiting.remove(index)) {
            return stop;
        }
        let reason = match std::mem::take(&mut stops.owes_interrupt) {
            true => StopReason::Interrupted,
            false if self.features.understood.nothing_resumed => return Stop::NothingResumed,
            false => StopReason::Requested,
        };
        let all = self.visible_threads().map(|(pid, it)| (pid, it.tid()));
        let mut candidates = self.standing.stops.resumed.into_iter().chain(all);
        let found = candidates.find_map(|(pid, tid)| Some((pid, self.stopped_thread(pid, tid)?)));
        found.map_or(Stop::NothingResumed, |(pid, it)| Stop::of(pid, it, reason))
    }

    /// The reply for a stop in all-stop mode, which selects its thread.
    pub(super) fn tell(&mut self, stop: &Stop) -> Reply {
        if let Some((pid, tid)) = stop.thread() {
            self.selection.follow(pid, tid);
        }
        self.note_parting();
        self.describe_stop(stop)
    }

    fn send_next(&mut self) -> Option<Reply> {
        self.discard_stops_of_dead_threads();
        self.standing.stops.sent = self.standing.stops.waiting.pop_front();
        let stop = self.standing.stops.sent.as_ref()?;
        Some(self.describe_stop(stop))
    }

    pub(super) fn next_stop(&mut self) -> Outcome {
        let sent = self.standing.stops.sent.as_ref();
        sent.ok_or_else(|| Failure::new("no notification is outstanding"))?;
        self.collect_news();
        Ok(self.send_next().unwrap_or_else(Reply::ok))
    }

    /// The answer to `?`, which GDB sends as it connects and so knows of no breakpoint or fork.
    pub(super) fn first_stop(&mut self) -> Reply {
        if !self.features.non_stop {
            self.halt_all();
        } else if self.standing.connections == 1 {
            self.resume_all_but_first();
        }
        self.collect_news();
        let plain = |(pid, thread): (Pid, &Thread)| match thread.reason() {
            Some(signal @ StopReason::Signal(_)) => Stop::of(pid, thread, signal.clone()),
            _ if self.features.non_stop => Stop::of(pid, thread, StopReason::Requested),
            _ => Stop::of(pid, thread, StopReason::Started),
        };
        if self.features.non_stop {
            let stopped = self.visible_threads().filter(|it| !it.1.is_resumed());
            let stopped: Vec<Stop> = stopped.map(plain).collect();
            let stops = &mut self.standing.stops;
            stops.discard(|stop| stop.thread().is_some());
            // GDB 13 fails an assertion if it gets a second stop while it connects.
            stops.shelved.extend(stopped);
            stops.shelved.append(&mut stops.waiting);
            stops.waiting.extend(stops.shelved.pop_front());
            return self.send_next().unwrap_or_else(Reply::ok);
        }
        let current = self
            .thread(None)
            .map(|(it, thread)| (it.pid(), thread))
            .ok();
        match current.or_else(|| self.visible_threads().next()).map(plain) {
            Some(stop) => {
                (self.standing.stops).discard(|other| other.thread() == stop.thread());
                self.tell(&stop)
            }
            None => {
                let none = || self.exit_reply(Pid::from_raw(0), Exit::Code(0));
                self.last_exit.clone().unwrap_or_else(none)
            }
        }
    }
}
