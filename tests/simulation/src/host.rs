//! What an end is given in place of librpma, libpmem and a clock.

use std::{cell::RefCell, os::fd::BorrowedFd, time::Duration};

use fiorpma::{
    error::{Error, Result},
    polling::{Clock, Wait},
    protocol::{
        Encoder, Features, Greeting, Hello, MAX_ANSWER, MAX_RANGES, MAX_REQUEST, Range, Region,
        Request, WITHDRAWAL, Wire, Wish,
    },
    transport::{
        Admission, ConnectionId, Device, Event, Listener, Refused, Reply, Transport, Work,
        poll_set::{PollSet, Waitable},
    },
};

use crate::{
    plan::JobPlan,
    queue_pair::{CLIENT, Completion, CompletionQueue, Operation, QueuePair, SERVER, WorkRequest},
    situation::Situation::*,
    staging::RUBBISH,
    world::{Process, World, trace},
};

const LONGEST_MESSAGE: u64 = 1 << 30;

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

pub fn error(errno: i32, message: &str) -> Error {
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

    fn slice_count(&self, who: Who) -> usize {
        match who {
            Who::Client(_) => 1,
            Who::Server => self.slices.len(),
        }
    }

    /// The job whose connection `who` has in that slice.
    fn job_at(&self, who: Who, slice: ConnectionId) -> Option<usize> {
        match who {
            Who::Client(job) => self.connections[job].ends[CLIENT].is_open.then_some(job),
            Who::Server => self.slices[slice],
        }
    }

    fn queue_pairs(&self, who: Who) -> impl Iterator<Item = &QueuePair> {
        let jobs = (0..self.slice_count(who)).filter_map(move |slice| self.job_at(who, slice));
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
            || who == Who::Server && (!self.backlog.is_empty() || self.drive.has_done())
    }

    /// The second half of a wait. Only a sleep takes a queue's event, which arms the queue again.
    pub fn end_wait(&mut self, who: Who, has_slept: bool) {
        self.process(who).asleep_until = None;
        for slice in 0..self.slice_count(who) {
            if let Some(job) = self.job_at(who, slice) {
                let own = &mut self.connections[job].ends[who.end()];
                own.completions.has_event &= !has_slept;
                if own.hang_up_has_come {
                    own.ended.get_or_insert(None);
                }
            }
        }
        if who == Who::Server {
            self.request_was_seen = !self.backlog.is_empty();
            if let Some(shared) = &mut self.shared {
                shared.has_event &= !has_slept;
            }
        }
    }

    /// Starts a call. False if the machine has lost power, so that the call never happens.
    pub fn enter(&mut self, who: Who) -> bool {
        assert!(
            self.process(who).asleep_until.is_none(),
            "{who:?} went on after it had begun to sleep, which this model cannot follow"
        );
        self.meanwhile();
        self.has_power || who != Who::Server
    }

    fn operation(&mut self, job: usize, end: usize, work: Work<'_>) -> Operation {
        let names_tail = match work {
            Work::ReadBack(range) | Work::Flush { range, .. } => self.is_tail(range),
            Work::Tail { offset, .. } => self.is_tail(Range::new(offset, 8)),
            _ => false,
        };
        let connection = &mut self.connections[job];
        let is_staged = connection.is_staged();
        assert!(
            !is_staged
                || matches!(
                    work,
                    Work::Write {
                        immediate: None,
                        ..
                    } | Work::Send(_)
                        | Work::Probe
                ),
            "{work:?} on the staged path"
        );
        let in_buffers = |buffer: usize| self.memory.in_buffers(buffer as u64).0;
        let cells = |range| self.memory.cells(connection.slice, range);
        match work {
            Work::Write { buffer, range, .. } if end == SERVER => self.unstage(job, buffer, range),
            Work::Write { buffer, range, .. } if is_staged => self.stage(job, buffer, range),
            Work::Write {
                buffer,
                range,
                immediate,
            } => {
                let cells = cells(range);
                let source = match connection.ring {
                    Some(ring) => ring + buffer..ring + buffer + cells.len(),
                    None => in_buffers(buffer)..in_buffers(buffer) + 1,
                };
                let expected = &connection.writes[connection.writes_posted as usize];
                assert_eq!(
                    (&cells, connection.buffers[source.start].stamp),
                    (&expected.cells, expected.stamp),
                    "the server gets another write than the job has made"
                );
                connection.writes_posted += 1;
                self.situations.note_if(immediate.is_some(), Immediate);
                Operation::Write {
                    source,
                    cells,
                    immediate: immediate.map(|value| (value, range.length as u32)),
                }
            }
            Work::Tail {
                value, is_atomic, ..
            } => {
                assert!(names_tail, "a tail is in the wrong place");
                let is_taken = self
                    .plan
                    .server
                    .features
                    .is_some_and(Features::has_atomic_write);
                assert!(
                    is_taken || !is_atomic,
                    "an ATOMIC WRITE to a server that does not take it"
                );
                // A plain write may overtake a read or a FLUSH, and never waits for the server's CPU.
                if !is_atomic {
                    self.check_tail(job, value);
                }
                self.situations.note(if is_atomic {
                    TailChained
                } else {
                    TailAfterAnswer
                });
                Operation::Tail(value)
            }
            Work::Read { buffer, range } => Operation::Read {
                buffer: in_buffers(buffer),
                cells: cells(range),
            },
            Work::ReadBack(range) => {
                assert!(names_tail || !cells(range).is_empty());
                assert!(self.plan.server.direct_write_to_pmem);
                Operation::ReadBack
            }
            Work::Flush { range, persistent } => {
                let server = &self.plan.server;
                let is_taken = server.features.is_some_and(Features::has_flush);
                assert!(is_taken, "a FLUSH to a server that does not take it");
                assert!(
                    server.backing.persistent || !persistent,
                    "a persistent FLUSH of DRAM, which a card refuses"
                );
                assert!(range.length <= LONGEST_MESSAGE, "a FLUSH of {range}");
                match names_tail {
                    true => Operation::FlushTail { persistent },
                    false => Operation::Flush {
                        cells: cells(range),
                        persistent,
                    },
                }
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
            unreachable!("only a client that was accepted posts");
        };
        let (wire, mut ranges) = (greeting.features().wire(), Vec::new());
        if greeting.staging.is_some() && ![WITHDRAWAL, Encoder::goodbye(wire)].contains(&bytes) {
            return self.note_transfers(bytes);
        }
        if bytes != WITHDRAWAL {
            Request::decode(wire, bytes, &mut ranges).unwrap();
        }
        self.connections[job].has_said_goodbye = ranges.is_empty();
        let is_classic = wire == Wire::Classic && !ranges.is_empty();
        self.situations.note_if(is_classic, ClassicRequest);
        self.situations.note_if(ranges.len() > 1, ListOfRanges);
        self.situations
            .note_if(ranges.len() == MAX_RANGES, FullList);
    }
}

impl Host<'_> {
    /// Follows each step or commit of `end`.
    pub fn wait(self, end: &mut (impl Waitable + ?Sized), wait: Wait) -> Result<()> {
        self.end_step();
        PollSet::default().wait(end, wait)
    }

    /// The end must have submitted all that it has posted.
    pub fn end_step(self) {
        let mut world = self.world.borrow_mut();
        for slice in 0..world.slice_count(self.who) {
            if let Some(job) = world.job_at(self.who, slice).filter(|_| world.has_power) {
                let own = &world.connections[job].ends[self.who.end()];
                assert!(
                    own.unsubmitted.is_empty(),
                    "{:?} left work unsubmitted",
                    self.who
                );
            }
        }
        assert!(
            !world.drive.has_unsubmitted(),
            "a command was left unsubmitted"
        );
        for (job, connection) in world.connections.iter_mut().enumerate() {
            if [Who::Server, Who::Client(job)].contains(&self.who) {
                connection.ends[self.who.end()].has_submitted = false;
            }
        }
    }

    /// Hands over what `queue` held when the call began.
    fn drain(
        &self,
        queue: impl Fn(&mut World) -> &mut CompletionQueue,
        on_event: &mut impl FnMut(ConnectionId, Event<'_>),
    ) -> usize {
        let count = queue(&mut self.world.borrow_mut()).entries.len();
        for _ in 0..count {
            let mut world = self.world.borrow_mut();
            let (job, completion) = queue(&mut world).entries.pop_front().unwrap();
            trace!(world, "{:?} polled for job {job}: {completion:?}", self.who);
            let is_withdrawal = matches!(&completion, Completion::Message(it) if it == WITHDRAWAL);
            if is_withdrawal && world.slices.len() > 1 && world.slices.contains(&Some(job)) {
                world.connections[job].has_withdrawn = true;
                world.situations.note(ClientWithdrew);
            }
            let connection = &mut world.connections[job];
            let slice = [0, connection.slice][self.who.end()];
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
                on_event(slice, event);
            }
            queue(&mut self.world.borrow_mut()).receives += u32::from(used_receive);
        }
        count
    }
}

