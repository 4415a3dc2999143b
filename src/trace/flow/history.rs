//! A thread's ring of 32-bit words.
//!
//! The top two bits of a word say what it is, so reading can start anywhere. The program can
//! overwrite the ring by accident, so any contents must be safe to read.

use std::{
    io,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use super::{Clock, HUGE_PAGE, Mapping, Passed, PathId};

const PAYLOAD_BITS: u32 = 30;
const PAYLOAD_MASK: u32 = (1 << PAYLOAD_BITS) - 1;
/// Two such words follow a leave or a time, with the low 60 bits of its value.
pub const PAYLOAD_TAG: u32 = 1 << PAYLOAD_BITS;
/// Holds `Passed`, and above it the top four bits of the pc.
const LEAVE_TAG: u32 = 2 << PAYLOAD_BITS;
pub const TIME_HEAD: u32 = 3 << PAYLOAD_BITS;
const PAUSE: u32 = TIME_HEAD + 1;
const GAP: u32 = TIME_HEAD + 2;

/// A record that was being written, or was taken back, may have overwritten the oldest words.
const UNRELIABLE_WORDS: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record {
    Enter(PathId),
    /// The thread left its path for `pc`, and not for another path.
    Leave {
        pc: u64,
        passed: Passed,
    },
    /// A reading of the time-stamp counter.
    Time(u64),
    /// The client saw the thread stopped.
    Pause,
    Gap,
}

impl PathId {
    pub fn of_word(word: u32) -> Option<Self> {
        (word < PAYLOAD_TAG).then_some(Self(word))
    }
}

#[derive(Clone)]
pub struct Ring {
    mapping: Arc<Mapping>,
    offset: usize,
    /// In words; a power of two.
    capacity: usize,
}

impl Ring {
    pub fn new(mapping: Arc<Mapping>, offset: usize, capacity: usize) -> Self {
        Self {
            mapping,
            offset,
            capacity,
        }
    }

    pub fn private(capacity: usize) -> io::Result<Self> {
        let mapping = Mapping::anonymous(4 * capacity)?;
        Ok(Self::new(Arc::new(mapping), 0, capacity))
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn word(&self, index: usize) -> u32 {
        self.at(index as u64).load(Relaxed)
    }

    /// Backs the first huge page that begins at or after the word `index` with one, and returns the
    /// index after it. `None` if that cannot be done.
    pub fn use_huge_page(&self, index: usize) -> Option<usize> {
        let start = self.mapping.next_huge_page(self.offset + 4 * index);
        let end = (start + HUGE_PAGE - self.offset) / 4;
        (end <= self.capacity && self.mapping.use_huge_page(start)).then_some(end)
    }

    fn words(&self) -> &[AtomicU32] {
        self.mapping.words(self.offset, self.capacity)
    }

    fn at(&self, position: u64) -> &AtomicU32 {
        &self.words()[position as usize & (self.capacity - 1)]
    }
}

pub struct History {
    ring: Ring,
    /// Positions count all words ever written. This one is the next to write.
    head: u64,
    /// Older words are not part of the history, even if the ring holds them.
    tail: u64,
    /// The position and pc at which the trace began.
    origin: Option<(u64, u64)>,
    /// The head and pc after the latest step, whose leave a step from that pc makes needless.
    stepped: Option<(u64, u64)>,
    paused_at: u64,
}

impl History {
    pub fn new(ring: Ring) -> Self {
        Self {
            ring,
            head: 0,
            tail: 0,
            origin: None,
            stepped: None,
            paused_at: 0,
        }
    }

    pub fn head(&self) -> u64 {
        self.head
    }

    /// The position of the oldest word that can be read.
    pub fn oldest(&self) -> u64 {
        let kept = self.ring.capacity as u64 - UNRELIABLE_WORDS;
        self.tail.max(self.head.saturating_sub(kept))
    }

    pub fn word_count(&self) -> u64 {
        self.head - self.oldest()
    }

    /// The pc at which the trace began, if it began at `position`.
    pub fn origin_at(&self, position: u64) -> Option<u64> {
        self.origin.filter(|it| it.0 == position).map(|it| it.1)
    }

    /// Forgets everything. `pc` is where the thread is stopped, if it is.
    pub fn restart(&mut self, pc: Option<u64>) {
        self.tail = self.head;
        self.origin = pc.map(|pc| (self.head, pc));
        (self.stepped, self.paused_at) = (None, self.head);
    }

    /// Takes in what the thread wrote by itself.
    pub fn advance_to(&mut self, head: u64) {
        self.head = self.head.max(head);
    }

    /// Copies as much as fits into `ring`, and goes on there.
    pub fn move_to(&mut self, ring: Ring) {
        self.tail = self.oldest();
        let old = std::mem::replace(&mut self.ring, ring);
        for position in self.oldest()..self.head {
            let word = old.at(position).load(Relaxed);
            self.ring.at(position).store(word, Relaxed);
        }
    }

    pub fn push(&mut self, record: Record) {
        let (head, value) = match record {
            Record::Enter(id) => (id.0, None),
            Record::Leave { pc, passed } => {
                let top = (pc >> (2 * PAYLOAD_BITS)) as u32;
                (LEAVE_TAG | top << 8 | u32::from(passed.0), Some(pc))
            }
            Record::Time(ticks) => (TIME_HEAD, Some(ticks)),
            Record::Pause => (PAUSE, None),
            Record::Gap => (GAP, None),
        };
        let halves = value.into_iter().flat_map(|it| [it >> PAYLOAD_BITS, it]);
        let payload = halves.map(|half| PAYLOAD_TAG | half as u32 & PAYLOAD_MASK);
        for word in [head].into_iter().chain(payload) {
            self.ring.at(self.head).store(word, Relaxed);
            self.head += 1;
        }
    }

    /// Records a path of one instruction at `start`, which led to `pc`.
    pub fn push_step(&mut self, path: PathId, start: u64, pc: u64) {
        if self.stepped == Some((self.head, start)) {
            self.head -= 3;
        }
        self.push(Record::Enter(path));
        let passed = Passed::BY_TARGET;
        self.push(Record::Leave { pc, passed });
        self.stepped = Some((self.head, pc));
    }

    pub fn stamp(&mut self) {
        self.push(Record::Time(Clock::ticks()));
    }

    /// Whether nothing was recorded since the start or the latest pause.
    pub fn is_paused(&self) -> bool {
        self.head == self.paused_at
    }

    /// Marks a stop that the client sees, if the thread has run since the last one.
    pub fn pause(&mut self, timed: bool) {
        if !self.is_paused() {
            if timed {
                self.stamp();
            }
            self.push(Record::Pause);
            self.paused_at = self.head;
        }
    }

    /// The records from `position` on. Part of a record at the start is skipped.
    pub fn records(&self, position: u64) -> Records<'_> {
        self.records_in(position..self.head)
    }

    /// The position of the first [`Record::Enter`] in `positions`.
    pub fn find_entry(&self, mut positions: Range<u64>) -> Option<u64> {
        positions.find(|&position| PathId::of_word(self.ring.word(position as usize)).is_some())
    }

    pub fn records_in(&self, positions: Range<u64>) -> Records<'_> {
        let mut records = Records {
            words: self.ring.words(),
            position: positions.start.max(self.oldest()),
            head: positions.end.min(self.head),
        };
        while records.payload().is_some() {}
        records
    }

    /// The paths that the history mentions.
    pub fn paths(&self) -> impl Iterator<Item = PathId> {
        self.paths_in(self.oldest()..self.head)
    }

    pub fn paths_in(&self, positions: Range<u64>) -> impl Iterator<Item = PathId> {
        let mut records = self.records_in(positions);
        let before_wrap = records.next_words();
        records.skip_words(before_wrap.len());
        let words = before_wrap.iter().chain(records.next_words());
        words.filter_map(|word| PathId::of_word(word.load(Relaxed)))
    }
}

