//! What the `rdma` transport needs of the library that drives the card. A back end only translates
//! these calls: it counts nothing, retries nothing and waits for nothing but an address.

use std::{net::SocketAddr, os::fd::RawFd, ptr::NonNull, time::Duration};

use record::RdmaApi;
pub use verbs_sys::ibv_wc as Completion;

use super::{card::Card, failure::Outcome, tuning::Tuning};
use crate::{
    error::CancelCheck,
    protocol::{Range, Region},
    transport::Queues,
};

/// What a card may do with registered memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Send it or write from it, and receive or read into it.
    Messages,
    /// Write from it, and read into it.
    Buffers,
    /// The same, and let the peer write to it.
    Exposed,
    /// Let peers write, read and flush it.
    Workspace { persistent: bool },
}

#[derive(Clone, Copy)]
pub enum Operation {
    Write {
        immediate: Option<u32>,
    },
    Read,
    Send,
    /// Of the remote range alone.
    Flush {
        persistent: bool,
    },
    AtomicWrite([u8; 8]),
}

/// `K` is the key of the local memory. Work of no bytes has none.
#[derive(Clone, Copy)]
pub struct WorkRequest<K> {
    pub operation: Operation,
    pub local: Option<(K, usize)>,
    /// Within the peer's region. A send has only the length.
    pub remote: Range,
    /// The `wr_id` of a request that is to be signalled.
    pub ticket: Option<u64>,
}

/// A failed completion has no opcode, so a receive's `wr_id` is this bit and its index.
pub const RECEIVE: u64 = 1 << 63;

pub enum ConnectionEvent {
    Established,
    Disconnected,
    Rejected(Rejection),
    /// With the name of the event.
    Lost(String),
    /// A bond has failed over, say. The connection goes on.
    AddressChanged,
}

/// As much as the library tells.
#[derive(Default)]
pub struct Rejection {
    pub reason: Option<String>,
    pub private_data: Vec<u8>,
}

/// What a connected queue pair runs with, as far as the library and the driver tell.
#[derive(Default)]
pub struct Agreed {
    /// How many reads and flushes both cards allow in flight.
    pub reads_in_flight: Option<u32>,
    pub ack_timeout: Option<Duration>,
}

/// What a queue pair is made for.
pub struct Shape<'a, B: Backend> {
    pub queues: Queues,
    pub shared_receives: Option<&'a B::SharedReceives>,
    /// In place of a completion queue of its own.
    pub shared_completions: Option<&'a B::Completions>,
    pub needs_flush: bool,
    /// Only beside FLUSH.
    pub needs_atomic_write: bool,
}

impl<B: Backend> Shape<'_, B> {
    pub fn plain(queues: Queues) -> Self {
        Self {
            queues,
            shared_receives: None,
            shared_completions: None,
            needs_flush: false,
            needs_atomic_write: false,
        }
    }
}

/// A protection domain. It must outlive all that it makes.
pub trait Backend: Sized + 'static {
    const API: RdmaApi;
    /// Names a registration in a work request.
    type Key: Copy;
    type Registration: Registration<Self::Key>;
    type SharedReceives: ReceiveQueue<Self::Key>;
    type Completions: CompletionQueue;
    type QueuePair: QueuePair<Self::Key>;
    type Endpoint;

    fn open(card: &Card, tuning: Tuning) -> Outcome<Self>;

    /// # Safety
    /// The memory must outlive the registration.
    unsafe fn register(&self, memory: NonNull<[u8]>, access: Access)
    -> Outcome<Self::Registration>;

    fn shared_receives(&self, receives: u32) -> Outcome<Self::SharedReceives>;

    /// `None` if the library gives every queue pair a completion queue of its own.
    fn shared_completions(&self, entries: u32) -> Outcome<Option<Self::Completions>>;

    /// Finds the route, and makes a queue pair that can connect along it.
    fn resolve(
        &self,
        source: SocketAddr,
        target: SocketAddr,
        shape: &Shape<'_, Self>,
        check_cancel: CancelCheck<'_>,
    ) -> Outcome<Self::QueuePair>;

    /// The descriptor is readable while a client's request waits.
    fn listen(&self, address: SocketAddr) -> Outcome<(Self::Endpoint, RawFd)>;

    /// Makes a queue pair that can accept the waiting request.
    fn take_request(
        &self,
        endpoint: &Self::Endpoint,
        shape: &Shape<'_, Self>,
    ) -> Outcome<Self::QueuePair>;
}

pub trait Registration<K> {
    fn key(&self) -> K;

    fn region(&self) -> Outcome<Region>;

    /// Whether a peer's FLUSH gets what the registration's [`Access`] says of persistence.
    fn takes_flush(&self) -> bool;

    /// Takes the card's page faults for a part of less than 4 GiB.
    fn prefetch(&self, part: Range) -> Outcome<()>;
}

pub trait ReceiveQueue<K> {
    /// `None` for a queue pair that shares one.
    fn completions(&self) -> Option<&impl CompletionQueue>;

    /// Posts these buffers of `size` bytes each, which lie one after another under `key`.
    ///
    /// # Safety
    /// They must lie in that registration, which must outlive the queue.
    unsafe fn post_receives(&mut self, key: K, size: usize, indices: &[usize]) -> Outcome<()>;
}

pub trait CompletionQueue {
    /// Readable once for each [`Self::rearm`], when a completion comes. It never blocks a read.
    fn descriptor(&self) -> RawFd;

    /// Returns how many of `batch` it has filled.
    fn poll(&self, batch: &mut [Completion]) -> Outcome<usize>;

    /// Takes the event that made the descriptor readable, and asks for the next. Completions that
    /// came in between raise no event, so the queue must be polled empty before the next sleep.
    fn rearm(&self) -> Outcome<()>;
}

/// Until [`Self::start`], only receives may be posted.
pub trait QueuePair<K>: ReceiveQueue<K> {
    /// Connects or accepts. The connection is established with a later event.
    fn start(&mut self, private_data: &[u8]) -> Outcome<()>;

    /// Answers a request that could not be accepted, if the library can.
    fn reject(&mut self, private_data: &[u8]);

    /// What the peer has sent with its request, or with its acceptance.
    fn peer_data(&self) -> Outcome<Vec<u8>>;

    fn number(&self) -> u32;

    /// The most bytes that it posts inline.
    fn inline_size(&self) -> u32;

    /// It is known before [`Self::start`], if the library tells. iWARP has none.
    fn path_mtu(&self) -> Option<u32>;

    fn agreed(&self) -> Agreed;

    fn event_descriptor(&self) -> RawFd;

    /// Takes the event that made [`Self::event_descriptor`] readable.
    fn next_event(&mut self) -> Outcome<ConnectionEvent>;

    /// Sets the peer's memory that reads, writes and flushes go to.
    fn set_remote(&mut self, region: Region) -> Outcome<()>;

    /// Posts the work in order. If that fails, `posted` says how much of it the card has.
    ///
    /// # Safety
    /// Each request must lie in the remote region and in its registration, which must outlive the
    /// queue pair, and be shorter than 4 GiB.
    unsafe fn post_sends(&mut self, work: &[WorkRequest<K>], posted: &mut usize) -> Outcome<()>;

    /// Tells the peer, and stops the queue pair. It may be called twice.
    fn disconnect(&self);
}
