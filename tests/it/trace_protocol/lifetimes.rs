//! Traces as threads start and end, and across exec.

use serde_json::json;

use super::{memory_map, stopped_at, traced, workers};
use crate::lldb_tracing::trace_between;
use crate::support::{
    Build, Engine, Program, ROOMY_TRACE, Server, Stop, assert_refused, assert_same_history,
    region_of, step_regions,
};

#[test]
fn a_process_trace_takes_in_future_threads_and_drops_those_that_exit() {
    let program = workers(3);
    let expected = step_regions(&program);
    stopped_at(&program, "main", |server, client, main| {
        client.trace_process(ROOMY_TRACE);
        client.run_to(program.symbol("workers_done"));
        let tids = server.worker_tids(3);
        for (&tid, expected) in tids.iter().zip(&expected) {
            let history = client.history(tid);
            assert!(program.describe(history[0]).contains("clone"));
            assert_same_history(&program, region_of(&program, &history), expected);
        }
        client.run_to(program.symbol("exit"));
        assert_eq!(traced(client), main);
        let request = json!({"kind": "iptTrace", "tid": tids[0]});
        assert_refused(client.try_trace_data(request), "not currently traced");
    });
}

#[test]
fn a_thread_trace_takes_in_no_other_thread() {
    let program = workers(3);
    stopped_at(&program, "main", |_, client, main| {
        client.trace_thread(main[0], 4096);
        client.run_to(program.symbol("workers_done"));
        assert_eq!(traced(client), main);
    });
}

#[test]
fn the_program_is_left_alone_once_its_only_traced_thread_has_exited() {
    let program = workers(1);
    stopped_at(&program, "workers_done", |_, client, threads| {
        let untouched = memory_map(threads[0]);
        client.trace_thread(threads[1], 4096);
        client.run_to(program.symbol("exit"));
        client.run_to(program.symbol("_exit"));
        assert_eq!(memory_map(threads[0]), untouched);
        client.run_to_success();
    });
}

#[test]
fn a_thread_past_the_limit_stops_the_process_and_goes_on_untraced() {
    let program = workers(3);
    stopped_at(&program, "main", |server, client, main| {
        let request = json!({"iptTraceSize": 8192, "processBufferSizeLimit": 4 * 8192 - 1});
        client.try_start_trace_with(request).unwrap();
        let reply = client.request("vCont;c");
        let stop @ Stop::Thread { tid, .. } = Stop::parse(&reply) else {
            panic!("{reply}");
        };
        assert!(stop.has_reason("processor trace"), "{reply}");
        let words = format!("Thread {tid} can't be traced because the process trace size limit");
        assert!(reply.contains(&const_hex::encode(words)), "{reply}");

        client.run_to(program.symbol("workers_done"));
        let tids = server.worker_tids(3);
        assert_eq!(tids[2], tid);
        assert_eq!(traced(client), [main[0], tids[0], tids[1]]);
        client.run_to_success();
    });
}

#[test]
fn lldb_shows_why_the_limit_stopped_it() {
    let program = workers(1);
    let server = Server::launch(&program, Engine::fast());
    let start = "process trace start --total-size-limit 5000";
    trace_between(&server, &program, ["main", "workers_done"], start, &[]).expect_events(&[
        "stop reason = Thread ",
        "can't be traced",
        "limit",
    ]);
}

#[test]
fn a_thread_that_exits_makes_room_under_the_limit() {
    let program = Program::build("successive_threads.c", Build::StaticO2);
    stopped_at(&program, "main", |_, client, main| {
        let request = json!({"processBufferSizeLimit": 2 * 4096});
        client.try_start_trace_with(request).unwrap();
        for _ in 0..3 {
            let tid = client.run_to(program.symbol("region_end"));
            assert_eq!(traced(client), [main[0], tid]);
            client.step(tid);
        }
        client.run_to_success();
    });
}

#[test]
fn after_exec_the_same_traces_start_afresh() {
    let program = Program::build("exec_from_thread.c", Build::StaticO2).arg(0);
    for (whole_process, traces_caller) in [(true, true), (false, true), (false, false)] {
        stopped_at(&program, "region_begin", |_, client, threads| {
            let (leader, caller) = (threads[0], threads[3]);
            let tids = [if traces_caller { caller } else { leader }];
            let tids = (!whole_process).then_some(&tids[..]);
            client.try_start_trace(tids, ROOMY_TRACE).unwrap();
            client.resume().expect_trap("exec");
            client.run_to(program.symbol("main"));
            // The thread that calls exec takes the leader's id, and its trace with it.
            assert_eq!(
                traced(client),
                Vec::from_iter(traces_caller.then_some(leader))
            );
            if traces_caller {
                assert_eq!(client.history(leader)[0], program.symbol("_start"));
            }
            let again = client.try_start_trace(None, 4096);
            assert_eq!(again.is_err(), whole_process);
            assert_eq!(client.resume(), Stop::Exited(7));
        });
    }
}
