//! What an end is given in place of librpma, libpmem and a clock.

use std::{cell::RefCell, time::Duration};

use fiorpma::{
    error::{Error, Result},
    pacer::Clock,
    protocol::{
        Greeting, Hello, MAX_ANSWER, MAX_RANGES, MAX_REQUEST, Range, Region, Request, Wire,
    },
    server::Medium,
    transport::{Event, Listener, Seat, Transport, Work},
};

use crate::{
    card::{CLIENT, Completion, CompletionQueue, Operation, QueuePair, SERVER, WorkRequest},
    situation::Situation::*,
    world::{Process, World, trace},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Who {
    Client(usize),
    Server,
}

#[derive(Clone, Copy)]
pub struct Host<'a> {
    pub world: &'a RefCell<World>,
    pub who: Who,
}

fn error(errno: i32, message: &str) -> Error {
    Error::new(errno, message.to_owned())
}

impl Who {
    fn end(self) -> usize {
        match self {
            Self::Client(_) => CLIENT,
            Self::Server => SERVER,
        }
    }
}

impl World {
    pub fn process(&mut self, who: Who) -> &mut Process {
        match who {
            Who::Client(job) => &mut self.processes[job],
            Who::Server => self.processes.last_mut().unwrap(),
        }
    }

    fn seat_count(&self, who: Who) -> usize {
        match who {
            Who::Client(_) => 1,
            Who::Server => self.seats.len(),
        }
    }

    /// The job whose connection `who` has in that seat.
    fn job_at(&self, who: Who, seat: Seat) -> Option<usize> {
        match who {
            Who::Client(job) => self.connections[job].ends[CLIENT].is_open.then_some(job),
            Who::Server => self.seats[seat],
        }
    }

    fn queue_pairs(&self, who: Who) -> impl Iterator<Item = &QueuePair> {
        let jobs = (0..self.seat_count(who)).filter_map(move |seat| self.job_at(who, seat));
        jobs.map(move |job| &self.connections[job].ends[who.end()])
    }

    fn any_queue(&self, who: Who, test: impl Fn(&CompletionQueue) -> bool) -> bool {
        self.queue_pairs(who).any(|own| test(&own.completions))
            || who == Who::Server && self.shared.as_ref().is_some_and(test)
    }

    pub fn has_something_to_poll(&self, who: Who) -> bool {
        self.any_queue(who, |queue| !queue.entries.is_empty())
            || self.queue_pairs(who).any(|own| own.ended.is_some())
    }

    /// Whether a descriptor that a sleep watches is readable.
    pub fn has_reason_to_wake(&self, who: Who) -> bool {
        self.any_queue(who, |queue| queue.has_event)
            || self.queue_pairs(who).any(|own| own.hang_up_has_come)
            || who == Who::Server && !self.door.is_empty()
    }

    /// The second half of a wait. Only a sleep takes a queue's event, which arms the queue again.
    pub fn end_wait(&mut self, who: Who, has_slept: bool) {
        self.process(who).asleep_until = None;
        for seat in 0..self.seat_count(who) {
            if let Some(job) = self.job_at(who, seat) {
                let own = &mut self.connections[job].ends[who.end()];
                own.completions.has_event &= !has_slept;
                if own.hang_up_has_come {
                    own.ended.get_or_insert(None);
                }
            }
        }
        if who == Who::Server {
            self.knock_was_seen = !self.door.is_empty();
            if let Some(shared) = &mut self.shared {
                shared.has_event &= !has_slept;
            }
        }
    }

    /// Starts a call. False if the machine has lost power, so that the call never happens.
    fn enter(&mut self, who: Who) -> bool {
        assert!(
            self.process(who).asleep_until.is_none(),
            "{who:?} went on after it had begun to sleep, which this model cannot follow"
        );
        self.meanwhile();
        self.has_power || who != Who::Server
    }

