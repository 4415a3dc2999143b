use nom::{
    Parser,
    character::complete::{char, space0},
    combinator::opt,
    multi::separated_list1,
    sequence::preceded,
};

use super::Packet;
use crate::protocol::syntax::{Parsed, hex_bytes, number};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Candidates {
    Existing,
    Future,
    Either,
}

/// Getting a process, and parting with it.
#[derive(Clone, Debug)]
pub enum Lifecycle {
    /// Answered with `OK`.
    Launch(Vec<Vec<u8>>),
    /// Answered with the first stop.
    Run(Vec<Vec<u8>>),
    LaunchSucceeded,
    Attach(i32),
    AttachByName(Vec<u8>, Candidates),
    CanAttachOrWait,
    CanDetachStopped,
    /// With no process named, from all.
    Detach { pid: Option<i32>, leave_stopped: bool },
    KillAll,
    Kill(i32),
    /// The server is to stay when it has no process.
    Extended,
    Restart,
    WasAttached(Option<i32>),
}

/// `LENGTH,INDEX,HEX,...`. Clients disagree on the radix of the two numbers, and neither is needed.
fn arguments(input: &[u8]) -> Parsed<'_, Vec<Vec<u8>>> {
    let count = || (number::<u64>, char(','));
    let argument = preceded((space0, count(), count()), hex_bytes);
    separated_list1(char(','), argument).parse(input)
}

fn detach(input: &[u8]) -> Parsed<'_, Lifecycle> {
    (opt(char('1')), opt(preceded(char(';'), number)))
        .map(|(stopped, pid)| Lifecycle::Detach { pid, leave_stopped: stopped.is_some() })
        .parse(input)
}

fn by_name<'a>(candidates: Candidates) -> impl Fn(&'a [u8]) -> Parsed<'a, Lifecycle> {
    move |input| hex_bytes.map(|name| Lifecycle::AttachByName(name, candidates)).parse(input)
}

impl Lifecycle {
    pub(super) const PACKETS: &[Packet] = &[
        with!("A", arguments.map(Self::Launch)),
        with!("vRun;", separated_list1(char(';'), hex_bytes).map(Self::Run)),
        bare!("qLaunchSuccess", Self::LaunchSucceeded),
        with!("vAttach;", number.map(Self::Attach)),
        with!("vAttachName;", by_name(Candidates::Existing)),
        with!("vAttachWait;", by_name(Candidates::Future)),
        with!("vAttachOrWait;", by_name(Candidates::Either)),
        bare!("qVAttachOrWaitSupported", Self::CanAttachOrWait),
        bare!("qSupportsDetachAndStayStopped:", Self::CanDetachStopped),
        with!("D", detach),
        bare!("k", Self::KillAll),
        with!("vKill;", number.map(Self::Kill)),
        bare!("!", Self::Extended),
        with!("R", number::<u8>.map(|_| Self::Restart)),
        bare!("qAttached", Self::WasAttached(None)),
        with!("qAttached:", number.map(Some).map(Self::WasAttached)),
    ];
}
