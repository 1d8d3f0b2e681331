//! Reliable queue pairs, and the connections that they make.

use std::{collections::VecDeque, ops, time::Duration};

use fiorpma::{
    error::Error,
    protocol::Greeting,
    storage::SliceId,
    transport::{ConnectionId, Queues},
};

use crate::{
    memory::{Cells, Stamp},
    plan::LONGEST_IO,
};

/// The two ends of a connection, as indices.
pub const CLIENT: usize = 0;
pub const SERVER: usize = 1;

/// Which of the run's connections. Unlike a server's [`ConnectionId`], it is never used again.
pub type Link = usize;

/// A log's tail. `None` stands for whatever an earlier job has left there.
#[derive(Clone, Copy, Default)]
pub struct Tail {
    pub visible: Option<u64>,
    /// What it held when it was flushed, until the fence.
    pub flushed: Option<u64>,
    pub durable: Option<u64>,
    /// What a server that does not know the log has counted as data.
    pub counted_bytes: u64,
}

#[derive(Debug)]
pub enum Operation {
    Write {
        /// Places in the account's `buffers`.
        source: ops::Range<usize>,
        cells: Cells,
        /// The value and the length.
        immediate: Option<(u32, u32)>,
    },
    Read {
        buffer: usize,
        cells: Cells,
    },
    /// A client's write into its staging memory.
    Stage {
        source: ops::Range<usize>,
        places: Cells,
    },
    /// A server's write from there, to the `first` cell of a buffer and those after it.
    Unstage {
        places: Cells,
        buffer: usize,
        first: usize,
    },
    ReadBack,
    Flush {
        cells: Cells,
        persistent: bool,
    },
    FlushTail {
        persistent: bool,
    },
    Tail(u64),
    Send(Vec<u8>),
    Probe,
}

#[derive(Debug)]
pub struct WorkRequest {
    pub operation: Operation,
    /// Counted by the card, so that nothing rests on the engine's tickets.
    pub number: u64,
    pub ticket: Option<u64>,
    /// Of the I/O that held the buffer when this was posted.
    pub stamp: Stamp,
}

#[derive(Debug)]
pub enum Completion {
    Finished { number: u64, ticket: u64 },
    Message(Vec<u8>),
    Immediate { value: u32, length: u32 },
    RetriesExceeded,
}

/// With the receives that complete on it. It is armed whenever it holds no event.
#[derive(Default)]
pub struct CompletionQueue {
    /// Each with its link.
    pub entries: VecDeque<(usize, Completion)>,
    pub receives: u32,
    pub has_event: bool,
}

#[derive(Default)]
pub struct QueuePair {
    pub is_open: bool,
    pub places: u64,
    pub posted: u64,
    pub last_signalled: u64,
    /// The work requests that the card has taken, and how many of them were signalled.
    pub taken: u64,
    pub taken_signalled: u64,
    /// The card will take only a part of the next list.
    pub refuses: bool,
    /// A place is free only once its own completion, or a later one, has been polled.
    pub freed: u64,
    /// By the last post, so that its owner may have more to send.
    pub was_filled: bool,
    /// The card sees none of these until they are submitted.
    pub unsubmitted: Vec<WorkRequest>,
    /// In this step or commit, other than for a lone write.
    pub has_submitted: bool,
    /// A client with several queue pairs hears nothing from one that its last step has not polled,
    /// and is not woken by one that it has not armed.
    pub is_ignored: bool,
    pub is_armed: bool,
    pub unsent: VecDeque<WorkRequest>,
    pub unacknowledged: VecDeque<WorkRequest>,
    pub completions: CompletionQueue,
    /// The peer has disconnected; the news is on its way, or waits for an event check.
    pub hang_up_is_coming: bool,
    pub hang_up_has_come: bool,
    /// For the next poll to report.
    pub ended: Option<Option<Error>>,
}

impl QueuePair {
    pub fn open(queues: Queues) -> Self {
        Self {
            is_open: true,
            places: queues.sends.into(),
            completions: CompletionQueue {
                receives: queues.receives,
                ..CompletionQueue::default()
            },
            ..Self::default()
        }
    }
}

/// One of a client's I/O buffers.
#[derive(Clone, Copy, Default)]
pub struct Buffer {
    /// Of the I/O that holds it, or 0.
    pub stamp: Stamp,
    pub read: [Stamp; LONGEST_IO],
}

#[derive(Clone)]
pub struct Write {
    /// Of the workspace.
    pub cells: Cells,
    pub stamp: Stamp,
    /// The bytes of the job's writes up to and including this one.
    pub end: u64,
    pub is_posted: bool,
}

