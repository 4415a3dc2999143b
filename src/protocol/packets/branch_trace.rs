use nom::{Parser, bytes::complete::tag, combinator::opt, sequence::preceded};

use super::Packet;
use crate::protocol::syntax::{Parsed, number};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BranchFormat {
    Pt,
    Bts,
}

/// GDB's `record btrace`, for the thread chosen with `Hg`.
#[derive(Clone, Copy, Debug)]
pub enum BranchTrace {
    Start(BranchFormat),
    Stop,
    /// In bytes, for traces that are started later.
    Size(BranchFormat, u64),
}

fn size<'a>(format: BranchFormat) -> impl Fn(&'a [u8]) -> Parsed<'a, BranchTrace> {
    move |input| {
        let size = preceded((tag("size="), opt(tag("0x"))), number);
        size.map(|size| BranchTrace::Size(format, size)).parse(input)
    }
}

impl BranchTrace {
    pub(super) const PACKETS: &[Packet] = &[
        bare!("Qbtrace:pt", Self::Start(BranchFormat::Pt)),
        bare!("Qbtrace:bts", Self::Start(BranchFormat::Bts)),
        bare!("Qbtrace:off", Self::Stop),
        with!("Qbtrace-conf:pt:", size(BranchFormat::Pt)),
        with!("Qbtrace-conf:bts:", size(BranchFormat::Bts)),
    ];
}
