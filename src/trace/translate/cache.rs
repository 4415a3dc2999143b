//! The fragments that exist, and which of the program's code each depends on.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    sync::Arc,
};

use super::{
    Key, Mode,
    assembler::Assembler,
    emit::{Emitter, PathIds},
    links::{Links, TABLES_SIZE},
    operands::Binder,
    plan::Plan,
    recipe::Mark,
};
use crate::{
    process::{Region, Target},
    trace::flow::{Mapping, Paths},
};

const PAGE_BITS: u32 = 12;
/// More than any one fragment, or its stubs, can take.
const RESERVE: u32 = 16 << 10;
/// How many edges past a needed fragment are translated while there is nothing else to do.
const LOOKAHEAD: u8 = 1;
const MOST_QUEUED: usize = 256;

struct Fragment {
    key: Key,
    body: u32,
    paths: PathIds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    /// The instruction there must be run in place.
    Untranslatable,
    CacheFull,
}

pub struct Cache {
    mode: Mode,
    pub links: Links,
    hot: Assembler,
    /// Stubs lie below this range, fragments in it.
    hot_range: Range<u32>,
    fragments: Vec<Fragment>,
    /// The fragments that have code on each page, and perhaps some that are gone.
    by_page: BTreeMap<u64, Vec<u32>>,
    /// The executable regions that the program has run in, by their end.
    regions: BTreeMap<u64, Region>,
    /// Places that may be needed soon, with the lookahead that is left for them.
    likely: VecDeque<(Key, u8)>,
    plan: Plan,
    binder: Binder,
    successors: Vec<Key>,
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

impl Cache {
    /// Starts afresh in `memory`, which no thread may be running in.
    pub fn new(mode: Mode, memory: Arc<Mapping>, range: &Range<u64>) -> Self {
        let (start, end) = (range.start as u32, range.end as u32);
        let free = start + TABLES_SIZE as u32;
        let hot_start = (free + (end - free) / 4).next_multiple_of(1 << PAGE_BITS);
        Self {
            mode,
            links: Links::new(memory, start),
            hot: Assembler::at(hot_start),
            hot_range: hot_start..end,
            fragments: Vec::new(),
            by_page: BTreeMap::new(),
            regions: BTreeMap::new(),
            likely: VecDeque::new(),
            plan: Plan::default(),
            binder: Binder::new(),
            successors: Vec::new(),
        }
    }

    pub fn mark_at(&self, address: u64) -> Option<Mark> {
        let in_fragment = self.hot.find_mark(address);
        in_fragment.or_else(|| self.links.cold.find_mark(address))
    }

    /// The address at which a thread goes on at `key`.
    pub fn enter(&mut self, target: &Target, paths: &mut Paths, key: Key) -> Result<u32, Missing> {
        let region = self.known_region(key.pc);
        // We may have been asked because a guard failed.
        if region.is_some_and(|region| region.permissions.write || region.shared) {
            let stale = |fragment: &Fragment, paths: &Paths| {
                let mut own = fragment.paths.iter().filter_map(|&id| paths.get(id));
                fragment.key == key
                    && !own.all(|path| path.is_current(|at, code| target.read_some(at, code)))
            };
            self.discard(key.pc..key.pc + 1, |fragment| stale(fragment, paths));
        }
        if let Some(body) = self.links.body(key) {
            return Ok(body);
        }
        if self.known_region(key.pc).is_none() {
            let regions = target.regions().unwrap_or_default().into_iter();
            let mut regions = regions.filter(|it| it.permissions.execute && it.permissions.read);
            if let Some(region) = regions.find(|region| region.range.contains(&key.pc)) {
                self.learn(region);
            }
        }
        self.translate(target, paths, key, LOOKAHEAD)
    }

    /// The kernel merges neighbours, so a region may have grown over ones that we know.
    fn learn(&mut self, region: Region) {
        (self.regions).retain(|_, known| !overlap(&known.range, &region.range));
        // A look just past a neighbour's end may have found these pages unreadable.
        self.plan.source.forget(&region.range);
        self.links.occupy(&region.range);
        self.regions.insert(region.range.end, region);
    }

    fn known_region(&self, address: u64) -> Option<&Region> {
        region_at(&self.regions, address)
    }

    /// Translates one fragment that may be needed soon; false if there is none.
    pub fn work_ahead(&mut self, target: &Target, paths: &mut Paths) -> bool {
        while let Some((key, lookahead)) = self.likely.pop_front() {
            if self.links.body(key).is_none() {
                let _ = self.translate(target, paths, key, lookahead);
                return true;
            }
        }
        false
    }

