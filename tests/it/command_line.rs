//! Starting and ending the server.

use std::net::Ipv4Addr;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::{Engine, Invocation, Process, Program, Server, Stop};

fn assert_runs_with_argument(server_args: &[&str]) {
    let program = Program::new("exit_status.c").arg(Signal::SIGUSR1 as i32);
    let server = Server::launch_with(server_args, &program);
    let mut client = server.connect();
    client.pass_signals(&[Signal::SIGUSR1]);
    assert_eq!(client.resume(), Stop::Exited(Signal::SIGUSR1 as u64));
}

#[test]
fn the_everyday_form_needs_no_separator() {
    assert_runs_with_argument(&["127.0.0.1:0"]);
}

#[test]
fn lldb_servers_form_works() {
    assert_runs_with_argument(&["gdbserver", "127.0.0.1:0", "--"]);
}

#[test]
fn without_a_host_it_listens_on_loopback_only() {
    let server = Server::launch(&Program::new("shapes.c"), None);
    assert_eq!(server.address.ip(), Ipv4Addr::LOCALHOST);

    // The kernel's tables say what is bound, whatever the server claims.
    let ipv6 = procfs::net::tcp6().unwrap_or_default();
    let sockets = procfs::net::tcp().unwrap().into_iter().chain(ipv6);
    let listening = sockets.filter(|socket| socket.state == procfs::net::TcpState::Listen);
    let bound: Vec<_> = (listening.map(|socket| socket.local_address))
        .filter(|address| address.port() == server.address.port())
        .collect();
    assert!(bound.contains(&server.address), "{bound:?}");
    assert!(
        bound.iter().all(|address| address.ip().is_loopback()),
        "{bound:?}"
    );
}

#[test]
fn it_prints_the_line_to_paste_into_lldb() {
    let server = Server::launch(&Program::new("shapes.c"), None);
    let line = server.process.stderr.next_line();
    assert!(
        line.contains(&format!("gdb-remote {}", server.address)),
        "{line}"
    );
}

#[test]
fn the_program_inherits_the_environment_and_output() {
    let mut command = Server::invocation(&[":0", "/usr/bin/env"]).command();
    let mut server = Server::listening(Process::spawn(command.env_clear().env("COLOUR", "teal")));
    server.connect().run_to_success();
    assert_eq!(server.process.output(), b"COLOUR=teal\n");
}

#[test]
fn the_program_inherits_the_input() {
    let mut server = Server::launch(&Invocation::new("/bin/cat", &["-n"]), None);
    server.process.write(b"line\n");
    server.process.close_stdin();
    server.connect().run_to_success();
    assert_eq!(server.process.output(), b"     1\tline\n");
}

#[test]
fn a_disconnect_ends_the_server_and_a_launched_program() {
    let mut server = Server::launch(&Program::new("spinner.c"), None);
    let mut client = server.connect();
    client.run_during(|| server.process.expect_spinning());
    drop(client);
    // The program shares this pipe, and would hold it open for as long as it lived.
    assert_eq!(server.process.output(), b"");
}

#[test]
fn the_trace_description_names_the_engine() {
    for engine in Engine::under_test() {
        let by_flag = Server::launch(&Invocation::new("/bin/true", &[]), engine);
        let mut command = Server::invocation(&["gdbserver", ":0", "--", "/bin/true"]).command();
        command.env("TRACESTUB_TRACE_ENGINE", engine.name());
        let by_variable = Server::listening(Process::spawn(&mut command));

        for server in [by_flag, by_variable] {
            let mut client = server.connect();
            assert_eq!(client.request("jTraceSupportedType"), "1");
            let reply: Value =
                serde_json::from_str(&client.request("jLLDBTraceSupported")).unwrap();
            assert_eq!(reply["name"], "intel-pt");
            assert!(
                reply["description"]
                    .as_str()
                    .unwrap()
                    .contains(engine.name()),
                "{reply}"
            );
        }
    }
}
