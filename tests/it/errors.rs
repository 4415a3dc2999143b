//! A bad request gets an error that names the cause, and the connection goes on.

use crate::support::{Client, Engine, Program, Server, frame};

/// No thread has this id: it is above the kernel's limit.
const UNKNOWN_TID: u64 = 0x7ff_fff0;

/// Runs a scenario at the first stop, and then checks that the session still works.
fn assert_goes_on_after(scenario: impl FnOnce(&mut Client)) {
    let program = Program::new("shapes.c");
    let server = Server::launch(&program, Engine::fast());
    let mut client = server.connect();
    scenario(&mut client);
    client.run_to(program.symbol("footprint"));
    client.run_to_success();
}

#[track_caller]
fn assert_names<T: std::fmt::Debug>(reply: Result<T, String>, cause: &str) {
    let error = reply.expect_err("the request must fail");
    assert!(
        error.to_lowercase().contains(cause),
        "{error:?} does not name {cause:?}"
    );
}

fn assert_each_is_refused(packets: &[impl AsRef<str>], cause: &str) {
    assert_goes_on_after(|client| {
        for packet in packets {
            eprintln!("sending {}", packet.as_ref());
            assert_names(client.try_request(packet.as_ref()), cause);
        }
    });
}

#[test]
fn a_malformed_packet() {
    let packets = [
        "m1000",
        "mxyz,4",
        "m11112222333344445,4",
        "M1000,2:0g00",
        "Z0,",
        "pzz",
        "vCont;?!",
        "QPassSignals:zz",
        "jLLDBTraceStart:{\"type\":",
        "jLLDBTraceGetBinaryData:[]",
    ];
    assert_each_is_refused(&packets, "malformed");
}

#[test]
fn a_bad_address() {
    let packets = ["mdead0,8", "xdead0,8", "Mdead0,1:00", "Z0,dead0,1"];
    assert_each_is_refused(&packets, "dead0");
}

#[test]
fn an_unknown_thread() {
    let packets = [
        format!("Hg{UNKNOWN_TID:x}"),
        format!("p10;thread:{UNKNOWN_TID:x};"),
        format!("qThreadStopInfo{UNKNOWN_TID:x}"),
        format!("vCont;s:{UNKNOWN_TID:x}"),
    ];
    assert_each_is_refused(&packets, "thread");
}

#[test]
fn a_trace_of_an_unknown_thread() {
    assert_goes_on_after(|client| {
        let tids = [client.pid(), UNKNOWN_TID];
        assert_names(client.try_start_trace(Some(&tids), 4096), "thread");
        assert_eq!(client.traced_threads(), []);
    });
}

#[test]
fn a_bad_trace_size() {
    assert_goes_on_after(|client| {
        let tid = client.pid();
        for size in [0, 2048, 5000, 3 * 4096] {
            assert_names(client.try_start_trace(Some(&[tid]), size), "power of 2");
            assert_names(client.try_start_trace(None, size), "power of 2");
        }
        client.trace_thread(tid, 4096);
    });
}

#[test]
fn an_unknown_packet_gets_the_empty_reply() {
    assert_goes_on_after(|client| assert_eq!(client.request("qNoSuchPacket"), ""));
}

#[test]
fn a_bad_checksum_without_acknowledgements_is_ignored() {
    assert_goes_on_after(|client| {
        client.send_raw(b"$qC#01");
        assert!(client.receive().unwrap().starts_with(b"QC"));
    });
}

#[test]
fn a_bad_checksum_with_acknowledgements_asks_for_the_packet_again() {
    let server = Server::launch(&Program::new("shapes.c"), None);
    let mut client = Client::connect(server.address);
    client.send_raw(b"$qC#01");
    assert_eq!(client.receive_byte(), b'-');
    assert!(client.request("qC").starts_with("QC"));
    client.run_to_success();
}

#[test]
fn noise_between_packets_is_ignored() {
    assert_goes_on_after(|client| {
        client.send_raw(&[b"\r\n\xff noise", &frame("qC")[..]].concat());
        assert!(client.receive().unwrap().starts_with(b"QC"));
    });
}
