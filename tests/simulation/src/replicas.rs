//! One run of a real [`ReplicaSet`]. Each server has a world of its own, and they share the clock.

use std::{cell::RefCell, time::Duration};

use fiorpma::{
    client::{
        Action, Done, Farewell, IoId, IoQueue, Journal, Lag, Persist, ReplicaSet, Replication,
    },
    error::{Error, Kind, Result},
    polling::Wait,
    protocol::Range,
    server::Notice,
    transport::poll_set::PollSet,
};

use crate::{
    host::{Host, Who},
    memory::Stamp,
    plan::{Ending, JobPlan, LONGEST_IO, Plan},
    queue_pair::{Buffer, CLIENT},
    reads::{Expected, History},
    rng::{Draw, Rng},
    run::{MOST_TURNS, can_move, wake},
    situation::{Situation::*, Situations},
    storage::{self, SimulatedServer},
    world::{World, trace},
};

/// The job's index in each world.
const JOB: usize = 0;
const THE_CLIENT: Who = Who::Client(JOB);
const MOST_IOS: u32 = 300;
/// No job uses this up.
const AMPLE: Lag = Lag {
    ios: MOST_IOS as u64,
    bytes: MOST_IOS as u64 * LONGEST_IO as u64,
};

pub fn run(seed: u64, is_traced: bool) -> Situations {
    let mut rng = Rng::with_seed(seed);
    let io_timeout = Duration::from_millis(160);
    let stages = rng.bool();
    let mut job = JobPlan::draw(&mut rng, None, io_timeout, stages);
    let (servers, ios, bytes) = (rng.usize(2..=4), rng.u64(0..40), rng.u64(0..80));
    let replication = Replication {
        servers,
        quorum: rng.usize(1..=servers),
        lag: rng.pick(&[
            AMPLE,
            Lag { ios, bytes },
            Lag { ios, ..AMPLE },
            Lag { bytes, ..AMPLE },
        ]),
        depth: job.settings.depth,
        largest_block: job.longest.into(),
    };
    job.settings.depth = replication.server_depth();
    job.ios = rng.pick(&[job.ios, job.ios, 120]).min(MOST_IOS);
    let world = |_| {
        RefCell::new(World::new(
            Plan::of_replica(&mut rng, job),
            rng.fork(),
            is_traced,
        ))
    };
    let worlds = Vec::from_iter((0..servers).map(world));
    worlds
        .iter()
        .for_each(|it| trace!(it.borrow(), "{replication:?} {:#?}", it.borrow().plan));

    let mut run = Run::new(&worlds, job, replication, rng);
    let mut turns = 0..MOST_TURNS;
    while run.state != State::Over {
        turns.next().expect("the run never ends");
        run.take_turn();
    }
    let situations = worlds.iter().map(|world| world.borrow().situations);
    situations.fold(run.situations, Situations::join)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Submitting,
    Reaping { least: usize },
    Closing,
    Over,
}

enum Io {
    /// Its place among the job's writes.
    Write(usize),
    Read(Expected),
    /// How many writes came before it.
    Sync(usize),
}

struct Run<'a> {
    worlds: &'a [RefCell<World>],
    servers: Vec<SimulatedServer<'a>>,
    set: ReplicaSet<'a>,
    job: JobPlan,
    replication: Replication,
    rng: Rng,
    state: State,
    units: Vec<Option<Io>>,
    issued: u32,
    writes: usize,
    cursor: usize,
    history: History,
    losses: usize,
    situations: Situations,
}

impl<'a> Run<'a> {
    fn new(worlds: &'a [RefCell<World>], job: JobPlan, replication: Replication, rng: Rng) -> Self {
        let (servers, clients) = worlds
            .iter()
            .map(|it| connect(it, job, replication))
            .unzip();
        let keep = move |buffer: usize, place: usize, length: u64| {
            for world in worlds {
                let world = &mut *world.borrow_mut();
                let account = &mut world.accounts[JOB];
                world
                    .situations
                    .note_if(place == 0 && account.writes.len() > 1, RingWrapped);
                let bytes = account.buffers[buffer / LONGEST_IO];
                account.buffers[replication.depth as usize + place..][..length as usize]
                    .fill(bytes);
            }
        };
        let mut set = ReplicaSet::new(clients, Journal::new(replication, keep).unwrap());
        if job.settings.is_log {
            set.begin_log();
        }
        Self {
            worlds,
            servers,
            set,
            job,
            replication,
            rng,
            state: State::Submitting,
            units: (0..replication.depth).map(|_| None).collect(),
            issued: 0,
            writes: 0,
            cursor: 0,
            history: History::new(),
            losses: 0,
            situations: Situations::default(),
        }
    }

