use std::{arch::x86_64::_rdtsc, cell::Cell};

use nix::time::ClockId;

/// A history keeps this many bits of a reading.
pub const TICK_BITS: u32 = 60;
/// After this many nanoseconds the rate is known well enough to keep.
const SETTLED: u64 = 1_000_000_000;

/// Turns readings of the time-stamp counter into nanoseconds.
///
/// Virtual machines rarely publish the counter's rate. Every reading lies between the clock's
/// start and now, so comparing those two with the system's clock is enough, with no waiting.
pub struct Clock {
    start: Reading,
    /// The time since `start` that the rate is taken from.
    span: Cell<Reading>,
}

#[derive(Clone, Copy, Default)]
struct Reading {
    ticks: u64,
    nanoseconds: u64,
}

impl Reading {
    /// Takes the tightest of a few tries, since we may be preempted in the middle of one.
    fn now() -> Self {
        let attempt = |_| {
            let before = Clock::ticks();
            let time = ClockId::CLOCK_MONOTONIC
                .now()
                .map(std::time::Duration::from);
            let nanoseconds = time.unwrap_or_default().as_nanos() as u64;
            let ticks = Clock::ticks();
            (ticks.wrapping_sub(before), Self { ticks, nanoseconds })
        };
        let best = (0..4).map(attempt).min_by_key(|attempt| attempt.0);
        best.unwrap_or_default().1
    }
}

impl Default for Clock {
    fn default() -> Self {
        Self {
            start: Reading::now(),
            span: Cell::default(),
        }
    }
}

impl Clock {
    pub fn ticks() -> u64 {
        // SAFETY: every x86-64 CPU has the instruction.
        unsafe { _rdtsc() }
    }

    /// CLOCK_MONOTONIC at the clock's start, in nanoseconds.
    pub fn zero(&self) -> u64 {
        self.start.nanoseconds
    }

    /// Returns the conversion from ticks to nanoseconds since the start.
    pub fn calibrate(&self) -> impl Fn(u64) -> u64 + use<> {
        if self.span.get().nanoseconds < SETTLED {
            let now = Reading::now();
            self.span.set(Reading {
                ticks: now.ticks.wrapping_sub(self.start.ticks),
                nanoseconds: now.nanoseconds - self.start.nanoseconds,
            });
        }
        let (start, span) = (self.start.ticks, self.span.get());
        let rate = span.nanoseconds as f64 / span.ticks.max(1) as f64;
        move |ticks| {
            let unused = u64::BITS - TICK_BITS;
            // Signed, since another CPU's counter may lag a little.
            let elapsed = (ticks.wrapping_sub(start) << unused) as i64 >> unused;
            (elapsed as f64 * rate) as u64
        }
    }
}
