//! Bytes from a client, through framing to requests.

#![no_main]

use bytes::BytesMut;
use tracestub::protocol::{self, Frame, FrameDecoder, Opening, Reply, Request, packets::Memory};

fn frames(bytes: &[u8], piece: usize) -> Vec<Frame> {
    let (mut decoder, mut input) = (FrameDecoder::default(), BytesMut::new());
    let mut frames = Vec::new();
    for piece in bytes.chunks(piece.max(1)) {
        input.extend_from_slice(piece);
        frames.extend(std::iter::from_fn(|| decoder.decode(&mut input)));
    }
    frames
}

fn check_escaping(bytes: &[u8]) {
    let mut wire = Vec::new();
    let write = Reply::of_binary(bytes).after(&format!("X0,{:x}:", bytes.len()));
    protocol::write_frame(&mut wire, Opening::Reply, write.payload());
    let [Frame::Packet(payload)] = &frames(&wire, wire.len())[..] else {
        panic!("what we sent is not one good packet");
    };
    let request = protocol::parse(payload);
    std::assert_matches!(request, Some(Ok(Request::Memory(Memory::Write(0, data)))) if data == bytes);
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let whole = frames(bytes, bytes.len());
    assert_eq!(whole, frames(bytes, 1 + bytes.len() % 7));
    for frame in whole {
        if let Frame::Packet(payload) | Frame::Suspect(payload) = frame
            && let Some(Err(failure)) = protocol::parse(&payload)
        {
            assert!(failure.message.starts_with("malformed"));
        }
    }
    check_escaping(bytes);
});