    fn now(&self) -> Duration {
        self.worlds
            .iter()
            .map(|world| world.borrow().now)
            .max()
            .unwrap()
    }

    /// The worlds in which the client's connection is still open.
    fn connected(&self) -> impl Iterator<Item = &'a RefCell<World>> + use<'a> {
        (self.worlds.iter()).filter(|world| world.borrow().is_open(JOB, CLIENT))
    }

    fn count(&self, test: impl Fn(&World) -> bool) -> usize {
        self.worlds
            .iter()
            .filter(|world| test(&world.borrow()))
            .count()
    }

    fn live_servers(&self) -> usize {
        self.set
            .summary()
            .servers
            .iter()
            .filter(|it| it.failure.is_none())
            .count()
    }

    fn take_turn(&mut self) {
        let (now, mut ready) = (self.now(), Vec::new());
        for (index, world) in self.worlds.iter().enumerate() {
            let world = &mut *world.borrow_mut();
            world.now = now;
            world.pass_a_moment();
            let (polling, speed) = (world.plan.server.polling, world.plan.server_speed);
            if world.cards_are_busy() {
                ready.extend((0..world.plan.card_speed).map(|_| Some((index, None))));
            }
            let is_running = is_serving(world) && !self.servers[index].is_finished();
            if is_running && can_move(world, Who::Server, polling) {
                ready.extend((0..speed).map(|_| Some((index, Some(Who::Server)))));
            }
        }
        if self.client_can_move() {
            ready.extend((0..self.job.speed).map(|_| None));
        }
        match self.rng.choice(ready) {
            None => self.jump(),
            Some(None) => self.move_client(),
            Some(Some((index, None))) => self.worlds[index].borrow_mut().move_a_card(),
            Some(Some((index, Some(_)))) => self.move_server(index),
        }
    }

    fn client_can_move(&self) -> bool {
        let polling = self.job.settings.polling;
        let has_enough = matches!(self.state, State::Reaping { least } if self.set.done() >= least);
        self.state == State::Submitting
            || has_enough
            || self.set.is_closed()
            || (self.connected()).any(|it| can_move(&mut it.borrow_mut(), THE_CLIENT, polling))
    }

    fn move_server(&mut self, index: usize) {
        let (world, who) = (&self.worlds[index], Who::Server);
        if is_asleep(world, who) {
            return wake(&mut world.borrow_mut(), who);
        }
        let (host, server) = (Host::new(world, who), &mut self.servers[index]);
        let (_, wait) = server.step(&host).unwrap();
        host.end_step();
        server.wait(wait).unwrap();
        if let Some(Notice::Failed(cause)) = server.take_notice() {
            assert!(
                is_faulted(&world.borrow()) && cause.kind != Kind::Protocol,
                "server {index}: {cause}"
            );
        }
    }

    fn move_client(&mut self) {
        if self.connected().any(|world| is_asleep(world, THE_CLIENT)) {
            return (self.connected()).for_each(|world| wake(&mut world.borrow_mut(), THE_CLIENT));
        }
        let connections = self.connected().count();
        let outcome = match self.state {
            State::Submitting => self.submit(),
            State::Reaping { least } if self.set.done() >= least => {
                self.take_done();
                self.choose_next_state();
                Ok(())
            }
            State::Closing if self.set.is_closed() => return self.check_the_end(),
            _ => {
                self.worlds
                    .iter()
                    .for_each(|it| Host::new(it, THE_CLIENT).begin_step());
                let (world, who) = (&self.worlds[0], THE_CLIENT);
                let wait = self.set.step(&Host::new(world, who));
                self.wait(wait)
            }
        };
        // The connection that has ended may have kept the others awake.
        if self.connected().count() < connections {
            self.poll_afresh();
        }
        let losses = self.losses;
        while let Some(cause) = self.set.take_loss() {
            trace!(self.worlds[0].borrow(), "lost {cause}");
            self.situations.note(ReplicaLost);
            self.losses += 1;
        }
        // A summary is dear, and a server fails only with a loss or with the job.
        let summary = (self.losses > losses || outcome.is_err()).then(|| self.set.summary());
        for (member, world) in summary.unwrap_or_default().servers.iter().zip(self.worlds) {
            if let Some(cause) = &member.failure {
                assert!(
                    is_faulted(&world.borrow()) && cause.kind != Kind::Protocol,
                    "{cause}"
                );
            }
        }
        if let Err(cause) = outcome {
            self.fail(&cause);
        }
    }

