//! When to look at what the program is running: often while that pays, and never while it idles.

use std::time::{Duration, Instant};

use crate::trace::translate::doorbell::Doorbell;

const SHORTEST: Duration = Duration::from_millis(2);
const LONGEST: Duration = Duration::from_millis(64);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Finding {
    Idle,
    NothingNew,
    Routes,
}

pub struct Alarm {
    doorbell: Doorbell,
    period: Duration,
    due: Option<Instant>,
}

impl Alarm {
    pub fn new(doorbell: Doorbell) -> Self {
        Self {
            doorbell,
            period: SHORTEST,
            due: None,
        }
    }

    pub fn period(&self) -> Duration {
        self.period
    }

    pub fn is_due(&self) -> bool {
        self.due.is_some_and(|due| Instant::now() >= due)
    }

    pub fn is_off(&self) -> bool {
        self.due.is_none()
    }

    pub fn stir(&mut self) {
        if self.is_off() {
            self.set(Some(SHORTEST));
        }
    }

    pub fn looked(&mut self, finding: Finding) {
        self.set(match finding {
            Finding::Idle if self.period == LONGEST => None,
            Finding::Routes => Some(SHORTEST),
            _ => Some(LONGEST.min(2 * self.period)),
        });
    }

    fn set(&mut self, period: Option<Duration>) {
        self.period = period.unwrap_or(LONGEST);
        // The bell and this clock are not in step, so a ring that is a little early counts.
        self.due = period.map(|period| Instant::now() + period * 3 / 4);
        self.doorbell.ring_every(period);
    }
}
