//! Hot code is translated again with its callees in line, and the debugger cannot tell.

use super::{FLAT, LOG_ROUTES, PAIRED, await_routes, run_until_routed, translated};
use crate::support::{
    Build, Client, Program, Register, Server, Stop, assert_same_history, region_of, step_region,
};

fn program() -> Program {
    Program::build("hot_calls.c", Build::DynamicO2)
}

fn routed(program: &Program) -> (Server, Client) {
    let (server, mut client) = translated(&[FLAT, LOG_ROUTES], program);
    client.run_to(program.symbol("main"));
    run_until_routed(&server, &mut client);
    (server, client)
}

#[test]
fn the_history_of_hot_library_code_is_exact() {
    let program = Program::build("warm_library.c", Build::DynamicO2);
    let expected = step_region(&program);
    let (server, mut client) = translated(&[FLAT, LOG_ROUTES], &program);
    let tid = client.run_to(program.symbol("region_end"));
    client.step(tid);
    await_routes(&server);
    let history = client.history(tid);
    assert_same_history(&program, region_of(&program, &history), &expected);
}

#[test]
fn a_breakpoint_in_a_callee_is_hit_on_each_call() {
    let program = program();
    let (_server, mut client) = routed(&program);
    let mut argument = || {
        let tid = client.run_to(program.symbol("callee"));
        client.step(tid);
        client.register(tid, Register::Rdi)
    };
    assert_eq!(argument() + 2, argument());
}

#[test]
fn a_changed_pointer_is_followed() {
    let program = program();
    let (_server, mut client) = routed(&program);
    let stranger = program.symbol("stranger").to_le_bytes();
    client.write_memory(program.symbol("pointer"), &stranger);
    assert_eq!(client.resume(), Stop::Exited(42));
}

#[test]
fn a_callee_that_is_mapped_anew_runs_as_it_now_is() {
    let (server, mut client) = translated(&[FLAT, LOG_ROUTES], &program().arg("versions"));
    client.run_to_success();
    await_routes(&server);
}

#[test]
fn a_thread_that_is_held_up_on_a_route_runs_a_callee_as_it_was_patched() {
    let program = Program::build("patched_callee.c", Build::DynamicO2);
    let (mut server, mut client) = routed(&program);
    client.send("vCont;c");
    server.process.close_stdin();
    assert_eq!(client.receive_stop(), Stop::Exited(0));
}

/// Where the next stops for accesses of `address` leave the thread, from one at `first` on.
fn watched_pcs(client: &mut Client, address: u64, first: u64) -> Vec<u64> {
    let tid = client.pid();
    client.expect_ok(&format!("Z4,{address:x},8"));
    let stops = (0..8).map(|_| {
        client.resume().expect_trap("watchpoint");
        client.pc(tid)
    });
    let pcs = stops.skip_while(|&pc| pc != first).take(5).collect();
    client.expect_ok(&format!("z4,{address:x},8"));
    pcs
}

#[test]
fn a_watched_pointer_or_return_address_stops_after_the_branch() {
    let program = program();
    let callee = program.symbol("callee");
    let untraced = Server::launch(&program, None);
    let mut client = untraced.connect();
    let tid = client.run_to(callee);
    let return_slot = client.register(tid, Register::Rsp);
    let places = [program.symbol("pointer"), return_slot];
    let expected = places.map(|place| watched_pcs(&mut client, place, callee));
    assert_eq!(expected[0], [callee; 5]);
    assert_eq!(expected[1].len(), 5);

    let (server, mut client) = translated(&[FLAT, LOG_ROUTES], &program);
    let tid = client.run_to(callee);
    let places = [places[0], client.register(tid, Register::Rsp)];
    let fresh = places.map(|place| watched_pcs(&mut client, place, callee));
    assert_eq!(fresh, expected);
    run_until_routed(&server, &mut client);
    let routed = places.map(|place| watched_pcs(&mut client, place, callee));
    assert_eq!(routed, expected);

    let (_server, mut client) = translated(&[PAIRED], &program);
    let tid = client.run_to(callee);
    let places = [places[0], client.register(tid, Register::Rsp)];
    let paired = places.map(|place| watched_pcs(&mut client, place, callee));
    assert_eq!(paired, expected);

    // Only the call writes there.
    client.expect_ok(&format!("Z2,{:x},8", places[1]));
    for _ in 0..3 {
        client.resume().expect_trap("watchpoint");
        assert_eq!(client.pc(tid), callee);
    }
}
