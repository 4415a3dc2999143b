//! The client decides what becomes of a signal.

use nix::sys::signal::Signal::{self, SIGSEGV, SIGTERM, SIGUSR1};

use crate::support::{Build, Program, Register, Stop, at_main};

/// The handler of SIGUSR1 makes its number the exit status, which is otherwise 3.
const HANDLED: Stop = Stop::Exited(SIGUSR1 as u64);
const UNHANDLED: Stop = Stop::Exited(3);

fn raising(signal: Option<Signal>) -> Program {
    Program::build("exit_status.c", Build::StaticO2).arg(signal.map_or(0, |signal| signal as i32))
}

#[test]
fn a_reported_signal_can_be_delivered() {
    at_main(&raising(Some(SIGUSR1)), |client, tid| {
        assert_eq!(client.resume().expect_signal(SIGUSR1), tid);
        assert_eq!(client.resume_with(tid, SIGUSR1), HANDLED);
    });
}

#[test]
fn a_reported_signal_can_be_discarded() {
    at_main(&raising(Some(SIGUSR1)), |client, _| {
        client.resume().expect_signal(SIGUSR1);
        assert_eq!(client.resume(), UNHANDLED);
    });
}

#[test]
fn a_reported_signal_can_be_replaced() {
    at_main(&raising(Some(SIGTERM)), |client, tid| {
        client.resume().expect_signal(SIGTERM);
        assert_eq!(client.resume_with(tid, SIGUSR1), HANDLED);
    });
}

#[test]
fn a_passed_signal_makes_no_stop() {
    at_main(&raising(Some(SIGUSR1)), |client, _| {
        client.pass_signals(&[SIGUSR1]);
        assert_eq!(client.resume(), HANDLED);
    });
}

#[test]
fn a_step_with_a_signal_stops_at_the_handlers_first_instruction() {
    let program = raising(Some(SIGUSR1));
    at_main(&program, |client, tid| {
        client.resume().expect_signal(SIGUSR1);
        let step = format!("vCont;S{:02x}:{tid:x}", SIGUSR1 as u8);
        client.request_stop(&step).expect_signal(Signal::SIGTRAP);
        assert_eq!(client.pc(tid), program.symbol("note"));
        assert_eq!(client.resume(), HANDLED);
    });
}

#[test]
fn a_fatal_signal_is_reported_as_the_cause_of_death() {
    at_main(&raising(Some(SIGTERM)), |client, tid| {
        client.resume().expect_signal(SIGTERM);
        assert_eq!(client.resume_with(tid, SIGTERM), Stop::Killed(SIGTERM));
    });
}

#[test]
fn a_return_to_unmapped_memory_faults_there() {
    const NOWHERE: u64 = 0x4141_4141_4141;
    let program = raising(None);
    at_main(&program, |client, tid| {
        client.run_to(program.symbol("identity"));
        let rsp = client.register(tid, Register::Rsp);
        client.write_memory(rsp, &NOWHERE.to_le_bytes());
        client.resume().expect_signal(SIGSEGV);
        assert_eq!(client.pc(tid), NOWHERE);
        assert_eq!(client.register(tid, Register::Rsp), rsp + 8);
        assert_eq!(client.resume_with(tid, SIGSEGV), Stop::Killed(SIGSEGV));
    });
}