    fn wait(&mut self, wait: Result<Wait>) -> Result<()> {
        (self.connected()).for_each(|world| Host::new(world, THE_CLIENT).end_step());
        PollSet::default().wait(&mut self.set, wait?)
    }

    fn submit(&mut self) -> Result<()> {
        for _ in 0..self.job.submit_batch.min(self.job.ios - self.issued) {
            let Some(io) = self.units.iter().position(Option::is_none) else {
                break;
            };
            self.issued += 1;
            let action = self.draw_io(io);
            self.set.queue(io as IoId, action)?;
        }
        if self.issued < self.job.ios || self.job.ending != Ending::LeaveQueued {
            let wait = self.set.commit(self.now());
            self.wait(wait)?;
        }
        self.choose_next_state();
        Ok(())
    }

    fn draw_io(&mut self, unit: usize) -> Action {
        let (buffer, stamp) = (unit * LONGEST_IO, self.issued);
        self.fill(unit, stamp);
        if self.rng.u32(1..=100) <= self.job.sync_percent {
            self.units[unit] = Some(Io::Sync(self.writes));
            return Action::Sync;
        }
        let cells = self.job.draw_cells(&mut self.rng, &mut self.cursor);
        let range = Range::new(cells.start as u64, cells.len() as u64);
        if self.rng.u32(1..=100) <= self.job.read_percent {
            let keeps_order = self.worlds[0].borrow().accounts[JOB].keeps_order();
            self.units[unit] = Some(Io::Read(self.history.expect(cells, stamp, keeps_order)));
            return Action::Read { buffer, range };
        }
        (self.worlds.iter()).for_each(|it| it.borrow_mut().expect_write(JOB, cells.clone(), stamp));
        self.history.queue(cells, stamp);
        self.units[unit] = Some(Io::Write(self.writes));
        self.writes += 1;
        Action::Write { buffer, range }
    }

    /// One of the job's buffers is the same memory in every world.
    fn fill(&self, buffer: usize, stamp: Stamp) {
        for world in self.worlds {
            world.borrow_mut().accounts[JOB].buffers[buffer] = Buffer {
                stamp,
                ..Buffer::default()
            };
        }
    }

    fn choose_next_state(&mut self) {
        let in_flight = self.units.iter().flatten().count();
        let must_reap = match self.issued < self.job.ios {
            true => in_flight == self.units.len() || self.rng.one_in(8),
            false => self.job.ending == Ending::Reap,
        };
        self.state = if must_reap && in_flight > 0 {
            let least = in_flight.min(self.job.reap_batch as usize);
            State::Reaping { least }
        } else if self.issued < self.job.ios {
            State::Submitting
        } else {
            self.set.close(Farewell::Goodbye, self.now());
            State::Closing
        };
        self.poll_afresh();
    }

    fn poll_afresh(&self) {
        (self.worlds.iter()).for_each(|it| it.borrow_mut().process(THE_CLIENT).empty_polls = 0);
    }

    fn take_done(&mut self) {
        while let Some(Done { io, .. }) = self.set.take_done() {
            let first = self.worlds[0].borrow();
            trace!(first, "I/O {io} is done");
            let holders = match self.units[io as usize]
                .take()
                .expect("an I/O completed twice")
            {
                Io::Write(number) => {
                    let write = &first.accounts[JOB].writes[number];
                    self.history.complete(write.cells.clone(), write.stamp);
                    let overtakes = |it: &Io| matches!(*it, Io::Write(other) if other < number);
                    let has_overtaken = self.units.iter().flatten().any(overtakes);
                    self.situations.note_if(has_overtaken, ReplicaOutOfOrder);
                    self.count(|world| match self.job.settings.persist {
                        Persist::Write => world.keeps(JOB, number..number + 1),
                        _ => world.memory.is_visible(write.cells.clone(), write.stamp),
                    })
                }
                Io::Sync(writes) => self.count(|world| world.keeps(JOB, 0..writes)),
                Io::Read(expected) => {
                    expected.check(&first.accounts[JOB].buffers[io as usize]);
                    self.worlds.len()
                }
            };
            assert!(
                holders >= self.replication.quorum,
                "I/O {io} is done, and only {holders} servers have it"
            );
            let has_had_cut = self.count(|world| !world.has_power) > 0;
            self.situations.note_if(has_had_cut, QuorumAfterCut);
            self.situations
                .note_if(holders < self.worlds.len(), DoneWithoutLaggard);
            drop(first);
            self.fill(io as usize, 0);
        }
    }

