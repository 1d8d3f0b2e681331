//! Drives a real [`Client`] as fio would, and checks all that it reports.

use std::time::Duration;

use fiorpma::{
    client::{
        Action, Arrival, Done, Farewell, IoId, IoQueue, Method, Paced, Persist, ServerSummary,
    },
    error::{Error, Kind, Result},
    limits::MAX_UNSYNCED_RANGES,
    polling::Clock,
};

use crate::{
    host::Host,
    memory::{Cells, Stamp},
    open_loop::Timetable,
    plan::{Ending, JobPlan},
    queue_pair::{Buffer, CLIENT, Link, QueuePair, SERVER},
    reads::{Expected, History},
    rng::Draw,
    situation::Situation::*,
    trips,
    world::{World, trace},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Unborn,
    Connecting(Link),
    Submitting,
    Thinking {
        until: Duration,
    },
    Reaping {
        least: usize,
    },
    /// In an open loop, until the next I/O is due.
    Pacing,
    Closing,
    Closed,
    Failed,
    /// Killed, or gone without closing.
    Dropped,
    NeverAdmitted,
}

#[derive(Clone)]
enum Io {
    /// Its place among the job's writes.
    Write(usize),
    Read(Expected),
    /// How many writes came before it.
    Sync(usize),
}

pub struct Job<'a> {
    index: usize,
    host: Host<'a>,
    pub plan: JobPlan,
    pub state: State,
    pub has_begun_closing: bool,
    client: Option<Box<dyn IoQueue + 'a>>,
    units: Vec<Option<Io>>,
    /// When each was queued, on the clock of trips.
    starts: Vec<Duration>,
    free: Vec<IoId>,
    issued: u32,
    cursor: usize,
    /// As cells of the workspace.
    writes: Vec<(Cells, Stamp)>,
    /// So many of the first writes have been reported persistent.
    persistent: usize,
    history: History,
    pub bytes_written: u64,
    pub waiting_since: Duration,
    timetable: Option<Timetable>,
}

impl<'a> Job<'a> {
    pub fn new(index: usize, host: Host<'a>) -> Self {
        let plan = host.world.borrow().plan.jobs[index];
        Self {
            index,
            host,
            plan,
            state: State::Unborn,
            has_begun_closing: false,
            client: None,
            units: vec![None; plan.settings.depth as usize],
            starts: vec![Duration::ZERO; plan.settings.depth as usize],
            free: (0..plan.settings.depth).collect(),
            issued: 0,
            cursor: 0,
            writes: Vec::new(),
            persistent: 0,
            history: History::new(),
            bytes_written: 0,
            waiting_since: Duration::ZERO,
            timetable: plan.open_loop.map(Timetable::new),
        }
    }

    pub fn is_over(&self) -> bool {
        use State::*;
        matches!(self.state, Closed | Failed | Dropped | NeverAdmitted)
    }

    pub fn is_waiting(&self) -> bool {
        matches!(
            self.state,
            State::Reaping { .. } | State::Pacing | State::Closing
        )
    }

    pub fn take_turn(&mut self) {
        let is_killed = self.host.world.borrow().accounts[self.index].is_killed;
        let outcome = match self.state {
            _ if is_killed => return self.drop_out(),
            State::Unborn => return self.connect(),
            State::Connecting(link) => return self.take_greeting(link),
            State::Submitting | State::Thinking { .. } => self.submit(),
            State::Reaping { least } => self.reap(least),
            State::Pacing => self.await_arrival(),
            State::Closing => self.finish_closing(),
            _ => unreachable!("a job that is over gets no turn"),
        };
        if let Err(cause) = outcome {
            self.fail(&cause);
        }
        // The summary of an open loop is dear.
        if self.timetable.is_none() || self.is_over() {
            self.check_counters();
        }
    }

