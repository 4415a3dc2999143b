use std::io;

use nix::errno::Errno;

use super::{Pid, Tid};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("thread {0} has ended")]
    Gone(Tid),
    #[error("there is no thread {0} (0x{0:x}) in the process")]
    UnknownThread(Tid),
    #[error("process {0} is not being debugged")]
    UnknownProcess(Pid),
    #[error("thread {0} is running; stop it first")]
    Running(Tid),
    #[error("cannot {action} memory at {address:#x}: the address is not mapped for that")]
    Memory { action: &'static str, address: u64 },
    #[error("cannot {action}: {source}")]
    System {
        action: &'static str,
        source: io::Error,
    },
    #[error("cannot launch '{program}': {cause}")]
    Launch { program: String, cause: String },
    #[error("cannot attach to process {pid}: {cause}")]
    Attach { pid: Pid, cause: String },
    /// A request that cannot be met, with the reason in words.
    #[error("{0}")]
    Refused(String),
}

impl Error {
    /// For `map_err`: names what was being attempted.
    pub fn during<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |source| Self::System {
            action,
            source: source.into(),
        }
    }

    /// Requests go only to stopped tracees, so ESRCH can only mean that the thread was killed.
    pub(super) fn of_ptrace(tid: Tid, action: &'static str, errno: Errno) -> Self {
        match errno {
            Errno::ESRCH => Self::Gone(tid),
            _ => Self::during(action)(errno),
        }
    }
}