    fn operation(&mut self, job: usize, end: usize, work: Work<'_>) -> Operation {
        let connection = &mut self.connections[job];
        let cells = |range| self.memory.cells(connection.seat, range);
        match work {
            Work::Write {
                buffer,
                range,
                immediate,
            } => {
                let cells = cells(range);
                connection.writes_posted += 1;
                self.situations.note_if(immediate.is_some(), Immediate);
                Operation::Write {
                    buffer,
                    cells,
                    immediate: immediate.map(|value| (value, range.length as u32)),
                }
            }
            Work::Read { buffer, range } => Operation::Read {
                buffer,
                cells: cells(range),
            },
            Work::Flush(range) => {
                assert!(!cells(range).is_empty() && self.plan.server.direct_write_to_pmem);
                Operation::Flush
            }
            Work::Send(bytes) => {
                let longest = [MAX_REQUEST, MAX_ANSWER][end];
                assert!(bytes.len() <= longest, "a message outgrew its receive");
                if end == CLIENT {
                    self.note_request(job, bytes);
                }
                Operation::Send(bytes.to_vec())
            }
            Work::Probe => {
                self.situations.note(Probe);
                Operation::Probe
            }
        }
    }

    fn note_request(&mut self, job: usize, bytes: &[u8]) {
        let Some(Ok(greeting)) = self.connections[job].greeting else {
            unreachable!("only a client that was admitted posts");
        };
        let (wire, mut ranges) = (greeting.features().wire(), Vec::new());
        Request::decode(wire, bytes, &mut ranges).unwrap();
        self.connections[job].has_said_goodbye = ranges.is_empty();
        let is_classic = wire == Wire::Classic && !ranges.is_empty();
        self.situations.note_if(is_classic, ClassicRequest);
        self.situations.note_if(ranges.len() > 1, ListOfRanges);
        self.situations
            .note_if(ranges.len() == MAX_RANGES, FullList);
    }
}

impl Host<'_> {
    /// Hands over what `queue` held when the call began.
    fn drain(
        &self,
        queue: impl Fn(&mut World) -> &mut CompletionQueue,
        on_event: &mut impl FnMut(Seat, Event<'_>),
    ) -> usize {
        let count = queue(&mut self.world.borrow_mut()).entries.len();
        for _ in 0..count {
            let mut world = self.world.borrow_mut();
            let (job, completion) = queue(&mut world).entries.pop_front().unwrap();
            trace!(world, "{:?} polled for job {job}: {completion:?}", self.who);
            let connection = &mut world.connections[job];
            let seat = [0, connection.seat][self.who.end()];
            let own = &mut connection.ends[self.who.end()];
            let event = match completion {
                Completion::Message(ref bytes) => Event::Message(bytes),
                Completion::Immediate { value, length } => Event::Immediate { value, length },
                Completion::Finished { number, ticket } => {
                    own.freed = number;
                    Event::Finished(ticket)
                }
                Completion::RetriesExceeded => {
                    own.ended = Some(Some(error(libc::EHOSTUNREACH, "retries exceeded")));
                    world.situations.note(LinkErrorReported);
                    continue;
                }
            };
            let (is_open, used_receive) = (own.is_open, !matches!(event, Event::Finished(_)));
            drop(world);
            if is_open {
                on_event(seat, event);
            }
            queue(&mut self.world.borrow_mut()).receives += u32::from(used_receive);
        }
        count
    }
}

