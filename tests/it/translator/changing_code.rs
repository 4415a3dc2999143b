//! Code that changes runs as it now is, and its old history is never decoded as the new code.

use super::translated;
use crate::support::{Build, Program, Stop, assert_same_history, region_of, step_region};

fn assert_follows_changes(way: &str) {
    let program = Program::build("changing_code.c", Build::DynamicO2).arg(way);
    let (_server, mut client) = translated(&[], &program);
    let tid = client.run_to(program.symbol("checkpoint"));
    let code = client.read_memory(program.symbol("code"), 8).unwrap();
    let code = u64::from_le_bytes(code.try_into().unwrap());

    // Only the three calls of the last version are left: twenty nops, a mov and a ret.
    let (history, gaps) = client.history_and_gaps(tid);
    let offsets = history.iter().filter_map(|pc| pc.checked_sub(code));
    let offsets: Vec<u64> = offsets.filter(|&offset| offset < 4096).collect();
    assert_eq!(offsets, Vec::from_iter((0..=20).chain([25])).repeat(3));
    assert!(gaps >= 19 * 3, "only {gaps} gaps");
    client.run_to_success();
}

#[test]
fn writable_and_executable_at_once() {
    assert_follows_changes("rwx");
}

#[test]
fn writable_and_executable_by_turns() {
    assert_follows_changes("mprotect");
}

#[test]
fn unmapped_and_mapped_anew() {
    assert_follows_changes("munmap");
}

#[test]
fn written_through_a_second_mapping() {
    assert_follows_changes("two-views");
}

#[test]
fn written_through_proc_self_mem() {
    assert_follows_changes("proc-mem");
}

#[test]
fn written_by_the_debugger() {
    let program = Program::build("checkpoints.c", Build::DynamicO2);
    let (_server, mut client) = translated(&[], &program);
    let tid = client.run_to(program.symbol("checkpoint"));
    client.step(tid);
    client.run_to(program.symbol("checkpoint"));
    // mov edi, 42; mov eax, SYS_exit_group; syscall
    let exit = b"\xbf\x2a\0\0\0\xb8\xe7\0\0\0\x0f\x05";
    client.write_memory(program.symbol("checkpoint"), exit);
    assert_eq!(client.resume(), Stop::Exited(42));
}

#[test]
fn flushing_the_cache_loses_no_history() {
    let program = Program::build("sprawling.S", Build::StaticO2);
    let expected = step_region(&program);
    let options = ["--code-cache=1", "--log=tracestub::trace=debug"];
    let (server, mut client) = translated(&options, &program);
    let tid = client.run_to(program.symbol("region_end"));
    client.step(tid);
    let history = client.history(tid);
    assert_same_history(&program, region_of(&program, &history), &expected);
    while !server.process.stderr.next_line().contains("starts afresh") {}
    client.run_to_success();
}
