//! The `trace` commands.

use crate::session::{Outcome, Session};

pub const HELP: &str = "trace    Say which engine traces this process\n";

impl Session<'_> {
    pub(super) fn trace_command(&mut self, _arguments: &str) -> Outcome<String> {
        let (tracer, target) = self.tracer(self.pid()?)?;
        Ok(tracer.describe_engine(target)? + "\n")
    }
}
