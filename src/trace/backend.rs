//! Chooses an engine, and gives all of them one face.

use std::{collections::BTreeMap, fs};

use super::{
    EngineChoice, Error, Options, ProcessOptions, Settings,
    flow::Lane,
    hardware::{self, CpuTraces, Pmu, ThreadTrace, TscConversion},
    software::Recorder,
    translate,
};
use crate::process::{Target, Tid, x86_64::Abi};

const LARGEST_SOFTWARE_PSB_PERIOD: u64 = 5;

/// libipt refuses any other vendor, and models that it does not know. It applies this model's one
/// erratum only to a packet sequence that we never write.
const SOFTWARE_CPU_INFO: &str =
    "processor\t: 0\nvendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: 122\nstepping\t: 0\n";

pub enum Backend {
    Hardware {
        pmu: Pmu,
        threads: BTreeMap<Tid, ThreadTrace>,
        cpus: Option<CpuTraces>,
    },
    Software {
        recorder: Box<Recorder>,
        /// The CPUs of a per-CPU trace, and its options.
        cpus: Option<(Vec<u32>, Options)>,
        /// Encoded when the state was last asked for, so that sizes and data agree.
        snapshots: BTreeMap<Tid, Vec<u8>>,
        lanes: Vec<Lane>,
    },
}

pub struct CpuState {
    pub id: u32,
    pub trace_size: usize,
    pub switches_size: usize,
}

enum Choice {
    Hardware(Pmu),
    /// With the reason, if hardware was preferred.
    Translate(Option<hardware::Error>),
    Step,
}

fn choose(choice: EngineChoice) -> Result<Choice, Error> {
    Ok(match choice {
        EngineChoice::Hardware => Choice::Hardware(Pmu::probe()?),
        EngineChoice::Auto => match Pmu::probe().and_then(|pmu| pmu.check().map(|()| pmu)) {
            Ok(pmu) => Choice::Hardware(pmu),
            Err(why) => Choice::Translate(Some(why)),
        },
        EngineChoice::Translate => Choice::Translate(None),
        EngineChoice::Step => Choice::Step,
    })
}

/// Names the engine that traces `target`, or would, and says why. `fallback` is the reason that
/// the translator has given up, if it has.
pub fn describe_engine(
    settings: Settings,
    target: &Target,
    fallback: Option<&str>,
) -> Result<String, Error> {
    const STEP: &str = "step engine (single-stepping, served as Intel PT)";
    const TRANSLATE: &str = "translate engine (binary translation, served as Intel PT)";
    let obstacle = fallback.or_else(|| translate::obstacle(target));
    Ok(match (choose(settings.engine)?, obstacle) {
        (Choice::Hardware(_), _) => "hardware engine (Intel Processor Trace)".into(),
        (Choice::Step, _) => STEP.into(),
        (Choice::Translate(_), Some(why)) => format!("{STEP}, because {why}"),
        (Choice::Translate(None), None) => TRANSLATE.into(),
        (Choice::Translate(Some(why)), None) => format!("{TRANSLATE}, because {why}"),
    })
}

impl Backend {
    pub fn open(settings: Settings, target: &Target) -> Result<Self, Error> {
        let only_step = match choose(settings.engine)? {
            Choice::Hardware(pmu) => {
                return Ok(Self::Hardware {
                    pmu,
                    threads: BTreeMap::new(),
                    cpus: None,
                });
            }
            _ if target.abi() != Abi::X86_64 => return Err(Error::Not64Bit),
            Choice::Translate(_) => false,
            Choice::Step => true,
        };
        Ok(Self::Software {
            recorder: Box::new(Recorder::new(settings, only_step)),
            cpus: None,
            snapshots: BTreeMap::new(),
            lanes: Vec::new(),
        })
    }

    pub fn recorder(&self) -> Option<&Recorder> {
        match self {
            Self::Software { recorder, .. } => Some(recorder),
            Self::Hardware { .. } => None,
        }
    }

    pub fn recorder_mut(&mut self) -> Option<&mut Recorder> {
        match self {
            Self::Software { recorder, .. } => Some(recorder),
            Self::Hardware { .. } => None,
        }
    }

