//! A transport, a storage and a clock that the test works by hand, and that record what an end does.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    os::fd::BorrowedFd,
    rc::Rc,
    time::Duration,
};

use fiorpma::{
    error::Result,
    polling::Clock,
    protocol::{Range, Region, Tail},
    server::{self, Server},
    storage::{Flusher, InPlace, Staged},
    transport::{
        Admission, Buffers, ConnectionId, Device, Event, Listener, Reply, Transport, Work,
        poll_set::{PollSet, Waitable},
    },
};

use super::turn::Turn;

/// An [`Event`] that owns its bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Input {
    Message(Vec<u8>),
    Immediate { value: u32, length: u32 },
    Finished(u64),
    Ended,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Act {
    Greeted(ConnectionId, Vec<u8>),
    Rejected(Vec<u8>),
    Heard(ConnectionId, Input),
    Sent(ConnectionId, Vec<u8>),
    Wrote(Range, Option<u32>),
    Read(Range),
    /// An RDMA FLUSH, and whether it is of the persistent type.
    PostedFlush(Range, bool),
    /// By either end: where, and the value.
    MovedTail(u64, u64),
    Flushed(Range),
    /// Copies: the range of the workspace, and the area and place in staging memory.
    Stored(Range, usize, u64),
    Loaded(Range, usize, u64),
    Aimed(ConnectionId, Region),
    /// A server's write: from that place in staging memory, to that range of the sinks.
    Delivered(ConnectionId, u64, Range),
    Fenced,
    Disconnected(ConnectionId),
}

#[derive(Default)]
pub struct State {
    inputs: RefCell<VecDeque<(ConnectionId, Input)>>,
    pending: RefCell<Option<Vec<u8>>>,
    acts: RefCell<Vec<Act>>,
    /// Of signalled work, in order.
    tickets: RefCell<Vec<(ConnectionId, u64)>>,
    now: Cell<Duration>,
    is_server: Cell<bool>,
}

#[derive(Clone, Default)]
pub struct Mock(Rc<State>);

pub type MockServer = Server<Mock, InPlace<Mock>>;

/// It flushes each request whole, as it comes.
pub fn storage<F: Flusher>(flusher: F, settings: &server::Settings) -> InPlace<F> {
    InPlace::new(
        flusher,
        settings.connections.into(),
        settings.slots.into(),
        u64::MAX,
    )
}

impl Mock {
    /// A server that has accepted a client for each of `hellos`.
    pub fn server(&self, settings: server::Settings, hellos: &[Vec<u8>]) -> MockServer {
        let mut server = Server::new(self.clone(), storage(self.clone(), &settings), settings);
        self.0.is_server.set(true);
        hellos
            .iter()
            .for_each(|hello| self.connect(&mut server, hello));
        server
    }

    pub fn connect(&self, server: &mut impl Turn, hello: &[u8]) {
        self.0.pending.replace(Some(hello.to_vec()));
        server.turn(self).unwrap();
    }

    /// The next poll hands this over.
    pub fn inject(&self, id: ConnectionId, event: Input) {
        self.0.inputs.borrow_mut().push_back((id, event));
    }

    /// Completes all signalled work, and returns its tickets.
    pub fn finish_work(&self) -> Vec<u64> {
        let tickets = self.0.tickets.take();
        for &(id, ticket) in &tickets {
            self.inject(id, Input::Finished(ticket));
        }
        tickets.into_iter().map(|(_, ticket)| ticket).collect()
    }

    /// Of the signalled work, which the test then completes itself.
    pub fn take_tickets(&self) -> Vec<u64> {
        Vec::from_iter(self.0.tickets.take().into_iter().map(|(_, ticket)| ticket))
    }

    pub fn pass(&self, time: Duration) {
        self.0.now.set(self.0.now.get() + time);
    }

    /// What has happened since the last call.
    pub fn acts(&self) -> Vec<Act> {
        self.0.acts.take()
    }

    fn record(&self, act: Act) {
        self.0.acts.borrow_mut().push(act);
    }
}

impl Waitable for Mock {
    fn arm(&mut self, _: &mut PollSet, sleep: Duration) -> bool {
        self.pass(sleep);
        false
    }

