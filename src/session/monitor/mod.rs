//! Commands that the user types for the server.

mod trace;

use super::{Outcome, Session};
use crate::protocol::{Failure, Reply, packets::Monitor};

/// Of each output packet. GDB's buffer takes at least this much.
const OUTPUT_CHUNK: usize = 4096;

impl Session<'_> {
    pub(super) fn handle_monitor(&mut self, Monitor(line): Monitor) -> Outcome {
        let line = String::from_utf8_lossy(&line);
        let (name, rest) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
        let outcome = match name {
            "" | "help" => Ok(trace::HELP.into()),
            "trace" => self.trace_command(rest.trim()),
            _ => Err(Failure::new(format!(
                "there is no command {name:?}; try help"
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
}
