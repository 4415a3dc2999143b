//! Much hot code gets real calls and returns, and the debugger cannot tell. `scripts/test` also runs
//! many other tests with `TRACESTUB_CALL_STYLE=paired`.

use super::{PAIRED, translated};
use crate::support::{Build, Client, Program, Register, Server, Stop};

const LOG_CALLS: &str = "--log=tracestub::trace::translate::cache=debug";

fn changing_spread() -> Program {
    Program::build("changing_spread.c", Build::StaticO2)
}

/// Runs until calls are made that way, and checks that the history has no gap.
fn run_until_calls_are(way: &str, program: &Program, server: &Server, client: &mut Client) {
    client.run_during(|| {
        let line = std::iter::repeat_with(|| server.process.stderr.next_line())
            .find(|line| line.contains("calls are now"));
        assert!(line.unwrap().ends_with(way));
    });
    let tid = client.run_to(program.symbol("leaf"));
    assert!(client.history(tid).contains(&program.symbol("leaf")));
}

#[test]
fn calls_follow_the_spread_of_hot_code_while_threads_run() {
    let program = changing_spread();
    let (server, mut client) = translated(&[LOG_CALLS], &program);
    for (is_wide, way) in [(1, "Paired"), (0, "Flat")] {
        client.write_memory(program.symbol("is_wide"), &[is_wide]);
        run_until_calls_are(way, &program, &server, &mut client);
    }
}

#[test]
fn a_large_module_is_paired_until_its_hot_code_turns_out_small() {
    let program = changing_spread().arg("large");
    let (server, mut client) = translated(&[LOG_CALLS], &program);
    client.run_to(program.symbol("work"));
    while !(server.process.stderr.next_line()).contains("calls are now Paired") {}
    run_until_calls_are("Flat", &program, &server, &mut client);
}

/// Stopped in `callee`, whose caller has been translated with it. Returns its return address.
fn in_callee() -> (Server, Client, u64) {
    let program = Program::build("hot_calls.c", Build::DynamicO2);
    let (server, mut client) = translated(&[PAIRED], &program);
    let tid = client.run_to(program.symbol("callee"));
    let rsp = client.register(tid, Register::Rsp);
    let word = client.read_memory(rsp, 8).unwrap();
    (server, client, u64::from_le_bytes(word.try_into().unwrap()))
}

#[test]
fn a_return_stops_at_a_breakpoint_that_was_set_during_the_call() {
    let (_server, mut client, return_address) = in_callee();
    let tid = client.run_to(return_address);
    // That is the first call's result.
    assert_eq!(client.register(tid, Register::Rax), 1);
}

#[test]
fn a_return_runs_code_that_was_patched_during_the_call() {
    let (_server, mut client, return_address) = in_callee();
    // lea edi, [rax + 41]; mov eax, SYS_exit_group; syscall
    client.write_memory(return_address, b"\x8d\x78\x29\xb8\xe7\0\0\0\x0f\x05");
    assert_eq!(client.resume(), Stop::Exited(42));
}