    fn take_events(&mut self, _: &PollSet, _: Duration) -> Result<()> {
        Ok(())
    }
}

impl Transport for Mock {
    fn post(&mut self, id: ConnectionId, work: Work<'_>, ticket: Option<u64>) -> Result<()> {
        match work {
            Work::Tail { offset, value, .. } => self.record(Act::MovedTail(offset, value)),
            Work::Send(bytes) => self.record(Act::Sent(id, bytes.to_vec())),
            Work::Write { buffer, range, .. } if self.0.is_server.get() => {
                self.record(Act::Delivered(id, buffer as u64, range))
            }
            Work::Write {
                range, immediate, ..
            } => self.record(Act::Wrote(range, immediate)),
            Work::Read { range, .. } | Work::ReadBack(range) => self.record(Act::Read(range)),
            Work::Flush { range, persistent } => self.record(Act::PostedFlush(range, persistent)),
            Work::Probe => {}
        }
        let signalled = ticket.map(|ticket| (id, ticket));
        self.0.tickets.borrow_mut().extend(signalled);
        Ok(())
    }

    fn poll(&mut self, mut on_event: impl FnMut(ConnectionId, Event<'_>)) -> Result<usize> {
        let inputs = self.0.inputs.take();
        for (id, event) in &inputs {
            self.record(Act::Heard(*id, event.clone()));
            let event = match *event {
                Input::Message(ref bytes) => Event::Message(bytes),
                Input::Immediate { value, length } => Event::Immediate { value, length },
                Input::Finished(ticket) => Event::Finished(ticket),
                Input::Ended => Event::Ended(None),
            };
            on_event(*id, event);
        }
        Ok(inputs.len())
    }

    fn disconnect(&mut self, id: ConnectionId) {
        self.record(Act::Disconnected(id));
    }
}

impl Listener for Mock {
    fn device(&self) -> Device {
        Device::default()
    }

    fn wait(&mut self, sleep: Duration) -> Result<()> {
        self.pass(sleep);
        Ok(())
    }

    fn watch(&mut self, _: BorrowedFd<'_>) -> Result<()> {
        unreachable!("its storage is memory")
    }

    fn aim(&mut self, id: ConnectionId, sinks: Region) -> Result<()> {
        self.record(Act::Aimed(id, sinks));
        Ok(())
    }

    fn has_request(&self) -> bool {
        self.0.pending.borrow().is_some()
    }

    fn accept(
        &mut self,
        id: ConnectionId,
        greet: impl FnOnce(&[u8]) -> Reply,
    ) -> Result<Admission> {
        let hello = self.0.pending.take().expect("a client asks to connect");
        let (greeting, admission) = match greet(&hello) {
            Reply::Welcome(it) => (it.greeting.encode(), Admission::Connected(None)),
            Reply::Refusal(greeting) => (greeting, Admission::Gone),
        };
        self.record(Act::Greeted(id, greeting));
        Ok(admission)
    }

    fn reject(&mut self, greet: impl FnOnce(&[u8]) -> Vec<u8>) {
        let hello = self.0.pending.take().expect("a client asks to connect");
        self.record(Act::Rejected(greet(&hello)));
    }
}

impl Flusher for Mock {
    fn attach(&mut self, _: usize, _: Option<Buffers>) {}

    fn store(&mut self, Staged { range, area, place }: Staged) {
        self.record(Act::Stored(range, area, place));
    }

    fn load(&mut self, Staged { range, area, place }: Staged) {
        self.record(Act::Loaded(range, area, place));
    }

    fn flush(&mut self, range: Range) -> Result<()> {
        self.record(Act::Flushed(range));
        Ok(())
    }

    fn move_tail(&mut self, tail: Tail) -> Result<()> {
        self.record(Act::MovedTail(tail.place.offset, tail.value));
        Ok(())
    }

    fn fence(&mut self) -> Result<()> {
        self.record(Act::Fenced);
        Ok(())
    }
}

impl Clock for Mock {
    fn now(&self) -> Duration {
        self.0.now.get()
    }
}
