use nom::{Parser, bytes::complete::tag, combinator::opt, sequence::delimited};

use super::Packet;
use crate::protocol::syntax::{Parsed, hex_bytes, span};

#[derive(Clone, Copy, Debug)]
pub enum Document {
    TargetDescription,
    AuxiliaryVector,
    Libraries,
    SignalInfo,
}

/// Facts about the process as a whole.
#[derive(Clone, Debug)]
pub enum Inspection {
    ProcessInfo,
    /// With the offset and length of the part to read.
    Read(Document, (u64, u64)),
    LinkerInterfaceAddress,
    FileLoadAddress(Vec<u8>),
}

fn read<'a>(
    document: Document,
    annex: &'static str,
) -> impl Fn(&'a [u8]) -> Parsed<'a, Inspection> {
    move |input| {
        let part = delimited((tag(annex), tag(":")), span, opt(tag(":")));
        part.map(|part| Inspection::Read(document, part))
            .parse(input)
    }
}

impl Inspection {
    pub(super) const PACKETS: &[Packet] = &[
        bare!("qProcessInfo", Self::ProcessInfo),
        with!(
            "qXfer:features:read:",
            read(Document::TargetDescription, "target.xml")
        ),
        with!("qXfer:auxv:read:", read(Document::AuxiliaryVector, "")),
        with!("qXfer:libraries-svr4:read:", read(Document::Libraries, "")),
        with!("qXfer:siginfo:read:", read(Document::SignalInfo, "")),
        bare!("qShlibInfoAddr", Self::LinkerInterfaceAddress),
        with!("qFileLoadAddress:", hex_bytes.map(Self::FileLoadAddress)),
    ];
}
