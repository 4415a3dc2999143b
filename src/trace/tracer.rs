//! Which threads of a process are traced, and the rules for changing that.

use std::collections::BTreeMap;

use super::{
    CpuState, Error, Options, ProcessOptions, Settings, backend::Backend, describe_engine,
    hardware::TscConversion,
};
use crate::process::{self, Change, Engine, Executed, Motion, Pace, SigInfo, Target, Tid};

#[derive(Clone, Copy)]
struct Traced {
    options: Options,
    /// Whether it counts towards the process trace, and ends with it.
    with_process: bool,
}

pub struct Tracer {
    settings: Settings,
    /// Exists while anything is traced.
    backend: Option<Backend>,
    /// The threads that have a buffer of their own.
    threads: BTreeMap<Tid, Traced>,
    process: Option<(Options, ProcessOptions)>,
    /// No client knows of the process trace.
    unasked: bool,
}

#[derive(Default)]
pub struct State {
    /// Each thread, with the size of its trace unless the trace is per CPU.
    pub threads: Vec<(Tid, Option<usize>)>,
    pub cpus: Option<Vec<CpuState>>,
    pub cpu_info_size: Option<usize>,
    pub tsc_conversion: Option<TscConversion>,
    pub uses_cgroup: bool,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub enum Data {
    CpuInfo,
    ThreadTrace(Tid),
    CpuTrace(u32),
    CpuSwitches(u32),
}

impl Tracer {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            backend: None,
            threads: BTreeMap::new(),
            process: None,
            unasked: false,
        }
    }

    pub fn describe_engine(&self, target: &Target) -> Result<String, Error> {
        let recorder = self.backend.as_ref().and_then(Backend::recorder);
        describe_engine(
            self.settings,
            target,
            recorder.and_then(|it| it.fallback_reason()),
        )
    }

    fn is_per_cpu(&self) -> bool {
        self.process.is_some_and(|(_, process)| process.per_cpu)
    }

    fn backend(&mut self, target: &Target) -> Result<&mut Backend, Error> {
        Ok(match &mut self.backend {
            Some(backend) => backend,
            missing => missing.insert(Backend::open(self.settings, target)?),
        })
    }

    /// Starts all of them, or none. The process must be stopped, as for every start and stop.
    pub fn start_threads(
        &mut self,
        target: &mut Target,
        tids: &[Tid],
        options: Options,
    ) -> Result<(), Error> {
        options.check_size()?;
        tids.iter()
            .try_for_each(|&tid| target.thread(tid).map(drop))?;
        if self.take_over(target, options, false) {
            return Ok(());
        }
        for &tid in tids {
            match self.threads.get(&tid).map(|traced| traced.with_process) {
                None if !self.is_per_cpu() => {}
                Some(false) => return Err(Error::AlreadyTraced(tid)),
                _ => return Err(Error::TracedWithProcess(tid)),
            }
        }
        let outcome = self.add_threads(target, tids, options, false);
        self.settle(target);
        outcome
    }

    /// Threads that have a trace of their own keep it.
    pub fn start_process(
        &mut self,
        target: &mut Target,
        options: Options,
        process: ProcessOptions,
    ) -> Result<(), Error> {
        options.check_size()?;
        if self.take_over(target, options, process.per_cpu) {
            return Ok(());
        }
        if self.process.is_some() {
            return Err(Error::ProcessTraced);
        }
        let tids = target.threads().map(|thread| thread.tid());
        let tids: Vec<Tid> = tids.filter(|tid| !self.threads.contains_key(tid)).collect();
        let total = options.size * tids.len() as u64;
        let outcome = match process.per_cpu {
            true if !self.threads.is_empty() => Err(Error::ThreadsTraced),
            true => (self.backend(target)).and_then(|it| it.start_cpus(target, options, process)),
            false if process.limit.is_some_and(|limit| total > limit) => Err(Error::OverLimit),
            false => self.add_threads(target, &tids, options, true),
        };
        self.process = outcome.is_ok().then_some((options, process));
        self.settle(target);
        outcome
    }

    /// Traces the whole process before any client has asked. LLDB reads only traces that it has
    /// started, so its first start takes this one over, with the history so far.
    pub fn start_unasked(&mut self, target: &mut Target, options: Options) -> Result<(), Error> {
        let process = ProcessOptions {
            limit: None,
            per_cpu: false,
            filter_by_cgroup: false,
        };
        self.start_process(target, options, process)?;
        self.unasked = true;
        Ok(())
    }

    /// Whether the trace that nobody asked for can serve a request with these options. If it
    /// cannot, it ends.
    fn take_over(&mut self, target: &mut Target, options: Options, per_cpu: bool) -> bool {
        let Some((present, _)) = self.process.filter(|_| self.unasked) else {
            return false;
        };
        self.unasked = false;
        let suits = options.size <= present.size
            && !per_cpu
            && !options.timestamps
            && options.psb_period.is_none();
        if !suits {
            self.stop_process(target);
        }
        suits
    }

    fn add_threads(
        &mut self,
        target: &Target,
        tids: &[Tid],
        options: Options,
        with_process: bool,
    ) -> Result<(), Error> {
        let backend = self.backend(target)?;
        for (started, &tid) in tids.iter().enumerate() {
            if let Err(error) = backend.start_thread(target, tid, options) {
                tids[..started]
                    .iter()
                    .for_each(|&tid| backend.stop_thread(tid));
                return Err(error);
            }
        }
        let traced = Traced {
            options,
            with_process,
        };
        self.threads.extend(tids.iter().map(|&tid| (tid, traced)));
        Ok(())
    }

    /// Stops those that are traced, even if others are not.
    pub fn stop_threads(&mut self, target: &mut Target, tids: &[Tid]) -> Result<(), Error> {
        if self.is_per_cpu() {
            return Err(Error::ThreadOfCpuTrace);
        }
        let untraced = tids.iter().find(|tid| !self.threads.contains_key(tid));
        self.remove_threads(target, |tid, _| tids.contains(&tid));
        untraced.map_or(Ok(()), |&tid| Err(Error::NotTraced(tid)))
    }

    /// Without a process trace, LLDB's users expect this to stop every thread's.
    pub fn stop_process(&mut self, target: &mut Target) {
        let all = self.process.take().is_none();
        self.remove_threads(target, |_, traced| all || traced.with_process);
    }

    fn remove_threads(&mut self, target: &mut Target, chosen: impl Fn(Tid, &Traced) -> bool) {
        if let Some(backend) = &mut self.backend {
            for (tid, _) in self
                .threads
                .extract_if(.., |&tid, traced| chosen(tid, traced))
            {
                backend.stop_thread(tid);
            }
        }
        self.settle(target);
    }

    /// Fits the engine to what is now traced. A program that is not traced is not touched.
    fn settle(&mut self, target: &mut Target) {
        if self.threads.is_empty() && self.process.is_none() {
            self.release(target);
        } else if let Some(recorder) = self.backend.as_mut().and_then(Backend::recorder_mut) {
            recorder.prepare(target);
        }
    }

    pub fn state(&mut self, target: &Target) -> Result<State, Error> {
        let per_cpu = self.is_per_cpu();
        let Some(backend) = &mut self.backend else {
            return Ok(State::default());
        };
        let mut state = State {
            cpus: backend.cpu_states(target)?,
            cpu_info_size: Some(backend.cpu_info().len()),
            uses_cgroup: backend.uses_cgroup(),
            warnings: backend.warnings(),
            ..State::default()
        };
        // Listing a thread that LLDB does not know would crash it.
        for tid in target.threads().map(|thread| thread.tid()) {
            let traced = self.threads.get(&tid);
            let size = traced.map(|traced| backend.thread_size(target, tid, traced.options));
            state
                .threads
                .extend((per_cpu || size.is_some()).then_some((tid, size)));
        }
        // Given a conversion, LLDB fetches every buffer once more, so offer it only if needed.
        if per_cpu
            || self
                .threads
                .values()
                .any(|traced| traced.options.timestamps)
        {
            match backend.tsc_conversion() {
                Ok(conversion) => state.tsc_conversion = Some(conversion),
                Err(error) => state.warnings.push(error.to_string()),
            }
        }
        Ok(state)
    }

    pub fn data(&mut self, target: &Target, data: Data) -> Result<Vec<u8>, Error> {
        match (data, &mut self.backend) {
            (Data::CpuInfo, Some(backend)) => Ok(backend.cpu_info()),
            (Data::CpuInfo, None) => Ok(Backend::open(self.settings, target)?.cpu_info()),
            (Data::ThreadTrace(tid), backend) => match backend.as_mut().zip(self.threads.get(&tid))
            {
                Some((backend, traced)) => backend.thread_data(target, tid, traced.options),
                None => Err(Error::NotTraced(tid)),
            },
            (Data::CpuTrace(cpu), Some(backend)) => backend.cpu_data(target, cpu),
            (Data::CpuSwitches(cpu), Some(backend)) => backend.cpu_switches(target, cpu),
            (Data::CpuTrace(cpu) | Data::CpuSwitches(cpu), None) => Err(Error::UnknownCpu(cpu)),
        }
    }

    fn thread_started(&mut self, target: &Target, tid: Tid) -> Result<(), Error> {
        let Some((options, process)) = self.process else {
            return Ok(());
        };
        if process.per_cpu {
            return self.backend(target)?.join_cpus(target, tid);
        }
        let members = self.threads.values().filter(|traced| traced.with_process);
        if process
            .limit
            .is_some_and(|limit| options.size * (members.count() as u64 + 1) > limit)
        {
            return Err(Error::ThreadOverLimit);
        }
        self.add_threads(target, &[tid], options, true)
    }

    /// The old image's history cannot be decoded any more, so the same traces start afresh.
    fn exec(&mut self, target: &Target, former: Tid) -> Result<(), Error> {
        let leader = Tid::leader_of(target.pid());
        let traced = std::mem::take(&mut self.threads).remove(&former);
        let process = self.process.take();
        self.backend = None;
        if let Some(traced) = traced {
            self.add_threads(target, &[leader], traced.options, traced.with_process)?;
        }
        if let Some((options, process)) = process.filter(|(_, process)| process.per_cpu) {
            self.backend(target)?.start_cpus(target, options, process)?;
        }
        self.process = process;
        Ok(())
    }

    fn recorder(&mut self) -> Option<&mut super::software::Recorder> {
        self.backend.as_mut()?.recorder_mut()
    }
}