pub struct Records<'a> {
    words: &'a [AtomicU32],
    position: u64,
    head: u64,
}

impl<'a> Records<'a> {
    #[inline]
    fn peek(&self) -> Option<u32> {
        let index = self.position as usize & (self.words.len() - 1);
        (self.position < self.head).then(|| self.words[index].load(Relaxed))
    }

    /// The words that come next, up to the end of the ring. That of a [`Record::Enter`] is its id.
    pub fn next_words(&self) -> &'a [AtomicU32] {
        let words = &self.words[self.position as usize & (self.words.len() - 1)..];
        &words[..words
            .len()
            .min(self.head.saturating_sub(self.position) as usize)]
    }

    pub fn skip_words(&mut self, count: usize) {
        self.position += count as u64;
    }

    fn payload(&mut self) -> Option<u64> {
        let word = self.peek().filter(|it| it & !PAYLOAD_MASK == PAYLOAD_TAG)?;
        self.position += 1;
        Some((word & PAYLOAD_MASK).into())
    }

    #[cold]
    fn rare(&mut self, head: u32) -> Option<Record> {
        let mut value = || Some(self.payload()? << PAYLOAD_BITS | self.payload()?);
        match head {
            TIME_HEAD => value().map(Record::Time),
            PAUSE => Some(Record::Pause),
            LEAVE_TAG..TIME_HEAD => Some(Record::Leave {
                pc: u64::from(head >> 8) << (2 * PAYLOAD_BITS) | value()?,
                passed: Passed(head as u8),
            }),
            _ => None,
        }
    }
}

impl Iterator for Records<'_> {
    type Item = Record;

    #[inline]
    fn next(&mut self) -> Option<Record> {
        let word = self.peek()?;
        self.position += 1;
        Some(match PathId::of_word(word) {
            Some(id) => Record::Enter(id),
            None => self.rare(word).unwrap_or(Record::Gap),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn record() -> impl Strategy<Value = Record> {
        let leave = |(pc, passed)| Record::Leave {
            pc,
            passed: Passed(passed),
        };
        prop_oneof![
            (1..PAYLOAD_TAG).prop_map(|id| Record::Enter(PathId(id))),
            any::<(u64, u8)>().prop_map(leave),
            (0..1u64 << 60).prop_map(Record::Time),
            Just(Record::Pause),
            Just(Record::Gap),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_ring_keeps_an_exact_tail_also_when_moved(
            records in prop::collection::vec(record(), 0..200),
            new_capacity in prop::sample::select(vec![32, 64, 256]),
        ) {
            let mut history = History::new(Ring::private(64).unwrap());
            records.iter().for_each(|&record| history.push(record));
            history.move_to(Ring::private(new_capacity).unwrap());
            let read: Vec<Record> = history.records(0).collect();
            prop_assert!(records.ends_with(&read));
            prop_assert!(read.len() >= records.len().min(8));
        }
    }
}
