//! Runs tracestub and the other readers of its recordings.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::{env, fs};

use crate::support::{Process, Server};

pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn success(self) -> Self {
        assert!(self.status.success(), "{}:\n{}", self.status, self.stderr);
        self
    }

    /// Checks that one line of the standard error has all of these.
    #[track_caller]
    pub fn expect_message(&self, fragments: &[&str]) {
        let has_all = |line: &str| fragments.iter().all(|fragment| line.contains(fragment));
        let stderr = &self.stderr;
        assert!(
            stderr.lines().any(has_all),
            "no {fragments:?} in:\n{stderr}"
        );
    }
}

pub fn tracestub(args: &[&str]) -> Command {
    let mut command = Server::invocation(args).command();
    command.envs(env::vars_os().filter(|(name, _)| name == "PATH"));
    command
}

/// Runs a command to its end with this input.
pub fn run_with(command: &Command, input: &str) -> Outcome {
    // The shell sends standard error to a file, since `Process` only shows it.
    let mut errors = tempfile::NamedTempFile::new().unwrap();
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", r#"exec "$@" 2>"$0""#]).arg(errors.path());
    shell.arg(command.get_program()).args(command.get_args());
    shell
        .env_clear()
        .envs(env::vars_os().filter(|(name, _)| name == "PATH"));
    shell.envs(
        command
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    shell.current_dir(command.get_current_dir().unwrap_or(Path::new(".")));
    let mut process = Process::spawn(&mut shell);
    if !input.is_empty() {
        process.write(input.as_bytes());
    }
    process.close_stdin();
    let (status, stdout) = process.finish();
    let mut stderr = String::new();
    errors.read_to_string(&mut stderr).unwrap();
    Outcome {
        status,
        stdout: String::from_utf8_lossy(&stdout).into_owned(),
        stderr,
    }
}

pub fn run(command: &Command) -> Outcome {
    run_with(command, "")
}

/// A program that scripts/lib/recording-tools.sh has put into the cache.
fn cached(name: &str) -> Command {
    let home = || Path::new(&env::var_os("HOME").unwrap()).join(".cache");
    let cache = env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from);
    let path = cache.join("tracestub-suites").join(name);
    assert!(
        path.exists(),
        "{path:?} is missing; run scripts/lib/recording-tools.sh"
    );
    Command::new(path)
}

pub enum Lldb {
    /// The build that `LLDB_WITHOUT_PT` names, such as conda-forge's; or else 22 with its decoder off.
    WithoutDecoder,
    /// Version 22. Older ones crash in `trace load`.
    WithDecoder,
}

impl Lldb {
    /// What the commands printed. They run even after a crash, and none may fail.
    pub fn run(self, commands: &[impl AsRef<str>]) -> String {
        let mut lldb = cached("lldb-22/lldb");
        match (self, env::var_os("LLDB_WITHOUT_PT")) {
            (Self::WithDecoder, _) => {}
            (Self::WithoutDecoder, Some(other)) => lldb = Command::new(other),
            (Self::WithoutDecoder, None) => _ = lldb.args(["-O", "plugin disable trace"]),
        }
        let script = tempfile::NamedTempFile::new().unwrap();
        let lines: Vec<&str> = commands.iter().map(AsRef::as_ref).collect();
        fs::write(&script, lines.join("\n")).unwrap();
        lldb.args(["--batch", "--no-lldbinit", "--no-use-colors", "-o"]);
        lldb.arg(format!(
            "command source -e true -c false {:?}",
            script.path()
        ));
        let outcome = run(&lldb).success();
        assert!(!outcome.stderr.contains("error:"), "{}", outcome.stderr);
        outcome.stdout
    }
}

/// A call, as a timeline shows it.
#[derive(Debug, serde::Deserialize)]
pub struct Slice {
    pub tid: u64,
    pub thread: String,
    pub name: String,
    pub depth: usize,
    pub start: u64,
    pub end: u64,
}

/// Reads a timeline with Perfetto's own schema. The slices are in the order of their starts.
pub fn read_timeline(path: &Path) -> Vec<Slice> {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/recordings/read_timeline.py");
    let outcome = run(cached("perfetto/bin/python").arg(script).arg(path)).success();
    serde_json::from_str(&outcome.stdout).unwrap()
}
