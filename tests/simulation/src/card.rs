//! The cards, which work through their queue pairs in their own time.

use fiorpma::{error::Error, transport::Refused};

use crate::{
    queue_pair::{CLIENT, Completion, Link, Move, Operation, SERVER, WorkRequest},
    rng::Draw,
    situation::Situation::*,
    world::{World, trace},
};

impl World {
    /// The world does not stand still while an end runs: this comes before each of its calls.
    pub fn meanwhile(&mut self) {
        while self.rng.one_in(self.plan.overlap_odds) {
            self.move_a_card();
        }
        self.pass_a_moment();
    }

    /// The disk counts as one.
    pub fn cards_are_busy(&self) -> bool {
        self.disk_is_busy()
            || self.connections.iter().any(|connection| {
                let can_move = |end| connection.next_move(end, self.has_power, true).is_some();
                can_move(CLIENT) || can_move(SERVER)
            })
    }

    /// One card does one thing, if any can.
    pub fn move_a_card(&mut self) {
        if self.disk_is_busy() && self.plan.disk.is_some_and(|it| self.rng.one_in(it.odds)) {
            return self.move_the_disk();
        }
        let cards = 2 * self.connections.len();
        let (first, acknowledges) = (self.rng.usize(..cards), self.rng.one_in(2));
        for card in (first..cards).chain(0..first) {
            let (link, end) = (card / 2, card % 2);
            match self.connections[link].next_move(end, self.has_power, acknowledges) {
                None => continue,
                Some(Move::Deliver) => self.deliver(link, end),
                Some(Move::Acknowledge) if self.rng.one_in(self.plan.acknowledge_odds) => {
                    self.acknowledge(link, end);
                }
                Some(Move::Acknowledge) => {}
                Some(Move::HangUp) => {
                    let own = &mut self.connections[link].ends[end];
                    (own.hang_up_is_coming, own.hang_up_has_come) = (false, true);
                }
                Some(Move::GiveUp) => {
                    let own = &mut self.connections[link].ends[end];
                    own.unsent.clear();
                    own.unacknowledged.clear();
                    self.complete(link, end, Completion::RetriesExceeded);
                }
            }
            return;
        }
    }

    /// A doorbell. What the card takes of a list it carries out, even if it refuses the rest.
    pub fn take_work(&mut self, link: Link, end: usize) -> Result<(), Refused> {
        let job = self.connections[link].job;
        let own = &mut self.connections[link].ends[end];
        assert!(!own.has_submitted, "end {end} submitted twice in one step");
        let ends_in_data = own.unsubmitted.last().is_some_and(|it| {
            matches!(
                it.operation,
                Operation::Write {
                    immediate: None,
                    ..
                } | Operation::Stage { .. }
            )
        });
        let writes = own.unsubmitted.iter().filter(|it| {
            matches!(
                it.operation,
                Operation::Write { .. } | Operation::Stage { .. }
            )
        });
        let is_lone = ends_in_data && writes.count() == 1;
        // Each member of a stripe has steps and commits of its own.
        own.has_submitted = end == SERVER || !(is_lone || self.accounts[job].is_striped());
        let count = match own.unsubmitted.len() {
            _ if !own.is_open => 0,
            gathered if own.refuses => self.rng.usize(..gathered),
            gathered => gathered,
        };
        let signalled =
            |list: &[WorkRequest]| list.iter().filter(|it| it.ticket.is_some()).count() as u64;
        let rest = own.unsubmitted.split_off(count);
        own.taken += count as u64;
        own.taken_signalled += signalled(&own.unsubmitted);
        own.unsent.extend(own.unsubmitted.drain(..));
        if rest.is_empty() {
            return Ok(());
        }
        self.situations.note(match own.is_open {
            true => [ClientWorkRefused, ServerWorkRefused][end],
            false => GatheredWorkOutlivedConnection,
        });
        self.situations.note_if(count > 0, ListTakenInPart);
        self.situations
            .note_if(signalled(&rest) > 0, SignalledWorkRefused);
        if own.is_open {
            self.mark_faulted(job);
        }
        trace!(self, "link {link}, end {end}: refused {rest:?}");
        Err(Refused {
            work_requests: rest.len() as u64,
            signalled: signalled(&rest),
            cause: Error::new(libc::ENOMEM, "the card refused work".into()),
        })
    }

