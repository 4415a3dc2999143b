//! The common opening of tests that run with and without tracing.

use super::{Client, Engine, Program, Server};

/// Runs a scenario, traced and not, on a program that is stopped at `main` in the given thread.
pub fn at_main(program: &Program, scenario: impl Fn(&mut Client, u64)) {
    for engine in Engine::none_and_each() {
        let server = Server::launch(program, engine);
        let mut client = server.connect();
        let tid = client.run_to(program.symbol("main"));
        client.trace_process_if(engine);
        scenario(&mut client, tid);
    }
}
