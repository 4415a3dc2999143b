//! Room for the bytes of one fragment. It never grows, which makes each small addition cheap.

use std::ops::{Deref, DerefMut, Range};

/// More than any one fragment, its stubs or its source can take. The longest would be a timed route
/// of 200 indirect calls, at under 200 bytes each.
pub const CAPACITY: usize = 48 << 10;
/// A copy of this size needs no call and no branch.
const CHUNK: usize = 32;

pub struct Tape {
    bytes: Box<[u8; CAPACITY]>,
    length: u16,
}

impl Default for Tape {
    fn default() -> Self {
        Self {
            bytes: Box::new([0; _]),
            length: 0,
        }
    }
}

impl Tape {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.length.into()
    }

    pub fn truncate(&mut self, length: usize) {
        self.length = self.len().min(length) as u16;
    }

    /// The next `count` bytes, which become part of it only by [`Self::advance`].
    #[inline(always)]
    pub fn ahead(&mut self, count: usize) -> &mut [u8] {
        let start = self.len();
        &mut self.bytes[start..start + count]
    }

    #[inline(always)]
    pub fn advance(&mut self, count: usize) {
        self.length += count as u16;
    }

    /// Adds the first `count` of `bytes`.
    #[inline(always)]
    pub fn put_part(&mut self, bytes: &[u8], count: usize) {
        self.ahead(bytes.len()).copy_from_slice(bytes);
        self.advance(count);
    }

    #[inline(always)]
    pub fn copy(&mut self, source: &Self, range: Range<usize>) {
        match range.len() {
            count @ ..=CHUNK => self.put_part(&source.bytes[range.start..][..CHUNK], count),
            count => self.put_part(&source.bytes[range], count),
        }
    }
}

impl Deref for Tape {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len()]
    }
}

impl DerefMut for Tape {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        let length = self.len();
        &mut self.bytes[..length]
    }
}
