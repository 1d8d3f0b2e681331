//! A transport, a medium and a clock that the test works by hand, and that record what an end does.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    rc::Rc,
    time::Duration,
};

use fiorpma::{
    error::Result,
    pacer::Clock,
    protocol::{Range, Region},
    server::{self, Medium, Server},
    transport::{Event, Listener, Seat, Transport, Work},
};

use super::settings::SLICE;

/// An [`Event`] that owns its bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cue {
    Message(Vec<u8>),
    Immediate { value: u32, length: u32 },
    Finished(u64),
    Ended,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Act {
    Greeted(Seat, Vec<u8>),
    Heard(Seat, Cue),
    Sent(Seat, Vec<u8>),
    Wrote(Range, Option<u32>),
    Read(Range),
    Flushed(Range),
    Fenced,
    Disconnected(Seat),
}

#[derive(Default)]
pub struct Strings {
    cues: RefCell<VecDeque<(Seat, Cue)>>,
    visitor: RefCell<Option<Vec<u8>>>,
    acts: RefCell<Vec<Act>>,
    /// Of signalled work, in order.
    tickets: RefCell<Vec<(Seat, u64)>>,
    now: Cell<Duration>,
}

#[derive(Clone, Default)]
pub struct Puppet(Rc<Strings>);

pub type PuppetServer = Server<Puppet, Puppet>;

impl Puppet {
    /// A server that has admitted a client for each of `hellos`.
    pub fn server(&self, settings: server::Settings, hellos: &[Vec<u8>]) -> PuppetServer {
        let mut server = Server::new(self.clone(), self.clone(), settings);
        for hello in hellos {
            self.0.visitor.replace(Some(hello.clone()));
            server.step(self).unwrap();
        }
        server
    }

    /// The next poll hands this over.
    pub fn cue(&self, seat: Seat, cue: Cue) {
        self.0.cues.borrow_mut().push_back((seat, cue));
    }

    /// Completes all signalled work, and returns its tickets.
    pub fn finish_work(&self) -> Vec<u64> {
        let tickets = self.0.tickets.take();
        for &(seat, ticket) in &tickets {
            self.cue(seat, Cue::Finished(ticket));
        }
        tickets.into_iter().map(|(_, ticket)| ticket).collect()
    }

    pub fn pass(&self, time: Duration) {
        self.0.now.update(|now| now + time);
    }

    /// What has happened since the last call.
    pub fn acts(&self) -> Vec<Act> {
        self.0.acts.take()
    }

    fn record(&self, act: Act) {
        self.0.acts.borrow_mut().push(act);
    }
}

impl Transport for Puppet {
    fn post(&mut self, seat: Seat, work: Work<'_>, ticket: Option<u64>) -> Result<()> {
        match work {
            Work::Send(bytes) => self.record(Act::Sent(seat, bytes.to_vec())),
            Work::Write {
                range, immediate, ..
            } => self.record(Act::Wrote(range, immediate)),
            Work::Read { range, .. } | Work::Flush(range) => self.record(Act::Read(range)),
            Work::Probe => {}
        }
        let signalled = ticket.map(|ticket| (seat, ticket));
        self.0.tickets.borrow_mut().extend(signalled);
        Ok(())
    }

    fn poll(&mut self, mut on_event: impl FnMut(Seat, Event<'_>)) -> Result<usize> {
        let cues = self.0.cues.take();
        for (seat, cue) in &cues {
            self.record(Act::Heard(*seat, cue.clone()));
            let event = match *cue {
                Cue::Message(ref bytes) => Event::Message(bytes),
                Cue::Immediate { value, length } => Event::Immediate { value, length },
                Cue::Finished(ticket) => Event::Finished(ticket),
                Cue::Ended => Event::Ended(None),
            };
            on_event(*seat, event);
        }
        Ok(cues.len())
    }

    fn wait(&mut self, limit: Duration) -> Result<()> {
        self.pass(limit);
        Ok(())
    }

    fn disconnect(&mut self, seat: Seat) {
        self.record(Act::Disconnected(seat));
    }
}

impl Listener for Puppet {
    fn has_visitor(&self) -> bool {
        self.0.visitor.borrow().is_some()
    }

    fn admit(&mut self, seat: Seat, greet: impl FnOnce(&[u8], Region) -> Vec<u8>) -> Result<bool> {
        let region = Region {
            length: SLICE,
            ..Region::default()
        };
        let hello = self.0.visitor.take().expect("a visitor is there");
        self.record(Act::Greeted(seat, greet(&hello, region)));
        Ok(true)
    }

    fn turn_away(&mut self, _: &[u8]) {
        self.0.visitor.take();
    }
}

impl Medium for Puppet {
    fn flush(&mut self, range: Range) -> Result<()> {
        self.record(Act::Flushed(range));
        Ok(())
    }

    fn fence(&mut self) -> Result<()> {
        self.record(Act::Fenced);
        Ok(())
    }
}

impl Clock for Puppet {
    fn now(&self) -> Duration {
        self.0.now.get()
    }
}
