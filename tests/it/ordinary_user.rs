//! Debugging, tracing, attaching and recording need no privilege.

use std::fs;
use std::os::unix::{fs::PermissionsExt, process::CommandExt};
use std::path::Path;
use std::process::Command;

use nix::{sys::signal::Signal, unistd::geteuid};
use tempfile::TempDir;

use crate::support::{Engine, Invocation, Process, Program, Server, assert_contains, transcript};

const NOBODY: u32 = 65_534;

/// A folder with the server and a program, since the user may have no way into the build directory.
struct Home(TempDir);

impl Home {
    fn with(program: &Program) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(&folder, PermissionsExt::from_mode(0o777)).unwrap();
        // Were they written here, another test's new child could hold them open, and exec would fail.
        let install = |from: &Path, name| {
            Process::spawn(
                Command::new("install")
                    .arg(from)
                    .arg(folder.path().join(name)),
            )
            .output()
        };
        install(&Server::invocation(&[]).path, "tracestub");
        install(&program.path, "app");
        Self(folder)
    }

    fn command(&self, name: &str, args: &[&str]) -> Command {
        let mut command = Invocation::new(self.0.path().join(name), args).command();
        command.current_dir(&self.0);
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn server(&self, engine: Engine, args: &[&str]) -> Server {
        let args = [&["--trace-engine", engine.name(), ":0"], args].concat();
        let server = Server::listening(Process::spawn(&mut self.command("tracestub", &args)));
        let process = procfs::process::Process::new(server.process.pid() as i32).unwrap();
        assert_eq!(process.status().unwrap().capeff, 0);
        server
    }
}

#[test]
fn launches_and_traces() {
    let program = Program::new("shapes.c");
    let home = Home::with(&program);
    for engine in Engine::under_test() {
        let server = home.server(engine, &["./app"]);
        let mut client = server.connect();
        let tid = client.run_to(program.symbol("main"));
        client.trace_thread(tid, 4096);
        client.run_to(program.symbol("footprint"));
        assert_eq!(client.history(tid)[0], program.symbol("main"));
        client.run_to_success();
    }
}

#[test]
fn a_program_that_is_not_dumpable_is_traced_through_its_signals() {
    let home = Home::with(&Program::new("timer_storm.c"));
    let server = home.server(Engine::Translate, &["./app", "not dumpable"]);
    let mut client = server.connect();
    client.pass_signals(&[Signal::SIGALRM]);
    client.trace_process(4096);
    client.run_to_success();
}

#[test]
fn attaches_traces_and_detaches() {
    let home = Home::with(&Program::new("spinner.c"));
    let mut target = Process::spawn(&mut home.command("app", &[]));
    target.expect_spinning();
    let server = home.server(Engine::fast(), &["--attach", &target.pid().to_string()]);
    let mut client = server.connect();
    client.trace_process(4096);
    client.run_during(|| target.expect_spinning());
    let spinning = *client.threads().last().unwrap();
    assert!(!client.history(spinning).is_empty());
    client.expect_ok("D");
    target.close_stdin();
    target.output();
}

#[test]
fn records_and_reports() {
    let home = Home::with(&Program::new("shapes.c"));
    let tracestub = |args: &[&str]| transcript(home.command("tracestub", args));
    tracestub(&["record", "-o", "threads", "./app"]);
    // Only the hardware needs privileges to trace per CPU.
    tracestub(&[
        "record",
        "-o",
        "cpus",
        "--per-cpu",
        "--trace-engine=translate",
        "./app",
    ]);
    for recording in ["threads", "cpus"] {
        let report = tracestub(&["report", recording, "--calls=200"]);
        assert_contains(&report, &["footprint", " 0 gaps"]);
    }
}
