//! The addresses of thread-local variables, and the symbols that finding them takes.

use std::collections::HashMap;

use crate::{
    process::{Pid, TlsFields},
    protocol::{Reply, ThreadId},
    session::{Outcome, Session},
};

#[derive(Default)]
pub struct ThreadLocals {
    fields: HashMap<Pid, TlsFields>,
    /// The first of the two answers.
    module_id: Option<u64>,
}

impl Session<'_> {
    /// GDB offers to look symbols up whenever it has loaded some, which includes after an exec.
    pub(in crate::session) fn take_symbol(&mut self, value: Option<u64>, name: &[u8]) -> Outcome {
        let ask = |name| Ok(Reply::of_hex(name).after("qSymbol:"));
        let Ok(pid) = self.pid() else {
            return Ok(Reply::ok());
        };
        let known = &mut self.thread_locals;
        match (str::from_utf8(name), value, known.module_id.take()) {
            (Ok(""), ..) => return ask(TlsFields::MODULE_ID),
            (Ok(TlsFields::MODULE_ID), Some(_), _) => {
                known.module_id = value;
                // If that has not moved, neither has the other.
                if known.fields.get(&pid).map(|it| it.module_id) != value {
                    return ask(TlsFields::STATIC_OFFSET);
                }
            }
            (Ok(TlsFields::STATIC_OFFSET), Some(static_offset), Some(module_id)) => {
                (known.fields).retain(|&other, _| self.debugger.process(other).is_ok());
                let fields = TlsFields {
                    module_id,
                    static_offset,
                };
                known.fields.insert(pid, fields);
            }
            _ => _ = known.fields.remove(&pid),
        }
        Ok(Reply::ok())
    }

    /// A child has its parent's symbols, and GDB does not offer them again.
    pub(super) fn inherit_symbols(&mut self, parent: Pid, child: Pid) {
        if let Some(&fields) = self.thread_locals.fields.get(&parent) {
            self.thread_locals.fields.insert(child, fields);
        }
    }

    pub(in crate::session) fn thread_local(
        &self,
        id: ThreadId,
        offset: u64,
        link_map: u64,
    ) -> Outcome {
        let (target, thread) = self.thread(Some(id))?;
        let fields = self.thread_locals.fields.get(&target.pid()).copied();
        let block = target.tls_block(thread.tid(), link_map, fields)?;
        Ok(Reply::of(format_args!("{:x}", block.wrapping_add(offset))))
    }
}
