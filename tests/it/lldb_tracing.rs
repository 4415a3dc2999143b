//! The trace commands of the real LLDB, which decodes a trace in its own way: each stretch
//! between two PSB packets alone.

use std::fs;

use serde_json::Value;

use crate::support::{Build, Engine, Lldb, Program, Server, assert_same_history, step_region};

const PASS_SIGNALS: &str =
    "process handle --pass true --stop false --notify false SIGUSR1 SIGUSR2 SIGSEGV";
const START_THREAD: &str = "thread trace start --size 1MiB";
pub const START_PROCESS: &str = "process trace start --buffer-size 1MiB --total-size-limit 1024MiB";
pub const DUMP_ALL: &str = "thread trace dump instructions --raw --forwards --all";

/// Starts a trace at one function, runs to another, and then gives the commands.
pub fn trace_between(
    server: &Server,
    program: &Program,
    [from, to]: [&str; 2],
    start: &str,
    commands: &[&str],
) -> Lldb {
    let (from, to) = (Lldb::break_at(from), Lldb::break_at(to));
    let opening = [PASS_SIGNALS, &from, &to, "continue", start, "continue"];
    Lldb::run(server, program, &[&opening, commands].concat())
}

fn trace_region(program: &Program, engine: Engine, start: &str, commands: &[&str]) -> Lldb {
    let server = Server::launch(program, engine);
    trace_between(
        &server,
        program,
        ["region_begin", "region_end"],
        start,
        commands,
    )
}

/// Traces `shapes` from `main` to `triple`.
fn trace_shapes(commands: &[&str], check: impl Fn(&Lldb)) {
    let program = Program::new("shapes.c");
    for engine in Engine::under_test() {
        let server = Server::launch(&program, engine);
        check(&trace_between(
            &server,
            &program,
            ["main", "triple"],
            "thread trace start",
            commands,
        ));
    }
}

fn assert_dump_is_exact(source: &str, start: &str, engines: &[Engine]) {
    let program = Program::build(source, Build::DynamicO2);
    let expected = step_region(&program);
    for &engine in engines {
        let lldb = trace_region(&program, engine, start, &[DUMP_ALL]);
        assert_same_history(&program, &lldb.history(DUMP_ALL), &expected);
    }
}

#[test]
fn a_thread_trace_is_exact_across_psb_packets() {
    assert_dump_is_exact("indirect_calls.c", START_THREAD, &Engine::under_test());
}

#[test]
fn a_process_trace_is_exact() {
    assert_dump_is_exact("recursion.c", START_PROCESS, &Engine::under_test());
}

#[test]
fn signal_handlers_are_exact() {
    assert_dump_is_exact("nested_signals.c", START_THREAD, &Engine::under_test());
}

#[test]
fn a_loop_of_direct_jumps_keeps_its_iterations() {
    assert_dump_is_exact("direct_jump_loop.c", START_THREAD, &Engine::SOFTWARE);
}

#[test]
fn dump_instructions_shows_source_lines() {
    let dump = "thread trace dump instructions --forwards --all";
    trace_shapes(&[dump], |lldb| {
        lldb.expect(
            dump,
            &[
                "`main",
                "`volume",
                "`footprint",
                "shapes.c:7",
                "imul",
                "retq",
                "`main",
            ],
        );
    });
}

#[test]
fn dump_function_calls_shows_the_call_tree() {
    let dump = "thread trace dump function-calls";
    trace_shapes(&[dump], |lldb| {
        let segments = lldb.reply(dump).lines().filter_map(|line| {
            let (module, call) = line.split_once('`')?;
            Some((
                module.len() - module.trim_start().len(),
                call.split([' ', '(']).next()?,
            ))
        });
        let (indents, functions): (Vec<_>, Vec<_>) = segments.unzip();
        assert_eq!(functions, ["main", "volume", "footprint", "volume", "main"]);
        let depths: Vec<_> = indents
            .iter()
            .map(|indent| (indent - indents[0]) / 2)
            .collect();
        assert_eq!(depths, [0, 1, 2, 1, 0]);
    });
}

#[test]
fn dump_info_counts_the_items_and_no_error() {
    let dump = "thread trace dump info --json";
    trace_shapes(&[DUMP_ALL, dump, "thread trace dump info"], |lldb| {
        lldb.expect(
            "thread trace dump info",
            &["Trace technology: intel-pt", "Total number"],
        );
        let info: Value = serde_json::from_str(lldb.reply(dump)).unwrap();
        let count = |pointer| {
            info["threadStats"]
                .pointer(pointer)
                .unwrap()
                .as_u64()
                .unwrap()
        };
        assert_eq!(count("/errors/totalCount"), 0);
        let instructions = count("/traceItemsCount") - count("/events/totalCount");
        assert_eq!(instructions, lldb.history(DUMP_ALL).len() as u64);
    });
}

#[test]
fn trace_save_writes_a_bundle_with_the_exact_trace() {
    let program = Program::build("jump_tables.c", Build::StaticO2);
    let expected = step_region(&program);
    for engine in Engine::under_test() {
        let bundle = tempfile::tempdir().unwrap();
        let save = format!("trace save {}", bundle.path().display());
        trace_region(&program, engine, START_THREAD, &[&save]);

        let read = |name: &str| fs::read(bundle.path().join(name)).unwrap();
        let description: Value = serde_json::from_slice(&read("trace.json")).unwrap();
        assert_eq!(description["type"], "intel-pt");
        let trace = read(
            description["processes"][0]["threads"][0]["iptTrace"]
                .as_str()
                .unwrap(),
        );
        // LLDB 19 crashes in `trace load`, so libipt reads the bytes, with the code of a new run.
        let history = Server::launch(&program, None).connect().decode(&trace);
        assert_same_history(&program, &history, &expected);
    }
}

/// The program measures the same spans itself, so a loaded machine stretches both sides alike.
#[test]
fn a_sleep_and_a_busy_loop_show_their_durations() {
    // The first three checkpoints are near the start and the last is near the end. The loop between
    // them is too long to print.
    let oldest = "thread trace dump instructions --raw --time --forwards --count 300";
    let newest = "thread trace dump instructions --raw --time --count 100";
    let program = Program::build("timed.c", Build::StaticO2);
    for engine in Engine::under_test() {
        let server = Server::launch(&program, engine);
        let start = format!("{START_THREAD} --tsc");
        let region = ["region_begin", "region_end"];
        let lldb = trace_between(
            &server,
            &program,
            region,
            &start,
            &[oldest, newest, "continue"],
        );
        let checkpoints = |dump| -> Vec<f64> {
            (lldb.instructions(dump).iter())
                .filter(|instruction| instruction.address == program.symbol("checkpoint"))
                .map(|instruction| instruction.nanoseconds.expect("a timestamp"))
                .collect()
        };
        let (early, late) = (checkpoints(oldest), checkpoints(newest));
        for (phase, shown) in [("sleep", early[1] - early[0]), ("loop", late[0] - early[2])] {
            let line = server.process.stdout.next_line();
            let bounds: Vec<f64> = line
                .split(' ')
                .map(|bound| bound.parse().unwrap())
                .collect();
            eprintln!("{engine:?}: the {phase} shows {shown} ns, and took {bounds:?}");
            let tolerated = 0.9 * bounds[0]..1.1 * bounds[1];
            assert!(
                tolerated.contains(&shown),
                "the {phase} shows {shown} ns, not {bounds:?}"
            );
        }
    }
}
