//! Packets to what they say about control flow.

use super::{
    Cause,
    reader::{Packet, Reader},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// Of conditional branches and compressed returns, as in [`Packet::Outcomes`].
    Outcomes(u64),
    /// Where an indirect branch went.
    Target(u64),
    Enable(u64),
    /// A branch left what is traced, perhaps for a known address.
    Disable(Option<u64>),
    /// Instead of running the instruction `at`, the thread went elsewhere or left what is traced.
    Interrupt {
        at: u64,
        to: Option<u64>,
    },
    /// The thread came by this address.
    Passed(u64),
    /// A PSB+, with the thread's address if tracing is on.
    Sync(Option<u64>),
    Overflow,
    Broken(Cause),
    End,
}

/// What the next FUP means.
#[derive(Clone, Copy)]
enum FlowUpdate {
    Interrupt,
    Passed,
    EndOfOverflow,
}

/// Always holds the next event, since the decoder must know where that applies.
pub struct Events<'a> {
    reader: Reader<'a>,
    pub next: Event,
    /// Where the next event's first packet begins.
    pub offset: usize,
    /// The latest timestamp before the next event, if there is a new one.
    pub time: Option<u64>,
    /// The bitness of the code after the next event.
    pub bitness: u8,
    flow_update: FlowUpdate,
}

impl<'a> Events<'a> {
    pub fn at(trace: &'a [u8], offset: usize) -> Self {
        let mut events = Self {
            reader: Reader::at(trace, offset),
            next: Event::End,
            offset,
            time: None,
            bitness: 64,
            flow_update: FlowUpdate::Interrupt,
        };
        events.advance();
        events
    }

    #[inline]
    pub fn advance(&mut self) {
        self.offset = self.reader.offset();
        self.next = match self.reader.next() {
            Ok(Packet::Outcomes(bits)) => Event::Outcomes(bits),
            Ok(Packet::Target(Some(ip))) => Event::Target(ip),
            packet => self.event_from(packet).unwrap_or_else(Event::Broken),
        };
    }

    #[inline(never)]
    fn event_from(&mut self, mut packet: Result<Packet, Cause>) -> Result<Event, Cause> {
        let mut meaning = std::mem::replace(&mut self.flow_update, FlowUpdate::Interrupt);
        let needed = |ip: Option<u64>| ip.ok_or(Cause::NoAddress);
        loop {
            match packet? {
                Packet::Outcomes(bits) => return Ok(Event::Outcomes(bits)),
                Packet::Target(ip) => return needed(ip).map(Event::Target),
                Packet::Enable(ip) => return needed(ip).map(Event::Enable),
                Packet::Disable(ip) => return Ok(Event::Disable(ip)),
                Packet::FlowUpdate(ip) => {
                    return match meaning {
                        FlowUpdate::Interrupt => self.interrupt(needed(ip)?),
                        FlowUpdate::Passed => needed(ip).map(Event::Passed),
                        FlowUpdate::EndOfOverflow => needed(ip).map(Event::Enable),
                    };
                }
                Packet::Psb => return self.sync(),
                Packet::Overflow => return Ok(self.overflow()),
                Packet::End => return Ok(Event::End),
                Packet::Tsc(time) => self.time = Some(time),
                Packet::Mode(bitness) => self.bitness = bitness,
                Packet::ClaimsFlowUpdate if matches!(meaning, FlowUpdate::Interrupt) => {
                    meaning = FlowUpdate::Passed;
                }
                Packet::ClaimsFlowUpdate | Packet::PsbEnd | Packet::Other => {}
            }
            self.offset = self.reader.offset();
            packet = self.reader.next();
        }
    }

    fn overflow(&mut self) -> Event {
        self.flow_update = FlowUpdate::EndOfOverflow;
        Event::Overflow
    }

    /// The next packet that does more than update the time or the mode.
    fn significant(&mut self) -> Result<Packet, Cause> {
        loop {
            match self.reader.next()? {
                Packet::Tsc(time) => self.time = Some(time),
                Packet::Mode(bitness) => self.bitness = bitness,
                Packet::ClaimsFlowUpdate | Packet::Other => {}
                Packet::End => return Err(Cause::CutOff),
                packet => return Ok(packet),
            }
        }
    }

    fn interrupt(&mut self, at: u64) -> Result<Event, Cause> {
        match self.significant()? {
            Packet::Target(to @ Some(_)) => Ok(Event::Interrupt { at, to }),
            Packet::Disable(_) => Ok(Event::Interrupt { at, to: None }),
            Packet::Overflow => Ok(self.overflow()),
            _ => Err(Cause::NoAddress),
        }
    }

    fn sync(&mut self) -> Result<Event, Cause> {
        let mut pc = None;
        loop {
            match self.significant()? {
                Packet::FlowUpdate(ip) => pc = ip,
                Packet::PsbEnd => return Ok(Event::Sync(pc)),
                Packet::Overflow => return Ok(self.overflow()),
                _ => return Err(Cause::NotEnabled),
            }
        }
    }
}
