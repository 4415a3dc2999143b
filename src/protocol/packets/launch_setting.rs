use nom::{Parser, combinator::rest};

use super::Packet;
use crate::protocol::syntax::{flag, hex_bytes};

/// How the next program is to be started.
#[derive(Clone, Debug)]
pub enum LaunchSetting {
    /// `NAME=VALUE`
    Variable(Vec<u8>),
    Unset(Vec<u8>),
    /// Back to the server's own environment.
    ResetVariables,
    Directory(Vec<u8>),
    GetDirectory,
    /// A descriptor's number, and the file to open as it.
    Redirect(usize, Vec<u8>),
    DisableAslr(bool),
    /// The kernel goes by the file itself, and a launched program never outlives its server.
    Ignored,
}

impl LaunchSetting {
    pub(super) const PACKETS: &[Packet] = &[
        with!("QEnvironment:", rest.map(<[u8]>::to_vec).map(Self::Variable)),
        with!("QEnvironmentHexEncoded:", hex_bytes.map(Self::Variable)),
        with!("QEnvironmentUnset:", hex_bytes.map(Self::Unset)),
        bare!("QEnvironmentReset", Self::ResetVariables),
        with!("QSetWorkingDir:", hex_bytes.map(Self::Directory)),
        bare!("qGetWorkingDir", Self::GetDirectory),
        with!("QSetSTDIN:", hex_bytes.map(|path| Self::Redirect(0, path))),
        with!("QSetSTDOUT:", hex_bytes.map(|path| Self::Redirect(1, path))),
        with!("QSetSTDERR:", hex_bytes.map(|path| Self::Redirect(2, path))),
        with!("QSetDisableASLR:", flag.map(Self::DisableAslr)),
        with!("QDisableRandomization:", flag.map(Self::DisableAslr)),
        with!("QLaunchArch:", rest.map(|_| Self::Ignored)),
        with!("QSetDetachOnError:", flag.map(|_| Self::Ignored)),
    ];
}
