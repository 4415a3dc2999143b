//! Chooses the instructions of a fragment.

use std::ops::{Range, RangeInclusive};

use iced_x86::{Decoder, DecoderOptions, Instruction};

use super::{
    Calls, Entry, Key,
    kinds::{condition_of, is_translatable, may_change_code},
    links::Links,
    operands::Needs,
    regions::{self, Regions},
    skim,
};
use crate::{
    process::{PAGE_SIZE, Target},
    trace::flow::{Branch, BranchKind, Source, rseq},
};

const MOST_INSTRUCTIONS: usize = 48;
const MOST_ON_A_ROUTE: usize = 200;
/// In bytes of the program's code. Up to here, the count of instructions restarts at a paired call.
/// That keeps any fragment well within the assembler's reserve.
const LONG_FRAGMENT: usize = 128;
const READ_SIZE: usize = 256;

/// The branch at `at` usually leads to `to`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Turn {
    pub at: u64,
    pub to: u64,
}

/// A hint only: nothing relies on its being true of the code.
pub struct Route {
    pub key: Key,
    pub turns: Vec<Turn>,
}

/// An instruction that cannot be copied as it is.
pub struct Step {
    /// Its place in [`Plan::code`].
    pub bytes: Range<usize>,
    pub branch: Option<Branch>,
    /// The low nibble of the opcode of a `jcc`.
    pub condition: Option<u8>,
    pub pairing: Pairing,
    /// Its index in [`Plan::decoded`], unless it is a direct branch or a return.
    pub decoded: u32,
}

pub struct Decoded {
    pub instruction: Instruction,
    /// Where the displacement of a rip-relative operand lies within it.
    pub displacement_offset: usize,
    pub needs: Needs,
}

/// How an instruction takes part in paired calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairing {
    None,
    /// The first copy of a call. The fragment goes on where that returns.
    First,
    /// A later copy, which goes through the first one, at this address.
    Shared(u32),
    /// A return, or a call in guarded code, where nothing may run unchecked after it.
    Alone,
}

/// What comes after a fragment's last instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// That instruction is an indirect branch or a paired call, and leads on by itself.
    Branch,
    Goto(u64),
    /// A `syscall` instruction here, whose number decides how it is run.
    BeforeSyscall(Key),
}

#[derive(Clone, Copy)]
enum Found {
    Invalid,
    Untranslatable,
    Branch(Branch, Option<u8>),
    Other { is_plain: bool, ends_fragment: bool },
}

#[derive(Default)]
pub struct Plan {
    pub calls: Calls,
    pub steps: Vec<Step>,
    pub decoded: Vec<Decoded>,
    pub code: Vec<u8>,
    /// The numbers of the pages that the code is from.
    pub pages: Vec<u64>,
    /// Whether the code can change without a system call, and so is checked on each entry.
    pub guarded: bool,
    pub is_routed: bool,
    /// For code that is not guarded.
    pub source: Source,
    /// What is left of the route, with the next turn last.
    turns: Vec<Turn>,
    instructions_left: usize,
}

impl Plan {
    /// Follows the code from `key` along `route`. Without one, it goes through conditional branches
    /// that are not taken, forward jumps and calls of PLT entries. `None` if the first instruction
    /// must be run in place.
    pub fn make(
        &mut self,
        target: &Target,
        regions: &Regions,
        links: &Links,
        key: Key,
        route: &[Turn],
    ) -> Option<Ending> {
        let region = regions.at(key.pc)?;
        links.expect(key);
        self.steps.clear();
        self.decoded.clear();
        self.code.clear();
        self.pages.clear();
        self.turns.clear();
        self.turns.extend(route.iter().rev());
        self.is_routed = !route.is_empty();
        self.instructions_left = match self.is_routed {
            true => MOST_ON_A_ROUTE,
            false => MOST_INSTRUCTIONS,
        };
        self.guarded = regions::is_volatile(region);
        // The guard would see the breakpoint.
        if self.guarded && key.entry.is_crossing() {
            return None;
        }
        let (mut pc, mut within) = (key.pc, &region.range);
        let ending = loop {
            pc = match self.add_run(target, links, within, key, pc) {
                Ok(next) => next,
                Err(Ending::Branch) => match self.expect_target(regions, key) {
                    Some((next, range)) => {
                        within = range;
                        next
                    }
                    None => break Ending::Branch,
                },
                Err(ending) => break ending,
            };
        };
        let only_leads_on = matches!(ending, Ending::BeforeSyscall(_));
        (!self.code.is_empty() || only_leads_on).then_some(ending)
    }

