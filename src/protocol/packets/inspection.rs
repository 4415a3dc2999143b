use nom::{
    Parser,
    branch::alt,
    bytes::complete::tag,
    character::complete::char,
    combinator::{opt, success, value},
    sequence::{delimited, preceded, separated_pair},
};

use super::Packet;
use crate::protocol::{
    ThreadId,
    syntax::{Parsed, binary, hex_bytes, number, span, thread_id},
};

/// How much of a branch trace is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Portion {
    All,
    /// All if it has changed since it was last read, and otherwise nothing.
    New,
    Delta,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Document {
    TargetDescription,
    AuxiliaryVector,
    Libraries,
    SignalInfo,
    Threads,
    /// Its path, for that process or the selected one.
    Executable(Option<i32>),
    SystemTables,
    Processes,
    BranchTrace(Portion),
    BranchTraceSettings,
}

/// Facts about the process as a whole.
#[derive(Clone, Debug)]
pub enum Inspection {
    ProcessInfo,
    /// With the offset and length of the part to read.
    Read(Document, (u64, u64)),
    /// With an offset.
    WriteSignalInfo(usize, Vec<u8>),
    LinkerInterfaceAddress,
    FileLoadAddress(Vec<u8>),
    /// The value, if any, of the symbol that we asked for. An empty name invites questions.
    Symbol(Option<u64>, Vec<u8>),
    ThreadLocal { thread: ThreadId, offset: u64, link_map: u64 },
}

/// `ANNEX:OFFSET,LENGTH`
fn read<'a>(
    annex: impl Parser<&'a [u8], Output = Document, Error = nom::error::Error<&'a [u8]>>,
) -> impl FnMut(&'a [u8]) -> Parsed<'a, Inspection> {
    let part = delimited(char(':'), span, opt(char(':')));
    let mut parser = (annex, part).map(|(document, part)| Inspection::Read(document, part));
    move |input| parser.parse(input)
}

fn portion(input: &[u8]) -> Parsed<'_, Portion> {
    use Portion::*;
    alt((value(All, tag("all")), value(New, tag("new")), value(Delta, tag("delta")))).parse(input)
}

impl Inspection {
    pub(super) const PACKETS: &[Packet] = {
        use Document::*;
        &[
            bare!("qProcessInfo", Self::ProcessInfo),
            with!("qXfer:features:read:", read(value(TargetDescription, tag("target.xml")))),
            with!("qXfer:auxv:read:", read(success(AuxiliaryVector))),
            with!("qXfer:libraries-svr4:read:", read(success(Libraries))),
            with!("qXfer:siginfo:read:", read(success(SignalInfo))),
            with!("qXfer:siginfo:write:", (delimited(char(':'), number, char(':')), binary)
                .map(|(offset, data)| Self::WriteSignalInfo(offset, data))),
            with!("qXfer:threads:read:", read(success(Threads))),
            with!("qXfer:exec-file:read:", read(opt(number).map(Executable))),
            with!("qXfer:osdata:read:",
                read(alt((value(Processes, tag("processes")), success(SystemTables))))),
            with!("qXfer:btrace:read:", read(portion.map(BranchTrace))),
            with!("qXfer:btrace-conf:read:", read(success(BranchTraceSettings))),
            bare!("qShlibInfoAddr", Self::LinkerInterfaceAddress),
            with!("qFileLoadAddress:", hex_bytes.map(Self::FileLoadAddress)),
            with!("qSymbol:", separated_pair(opt(number), char(':'), hex_bytes)
                .map(|(value, name)| Self::Symbol(value, name))),
            with!("qGetTLSAddr:", (thread_id, preceded(char(','), span))
                .map(|(thread, (offset, link_map))| Self::ThreadLocal { thread, offset, link_map })),
        ]
    };
}
