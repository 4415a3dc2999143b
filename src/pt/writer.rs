//! Packets to bytes.

use super::packets::{IpPacket, PSB, TSC_BYTES};

const SHORT_TNT_BITS: u32 = 6;

/// Outcomes are written once there are this many, which is faster than six at a time.
const BATCH: u32 = 6 * SHORT_TNT_BITS;

/// Whether each of a few conditional branches was taken, with the latest in the lowest bit. It is
/// packed because large tables hold it.
#[derive(Clone, Copy)]
#[repr(Rust, packed)]
pub struct Outcomes {
    bits: u16,
    count: u8,
}

impl Outcomes {
    pub const NONE: Self = Self { bits: 0, count: 0 };

    pub fn one(taken: bool) -> Self {
        let bits = taken.into();
        Self { bits, count: 1 }
    }

    pub fn is_empty(self) -> bool {
        self.count == 0
    }

    pub fn is_full(self) -> bool {
        u32::from(self.count) == u16::BITS
    }

    /// They must not be full.
    pub fn push(&mut self, taken: bool) {
        (self.bits, self.count) = (self.bits << 1 | u16::from(taken), self.count + 1);
    }
}

pub struct PacketWriter {
    bytes: Vec<u8>,
    /// The low `unwritten` bits of this are branch outcomes that wait to be written.
    outcomes: u64,
    unwritten: u32,
    /// Addresses are compressed against this one.
    last_ip: Option<u64>,
}

impl PacketWriter {
    pub fn new() -> Self {
        Self {
            bytes: Vec::new(),
            outcomes: 0,
            unwritten: 0,
            last_ip: None,
        }
    }

    pub fn written(&self) -> usize {
        self.bytes.len()
    }

    pub fn into_bytes(mut self) -> Vec<u8> {
        self.flush_outcomes();
        self.bytes
    }

    #[inline(always)]
    pub fn outcomes(&mut self, Outcomes { bits, count }: Outcomes) {
        self.outcomes = self.outcomes << count | u64::from(bits);
        self.unwritten += u32::from(count);
        if self.unwritten >= BATCH {
            let packets: [u8; 6] = std::array::from_fn(|_| self.short_tnt(SHORT_TNT_BITS));
            self.bytes.extend_from_slice(&packets);
        }
    }

    /// Takes the oldest `count` outcomes.
    #[inline]
    fn short_tnt(&mut self, count: u32) -> u8 {
        self.unwritten -= count;
        let bits = (self.outcomes >> self.unwritten) as u8 & ((1 << count) - 1);
        (1 << count | bits) << 1
    }

    #[inline]
    fn flush_outcomes(&mut self) {
        while self.unwritten > 0 {
            let packet = self.short_tnt(self.unwritten.min(SHORT_TNT_BITS));
            self.bytes.push(packet);
        }
    }

    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.flush_outcomes();
        self.bytes.extend_from_slice(bytes);
    }

    #[inline]
    pub fn ip(&mut self, packet: IpPacket, ip: u64) {
        let changed = self.last_ip.map_or(u64::MAX, |last| last ^ ip);
        let (compression, length) = match changed {
            0..=0xffff => (0b001, 2),
            0x1_0000..=0xffff_ffff => (0b010, 4),
            _ if ((ip << 16) as i64 >> 16) as u64 == ip => (0b011, 6),
            _ => (0b110, 8),
        };
        self.put(&[compression << 5 | packet as u8]);
        // Appending a fixed size is much faster than a variable one.
        self.bytes.extend_from_slice(&ip.to_le_bytes());
        self.bytes.truncate(self.bytes.len() - (8 - length));
        self.last_ip = Some(ip);
    }

    pub fn disable_without_ip(&mut self) {
        self.put(&[IpPacket::Disable as u8]);
    }

    pub fn psb(&mut self) {
        self.put(&PSB);
        self.last_ip = None;
    }

    pub fn psb_end(&mut self) {
        self.put(&[0x02, 0x23]);
    }

    pub fn mode_64_bit(&mut self) {
        self.put(&[0x99, 0x01]);
    }

    pub fn overflow(&mut self) {
        self.put(&[0x02, 0xf3]);
        self.last_ip = None;
    }

    pub fn tsc(&mut self, time: u64) {
        self.put(&[0x19]);
        self.put(&time.to_le_bytes()[..TSC_BYTES]);
    }
}
