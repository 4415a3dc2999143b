//! The per-CPU streams and switch records of the software engines, as raw data.

use std::collections::BTreeMap;

use serde_json::json;

use super::data::{blocks, time_of};
use super::workers;
use crate::support::{
    Build, Client, Engine, Program, ROOMY_TRACE, Server, assert_same_history, online_cpus,
    region_of, step_regions,
};

fn traced_per_cpu(program: &Program, size: usize, scenario: impl Fn(&mut Client)) {
    for engine in Engine::SOFTWARE {
        let server = Server::launch(program, engine);
        let mut client = server.connect();
        client.run_to(program.symbol("main"));
        let request = json!({"perCpuTracing": true, "iptTraceSize": size});
        client.try_start_trace_with(request).unwrap();
        scenario(&mut client);
    }
}

/// Gives each block to the thread whose switches strictly enclose its time, as LLDB does.
fn thread_traces(client: &mut Client) -> BTreeMap<u64, Vec<u8>> {
    let state = client.trace_state();
    let zero = state["tscPerfZeroConversion"]["timeZero"].as_str();
    let zero: u64 = zero.unwrap().parse().unwrap();
    let mut traces = BTreeMap::<u64, Vec<u8>>::new();
    for cpu in client.fetch_announced_data()[1..].chunks(2) {
        let switches = cpu[1].1.chunks(32).map(|record| {
            let word = |at: usize| u64::from_le_bytes(record[at..at + 8].try_into().unwrap());
            (word(0), word(16) >> 32, word(24))
        });
        let switches: Vec<_> = switches.collect();
        assert!(switches.is_sorted_by(|a, b| a.2 < b.2));
        let blocks = blocks(&cpu[0].1);
        for run in switches.chunks(2) {
            let [
                (0x0020_0000_0000_000f, tid, start),
                (0x0020_2000_0000_000f, same, end),
            ] = *run
            else {
                panic!("{run:x?} is no switch in and out");
            };
            assert_eq!(tid, same);
            let within = |block: &&&[u8]| (start + 1..end).contains(&(zero + time_of(block)));
            let trace = traces.entry(tid).or_default();
            trace.extend(blocks.iter().filter(within).flat_map(|block| *block));
        }
    }
    traces
}

#[test]
fn threads_that_have_exited_stay_in_the_trace() {
    let program = Program::build("successive_threads.c", Build::StaticO2);
    let expected = step_regions(&program);
    traced_per_cpu(&program, ROOMY_TRACE, |client| {
        let main = client.run_to(program.symbol("workers_done"));
        assert_eq!(super::traced(client), [main]);
        let mut traces = thread_traces(client);
        traces.remove(&main).unwrap();
        let region = |trace: Vec<u8>| region_of(&program, &client.decode(&trace)).to_vec();
        let mut regions: Vec<_> = traces.into_values().map(region).collect();
        regions.sort_by_key(Vec::len);
        assert_eq!(regions.len(), expected.len());
        for (region, expected) in regions.iter().zip(&expected) {
            assert_same_history(&program, region, expected);
        }
    });
}

#[test]
fn the_total_size_does_not_grow_with_the_threads() {
    let program = Program::build("idle_threads.c", Build::StaticO2).arg(100);
    traced_per_cpu(&program, 4096, |client| {
        let main = client.run_to(program.symbol("workers_done"));
        let data = client.fetch_announced_data();
        assert_eq!(data.len(), 1 + 2 * online_cpus());
        for cpu in data[1..].chunks(2) {
            let (trace, switches) = (&cpu[0].1, &cpu[1].1);
            assert!((1..=4096).contains(&trace.len()) && switches.len() <= 3 * 4096);
        }
        // What is kept is the newest.
        let trace = thread_traces(client).remove(&main).unwrap();
        let last = *client.decode(&trace).last().unwrap();
        assert!(program.describe(last).contains("main+"));
    });
}

#[test]
fn a_trace_in_which_nothing_has_run_still_has_bytes_for_every_cpu() {
    traced_per_cpu(&workers(1), 4096, |client| {
        for cpu in client.fetch_announced_data()[1..].chunks(2) {
            assert_eq!(client.decode(&cpu[0].1), [0; 0]);
            assert!(!cpu[0].1.is_empty());
        }
    });
}

#[test]
fn it_goes_on_after_exec() {
    let program = Program::build("exec_from_thread.c", Build::StaticO2).arg(0);
    traced_per_cpu(&program, ROOMY_TRACE, |client| {
        let leader = client.resume().expect_trap("exec");
        client.run_to(program.symbol("main"));
        let traces = thread_traces(client);
        assert_eq!(Vec::from_iter(traces.keys()), [&leader]);
        assert_eq!(client.decode(&traces[&leader])[0], program.symbol("_start"));
    });
}
