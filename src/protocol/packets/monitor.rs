use nom::Parser;

use super::Packet;
use crate::protocol::syntax::hex_bytes;

/// A command line that the user typed for the server.
#[derive(Clone, Debug)]
pub struct Monitor(pub Vec<u8>);

impl Monitor {
    pub(super) const PACKETS: &[Packet] = &[with!("qRcmd,", hex_bytes.map(Self))];
}
