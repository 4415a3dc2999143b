//! The framing of the gdb-remote protocol, from the client's side.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use super::{PATIENCE, hex_bytes};

const ESCAPE: u8 = b'}';
const ESCAPE_MASK: u8 = 0x20;
const REPEAT: u8 = b'*';
const REPEAT_BIAS: u8 = 29;

pub struct Client {
    stream: BufReader<TcpStream>,
    acknowledging: bool,
}

impl Client {
    /// Connects and sends nothing, so acknowledgements are on.
    pub fn connect(address: SocketAddr) -> Self {
        Self::over(TcpStream::connect(address).unwrap())
    }

    pub fn over(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self {
            stream: BufReader::new(stream),
            acknowledging: true,
        }
    }

    pub fn stop_acknowledging(&mut self) {
        self.expect_ok("QStartNoAckMode");
        self.acknowledging = false;
    }

    pub fn handshake(&mut self) {
        self.stop_acknowledging();
        self.request("qSupported:xmlRegisters=i386");
        self.expect_ok("QThreadSuffixSupported");
        self.expect_ok("QListThreadsInStopReply");
        self.expect_ok("QEnableErrorStrings");
    }

    pub fn send_raw(&mut self, bytes: &[u8]) {
        self.stream.get_mut().write_all(bytes).unwrap();
    }

    pub fn receive_byte(&mut self) -> u8 {
        let mut byte = [0];
        self.stream
            .read_exact(&mut byte)
            .expect("the server sent nothing more");
        byte[0]
    }

    pub fn send(&mut self, payload: &str) {
        self.send_raw(&frame(payload));
        if self.acknowledging {
            assert_eq!(
                self.receive_byte() as char,
                '+',
                "{payload} was not acknowledged"
            );
        }
    }

    /// The next packet's payload with escapes and repeats undone, or the text of an error reply.
    pub fn receive(&mut self) -> Result<Vec<u8>, String> {
        let body = self.receive_body('$');
        error_text(&body).map_or_else(|| Ok(expand(&body)), Err)
    }

    /// The payload of the next packet (`$`) or notification (`%`), even if it is an error.
    pub fn receive_payload(&mut self, opening: char) -> Vec<u8> {
        expand(&self.receive_body(opening))
    }

    fn receive_body(&mut self, opening: char) -> Vec<u8> {
        assert_eq!(
            self.receive_byte() as char,
            opening,
            "a packet must start here"
        );
        let mut body = Vec::new();
        self.stream.read_until(b'#', &mut body).unwrap();
        assert_eq!(
            body.pop(),
            Some(b'#'),
            "the connection closed inside a packet"
        );
        let digits = [self.receive_byte(), self.receive_byte()];
        assert_eq!(
            const_hex::decode(digits).unwrap(),
            [checksum(&body)],
            "wrong checksum"
        );
        if self.acknowledging {
            self.send_raw(b"+");
        }
        body
    }

    pub fn try_request(&mut self, payload: &str) -> Result<Vec<u8>, String> {
        self.send(payload);
        self.receive()
    }

    #[track_caller]
    pub fn request_bytes(&mut self, payload: &str) -> Vec<u8> {
        match self.try_request(payload) {
            Ok(reply) => reply,
            Err(error) => panic!("{payload} failed: {error}"),
        }
    }

    #[track_caller]
    pub fn request(&mut self, payload: &str) -> String {
        String::from_utf8(self.request_bytes(payload)).unwrap()
    }

    #[track_caller]
    pub fn expect_ok(&mut self, payload: &str) {
        assert_eq!(self.request(payload), "OK", "in reply to {payload}");
    }
}

/// A whole packet, from `$` to the checksum.
pub fn frame(payload: impl AsRef<[u8]>) -> Vec<u8> {
    let mut body = Vec::new();
    for &byte in payload.as_ref() {
        match byte {
            b'$' | b'#' | ESCAPE | REPEAT => body.extend([ESCAPE, byte ^ ESCAPE_MASK]),
            _ => body.push(byte),
        }
    }
    [
        b"$",
        &body[..],
        format!("#{:02x}", checksum(&body)).as_bytes(),
    ]
    .concat()
}

fn checksum(body: &[u8]) -> u8 {
    body.iter().fold(0, |sum, &byte| sum.wrapping_add(byte))
}

fn expand(body: &[u8]) -> Vec<u8> {
    let mut payload = Vec::with_capacity(body.len());
    let mut bytes = body.iter().copied();
    while let Some(byte) = bytes.next() {
        match byte {
            ESCAPE => payload.push(bytes.next().unwrap() ^ ESCAPE_MASK),
            REPEAT => {
                let count = usize::from(bytes.next().unwrap() - REPEAT_BIAS);
                payload.resize(payload.len() + count, *payload.last().unwrap());
            }
            _ => payload.push(byte),
        }
    }
    payload
}

/// The message of `Exx;HEX`, or the bare `Exx`.
fn error_text(body: &[u8]) -> Option<String> {
    let reply = str::from_utf8(body).ok()?;
    let (code, message) = reply.split_once(';').unwrap_or((reply, ""));
    let digits = code.strip_prefix('E').filter(|digits| digits.len() == 2)?;
    u8::from_str_radix(digits, 16).ok()?;
    Some(match message {
        "" => code.to_owned(),
        _ => String::from_utf8(hex_bytes(message)).unwrap(),
    })
}
