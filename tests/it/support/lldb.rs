//! Runs the real LLDB in batch mode.

use std::env;
use std::path::Path;
use std::process::Command;

use super::{Invocation, Process, Server, hex_number};

const PROMPT: &str = "(lldb) ";

/// What LLDB printed in a session in which every command succeeded.
pub struct Lldb {
    transcript: String,
}

impl Lldb {
    /// Connects with `gdb-remote` and runs the commands. `LLDB` can name another binary.
    pub fn run(server: &Server, program: &Invocation, commands: &[impl AsRef<str>]) -> Self {
        let mut lldb = Command::new(env::var("LLDB").as_deref().unwrap_or("lldb-19"));
        lldb.arg(&program.path);
        lldb.arg("-o").arg(format!("gdb-remote {}", server.address));
        Self::batch(lldb, commands)
    }

    /// Loads a saved trace and runs the commands. This takes LLDB 22, since 19 crashes on it.
    pub fn load_trace(description: &Path, commands: &[impl AsRef<str>]) -> Self {
        let fetch = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/fetch-lldb-22");
        let binary = String::from_utf8(Process::spawn(&mut Command::new(fetch)).output()).unwrap();
        let mut lldb = Command::new(binary.trim_end());
        lldb.arg("-o")
            .arg(format!("trace load {}", description.display()));
        Self::batch(lldb, commands)
    }

    fn batch(mut lldb: Command, commands: &[impl AsRef<str>]) -> Self {
        // LLDB would otherwise ask the distribution's symbol server about every library.
        lldb.env_remove("DEBUGINFOD_URLS");
        lldb.args(["--batch", "--no-lldbinit", "--no-use-colors"]);
        for command in commands {
            lldb.arg("-o").arg(command.as_ref());
        }
        let mut lldb = Process::spawn(&mut lldb);
        // After an unexpected signal, LLDB drops the remaining commands and waits for input.
        lldb.close_stdin();
        let transcript = String::from_utf8_lossy(&lldb.output()).into_owned();
        Self { transcript }
    }

    /// The command for a breakpoint on the very first instruction of a function.
    pub fn break_at(function: &str) -> String {
        format!("breakpoint set --skip-prologue false --name {function}")
    }

    /// What each run of a command printed.
    pub fn replies(&self, command: &str) -> Vec<&str> {
        let sections = self.transcript.split(PROMPT);
        sections
            .filter_map(|section| section.strip_prefix(command)?.strip_prefix('\n'))
            .collect()
    }

    /// What the last run of a command printed.
    #[track_caller]
    pub fn reply(&self, command: &str) -> &str {
        let reply = self.replies(command).pop();
        reply.unwrap_or_else(|| panic!("`{command}` did not run:\n{}", self.transcript))
    }

    /// Checks that the last run of a command printed these fragments, in this order.
    #[track_caller]
    pub fn expect(&self, command: &str, fragments: &[&str]) {
        expect_in_order(self.reply(command), fragments);
    }

    /// As `expect`, for the whole session. LLDB prints a stop when it notices it, which can be
    /// after it has echoed the next command.
    #[track_caller]
    pub fn expect_events(&self, fragments: &[&str]) {
        expect_in_order(&self.transcript, fragments);
    }

    /// The instructions that a `thread trace dump instructions --raw` listed, with no error
    /// among them.
    #[track_caller]
    pub fn instructions(&self, command: &str) -> Vec<TracedInstruction> {
        let lines = self.reply(command).lines();
        lines
            .inspect(|line| assert!(!line.contains("(error)"), "`{command}` shows {line}"))
            .filter_map(TracedInstruction::parse)
            .collect()
    }

    #[track_caller]
    pub fn history(&self, command: &str) -> Vec<u64> {
        self.instructions(command)
            .iter()
            .map(|instruction| instruction.address)
            .collect()
    }
}

pub struct TracedInstruction {
    pub address: u64,
    pub nanoseconds: Option<f64>,
}

impl TracedInstruction {
    /// Reads `7: 0x0000000000401000` or `7: [1234.000 ns] 0x0000000000401000`.
    fn parse(line: &str) -> Option<Self> {
        let (id, item) = line.trim().split_once(": ")?;
        id.parse::<u64>().ok()?;
        let (time, address) = item.split_once("] ").unwrap_or(("", item));
        let time = time
            .strip_prefix('[')
            .and_then(|time| time.strip_suffix(" ns"));
        Some(Self {
            address: hex_number(address.strip_prefix("0x")?),
            nanoseconds: time.map(|time| time.parse().unwrap()),
        })
    }
}

#[track_caller]
fn expect_in_order(text: &str, fragments: &[&str]) {
    let mut rest = text;
    for fragment in fragments {
        let Some((_, after)) = rest.split_once(fragment) else {
            panic!("{fragment:?} is missing or out of order in:\n{text}");
        };
        rest = after;
    }
}
