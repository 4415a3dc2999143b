//! Language runtimes and tools print the same when they are traced from start to exit.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use super::{resume_past_exec, translated};
use crate::support::{Invocation, Process, Stop};

fn source(name: &str) -> String {
    format!(
        "{}/tests/programs/runtimes/{name}",
        env!("CARGO_MANIFEST_DIR")
    )
}

fn installed(name: &str, arguments: &[&str]) -> Invocation {
    let directories = env::var("PATH").unwrap();
    let directories = [PathBuf::from("/usr/bin")]
        .into_iter()
        .chain(env::split_paths(&directories));
    let mut paths = directories.map(|directory| directory.join(name));
    let path = paths.find(|path| path.exists());
    Invocation::new(
        path.unwrap_or_else(|| panic!("{name} is not installed")),
        arguments,
    )
}

fn traced_output(program: &Invocation) -> String {
    let (mut server, mut client) = translated(&[], program);
    let end = resume_past_exec(&mut client);
    drop(client);
    let output = String::from_utf8_lossy(&server.process.output()).into_owned();
    assert_eq!(end, Stop::Exited(0), "after:\n{output}");
    output
}

fn native_output(program: &Invocation) -> String {
    String::from_utf8_lossy(&program.spawn().output()).into_owned()
}

fn assert_native_output(program: &Invocation) {
    let native = native_output(program);
    assert!(!native.is_empty());
    assert!(traced_output(program) == native, "the output differs");
}

/// `build` is run in an empty folder, which `run` is then given.
fn assert_native_output_of_built(build: &[&str], run: impl Fn(&Path) -> Invocation) {
    let folder = tempfile::tempdir().unwrap();
    let mut compiler = Command::new(build[0]);
    compiler.args(&build[1..]).current_dir(&folder);
    compiler.env("GOCACHE", Path::new(env!("CARGO_TARGET_TMPDIR")).join("go"));
    Process::spawn(&mut compiler).output();
    assert_native_output(&run(folder.path()));
}

#[test]
fn node() {
    // The distribution's is old, and the one on the PATH may be a version manager's script.
    let path = native_output(&Invocation::new("node", &["--print", "process.execPath"]));
    assert_native_output(&Invocation::new(path.trim_end(), &[&source("hot.js")]));
}

#[test]
fn java() {
    assert_native_output_of_built(&["javac", "-d", ".", &source("Hot.java")], |folder| {
        installed("java", &["-cp", folder.to_str().unwrap(), "Hot"])
    });
}

#[test]
fn go() {
    assert_native_output_of_built(&["go", "build", &source("busy.go")], |folder| {
        Invocation::new(folder.join("busy"), &[])
    });
}

#[test]
fn rust() {
    let build = ["rustc", "--edition=2024", "-O", &source("workers.rs")];
    assert_native_output_of_built(&build, |folder| {
        Invocation::new(folder.join("workers"), &[])
    });
}

#[test]
fn gcc() {
    let find = ["-print-prog-name=cc1plus"];
    let compiler = String::from_utf8(installed("g++", &find).spawn().output()).unwrap();
    let build = ["g++", "-E", "-o", "unit.ii", &source("patterns.cpp")];
    assert_native_output_of_built(&build, |folder| {
        let unit = folder.join("unit.ii");
        let arguments = [
            "-quiet",
            "-O1",
            "-fpreprocessed",
            unit.to_str().unwrap(),
            "-o",
            "-",
        ];
        Invocation::new(compiler.trim(), &arguments)
    });
}

#[test]
fn shell_pipeline() {
    let script =
        "for n in 3 5 7; do seq 20000 | grep $n | sort -r | { read a; wc -l; echo $a; }; done";
    assert_native_output(&installed("bash", &["-c", script]));
}

#[test]
fn cpython_tests_of_threads_signals_and_subprocesses() {
    let cases = [
        "test.test_thread",
        "test.test_threadsignals",
        "test.test_signal.PosixTests",
        "test.test_signal.RaiseSignalTest",
        "test.test_subprocess.RunFuncTestCase.test_check_output_input_arg",
        "test.test_subprocess.POSIXProcessTestCase.test_preexec",
        "test.test_subprocess.POSIXProcessTestCase.test_send_signal",
    ];
    let script = "import sys, test.support, unittest; test.support.verbose = 0; unittest.main(None, testRunner=unittest.TextTestRunner(sys.stdout))";
    let arguments = [&["-I", "-c", script][..], &cases].concat();
    let output = traced_output(&installed("python3", &arguments));
    assert!(output.contains("\nOK"), "{output}");
}
