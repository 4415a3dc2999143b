//! The `trace` commands, which give any client the history. docs/recordings.md describes them.

use std::{fmt::Write, path::Path};

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::{
    host::WorkingDirectory,
    process::{Target, Tid},
    protocol::Failure,
    recording::{
        self, Destination, printable,
        report::{self, Report},
    },
    session::{Outcome, Session},
    trace::{Options, ProcessOptions, Tracer},
};

pub const HELP: &str = "\
trace                          Say what is traced, and by which engine
trace start [KIB] [--per-cpu]  Trace every thread, keeping the last 256 KiB or that many
trace stop                     Stop tracing, and forget the history
trace calls [COUNT] [TID]      Show the last calls of the thread that stopped, or of that one
trace save [--force] DIR       Write a recording on the server's machine
";

const DEFAULT_KIBIBYTES: u32 = 256;

impl Session<'_> {
    pub(super) fn trace_command(&mut self, line: &str) -> Outcome<String> {
        let pid = self.pid()?;
        let current = self.debugger.process(pid)?.current_thread();
        let (tracer, target) = self.tracer(pid)?;
        let (verb, rest) = first_word(line);
        let words: Vec<&str> = rest.split_whitespace().collect();
        let outcome = match (verb, &words[..]) {
            ("" | "status", []) => status(tracer, target),
            ("help", _) => Ok(HELP.into()),
            ("start", words) => start(tracer, target, words),
            ("stop", []) => {
                tracer.stop_process(target);
                Ok("Tracing has stopped.\n".into())
            }
            ("calls", words) => calls(tracer, target, words, current),
            ("save", _) => save(tracer, target, rest),
            _ => Err(anyhow!("there is no command \"trace {line}\"; try help")),
        };
        outcome.map_err(|error| Failure::new(printable(&format!("{error:#}"))))
    }
}

fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim())
}

fn number(word: &str, what: &str) -> Result<u32> {
    let number = match word.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16),
        None => word.parse(),
    };
    number.map_err(|_| anyhow!("{word:?} is no {what}"))
}

fn status(tracer: &mut Tracer, target: &Target) -> Result<String> {
    let (traced, all) = (
        tracer.state(target)?.threads.len(),
        target.threads().count(),
    );
    let engine = tracer.describe_engine(target)?;
    Ok(format!("{engine}\nThreads traced: {traced} of {all}\n"))
}

fn start(tracer: &mut Tracer, target: &mut Target, words: &[&str]) -> Result<String> {
    let (flags, sizes): (Vec<&str>, Vec<&str>) = words.iter().partition(|&&it| it == "--per-cpu");
    let kibibytes = match sizes[..] {
        [] => DEFAULT_KIBIBYTES,
        [size] => number(size, "size in KiB")?,
        _ => bail!("usage: trace start [KIB] [--per-cpu]"),
    };
    let options = Options {
        size: u64::from(kibibytes) << 10,
        timestamps: true,
        psb_period: None,
    };
    let process = ProcessOptions {
        limit: None,
        per_cpu: !flags.is_empty(),
        filter_by_cgroup: true,
    };
    // Starting anew would throw away the history that `--trace` has gathered.
    let is_traced = !tracer.state(target)?.threads.is_empty();
    ensure!(!is_traced, "tracing is on already; `trace stop` ends it");
    tracer.start_process(target, options, process)?;
    Ok(format!(
        "Tracing with the {}\n",
        tracer.describe_engine(target)?
    ))
}

fn calls(tracer: &mut Tracer, target: &Target, words: &[&str], current: Tid) -> Result<String> {
    ensure!(words.len() <= 2, "usage: trace calls [COUNT] [TID]");
    let mut options = report::Options::default();
    if let Some(count) = words.first() {
        let most = report::Options::MOST_CALLS;
        options.calls = number(count, "count")? as usize;
        ensure!(options.calls <= most, "at most {most} calls can be shown");
    }
    let tid = words
        .get(1)
        .map(|word| number(word, "thread id"))
        .transpose()?;
    let tid = tid.map_or(current, |tid| Tid(tid.cast_signed()));
    let recording = recording::snapshot(tracer, target, Some(tid))?;
    let report = Report::new(&recording, options, &mut |_| Ok(()))?;
    let mut text = warnings(&report.problems);
    for thread in report.processes.iter().flat_map(|process| &process.threads) {
        write!(text, "{}", thread.last_moments())?;
    }
    Ok(text)
}

/// The path is all the rest of the line, so it needs no quotes, though it may have them.
fn save(tracer: &mut Tracer, target: &Target, arguments: &str) -> Result<String> {
    let (replace, path) = match (first_word(arguments), arguments.strip_suffix(" --force")) {
        (("--force", path), _) | (_, Some(path)) => (true, path.trim()),
        _ => (false, arguments),
    };
    let unquoted = |quote| path.strip_prefix(quote)?.strip_suffix(quote);
    let path = Path::new(unquoted('"').or_else(|| unquoted('\'')).unwrap_or(path));
    // No shell has seen the line, so a `~` is still there.
    let path = WorkingDirectory::default().resolve(path);
    let path = std::path::absolute(path).context("usage: trace save [--force] DIR")?;
    let recording = recording::snapshot(tracer, target, None)?;
    recording.save(&Destination::for_recording(&path, replace)?)?;
    let shown = printable(&path.to_string_lossy());
    Ok(warnings(&recording.problems) + &format!("The recording is in {shown}\n"))
}

fn warnings(problems: &[String]) -> String {
    let line = |problem: &String| format!("warning: {}\n", printable(problem));
    problems.iter().map(line).collect()
}
