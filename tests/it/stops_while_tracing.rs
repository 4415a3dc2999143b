//! Breakpoints, steps and interrupts leave no mark in a trace, and tracing none in a stop.

use crate::support::{
    Build, Client, Engine, Program, ROOMY_TRACE, Register, Server, assert_same_history, step_region,
};

/// The `checkpoints` program, stopped at `region_begin` with tracing on.
struct Traced<'a> {
    program: &'a Program,
    client: Client,
    tid: u64,
    /// The single-stepped history of the whole region.
    expected: &'a [u64],
}

impl Traced<'_> {
    fn with_each_engine(scenario: impl Fn(&mut Traced)) {
        let program = &Program::build("checkpoints.c", Build::DynamicO2);
        let expected = &step_region(program);
        for engine in Engine::under_test() {
            let server = Server::launch(program, engine);
            let mut client = server.connect();
            let tid = client.run_to(program.symbol("region_begin"));
            client.trace_thread(tid, ROOMY_TRACE);
            let mut traced = Traced {
                program,
                client,
                tid,
                expected,
            };
            scenario(&mut traced);
            traced.client.run_to_success();
        }
    }

    /// Where in the history the program reaches `checkpoint`.
    fn checkpoints(&self) -> Vec<usize> {
        let address = self.program.symbol("checkpoint");
        (0..self.expected.len())
            .filter(|&index| self.expected[index] == address)
            .collect()
    }

    fn run_to_checkpoint(&mut self, ordinal: usize) -> usize {
        for _ in 0..ordinal {
            self.client.run_to(self.program.symbol("checkpoint"));
            self.client.step(self.tid);
        }
        self.client.run_to(self.program.symbol("checkpoint"));
        self.checkpoints()[ordinal]
    }

    #[track_caller]
    fn assert_history(&mut self, range: std::ops::Range<usize>) {
        assert_same_history(
            self.program,
            &self.client.history(self.tid),
            &self.expected[range],
        );
    }

    #[track_caller]
    fn assert_history_at_end(&mut self, start: usize) {
        self.client.run_to(self.program.symbol("region_end"));
        self.assert_history(start..self.expected.len());
    }
}

#[test]
fn the_history_is_exact_at_every_breakpoint_hit() {
    Traced::with_each_engine(|traced| {
        traced
            .client
            .insert_breakpoint(traced.program.symbol("checkpoint"));
        for position in traced.checkpoints() {
            traced.client.resume().expect_trap("breakpoint");
            traced.assert_history(0..position);
            traced.client.step_over_breakpoint(traced.tid);
        }
        traced.assert_history_at_end(0);
    });
}

#[test]
fn each_single_step_adds_one_instruction() {
    Traced::with_each_engine(|traced| {
        let start = traced.run_to_checkpoint(2);
        // Long enough for a return, a call through the PLT, a system call and a loop.
        for position in start + 1..start + 60 {
            traced.client.step(traced.tid);
            assert_eq!(traced.client.pc(traced.tid), traced.expected[position]);
            traced.assert_history(0..position);
        }
        traced.assert_history_at_end(0);
    });
}

#[test]
fn a_breakpoint_works_anywhere_in_code_that_has_already_run() {
    Traced::with_each_engine(|traced| {
        let mut position = traced.run_to_checkpoint(3);
        for distance in 1..25 {
            let ahead = &traced.expected[position + 1..];
            let target = ahead[distance];
            position += 1 + ahead.iter().position(|&address| address == target).unwrap();
            traced.client.step(traced.tid);
            traced.client.run_to(target);
            traced.assert_history(0..position);
        }
        traced.assert_history_at_end(0);
    });
}

#[test]
fn a_breakpoint_under_the_pc_is_hit_again_and_adds_nothing() {
    Traced::with_each_engine(|traced| {
        let position = traced.run_to_checkpoint(1);
        traced.client.run_to(traced.program.symbol("checkpoint"));
        traced.assert_history(0..position);
    });
}

#[test]
fn a_restarted_trace_holds_only_what_ran_since() {
    Traced::with_each_engine(|traced| {
        traced.run_to_checkpoint(1);
        traced.client.stop_trace(Some(&[traced.tid]));
        assert_eq!(traced.client.traced_threads(), []);
        traced.client.step(traced.tid);
        traced.run_to_checkpoint(0);
        traced.client.trace_thread(traced.tid, ROOMY_TRACE);
        traced.assert_history_at_end(traced.checkpoints()[2]);
    });
}

#[test]
fn the_stack_holds_original_return_addresses() {
    Traced::with_each_engine(|traced| {
        let position = traced.run_to_checkpoint(4);
        let rsp = traced.client.register(traced.tid, Register::Rsp);
        let after_nop_and_ret = traced.expected[position + 2];
        assert_eq!(
            traced.client.read_memory(rsp, 8).unwrap(),
            after_nop_and_ret.to_le_bytes()
        );
    });
}

#[test]
fn an_interrupt_anywhere_leaves_the_program_and_its_trace_intact() {
    let program = Program::build("spinner.c", Build::StaticO0);
    for engine in Engine::under_test() {
        let mut server = Server::launch(&program, engine);
        let mut client = server.connect();
        server.process.write(b"?");
        let tid = client.run_to(program.symbol("checkpoint"));
        client.trace_process(4096);
        client.run_during(|| assert_eq!(server.process.stdout.next_line(), "spinning"));
        for _ in 0..40 {
            client.run_during(|| server.process.expect_spinning());
            let pc = client.pc(tid);
            assert!(
                (program.symbol("_init")..program.symbol("_fini")).contains(&pc),
                "{pc:#x}"
            );

            // The reported pc is the very instruction that continues the history.
            let before = client.history(tid);
            client.step(tid);
            let after = client.history(tid);
            assert_eq!(after[after.len() - 2..], [*before.last().unwrap(), pc]);
        }
        server.process.close_stdin();
        client.run_to_success();
    }
}
