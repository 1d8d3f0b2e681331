//! One run of one server and its clients: who moves next, when the clock jumps, and what must hold at the end.

use std::{cell::RefCell, time::Duration};

use fiorpma::{client::Persist, error::Kind, polling::Polling, server::Notice};

use crate::{
    host::{Host, Who},
    job::{Job, State},
    plan::{Ending, Plan},
    queue_pair::{CLIENT, QueuePair, SERVER},
    rng::{Draw, Rng},
    situation::{Situation::*, Situations},
    storage::{self, SimulatedServer},
    world::{World, trace},
};

/// Far more than any run needs.
pub const MOST_TURNS: u32 = 2_000_000;

pub fn run(seed: u64, is_traced: bool) -> Situations {
    let mut rng = Rng::with_seed(seed);
    let world = RefCell::new(World::new(Plan::draw(&mut rng), rng, is_traced));
    trace!(world.borrow(), "{:#?}", world.borrow().plan);
    let mut run = Run::new(&world);
    let mut turns = 0..MOST_TURNS;
    while !run.is_over() {
        turns.next().expect("the run never ends");
        run.take_turn();
    }
    run.check_the_end();
    world.borrow().situations
}

struct Run<'a> {
    world: &'a RefCell<World>,
    server: SimulatedServer<'a>,
    jobs: Vec<Job<'a>>,
    /// Who can move, `None` being the cards, and how fast each is.
    ready: Vec<(Option<Who>, u32)>,
    batch_bytes: u64,
    failures_reported: usize,
    withdrawals_reported: usize,
}

impl<'a> Run<'a> {
    fn new(world: &'a RefCell<World>) -> Self {
        let host = |who| Host::new(world, who);
        let plan = &world.borrow().plan;
        Self {
            world,
            server: storage::server(host(Who::Server)),
            jobs: (0..plan.jobs.len())
                .map(|index| Job::new(index, host(Who::Client(index))))
                .collect(),
            ready: Vec::new(),
            batch_bytes: 0,
            failures_reported: 0,
            withdrawals_reported: 0,
        }
    }

    fn server_is_gone(&self, world: &World) -> bool {
        world.server_is_stopped || self.server.is_finished()
    }

    fn is_over(&self) -> bool {
        self.jobs.iter().all(Job::is_over)
            && (!self.server.has_clients() || self.world.borrow().server_is_stopped)
    }

    fn take_turn(&mut self) {
        let mut world = self.world.borrow_mut();
        world.pass_a_moment();
        let who = match self.choose(&mut world) {
            Some(Some(who)) => who,
            Some(None) => return world.move_a_card(),
            None => return self.jump(&mut world),
        };
        if world.process(who).asleep_until.is_some() {
            return wake(&mut world, who);
        }
        drop(world);
        match who {
            Who::Client(index) => self.jobs[index].take_turn(),
            Who::Server => self.step_server(),
        }
    }

    fn choose(&mut self, world: &mut World) -> Option<Option<Who>> {
        self.ready.clear();
        if world.cards_are_busy() {
            self.ready.push((None, world.plan.card_speed));
        }
        let is_running = !self.server_is_gone(world) && world.now >= world.server_paused_until;
        if is_running && can_move(world, Who::Server, world.plan.server.polling) {
            self.ready
                .push((Some(Who::Server), world.plan.server_speed));
        }
        for index in 0..self.jobs.len() {
            if self.job_can_move(world, index) {
                let speed = self.jobs[index].plan.speed;
                self.ready.push((Some(Who::Client(index)), speed));
            }
        }
        let total: u32 = self.ready.iter().map(|&(_, speed)| speed).sum();
        let mut lot = world.rng.u32(1..=total.max(1));
        self.ready.iter().find_map(|&(who, speed)| {
            lot = lot.saturating_sub(speed);
            (lot == 0).then_some(who)
        })
    }

    fn job_can_move(&self, world: &mut World, index: usize) -> bool {
        let job = &self.jobs[index];
        match job.state {
            State::Unborn => job
                .plan
                .follows
                .is_none_or(|other| self.jobs[other].is_over()),
            State::Connecting(link) => {
                world.connections[link].greeting.is_some() || self.server_is_gone(world)
            }
            State::Submitting => true,
            State::Thinking { until } => world.now >= until,
            // Only its own time limit wakes a job that sleeps.
            State::Pacing
                if world.process(Who::Client(index)).asleep_until.is_none()
                    && job.next_arrival() <= Some(world.now) =>
            {
                true
            }
            _ => job.is_waiting() && can_move(world, Who::Client(index), job.plan.settings.polling),
        }
    }

