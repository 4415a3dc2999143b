//! Tells a debugger from a browser by how the connection opens, and leaves those bytes unread.
//!
//! Any web page can make a browser send a request to a port of this machine, with packets in its
//! body. It can even choose the method, in which `+`, `$` and `#` are allowed. What it cannot
//! avoid is the ` /` after the method, short of making the method very long.

use std::io;

use super::Stream;

/// More than any debugger sends before its first reply, and less than one TCP segment.
const WINDOW: usize = 1024;

#[derive(Debug, PartialEq, Eq)]
pub struct FirstPacket {
    pub payload: Vec<u8>,
    /// How many bytes there are up to the end of its checksum.
    pub end: usize,
}

impl FirstPacket {
    /// Fails with `InvalidData` if the peer is no debugger, and otherwise if it hangs up.
    pub async fn peek(stream: &Stream) -> io::Result<Self> {
        let verdict = stream.peek_until(&mut [0; WINDOW], judge).await?;
        verdict.map_err(|why| io::Error::new(io::ErrorKind::InvalidData, why))
    }
}

/// `None` if more bytes are needed.
fn judge(bytes: &[u8]) -> Option<Result<FirstPacket, &'static str>> {
    if memchr::memmem::find(bytes, b" /").is_some() {
        return Some(Err(
            "it opens like an HTTP request, which a web page may have sent",
        ));
    }
    let foreign = Some(Err("it does not open like a debugger's"));
    if bytes.len() == WINDOW {
        return foreign;
    }
    let start = bytes.iter().position(|byte| !b"+-\x03".contains(byte))?;
    if bytes[start] != b'$' {
        return foreign;
    }
    let hash = memchr::memchr(b'#', bytes).filter(|hash| hash + 3 <= bytes.len())?;
    let payload = bytes[start + 1..hash].to_vec();
    Some(Ok(FirstPacket {
        payload,
        end: hash + 3,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packet_counts_only_once_it_is_whole() {
        let bytes = b"\x03+$qC#b4";
        assert!((0..bytes.len()).all(|length| judge(&bytes[..length]).is_none()));
        let (payload, end) = (b"qC".to_vec(), bytes.len());
        assert_eq!(judge(bytes), Some(Ok(FirstPacket { payload, end })));
    }
}
