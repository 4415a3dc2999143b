//! Notices what may change the program's code, or end its translation.

use std::{fs, ops::Range};

use super::Translator;
use crate::{
    process::{
        Executed, Target,
        x86_64::{self, Syscall},
    },
    trace::{
        flow::Paths,
        translate::syscalls::{self, Effect},
    },
};

impl Translator {
    pub(super) fn must_step(&self, target: &Target, call: &Syscall) -> bool {
        match syscalls::effect(call) {
            Effect::None => false,
            Effect::Remaps([range, Range { start: 0, end: 0 }]) => {
                self.cache.depends_on(&range) || self.arena.overlaps(&range)
            }
            Effect::WritesAt { descriptor, offset } => self.writes_code(target, descriptor, offset),
            _ => true,
        }
    }

    fn writes_code(&self, target: &Target, descriptor: u32, offset: u64) -> bool {
        let file = || fs::read_link(target.proc_path(&format!("fd/{descriptor}")));
        self.cache.depends_on(&(offset..offset.saturating_add(1)))
            && file().is_ok_and(|file| file.starts_with("/proc") && file.ends_with("mem"))
    }

    /// Call both before and after an instruction is stepped in place. Before, so that no thread
    /// runs stale code once a system call has taken effect; after, for what was translated meanwhile.
    pub fn observe(&mut self, target: &Target, paths: &Paths, step: &Executed) {
        let Some(call) = x86_64::native_syscall(step) else {
            return;
        };
        let routes = self.cache.route_count();
        let changes_code = match syscalls::effect(&call) {
            Effect::Remaps(ranges) => {
                for range in ranges.iter().filter(|range| !range.is_empty()) {
                    if self.arena.overlaps(range) {
                        self.displaced = true;
                        self.forbid(target, "the program uses the translator's addresses".into());
                    }
                    self.cache.remap(paths, range);
                }
                call.number != libc::SYS_munmap
            }
            Effect::RemapsSegment(start) => {
                self.cache.remap(paths, &(start..u64::MAX));
                true
            }
            Effect::ForbidsTranslation(reason) => return self.forbid(target, reason.into()),
            Effect::WritesAt { descriptor, offset }
                if self.writes_code(target, descriptor, offset) =>
            {
                self.cache.distrust(paths, offset);
                true
            }
            Effect::None | Effect::WritesAt { .. } | Effect::UsesRegisters => false,
        };
        // A thread that is held up on a route could go on into a callee that has since been patched.
        if changes_code
            && (std::mem::take(&mut self.cache.has_abandoned_routes)
                || self.cache.route_count() < routes)
        {
            self.recall(target);
        }
    }

    pub fn memory_changed(&mut self, paths: &Paths, range: &Range<u64>) {
        self.cache.invalidate(paths, range);
    }

    pub fn mapping_changed(&mut self, paths: &Paths, range: &Range<u64>) {
        self.cache.remap(paths, range);
    }
}
