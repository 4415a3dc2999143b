//! Stop replies.

use nix::sys::signal::Signal;

use super::{hex_number, thread_id};

#[derive(Debug, PartialEq)]
pub enum Stop {
    /// `signal` is `None` for a thread that only stopped because another did.
    Thread {
        tid: u64,
        signal: Option<Signal>,
        reason: Option<String>,
    },
    Exited(u64),
    Killed(Signal),
}

impl Stop {
    pub fn parse(reply: &str) -> Self {
        assert!(reply.len() >= 3, "{reply:?} is no stop reply");
        let number = || hex_number(&reply[1..3]);
        let signal = || Signal::try_from(number() as i32).ok();
        let field = |key| {
            reply[3..]
                .split(';')
                .find_map(|pair| pair.strip_prefix(key))
        };
        match &reply[..1] {
            "T" => Self::Thread {
                tid: thread_id(field("thread:").expect("a stop reply names its thread")),
                signal: signal(),
                reason: field("reason:").map(str::to_owned),
            },
            "W" => Self::Exited(number()),
            "X" => Self::Killed(signal().unwrap()),
            _ => panic!("{reply:?} is no stop reply"),
        }
    }

    pub fn has_reason(&self, expected: &str) -> bool {
        matches!(self, Self::Thread { reason: Some(reason), .. } if reason == expected)
    }

    /// The thread that stopped, which must have done so with this signal.
    #[track_caller]
    pub fn expect_signal(&self, expected: Signal) -> u64 {
        match *self {
            Self::Thread { tid, signal, .. } if signal == Some(expected) => tid,
            _ => panic!("expected a stop with {expected}, got {self:?}"),
        }
    }

    /// The thread that stopped, which must have done so with SIGTRAP and for this reason.
    #[track_caller]
    pub fn expect_trap(&self, reason: &str) -> u64 {
        assert!(
            self.has_reason(reason),
            "expected the reason {reason}, got {self:?}"
        );
        self.expect_signal(Signal::SIGTRAP)
    }
}
