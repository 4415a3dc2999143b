use std::{
    cell::Cell,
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
/// A program that is being translated stands still for two wake-ups, and its next question is rarely
/// further off than this.
const AFTER_A_QUESTION: Duration = Duration::from_millis(2);

/// On a crowded CPU, a yield can cost a whole time slice, whereas a sleeper is woken at once.
const TIME_SLICE: Duration = Duration::from_millis(1);
/// Polling then rests, for twice as long each time that the crowd is still there.
const SHORTEST_REST: Duration = Duration::from_millis(50);
const LONGEST_REST: Duration = Duration::from_millis(1600);

thread_local! {
    /// The end and the length of the latest rest.
    static REST: Cell<Option<(Instant, Duration)>> = const { Cell::new(None) };
}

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
        let now = Instant::now();
        let worthwhile = Self::polling_can_pay()
            && now - self.since < self.allowance
            && REST.get().is_none_or(|(end, _)| now >= end);
        if worthwhile {
            thread::yield_now();
            if now.elapsed() > TIME_SLICE {
                let recent = REST.get().filter(|&(end, _)| now - end < SHORTEST_REST);
                let length = recent.map_or(SHORTEST_REST, |it| LONGEST_REST.min(2 * it.1));
                REST.set(Some((Instant::now() + length, length)));
            }
        }
        worthwhile
    }

    /// Starts a longer wait, after an engine has served a running thread.
    pub fn served(&mut self) {
        (self.allowance, self.since) = (AFTER_A_QUESTION, Instant::now());
    }

    /// Learns from a wait that has just ended, and starts the next.
    pub fn answered(&mut self) {
        let now = Instant::now();
        self.allowance = if now - self.since <= LONGEST {
            self.allowance.max(LONGEST)
        } else {
            self.allowance.min(LONGEST) / 2
        };
        self.since = now;
    }
}