    fn translate(
        &mut self,
        target: &Target,
        paths: &mut Paths,
        key: Key,
        lookahead: u8,
    ) -> Result<u32, Missing> {
        if self.hot.here() + RESERVE > self.hot_range.end
            || self.links.cold.here() + RESERVE > self.hot_range.start
        {
            return Err(Missing::CacheFull);
        }
        let region = region_at(&self.regions, key.pc).ok_or(Missing::Untranslatable)?;
        let ending = self.plan.make(target, region, key);
        let ending = ending.ok_or(Missing::Untranslatable)?;
        let mut emitter = Emitter {
            mode: self.mode,
            plan: &self.plan,
            code: &mut self.hot,
            links: &mut self.links,
            paths,
            binder: &mut self.binder,
            successors: &mut self.successors,
        };
        let (doors, ids) = emitter.emit(key, ending);
        // Its stub exists from now on, so that discarding it never needs room.
        if doors.check.is_none() {
            self.links.stub(key);
        }
        self.links.publish(Some(&mut self.hot));
        self.links.connect(key, doors);

        let index = self.fragments.len() as u32;
        let fragment = Fragment {
            key,
            body: doors.body,
            paths: ids,
        };
        for run in fragment.code(paths) {
            for page in run.start >> PAGE_BITS..=(run.end - 1) >> PAGE_BITS {
                let dependents = self.by_page.entry(page).or_default();
                if dependents.last() != Some(&index) {
                    dependents.push(index);
                }
            }
        }
        self.fragments.push(fragment);

        // What follows the latest miss is the most urgent.
        let successors = self.successors.drain(..).filter(|_| lookahead > 0);
        for key in successors.filter(|&key| self.links.body(key).is_none()) {
            self.likely.push_front((key, lookahead - 1));
        }
        self.likely.truncate(MOST_QUEUED);
        Ok(doors.body)
    }

    /// Whether a change to the mappings in `range` could affect any fragment.
    pub fn depends_on(&self, range: &Range<u64>) -> bool {
        let mut above = self.regions.range(range.start.saturating_add(1)..);
        above
            .next()
            .is_some_and(|(_, it)| overlap(&it.range, range))
    }

    /// The code around `address` may from now on change unseen, like code in a shared mapping.
    pub fn distrust(&mut self, paths: &Paths, address: u64) {
        if let Some(region) = self.known_region(address).filter(|it| !it.shared).cloned() {
            self.invalidate(paths, &region.range);
            self.learn(Region {
                shared: true,
                ..region
            });
        }
    }

    /// The mappings in `range` have changed.
    pub fn remap(&mut self, paths: &Paths, range: &Range<u64>) {
        let affected = |region: &Region| overlap(&region.range, range);
        let gone: Vec<Region> = self
            .regions
            .values()
            .filter(|it| affected(it))
            .cloned()
            .collect();
        for region in gone {
            self.regions.remove(&region.range.end);
            // Fragments on either side stay, so we must go on watching there.
            for rest in [region.range.start..range.start, range.end..region.range.end] {
                if !rest.is_empty() {
                    let (end, region) = (rest.end, region.clone());
                    self.regions.insert(
                        end,
                        Region {
                            range: rest,
                            ..region
                        },
                    );
                }
            }
        }
        self.invalidate(paths, range);
    }

    /// Discards the fragments that hold a copy of any code in `range`.
    pub fn invalidate(&mut self, paths: &Paths, range: &Range<u64>) {
        let copies = |fragment: &Fragment| fragment.code(paths).any(|run| overlap(&run, range));
        self.discard(range.clone(), copies);
        self.plan.source.forget(range);
    }

    fn discard(&mut self, near: Range<u64>, is_stale: impl Fn(&Fragment) -> bool) {
        if near.is_empty() {
            return;
        }
        let pages = near.start >> PAGE_BITS..=(near.end - 1) >> PAGE_BITS;
        for dependents in self.by_page.range_mut(pages).map(|entry| entry.1) {
            dependents.retain(|&index| {
                let fragment = &self.fragments[index as usize];
                if self.links.body(fragment.key) != Some(fragment.body) {
                    return false;
                }
                let stale = is_stale(fragment);
                if stale {
                    self.links.disconnect(fragment.key);
                }
                !stale
            });
        }
    }
}

fn region_at(regions: &BTreeMap<u64, Region>, address: u64) -> Option<&Region> {
    let (_, region) = regions.range(address.checked_add(1)?..).next()?;
    region.range.contains(&address).then_some(region)
}

impl Fragment {
    /// The code that it depends on. That includes its first byte, even if it only leads there.
    fn code(&self, paths: &Paths) -> impl Iterator<Item = Range<u64>> {
        let own = self.paths.iter().filter_map(|&id| paths.get(id));
        let first_byte = self.key.pc..self.key.pc + 1;
        own.flat_map(|path| path.runs()).chain([first_byte])
    }
}
