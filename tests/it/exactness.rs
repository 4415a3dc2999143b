//! libipt decodes the served bytes to exactly the addresses that a single-stepper sees.

use nix::sys::signal::Signal::{self, SIGFPE, SIGILL, SIGSEGV, SIGUSR1, SIGUSR2};

use crate::support::{
    Build, Engine, Program, ROOMY_TRACE, Server, assert_same_history, region_of, step_from_start,
    step_region, step_regions,
};

const PROGRAM_SIGNALS: &[Signal] = &[SIGUSR1, SIGUSR2, SIGSEGV, SIGILL, SIGFPE];

/// Traces from `region_begin` to `region_end`. Signals other than the `passed` ones stop the
/// program, and the client delivers them.
fn assert_region_is_exact(program: &Program, engines: &[Engine], passed: &[Signal]) {
    let expected = step_region(program);
    for &engine in engines {
        let server = Server::launch(program, engine);
        let mut client = server.connect();
        if !passed.is_empty() {
            client.pass_signals(passed);
        }
        let tid = client.run_to(program.symbol("region_begin"));
        client.trace_thread(tid, ROOMY_TRACE);
        client.run_to(program.symbol("region_end"));
        assert_same_history(program, &client.history(tid), &expected);
        client.run_to_success();
    }
}

fn exact(program: Program) {
    assert_region_is_exact(&program, &Engine::under_test(), PROGRAM_SIGNALS);
}

fn exact_when_signals_stop(program: Program) {
    assert_region_is_exact(&program, &Engine::under_test(), &[]);
}

/// For history that a processor does not record.
fn exact_in_software(program: Program) {
    assert_region_is_exact(&program, &Engine::SOFTWARE, PROGRAM_SIGNALS);
}

fn exact_in_every_thread(program: Program) {
    const WORKERS: usize = 4;
    let program = program.arg(WORKERS);
    let expected = step_regions(&program);
    assert_eq!(expected.len(), WORKERS);
    for engine in Engine::under_test() {
        let server = Server::launch(&program, engine);
        let mut client = server.connect();
        client.run_to(program.symbol("main"));
        client.trace_process(ROOMY_TRACE);
        client.run_to(program.symbol("workers_done"));
        for (tid, expected) in server.worker_tids(WORKERS).into_iter().zip(&expected) {
            assert_same_history(
                &program,
                region_of(&program, &client.history(tid)),
                expected,
            );
        }
        client.run_to_success();
    }
}

/// Makes a module for each row, with a test for each way to build its program.
macro_rules! in_every_build {
    ($($name:ident: $check:ident($source:literal),)*) => {$(
        mod $name {
            in_every_build!(@tests $check $source
                dynamic_o0 DynamicO0 dynamic_o2 DynamicO2 static_o0 StaticO0 static_o2 StaticO2);
        }
    )*};
    (@tests $check:ident $source:literal $($test:ident $build:ident)*) => {$(
        #[test]
        fn $test() {
            super::$check(super::Program::build($source, super::Build::$build));
        }
    )*};
}

in_every_build! {
    deep_recursion: exact("recursion.c"),
    jump_tables: exact("jump_tables.c"),
    longjmp: exact("longjmp.c"),
    exceptions: exact("exceptions.cpp"),
    coroutines: exact("coroutines.c"),
    system_calls: exact("system_calls.c"),
    lazy_binding: exact("lazy_binding.c"),
    threads: exact_in_every_thread("workers.c"),

    signal_handlers: exact("signal_handlers.c"),
    nested_signals: exact("nested_signals.c"),
    alternate_stack: exact("alternate_stack.c"),
    siglongjmp: exact("siglongjmp.c"),
    fault_handlers: exact("fault_handlers.c"),
    retried_fault: exact("retried_fault.c"),
    reported_signals: exact_when_signals_stop("signal_handlers.c"),
    reported_nested_signals: exact_when_signals_stop("nested_signals.c"),
    reported_faults: exact_when_signals_stop("fault_handlers.c"),

    rep_prefix: exact("rep_prefix.S"),
    counting_branches: exact("counting_branches.S"),
    unusual_returns: exact("unusual_returns.S"),
    scratch_registers: exact("scratch_registers.S"),
    rip_relative: exact("rip_relative.S"),
    live_flags: exact("live_flags.S"),
    red_zone: exact("red_zone.S"),
    gs_segment: exact("gs_segment.c"),
    direct_jump_loop: exact_in_software("direct_jump_loop.c"),
}

#[test]
fn from_the_dynamic_linkers_first_instruction_to_main() {
    let program = Program::build("shapes.c", Build::DynamicO2);
    let expected = step_from_start(&program, "main");
    for engine in Engine::under_test() {
        let server = Server::launch(&program, engine);
        let mut client = server.connect();
        client.trace_process(ROOMY_TRACE);
        let tid = client.run_to(program.symbol("main"));
        assert_same_history(&program, &client.history(tid), &expected);
        client.run_to_success();
    }
}