    fn step_server(&mut self) {
        let (world, who) = (self.world, Who::Server);
        let host = Host::new(world, who);
        let (batch, wait) = self.server.step(&host).unwrap();
        host.end_step();
        self.server.wait(wait).unwrap();
        self.batch_bytes += batch.map_or(0, |batch| batch.bytes);
        while let Some(notice) = self.server.take_notice() {
            let mut world = world.borrow_mut();
            trace!(world, "the server reports: {notice:?}");
            let Notice::Failed(cause) = notice else {
                assert!(matches!(notice, Notice::Withdrew { .. }), "{notice:?}");
                self.withdrawals_reported += 1;
                continue;
            };
            assert_ne!(cause.kind, Kind::Protocol, "{cause}");
            self.failures_reported += 1;
            let has_timed_out = cause.kind == Kind::TimedOut;
            world.situations.note_if(has_timed_out, ServerTimedOut);
        }
    }

    /// Nothing can happen until a timer fires, which only a fault or an idle client excuses.
    fn jump(&mut self, world: &mut World) {
        let io_timeout = world.plan.server.io_timeout;
        let tick = io_timeout / 16;
        let server_is_running =
            !self.server_is_gone(world) && world.now >= world.server_paused_until;
        let mut next = world.now + tick;
        let mut consider = |timer: Duration| {
            if timer > world.now {
                next = next.min(timer);
            }
        };
        consider(world.server_paused_until);
        (world
            .processes
            .iter()
            .filter_map(|process| process.asleep_until))
        .for_each(&mut consider);

        let running = (0..self.jobs.len())
            .filter(|&index| self.jobs[index].is_waiting())
            .map(Who::Client)
            .chain(server_is_running.then_some(Who::Server));
        assert!(
            !server_is_running || !world.storage.has_tasks(),
            "the server sleeps while its storage has work"
        );
        for who in running {
            assert!(
                !world.has_something_to_poll(who),
                "a lost wake-up: {who:?} sleeps out its time limit with something to poll"
            );
        }
        for (index, job) in self.jobs.iter().enumerate() {
            if let State::Thinking { until } = job.state {
                consider(until);
            }
            if let Some(due) = job.next_arrival() {
                // Time passes between its reading of the clock and its sleep.
                let too_late = due + Duration::from_micros(5);
                assert!(
                    too_late > world.now,
                    "job {index} sleeps through an arrival"
                );
                [due, too_late].into_iter().for_each(&mut consider);
            }
            let connections = world.connections_of(index);
            match world.accounts[index].faulted_since {
                _ if !job.is_waiting() || job.is_idle() => {}
                // A server of one slice hangs up at the goodbye, which a spinning client sees at
                // its next event check.
                None if job.plan.ending == Ending::Withdraw
                    && connections
                        .iter()
                        .any(|it| it.ends[CLIENT].hang_up_has_come) => {}
                None => assert!(
                    world.now < world.server_paused_until,
                    "a stall: job {index} waits on a healthy link, and nothing is under way"
                ),
                Some(since) => assert!(
                    world.now - since.max(job.waiting_since)
                        <= io_timeout + 4 * tick + world.server_pauses,
                    "job {index} outwaited io_timeout"
                ),
            }
        }
        for (link, connection) in world.connections.iter().enumerate() {
            // A client that has said goodbye, or was told of a failure, is given longer to leave.
            if let Some(since) = connection
                .down_since
                .filter(|_| server_is_running && !world.storage_has_failed)
            {
                // A spinning server reads the clock all the time, so it cannot miss a whole tick.
                if connection.ends[SERVER].is_open && world.plan.server.polling == Polling::Spin {
                    consider(world.now + tick / 8);
                }
                let since = since.max(connection.accepted_at);
                assert!(
                    !connection.ends[SERVER].is_open
                        || connection.has_said_goodbye
                        || world.now - since <= io_timeout + world.server_pauses,
                    "the server kept link {link} past io_timeout, though it was down"
                );
            }
        }
        world.now = next;
        for process in &mut world.processes {
            process.empty_polls = 0;
        }
    }

