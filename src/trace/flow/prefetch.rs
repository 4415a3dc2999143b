//! Translating and encoding mostly wait for memory, so they ask for it early where they can.

use std::arch::asm;

/// Starts loading what lies `distance` bytes after `place` into the CPU's caches, ready for writing.
#[inline(always)]
pub fn prefetch<T>(place: *const T, distance: usize) {
    let address = place.addr().wrapping_add(distance);
    // SAFETY: this faults at no address, and a 64-bit CPU that lacks it ignores it.
    unsafe { asm!("prefetchw [{}]", in(reg) address, options(nomem, nostack, preserves_flags)) }
}