/// A simulated end has no descriptors. It sleeps by getting no turn until it has a reason to wake.
impl Waitable for Host<'_> {
    fn arm(&mut self, _: &mut PollSet, sleep: Duration) -> bool {
        let (world, who) = (&mut *self.world.borrow_mut(), self.who);
        world.enter(who);
        if sleep.is_zero() {
            world.end_wait(who, false);
        } else {
            trace!(world, "{who:?} sleeps");
            world.process(who).asleep_until = Some(world.now + sleep);
        }
        false
    }

    fn take_events(&mut self, _: &PollSet, _: Duration) -> Result<()> {
        Ok(())
    }
}

impl Transport for Host<'_> {
    fn post(&mut self, slice: ConnectionId, work: Work<'_>, ticket: Option<u64>) -> Result<()> {
        let (world, who, end) = (&mut *self.world.borrow_mut(), self.who, self.who.end());
        if !world.enter(who) {
            return Ok(());
        }
        trace!(
            world,
            "{who:?} posted on slice {slice}: {work:?}, {ticket:?}"
        );
        let job =
            (world.job_at(who, slice)).ok_or_else(|| error(libc::ENOTCONN, "it has ended"))?;
        world.process(who).empty_polls = 0;
        let operation = world.operation(job, end, work);
        let connection = &mut world.connections[job];
        let stamp = match &operation {
            Operation::Write { source, .. } | Operation::Stage { source, .. } => {
                connection.buffers[source.start].stamp
            }
            Operation::Read { buffer, .. } | Operation::Unstage { buffer, .. } => {
                connection.buffers[*buffer].stamp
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
        own.unsubmitted.push(WorkRequest {
            operation,
            number: own.posted,
            ticket,
            stamp,
        });
        Ok(())
    }

    fn submit(&mut self, slice: ConnectionId) -> std::result::Result<(), Refused> {
        let (world, who) = (&mut *self.world.borrow_mut(), self.who);
        if !world.enter(who) {
            return Ok(());
        }
        trace!(world, "{who:?} submitted on slice {slice}");
        let job = match who {
            Who::Client(job) => job,
            Who::Server => world.slices[slice].expect("a server submits what it has just posted"),
        };
        world.take_work(job, who.end())
    }

    fn poll(&mut self, mut on_event: impl FnMut(ConnectionId, Event<'_>)) -> Result<usize> {
        let (who, end) = (self.who, self.who.end());
        if !self.world.borrow_mut().enter(who) {
            return Ok(0);
        }
        let mut total = 0;
        if self.world.borrow().has_something_to_poll(who) {
            let slices = self.world.borrow().slice_count(who);
            let world = self.world;
            let connected = || {
                (0..slices).filter_map(|slice| Some((slice, world.borrow().job_at(who, slice)?)))
            };
            for (_, job) in connected() {
                total += self.drain(
                    |world| &mut world.connections[job].ends[end].completions,
                    &mut on_event,
                );
            }
            if who == Who::Server && slices > 1 {
                total += self.drain(|world| world.shared.as_mut().unwrap(), &mut on_event);
            }
            for (slice, job) in connected() {
                let ended = world.borrow_mut().connections[job].ends[end].ended.take();
                if let Some(cause) = ended {
                    self.disconnect(slice);
                    on_event(slice, Event::Ended(cause));
                    total += 1;
                }
            }
        }
        let mut world = self.world.borrow_mut();
        let empty_polls = &mut world.process(who).empty_polls;
        *empty_polls = if total > 0 { 0 } else { *empty_polls + 1 };
        Ok(total)
    }

    fn sinks(&self) -> Region {
        let world = self.world.borrow();
        let connection = &world.connections[world.job_at(self.who, 0).unwrap_or(0)];
        Region {
            length: world
                .memory
                .buffer(connection.ring.unwrap_or(connection.buffers.len()))
                as u64,
            ..Region::default()
        }
    }

    fn disconnect(&mut self, slice: ConnectionId) {
        let (world, who) = (&mut *self.world.borrow_mut(), self.who);
        let is_alive = world.has_power || who != Who::Server;
        let Some(job) = world.job_at(who, slice).filter(|_| is_alive) else {
            return;
        };
        trace!(world, "{who:?} disconnected job {job}");
        world.connections[job].close(who.end());
        if who == Who::Server {
            world.slices[slice] = None;
        }
    }
}

impl Listener for Host<'_> {
    fn device(&self) -> Device {
        Device::default()
    }

    fn wait(&mut self, sleep: Duration) -> Result<()> {
        self.arm(&mut PollSet::default(), sleep);
        Ok(())
    }

    fn watch(&mut self, _: BorrowedFd<'_>) -> Result<()> {
        unreachable!("a simulated end has no descriptors")
    }

    fn aim(&mut self, slice: ConnectionId, _: Region) -> Result<()> {
        let world = &mut *self.world.borrow_mut();
        let is_aimed = &mut world.connections[world.storage.owners[slice]].is_aimed;
        assert!(!std::mem::replace(is_aimed, true), "it was aimed twice");
        Ok(())
    }

    fn has_request(&self) -> bool {
        self.world.borrow().request_was_seen
    }

    fn accept(
        &mut self,
        slice: ConnectionId,
        greet: impl FnOnce(&[u8], Region) -> Reply,
    ) -> Result<Admission> {
        let world = &mut *self.world.borrow_mut();
        world.request_was_seen = false;
        let job = world.backlog.pop_front().unwrap();
        if !world.connections[job].ends[CLIENT].is_open || !world.has_power {
            return Ok(Admission::Gone);
        }
        trace!(world, "job {job} got slice {slice}");
        assert!(world.slices[slice].replace(job).is_none(), "it was taken");
        for other in &world.connections {
            if other.was_accepted() && other.slice == slice {
                assert!(
                    !other.keeps_its_slice() || world.plan.server.keep_serving,
                    "a used slice was given out again"
                );
                world.situations.note(match other.has_withdrawn {
                    true => WithdrawnSliceReused,
                    false => SliceReused,
                });
            }
        }
        assert_eq!(
            world.storage.tasks[slice], 0,
            "the storage still works for the last client"
        );
        world.storage.owners[slice] = job;
        world.memory.hand_over(slice);

        let JobPlan {
            offer,
            settings,
            longest,
            ..
        } = world.plan.jobs[job];
        let hello = offer.map_or(Vec::new(), |features| {
            let wish = features.has_staging().then(|| Wish {
                depth: settings.depth,
                largest_block: longest * world.plan.cell_size as u32,
            });
            Hello {
                wish,
                ..Hello::offering(features)
            }
            .encode()
        });
        let region = Region {
            length: world.plan.server.slice_size(),
            ..Region::default()
        };
        let Reply::Welcome(greeting) = greet(&hello, region) else {
            panic!("no simulated end has a token")
        };
        let greeting = Greeting::decode(&greeting.encode()).unwrap();
        let mut others = world.slices.iter().flatten().filter(|&&other| other != job);
        let is_mixed =
            others.any(|&it| world.connections[it].is_staged() != greeting.staging.is_some());
        world.situations.note_if(is_mixed, StagedBesideInPlace);
        let connection = &mut world.connections[job];
        if let Some(staging) = greeting.staging {
            connection.staging =
                vec![RUBBISH; (greeting.region.length / world.plan.cell_size) as usize];
            world.situations.note_if(staging.skew > 0, SkewedSlice);
        }
        connection.greeting = Some(Ok(greeting.within(offer)));
        (connection.slice, connection.accepted_at) = (slice, world.now);
        connection.ends[SERVER] = QueuePair::open(world.plan.server.queues());
        Ok(Admission::Connected(None))
    }

    fn reject(&mut self, greet: impl FnOnce(&[u8]) -> Vec<u8>) {
        let world = &mut *self.world.borrow_mut();
        world.request_was_seen = false;
        let job = world.backlog.pop_front().unwrap();
        world.situations.note(ClientRejected);
        world.connections[job].greeting = Some(Greeting::decode(&greet(&[])));

        let (connections, requested_at) = (&world.connections, world.connections[job].requested_at);
        let is_full = match world.plan.server.keep_serving {
            true => (world.slices.iter().zip(&world.storage.tasks)).all(|(slice, &tasks)| {
                tasks > 0
                    || slice.is_some_and(|other| {
                        connections[other]
                            .closed_at
                            .is_none_or(|at| at >= requested_at)
                    })
            }),
            false => {
                connections
                    .iter()
                    .filter(|other| other.keeps_its_slice())
                    .count()
                    == world.slices.len()
            }
        };
        assert!(
            is_full || !world.has_power,
            "job {job} was turned away from a free slice"
        );
    }
}

impl Clock for Host<'_> {
    fn now(&self) -> Duration {
        self.world.borrow().now
    }
}
