//! Translating and encoding mostly wait for memory, so they ask for it early where they can.

use std::arch::asm;

/// Starts loading what lies `distance` bytes after `place` into the CPU's caches, ready for writing.
#[inline(always)]
pub fn prefetch<T>(place: *const T, distance: usize) {
    let address = place.addr().wrapping_add(distance);
    // SAFETY: this faults at no address, and a 64-bit CPU that lacks it ignores it.
    unsafe { asm!("prefetchw [{}]", in(reg) address, options(nomem, nostack, preserves_flags)) }
}

/// The same for what will only be read.
#[inline(always)]
pub fn prefetch_to_read<T>(place: *const T) {
    // SAFETY: this faults at no address.
    unsafe {
        asm!("prefetcht0 [{}]", in(reg) place.addr(), options(nomem, nostack, preserves_flags))
    }
}
