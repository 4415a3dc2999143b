//! The bytes of each packet.

/// The packets that carry an address, by their low five bits.
#[derive(Clone, Copy)]
pub enum IpPacket {
    /// TIP: where an indirect or asynchronous branch went.
    Target = 0x0d,
    /// TIP.PGE
    Enable = 0x11,
    /// TIP.PGD
    Disable = 0x01,
    /// FUP: where the next event happened.
    FlowUpdate = 0x1d,
}

const SHORT_TNT_BITS: u32 = 6;

pub struct PacketWriter {
    bytes: Vec<u8>,
    /// Branch outcomes not yet written, below a leading 1.
    outcomes: u32,
    /// Addresses are compressed against this one.
    last_ip: Option<u64>,
}

impl PacketWriter {
    pub fn new() -> Self {
        Self {
            bytes: Vec::new(),
            outcomes: 1,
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

    /// One bit of a TNT packet.
    #[inline]
    pub fn outcome(&mut self, taken: bool) {
        self.outcomes = self.outcomes << 1 | u32::from(taken);
        if self.outcomes >> SHORT_TNT_BITS != 0 {
            self.flush_outcomes();
        }
    }

    #[inline]
    fn flush_outcomes(&mut self) {
        if self.outcomes != 1 {
            self.bytes.push((self.outcomes << 1) as u8);
            self.outcomes = 1;
        }
    }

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
        self.put([[0x02, 0x82]; 8].as_flattened());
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
        self.put(&time.to_le_bytes()[..7]);
    }
}
