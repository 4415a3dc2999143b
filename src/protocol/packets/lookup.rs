use nom::{
    Parser,
    branch::alt,
    bytes::complete::{tag, take_till},
    character::complete::{char, i32, u32},
    combinator::value,
    multi::many0,
    sequence::{preceded, terminated},
};

use super::Packet;
use crate::protocol::syntax::{Parsed, flag, hex_bytes};

/// The machine's processes, users and groups. Unlike elsewhere, ids are decimal.
#[derive(Clone, Debug)]
pub enum Lookup {
    FirstProcess(Vec<Criterion>),
    NextProcess,
    Process(i32),
    UserName(u32),
    GroupName(u32),
}

#[derive(Clone, Debug)]
pub enum Criterion {
    Name(Vec<u8>),
    NameMatch(NameMatch),
    Pid(i32),
    Parent(i32),
    User(u32),
    Group(u32),
    EffectiveUser(u32),
    EffectiveGroup(u32),
    AllUsers(bool),
    Triple(Vec<u8>),
}

#[derive(Clone, Copy, Debug)]
pub enum NameMatch {
    Equals,
    StartsWith,
    EndsWith,
    Contains,
    Regex,
}

fn criterion(input: &[u8]) -> Parsed<'_, Criterion> {
    let name_match = alt((
        value(NameMatch::Equals, tag("equals")),
        value(NameMatch::StartsWith, tag("starts_with")),
        value(NameMatch::EndsWith, tag("ends_with")),
        value(NameMatch::Contains, tag("contains")),
        value(NameMatch::Regex, tag("regex")),
    ));
    let text = take_till(|byte| byte == b';').map(<[u8]>::to_vec);
    let criterion = alt((
        preceded(tag("name:"), hex_bytes).map(Criterion::Name),
        preceded(tag("name_match:"), name_match).map(Criterion::NameMatch),
        preceded(tag("pid:"), i32).map(Criterion::Pid),
        preceded(tag("parent_pid:"), i32).map(Criterion::Parent),
        preceded(tag("uid:"), u32).map(Criterion::User),
        preceded(tag("gid:"), u32).map(Criterion::Group),
        preceded(tag("euid:"), u32).map(Criterion::EffectiveUser),
        preceded(tag("egid:"), u32).map(Criterion::EffectiveGroup),
        preceded(tag("all_users:"), flag).map(Criterion::AllUsers),
        preceded(tag("triple:"), text).map(Criterion::Triple),
    ));
    terminated(criterion, char(';')).parse(input)
}

impl Lookup {
    pub(super) const PACKETS: &[Packet] = &[
        bare!("qfProcessInfo", Self::FirstProcess(Vec::new())),
        with!("qfProcessInfo:", many0(criterion).map(Self::FirstProcess)),
        bare!("qsProcessInfo", Self::NextProcess),
        with!("qProcessInfoPID:", i32.map(Self::Process)),
        with!("qUserName:", u32.map(Self::UserName)),
        with!("qGroupName:", u32.map(Self::GroupName)),
    ];
}
