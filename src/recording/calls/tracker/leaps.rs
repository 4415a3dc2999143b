//! Transfers that end several frames or change stacks: `longjmp`, exceptions and coroutines.

use super::{Departure, Tracking};
use crate::recording::{
    calls::{
        How, Observer,
        stack::{Frame, Kind, Stack},
    },
    code::{Place, Role},
};

/// `longjmp` and the unwinder jump from within this many frames of their own.
const UNWINDER_DEPTH: usize = 4;

impl<O: Observer> Tracking<'_, '_, O> {
    /// A return that does not go where the innermost frame was called from.
    #[cold]
    pub(super) fn return_elsewhere(&mut self, from: Departure, place: Place) {
        let Some(&top) = self.tracker.stack.frames.last() else {
            return;
        };
        match top.kind {
            // The frame stays, since it is what the user wants to know.
            _ if self.functions[place.function].role == Role::Nowhere => {
                let frame = self.frame(place, How::WildReturn, Some(from.site));
                self.deepen(frame, place);
            }
            Kind::Handler => drop(self.pop()),
            Kind::Local => {
                self.pop();
                self.jump(from, place);
            }
            _ if top.return_to.is_some() => self.leap(place, true),
            _ if self.resume_waiting(place.pc) => {}
            // A coroutine's first function returns into the code that ends it.
            _ if place.is_entry => self.replace_top(from, place),
            _ => self.discover(place),
        }
    }

    /// Finds the frame that `place` belongs to, by the surest sign that there is.
    pub(super) fn leap(&mut self, place: Place, by_return: bool) {
        let frames = &self.tracker.stack.frames;
        let mut innermost = frames.iter().rev().take(UNWINDER_DEPTH);
        let unwinds = innermost.any(|frame| self.functions[frame.area].role == Role::Unwinds);
        let stays = frames.last().is_some_and(|top| top.area == place.function);
        if !unwinds && self.resume_waiting(place.pc) {
            return;
        }
        if let Some(depth) = self.depth_prepared_for(place) {
            return self.unwind_to(depth);
        }
        if self.resume_mistaken(place.pc) || self.resume_saved(place.pc) {
            return;
        }
        let frames = &self.tracker.stack.frames;
        // A plain return to an unexpected place is far more often a switch than an unwinding.
        let may_unwind = (unwinds || !by_return || stays) && !place.is_entry;
        let is_there = |frame: &Frame| frame.area == place.function && frame.is_shown;
        match frames.iter().rposition(is_there) {
            Some(depth) if may_unwind => self.unwind_to(depth),
            _ if unwinds && !self.tracker.stack.is_whole => self.discover(place),
            _ => {
                self.hide_stack();
                let left = std::mem::take(&mut self.tracker.stack);
                self.tracker.parked.add(left);
                self.begin_stack(place, place.is_entry);
            }
        }
    }

    /// The innermost frame that has set a jump to `place`, or whose call in progress returns or
    /// throws to it. This tells the frames of a recursive function apart.
    fn depth_prepared_for(&self, place: Place) -> Option<usize> {
        let leads_there = |address: u64| {
            address == place.pc || self.functions.landing_pad(address) == Some(place.pc)
        };
        self.tracker.stack.frames.windows(2).rposition(|pair| {
            pair[0].area == place.function
                && (pair[0].saved_place == Some(place.pc)
                    || pair[1].return_to.is_some_and(leads_there))
        })
    }

    fn unwind_to(&mut self, depth: usize) {
        while self.tracker.stack.frames.len() > depth + 1 {
            self.pop();
        }
    }

    /// Switches to a coroutine whose innermost call returns to `pc`.
    fn resume_waiting(&mut self, pc: u64) -> bool {
        let waiting = (self.tracker.parked).take_by_top(|top| top.return_to == Some(pc));
        let resume = |mut stack: Stack| {
            stack.frames.pop();
            self.switch_to(stack, Vec::new());
        };
        waiting.map(resume).is_some()
    }

    /// Coroutines that wait in the same function look alike until they return far enough. If this
    /// return fits another, that one has been running, and the one we took for it still waits.
    fn resume_mistaken(&mut self, pc: u64) -> bool {
        let area = self.tracker.stack.frames.last().map(|top| top.area);
        let fits = |frame: &Frame| Some(frame.area) == area && frame.return_to == Some(pc);
        let running = self.tracker.parked.take_by_any(fits);
        let resume = |(mut stack, depth): (Stack, usize)| {
            let alike = stack.frames.split_off(depth + 1);
            stack.frames.pop();
            self.switch_to(stack, alike);
        };
        running.map(resume).is_some()
    }

    /// Switches to a coroutine that has saved its place with `getcontext` or `setjmp`.
    fn resume_saved(&mut self, pc: u64) -> bool {
        let saved = (self.tracker.parked).take_by_any(|frame| frame.saved_place == Some(pc));
        let resume = |(mut stack, depth): (Stack, usize)| {
            stack.frames.truncate(depth + 1);
            self.switch_to(stack, Vec::new());
        };
        saved.map(resume).is_some()
    }

    /// Parks the present stack, with `inner` frames on top of it.
    fn switch_to(&mut self, stack: Stack, inner: Vec<Frame>) {
        self.hide_stack();
        let mut left = std::mem::replace(&mut self.tracker.stack, stack);
        left.frames.extend(inner);
        self.tracker.parked.add(left);
        self.show_stack(How::Resumed);
    }
}
