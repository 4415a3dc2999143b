//! Fresh memory, got cheaply: in huge pages while those are cheaper, and else many pages at a time.
//!
//! Translating fills megabytes of fresh memory, whose page faults would take a quarter of its time.
//! But a virtual machine may have handed its free huge pages to its host, and getting one back costs
//! several times as much as 512 small pages, which mostly come from scraps that it has kept.

use std::{
    hint::black_box,
    ops::Range,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use nix::time::ClockId;

use crate::process::PAGE_SIZE;

/// In CPU time. As many small pages cost about half of this.
const TOO_DEAR: Duration = Duration::from_millis(3);

/// Just under the highest threshold that mallopt(3) allows.
const STEP: libc::c_int = 31 << 20;
/// Enough for a large compiler.
const STEPS: usize = 4;
/// Larger blocks get mappings of their own, which go back to the system when they are freed.
const LARGEST_BLOCK: libc::c_int = 8 << 20;

static ARE_DEAR: AtomicBool = AtomicBool::new(false);
static GOT_LATEST: AtomicBool = AtomicBool::new(false);
static HEAP: OnceLock<Range<usize>> = OnceLock::new();

/// Has glibc grow the main heap in advance, so that there is a range to ask huge pages for. That
/// lasts for the rest of this process, and takes no memory until it is used.
pub fn grow_heap() {
    // SAFETY: `sbrk(0)` only reads the break, and these settings are valid at any time.
    HEAP.get_or_init(|| unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, (STEPS as libc::c_int + 1) * STEP);
        libc::mallopt(libc::M_MMAP_THRESHOLD, STEP + (1 << 20));
        let start = libc::sbrk(0).addr();
        let blocks = [(); STEPS].map(|()| black_box(libc::malloc(STEP as usize)));
        blocks.into_iter().for_each(|block| libc::free(block));
        libc::mallopt(libc::M_MMAP_THRESHOLD, LARGEST_BLOCK);
        start..libc::sbrk(0).addr()
    });
}

/// Whether fresh memory must be expected to come in small pages.
pub fn are_small() -> bool {
    !GOT_LATEST.load(Relaxed)
}

/// Lets `get` try for one huge page, unless an earlier one was too dear, and says whether it got
/// one. The heap's faults cannot be timed, so it goes by these.
pub(super) fn if_cheap(get: impl FnOnce() -> bool) -> bool {
    if ARE_DEAR.load(Relaxed) {
        return false;
    }
    let start = cpu_time();
    let got = get();
    let cost = cpu_time().saturating_sub(start);
    GOT_LATEST.store(got && cost <= TOO_DEAR, Relaxed);
    if cost > TOO_DEAR {
        tracing::debug!("a huge page took {cost:?}, so small ones are used from now on");
        ARE_DEAR.store(true, Relaxed);
        advise_heap(libc::MADV_NOHUGEPAGE);
    } else if got {
        advise_heap(libc::MADV_HUGEPAGE);
    }
    got
}

/// Maps the pages of `memory` for writing, which costs less than a fault for each. Linux before 5.14
/// leaves them to their faults.
pub(super) fn populate<T>(memory: *const [T]) {
    let start = memory.addr() - memory.addr() % PAGE_SIZE as usize;
    let end = memory.addr() + memory.len() * size_of::<T>();
    // SAFETY: this advice changes no contents, wherever it points.
    unsafe { libc::madvise(start as _, end - start, libc::MADV_POPULATE_WRITE) };
}

fn cpu_time() -> Duration {
    let now = ClockId::CLOCK_THREAD_CPUTIME_ID.now();
    now.map_or(Duration::ZERO, Duration::from)
}

/// Only for advice about page sizes.
fn advise_heap(advice: libc::c_int) {
    let Some(heap) = HEAP.get() else { return };
    // SAFETY: this advice changes no contents.
    unsafe { libc::madvise(heap.start as _, heap.len(), advice) };
}
