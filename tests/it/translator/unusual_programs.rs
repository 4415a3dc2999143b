//! Programs that depend on what the translator borrows or moves.

use nix::sys::signal::Signal;

use super::{engine_description, resume_past_exec, translated};
use crate::support::{
    Build, Engine, Program, ROOMY_TRACE, Server, Stop, assert_same_history, at_main, region_of,
    step_region,
};

#[test]
fn signals_at_any_instruction_find_the_programs_own_state() {
    let program = Program::build("timer_storm.c", Build::DynamicO2);
    translated(&[], &program).1.run_to_success();
}

#[test]
fn the_trap_flag_and_the_alignment_check_see_only_the_programs_instructions() {
    let program = Program::build("checking_flags.c", Build::DynamicO2);
    let (_server, mut client) = translated(&[], &program);
    let mut stop = client.resume();
    while let Stop::Thread { tid, .. } = stop {
        stop = client.resume_with(tid, Signal::SIGTRAP);
    }
    assert_eq!(stop, Stop::Exited(0));
}

#[test]
fn steps_past_popf_leave_no_trap_flag() {
    let program =
        Program::build("checking_flags.c", Build::DynamicO2).arg("only the alignment check");
    at_main(&program, |client, tid| {
        client.run_to(program.symbol("before_alignment_check"));
        (0..8).for_each(|_| client.step(tid));
        client.run_to_success();
    });
}

#[test]
fn threads_and_processes_come_and_go() {
    let program = Program::build("offspring.c", Build::DynamicO2);
    let (_server, mut client) = translated(&[], &program);
    assert!(client.resume().has_reason("exec"));
    let tid = client.run_to(program.symbol("checkpoint"));
    assert!(client.history(tid).contains(&program.symbol("main")));
    assert_eq!(resume_past_exec(&mut client), Stop::Exited(0));
}

#[test]
fn a_seccomp_filter_moves_tracing_to_the_step_engine() {
    let program = Program::build("sandboxed.c", Build::StaticO2);
    let expected = step_region(&program);
    for start in ["main", "region_begin"] {
        let server = Server::launch(&program, Engine::Translate);
        let mut client = server.connect();
        let tid = client.run_to(program.symbol(start));
        client.trace_process(ROOMY_TRACE);
        client.run_to(program.symbol("region_end"));
        client.step(tid);
        let history = client.history(tid);
        assert_same_history(&program, region_of(&program, &history), &expected);
        let description = engine_description(&mut client);
        assert!(description.contains("step engine") && description.contains("seccomp"));
        client.stop_trace(None);
        client.run_to_success();
    }
}

#[test]
fn a_restartable_sequence_ends_the_recording_and_runs_correctly() {
    let program = Program::build("restartable.c", Build::DynamicO2);
    for engine in Engine::SOFTWARE {
        let server = Server::launch(&program, engine);
        let mut client = server.connect();
        let tid = client.run_to(program.symbol("main"));
        client.trace_process(ROOMY_TRACE);
        let stop = client.request("vCont;c");
        assert!(Stop::parse(&stop).has_reason("processor trace"), "{stop}");
        assert!(stop.contains(&const_hex::encode("rseq")), "{stop}");

        client.run_to(program.symbol("checkpoint"));
        let (history, gaps) = client.history_and_gaps(tid);
        assert_eq!((history[0], gaps), (program.symbol("main"), 1));
        client.run_to_success();
    }
}
