//! `$payload#checksum`, and the single bytes between packets.

use bytes::{Buf, Bytes, BytesMut};

/// The longest payload that we take, and announce as `PacketSize`.
pub const LARGEST_PACKET: usize = 0x14_0000;

#[derive(Debug, PartialEq, Eq)]
pub enum Frame {
    Packet(Bytes),
    /// A packet whose checksum is wrong.
    Suspect(Bytes),
    /// Sent once the limit is passed; the rest of that packet is skipped.
    TooLong,
    Nak,
    Interrupt,
}

#[derive(Default)]
pub struct FrameDecoder {
    /// How much of an unfinished packet has been searched for its end.
    searched: usize,
    skipping: bool,
}

fn checksum(payload: &[u8]) -> u8 {
    payload.iter().fold(0, |sum, &byte| sum.wrapping_add(byte))
}

impl FrameDecoder {
    /// Takes the next frame off `input`; `None` if more bytes are needed.
    pub fn decode(&mut self, input: &mut BytesMut) -> Option<Frame> {
        if self.skipping {
            let end = memchr::memchr2(b'#', b'$', input);
            input.advance(end.unwrap_or(input.len()));
            self.skipping = end.is_none();
        }
        while *input.first()? != b'$' {
            match input.get_u8() {
                b'-' => return Some(Frame::Nak),
                0x03 => return Some(Frame::Interrupt),
                _ => {}
            }
        }
        let found = memchr::memchr(b'#', &input[self.searched..]);
        self.searched = found.map_or(input.len(), |offset| self.searched + offset);
        let end = self.searched;
        if end - 1 > LARGEST_PACKET {
            input.advance(end);
            (self.searched, self.skipping) = (0, true);
            return Some(Frame::TooLong);
        }
        let claimed = const_hex::decode_to_array(input.get(end + 1..end + 3)?);
        let payload = input.split_to(end + 3).freeze().slice(1..end);
        self.searched = 0;
        Some(match claimed {
            Ok([sum]) if sum == checksum(&payload) => Frame::Packet(payload),
            _ => Frame::Suspect(payload),
        })
    }
}

#[derive(Clone, Copy)]
pub enum Opening {
    Reply = b'$' as isize,
    Notification = b'%' as isize,
}

pub fn write_frame(output: &mut Vec<u8>, opening: Opening, payload: &[u8]) {
    output.reserve(payload.len() + 4);
    output.push(opening as u8);
    output.extend_from_slice(payload);
    output.push(b'#');
    let sum = const_hex::const_encode::<1, false>(&[checksum(payload)]);
    output.extend_from_slice(sum.as_bytes());
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn decode_in_pieces(bytes: &[u8], piece: usize) -> Vec<Frame> {
        let (mut decoder, mut input) = (FrameDecoder::default(), BytesMut::new());
        let mut frames = Vec::new();
        for piece in bytes.chunks(piece) {
            input.extend_from_slice(piece);
            frames.extend(std::iter::from_fn(|| decoder.decode(&mut input)));
        }
        frames
    }

    #[test]
    fn an_overlong_packet_is_skipped_whole() {
        let bytes = [b"$", &b"-\x03".repeat(LARGEST_PACKET)[..], b"#00$?#3f"].concat();
        let next = Frame::Packet("?".into());
        assert_eq!(decode_in_pieces(&bytes, 4096), [Frame::TooLong, next]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn frames_do_not_depend_on_how_bytes_arrive(text in "[-+$#0a3\x03]{0,40}", piece in 1..8usize) {
            let bytes = text.as_bytes();
            prop_assert_eq!(decode_in_pieces(bytes, piece), decode_in_pieces(bytes, 64));
        }
    }
}
