//! Tells LLDB's two kinds of connection apart. Both open with `QStartNoAckMode`; then one for
//! debugging sends `qSupported`, and one to the platform sends `qHostInfo`.

use std::io;

use crate::{
    protocol::{self, Opening, Reply, Request, packets::Connection},
    transport::{FirstPacket, Stream},
};

pub struct Arrival {
    pub wants_to_debug: bool,
    pub acknowledging: bool,
}

impl Arrival {
    pub const UNOBSERVED: Self = Self {
        wants_to_debug: false,
        acknowledging: true,
    };

    /// Answers `QStartNoAckMode`, and leaves all else unread for whoever takes over.
    pub async fn observe(stream: &Stream) -> io::Result<Self> {
        let mut arrival = Self::UNOBSERVED;
        while let Ok(packet) = FirstPacket::peek(stream).await {
            match protocol::parse(&packet.payload) {
                Some(Ok(Request::Connection(Connection::NoAcks))) if arrival.acknowledging => {
                    stream.read(&mut vec![0; packet.end]).await?;
                    let mut reply = b"+".to_vec();
                    protocol::write_frame(&mut reply, Opening::Reply, Reply::ok().payload());
                    // These few bytes are the first on the socket, so they fit.
                    stream.write(&reply).await?;
                    arrival.acknowledging = false;
                }
                Some(Ok(Request::Connection(Connection::Supported(_)))) => {
                    arrival.wants_to_debug = true;
                    break;
                }
                _ => break,
            }
        }
        Ok(arrival)
    }
}
