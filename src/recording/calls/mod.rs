//! Call stacks, rebuilt from control flow.
//!
//! A frame that was open before the trace began shows itself only by being returned to. So a
//! recording is decoded twice: a [`Survey`] finds such frames, and then opens them from the start.

mod stack;
mod tracker;

use std::{collections::BTreeMap, path::Path};

use anyhow::Result;

use self::tracker::{Inherited, Tracker, Tracking};
use super::{
    Recording,
    code::{FunctionId, Functions},
    flow::{Piece, Progress, Seam, ThreadId, Visitor},
};
use crate::pt::{Decoder, Gap, Memory, Run};

/// How a function came to be on the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub enum How {
    Call,
    /// It took its caller's place.
    TailCall,
    Signal,
    /// It was called before the trace began, or during a gap.
    AlreadyRunning,
    /// Its coroutine got the thread back.
    Resumed,
    /// A return went to where there is no code.
    WildReturn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub function: FunctionId,
    pub how: How,
    /// The address of the instruction that led there, if it is in the trace.
    pub site: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Moment<'a> {
    /// How many the thread has run so far.
    pub instructions: u64,
    pub functions: &'a Functions<'a>,
}

/// Hears of one thread. Every `enter` gets its `leave`, innermost first.
pub trait Observer {
    fn enter(&mut self, _call: Call, _now: Moment) {}
    fn leave(&mut self, _function: FunctionId, _now: Moment) {}
    fn run(&mut self, _run: &Run, _function: FunctionId, _now: Moment) {}
    fn time(&mut self, _tsc: u64, _now: Moment) {}
    fn gap(&mut self, _gap: Gap, _file: &Path, _now: Moment) {}
    /// The trace is over, and the frames that are still open are about to be left. `pc` is the
    /// instruction that was to run next.
    fn stop(&mut self, _pc: Option<u64>, _now: Moment) {}

    /// Says whether to go on. It is asked every few thousand bytes of trace.
    fn check(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Has an observer for each thread.
pub trait Audience {
    type Observer: Observer;

    fn begin(&mut self, thread: ThreadId) -> Self::Observer;
    fn end(&mut self, thread: ThreadId, observer: Self::Observer, last: Moment) -> Result<()>;
}

/// What a first decoding has learnt.
pub struct Survey<'a, M> {
    recording: &'a Recording,
    /// For each process.
    code: Vec<(Decoder<M>, Functions<'a>)>,
    inherited: BTreeMap<ThreadId, Inherited>,
    first_times: BTreeMap<ThreadId, u64>,
}

impl Recording {
    pub(super) fn survey<'a>(
        &'a self,
        progress: Progress,
    ) -> Result<Survey<'a, impl Memory + use<'a>>> {
        let code = |index: usize| {
            let functions = Functions::new(&self.processes[index].modules);
            (self.decoder(index), functions)
        };
        let mut survey = Survey {
            recording: self,
            code: (0..self.processes.len()).map(code).collect(),
            inherited: BTreeMap::new(),
            first_times: BTreeMap::new(),
        };
        let mut first_times = FirstTimes::default();
        survey.replay(&mut first_times, progress)?;
        survey.first_times = first_times.0;
        Ok(survey)
    }
}

impl<M: Memory> Survey<'_, M> {
    /// The first timestamp of each thread that has any.
    pub fn first_times(&self) -> &BTreeMap<ThreadId, u64> {
        &self.first_times
    }

    pub fn replay(&mut self, audience: &mut impl Audience, progress: Progress) -> Result<()> {
        let recording = self.recording;
        let survey = self;
        recording.visit(&mut Pass { survey, audience }, progress)
    }
}

struct Pass<'a, 'r, M, A> {
    survey: &'a mut Survey<'r, M>,
    audience: &'a mut A,
}

impl<M: Memory, A: Audience> Visitor for Pass<'_, '_, M, A> {
    type State = (Tracker, A::Observer);

    fn begin(&mut self, thread: ThreadId) -> Self::State {
        let inherited = self.survey.inherited.remove(&thread).unwrap_or_default();
        (Tracker::new(inherited), self.audience.begin(thread))
    }

    fn piece(&mut self, state: &mut Self::State, piece: &Piece, seam: &mut Seam) -> Result<()> {
        let (decoder, functions) = &mut self.survey.code[piece.thread.process];
        let mut tracking = Tracking {
            tracker: &mut state.0,
            observer: &mut state.1,
            functions,
            file: &piece.file.path,
        };
        piece.decode(decoder, seam, &mut tracking);
        state.1.check()
    }

    fn end(&mut self, thread: ThreadId, (mut tracker, mut observer): Self::State) -> Result<()> {
        let (_, functions) = &mut self.survey.code[thread.process];
        let tracking = Tracking {
            tracker: &mut tracker,
            observer: &mut observer,
            functions,
            file: Path::new(""),
        };
        tracking.finish();
        let last = Moment {
            instructions: tracker.instructions,
            functions,
        };
        self.audience.end(thread, observer, last)?;
        self.survey.inherited.insert(thread, tracker.discovered);
        Ok(())
    }
}

#[derive(Default)]
struct FirstTimes(BTreeMap<ThreadId, u64>);

struct FirstTime(Option<u64>);

impl Observer for FirstTime {
    fn time(&mut self, tsc: u64, _: Moment) {
        self.0.get_or_insert(tsc);
    }
}

impl Audience for FirstTimes {
    type Observer = FirstTime;

    fn begin(&mut self, _: ThreadId) -> FirstTime {
        FirstTime(None)
    }

    fn end(&mut self, thread: ThreadId, first: FirstTime, _: Moment) -> Result<()> {
        self.0.extend(first.0.map(|time| (thread, time)));
        Ok(())
    }
}
