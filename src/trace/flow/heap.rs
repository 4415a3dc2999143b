//! Makes the server's heap ready for the megabytes that translating fills.

use std::{
    hint::black_box,
    ops::Range,
    ptr,
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use super::pages::{self, Frontier};

/// Just under the highest threshold that mallopt(3) allows.
const STEP: libc::c_int = 31 << 20;
/// Enough for a large compiler.
const STEPS: usize = 4;
/// Larger blocks get mappings of their own, which go back to the system when they are freed.
const LARGEST_BLOCK: libc::c_int = 8 << 20;

static GROWN: OnceLock<Range<usize>> = OnceLock::new();
/// How many bytes of that have been in use, roughly.
static USED: AtomicUsize = AtomicUsize::new(0);
static READY: Mutex<Frontier> = Mutex::new(Frontier::START);

/// Has glibc grow the main heap in advance, so that there is a range to ask pages for. That lasts
/// for the rest of this process, and takes no memory until it is used.
pub fn grow() {
    // SAFETY: `sbrk(0)` only reads the break, and these settings are valid at any time.
    GROWN.get_or_init(|| unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, (STEPS as libc::c_int + 1) * STEP);
        libc::mallopt(libc::M_MMAP_THRESHOLD, STEP + (1 << 20));
        let start = libc::sbrk(0).addr();
        let blocks = [(); STEPS].map(|()| black_box(libc::malloc(STEP as usize)));
        blocks.into_iter().for_each(|block| libc::free(block));
        libc::mallopt(libc::M_MMAP_THRESHOLD, LARGEST_BLOCK);
        start..libc::sbrk(0).addr()
    });
    // The system may give them unasked.
    if pages::huge_ones_are_dear() {
        use_huge_pages(false);
    }
}

/// `block` has just been allocated, and is about to be filled.
pub(super) fn put_to_use<T>(block: &[T]) {
    pages::populate(block);
    let end = block.as_ptr_range().end.addr();
    if let Some(grown) = GROWN.get().filter(|grown| grown.contains(&end)) {
        USED.fetch_max(end - grown.start, Relaxed);
    }
}

/// Gets a few of the pages that will soon be needed, if any are missing.
pub fn prepare() {
    if let Some(grown) = GROWN.get()
        && let Ok(mut ready) = READY.lock()
        && let Some(next) = ready.advance(USED.load(Relaxed))
        && next.end <= grown.len()
    {
        let start = ptr::without_provenance::<u8>(grown.start + next.start);
        pages::populate(ptr::slice_from_raw_parts(start, next.len()));
    }
}

pub(super) fn use_huge_pages(wanted: bool) {
    let Some(grown) = GROWN.get() else { return };
    let advice = match wanted {
        true => libc::MADV_HUGEPAGE,
        false => libc::MADV_NOHUGEPAGE,
    };
    // SAFETY: this advice changes no contents.
    unsafe { libc::madvise(grown.start as _, grown.len(), advice) };
}
