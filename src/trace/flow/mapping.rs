use std::{
    arch::asm,
    fs::File,
    io, ptr, slice,
    sync::atomic::{AtomicU32, AtomicU64},
};

use memmap2::{MmapOptions, MmapRaw};

/// Memory that the debugged program may change at any moment, so it is never borrowed as plain
/// bytes. Offsets are our own, never the program's, and are checked all the same.
pub struct Mapping(MmapRaw);

impl Mapping {
    pub fn of_file(file: &File, offset: u64, length: usize) -> io::Result<Self> {
        let map = MmapOptions::new().offset(offset).len(length).map_raw(file);
        map.map(Self)
    }

    /// Pages cost nothing until they are written.
    pub fn anonymous(length: usize) -> io::Result<Self> {
        let map = MmapOptions::new().len(length).no_reserve_swap().map_anon();
        Ok(Self(map?.into()))
    }

    fn place(&self, offset: usize, length: usize, alignment: usize) -> *mut u8 {
        assert!(offset + length <= self.0.len() && offset.is_multiple_of(alignment));
        self.0.as_mut_ptr().wrapping_add(offset)
    }

    pub fn words(&self, offset: usize, count: usize) -> &[AtomicU32] {
        // SAFETY: in bounds and aligned; atomics allow shared mutation and any bit pattern.
        unsafe { slice::from_raw_parts(self.place(offset, 4 * count, 4).cast(), count) }
    }

    pub fn word(&self, offset: usize) -> &AtomicU32 {
        &self.words(offset, 1)[0]
    }

    pub fn quad(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: in bounds and aligned; atomics allow shared mutation and any bit pattern.
        unsafe { AtomicU64::from_ptr(self.place(offset, 8, 8).cast()) }
    }

    /// For a place that nothing else is using.
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        let place = self.place(offset, bytes.len(), 1);
        // SAFETY: in bounds, and no plain reference into the mapping exists.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), place, bytes.len()) }
    }

    /// Stores four bytes at once, which other CPUs see whole if they lie in one 16-byte block.
    pub fn patch(&self, offset: usize, value: u32) {
        let place = self.place(offset, 4, 1);
        // SAFETY: in bounds; x86 allows the store to be unaligned.
        unsafe { asm!("mov [{}], {:e}", in(reg) place, in(reg) value, options(nostack)) }
    }
}