    fn check_the_end(&self) {
        let world = &mut *self.world.borrow_mut();
        let count = |test: &dyn Fn(&Job<'_>, bool) -> bool| {
            let both = self.jobs.iter().zip(&world.accounts);
            both.filter(|(job, account)| {
                account.accepted > 0 && test(job, account.faulted_since.is_some())
            })
            .count()
        };
        let accepted = count(&|_, _| true);
        let may_fail = count(&|_, is_faulted| is_faulted);
        // A classic client that has asked for nothing owes no goodbye.
        let must_fail = count(&|job, _| job.plan.offer.is_some() && !job.has_begun_closing);
        let is_mixed = must_fail > 0 && count(&|job, _| job.state == State::Closed) > 0;
        world
            .situations
            .note_if(is_mixed, OneFailedAndAnotherClosed);
        assert!(
            self.failures_reported <= may_fail,
            "the server failed a healthy client"
        );
        if world.server_is_stopped {
            return;
        }
        assert!(
            self.failures_reported >= must_fail,
            "the server took a lost client for one that had closed"
        );
        let withdrawn = world.accounts.iter().filter(|it| it.has_withdrawn());
        assert_eq!(self.withdrawals_reported, withdrawn.count());
        let all_came = accepted - self.withdrawals_reported
            == usize::from(world.plan.server.connections)
            && !world.plan.server.keep_serving;
        assert_eq!(self.server.is_finished(), all_came);

        let counters = self.server.counters();
        assert_eq!(
            counters.clients,
            Some(accepted as u64),
            "a client counts once"
        );
        let served = self.server.served();
        assert_eq!(
            counters.bytes,
            served.iter().map(|it| it.bytes).sum::<u64>()
        );
        let queue_pairs = world
            .connections
            .iter()
            .map(|connection| &connection.ends[SERVER]);
        let sum = |count: fn(&QueuePair) -> u64| queue_pairs.clone().map(count).sum::<u64>();
        assert_eq!(
            [
                counters.work_requests,
                counters.send_completions,
                counters.finished_work_requests
            ],
            [
                sum(|it| it.taken),
                sum(|it| it.taken_signalled),
                sum(|it| it.freed)
            ],
            "the server's work requests: posted, signalled and finished"
        );
        assert_eq!(counters.bytes, self.batch_bytes);
        let tails: u64 = world.accounts.iter().map(|it| it.tail.counted_bytes).sum();
        let fenced = world.memory.fenced_bytes + tails + world.storage.staged_bytes;
        // A request whose flush failed half-way counts for nothing.
        assert!(
            counters.bytes == fenced || counters.bytes < fenced && world.storage_has_failed,
            "the server's bytes are not those that it fenced"
        );
        if may_fail == 0 {
            let requesting = self.jobs.iter().filter(|job| {
                let settings = job.plan.settings;
                settings.persist != Persist::Never && !settings.method.flushes_by_card()
            });
            let written: u64 = requesting.map(|job| job.bytes_written).sum();
            assert_eq!(
                counters.bytes,
                written + tails,
                "the server's bytes, and the clients'"
            );
        }
    }
}

/// Whether an end that is in its polling loop has anything to do before the clock jumps.
pub fn can_move(world: &mut World, who: Who, polling: Polling) -> bool {
    let process = *world.process(who);
    if let Some(until) = process.asleep_until {
        let is_spurious = world.plan.wakes_spuriously && world.rng.one_in(16);
        return is_spurious || world.now >= until || world.has_reason_to_wake(who);
    }
    // Enough for a spinning end to read the clock, and to find its `spin_time` spent.
    let most_polls = if polling == Polling::Spin { 40 } else { 160 };
    let most_polls = match who {
        Who::Client(job) => most_polls * u32::from(world.plan.jobs[job].queue_pairs),
        Who::Server => most_polls,
    };
    let storage_has_work = match world.plan.disk {
        Some(_) => world.drive.has_done(),
        None => world.storage.has_tasks(),
    };
    process.empty_polls < most_polls
        || world.has_something_to_poll(who)
        || who == Who::Server && (world.request_was_seen || storage_has_work)
}

pub fn wake(world: &mut World, who: Who) {
    trace!(world, "{who:?} wakes");
    let (has_reason, now) = (world.has_reason_to_wake(who), world.now);
    let is_early = world.process(who).asleep_until > Some(now);
    world.situations.note_if(has_reason, WakeUpByEvent);
    world
        .situations
        .note_if(!has_reason && is_early, SpuriousWakeUp);
    world.process(who).empty_polls = 0;
    world.end_wait(who, true);
}
