use std::{path::PathBuf, time::Duration};

use nom::{
    Parser,
    character::complete::{char, i32},
    combinator::{opt, rest},
    sequence::preceded,
};

use super::Packet;
use crate::protocol::syntax::{Parsed, hex_bytes, hex_path, number};

/// What only platform mode serves. Unlike elsewhere, ids are decimal.
#[derive(Clone, Debug)]
pub enum Platform {
    LaunchDebugServer,
    WaitingDebugServers,
    KillSpawned(i32),
    Shell { command: Vec<u8>, limit: Option<Duration>, directory: Option<PathBuf> },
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
        with!("qPlatform_shell:", shell),
    ];
}
