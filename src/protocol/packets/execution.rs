use nom::{
    Parser,
    branch::alt,
    character::complete::{char, space0},
    combinator::{opt, value},
    multi::{many0, separated_list0, separated_list1},
    sequence::{delimited, preceded, terminated},
};

use super::Packet;
use crate::protocol::{
    ThreadId,
    syntax::{Parsed, flag, hex_bytes, number, signal, span, thread_id},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    /// With the signal to deliver.
    Continue(Option<i32>),
    Step(Option<i32>),
    /// From the first address up to the second.
    StepWithin(u64, u64),
    Stop,
}

/// Running and stopping.
#[derive(Clone, Debug)]
pub enum Execution {
    /// For the thread chosen with `Hc`.
    Resume(Verb),
    /// Each thread does the first that names it. One without a thread names all.
    ResumeEach(Vec<(Verb, Option<ThreadId>)>),
    SupportedVerbs,
    Interrupt,
    StopReason,
    NextStop,
    NextOutput,
    PassSignals(Vec<i32>),
    /// Those that a thread which stopped for one gets when it is detached.
    ProgramSignals(Vec<i32>),
    /// With the numbers of the calls; an empty list means all.
    CatchSyscalls(Option<Vec<u32>>),
    ThreadEvents(bool),
    Input(Vec<u8>),
}

fn action(input: &[u8]) -> Parsed<'_, (Verb, Option<ThreadId>)> {
    let verb = alt((
        value(Verb::Continue(None), char('c')),
        value(Verb::Step(None), char('s')),
        value(Verb::Stop, char('t')),
        preceded(char('C'), signal).map(Verb::Continue),
        preceded(char('S'), signal).map(Verb::Step),
        preceded(char('r'), span).map(|(start, end)| Verb::StepWithin(start, end)),
    ));
    (verb, opt(preceded(char(':'), thread_id))).parse(input)
}

fn signals(input: &[u8]) -> Parsed<'_, Vec<i32>> {
    let spaced = delimited(space0, signal, space0);
    terminated(separated_list0(char(';'), spaced), (opt(char(';')), space0))
        .map(|signals| signals.into_iter().flatten().collect())
        .parse(input)
}

impl Execution {
    pub(super) const PACKETS: &[Packet] = &[
        bare!("c", Self::Resume(Verb::Continue(None))),
        bare!("s", Self::Resume(Verb::Step(None))),
        with!("C", signal.map(Verb::Continue).map(Self::Resume)),
        with!("S", signal.map(Verb::Step).map(Self::Resume)),
        with!("vCont;", separated_list1(char(';'), action).map(Self::ResumeEach)),
        bare!("vCont?", Self::SupportedVerbs),
        bare!("vCtrlC", Self::Interrupt),
        bare!("?", Self::StopReason),
        bare!("vStopped", Self::NextStop),
        bare!("vStdio", Self::NextOutput),
        with!("QPassSignals:", signals.map(Self::PassSignals)),
        with!("QProgramSignals:", signals.map(Self::ProgramSignals)),
        with!("QCatchSyscalls:", (flag, many0(preceded(char(';'), number)))
            .map(|(on, numbers)| Self::CatchSyscalls(on.then_some(numbers)))),
        with!("QThreadEvents:", flag.map(Self::ThreadEvents)),
        with!("I", hex_bytes.map(Self::Input)),
    ];
}
