//! A list that grows by megabytes. A `Vec` would copy itself and leave its old pages behind, and
//! touching fresh memory costs more than translating.

use std::ops::{Index, IndexMut};

use super::{heap, prefetch};

const CHUNK: usize = 4096;
/// In bytes. Too many pools grow side by side for the CPU to foresee where.
const AHEAD: usize = 256;

/// No chunk is longer than [`CHUNK`], and only the open one can be empty.
pub struct Pool<T> {
    closed: Vec<Vec<T>>,
    open: Vec<T>,
}

/// Where some neighbours lie in a pool.
#[derive(Clone, Copy)]
#[repr(Rust, packed(2))]
pub struct Span {
    first: u32,
    count: u16,
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self {
            closed: Vec::new(),
            open: Vec::with_capacity(CHUNK),
        }
    }
}

impl<T> Pool<T> {
    /// No index is as high as this.
    #[inline]
    pub fn limit(&self) -> u32 {
        (self.closed.len() * CHUNK + self.open.len()) as u32
    }

    #[inline]
    fn room_for(&mut self, count: usize) -> &mut Vec<T> {
        if self.open.len() + count > CHUNK {
            self.add_chunk();
        }
        prefetch(self.open.as_ptr_range().end, AHEAD);
        &mut self.open
    }

    #[cold]
    #[inline(never)]
    fn add_chunk(&mut self) {
        let mut fresh = Vec::with_capacity(CHUNK);
        heap::put_to_use(fresh.spare_capacity_mut());
        self.closed.push(std::mem::replace(&mut self.open, fresh));
    }

    /// Returns the item's index.
    #[inline]
    pub fn push(&mut self, item: T) -> u32 {
        self.append(item);
        self.limit() - 1
    }

    #[inline(always)]
    pub fn append(&mut self, item: T) {
        // Tested so, the common way makes no call, and needs no registers saved.
        if self.open.len() == self.open.capacity() || self.open.len() == CHUNK {
            return self.append_to_fresh_chunk(item);
        }
        prefetch(self.open.as_ptr_range().end, AHEAD);
        self.open.push(item);
    }

    #[cold]
    #[inline(never)]
    fn append_to_fresh_chunk(&mut self, item: T) {
        self.room_for(1).push(item);
    }

    /// Keeps up to 4096 items together, which may leave some indices before them unused.
    #[inline]
    pub fn push_all(&mut self, items: &[T]) -> Span
    where
        T: Copy,
    {
        self.room_for(items.len()).extend_from_slice(items);
        Span {
            first: self.limit() - items.len() as u32,
            count: items.len() as u16,
        }
    }

    /// The chunk that would hold `index`, and its place in there.
    #[inline]
    fn locate(&self, index: u32) -> (&[T], usize) {
        let index = index as usize;
        let chunk = self.closed.get(index / CHUNK).unwrap_or(&self.open);
        (chunk, index % CHUNK)
    }

    #[inline]
    pub fn get(&self, index: u32) -> Option<&T> {
        let (chunk, place) = self.locate(index);
        chunk.get(place).filter(|_| index < self.limit())
    }

    #[inline]
    pub fn prefetch(&self, index: u32) {
        let (chunk, place) = self.locate(index);
        prefetch(chunk.as_ptr().wrapping_add(place), 0);
    }

    /// The last item that `is_early`, if all such come before the others.
    pub fn last_of(&self, is_early: impl Fn(&T) -> bool) -> Option<&T> {
        let chunk = match self.open.first() {
            Some(first) if is_early(first) => &self.open,
            _ => self.closed[..self.closed.partition_point(|it| is_early(&it[0]))].last()?,
        };
        chunk[..chunk.partition_point(is_early)].last()
    }
}

impl<T> Index<u32> for Pool<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: u32) -> &T {
        debug_assert!(index < self.limit());
        let (chunk, place) = self.locate(index);
        &chunk[place]
    }
}

impl<T> IndexMut<u32> for Pool<T> {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut T {
        debug_assert!(index < self.limit());
        let index = index as usize;
        &mut self.closed.get_mut(index / CHUNK).unwrap_or(&mut self.open)[index % CHUNK]
    }
}

impl<T> Index<Span> for Pool<T> {
    type Output = [T];

    #[inline]
    fn index(&self, Span { first, count }: Span) -> &[T] {
        let (chunk, place) = self.locate(first);
        &chunk[place..][..count.into()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_and_searches_hold_across_chunks() {
        let mut pool = Pool::default();
        let lists: Vec<Vec<u32>> = (0..400).map(|it| vec![2 * it; it as usize % 65]).collect();
        let spans: Vec<Span> = lists.iter().map(|list| pool.push_all(list)).collect();
        assert!(pool.limit() as usize > 2 * CHUNK);
        let mut latest = None;
        for ((list, span), number) in lists.iter().zip(spans).zip(0..) {
            assert_eq!(&pool[span], list);
            latest = list.last().or(latest);
            assert_eq!(pool.last_of(|&it| it <= 2 * number + 1), latest);
        }
    }
}
