//! Works out routes from a sample of the records.

use super::{BREAK, MOST_STRETCHES, STRETCH};
use crate::trace::{
    flow::{BranchKind, Path, PathId, Paths},
    translate::{
        Entry, Key,
        cache::Cache,
        plan::{Route, Turn},
    },
};

/// About one record in 32 is sampled, and a route pays for itself in two thousand passes.
const HOT_ARRIVALS: usize = 64;
/// More routes than this crowd each other out of the CPU's caches, so each raises the bar by one.
const CHEAP_ROUTES: usize = 1024;
/// A route is chosen from this many passes in one sample.
const FEWEST_VISITS: usize = 8;
const MOST_VISITS: usize = 128;
/// It ends where less than one pass in this many, or fewer than three, are still on it.
const SMALLEST_SHARE: usize = 16;
const FEWEST_FOLLOWERS: usize = 3;
const MOST_TURNS: usize = 48;
/// A loop is unrolled until one record stands for this many branches.
const UNROLLED_TURNS: usize = 8;
/// A wrong guess at an indirect branch costs more than none.
const SURE_PER_CENT: usize = 60;

/// In a sample.
type Position = u16;
const _: () = assert!(MOST_STRETCHES * (STRETCH + 1) <= Position::MAX as usize);

#[derive(Clone, Copy, Default)]
struct Seen {
    /// How often it began a fragment in all samples, given the routes found before.
    arrivals: u16,
    /// The rest is about the present sample.
    count: u16,
    latest: Position,
    /// The index of the paths that its route takes in; 0 if it has none.
    course: u16,
}

/// Keeps count from one sample to the next.
#[derive(Default)]
pub struct Scout {
    /// By path.
    seen: Vec<Seen>,
}

#[derive(Default)]
pub struct Report {
    pub routes: Vec<Route>,
    /// Where the arrivals have just doubled.
    pub in_use: Vec<Key>,
}

impl Scout {
    /// Goes through the sample as the program would if each route existed once it is found.
    pub fn find(&mut self, sample: &[PathId], paths: &Paths, cache: &Cache) -> Report {
        self.seen.resize(paths.id_limit(), Seen::default());
        let earlier = self.count(sample);
        let (mut report, mut courses) = (Report::default(), vec![Vec::new()]);
        let mut position = 0;
        while let Some(&id) = sample.get(position) {
            let head = &mut self.seen[id.0 as usize];
            head.arrivals = head.arrivals.saturating_add(1);
            if head.arrivals > 1 && head.arrivals.is_power_of_two() {
                report.in_use.extend(paths.get(id).and_then(key_of));
            }
            let routes = cache.route_count() + report.routes.len();
            let bar = HOT_ARRIVALS + routes.saturating_sub(CHEAP_ROUTES);
            if let Some(count) = head.take_if_hot(bar)
                && let Some(key) = paths
                    .get(id)
                    .and_then(key_of)
                    .filter(|&key| cache.may_reroute(key))
            {
                let before = |&visit: &Position| Some(earlier[usize::from(visit)]);
                let visits = std::iter::successors(Some(head.latest), before);
                let visits = visits.take(count).step_by(count.div_ceil(MOST_VISITS));
                let (course, turns) = usual_course(sample, paths, id, visits.collect());
                if !turns.is_empty() {
                    head.course = courses.len() as u16;
                    courses.push(course);
                    report.routes.push(Route { key, turns });
                }
            }
            let course = &courses[usize::from(head.course)];
            let ahead = sample[position..].iter().zip(course);
            position += ahead.take_while(|(a, b)| a == b).count().max(1);
        }
        for id in sample {
            let seen = &mut self.seen[id.0 as usize];
            (seen.count, seen.course) = (0, 0);
        }
        report
    }

    /// Returns, for each record, the position of the previous one of its path.
    fn count(&mut self, sample: &[PathId]) -> Vec<Position> {
        let note = |(id, position): (&PathId, Position)| {
            let seen = &mut self.seen[id.0 as usize];
            seen.count += 1;
            std::mem::replace(&mut seen.latest, position)
        };
        sample.iter().zip(0..).map(note).collect()
    }
}

impl Seen {
    /// Returns its number of visits when it turns out hot, which is once in a sample at most.
    fn take_if_hot(&mut self, bar: usize) -> Option<usize> {
        let count = usize::from(self.count);
        (usize::from(self.arrivals) >= bar && count >= FEWEST_VISITS).then(|| {
            (self.arrivals, self.count) = (0, 0);
            count
        })
    }
}

/// `None` for a path that only tells of an exit.
fn key_of(path: Path) -> Option<Key> {
    let mut entries = [Entry::Direct, Entry::Indirect].into_iter();
    let entry = entries.find(|entry| entry.arrival() == path.arrival)?;
    Some(Key::new(path.start, entry))
}

/// Follows the majority of the `visits` of `head`, for as long as enough of them agree.
fn usual_course(
    sample: &[PathId],
    paths: &Paths,
    head: PathId,
    mut visits: Vec<Position>,
) -> (Vec<PathId>, Vec<Turn>) {
    let (mut course, mut turns) = (vec![head], Vec::new());
    let enough = (visits.len() / SMALLEST_SHARE).max(FEWEST_FOLLOWERS);
    while turns.len() < MOST_TURNS {
        let follower = |visit: &Position| {
            let id = sample.get(usize::from(*visit) + course.len());
            id.filter(|&&id| id != BREAK).map(|id| id.0)
        };
        let mut followers = Vec::from_iter(visits.iter().filter_map(follower));
        followers.sort_unstable();
        let Some(most) = followers.chunk_by(u32::eq).max_by_key(|it| it.len()) else {
            break;
        };
        let next = PathId(most[0]);
        let (Some(from), Some(to)) = (paths.get(course[course.len() - 1]), paths.get(next)) else {
            break;
        };
        let mut last = None;
        for (branch, to) in from.passage(to.arrival, to.start) {
            turns.push(Turn { at: branch.at, to });
            last = Some(branch);
        }
        let times = |id| course.iter().filter(|&&it| it == id).count();
        let is_lap_too_many = match next == head {
            true => turns.len() >= UNROLLED_TURNS,
            false => times(next) >= times(head),
        };
        let is_guess = last.is_some_and(|it| it.kind.is_indirect() && !it.followed);
        if most.len() < enough
            || last.is_some_and(|it| it.kind == BranchKind::Far)
            || is_guess && most.len() * 100 < followers.len() * SURE_PER_CENT
            || is_lap_too_many
        {
            break;
        }
        visits.retain(|visit| follower(visit) == Some(next.0));
        course.push(next);
    }
    // One path alone is no better than the fragment that it is from.
    if course.len() == 1 {
        turns.clear();
    }
    (course, turns)
}
