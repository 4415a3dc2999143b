//! The paths of one process, by the ids that its histories hold.

use super::{Branch, Passed, Path, Pool, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PathId(pub u32);

struct Stored {
    start: u64,
    end: u64,
    fingerprint: u64,
    branches: Span,
    arrival: Passed,
}

pub struct Paths {
    entries: Pool<Option<Stored>>,
    branches: Pool<Branch>,
    free: Vec<PathId>,
}

impl Default for Paths {
    fn default() -> Self {
        // Memory that was never written must not read as a path.
        let mut entries = Pool::default();
        entries.push(None);
        Self {
            entries,
            branches: Pool::default(),
            free: Vec::new(),
        }
    }
}

impl Paths {
    /// No id is as high as this.
    pub fn id_limit(&self) -> usize {
        self.entries.limit() as usize
    }

    #[inline]
    pub fn get(&self, id: PathId) -> Option<Path<'_>> {
        let stored = self.entries.get(id.0)?.as_ref()?;
        Some(Path {
            start: stored.start,
            end: stored.end,
            branches: &self.branches[stored.branches],
            arrival: stored.arrival,
            fingerprint: stored.fingerprint,
        })
    }

    /// An id for code to be generated with, before its path is known.
    pub fn reserve(&mut self) -> PathId {
        (self.free.pop()).unwrap_or_else(|| PathId(self.entries.push(None)))
    }

    pub fn define(&mut self, id: PathId, path: Path) {
        self.entries[id.0] = Some(Stored {
            start: path.start,
            end: path.end,
            fingerprint: path.fingerprint,
            branches: self.branches.push_all(path.branches),
            arrival: path.arrival,
        });
    }

    /// Frees every other path.
    pub fn keep_only(&mut self, used: impl Iterator<Item = PathId>) {
        let mut kept = vec![false; self.id_limit()];
        for id in used {
            if let Some(kept) = kept.get_mut(id.0 as usize) {
                *kept = true;
            }
        }
        let branches = std::mem::take(&mut self.branches);
        self.free.clear();
        for index in (1..self.entries.limit()).rev() {
            if !kept[index as usize] {
                self.entries[index] = None;
                self.free.push(PathId(index));
            } else if let Some(stored) = &mut self.entries[index] {
                stored.branches = self.branches.push_all(&branches[stored.branches]);
            }
        }
    }
}
