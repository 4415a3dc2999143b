use nom::{
    Parser,
    bytes::complete::take_while,
    character::complete::char,
    combinator::{map_opt, opt},
    multi::many0,
    sequence::{preceded, separated_pair, terminated},
};

use super::Packet;
use crate::protocol::syntax::{Parsed, binary, hex_bytes, number, span};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PointKind {
    Software,
    Hardware,
    Write,
    Read,
    Access,
}

/// Memory, and the breakpoints and watchpoints in it. Pairs are an address and a length.
#[derive(Clone, Debug)]
pub enum Memory {
    ReadHex((u64, u64)),
    ReadBinary((u64, u64)),
    Write(u64, Vec<u8>),
    /// With a size, and letters for the permissions.
    Allocate(u64, Vec<u8>),
    Free(u64),
    CanDescribeRegions,
    DescribeRegion(u64),
    /// With a pattern.
    Search((u64, u64), Vec<u8>),
    Checksum((u64, u64)),
    /// With the bytecode of each condition.
    Insert(PointKind, (u64, u64), Vec<Vec<u8>>),
    Remove(PointKind, (u64, u64)),
    WatchpointCount,
}

fn write<'a>(data: fn(&'a [u8]) -> Parsed<'a, Vec<u8>>) -> impl Fn(&'a [u8]) -> Parsed<'a, Memory> {
    let checked = |((address, length), bytes): ((u64, u64), Vec<u8>)| {
        (bytes.len() as u64 == length).then_some(Memory::Write(address, bytes))
    };
    move |input| map_opt(separated_pair(span, char(':'), data), checked).parse(input)
}

fn allocate(input: &[u8]) -> Parsed<'_, Memory> {
    let letters = take_while(|letter| b"rwx".contains(&letter));
    separated_pair(number, char(','), letters)
        .map(|(size, letters): (_, &[u8])| Memory::Allocate(size, letters.to_vec()))
        .parse(input)
}

fn point(input: &[u8]) -> Parsed<'_, (PointKind, (u64, u64))> {
    use PointKind::*;
    let kind = |index: usize| [Software, Hardware, Write, Read, Access].get(index).copied();
    separated_pair(map_opt(number, kind), char(','), span).parse(input)
}

/// `;XLENGTH,HEX`, any number of times. GDB leaves the later semicolons out.
fn conditions(input: &[u8]) -> Parsed<'_, Vec<Vec<u8>>> {
    let checked = |(length, code): (usize, Vec<u8>)| (code.len() == length).then_some(code);
    let condition = map_opt(separated_pair(number, char(','), hex_bytes), checked);
    many0(preceded((opt(char(';')), char('X')), condition)).parse(input)
}

fn search(input: &[u8]) -> Parsed<'_, Memory> {
    let field = || terminated(number, char(';'));
    ((field(), field()), binary).map(|(span, pattern)| Memory::Search(span, pattern)).parse(input)
}

impl Memory {
    pub(super) const PACKETS: &[Packet] = &[
        with!("m", span.map(Self::ReadHex)),
        with!("x", span.map(Self::ReadBinary)),
        with!("M", write(hex_bytes)),
        with!("X", write(binary)),
        with!("_M", allocate),
        with!("_m", number.map(Self::Free)),
        bare!("qMemoryRegionInfo", Self::CanDescribeRegions),
        with!("qMemoryRegionInfo:", number.map(Self::DescribeRegion)),
        with!("qSearch:memory:", search),
        with!("qCRC:", span.map(Self::Checksum)),
        with!("Z", (point, conditions).map(|((kind, span), code)| Self::Insert(kind, span, code))),
        with!("z", point.map(|(kind, span)| Self::Remove(kind, span))),
        bare!("qWatchpointSupportInfo:", Self::WatchpointCount),
    ];
}