    fn client(&mut self) -> &mut Box<dyn IoQueue + 'a> {
        self.client.as_mut().unwrap()
    }

    fn summary(&mut self) -> ServerSummary {
        self.client().summary().servers.remove(0)
    }

    fn in_flight(&self) -> usize {
        self.units.len() - self.free.len()
    }

    fn enter(&mut self, state: State) {
        let mut world = self.host.world.borrow_mut();
        trace!(world, "job {} is {state:?}", self.index);
        (self.state, self.waiting_since) = (state, world.now);
        world.process(self.host.who).empty_polls = 0;
        if self.is_over() {
            for link in world.accounts[self.index].links.clone() {
                world.connections[link].close(CLIENT);
            }
        }
    }

    fn connect(&mut self) {
        let mut world = self.host.world.borrow_mut();
        let account = &mut world.accounts[self.index];
        account.buffers = vec![Buffer::default(); self.units.len()];
        let first = account.links.start;
        world.ask_to_connect(first);
        drop(world);
        self.enter(State::Connecting(first));
    }

    /// Its queue pairs connect one after another. If it cannot have all, it withdraws those that it has.
    fn take_greeting(&mut self, link: Link) {
        let mut world = self.host.world.borrow_mut();
        let (links, greeting) = (
            world.accounts[self.index].links.clone(),
            world.connections[link].greeting.clone(),
        );
        let Some(Ok(greeting)) = greeting else {
            world.connections[link].close(CLIENT);
            drop(world);
            return match link - links.start {
                0 => self.enter(State::NeverAdmitted),
                count => self.withdraw(count),
            };
        };
        let (has_more, count) = (link + 1 < links.end, link + 1 - links.start);
        if has_more && greeting.features().is_striped() {
            if self.plan.ending == Ending::NeverClose && world.rng.one_in(3) {
                world.situations.note(DiedBetweenHandshakes);
                drop(world);
                return self.drop_out();
            }
            world.ask_to_connect(link + 1);
            drop(world);
            return self.enter(State::Connecting(link + 1));
        }
        let is_served = self.plan.settings.check_server(&greeting, false).is_ok();
        world.situations.note_if(has_more, StripesNotAgreed);
        world.situations.note_if(!is_served, FlushNotAgreed);
        let is_paced = greeting.staging.is_some() && self.plan.open_loop.is_some();
        world.situations.note_if(is_paced, StagedOpenLoop);
        drop(world);
        if has_more || !is_served {
            return self.withdraw(count);
        }
        self.plan.settings.check_server(&greeting, true).unwrap();
        self.start(count);
    }

    fn start(&mut self, queue_pairs: usize) {
        let client = self.host.client(self.plan, queue_pairs);
        self.client = Some(match self.plan.open_loop {
            Some(plan) => Box::new(Paced::new(client, plan)),
            None => client,
        });
        if self.plan.settings.is_log && self.plan.ending != Ending::Withdraw {
            self.client().begin_log();
        }
        self.enter(State::Submitting);
    }

    /// As a job does that cannot run on this server.
    fn withdraw(&mut self, queue_pairs: usize) {
        (self.plan.ios, self.plan.ending) = (0, Ending::Withdraw);
        self.start(queue_pairs);
    }

    /// Queues and commits one batch, then decides what to do next.
    fn submit(&mut self) -> Result<()> {
        let is_resetting = self.plan.settings.is_log && !self.client().is_drained();
        let had_nothing_to_do =
            self.in_flight() == 0 && self.persistent == self.writes.len() && !is_resetting;
        let (mut batch, mut only_syncs) = (0, true);
        while batch < self.plan.submit_batch as usize && self.issued < self.plan.ios {
            if self.free.is_empty() || !self.is_due() {
                break;
            }
            let io = self.free.pop().unwrap();
            let action = self.draw_io(io);
            if let Some(timetable) = self.timetable.as_mut().filter(|_| action != Action::Sync) {
                timetable.note_issued();
            }
            only_syncs &= action == Action::Sync;
            self.starts[io as usize] = trips::tick();
            self.client().queue(io, action).unwrap();
            self.issued += 1;
            batch += 1;
        }
        if self.issued == self.plan.ios && self.plan.ending == Ending::LeaveQueued {
            let situations = &mut self.host.world.borrow_mut().situations;
            situations.note_if(batch > 0, CloseWithIosUncommitted);
        } else if batch > 0 {
            let (now, before) = (self.host.now(), self.summary().counters.work_requests);
            let (host, wait) = (self.host, self.client().commit(now)?);
            host.wait(&mut **self.client(), wait)?;
            if had_nothing_to_do && only_syncs {
                let after = (self.summary().counters.work_requests, self.client().done());
                assert_eq!(
                    after,
                    (before, batch),
                    "a sync with nothing to do did something"
                );
                self.host.world.borrow_mut().situations.note(SyncOfNothing);
            }
        }
        self.choose_next_state();
        Ok(())
    }

    /// An open loop whose arrivals are over has no more I/Os.
    fn is_due(&mut self) -> bool {
        let now = self.host.now();
        let arrival = self.client().next_arrival(now);
        if let Some(timetable) = &mut self.timetable {
            timetable.check(arrival, now);
        }
        if arrival == Arrival::Never {
            self.plan.ios = self.issued;
        }
        matches!(arrival, Arrival::Due(_))
    }

    fn is_early(&mut self) -> bool {
        !self.is_due() && self.issued < self.plan.ios
    }

    fn await_arrival(&mut self) -> Result<()> {
        self.take_done();
        if self.is_early() {
            return self.step();
        }
        self.enter(State::Submitting);
        Ok(())
    }

    pub fn next_arrival(&self) -> Option<Duration> {
        self.timetable
            .as_ref()
            .filter(|_| self.state == State::Pacing)?
            .next()
    }

    /// An open loop may wait with nothing under way.
    pub fn is_idle(&self) -> bool {
        let is_drained = self.client.as_ref().is_some_and(|it| it.is_drained());
        self.state == State::Pacing && (is_drained || self.in_flight() == 0)
    }

    fn check_arrivals(&mut self, is_cut_short: bool) {
        let now = self.host.now();
        if is_cut_short {
            self.client().cut_short(now);
        }
        let arrivals = self.client().summary().arrivals;
        if let Some(timetable) = &self.timetable {
            let situations = &mut self.host.world.borrow_mut().situations;
            timetable.check_account(arrivals.unwrap(), is_cut_short.then_some(now), situations);
        }
    }

    fn choose_next_state(&mut self) {
        if self.issued < self.plan.ios && !self.free.is_empty() && self.is_early() {
            return self.enter(State::Pacing);
        }
        let mut world = self.host.world.borrow_mut();
        let (has_more, in_flight) = (self.issued < self.plan.ios, self.in_flight());
        let must_reap = match has_more {
            true => self.free.is_empty() || world.rng.one_in(8),
            false => self.plan.ending == Ending::Reap,
        };
        let state = if self.plan.thinks && world.rng.one_in(12) {
            let time = self.plan.settings.io_timeout / 16 * world.rng.u32(1..=32);
            State::Thinking {
                until: world.now + time,
            }
        } else if must_reap && in_flight > 0 {
            State::Reaping {
                least: in_flight.min(self.plan.reap_batch as usize),
            }
        } else if has_more {
            State::Submitting
        } else if self.plan.ending == Ending::NeverClose {
            drop(world);
            return self.drop_out();
        } else {
            world
                .situations
                .note_if(in_flight > 0, CloseWithIosInFlight);
            self.has_begun_closing = true;
            let farewell = match self.plan.ending {
                Ending::Withdraw => Farewell::Withdrawal,
                _ => Farewell::Goodbye,
            };
            self.client().close(farewell, world.now);
            State::Closing
        };
        drop(world);
        self.enter(state);
    }

    fn draw_io(&mut self, io: IoId) -> Action {
        let world = &mut *self.host.world.borrow_mut();
        let (unit, stamp) = (io as usize, world.next_stamp());
        let buffer = world.memory.buffer(unit);
        world.accounts[self.index].buffers[unit] = Buffer {
            stamp,
            ..Buffer::default()
        };
        if world.rng.u32(1..=100) <= self.plan.sync_percent {
            self.units[unit] = Some(Io::Sync(self.writes.len()));
            return Action::Sync;
        }

        let cells = self.plan.draw_cells(&mut world.rng, &mut self.cursor);
        let range = world.memory.range(&cells);
        if world.rng.u32(1..=100) <= self.plan.read_percent {
            let keeps_order = world.accounts[self.index].keeps_order();
            self.units[unit] = Some(Io::Read(self.history.expect(cells, stamp, keeps_order)));
            return Action::Read { buffer, range };
        }
        let cells = world.memory.cells(world.accounts[self.index].slice, range);
        let last_unreported = self.writes[self.persistent..].last();
        let overlaps = last_unreported.is_some_and(|(last, _)| last.contains(&cells.start));
        world.situations.note_if(overlaps, OverlappingWrites);
        world
            .situations
            .note_if(overlaps && self.plan.queue_pairs > 1, StripedOverlap);
        self.history.queue(cells.clone(), stamp);
        self.units[unit] = Some(Io::Write(self.writes.len()));
        world.expect_write(self.index, cells.clone(), stamp);
        self.writes.push((cells, stamp));
        self.bytes_written += range.length;
        Action::Write { buffer, range }
    }

    fn step(&mut self) -> Result<()> {
        let host = self.host;
        host.begin_step();
        let wait = self.client().step(&host)?;
        host.wait(&mut **self.client(), wait)
    }

    fn reap(&mut self, least: usize) -> Result<()> {
        if self.client().done() < least {
            return self.step();
        }
        self.take_done();
        self.choose_next_state();
        Ok(())
    }

    fn take_done(&mut self) {
        let world = &mut *self.host.world.borrow_mut();
        while let Some(Done { io, trip }) = self.client().take_done() {
            if !matches!(self.units[io as usize], Some(Io::Sync(_))) {
                trips::check(trip, self.starts[io as usize], &mut world.situations);
            }
            trace!(world, "job {}: I/O {io} is done", self.index);
            let unit = self.units[io as usize].take();
            let buffer = std::mem::take(&mut world.accounts[self.index].buffers[io as usize]);
            self.free.push(io);
            match unit.expect("an I/O completed twice") {
                Io::Write(number) => {
                    let (cells, stamp) = self.writes[number].clone();
                    let is_staged = world.accounts[self.index].is_staged;
                    assert!(
                        world.memory.is_visible(cells.clone(), stamp),
                        "write {number} is done, and has not arrived"
                    );
                    self.history.complete(cells, stamp);
                    let overtakes = |it: &Io| matches!(*it, Io::Write(other) if other < number);
                    let has_overtaken = self.units.iter().flatten().any(overtakes);
                    world
                        .situations
                        .note_if(is_staged && has_overtaken, StagedOutOfOrder);
                    let is_striped = self.plan.queue_pairs > 1;
                    world
                        .situations
                        .note_if(is_striped && has_overtaken, StripedOutOfOrder);
                    match self.plan.settings.persist {
                        // It says nothing of those that it has overtaken.
                        Persist::Write if (is_staged || is_striped) && has_overtaken => assert!(
                            world.keeps(self.index, number..number + 1),
                            "write {number} was reported persistent, and would be lost"
                        ),
                        Persist::Write => self.check_persistent(world, number + 1),
                        Persist::Fsync => {}
                        Persist::Never => world.situations.note(WriteNeverPersisted),
                    }
                }
                Io::Read(expected) => world
                    .situations
                    .note_if(expected.check(&buffer), ReadOfWrittenBytes),
                Io::Sync(writes) => {
                    world
                        .situations
                        .note_if(writes > self.persistent, SyncOfWrites);
                    let is_striped = self.plan.queue_pairs > 1;
                    world
                        .situations
                        .note_if(is_striped && writes > self.persistent + 1, StripedSync);
                    self.check_persistent(world, writes);
                }
            }
        }
    }

    /// The first `writes` are reported persistent, so they must survive a cut at this moment.
    fn check_persistent(&mut self, world: &mut World, writes: usize) {
        assert!(
            world.keeps(self.index, self.persistent..writes),
            "one of the writes {:?} was reported persistent, and would be lost",
            self.persistent..writes
        );
        let is_late = writes > self.persistent && !world.has_power;
        world
            .situations
            .note_if(is_late, PersistenceReportedAfterCut);
        self.persistent = self.persistent.max(writes);
    }

    fn finish_closing(&mut self) -> Result<()> {
        let host = self.host;
        if !self.client().is_closed() {
            return self.step();
        }
        self.take_done();
        self.enter(State::Closed);
        self.check_arrivals(false);

        let (world, counters) = (&mut *host.world.borrow_mut(), self.summary().counters);
        let persists = self.plan.settings.persist != Persist::Never;
        if persists {
            self.check_persistent(world, self.writes.len());
        }
        assert_eq!(self.in_flight(), 0, "an I/O never completed");
        if persists {
            assert_eq!(counters.bytes, self.bytes_written, "the client's bytes");
            let has_merged = counters.ranges < self.writes.len() as u64;
            world.situations.note_if(has_merged, MergedWrites);
        }
        if self.plan.queue_pairs > 1 && self.writes.len() > 1 {
            world.situations.note(match self.plan.settings.method {
                _ if world.plan.disk.is_some() => StripedOnDisk,
                Method::Gpspm => StripedGpspm,
                Method::Apm => StripedApm,
                Method::Flush => StripedFlush,
                Method::Copy => StripedCopy,
            });
            world
                .situations
                .note_if(self.timetable.is_some(), StripedOpenLoop);
        }
        if world.accounts[self.index].faulted_since.is_none() {
            world.accounts[self.index].closed_at = Some(world.now);
            // With `keep_serving`, the next client may take over between a goodbye and a withdrawal.
            let was_replaced = self.plan.ending == Ending::Withdraw
                && world.plan.server.keep_serving
                && !world.is_open(self.index, SERVER);
            assert!(
                self.sum(world, |own| own.posted) - counters.finished_work_requests
                    <= was_replaced.into(),
                "work requests were left unfinished by a clean close"
            );
        }
        Ok(())
    }

    fn drop_out(&mut self) {
        let was_connected = self.client.is_some();
        self.enter(State::Dropped);
        let world = &mut *self.host.world.borrow_mut();
        world.mark_faulted(self.index);
        let situation = match world.accounts[self.index].is_killed {
            true => ClientKilled,
            false => ClientLeftWithoutClosing,
        };
        world.situations.note_if(was_connected, situation);
    }

    fn fail(&mut self, cause: &Error) {
        self.take_done();
        self.enter(State::Failed);
        self.check_arrivals(true);
        let world = &mut *self.host.world.borrow_mut();
        trace!(world, "job {} failed: {cause}", self.index);
        let is_faulted = world.accounts[self.index].faulted_since.is_some();
        assert!(
            is_faulted && cause.kind != Kind::Protocol,
            "job {} failed for no fault of the run's: {cause}",
            self.index
        );
        let situations = &mut world.situations;
        situations.note_if(cause.kind == Kind::TimedOut, ClientTimedOut);
        situations.note_if(cause.kind == Kind::ServerFailed, FailureExplained);

        let mut unfinished: Vec<_> = self.summary().unfinished;
        unfinished.sort_unstable();
        let held = (0..).zip(&self.units).filter(|(_, unit)| unit.is_some());
        let held: Vec<IoId> = held.map(|(io, _)| io).collect();
        assert_eq!(unfinished, held, "an I/O neither completed nor failed");
        if self.plan.settings.persist != Persist::Never {
            let posted = world.accounts[self.index].writes_posted;
            let persisted = posted.saturating_sub(self.summary().unpersisted_writes);
            if world.accounts[self.index].keeps_order() {
                let kept = (0..self.writes.len()).filter(|&it| world.keeps(self.index, it..it + 1));
                assert!(
                    kept.count() as u64 >= persisted,
                    "it counts a lost write as persistent"
                );
            } else {
                self.check_persistent(world, persisted as usize);
            }
        }
    }

    /// Over its queue pairs.
    fn sum(&self, world: &World, count: fn(&QueuePair) -> u64) -> u64 {
        let connections = world.connections_of(self.index).iter();
        connections.map(|it| count(&it.ends[CLIENT])).sum()
    }

    fn check_counters(&mut self) {
        let counters = self.summary().counters;
        let world = &mut *self.host.world.borrow_mut();
        let freed = self.sum(world, |own| own.freed);
        assert_eq!(
            (counters.work_requests, counters.send_completions),
            (
                self.sum(world, |own| own.taken),
                self.sum(world, |own| own.taken_signalled)
            ),
            "the client's work requests, and the signalled ones"
        );
        // A client that fails stops listening in the middle of a poll.
        assert!(
            counters.finished_work_requests == freed
                || counters.finished_work_requests < freed && self.state == State::Failed,
            "the client counts {} finished work requests, and the card {}",
            counters.finished_work_requests,
            freed
        );
        // A job this long has no writes that touch, so each is a range of its own.
        if self.plan.ios as usize > MAX_UNSYNCED_RANGES {
            let (recorded, most) = (
                world.accounts[self.index].writes_posted - counters.ranges,
                MAX_UNSYNCED_RANGES as u64,
            );
            assert!(
                recorded <= most,
                "the record of unsynced ranges outgrew its bound"
            );
            world
                .situations
                .note_if(recorded == most, UnsyncedRecordFull);
        }
    }
}
