//! Breakpoints on a named function, also in libraries that are loaded later.

use std::collections::{BTreeMap, BTreeSet};

use super::modules::ModuleCache;
use crate::{
    process::{Process, Tid},
    recording::Module,
};

/// The dynamic linkers of glibc and musl call this before and after they change the modules.
const LINKER_HOOK: &str = "_dl_debug_state";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hit {
    Function,
    Linker,
}

/// The breakpoints of one process. A forked child inherits them, and so a clone of this.
#[derive(Clone, Default)]
pub struct Trigger {
    cache: ModuleCache,
    searched: Vec<Module>,
    breakpoints: BTreeMap<u64, Hit>,
}

impl Trigger {
    /// Follows the modules of the stopped process, and says whether they have the function.
    pub fn update(&mut self, process: &mut Process, member: Tid, function: &str) -> bool {
        let modules = self.cache.read(process.target(), member);
        let is_among = |all: &[Module], module: &Module| all.iter().any(|it| it.is(module));
        for gone in self.searched.iter().filter(|it| !is_among(&modules, it)) {
            for (address, _) in self.breakpoints.extract_if(gone.range(), |_, _| true) {
                // There is no memory left to restore.
                let _ = process.remove_breakpoint(address);
            }
        }
        for module in modules.iter().filter(|it| !is_among(&self.searched, it)) {
            for (name, hit) in [(function, Hit::Function), (LINKER_HOOK, Hit::Linker)] {
                for entry in BTreeSet::from_iter(module.binary.entries_of(name)) {
                    let address = entry.wrapping_add(module.bias());
                    if !self.breakpoints.contains_key(&address)
                        && process.insert_breakpoint(address).is_ok()
                    {
                        self.breakpoints.insert(address, hit);
                    }
                }
            }
        }
        self.searched = modules;
        self.breakpoints.values().any(|&hit| hit == Hit::Function)
    }

    pub fn hit_at(&self, address: u64) -> Option<Hit> {
        self.breakpoints.get(&address).copied()
    }
}
