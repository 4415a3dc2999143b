//! Registers, memory, breakpoints and run control over raw packets, traced and not.

use nix::sys::signal::Signal;

use crate::support::{Build, Program, Register, Server, Stop, at_main};

fn exit_status() -> Program {
    Program::build("exit_status.c", Build::StaticO2)
}

#[test]
fn the_first_stop_is_at_the_first_instruction() {
    let program = exit_status();
    let server = Server::launch(&program, None);
    let mut client = server.connect();
    let tid = client.request_stop("?").expect_signal(Signal::SIGSTOP);
    assert_eq!(client.threads(), [tid]);
    assert_eq!(client.pid(), tid);
    assert_eq!(client.pc(tid), program.symbol("_start"));
    assert_eq!(client.resume(), Stop::Exited(3));
}

#[test]
fn the_program_sees_a_memory_write() {
    let program = exit_status();
    at_main(&program, |client, _| {
        let status = program.symbol("status");
        assert_eq!(client.read_memory(status, 4).unwrap(), [3, 0, 0, 0]);
        client.write_memory(status, &[42]);
        assert_eq!(client.resume(), Stop::Exited(42));
    });
}

#[test]
fn the_program_sees_a_register_write() {
    let program = exit_status();
    at_main(&program, |client, tid| {
        client.run_to(program.symbol("identity"));
        assert_eq!(client.register(tid, Register::Rdi), 3);
        client.set_register(tid, Register::Rdi, 42);
        assert_eq!(client.resume(), Stop::Exited(42));
    });
}

#[test]
fn the_program_goes_on_from_a_moved_pc() {
    let program = exit_status();
    at_main(&program, |client, tid| {
        client.run_to(program.symbol("identity"));
        client.set_register(tid, Register::Rip, program.symbol("_exit"));
        client.set_register(tid, Register::Rdi, 9);
        assert_eq!(client.resume(), Stop::Exited(9));
    });
}

#[test]
fn the_program_runs_code_that_the_debugger_wrote() {
    const RETURN_42: &[u8] = &[0x6a, 42, 0x58, 0xc3]; // push $42; pop %rax; ret
    let program = exit_status();
    at_main(&program, |client, _| {
        client.run_to(program.symbol("identity"));
        client.write_memory(program.symbol("identity"), RETURN_42);
        assert_eq!(client.resume(), Stop::Exited(42));
    });
}

#[test]
fn a_binary_read_carries_every_byte_value() {
    at_main(&exit_status(), |client, tid| {
        let bytes: Vec<u8> = (0..=255).collect();
        let unused_stack = client.register(tid, Register::Rsp) - 1024;
        client.write_memory(unused_stack, &bytes);
        assert_eq!(
            client.request_bytes(&format!("x{unused_stack:x},100")),
            bytes
        );
    });
}

#[test]
fn memory_reads_hide_breakpoints() {
    let program = exit_status();
    at_main(&program, |client, _| {
        let address = program.symbol("identity");
        let original = client.read_memory(address - 4, 8).unwrap();
        client.insert_breakpoint(address);
        assert_eq!(client.read_memory(address - 4, 8).unwrap(), original);
        client.resume().expect_trap("breakpoint");
        assert_eq!(client.read_memory(address - 4, 8).unwrap(), original);
    });
}

#[test]
fn a_removed_breakpoint_is_not_hit() {
    let program = exit_status();
    at_main(&program, |client, _| {
        client.insert_breakpoint(program.symbol("identity"));
        client.remove_breakpoint(program.symbol("identity"));
        assert_eq!(client.resume(), Stop::Exited(3));
    });
}

#[test]
fn kill_ends_the_program() {
    at_main(&exit_status(), |client, _| {
        assert_eq!(client.request_stop("k"), Stop::Killed(Signal::SIGKILL));
    });
}