    /// Adds straight-line code from `start`, and returns where the fragment goes on or how it ends.
    fn add_run(
        &mut self,
        target: &Target,
        links: &Links,
        within: &Range<u64>,
        key: Key,
        start: u64,
    ) -> Result<u64, Ending> {
        if !within.contains(&start) {
            return Err(Ending::Goto(start));
        }
        let first = self.code.len();
        let crosses = key.entry.is_crossing() && first == 0;
        let end = (target.next_breakpoint(start + u64::from(crosses))).unwrap_or(u64::MAX);
        let mut buffer = [0; READ_SIZE];
        let wanted = (end.min(within.end) - start).min(READ_SIZE as u64) as usize;
        let length = match self.guarded {
            true => target.read_some(start, &mut buffer[..wanted]),
            false => self.source.read(target, start, &mut buffer[..wanted]),
        };
        let (code, mut taken) = (&buffer[..length], 0);
        let outcome = loop {
            if !self.guarded {
                taken += self.skip_plain(&code[taken..]);
            }
            let pc = start + taken as u64;
            if self.instructions_left == 0 {
                break Err(Ending::Goto(pc));
            }
            let offset = first + taken;
            let (length, found) = match skim::branch(&code[taken..], pc) {
                Some((branch, condition)) => {
                    (branch.length.into(), Found::Branch(branch, condition))
                }
                None => self.decode(target, &code[taken..], pc),
            };
            let (branch, condition) = match found {
                // It may only have been cut off by the buffer.
                Found::Invalid if taken > 0 => break Ok(pc),
                Found::Invalid | Found::Untranslatable => break Err(Ending::Goto(pc)),
                Found::Branch(branch, _)
                    if branch.kind == BranchKind::Far
                        && !(key.entry.is_syscall() && offset == 0) =>
                {
                    let entry = match crosses && taken == 0 {
                        true => Entry::CrossingSyscall,
                        false => Entry::Syscall,
                    };
                    break Err(Ending::BeforeSyscall(Key::new(pc, entry)));
                }
                Found::Branch(branch, condition) => (Some(branch), condition),
                Found::Other { .. } => (None, None),
            };
            taken += length;
            self.instructions_left -= 1;
            let mut step = Step {
                bytes: offset..offset + length,
                branch,
                condition,
                pairing: Pairing::None,
                decoded: (self.decoded.len() as u32).wrapping_sub(1),
            };
            let outcome = match found {
                Found::Other { ends_fragment, .. } => {
                    ends_fragment.then_some(Err(Ending::Goto(pc + length as u64)))
                }
                _ => self.pass(target, links, within, &mut step),
            };
            if !matches!(found, Found::Other { is_plain: true, .. }) {
                self.steps.push(step);
            }
            if let Some(outcome) = outcome {
                break outcome;
            }
        };
        self.code.extend_from_slice(&buffer[..taken]);
        // A fragment that only leads to an instruction depends on its first byte.
        for page in pages_of(&(start..start + taken.max(1) as u64)) {
            if !self.pages.contains(&page) {
                self.pages.push(page);
            }
        }
        outcome
    }

    /// Counts the plain instructions that `code` begins with, and returns their length.
    #[inline]
    fn skip_plain(&mut self, code: &[u8]) -> usize {
        let (mut rest, mut left) = (code, self.instructions_left);
        while left > 0
            && let Some(length) = skim::plain_length(rest)
        {
            (rest, left) = (&rest[length..], left - 1);
        }
        self.instructions_left = left;
        code.len() - rest.len()
    }

    /// Returns the length of the instruction that `code` begins with, and what it is.
    #[inline(never)]
    fn decode(&mut self, target: &Target, code: &[u8], pc: u64) -> (usize, Found) {
        let mut decoder = Decoder::with_ip(64, code, pc, DecoderOptions::NONE);
        let instruction = decoder.decode();
        let needs = Needs::of(&instruction);
        if instruction.is_invalid() {
            return (0, Found::Invalid);
        }
        if !is_translatable(&instruction)
            || !needs.can_be_met(&instruction)
            || rseq::is_announced_by(target, &instruction)
        {
            return (0, Found::Untranslatable);
        }
        let is_relative = instruction.is_ip_rel_memory_operand();
        let offsets = is_relative.then(|| decoder.get_constant_offsets(&instruction));
        self.decoded.push(Decoded {
            instruction,
            displacement_offset: offsets.map_or(0, |it| it.displacement_offset()),
            needs,
        });
        let found = match Branch::of(&instruction) {
            Some(branch) => Found::Branch(branch, condition_of(&instruction)),
            None => Found::Other {
                is_plain: !is_relative && needs.are_none(),
                ends_fragment: self.guarded && may_change_code(&instruction),
            },
        };
        (instruction.len(), found)
    }