    pub fn start_thread(
        &mut self,
        target: &Target,
        tid: Tid,
        options: Options,
    ) -> Result<(), Error> {
        match self {
            Self::Hardware { pmu, threads, .. } => {
                threads.insert(tid, ThreadTrace::start(pmu, tid.0, &options)?);
            }
            Self::Software { recorder, .. } => {
                if options.psb_period > Some(LARGEST_SOFTWARE_PSB_PERIOD) {
                    return Err(Error::BadPeriod);
                }
                let pc = target.thread(tid).and_then(|thread| thread.pc()).ok();
                recorder.start(tid, pc, options)?;
            }
        }
        Ok(())
    }

    /// The thread must be stopped or dead.
    pub fn stop_thread(&mut self, tid: Tid) {
        match self {
            Self::Hardware { threads, .. } => drop(threads.remove(&tid)),
            Self::Software {
                recorder,
                snapshots,
                ..
            } => {
                recorder.forget(tid);
                snapshots.remove(&tid);
            }
        }
    }

    pub fn start_cpus(
        &mut self,
        target: &Target,
        options: Options,
        process: ProcessOptions,
    ) -> Result<(), Error> {
        let online = hardware::online_cpus()?;
        if process
            .limit
            .is_some_and(|limit| options.size * online.len() as u64 > limit)
        {
            return Err(Error::OverLimit);
        }
        match self {
            Self::Hardware { pmu, cpus, .. } => {
                let pid = target.pid().as_raw();
                *cpus = Some(CpuTraces::start(
                    pmu,
                    pid,
                    &options,
                    process.filter_by_cgroup,
                )?);
            }
            Self::Software { cpus, .. } => {
                // The timestamps are what ties each block to its thread.
                let timestamps = true;
                *cpus = Some((
                    online,
                    Options {
                        timestamps,
                        ..options
                    },
                ));
                for thread in target.threads() {
                    self.join_cpus(target, thread.tid())?;
                }
            }
        }
        Ok(())
    }

    /// Includes a thread in the per-CPU trace.
    pub fn join_cpus(&mut self, target: &Target, tid: Tid) -> Result<(), Error> {
        match self {
            Self::Software {
                cpus: Some((_, options)),
                ..
            } => {
                let options = *options;
                self.start_thread(target, tid, options)
            }
            _ => Ok(()),
        }
    }

    /// A per-CPU trace keeps what the thread did.
    pub fn thread_ended(&mut self, tid: Tid) {
        if let Self::Software {
            recorder,
            cpus: Some((ids, options)),
            ..
        } = self
        {
            recorder.keep_after_exit(tid, options.size * ids.len() as u64);
        }
        self.stop_thread(tid);
    }

    /// Hardware records every process on a CPU, so it is on only while ours runs.
    pub fn set_running(&mut self, target: &Target, running: bool) -> Result<(), Error> {
        match self {
            Self::Hardware {
                cpus: Some(cpus), ..
            } if running => cpus.resume()?,
            Self::Hardware {
                cpus: Some(cpus), ..
            } => {
                // A ptrace request waits until the thread is off its CPU, and so until its last
                // switch record is written.
                target.threads().for_each(|thread| drop(thread.registers()));
                cpus.pause()?;
            }
            Self::Hardware { .. } => {}
            Self::Software {
                snapshots, lanes, ..
            } => {
                snapshots.clear();
                lanes.clear();
            }
        }
        Ok(())
    }

    pub fn thread_size(&mut self, target: &Target, tid: Tid, options: Options) -> usize {
        match self {
            Self::Software {
                recorder,
                snapshots,
                ..
            } if !recorder.is_long(tid) => {
                let snapshot = recorder.snapshot(target, tid).unwrap_or_default();
                let size = snapshot.len();
                snapshots.insert(tid, snapshot);
                size
            }
            _ => options.size as usize,
        }
    }

    pub fn thread_data(
        &mut self,
        target: &Target,
        tid: Tid,
        options: Options,
    ) -> Result<Vec<u8>, Error> {
        match self {
            Self::Hardware { threads, .. } => {
                Ok(threads.get(&tid).ok_or(Error::NotTraced(tid))?.snapshot()?)
            }
            Self::Software {
                recorder,
                snapshots,
                ..
            } => {
                let encode = || {
                    let mut bytes = recorder.snapshot(target, tid).unwrap_or_default();
                    if recorder.is_long(tid) {
                        // The state promised the full size, and zeros are PAD packets.
                        bytes.resize(options.size as usize, 0);
                    }
                    bytes
                };
                Ok(snapshots.entry(tid).or_insert_with(encode).clone())
            }
        }
    }

