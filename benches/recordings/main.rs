//! The decoder beside libipt's, and what exports cost. Run `cargo bench --bench recordings`.
//!
//! All times are CPU times. Each ratio is the median of pairs that ran one after the other.

mod libipt;

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::time::ClockId;
use tracestub::pt::{Gap, Run, Sink};
use tracestub::recording::Recording;

const TRACESTUB: &str = env!("CARGO_BIN_EXE_tracestub");
const PAIRS: usize = 5;
/// Of tests/programs/busy.c, for a little over 100 million instructions.
const LONG_ROUNDS: u32 = 1100;

/// Makes a decoder produce every address, and shows that two agree.
#[derive(Debug, Default, PartialEq)]
struct Digest {
    count: u64,
    hash: u64,
}

impl Digest {
    fn add(&mut self, address: u64) {
        self.count += 1;
        self.hash = self.hash.rotate_left(5).wrapping_add(address);
    }
}

impl Sink for Digest {
    fn run(&mut self, run: Run<'_>) {
        run.addresses().for_each(|address| self.add(address));
    }

    fn gap(&mut self, gap: Gap) {
        panic!("{gap:?}");
    }
}

fn main() {
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let path = |name: &str| scratch.path().join(name);
    let programs = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs");
    let mut compiler = Command::new("gcc");
    compiler
        .args(["-O2", "-g", "-D_GNU_SOURCE", "-I"])
        .arg(programs.join("include"));
    cost_of(
        compiler
            .arg(programs.join("busy.c"))
            .arg("-o")
            .arg(path("busy")),
    );
    for (name, rounds) in [("long", LONG_ROUNDS), ("short", LONG_ROUNDS / 10)] {
        record(
            &path(name),
            Command::new(path("busy")).arg(rounds.to_string()),
        );
    }
    let script = "import json; [json.loads(json.dumps({str(k): [k] for k in range(n)})) for n in range(150)]";
    record(
        &path("python"),
        Command::new("/usr/bin/python3").args(["-c", script]),
    );
    record(
        &path("gzip"),
        Command::new("gzip").args(["-c", "/bin/bash"]),
    );

    // A child's peak memory starts from its parent's, so these come while we are small.
    let formats = ["perfetto", "ctf", "perf"];
    let exports = formats.map(|format| {
        let export = |name| {
            let mut command = Command::new(TRACESTUB);
            command
                .args(["export", "--force", "--format", format])
                .arg(path(name));
            cost_of(command.arg("-o").arg(path(format)))
        };
        Vec::from_iter((0..PAIRS).map(|_| [export("short"), export("long")]))
    });

    println!(
        "{:10} {:>13} {:>12} {:>12} {:>7}",
        "decoding", "instructions", "ours, M/s", "libipt, M/s", "ratio"
    );
    let [short, long, ..] = ["short", "long", "python", "gzip"].map(|it| race(it, &path(it)));

    println!(
        "\n{:10} {:>9} {:>14} {:>18} {:>12}",
        "export", "seconds", "peak MB", "bytes/instruction", "long/short"
    );
    for (format, pairs) in formats.iter().zip(exports) {
        let seconds = median(pairs.iter().map(|[_, long]| long.seconds));
        let growth = median(
            pairs
                .iter()
                .map(|[short, long]| long.seconds / short.seconds),
        );
        let peak = pairs
            .iter()
            .map(|[_, long]| long.peak_bytes)
            .fold(0.0, f64::max);
        let (megabytes, each) = (peak / 1e6, peak / long);
        println!("{format:10} {seconds:9.2} {megabytes:14.1} {each:18.2} {growth:12.1}");
    }
    println!(
        "long has {:.1} times the instructions of short",
        long / short
    );
}

fn record(folder: &Path, program: &Command) {
    let mut recorder = Command::new(TRACESTUB);
    recorder
        .args(["record", "--trace-size=32768", "-o"])
        .arg(folder);
    cost_of(recorder.arg(program.get_program()).args(program.get_args()));
}

/// Prints a row, and returns the number of instructions.
fn race(name: &str, folder: &Path) -> f64 {
    let recording = Recording::open(folder).unwrap();
    let (id, process, thread) = recording.threads().next().unwrap();
    let trace = fs::read(&thread.trace.as_ref().unwrap().path).unwrap();
    let mut count = 0.0;
    let pair = |_| {
        let mut ours = Digest::default();
        let ((), our_time) = timed(|| recording.decode(id, &mut ours));
        let (theirs, their_time) = timed(|| libipt::decode(&trace, &process.modules));
        assert_eq!(ours, theirs);
        count = ours.count as f64;
        [our_time, their_time]
    };
    let pairs: Vec<_> = (0..PAIRS).map(pair).collect();
    let [ours, theirs] = [0, 1].map(|side| count / 1e6 / median(pairs.iter().map(|it| it[side])));
    let ratio = median(pairs.iter().map(|[ours, theirs]| theirs / ours));
    println!("{name:10} {count:13} {ours:12.0} {theirs:12.0} {ratio:7.1}");
    count
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let now = || Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now().unwrap());
    let (start, result) = (now(), work());
    (result, (now() - start).as_secs_f64())
}

struct Cost {
    seconds: f64,
    peak_bytes: f64,
}

#[expect(
    clippy::zombie_processes,
    reason = "wait4 reaps it, and unlike `wait` tells what it used"
)]
fn cost_of(command: &mut Command) -> Cost {
    let child = command.stdout(Stdio::null()).spawn().unwrap();
    let mut status = 0;
    // SAFETY: zeros are a valid `rusage`, and both pointers are valid for what the kernel writes.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        assert!(libc::wait4(child.id() as i32, &mut status, 0, &mut usage) > 0);
        usage
    };
    assert_eq!(status, 0, "{command:?} failed");
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    Cost {
        seconds: seconds(usage.ru_utime) + seconds(usage.ru_stime),
        peak_bytes: usage.ru_maxrss as f64 * 1024.0,
    }
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