    /// Decides how the branch in `step` is made, and how the run ends there, if it does.
    fn pass(
        &mut self,
        target: &Target,
        links: &Links,
        within: &Range<u64>,
        step: &mut Step,
    ) -> Option<Result<u64, Ending>> {
        let branch = step.branch.as_mut()?;
        links.expect(Key::new(branch.target, Entry::Direct));
        step.pairing = self.pairing(links, branch);
        match step.pairing {
            Pairing::None => self.steer(target, within, branch, step.condition.is_some()),
            Pairing::First => {
                if step.bytes.end < LONG_FRAGMENT {
                    self.instructions_left = MOST_INSTRUCTIONS;
                }
                None
            }
            _ => Some(Err(Ending::Branch)),
        }
    }

    fn pairing(&self, links: &Links, branch: &Branch) -> Pairing {
        match branch.kind {
            _ if self.calls == Calls::Flat => Pairing::None,
            BranchKind::Return if branch.stack_change == 8 => Pairing::Alone,
            // That only fetches the pc, and the CPU expects no return from it either.
            BranchKind::Call if branch.target == branch.next() => Pairing::None,
            BranchKind::Call | BranchKind::IndirectCall if self.guarded => Pairing::Alone,
            BranchKind::Call | BranchKind::IndirectCall => {
                let call_site = links.body(Key::new(branch.at, Entry::CallSite));
                call_site.map_or(Pairing::First, Pairing::Shared)
            }
            _ => Pairing::None,
        }
    }

    /// Decides how the run ends at `branch`, if it does.
    fn steer(
        &mut self,
        target: &Target,
        within: &Range<u64>,
        branch: &mut Branch,
        is_jcc: bool,
    ) -> Option<Result<u64, Ending>> {
        let stop = Err(Ending::Goto(branch.next()));
        Some(match branch.kind {
            BranchKind::Conditional if !self.is_routed => return None,
            BranchKind::Conditional => match self.turn(branch.at) {
                Some(to) if to == branch.next() => return None,
                // `loop` and `jrcxz` have no opposite.
                Some(to) if to == branch.target && is_jcc => {
                    branch.followed = true;
                    Ok(to)
                }
                _ => stop,
            },
            BranchKind::Jump | BranchKind::Call => {
                match self.turn(branch.at).is_some() || self.follows(target, within, branch) {
                    true => Ok(branch.target),
                    false => Err(Ending::Goto(branch.target)),
                }
            }
            // A thread may sleep in there for long, so it must not return into stale code.
            BranchKind::Far => stop,
            _ => Err(Ending::Branch),
        })
    }

    /// Where the route goes at the branch at `at`. Its last turn leaves the fragment.
    fn turn(&mut self, at: u64) -> Option<u64> {
        let turn = self.turns.pop_if(|turn| turn.at == at)?;
        (!self.turns.is_empty()).then_some(turn.to)
    }

    /// Goes on after the latest step, an indirect branch, if the route says where to.
    fn expect_target<'a>(
        &mut self,
        regions: &'a Regions,
        key: Key,
    ) -> Option<(u64, &'a Range<u64>)> {
        let at = self.steps.last()?.branch?.at;
        // A wrong guess leads to the fragment that begins with the branch, which must not guess.
        let to = self.turn(at).filter(|_| at != key.pc)?;
        let region = regions.at(to).filter(|it| regions::is_settled(it))?;
        let branch = self.steps.last_mut()?.branch.as_mut()?;
        (branch.target, branch.followed) = (to, true);
        Some((to, &region.range))
    }

    /// Following a call copies the callee, which without a route pays only for a PLT entry.
    fn follows(&mut self, target: &Target, within: &Range<u64>, branch: &Branch) -> bool {
        if self.guarded || !within.contains(&branch.target) {
            return false;
        }
        if branch.kind == BranchKind::Jump {
            return branch.target > branch.at;
        }
        let mut code = [0; 16];
        let length = self.source.read(target, branch.target, &mut code);
        skim::is_plt_entry(&code[..length])
    }
}

/// `range` must not be empty.
pub fn pages_of(range: &Range<u64>) -> RangeInclusive<u64> {
    range.start / PAGE_SIZE..=(range.end - 1) / PAGE_SIZE
}
