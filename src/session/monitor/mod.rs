//! Commands that the user types for the server.

mod logs;
mod trace;

pub use self::logs::LOG_SWITCHES;
use super::{Outcome, Session, selection::no_process};
use crate::protocol::{Failure, Reply, packets::Monitor};

/// Of each output packet. GDB's buffer takes at least this much.
const OUTPUT_CHUNK: usize = 4096;

const HELP: &str = "\
The following monitor commands are supported:
exit                           End the server, and the programs that it started
";

impl Session<'_> {
    pub(super) fn handle_monitor(&mut self, Monitor(line): Monitor) -> Outcome {
        let line = String::from_utf8_lossy(&line);
        let (name, rest) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
        let outcome = match name {
            // LLDB sends this when the user names no command.
            "" if !self.is_gdb() => Ok([HELP, logs::HELP, trace::HELP].concat()),
            "help" => Ok([HELP, logs::HELP, trace::HELP].concat()),
            "exit" => {
                self.standing.is_dismissed = true;
                Ok(String::new())
            }
            "set" => logs::set(rest.trim()),
            "trace" if self.is_gdb() => self.trace_command_for_gdb(rest.trim()),
            "trace" => self.trace_command(rest.trim()),
            _ => Err(Failure::new(format!(
                "Unknown monitor command {name:?}; try help"
            ))),
        };
        // Clients show output, but not the text of an error.
        let text = match &outcome {
            Ok(text) => text,
            Err(failure) => &format!("{}\n", failure.message),
        };
        for chunk in text.as_bytes().chunks(OUTPUT_CHUNK) {
            let mut output = Reply::of("O");
            output.hex(chunk);
            self.link.send(&output);
        }
        outcome.map(|_| Reply::ok())
    }

    fn trace_command_for_gdb(&mut self, line: &str) -> Outcome<String> {
        let (pid, tid) = self.selection.access.ok_or_else(no_process)?;
        self.while_paused(pid, |session| {
            if let Some(tid) = tid {
                session.process()?.set_current_thread(tid);
            }
            session.trace_command(line)
        })
    }
}
