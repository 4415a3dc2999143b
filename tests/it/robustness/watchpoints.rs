//! Watchpoints and hardware breakpoints, traced and not.

use super::{program, repeat};
use crate::support::{
    Client, Engine, Lldb, Program, Server, Stop, assert_same_history, at_main, region_of,
    step_region,
};

fn watched() -> Program {
    program("watched.c")
}

/// How many of the program's bytes it has written.
fn written(client: &mut Client, program: &Program) -> usize {
    let bytes = client.read_memory(program.symbol("bytes"), 32).unwrap();
    bytes.iter().filter(|&&byte| byte != 0).count()
}

#[test]
fn a_write_watchpoint_covers_exactly_its_bytes() {
    let program = watched();
    // The last two need three and four debug registers.
    for (offset, length) in [(1, 1), (2, 2), (4, 4), (8, 8), (3, 7), (7, 18)] {
        at_main(&program, |client, tid| {
            let address = program.symbol("bytes") + offset;
            client.expect_ok(&format!("Z2,{address:x},{length:x}"));
            for index in offset..offset + length {
                assert_eq!(client.resume().expect_trap("watchpoint"), tid);
                assert_eq!(written(client, &program) as u64, index + 1);
            }
            client.run_to_success();
        });
    }
}

#[test]
fn an_access_watchpoint_sees_reads_and_names_its_address() {
    let program = watched();
    at_main(&program, |client, _| {
        let address = program.symbol("bytes") + 5;
        client.expect_ok(&format!("Z2,{:x},1", program.symbol("_start")));
        client.expect_ok(&format!("Z4,{address:x},1"));
        for expected in [6, 32] {
            let description = const_hex::encode(format!("{address} 1 {address}"));
            let reply = client.request("vCont;c");
            assert!(reply.contains(&format!("description:{description};")));
            assert_eq!(written(client, &program), expected);
        }
        client.run_to_success();
    });
}

#[test]
fn a_thread_that_starts_later_is_watched_too() {
    let program = watched();
    at_main(&program, |client, main| {
        client.expect_ok(&format!("Z2,{:x},1", program.symbol("bytes")));
        assert_eq!(client.resume().expect_trap("watchpoint"), main);
        assert_ne!(client.resume().expect_trap("watchpoint"), main);
        client.run_to_success();
    });
}

#[test]
fn a_step_onto_a_watchpoint_reports_it() {
    let program = watched();
    at_main(&program, |client, tid| {
        client.expect_ok(&format!("Z2,{:x},1", program.symbol("bytes")));
        while written(client, &program) == 0 {
            let stop = client.request_stop(&format!("vCont;s:{tid:x}"));
            stop.expect_trap(["trace", "watchpoint"][written(client, &program)]);
        }
        client.step(tid);
    });
}

#[test]
fn a_watchpoint_reaches_threads_that_already_run() {
    let program = program("self_checking.c");
    repeat(|round| {
        let (_server, mut client, _) = round.launch_to(&program, "count");
        client.expect_ok("QNonStop:1");
        client.expect_ok("vCont;c");
        client.expect_ok(&format!("Z2,{:x},8", program.symbol("counter")));
        let notification = String::from_utf8(client.receive_payload('%')).unwrap();
        Stop::parse(notification.strip_prefix("Stop:").unwrap()).expect_trap("watchpoint");
    });
}

#[test]
fn a_watch_that_does_not_fit_changes_nothing() {
    let program = watched();
    at_main(&program, |client, _| {
        let bytes = program.symbol("bytes");
        let first = format!("2,{:x},18", bytes + 8);
        client.expect_ok(&format!("Z{first}"));
        let error = client.try_request(&format!("Z2,{:x},2", bytes + 1));
        assert!(error.unwrap_err().contains("debug registers"));
        client.try_request("Z2,ffffffff81000000,8").unwrap_err();
        client.try_request("Z2,ffffffffffffffff,8").unwrap_err();

        client.resume().expect_trap("watchpoint");
        assert_eq!(written(client, &program), 9);
        client.expect_ok(&format!("z{first}"));
        client.try_request(&format!("z{first}")).unwrap_err();
        client.run_to_success();
    });
}

#[test]
fn a_hardware_breakpoint_is_hit_every_time_and_changes_no_byte() {
    let program = watched();
    at_main(&program, |client, tid| {
        let checkpoint = program.symbol("checkpoint");
        // By now an engine may have translated it.
        client.run_to(checkpoint);
        client.step(tid);
        client.expect_ok(&format!("Z1,{checkpoint:x},1"));
        let memory = std::fs::File::open(format!("/proc/{tid}/mem")).unwrap();
        let mut byte = [0];
        std::os::unix::fs::FileExt::read_exact_at(&memory, &mut byte, checkpoint).unwrap();
        assert_eq!(byte, [0x90]);
        for hit in 1..32 {
            client.resume().expect_trap("breakpoint");
            assert_eq!(client.pc(tid), checkpoint);
            if hit % 2 == 0 {
                client.step(tid);
                assert_eq!(client.pc(tid), checkpoint + 1);
            }
        }
        client.run_to_success();
    });
}

#[test]
fn hits_of_either_kind_leave_the_history_exact() {
    let program = watched();
    let expected = step_region(&program);
    for engine in Engine::under_test() {
        let server = Server::launch(&program, engine);
        let mut client = server.connect();
        let tid = client.run_to(program.symbol("region_begin"));
        client.trace_process_if(Some(engine));
        client.expect_ok(&format!("Z4,{:x},8", program.symbol("bytes") + 16));
        client.expect_ok(&format!("Z1,{:x},1", program.symbol("checkpoint")));
        for _ in 0..2 * 8 + 32 {
            client.resume();
        }
        client.run_to(program.symbol("region_end"));
        client.step(tid);
        assert_same_history(
            &program,
            region_of(&program, &client.history(tid)),
            &expected,
        );
    }
}

#[test]
fn lldb_uses_both() {
    let program = watched();
    let server = Server::launch(&program, None);
    let commands = [
        "breakpoint set --hardware --name main",
        "continue",
        "watchpoint set expression --size 1 -- &bytes[9]",
        "continue",
        "frame variable index",
        "continue",
    ];
    let lldb = Lldb::run(&server, &program, &commands);
    lldb.expect_events(&["stop reason = breakpoint 1.1", "stop reason = watchpoint 1"]);
    lldb.expect("frame variable index", &["index = 9"]);
    lldb.expect_events(&["exited with status = 0"]);
}
