//! What the client and the server need of a link, in the terms of a reliable queue pair.

mod descriptors;
pub mod poll_set;
pub mod rdma;
mod ready;
pub mod send_queue;
pub mod shm;

use std::{net::SocketAddr, os::fd::BorrowedFd, time::Duration};

use record::{LinkKind, RdmaApi};

use self::poll_set::Waitable;
pub use self::ready::Ready;
pub use crate::workspace::Buffers;
use crate::{
    error::{CancelCheck, Error, Result},
    protocol::{Greeting, Range, Region},
};

/// Which of a server's connections. A client has only [`SERVER`].
pub type ConnectionId = usize;
pub const SERVER: ConnectionId = 0;

/// One work request. `buffer` is an offset into the client's sources or sinks.
#[derive(Clone, Copy, Debug)]
pub enum Work<'a> {
    /// A server's goes from the connection's staging memory to the client's sinks.
    Write {
        buffer: usize,
        range: Range,
        immediate: Option<u32>,
    },
    Read {
        buffer: usize,
        range: Range,
    },
    /// APM's small RDMA READ, which pushes the earlier writes to this range out of the peer's card.
    ReadBack(Range),
    /// The RDMA FLUSH of the earlier writes to this range: of the persistent type, or else of the
    /// global one, which only makes them visible.
    Flush {
        range: Range,
        persistent: bool,
    },
    /// A write of a log's tail, at an aligned offset. If it `is_atomic`, it is an ATOMIC WRITE,
    /// which also waits for the FLUSH ahead of it.
    Tail {
        offset: u64,
        value: u64,
        is_atomic: bool,
    },
    /// The bytes are copied.
    Send(&'a [u8]),
    /// Finishes only if the link to the peer works. The peer's software sees nothing.
    Probe,
}

#[derive(Debug)]
pub enum Event<'a> {
    Message(&'a [u8]),
    /// A write of `length` bytes has arrived with this immediate.
    Immediate {
        value: u32,
        length: u32,
    },
    /// The work request with this ticket is finished, and so are all before it.
    Finished(u64),
    /// A connection's last event: the peer disconnected, or the link failed.
    Ended(Option<Error>),
    /// In place of that: the client has left during the handshake, with the reason if there is one.
    Withdrawn(Option<String>),
}

