//! Sixteen threads in the real LLDB, live and from a saved trace.

use crate::lldb_tracing::{DUMP_ALL, START_PROCESS, trace_between};
use crate::support::{
    Build, Engine, Lldb, Program, Server, assert_same_history, region_of, step_regions,
};

const WORKERS: usize = 16;

fn workers() -> Program {
    Program::build("workers.c", Build::DynamicO2).arg(WORKERS)
}

/// A command for each thread.
fn dumps() -> Vec<String> {
    let indexes = 1..=WORKERS + 1;
    indexes.map(|index| format!("{DUMP_ALL} {index}")).collect()
}

fn history_of(lldb: &Lldb, tid: u64) -> Vec<u64> {
    let heading = format!("tid = {tid}\n");
    let dump = dumps()
        .into_iter()
        .find(|it| lldb.reply(it).contains(&heading));
    lldb.history(&dump.unwrap())
}

fn assert_every_worker_is_exact(start: &str) {
    let (program, dumps) = (workers(), dumps());
    let expected = step_regions(&program);
    assert_eq!(expected.len(), WORKERS);
    for engine in Engine::under_test() {
        let server = Server::launch(&program, engine);
        let bundle = tempfile::tempdir().unwrap();
        let save = format!("trace save {}", bundle.path().display());
        let commands: Vec<_> = dumps.iter().chain([&save]).map(String::as_str).collect();
        let live = trace_between(
            &server,
            &program,
            ["main", "workers_done"],
            start,
            &commands,
        );
        let loaded = Lldb::load_trace(&bundle.path().join("trace.json"), &dumps);

        for (tid, expected) in server.worker_tids(WORKERS).into_iter().zip(&expected) {
            for history in [&live, &loaded].map(|lldb| history_of(lldb, tid)) {
                assert_same_history(&program, region_of(&program, &history), expected);
            }
        }
    }
}

#[test]
fn each_is_exact_per_thread() {
    assert_every_worker_is_exact(START_PROCESS);
}

#[test]
fn each_is_exact_per_cpu() {
    assert_every_worker_is_exact(&format!("{START_PROCESS} --per-cpu-tracing"));
}

#[test]
fn per_cpu_buffers_that_wrap_keep_an_exact_end_of_each_history() {
    let (program, dumps) = (workers(), dumps());
    let dumps: Vec<_> = dumps.iter().map(String::as_str).collect();
    let expected = step_regions(&program);
    for engine in Engine::SOFTWARE {
        let server = Server::launch(&program, engine);
        let start = "process trace start --per-cpu-tracing --buffer-size 4096";
        let lldb = trace_between(&server, &program, ["main", "workers_done"], start, &dumps);
        let mut compared = 0;
        for (tid, expected) in server.worker_tids(WORKERS).into_iter().zip(&expected) {
            let history = history_of(&lldb, tid);
            let end = (history.iter()).position(|&pc| pc == program.symbol("region_end"));
            let kept = history[..end.unwrap_or(0)].iter().rev();
            for (traced, stepped) in kept.zip(expected.iter().rev()) {
                assert_eq!(traced, stepped);
                compared += 1;
            }
        }
        assert!(compared > 0);
    }
}
