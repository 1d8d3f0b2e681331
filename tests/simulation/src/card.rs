//! Reliable queue pairs, and the cards that work through them in their own time.

use std::{collections::VecDeque, time::Duration};

use fiorpma::{
    error::Error,
    protocol::Greeting,
    transport::{Queues, Seat},
};

use crate::{
    memory::{Cells, Stamp},
    plan::LONGEST_IO,
    situation::Situation::*,
    world::{World, trace},
};

/// The two ends of a connection, as indices.
pub const CLIENT: usize = 0;
pub const SERVER: usize = 1;

#[derive(Debug)]
pub enum Operation {
    Write {
        buffer: usize,
        cells: Cells,
        /// The value and the length.
        immediate: Option<(u32, u32)>,
    },
    Read {
        buffer: usize,
        cells: Cells,
    },
    Flush,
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
    /// Each with the job whose connection it belongs to.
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
    /// A place is free only once its own completion, or a later one, has been polled.
    pub freed: u64,
    /// By the last post, so that its owner may have more to send.
    pub was_filled: bool,
    pub unsent: VecDeque<WorkRequest>,
    unacknowledged: VecDeque<WorkRequest>,
    pub completions: CompletionQueue,
    /// The peer has disconnected; the news is on its way, or waits to be looked at.
    hang_up_is_coming: bool,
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

/// Each job has one.
#[derive(Default)]
pub struct Connection {
    pub ends: [QueuePair; 2],
    pub seat: Seat,
    pub greeting: Option<fiorpma::error::Result<Greeting>>,
    pub buffers: Vec<Buffer>,
    pub writes_posted: u64,
    /// Arrived, and not yet followed by APM's read.
    unpushed: Vec<(Cells, Stamp)>,
    answers_arrived: u64,
    requests_acknowledged: u64,
    pub down_since: Option<Duration>,
    pub reports_errors: bool,
    pub is_killed: bool,
    /// Since when a fault has given this connection a right to fail.
    pub doomed_since: Option<Duration>,
    pub knocked_at: Duration,
    pub admitted_at: Duration,
    pub has_said_goodbye: bool,
    pub closed_at: Option<Duration>,
}

#[derive(Clone, Copy)]
enum Move {
    Deliver,
    Acknowledge,
    HangUp,
    GiveUp,
}

impl Connection {
    pub fn was_admitted(&self) -> bool {
        matches!(self.greeting, Some(Ok(_)))
    }

    /// What the card at `end` can do with its own work, or hear from its peer.
    fn next_move(&self, end: usize, server_has_power: bool, acknowledges: bool) -> Option<Move> {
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

impl World {
    pub fn cards_are_busy(&self) -> bool {
        self.connections.iter().any(|connection| {
            let can_move = |end| connection.next_move(end, self.has_power, true).is_some();
            can_move(CLIENT) || can_move(SERVER)
        })
    }

    /// One card does one thing, if any can.
    pub fn move_a_card(&mut self) {
        let cards = 2 * self.connections.len();
        let (first, acknowledges) = (self.dice.below(cards), self.dice.one_in(2));
        for card in (first..cards).chain(0..first) {
            let (job, end) = (card / 2, card % 2);
            match self.connections[job].next_move(end, self.has_power, acknowledges) {
                None => continue,
                Some(Move::Deliver) => self.deliver(job, end),
                Some(Move::Acknowledge) if self.dice.one_in(self.plan.acknowledge_odds) => {
                    self.acknowledge(job, end);
                }
                Some(Move::Acknowledge) => {}
                Some(Move::HangUp) => {
                    let own = &mut self.connections[job].ends[end];
                    (own.hang_up_is_coming, own.hang_up_has_come) = (false, true);
                }
                Some(Move::GiveUp) => {
                    let own = &mut self.connections[job].ends[end];
                    own.unsent.clear();
                    own.unacknowledged.clear();
                    self.complete(job, end, Completion::RetriesExceeded);
                }
            }
            return;
        }
    }

    fn deliver(&mut self, job: usize, end: usize) {
        let connection = &mut self.connections[job];
        let mut request = connection.ends[end].unsent.pop_front().unwrap();
        trace!(self, "job {job}, end {end}: delivered {request:?}");
        let arrival = match &mut request.operation {
            Operation::Write {
                buffer,
                cells,
                immediate,
            } => {
                assert_eq!(
                    connection.buffers[*buffer].stamp, request.stamp,
                    "a write was done before the card had read its buffer"
                );
                let needs_flush = self.plan.jobs[job].settings.sends_requests();
                self.memory.write(cells.clone(), request.stamp, needs_flush);
                connection.unpushed.push((cells.clone(), request.stamp));
                immediate.map(|(value, length)| Completion::Immediate { value, length })
            }
            Operation::Flush => {
                for (cells, stamp) in connection.unpushed.drain(..) {
                    self.memory.push_out(cells, stamp);
                }
                self.situations.note(ApmFlush);
                None
            }
            Operation::Send(bytes) => Some(Completion::Message(std::mem::take(bytes))),
            Operation::Read { .. } | Operation::Probe => None,
        };
        connection.ends[end].unacknowledged.push_back(request);
        if let Some(arrival) = arrival {
            self.receive(job, 1 - end, arrival);
        }
    }

    fn receive(&mut self, job: usize, end: usize, arrival: Completion) {
        let connection = &mut self.connections[job];
        if end == CLIENT {
            connection.answers_arrived += 1;
            let is_early = connection.answers_arrived > connection.requests_acknowledged;
            self.situations
                .note_if(is_early, AnswerBeforeSendCompletion);
        }
        let (queue, last_used) = match self.shared.as_mut().filter(|_| end == SERVER) {
            Some(shared) => (shared, LastSharedReceiveUsed),
            None => (&mut connection.ends[end].completions, LastReceiveUsed),
        };
        assert!(
            queue.receives > 0,
            "a receive queue overflowed: job {job}, end {end}"
        );
        queue.receives -= 1;
        self.situations.note_if(queue.receives == 0, last_used);
        self.situations
            .note_if(queue.has_event, CompletionWithoutEvent);
        queue.push(job, arrival);
    }

    fn acknowledge(&mut self, job: usize, end: usize) {
        let connection = &mut self.connections[job];
        let request = connection.ends[end].unacknowledged.pop_front().unwrap();
        match request.operation {
            // As late as verbs allows: a read may see writes that were posted after it.
            Operation::Read { buffer, cells } => {
                let buffer = &mut connection.buffers[buffer];
                assert_eq!(
                    buffer.stamp, request.stamp,
                    "a read was done before the card had filled its buffer"
                );
                for (place, stamp) in buffer.read.iter_mut().zip(self.memory.read(cells)) {
                    *place = stamp;
                }
            }
            Operation::Send(_)
            | Operation::Write {
                immediate: Some(_), ..
            } => connection.requests_acknowledged += u64::from(end == CLIENT),
            _ => {}
        }
        if let Some(ticket) = request.ticket {
            let number = request.number;
            self.complete(job, end, Completion::Finished { number, ticket });
        }
    }

    fn complete(&mut self, job: usize, end: usize, completion: Completion) {
        self.connections[job].ends[end]
            .completions
            .push(job, completion);
    }
}

impl CompletionQueue {
    fn push(&mut self, job: usize, completion: Completion) {
        self.entries.push_back((job, completion));
        // One event for each arming: while it waits to be taken, further completions raise none.
        self.has_event = true;
    }
}
