//! What can be learnt from a trace, or done to it, without the code that it ran.

use memchr::memmem;

use super::{
    packets::{PSB, TSC_BYTES},
    reader::{Packet, Reader},
};

/// No packet ends in more zeros, so any further ones are padding.
const LONGEST_PAYLOAD: usize = 8;

/// The bytes from one PSB to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub offset: usize,
    pub time: Option<u64>,
}

/// The offset of the first PSB at or after `from`.
pub fn find_psb(trace: &[u8], from: usize) -> Option<usize> {
    let found = from + memmem::find(trace.get(from..)?, &PSB)?;
    // The payload before a PSB may end in its pattern, but no packet after it starts that way.
    let pairs = trace[found..].as_chunks::<2>().0.iter();
    Some(found + 2 * pairs.take_while(|&pair| PSB.starts_with(pair)).count() - PSB.len())
}

/// The places where decoding can start, each with the time in its PSB+.
pub fn blocks(trace: &[u8]) -> impl Iterator<Item = Block> {
    let next = |&offset: &usize| find_psb(trace, offset + PSB.len());
    std::iter::successors(find_psb(trace, 0), next).map(|offset| {
        let mut reader = Reader::at(trace, offset + PSB.len());
        let time = loop {
            match reader.next() {
                Ok(Packet::Tsc(time)) => break Some(time),
                Ok(Packet::Psb | Packet::PsbEnd | Packet::End) | Err(_) => break None,
                Ok(_) => {}
            }
        };
        Block { offset, time }
    })
}

/// Makes every timestamp later by `ticks`.
pub fn shift_times(trace: &mut [u8], ticks: u64) {
    let mut from = find_psb(trace, 0);
    while let Some(offset) = from {
        let mut reader = Reader::at(trace, offset);
        from = loop {
            match (reader.next(), reader.offset()) {
                (Ok(Packet::Tsc(time)), end) => {
                    let later = time.wrapping_add(ticks).to_le_bytes();
                    trace[end - TSC_BYTES..end].copy_from_slice(&later[..TSC_BYTES]);
                    break Some(end);
                }
                (Ok(Packet::End), _) => break None,
                (Ok(_), _) => {}
                (Err(_), end) => break find_psb(trace, end + 1),
            }
        };
    }
}

/// Without the padding at its end. Only an empty trace comes back empty.
pub fn unpadded(trace: &[u8]) -> &[u8] {
    let end = trace
        .iter()
        .rposition(|&byte| byte != 0)
        .map_or(0, |last| last + 1);
    &trace[..trace.len().min(end + LONGEST_PAYLOAD)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_psb_is_found_behind_a_payload_that_ends_in_its_pattern() {
        let trace = [b"\x2d\x02\x82", &PSB[..], b"\x02\x23"].concat();
        assert_eq!(find_psb(&trace, 0), Some(3));
    }

    #[test]
    fn shifting_changes_timestamps_and_nothing_that_looks_like_one() {
        let block =
            |time: u8| [&PSB[..], &[0x19, time, 0, 0, 0, 0, 0, 0], b"\x2d\x19\x19"].concat();
        let mut trace = [block(1), block(5)].concat();
        shift_times(&mut trace, 10);
        assert_eq!(trace, [block(11), block(15)].concat());
    }
}
