use std::{
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

/// How long to poll before sleeping.
///
/// Waking a sleeping CPU costs more than most ptrace operations, so a short poll pays while
/// answers come quickly. The allowance shrinks to nothing when they do not, and on a single CPU,
/// where polling would only delay the answer.
pub struct Patience {
    allowance: Duration,
    since: Instant,
}

const LONGEST: Duration = Duration::from_micros(400);

static SEVERAL_CPUS: LazyLock<bool> =
    LazyLock::new(|| thread::available_parallelism().is_ok_and(|count| count.get() > 1));

impl Default for Patience {
    fn default() -> Self {
        Self {
            allowance: LONGEST,
            since: Instant::now(),
        }
    }
}

impl Patience {
    pub fn polling_can_pay() -> bool {
        *SEVERAL_CPUS
    }

    /// Starts a new wait.
    pub fn restart(&mut self) {
        self.since = Instant::now();
    }

    /// Whether to poll once more. If so, whatever else wants this CPU has had its turn.
    pub fn keep_polling(&self) -> bool {
        let worthwhile = Self::polling_can_pay() && self.since.elapsed() < self.allowance;
        if worthwhile {
            thread::yield_now();
        }
        worthwhile
    }

    /// Learns from a wait that has just ended, and starts the next.
    pub fn answered(&mut self) {
        let now = Instant::now();
        self.allowance = if now - self.since <= LONGEST {
            LONGEST
        } else {
            self.allowance / 2
        };
        self.since = now;
    }
}
