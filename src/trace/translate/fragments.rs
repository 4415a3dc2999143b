//! Which of the program's code each fragment depends on.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Key, plan::pages_of};
use crate::trace::flow::{Path, PathId, Paths, Pool, Span};

/// What must be known of a fragment when it is discarded.
#[derive(Clone, Copy)]
pub enum Part {
    Path(PathId),
    /// A byte that makes a guess at an indirect branch count as wrong if it is cleared.
    Guess(u32),
    /// It holds the call site of the branch that ends this path.
    CallSite(PathId),
}

#[derive(Clone, Copy)]
pub struct Fragment<'a> {
    pub key: Key,
    pub body: u32,
    pub parts: &'a [Part],
}

impl<'a> Fragment<'a> {
    pub fn paths(self, paths: &'a Paths) -> impl Iterator<Item = Path<'a>> {
        self.parts.iter().filter_map(|part| match *part {
            Part::Path(id) => paths.get(id),
            _ => None,
        })
    }

    /// The code that it depends on. That includes its first byte, even if it only leads there.
    pub fn code(self, paths: &'a Paths) -> impl Iterator<Item = Range<u64>> {
        let first_byte = self.key.pc..self.key.pc + 1;
        self.paths(paths).flat_map(Path::runs).chain([first_byte])
    }
}

#[derive(Default)]
pub struct Fragments {
    all: Pool<(Key, u32, Span)>,
    parts: Pool<Part>,
    /// Those that have code on each page, and perhaps some that are gone.
    by_page: FxHashMap<u64, Vec<u32>>,
}

impl Fragments {
    pub fn count(&self) -> u32 {
        self.all.limit()
    }

    pub fn add(&mut self, fragment: Fragment, pages: &[u64]) {
        let parts = self.parts.push_all(fragment.parts);
        let index = self.all.push((fragment.key, fragment.body, parts));
        for &page in pages {
            self.by_page.entry(page).or_default().push(index);
        }
    }

    /// Goes through the fragments on the pages of `near`, and forgets those that it should not `keep`.
    pub fn retain(&mut self, near: &Range<u64>, mut keep: impl FnMut(Fragment) -> bool) {
        if near.is_empty() {
            return;
        }
        let pages = pages_of(near);
        let pages = match pages.end() - pages.start() < self.by_page.len() as u64 {
            true => Vec::from_iter(pages),
            false => Vec::from_iter(self.by_page.keys().copied().filter(|it| pages.contains(it))),
        };
        for page in pages {
            let Some(dependents) = self.by_page.get_mut(&page) else {
                continue;
            };
            dependents.retain(|&index| {
                let (key, body, parts) = self.all[index];
                let parts = &self.parts[parts];
                keep(Fragment { key, body, parts })
            });
        }
    }
}
