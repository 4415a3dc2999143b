use super::{Outcome, Session, stop_reply::describe_thread};
use crate::protocol::{Id, Reply, packets::Threads};

impl Session<'_> {
    pub(super) fn handle_threads(&mut self, request: Threads) -> Outcome {
        match request {
            Threads::SelectForAccess(id) => {
                self.selection.access = Some(self.resolve(id, self.selection.access)?);
            }
            Threads::SelectForResume(id) if id.process == Some(Id::All) => {
                self.selection.resume = None
            }
            Threads::SelectForResume(id) => {
                self.selection.resume = Some(self.resolve(id, self.selection.access)?);
            }
            Threads::IsAlive(id) => {
                let found = self.resolve(id, self.selection.access);
                found.map_err(|failure| failure.with_code(0x02))?;
            }
            Threads::Current => {
                let (target, thread) = self.thread(None)?;
                let id = self.wire_id(target.pid(), thread.tid());
                return Ok(Reply::of(format_args!("QC{id}")));
            }
            Threads::List => return Ok(self.list_threads()),
            Threads::ListMore => return Ok(Reply::of("l")),
            Threads::StopInfo(id) => {
                let (target, thread) = self.thread(Some(id))?;
                return Ok(self.stop_reply(target, thread));
            }
            Threads::DescribeAll => {
                let target = self.target()?;
                let threads = target
                    .threads()
                    .map(|thread| describe_thread(target, thread));
                return Ok(Reply::of_json(&threads.collect()));
            }
        }
        Ok(Reply::ok())
    }

    fn list_threads(&self) -> Reply {
        let mut reply = Reply::default();
        for process in self.debugger.processes() {
            for thread in process.target().threads() {
                let separator = if reply.payload().is_empty() { "m" } else { "," };
                reply
                    .text(separator)
                    .text(self.wire_id(process.pid(), thread.tid()));
            }
        }
        match reply.payload() {
            [] => Reply::of("l"),
            _ => reply,
        }
    }
}
