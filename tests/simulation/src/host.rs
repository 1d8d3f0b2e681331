//! What an end is given in place of librpma, libpmem and a clock.

use std::{cell::RefCell, ops, os::fd::BorrowedFd, time::Duration};

use fiorpma::{
    client::{self, IoQueue, Striped},
    error::{Error, Result},
    polling::{Clock, Wait},
    protocol::{
        Encoder, Features, MAX_ANSWER, MAX_RANGES, MAX_REQUEST, Range, Region, Request, WITHDRAWAL,
        Wire,
    },
    transport::{
        Admission, ConnectionId, Device, Event, Listener, Refused, Reply, Transport, Work,
        poll_set::{PollSet, Waitable},
    },
};

use crate::{
    plan::JobPlan,
    queue_pair::{
        CLIENT, Completion, CompletionQueue, Link, Operation, QueuePair, SERVER, WorkRequest,
    },
    situation::Situation::*,
    trips,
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
    /// Which of its queue pairs, for a client.
    strand: usize,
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

    /// The queue pairs that `who` has open.
    fn queue_pairs(&self, who: Who) -> impl Iterator<Item = &QueuePair> {
        let own = self.connections[self.links(who)].iter();
        own.map(move |it| &it.ends[who.end()])
            .filter(|it| it.is_open)
    }

    fn links(&self, who: Who) -> ops::Range<Link> {
        match who {
            Who::Client(job) => self.accounts[job].links.clone(),
            Who::Server => 0..self.connections.len(),
        }
    }

    fn shared_of(&self, who: Who) -> Option<&CompletionQueue> {
        self.shared.as_ref().filter(|_| who == Who::Server)
    }

    pub fn has_something_to_poll(&self, who: Who) -> bool {
        let mut polled = self.queue_pairs(who).filter(|own| !own.is_ignored);
        polled.any(|own| !own.completions.entries.is_empty() || own.ended.is_some())
            || self.shared_of(who).is_some_and(|it| !it.entries.is_empty())
    }

    /// Whether a descriptor that a sleep watches is readable.
    pub fn has_reason_to_wake(&self, who: Who) -> bool {
        let mut armed = self
            .queue_pairs(who)
            .filter(|own| own.is_armed || who == Who::Server);
        armed.any(|own| own.completions.has_event || own.hang_up_has_come)
            || self.shared_of(who).is_some_and(|it| it.has_event)
            || who == Who::Server && (!self.backlog.is_empty() || self.drive.has_done())
    }

    /// The second half of a wait. Only a sleep takes a queue's event, which arms the queue again.
    pub fn end_wait(&mut self, who: Who, has_slept: bool) {
        self.process(who).asleep_until = None;
        for link in self.links(who) {
            let own = &mut self.connections[link].ends[who.end()];
            if own.is_open && (std::mem::take(&mut own.is_armed) || who == Who::Server) {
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

    fn operation(&mut self, link: Link, end: usize, work: Work<'_>) -> Operation {
        let names_tail = match work {
            Work::ReadBack(range) | Work::Flush { range, .. } => self.is_tail(range),
            Work::Tail { offset, .. } => self.is_tail(Range::new(offset, 8)),
            _ => false,
        };
        let job = self.connections[link].job;
        let account = &mut self.accounts[job];
        let (is_staged, slice) = (account.is_staged, account.slice);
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
        let cells = |range| self.memory.cells(slice, range);
        match work {
            Work::Write { buffer, range, .. } if end == SERVER => self.unstage(link, buffer, range),
            Work::Write { buffer, range, .. } if is_staged => self.stage(link, buffer, range),
            Work::Write {
                buffer,
                range,
                immediate,
            } => {
                let cells = cells(range);
                let source = match account.ring {
                    Some(ring) => ring + buffer..ring + buffer + cells.len(),
                    None => in_buffers(buffer)..in_buffers(buffer) + 1,
                };
                let place = account.post_write(source.start);
                assert_eq!(
                    cells, account.writes[place].cells,
                    "the server gets another write than the job has made"
                );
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
                    self.note_request(link, bytes);
                }
                Operation::Send(bytes.to_vec())
            }
            Work::Probe => {
                self.situations.note(Probe);
                Operation::Probe
            }
        }
    }

    fn note_request(&mut self, link: Link, bytes: &[u8]) {
        let Some(Ok(greeting)) = self.connections[link].greeting else {
            unreachable!("only a client that was accepted posts");
        };
        let (wire, mut ranges) = (greeting.features().wire(), Vec::new());
        if greeting.staging.is_some() && ![WITHDRAWAL, Encoder::goodbye(wire)].contains(&bytes) {
            return self.note_transfers(bytes);
        }
        if bytes != WITHDRAWAL {
            Request::decode(wire, bytes, &mut ranges).unwrap();
        }
        self.connections[link].has_said_goodbye = ranges.is_empty();
        let is_classic = wire == Wire::Classic && !ranges.is_empty();
        self.situations.note_if(is_classic, ClassicRequest);
        self.situations.note_if(ranges.len() > 1, ListOfRanges);
        self.situations
            .note_if(ranges.len() == MAX_RANGES, FullList);
    }
}

impl<'a> Host<'a> {
    pub fn new(world: &'a RefCell<World>, who: Who) -> Self {
        Self {
            world,
            who,
            strand: 0,
        }
    }

    /// A client's real queue, over the first `count` of its queue pairs.
    pub fn client(self, job: JobPlan, count: usize) -> Box<dyn IoQueue + 'a> {
        let world = self.world.borrow();
        let mut members = Vec::from_iter((0..count).map(|strand| {
            let host = Self { strand, ..self };
            let greeting = world.connections[host.link(&world, 0)].greeting.clone();
            let greeting = greeting.unwrap().unwrap();
            let settings = client::Settings {
                trip_clock: greeting.features().is_timed().then_some(trips::tick),
                ..job.member_settings()
            };
            client::client(host, settings, greeting)
        }));
        if count == 1 {
            return members.remove(0);
        }
        let client::Settings { persist, depth, .. } = job.settings;
        let largest_block = u64::from(job.longest) * world.plan.cell_size;
        Box::new(Striped::new(members, persist, depth, largest_block))
    }

    fn link(self, world: &World, id: ConnectionId) -> Link {
        match self.who {
            Who::Client(job) => world.accounts[job].links.start + self.strand,
            Who::Server => world.ids[id],
        }
    }

    fn open_link(self, world: &World, id: ConnectionId) -> Option<Link> {
        Some(self.link(world, id)).filter(|&it| world.connections[it].ends[self.who.end()].is_open)
    }

    /// Comes before each step of a client.
    pub fn begin_step(self) {
        let world = &mut *self.world.borrow_mut();
        let links = world.links(self.who);
        for link in links.clone() {
            world.connections[link].ends[CLIENT].is_ignored = links.len() > 1;
        }
    }

    /// Follows each step or commit of `end`.
    pub fn wait(self, end: &mut (impl Waitable + ?Sized), wait: Wait) -> Result<()> {
        self.end_step();
        PollSet::default().wait(end, wait)
    }

    /// The end must have submitted all that it has posted.
    pub fn end_step(self) {
        let mut world = self.world.borrow_mut();
        assert!(
            world
                .queue_pairs(self.who)
                .all(|own| own.unsubmitted.is_empty())
                || !world.has_power,
            "{:?} left work unsubmitted",
            self.who
        );
        assert!(
            !world.drive.has_unsubmitted(),
            "a command was left unsubmitted"
        );
        for link in world.links(self.who) {
            world.connections[link].ends[self.who.end()].has_submitted = false;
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
            let (link, completion) = queue(&mut world).entries.pop_front().unwrap();
            trace!(
                world,
                "{:?} polled for link {link}: {completion:?}", self.who
            );
            let is_withdrawal = matches!(&completion, Completion::Message(it) if it == WITHDRAWAL);
            let (job, is_open) = (
                world.connections[link].job,
                world.connections[link].ends[SERVER].is_open,
            );
            if is_withdrawal && world.plan.server.connections > 1 && is_open {
                world.accounts[job].withdrawals += 1;
                let is_striped = world.accounts[job].withdrawals > 1;
                world
                    .situations
                    .note([ClientWithdrew, StripedWithdrawal][usize::from(is_striped)]);
            }
            let connection = &mut world.connections[link];
            let id = [0, connection.id][self.who.end()];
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
                on_event(id, event);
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
        // One sleep may be for several queue pairs.
        if world.queue_pairs(who).all(|own| !own.is_armed) {
            world.enter(who);
        }
        if who != Who::Server {
            let link = self.link(world, 0);
            world.connections[link].ends[CLIENT].is_armed = true;
        }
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
    fn post(&mut self, id: ConnectionId, work: Work<'_>, ticket: Option<u64>) -> Result<()> {
        let (world, who, end) = (&mut *self.world.borrow_mut(), self.who, self.who.end());
        if !world.enter(who) {
            return Ok(());
        }
        trace!(
            world,
            "{who:?} posted on {id}, strand {}: {work:?}, {ticket:?}", self.strand
        );
        let link =
            (self.open_link(world, id)).ok_or_else(|| error(libc::ENOTCONN, "it has ended"))?;
        world.process(who).empty_polls = 0;
        let operation = world.operation(link, end, work);
        let connection = &mut world.connections[link];
        let job = connection.job;
        let stamp = match &operation {
            Operation::Write { source, .. } | Operation::Stage { source, .. } => {
                world.accounts[job].buffers[source.start].stamp
            }
            Operation::Read { buffer, .. } | Operation::Unstage { buffer, .. } => {
                world.accounts[job].buffers[*buffer].stamp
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
        let is_read = matches!(work, Work::Read { .. });
        world
            .situations
            .note_if(is_read && ticket.is_none(), UnsignalledTransfer);
        own.unsubmitted.push(WorkRequest {
            operation,
            number: own.posted,
            ticket,
            stamp,
        });
        Ok(())
    }

    fn submit(&mut self, id: ConnectionId) -> std::result::Result<(), Refused> {
        let (world, who) = (&mut *self.world.borrow_mut(), self.who);
        if !world.enter(who) {
            return Ok(());
        }
        let link = self.link(world, id);
        trace!(world, "{who:?} submitted on link {link}");
        world.take_work(link, who.end())
    }

    fn poll(&mut self, mut on_event: impl FnMut(ConnectionId, Event<'_>)) -> Result<usize> {
        let (who, end) = (self.who, self.who.end());
        if !self.world.borrow_mut().enter(who) {
            return Ok(0);
        }
        let (world, mut total) = (self.world, 0);
        let links = match who {
            Who::Server => world.borrow().links(who),
            Who::Client(_) => {
                let link = self.link(&world.borrow(), 0);
                world.borrow_mut().connections[link].ends[CLIENT].is_ignored = false;
                link..link + 1
            }
        };
        if world.borrow().has_something_to_poll(who) {
            let open = || {
                links
                    .clone()
                    .filter(|&it| world.borrow().connections[it].ends[end].is_open)
            };
            for link in open() {
                total += self.drain(
                    |world| &mut world.connections[link].ends[end].completions,
                    &mut on_event,
                );
            }
            if world.borrow().shared_of(who).is_some() {
                total += self.drain(|world| world.shared.as_mut().unwrap(), &mut on_event);
            }
            for link in open() {
                let ended = world.borrow_mut().connections[link].ends[end].ended.take();
                if let Some(cause) = ended {
                    let id = [0, world.borrow().connections[link].id][end];
                    self.disconnect(id);
                    on_event(id, Event::Ended(cause));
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
        let account = &world.accounts[world.connections[self.link(&world, 0)].job];
        Region {
            length: world
                .memory
                .buffer(account.ring.unwrap_or(account.buffers.len())) as u64,
            ..Region::default()
        }
    }

    fn disconnect(&mut self, id: ConnectionId) {
        let (world, who) = (&mut *self.world.borrow_mut(), self.who);
        let is_alive = world.has_power || who != Who::Server;
        if let Some(link) = self.open_link(world, id).filter(|_| is_alive) {
            trace!(world, "{who:?} disconnected link {link}");
            world.connections[link].close(who.end());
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

    fn aim(&mut self, id: ConnectionId, _: Region) -> Result<()> {
        let world = &mut *self.world.borrow_mut();
        let is_aimed = &mut world.connections[world.ids[id]].is_aimed;
        assert!(!std::mem::replace(is_aimed, true), "it was aimed twice");
        Ok(())
    }

    fn has_request(&self) -> bool {
        self.world.borrow().request_was_seen
    }

    fn accept(
        &mut self,
        id: ConnectionId,
        greet: impl FnOnce(&[u8]) -> Reply,
    ) -> Result<Admission> {
        let world = &mut *self.world.borrow_mut();
        let (link, hello) = world.take_request();
        if !world.connections[link].ends[CLIENT].is_open || !world.has_power {
            return Ok(Admission::Gone);
        }
        match greet(&hello) {
            Reply::Welcome(welcome) => world.welcome(link, id, &welcome),
            Reply::Refusal(greeting) => {
                world.refuse(link, &greeting);
                return Ok(Admission::Gone);
            }
        }
        Ok(Admission::Connected(None))
    }

    fn reject(&mut self, greet: impl FnOnce(&[u8]) -> Vec<u8>) {
        let world = &mut *self.world.borrow_mut();
        let (link, hello) = world.take_request();
        world.refuse(link, &greet(&hello));
    }
}

impl Clock for Host<'_> {
    fn now(&self) -> Duration {
        self.world.borrow().now
    }
}
