//! Recording of instructions that run one at a time. The `step` engine records everything so;
//! the translator, whatever it cannot translate.

use iced_x86::Instruction;
use rustc_hash::FxHashMap;

use super::flow::{Branch, BranchKind, Fingerprint, History, Passed, Path, PathId, Paths, Record};

/// The path of each instruction that has been stepped, by its address.
#[derive(Default)]
pub struct SteppedPaths(FxHashMap<u64, PathId>);

impl SteppedPaths {
    pub fn record(
        &mut self,
        paths: &mut Paths,
        history: &mut History,
        instruction: &Instruction,
        code: &[u8],
        pc: u64,
    ) {
        let start = instruction.ip();
        if instruction.is_invalid() {
            // The kernel emulated it, as with the vsyscall page.
            return history.push(Record::Gap);
        }
        let mut fingerprint = Fingerprint::default();
        fingerprint.add(&code[..instruction.len()]);
        let fingerprint = fingerprint.finish();
        let is_same = |id: &PathId| {
            paths
                .get(*id)
                .is_some_and(|it| it.fingerprint == fingerprint)
        };
        let id = self.0.get(&start).copied().filter(is_same);
        let id = id.unwrap_or_else(|| {
            let branch = Branch::of(instruction);
            let jump = branch.filter(|it| matches!(it.kind, BranchKind::Jump | BranchKind::Call));
            let path = Path {
                start,
                end: jump.map_or(instruction.next_ip(), |jump| jump.target),
                branches: branch.as_slice(),
                arrival: Passed::BY_TARGET,
                fingerprint,
            };
            let id = paths.reserve();
            paths.define(id, path);
            self.0.insert(start, id);
            id
        });
        history.push_step(id, start, pc);
    }
}
