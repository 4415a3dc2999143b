use nom::{
    Parser,
    character::complete::{char, u32 as decimal},
    combinator::success,
    sequence::separated_pair,
};

use super::Packet;
use crate::protocol::{
    ThreadId,
    syntax::{Parsed, hex_bytes, number, thread_suffix},
};

#[derive(Clone, Debug)]
pub enum RegisterAccess {
    ReadOne(usize),
    WriteOne((usize, Vec<u8>)),
    ReadAll,
    WriteAll(Vec<u8>),
    Save,
    Restore(u32),
}

#[derive(Clone, Debug)]
pub enum Registers {
    Describe(usize),
    /// Of the thread named, or else the one chosen with `Hg`.
    Access(RegisterAccess, Option<ThreadId>),
}

fn access<'a>(
    access: impl Parser<&'a [u8], Output = RegisterAccess, Error = nom::error::Error<&'a [u8]>>,
) -> impl FnMut(&'a [u8]) -> Parsed<'a, Registers> {
    let mut parser = (access, thread_suffix).map(|(it, thread)| Registers::Access(it, thread));
    move |input| parser.parse(input)
}

impl Registers {
    pub(super) const PACKETS: &[Packet] = {
        use RegisterAccess::*;
        &[
            with!("qRegisterInfo", number.map(Self::Describe)),
            with!("p", access(number.map(ReadOne))),
            with!("P", access(separated_pair(number, char('='), hex_bytes).map(WriteOne))),
            with!("g", access(success(ReadAll))),
            with!("G", access(hex_bytes.map(WriteAll))),
            with!("QSaveRegisterState", access(success(Save))),
            with!("QRestoreRegisterState:", access(decimal.map(Restore))),
        ]
    };
}