    fn fail(&mut self, cause: &Error) {
        self.take_done();
        let has_lost_reads =
            self.job.read_percent > 0 && self.set.summary().servers[0].failure.is_some();
        let left = self.live_servers();
        assert!(
            left < self.replication.quorum || has_lost_reads,
            "the job has given up too soon: {cause}"
        );
        self.situations.note(QuorumLost);
        self.state = State::Over;
    }

    fn check_the_end(&mut self) {
        self.take_done();
        assert_eq!(
            self.units.iter().flatten().count(),
            0,
            "an I/O never completed"
        );
        assert_eq!(
            self.losses + self.live_servers(),
            self.worlds.len(),
            "a loss went untold"
        );
        for (member, world) in self.set.summary().servers.iter().zip(self.worlds) {
            let world = world.borrow();
            let has_all = world.accounts[JOB].writes_posted == self.writes as u64
                && (self.job.settings.persist == Persist::Never
                    || world.keeps(JOB, 0..self.writes));
            assert!(
                has_all || member.failure.is_some(),
                "a server has ended without all writes"
            );
            let Replication {
                servers,
                quorum,
                lag,
                ..
            } = self.replication;
            assert!(
                member.greatest_lag <= if quorum < servers { lag.bytes } else { 0 },
                "a server is said to have lagged by {}",
                member.greatest_lag
            );
        }
        let staged = self.count(|world| world.accounts[JOB].is_staged);
        (self.situations).note_if((1..self.worlds.len()).contains(&staged), MixedReplicas);
        self.situations
            .note_if(self.job.settings.is_log && self.writes > 0, ReplicatedLog);
        self.situations
            .note_if(self.job.queue_pairs > 1 && self.writes > 1, StripedReplicas);
        self.state = State::Over;
    }

    /// Nothing can happen until a timer fires, so the job must have good reason to wait.
    fn jump(&mut self) {
        let is_well = |world: &World| is_serving(world) && !is_faulted(world);
        for world in self.connected() {
            assert!(
                !world.borrow().has_something_to_poll(THE_CLIENT),
                "a lost wake-up"
            );
            let spins = !is_asleep(world, THE_CLIENT);
            assert!(
                !(spins && self.job.settings.polling.sleeps()),
                "a client that should block spins"
            );
        }
        assert!(
            !self.connected().all(|world| is_well(&world.borrow())),
            "a stall among healthy servers"
        );
        let can_read = self.job.read_percent == 0 || is_well(&self.worlds[0].borrow());
        if self.state != State::Closing
            && self.count(is_well) >= self.replication.quorum
            && can_read
        {
            assert!(
                self.replication.lag != AMPLE,
                "the job waits for a server outside its quorum"
            );
            self.situations.note(LagUsedUp);
        }
        let next = self.now() + self.job.settings.io_timeout / 16;
        for world in self.worlds {
            let world = &mut *world.borrow_mut();
            world.now = next;
            world.processes.iter_mut().for_each(|it| it.empty_polls = 0);
        }
    }
}

fn is_serving(world: &World) -> bool {
    !world.server_is_stopped && world.now >= world.server_paused_until
}

fn is_faulted(world: &World) -> bool {
    world.accounts[JOB].faulted_since.is_some()
}

fn is_asleep(world: &RefCell<World>, who: Who) -> bool {
    world.borrow_mut().process(who).asleep_until.is_some()
}

/// No fault strikes until the client is connected.
fn connect(
    world: &RefCell<World>,
    job: JobPlan,
    replication: Replication,
) -> (SimulatedServer<'_>, (String, Box<dyn IoQueue + '_>)) {
    let host = |who| Host::new(world, who);
    let mut server = storage::server(host(Who::Server));
    let mut inside = world.borrow_mut();
    let (account, depth) = (&mut inside.accounts[JOB], replication.depth as usize);

    account.ring = replication.ring_size().map(|_| depth);
    account.buffers =
        vec![Buffer::default(); depth + replication.ring_size().unwrap_or(0) as usize];
    let faults = std::mem::take(&mut inside.plan.faults);
    drop(inside);

    for link in 0..job.queue_pairs.into() {
        world.borrow_mut().ask_to_connect(link);
        world.borrow_mut().request_was_seen = true;
        _ = server.step(&host(Who::Server)).unwrap();
    }
    world.borrow_mut().plan.faults = faults;
    let client = host(THE_CLIENT).client(job, job.queue_pairs.into());
    (server, ("a server".into(), client))
}