impl Transport for Host<'_> {
    fn post(&mut self, seat: Seat, work: Work<'_>, ticket: Option<u64>) -> Result<()> {
        let (world, who, end) = (&mut *self.world.borrow_mut(), self.who, self.who.end());
        if !world.enter(who) {
            return Ok(());
        }
        trace!(world, "{who:?} posted on seat {seat}: {work:?}, {ticket:?}");
        let job = (world.job_at(who, seat)).ok_or_else(|| error(libc::ENOTCONN, "it has ended"))?;
        world.process(who).empty_polls = 0;
        let operation = world.operation(job, end, work);
        let connection = &mut world.connections[job];
        let stamp = match work {
            Work::Write { buffer, .. } | Work::Read { buffer, .. } => {
                connection.buffers[buffer].stamp
            }
            _ => 0,
        };

        let own = &mut connection.ends[end];
        own.posted += 1;
        let taken = own.posted - own.freed;
        assert!(taken <= own.places, "the send queue of {who:?} overflowed");
        let full = [ClientSendQueueFull, ServerSendQueueFull][end];
        own.was_filled = taken == own.places;
        world.situations.note_if(own.was_filled, full);

        let cq_mod = [
            world.plan.jobs[job].settings.cq_mod,
            world.plan.server.cq_mod,
        ][end];
        let (run, cq_mod) = (own.posted - own.last_signalled, u64::from(cq_mod));
        assert!(run <= cq_mod, "{who:?} let {run} pass without a signal");
        if ticket.is_some() {
            own.last_signalled = own.posted;
            let is_short = 1 < run && run < cq_mod && matches!(work, Work::Send(_));
            world
                .situations
                .note_if(is_short && end == CLIENT, ShortLastRun);
        }
        own.unsent.push_back(WorkRequest {
            operation,
            number: own.posted,
            ticket,
            stamp,
        });
        Ok(())
    }

    fn poll(&mut self, mut on_event: impl FnMut(Seat, Event<'_>)) -> Result<usize> {
        let (who, end) = (self.who, self.who.end());
        if !self.world.borrow_mut().enter(who) {
            return Ok(0);
        }
        let mut total = 0;
        if self.world.borrow().has_something_to_poll(who) {
            let seats = self.world.borrow().seat_count(who);
            let world = self.world;
            let seated =
                || (0..seats).filter_map(|seat| Some((seat, world.borrow().job_at(who, seat)?)));
            for (_, job) in seated() {
                total += self.drain(
                    |world| &mut world.connections[job].ends[end].completions,
                    &mut on_event,
                );
            }
            if who == Who::Server && seats > 1 {
                total += self.drain(|world| world.shared.as_mut().unwrap(), &mut on_event);
            }
            for (seat, job) in seated() {
                let ended = world.borrow_mut().connections[job].ends[end].ended.take();
                if let Some(cause) = ended {
                    self.disconnect(seat);
                    on_event(seat, Event::Ended(cause));
                    total += 1;
                }
            }
        }
        let mut world = self.world.borrow_mut();
        let empty_polls = &mut world.process(who).empty_polls;
        *empty_polls = if total > 0 { 0 } else { *empty_polls + 1 };
        Ok(total)
    }

    fn wait(&mut self, limit: Duration) -> Result<()> {
        let (world, who) = (&mut *self.world.borrow_mut(), self.who);
        world.enter(who);
        if limit.is_zero() {
            world.end_wait(who, false);
        } else {
            trace!(world, "{who:?} sleeps");
            world.process(who).asleep_until = Some(world.now + limit);
        }
        Ok(())
    }

    fn disconnect(&mut self, seat: Seat) {
        let (world, who) = (&mut *self.world.borrow_mut(), self.who);
        let is_alive = world.has_power || who != Who::Server;
        let Some(job) = world.job_at(who, seat).filter(|_| is_alive) else {
            return;
        };
        trace!(world, "{who:?} disconnected job {job}");
        world.connections[job].close(who.end());
        if who == Who::Server {
            world.seats[seat] = None;
        }
    }
}