/// What is known of a job, over all its connections.
#[derive(Default)]
pub struct Account {
    pub links: ops::Range<Link>,
    pub slice: SliceId,
    pub is_staged: bool,
    pub buffers: Vec<Buffer>,
    /// Where in `buffers` a replica set's ring begins, which has an entry for each cell.
    pub ring: Option<usize>,
    /// All that the job has queued, in order.
    pub writes: Vec<Write>,
    pub writes_posted: u64,
    pub tail: Tail,
    pub is_killed: bool,
    /// Since when a fault has given this job a right to fail.
    pub faulted_since: Option<Duration>,
    /// How many of its connections the server has taken, and on how many it has heard a withdrawal
    /// while it has other clients to give the slice to.
    pub accepted: usize,
    pub withdrawals: usize,
    pub closed_at: Option<Duration>,
}

impl Account {
    pub fn is_striped(&self) -> bool {
        self.links.len() > 1
    }

    /// Whether its I/Os take effect in the order in which they were queued, and may be done in any.
    pub fn keeps_order(&self) -> bool {
        self.is_staged || self.is_striped()
    }

    pub fn has_withdrawn(&self) -> bool {
        self.accepted > 0 && self.withdrawals == self.accepted
    }

    /// Whether its slice may hold its data, and so must go to no other client.
    pub fn keeps_its_slice(&self) -> bool {
        self.withdrawals < self.accepted
    }

    /// The write in that buffer goes to a card. Returns its place among the job's writes.
    pub fn post_write(&mut self, buffer: usize) -> usize {
        let stamp = self.buffers[buffer].stamp;
        let place = self.writes.binary_search_by_key(&stamp, |it| it.stamp);
        let is_next = |&place: &usize| self.is_striped() || place as u64 == self.writes_posted;
        let place = place
            .ok()
            .filter(is_next)
            .filter(|&it| !self.writes[it].is_posted);
        let place = place.expect("the server gets another write than the job has made");
        self.writes[place].is_posted = true;
        self.writes_posted += 1;
        place
    }
}

/// Each job has one for each of its queue pairs. They have no order among each other.
#[derive(Default)]
pub struct Connection {
    pub job: usize,
    pub ends: [QueuePair; 2],
    pub id: ConnectionId,
    pub greeting: Option<fiorpma::error::Result<Greeting>>,
    /// The write that it has last staged, and how many cells of it, if more are to follow.
    pub write_staged: usize,
    pub cells_staged: usize,
    /// Empty unless it takes the staged path.
    pub staging: Vec<Stamp>,
    pub is_aimed: bool,
    /// Arrived, and not yet followed by APM's read-back, or by a FLUSH of their cells.
    pub unpushed: Vec<(Cells, Stamp)>,
    pub answers_arrived: u64,
    pub requests_acknowledged: u64,
    pub down_since: Option<Duration>,
    pub reports_errors: bool,
    pub requested_at: Duration,
    pub accepted_at: Duration,
    pub has_said_goodbye: bool,
}

#[derive(Clone, Copy)]
pub enum Move {
    Deliver,
    Acknowledge,
    HangUp,
    GiveUp,
}

impl Connection {
    /// What the card at `end` can do with its own work, or hear from its peer.
    pub fn next_move(
        &self,
        end: usize,
        server_has_power: bool,
        acknowledges: bool,
    ) -> Option<Move> {
        let (own, peer) = (&self.ends[end], &self.ends[1 - end]);
        if !own.is_open {
            return None;
        }
        let (has_unsent, has_sent) = (!own.unsent.is_empty(), !own.unacknowledged.is_empty());
        if self.down_since.is_some() {
            return (self.reports_errors && (has_unsent || has_sent)).then_some(Move::GiveUp);
        }
        // What the server posted before a cut may have been on the wire already.
        let can_deliver = has_unsent && peer.is_open && (server_has_power || end == SERVER);
        match (has_sent, can_deliver) {
            (true, true) if !acknowledges => Some(Move::Deliver),
            (true, _) => Some(Move::Acknowledge),
            (false, true) => Some(Move::Deliver),
            (false, false) => own.hang_up_is_coming.then_some(Move::HangUp),
        }
    }

    /// Destroys the queue pair at `end`, with whatever it has not sent.
    pub fn close(&mut self, end: usize) {
        if std::mem::take(&mut self.ends[end].is_open) {
            self.ends[1 - end].hang_up_is_coming = true;
        }
    }
}

impl CompletionQueue {
    pub fn push(&mut self, link: Link, completion: Completion) {
        self.entries.push_back((link, completion));
        // One event for each arming: while it waits to be taken, further completions raise none.
        self.has_event = true;
    }
}
