//! One stack of frames, and the stacks of the coroutines that wait.

use std::collections::VecDeque;

use super::Call;
use crate::recording::code::FunctionId;

/// Different stacks that are remembered. Coroutines that wait in the same place count as one.
const MOST_PARKED: usize = 1024;
/// Of each waiting stack, this many frames are searched.
const PARKED_REACH: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Ordinary,
    /// It returns to wherever the kernel put its trampoline.
    Handler,
    /// Below each handler: the kernel's frame, which `sigreturn` ends.
    Trampoline,
    /// A call within a function, as in a retpoline.
    Local,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    pub call: Call,
    /// The code that runs in it. Unlike the call's function, this may be a whole uncharted area.
    pub area: FunctionId,
    pub kind: Kind,
    /// Observers know of it.
    pub is_shown: bool,
    /// Unknown for the outermost frame.
    pub return_to: Option<u64>,
    /// It began as a call of `setjmp` or the like.
    pub saves_place: bool,
    /// Where such a call has last returned to it.
    pub saved_place: Option<u64>,
}

#[derive(Clone, Default)]
pub struct Stack {
    /// Counts the stacks of a thread, the same way in each decoding.
    pub id: u32,
    /// We saw it begin, so it has no unknown frames.
    pub is_whole: bool,
    /// The frames that a first decoding found below `frames`, outermost first. They are only
    /// shown: if they swayed any decision, the two decodings would part ways.
    pub outer: Vec<FunctionId>,
    pub frames: Vec<Frame>,
}

/// Oldest first, each with the number of coroutines that have it.
#[derive(Default)]
pub struct Parked(VecDeque<(Stack, usize)>);

impl Parked {
    pub fn add(&mut self, stack: Stack) {
        let is_twin =
            |other: &Stack| stack.is_whole && other.is_whole && other.frames == stack.frames;
        match self.0.iter_mut().find(|(other, _)| is_twin(other)) {
            Some((_, count)) => *count += 1,
            None if stack.frames.is_empty() => {}
            None => {
                self.0
                    .drain(..(self.0.len() + 1).saturating_sub(MOST_PARKED));
                self.0.push_back((stack, 1));
            }
        }
    }

    /// Takes the longest-waiting stack whose innermost frame is `wanted`.
    pub fn take_by_top(&mut self, wanted: impl Fn(&Frame) -> bool) -> Option<Stack> {
        self.take(1, wanted).map(|(stack, _)| stack)
    }

    /// Takes a stack that has a `wanted` frame, and says which frame that is.
    pub fn take_by_any(&mut self, wanted: impl Fn(&Frame) -> bool) -> Option<(Stack, usize)> {
        self.take(PARKED_REACH, wanted)
    }

    fn take(&mut self, reach: usize, wanted: impl Fn(&Frame) -> bool) -> Option<(Stack, usize)> {
        let (index, depth) = self.0.iter().enumerate().find_map(|(index, (stack, _))| {
            let mut innermost = stack.frames.iter().enumerate().rev().take(reach);
            Some((index, innermost.find(|(_, frame)| wanted(frame))?.0))
        })?;
        let (stack, count) = self.0.remove(index)?;
        if count > 1 {
            self.0.push_back((stack.clone(), count - 1));
        }
        Some((stack, depth))
    }
}
