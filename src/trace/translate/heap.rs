//! Translating fills megabytes of fresh heap, whose page faults would take a quarter of its time.

use std::{hint::black_box, sync::Once};

/// Just under the highest threshold that mallopt(3) allows.
const STEP: libc::c_int = 31 << 20;
/// Enough for a large compiler.
const STEPS: usize = 4;
/// Larger blocks get mappings of their own, which go back to the system when they are freed.
const LARGEST_BLOCK: libc::c_int = 8 << 20;

/// Has glibc grow the main heap in advance, and asks for huge pages there. That lasts for the rest
/// of this process, and takes no memory until it is used.
pub fn use_huge_pages() {
    static ONCE: Once = Once::new();
    // SAFETY: `sbrk(0)` only reads the break, these settings are valid at any time, and this advice
    // changes no contents.
    ONCE.call_once(|| unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, (STEPS as libc::c_int + 1) * STEP);
        libc::mallopt(libc::M_MMAP_THRESHOLD, STEP + (1 << 20));
        let start = libc::sbrk(0);
        let blocks = [(); STEPS].map(|()| black_box(libc::malloc(STEP as usize)));
        blocks.into_iter().for_each(|block| libc::free(block));
        libc::mallopt(libc::M_MMAP_THRESHOLD, LARGEST_BLOCK);
        let length = libc::sbrk(0).addr().saturating_sub(start.addr());
        libc::madvise(start, length, libc::MADV_HUGEPAGE);
    });
}
