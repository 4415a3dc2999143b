//! Intel Processor Trace streams (Intel SDM volume 3, "Intel Processor Trace"). No I/O.

mod encoder;
mod packets;

pub use encoder::{Block, Encoder, Framing, Stream};