/// The tail of the gathered work that the device did not take.
#[derive(Debug)]
pub struct Refused {
    pub work_requests: u64,
    /// How many of them had a ticket.
    pub signalled: u64,
    pub cause: Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completes {
    /// The far card has acknowledged it.
    OnArrival,
    /// iWARP: this host's TCP has taken it.
    OnSending,
    /// `shm`: posting it has copied it.
    OnPosting,
}

/// No call sleeps.
pub trait Transport {
    /// Gathers work behind all earlier work on that connection. Work with a ticket is signalled.
    /// The caller keeps within [`Queues`]: see [`send_queue`].
    fn post(&mut self, id: ConnectionId, work: Work<'_>, ticket: Option<u64>) -> Result<()>;

    /// Hands the device all that was posted on that connection, none of which need start sooner.
    /// A transport that starts each work request as it is posted has nothing left to do. If the
    /// connection has ended since the work was gathered, all of it is refused.
    fn submit(&mut self, _id: ConnectionId) -> std::result::Result<(), Refused> {
        Ok(())
    }

    /// Hands over everything that is there, without a system call, and returns how much it was.
    /// Each receive is posted again before this returns.
    fn poll(&mut self, on_event: impl FnMut(ConnectionId, Event<'_>)) -> Result<usize>;

    /// A hint that a write to `range` will soon be posted.
    fn expect_write(&self, _range: Range) {}

    /// On a client: what the completion of a write or a message stands for.
    fn completes(&self) -> Completes {
        Completes::OnArrival
    }

    /// On a client of the staged path: the memory that reads go to, as its server is to name it.
    fn sinks(&self) -> Region {
        Region::default()
    }

    /// Ends the connection, which has no further events.
    fn disconnect(&mut self, id: ConnectionId);
}

/// The server's side of a transport. Its polls and waits cost what is ready, not what is connected.
pub trait Listener: Transport {
    fn device(&self) -> Device;

    /// Looks for connection events, which the next poll hands over. With a `sleep` above zero, it
    /// waits that long for one of those, or for what arrives after a poll that found nothing.
    fn wait(&mut self, sleep: Duration) -> Result<()>;

    /// From now on a sleep also ends when `descriptor` is readable. It outlives the listener.
    fn watch(&mut self, descriptor: BorrowedFd<'_>) -> Result<()>;

    /// The server has a backlog, so polls are further apart, and the next may cost more.
    fn expect_long_steps(&mut self) {}

    /// What a spinning server does between empty polls.
    fn relax(&self) {
        std::hint::spin_loop();
    }

    /// Whether the last wait found a client that asks to connect.
    fn has_request(&self) -> bool;

    /// Makes that the connection `id`, which is free and at most one above any so far, unless `greet`
    /// turns it away. `greet` gets its hello. After an error, the client may have had the greeting.
    fn accept(&mut self, id: ConnectionId, greet: impl FnOnce(&[u8]) -> Reply)
    -> Result<Admission>;

    /// Says, once and ahead of any write on that connection, where the client's sinks are.
    fn aim(&mut self, id: ConnectionId, sinks: Region) -> Result<()>;

    /// Sends that client the greeting that `greet` makes of its hello, and disconnects it.
    fn reject(&mut self, greet: impl FnOnce(&[u8]) -> Vec<u8>);
}

/// Unless a client is connected, the listener is as good as before.
pub enum Admission {
    /// With its staging memory.
    Connected(Option<Buffers>),
    /// It was turned away, or has left meanwhile.
    Gone,
    /// The server lacks something for it.
    Obstructed(Error),
}

/// A greeting, and whether the connection is to outlast it.
pub enum Reply {
    Welcome(Welcome),
    Refusal(Vec<u8>),
}

pub struct Welcome {
    pub slice: usize,
    /// Its region has only a length. The listener fills in that of the slice or, if it has `staging`,
    /// that of as much fresh memory.
    pub greeting: Greeting,
    /// No larger than those that the listener was made for.
    pub queues: Queues,
}

/// The client's side of a transport.
pub trait Link: Transport + Waitable {
    fn device(&self) -> Device;

    /// Registers, once, the memory that writes come from and that reads go to, which may be the
    /// same, and gets ready for them.
    fn register(
        &mut self,
        sources: Buffers,
        sinks: Buffers,
        check_cancel: CancelCheck<'_>,
    ) -> Result<()>;

    /// In place of [`Self::register`], for a further queue pair to the server that `first` has.
    fn share(&mut self, first: &Self, check_cancel: CancelCheck<'_>) -> Result<()>;
}

/// The sizes of one connection's queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Queues {
    pub sends: u32,
    pub receives: u32,
}

/// What a transport runs on.
#[derive(Clone, Debug, Default)]
pub struct Device {
    pub name: Option<String>,
    pub port: Option<u8>,
    pub link: LinkKind,
    pub api: Option<RdmaApi>,
    /// The most bytes that are posted inline.
    pub inline_size: Option<u32>,
    /// How many reads and flushes a client may have in flight.
    pub reads_in_flight: Option<u32>,
    pub software: bool,
    /// The path's on a client, and the port's on a server.
    pub mtu: Option<u32>,
    /// These three are as they took effect.
    pub ack_timeout: Option<Duration>,
    pub comp_vector: Option<u32>,
    pub tos: Option<u8>,
    pub numa_node: Option<u32>,
    pub has_immediates: bool,
    /// On a client, its queue pair can post FLUSH. On a server, its workspace takes the FLUSH that
    /// its persistence calls for, which is known only once it listens.
    pub has_flush: bool,
    pub has_atomic_write: bool,
    /// The server that a client has reached, on a network.
    pub peer: Option<SocketAddr>,
    pub longest_transfer: Option<u64>,
}

fn note_untold(cause: Error) {
    log::warn!("a client was turned away without being told why: {cause}");
}
