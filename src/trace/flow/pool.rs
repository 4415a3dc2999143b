//! A list that grows by megabytes. A `Vec` would copy itself and leave its old pages behind, and
//! touching fresh memory costs more than translating.

use std::ops::{Index, IndexMut};

use super::prefetch;

const CHUNK: usize = 4096;
/// In bytes. Too many pools grow side by side for the CPU to foresee where.
const AHEAD: usize = 256;

pub struct Pool<T> {
    /// None is empty, or longer than [`CHUNK`].
    chunks: Vec<Vec<T>>,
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
        Self { chunks: Vec::new() }
    }
}

impl<T> Pool<T> {
    /// No index is as high as this.
    #[inline]
    pub fn limit(&self) -> u32 {
        let last = self.chunks.last();
        last.map_or(0, |last| (self.chunks.len() - 1) * CHUNK + last.len()) as u32
    }

    #[inline]
    fn room_for(&mut self, count: usize) -> &mut Vec<T> {
        if (self.chunks.last()).is_none_or(|last| last.len() + count > CHUNK) {
            self.add_chunk();
        }
        let last = self.chunks.len() - 1;
        prefetch(self.chunks[last].as_ptr_range().end, AHEAD);
        &mut self.chunks[last]
    }

    #[cold]
    fn add_chunk(&mut self) {
        self.chunks.push(Vec::with_capacity(CHUNK));
    }

    /// Returns the item's index.
    #[inline]
    pub fn push(&mut self, item: T) -> u32 {
        self.room_for(1).push(item);
        self.limit() - 1
    }

    /// Keeps up to 4096 items together, which may leave some indices before them unused.
    #[inline]
    pub fn push_all(&mut self, items: &[T]) -> Span
    where
        T: Copy,
    {
        if !items.is_empty() {
            self.room_for(items.len()).extend_from_slice(items);
        }
        Span {
            first: self.limit() - items.len() as u32,
            count: items.len() as u16,
        }
    }

    #[inline]
    pub fn get(&self, index: u32) -> Option<&T> {
        let index = index as usize;
        self.chunks.get(index / CHUNK)?.get(index % CHUNK)
    }

    /// The last item that `is_early`, if all such come before the others.
    pub fn last_of(&self, is_early: impl Fn(&T) -> bool) -> Option<&T> {
        let after = self.chunks.partition_point(|chunk| is_early(&chunk[0]));
        let chunk = self.chunks[..after].last()?;
        chunk[..chunk.partition_point(is_early)].last()
    }
}

impl<T> Index<u32> for Pool<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: u32) -> &T {
        &self.chunks[index as usize / CHUNK][index as usize % CHUNK]
    }
}

impl<T> IndexMut<u32> for Pool<T> {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut T {
        &mut self.chunks[index as usize / CHUNK][index as usize % CHUNK]
    }
}

impl<T> Index<Span> for Pool<T> {
    type Output = [T];

    #[inline]
    fn index(&self, Span { first, count }: Span) -> &[T] {
        match self.chunks.get(first as usize / CHUNK) {
            Some(chunk) => &chunk[first as usize % CHUNK..][..count.into()],
            None => &[],
        }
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