impl Listener for Host<'_> {
    fn has_visitor(&self) -> bool {
        self.world.borrow().knock_was_seen
    }

    fn admit(&mut self, seat: Seat, greet: impl FnOnce(&[u8], Region) -> Vec<u8>) -> Result<bool> {
        let world = &mut *self.world.borrow_mut();
        world.knock_was_seen = false;
        let job = world.door.pop_front().unwrap();
        if !world.connections[job].ends[CLIENT].is_open || !world.has_power {
            return Ok(false);
        }
        trace!(world, "job {job} got seat {seat}");
        assert!(world.seats[seat].replace(job).is_none(), "it was taken");
        let mut admitted = world
            .connections
            .iter()
            .filter(|other| other.was_admitted());
        let is_reused = admitted.any(|other| other.seat == seat);
        assert!(!is_reused || world.plan.server.keep_serving);
        world.situations.note_if(is_reused, SeatReused);
        world.memory.hand_over(seat);

        let offer = world.plan.jobs[job].offer;
        let hello = offer.map_or(Vec::new(), |features| Hello { features }.encode());
        let region = Region {
            length: world.plan.server.slice_size(),
            ..Region::default()
        };
        let greeting = Greeting::decode(&greet(&hello, region)).unwrap();
        let connection = &mut world.connections[job];
        connection.greeting = Some(Ok(greeting.within(offer)));
        (connection.seat, connection.admitted_at) = (seat, world.now);
        connection.ends[SERVER] = QueuePair::open(world.plan.server.queues());
        Ok(true)
    }

    fn turn_away(&mut self, greeting: &[u8]) {
        let world = &mut *self.world.borrow_mut();
        world.knock_was_seen = false;
        let job = world.door.pop_front().unwrap();
        world.situations.note(ClientTurnedAway);
        world.connections[job].greeting = Some(Greeting::decode(greeting));

        let (connections, knocked_at) = (&world.connections, world.connections[job].knocked_at);
        let is_full = match world.plan.server.keep_serving {
            true => world.seats.iter().all(|seat| {
                seat.is_some_and(|other| {
                    connections[other]
                        .closed_at
                        .is_none_or(|at| at >= knocked_at)
                })
            }),
            false => {
                connections
                    .iter()
                    .filter(|other| other.was_admitted())
                    .count()
                    == world.seats.len()
            }
        };
        assert!(
            is_full || !world.has_power,
            "job {job} was turned away from a free seat"
        );
    }
}

impl Medium for Host<'_> {
    fn flush(&mut self, range: Range) -> Result<()> {
        let world = &mut *self.world.borrow_mut();
        if !world.enter(self.who) {
            return Ok(());
        }
        trace!(world, "flush of {range}");
        let (seat, cells) = world.memory.locate(range);
        if std::mem::take(&mut world.next_flush_fails) {
            world.situations.note(FlushFailed);
            return Err(world.fail_seats(1 << seat));
        }
        world.memory.flush(cells);
        Ok(())
    }

    fn fence(&mut self) -> Result<()> {
        let world = &mut *self.world.borrow_mut();
        if !world.enter(self.who) {
            return Ok(());
        }
        trace!(world, "fence");
        let seats = world.memory.unfenced_seats();
        if std::mem::take(&mut world.next_fence_fails) {
            world.situations.note(FenceFailed);
            world.memory.lose_unfenced();
            // The server holds back every answer that it owes, even for an earlier fence.
            let owed = world.connections.iter().filter(|connection| {
                connection.ends[SERVER].is_open && connection.ends[SERVER].was_filled
            });
            let seats = owed.fold(seats, |seats, connection| seats | 1 << connection.seat);
            return Err(world.fail_seats(seats));
        }
        world
            .situations
            .note_if(seats.count_ones() > 1, FenceForSeveralClients);
        world.memory.fence();
        Ok(())
    }
}

impl World {
    /// `seats` are bits.
    fn fail_seats(&mut self, seats: u32) -> Error {
        self.medium_has_failed = true;
        for seat in (0..self.seats.len()).filter(|seat| seats >> seat & 1 == 1) {
            self.seats[seat].into_iter().for_each(|job| self.doom(job));
        }
        error(libc::EIO, "the medium failed")
    }
}

impl Clock for Host<'_> {
    fn now(&self) -> Duration {
        self.world.borrow().now
    }
}