    pub fn cpu_states(&mut self, target: &Target) -> Result<Option<Vec<CpuState>>, Error> {
        let ids = match self {
            Self::Hardware {
                cpus: Some(cpus), ..
            } => {
                let state = |id| {
                    Ok(CpuState {
                        id,
                        trace_size: cpus.size(),
                        switches_size: cpus.switches(id)?.len(),
                    })
                };
                return cpus
                    .cpus()
                    .into_iter()
                    .map(state)
                    .collect::<Result<_, _>>()
                    .map(Some);
            }
            Self::Software {
                cpus: Some((ids, _)),
                ..
            } => ids.clone(),
            _ => return Ok(None),
        };
        let state = |id| {
            let lane = self.lane(target, id)?;
            Ok(CpuState {
                id,
                trace_size: lane.trace.len(),
                switches_size: lane.switches.len(),
            })
        };
        ids.into_iter()
            .map(state)
            .collect::<Result<_, _>>()
            .map(Some)
    }

    fn lane(&mut self, target: &Target, cpu: u32) -> Result<&Lane, Error> {
        let Self::Software {
            recorder,
            cpus: Some((ids, options)),
            lanes,
            ..
        } = self
        else {
            return Err(Error::UnknownCpu(cpu));
        };
        if lanes.is_empty() {
            *lanes = recorder.lanes(target, ids.len(), *options);
        }
        let index = ids.iter().position(|&id| id == cpu);
        index
            .and_then(|index| lanes.get(index))
            .ok_or(Error::UnknownCpu(cpu))
    }

    pub fn cpu_data(&mut self, target: &Target, cpu: u32) -> Result<Vec<u8>, Error> {
        match self {
            Self::Hardware {
                cpus: Some(cpus), ..
            } => Ok(cpus.snapshot(cpu)?),
            _ => Ok(self.lane(target, cpu)?.trace.clone()),
        }
    }

    pub fn cpu_switches(&mut self, target: &Target, cpu: u32) -> Result<Vec<u8>, Error> {
        match self {
            Self::Hardware {
                cpus: Some(cpus), ..
            } => Ok(cpus.switches(cpu)?),
            _ => Ok(self.lane(target, cpu)?.switches.clone()),
        }
    }

    /// The software engines' timestamps are nanoseconds already.
    pub fn tsc_conversion(&self) -> Result<TscConversion, Error> {
        Ok(match self.recorder() {
            None => hardware::tsc_conversion()?,
            Some(recorder) => TscConversion {
                time_mult: 1,
                time_shift: 0,
                time_zero: recorder.time_zero(),
            },
        })
    }

    pub fn uses_cgroup(&self) -> bool {
        matches!(self, Self::Hardware { cpus: Some(cpus), .. } if cpus.uses_cgroup())
    }

    pub fn warnings(&self) -> Vec<String> {
        match self {
            Self::Hardware { cpus, .. } => cpus.iter().flat_map(CpuTraces::warnings).collect(),
            Self::Software { recorder, .. } => {
                let explain = |why| format!("Tracing uses the slow step engine, because {why}");
                recorder
                    .fallback_reason()
                    .map(explain)
                    .into_iter()
                    .collect()
            }
        }
    }

    /// Describes the CPU that the decoder is to assume, as `/proc/cpuinfo` would.
    pub fn cpu_info(&self) -> Vec<u8> {
        match self {
            // The first processor's entry is all that is needed, and unlike the whole file's
            // size, which changes with the clock speeds, that of these lines is constant.
            Self::Hardware { .. } => {
                let text = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
                let lines = text.split_inclusive('\n');
                let lines =
                    lines.take_while(|line| !line.starts_with("microcode") && *line != "\n");
                lines
                    .filter(|line| !line.starts_with("cpu MHz"))
                    .collect::<String>()
                    .into()
            }
            Self::Software { .. } => SOFTWARE_CPU_INFO.into(),
        }
    }
}
