//! Writes a bundle.

use std::{collections::HashMap, path::Path};

use anyhow::Result;
use bytes::Bytes;

use super::{
    MANIFEST,
    manifest::{self, Manifest, Seal},
};
use crate::recording::{
    Blob, Cpu, Destination, Module, Process, Recording, Thread,
    destination::{Draft, Mark},
};

impl Destination {
    pub fn for_recording(path: &Path, replace: bool) -> Result<Self> {
        let mark = Mark {
            kind: "recording",
            file: MANIFEST,
            is_genuine: |text| Manifest::parse(text).is_ok(),
        };
        Self::new(path, Some(mark), replace)
    }
}

impl Recording {
    pub fn save(&self, destination: &Destination) -> Result<()> {
        let mut saver = Saver {
            draft: destination.draft()?,
            seals: Vec::new(),
            copies: HashMap::new(),
        };
        let processes = self.processes.iter().map(|it| saver.process(it));
        let processes = processes.collect::<Result<_>>()?;
        let cpus: Vec<_> = (self.cpus.iter().map(|it| saver.cpu(it))).collect::<Result<_>>()?;
        let manifest = Manifest {
            trace_type: manifest::TRACE_TYPE.into(),
            tracestub: Some(manifest::RecordingNotes {
                version: manifest::VERSION,
                writer: concat!("tracestub ", env!("CARGO_PKG_VERSION")).into(),
                reason: self.reason.clone(),
                problems: self.problems.clone(),
                files: saver.seals,
            }),
            cpu_info: self.cpu_model.clone(),
            tsc_perf_zero_conversion: self.clock.map(|clock| manifest::Conversion {
                time_mult: clock.time_mult,
                time_shift: clock.time_shift,
                time_zero: clock.time_zero,
            }),
            processes: Some(processes),
            cpus: (!cpus.is_empty()).then_some(cpus),
            kernel: None,
        };
        let text = serde_json::to_string_pretty(&manifest)? + "\n";
        saver.draft.write(MANIFEST, text.as_bytes())?;
        saver.draft.publish()
    }
}

struct Saver<'a> {
    draft: Draft<'a>,
    seals: Vec<Seal>,
    /// For each file name, the different modules that have it.
    copies: HashMap<String, Vec<Bytes>>,
}

impl Saver<'_> {
    fn process(&mut self, process: &Process) -> Result<manifest::Process> {
        Ok(manifest::Process {
            pid: process.pid,
            triple: process.triple.clone(),
            tracestub: manifest::ProcessNotes {
                command: process.command.clone(),
                engine: process.engine.clone(),
                ending: process.ending.clone(),
            },
            threads: (process.threads.iter().map(|it| self.thread(it))).collect::<Result<_>>()?,
            modules: (process.modules.iter().map(|it| self.module(it))).collect::<Result<_>>()?,
        })
    }

    fn thread(&mut self, thread: &Thread) -> Result<manifest::Thread> {
        let name = format!("threads/{}.intelpt_trace", thread.tid);
        let trace = thread.trace.as_ref().map(|trace| self.data(name, trace));
        Ok(manifest::Thread {
            tid: thread.tid,
            ipt_trace: trace.transpose()?,
            tracestub: manifest::ThreadNotes {
                name: thread.name.clone(),
            },
        })
    }

    fn cpu(&mut self, cpu: &Cpu) -> Result<manifest::Cpu> {
        let name = |kind| format!("cpus/{}.{kind}_trace", cpu.id);
        Ok(manifest::Cpu {
            id: cpu.id,
            ipt_trace: self.data(name("intelpt"), &cpu.trace)?,
            context_switch_trace: self.data(name("perf_context_switch"), &cpu.switches)?,
        })
    }

    fn data(&mut self, path: String, blob: &Blob) -> Result<String> {
        self.draft.write(&path, &blob.bytes)?;
        self.seals.push(Seal {
            path: path.clone(),
            size: blob.bytes.len() as u64,
            crc32: crc32fast::hash(&blob.bytes),
        });
        Ok(path)
    }

    fn module(&mut self, module: &Module) -> Result<manifest::Module> {
        let (name, bytes) = (portable_name(module.name()), &module.binary.file.bytes);
        let namesakes = self.copies.entry(name.clone()).or_default();
        let known = namesakes.iter().position(|other| other == bytes);
        let file = format!("modules/{}/{name}", known.unwrap_or(namesakes.len()));
        if known.is_none() {
            self.draft.write(&file, bytes)?;
            namesakes.push(bytes.clone());
        }
        Ok(manifest::Module {
            system_path: module.system_path.clone(),
            file: Some(file),
            load_address: module.load_address,
            uuid: module.binary.build_id.as_ref().map(const_hex::encode_upper),
            tracestub: manifest::ModuleNotes {
                code_crc32: Some(module.binary.code_checksum()),
            },
        })
    }
}

/// A name that any file system or archive can hold, and that no tool takes for a special one.
fn portable_name(name: &str) -> String {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "+-._".contains(it);
    let name = name.trim_matches(['[', ']', '.']).chars().take(128);
    let name: String = name.map(|it| if is_plain(it) { it } else { '_' }).collect();
    if name.is_empty() { "_".into() } else { name }
}