    fn deliver(&mut self, link: Link, end: usize) {
        let mut request = self.connections[link].ends[end].unsent.pop_front().unwrap();
        trace!(self, "link {link}, end {end}: delivered {request:?}");
        let job = self.connections[link].job;
        match request.operation {
            Operation::Write { .. } => self.check_tail_is_reset(job),
            Operation::Tail(value) => self.store_tail(job, value),
            _ => {}
        }
        let (connection, account) = (&mut self.connections[link], &mut self.accounts[job]);
        if let Operation::Write { source, .. } | Operation::Stage { source, .. } =
            &request.operation
        {
            let mut source = account.buffers[source.clone()].iter();
            assert!(
                source.all(|buffer| buffer.stamp == request.stamp),
                "a write's buffer was used again before the card had read it"
            );
        }
        let arrival = match &mut request.operation {
            Operation::Stage { places, .. } => {
                connection.staging[places.clone()].fill(request.stamp);
                None
            }
            Operation::Unstage {
                places,
                buffer,
                first,
            } => {
                let buffer = &mut account.buffers[*buffer];
                assert!(
                    buffer.stamp == request.stamp && buffer.stamp != 0,
                    "a read was done before the card had filled its buffer"
                );
                buffer.read[*first..][..places.len()]
                    .copy_from_slice(&connection.staging[places.clone()]);
                None
            }
            Operation::Write {
                cells, immediate, ..
            } => {
                let needs_flush = self.plan.jobs[job].settings.demand().sends_requests(false);
                self.memory.write(cells.clone(), request.stamp, needs_flush);
                connection.unpushed.push((cells.clone(), request.stamp));
                immediate.map(|(value, length)| Completion::Immediate { value, length })
            }
            Operation::ReadBack => {
                for (cells, stamp) in connection.unpushed.drain(..) {
                    self.memory.push_out(cells, stamp);
                }
                account.tail.durable = account.tail.visible;
                self.situations.note(ReadBack);
                None
            }
            Operation::Flush { cells, persistent } => {
                // Only the part of an earlier write that lies in the range is flushed.
                for (written, stamp) in std::mem::take(&mut connection.unpushed) {
                    let inside = written.start.max(cells.start)..written.end.min(cells.end);
                    if *persistent && !inside.is_empty() {
                        self.memory.push_out(inside.clone(), stamp);
                    }
                    if inside != written {
                        connection.unpushed.push((written, stamp));
                    }
                }
                self.situations.note(match persistent {
                    true => PersistentFlush,
                    false => GlobalFlush,
                });
                None
            }
            Operation::FlushTail { persistent: true } => {
                account.tail.durable = account.tail.visible;
                None
            }
            Operation::Send(bytes) => Some(Completion::Message(std::mem::take(bytes))),
            Operation::FlushTail { .. }
            | Operation::Tail(_)
            | Operation::Read { .. }
            | Operation::Probe => None,
        };
        connection.ends[end].unacknowledged.push_back(request);
        if let Some(arrival) = arrival {
            self.receive(link, 1 - end, arrival);
        }
    }

    fn receive(&mut self, link: Link, end: usize, arrival: Completion) {
        let connection = &mut self.connections[link];
        if end == CLIENT {
            connection.answers_arrived += 1;
            let is_early = connection.answers_arrived > connection.requests_acknowledged;
            self.situations
                .note_if(is_early, AnswerBeforeSendCompletion);
        }
        let links = &self.accounts[connection.job].links;
        if let Some(shared) = self.shared.as_ref().filter(|_| end == SERVER) {
            let used = shared.entries.iter().filter(|it| links.contains(&it.0));
            assert!(
                used.count() < self.plan.server.queues().receives as usize,
                "a client takes more than its share of the receives"
            );
        }
        let (queue, last_used) = match self.shared.as_mut().filter(|_| end == SERVER) {
            Some(shared) => (shared, LastSharedReceiveUsed),
            None => (&mut connection.ends[end].completions, LastReceiveUsed),
        };
        assert!(
            queue.receives > 0,
            "a receive queue overflowed: link {link}, end {end}"
        );
        queue.receives -= 1;
        self.situations.note_if(queue.receives == 0, last_used);
        self.situations
            .note_if(queue.has_event, CompletionWithoutEvent);
        queue.push(link, arrival);
    }

    fn acknowledge(&mut self, link: Link, end: usize) {
        let connection = &mut self.connections[link];
        let request = connection.ends[end].unacknowledged.pop_front().unwrap();
        match request.operation {
            // As late as verbs allows: a read may see writes that were posted after it.
            Operation::Read { buffer, cells } => {
                let buffer = &mut self.accounts[connection.job].buffers[buffer];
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
            self.complete(link, end, Completion::Finished { number, ticket });
        }
    }

    fn complete(&mut self, link: Link, end: usize, completion: Completion) {
        self.connections[link].ends[end]
            .completions
            .push(link, completion);
    }
}