impl Engine for Tracer {
    fn follows(&self, tid: Tid) -> bool {
        let recorder = self.backend.as_ref().and_then(Backend::recorder);
        recorder.is_some_and(|recorder| recorder.follows(tid))
    }

    fn resume(&mut self, target: &mut Target, tid: Tid, motion: Motion) -> process::Result<Pace> {
        (self.recorder()).map_or(Ok(Pace::OneInstruction), |it| {
            it.resume(target, tid, motion)
        })
    }

    fn stopped(
        &mut self,
        target: &Target,
        tid: Tid,
        signal: Option<&mut SigInfo>,
    ) -> process::Result<()> {
        (self.recorder()).map_or(Ok(()), |it| it.stopped(target, tid, signal))
    }

    fn executed(&mut self, target: &Target, tid: Tid, instruction: &Executed, next_pc: u64) {
        if let Some(recorder) = self.recorder() {
            recorder.executed(target, tid, instruction, next_pc);
        }
    }

    fn changed(&mut self, target: &Target, change: Change) -> Result<(), String> {
        if let Some(recorder) = self.recorder() {
            recorder.changed(&change);
        }
        let outcome = match (change, &mut self.backend) {
            (Change::ThreadStarted(tid), _) => {
                let outcome = self.thread_started(target, tid);
                return outcome
                    .map_err(|why| format!("Thread {tid} can't be traced because {why}"));
            }
            (Change::ThreadEnded(tid), Some(backend)) => {
                self.threads.remove(&tid);
                backend.thread_ended(tid);
                Ok(())
            }
            (Change::Exec { former }, _) => self.exec(target, former),
            (Change::Resuming, Some(backend)) => backend.set_running(target, true),
            (Change::Halted, Some(backend)) => backend.set_running(target, false),
            _ => Ok(()),
        };
        outcome
            .map_err(|error| error.to_string())
            .inspect_err(|why| tracing::warn!("{why}"))
    }

    fn poll(&mut self, target: &Target, last: bool) -> bool {
        self.recorder().is_some_and(|it| it.poll(target, last))
    }

    fn release(&mut self, target: &mut Target) {
        if let Some(recorder) = self.recorder() {
            recorder.release(target);
        }
        self.backend = None;
    }
}
