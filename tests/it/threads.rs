//! All-stop debugging of threads that run in parallel.

use std::collections::HashMap;

use crate::support::{Build, Engine, Program, Server, Stop, at_main};

const WORKERS: usize = 8;

/// How often each worker passes `checkpoint`.
const ROUNDS: usize = 10;

fn workers() -> Program {
    Program::build("workers.c", Build::StaticO2).arg(WORKERS)
}

#[test]
fn no_hit_of_a_shared_breakpoint_is_lost_or_doubled() {
    let program = workers();
    at_main(&program, |client, _| {
        let checkpoint = program.symbol("checkpoint");
        client.insert_breakpoint(checkpoint);
        let mut hits = HashMap::new();
        while client.resume() != Stop::Exited(0) {
            // Several threads can hit at once. Each says so itself, as LLDB expects.
            let mut threads = client.threads();
            threads.retain(|tid| {
                client
                    .request_stop(&format!("qThreadStopInfo{tid:x}"))
                    .has_reason("breakpoint")
            });
            assert!(
                !threads.is_empty(),
                "a stop with no thread at the breakpoint"
            );
            for tid in threads {
                assert_eq!(client.pc(tid), checkpoint);
                *hits.entry(tid).or_insert(0) += 1;
                client.step_over_breakpoint(tid);
            }
        }
        assert_eq!(hits.into_values().collect::<Vec<_>>(), [ROUNDS; WORKERS]);
    });
}

#[test]
fn every_new_thread_is_listed() {
    let program = workers();
    for engine in Engine::none_and_each() {
        let server = Server::launch(&program, engine);
        let mut client = server.connect();
        let main = client.run_to(program.symbol("main"));
        client.trace_process_if(engine);

        client.run_to(program.symbol("workers_done"));
        let mut expected = [server.worker_tids(WORKERS), vec![main]].concat();
        let mut listed = client.threads();
        expected.sort();
        listed.sort();
        assert_eq!(listed, expected);
        client.run_to_success();
    }
}

#[test]
fn a_step_moves_no_other_thread() {
    let program = workers();
    at_main(&program, |client, _| {
        let stepped = client.run_to(program.symbol("checkpoint"));
        let mut others = client.threads();
        others.retain(|&tid| tid != stepped);
        let before: Vec<_> = others.iter().map(|&tid| client.pc(tid)).collect();
        for _ in 0..20 {
            client.step(stepped);
        }
        let after: Vec<_> = others.iter().map(|&tid| client.pc(tid)).collect();
        assert_eq!(after, before);
        client.run_to_success();
    });
}

#[test]
fn an_interrupt_stops_every_thread_and_disturbs_none() {
    let program = Program::build("spinner.c", Build::StaticO2);
    for engine in Engine::none_and_each() {
        let mut server = Server::launch(&program, engine);
        let mut client = server.connect();
        let pid = client.run_to(program.symbol("main"));
        client.trace_process_if(engine);
        for _ in 0..10 {
            client.run_during(|| server.process.expect_spinning());
            let tasks = procfs::process::Process::new(pid as i32)
                .unwrap()
                .tasks()
                .unwrap();
            let states: String = tasks
                .map(|task| task.unwrap().stat().unwrap().state)
                .collect();
            assert_eq!(states, "tt");
            // This interrupt races with the resume.
            client.run_during(|| {});
        }
        server.process.close_stdin();
        client.run_to_success();
    }
}
