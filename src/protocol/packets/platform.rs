use std::{path::PathBuf, time::Duration};

use nom::{
    Parser,
    branch::alt,
    bytes::complete::{tag, take_till},
    character::complete::{char, i32, u32},
    combinator::{opt, rest, value},
    multi::many0,
    sequence::{preceded, terminated},
};

use super::Packet;
use crate::protocol::syntax::{Parsed, flag, hex_bytes, hex_path, number};

/// What only platform mode serves. Unlike elsewhere, ids are decimal.
#[derive(Clone, Debug)]
pub enum Platform {
    LaunchDebugServer,
    WaitingDebugServers,
    KillSpawned(i32),
    FirstProcess(Vec<Criterion>),
    NextProcess,
    Process(i32),
    UserName(u32),
    GroupName(u32),
    Shell { command: Vec<u8>, limit: Option<Duration>, directory: Option<PathBuf> },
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

/// `COMMAND,SECONDS[,DIRECTORY]`
fn shell(input: &[u8]) -> Parsed<'_, Platform> {
    let limit = number.map(|seconds: u32| {
        (1..u32::MAX).contains(&seconds).then(|| Duration::from_secs(seconds.into()))
    });
    (hex_bytes, preceded(char(','), limit), opt(preceded(char(','), hex_path)))
        .map(|(command, limit, directory)| Platform::Shell { command, limit, directory })
        .parse(input)
}

impl Platform {
    pub(super) const PACKETS: &[Packet] = &[
        // The host and port that it may suggest are not the client's to choose.
        with!("qLaunchGDBServer;", rest.map(|_| Self::LaunchDebugServer)),
        bare!("qQueryGDBServer", Self::WaitingDebugServers),
        with!("qKillSpawnedProcess:", i32.map(Self::KillSpawned)),
        bare!("qfProcessInfo", Self::FirstProcess(Vec::new())),
        with!("qfProcessInfo:", many0(criterion).map(Self::FirstProcess)),
        bare!("qsProcessInfo", Self::NextProcess),
        with!("qProcessInfoPID:", i32.map(Self::Process)),
        with!("qUserName:", u32.map(Self::UserName)),
        with!("qGroupName:", u32.map(Self::GroupName)),
        with!("qPlatform_shell:", shell),
    ];
}
