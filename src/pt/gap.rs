/// A place where history is lost or cannot be decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    /// In bytes from the start of the trace.
    pub offset: usize,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("history was lost: a buffer overflowed, or the code was changed after it ran")]
    Overflow,
    #[error("the trace is cut off")]
    CutOff,
    #[error("the trace has no synchronisation point (PSB)")]
    NoSync,
    #[error("byte {0:#04x} starts no known packet")]
    UnknownPacket(u8),
    #[error("a packet lacks the address that decoding needs")]
    NoAddress,
    #[error("a branch is recorded while tracing is off")]
    NotEnabled,
    #[error("tracing starts again without having stopped")]
    NotDisabled,
    #[error("no module holds the code at {0:#x}")]
    NoCode(u64),
    #[error("the bytes at {0:#x} are no instruction")]
    BadInstruction(u64),
    #[error("the trace does not fit the branch at {0:#x}")]
    Mismatch(u64),
    #[error("the return at {0:#x} is recorded as matching a call, but there was none")]
    NoCall(u64),
    #[error("the code at {0:#x} loops without ever reaching the next packet")]
    EndlessLoop(u64),
    #[error("a context switch leaves it unknown what the thread ran here")]
    Unattributed,
}
