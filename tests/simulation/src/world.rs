//! Everything that the ends share: time, chance, the links, the memory, and what goes wrong.

use std::{collections::VecDeque, time::Duration};

use fiorpma::client::Method;

use crate::{
    disk::Drive,
    memory::{Memory, Stamp},
    plan::{Fault, Plan},
    queue_pair::{Account, CLIENT, CompletionQueue, Connection, Link, SERVER},
    rng::Rng,
    situation::{Situation::*, Situations},
    storage::StorageBooks,
};

macro_rules! trace {
    ($world:expr, $($message:tt)+) => {
        if $world.is_traced {
            println!("{:12.6} {}", $world.now.as_secs_f64(), format_args!($($message)+));
        }
    };
}
pub(crate) use trace;

#[derive(Clone, Copy, Default)]
pub struct Process {
    pub asleep_until: Option<Duration>,
    /// Polls that found nothing, since it last did anything or the clock last jumped.
    pub empty_polls: u32,
}

pub struct World {
    pub plan: Plan,
    pub rng: Rng,
    pub is_traced: bool,
    pub now: Duration,
    moment: u32,
    last_stamp: Stamp,
    /// On a disk too: what a read would find, and what a cut would leave.
    pub memory: Memory,
    pub drive: Drive,
    pub accounts: Vec<Account>,
    pub connections: Vec<Connection>,
    /// The server's receives, if it has several connections.
    pub shared: Option<CompletionQueue>,
    /// The link that the server has last given each of its numbers to.
    pub ids: Vec<Link>,
    pub backlog: VecDeque<Link>,
    pub request_was_seen: bool,
    /// The jobs', then the server's.
    pub processes: Vec<Process>,
    pub has_power: bool,
    pub server_is_stopped: bool,
    pub server_paused_until: Duration,
    pub server_pauses: Duration,
    pub next_flush_fails: bool,
    pub next_fence_fails: bool,
    pub storage_has_failed: bool,
    pub storage: StorageBooks,
    pub situations: Situations,
}

impl World {
    pub fn new(plan: Plan, rng: Rng, is_traced: bool) -> Self {
        let slices = plan.server.connections;
        let (mut accounts, mut connections) = (Vec::new(), Vec::new());
        for (job, it) in plan.jobs.iter().enumerate() {
            let links = connections.len()..connections.len() + usize::from(it.queue_pairs);
            connections.resize_with(links.end, || Connection {
                job,
                ..Connection::default()
            });
            accounts.push(Account {
                links,
                ..Account::default()
            });
        }
        Self {
            rng,
            is_traced,
            now: Duration::ZERO,
            moment: 0,
            last_stamp: 0,
            memory: Memory::new(&plan.server, plan.cell_size),
            drive: Drive::default(),
            accounts,
            connections,
            shared: (slices > 1).then(|| CompletionQueue {
                receives: plan.server.queues().receives * u32::from(slices),
                ..CompletionQueue::default()
            }),
            ids: Vec::new(),
            backlog: VecDeque::new(),
            request_was_seen: false,
            processes: vec![Process::default(); plan.jobs.len() + 1],
            has_power: true,
            server_is_stopped: false,
            server_paused_until: Duration::ZERO,
            server_pauses: Duration::ZERO,
            next_flush_fails: false,
            next_fence_fails: false,
            storage_has_failed: false,
            storage: StorageBooks::new(slices.into()),
            situations: Situations::default(),
            plan,
        }
    }

    pub fn next_stamp(&mut self) -> Stamp {
        self.last_stamp += 1;
        self.last_stamp
    }

    pub fn pass_a_moment(&mut self) {
        self.now += Duration::from_nanos(250);
        self.moment += 1;
        let next = self.plan.faults.last().copied();
        if let Some((_, fault)) = next.filter(|&(moment, _)| moment <= self.moment) {
            self.plan.faults.pop();
            self.strike(fault);
        }
    }

    pub fn connections_of(&self, job: usize) -> &[Connection] {
        &self.connections[self.accounts[job].links.clone()]
    }

    /// Whether any of the job's queue pairs is open at that end.
    pub fn is_open(&self, job: usize, end: usize) -> bool {
        self.connections_of(job)
            .iter()
            .any(|it| it.ends[end].is_open)
    }

    pub fn mark_faulted(&mut self, job: usize) {
        self.accounts[job].faulted_since.get_or_insert(self.now);
    }

    fn strike(&mut self, fault: Fault) {
        trace!(self, "fault: {fault:?}");
        match fault {
            Fault::Kill(job) => self.accounts[job].is_killed = true,
            Fault::LinkDown { job, reported } => {
                let link = self.rng.usize(self.accounts[job].links.clone());
                self.connections[link].down_since.get_or_insert(self.now);
                self.connections[link].reports_errors = reported;
                self.situations
                    .note_if(self.accounts[job].accepted > 1, OneQueuePairDied);
                self.mark_faulted(job);
            }
            Fault::PauseServer(time) => {
                self.server_paused_until = self.now + time;
                self.server_pauses += time;
                self.situations.note(ServerPaused);
            }
            Fault::StopServer => {
                self.stop_server();
                self.situations.note(ServerStopped);
            }
            Fault::FailFlush => self.next_flush_fails = true,
            Fault::FailFence => self.next_fence_fails = true,
            Fault::RefuseWork { job, at_server } => {
                let end = if at_server { SERVER } else { CLIENT };
                let link = self.rng.usize(self.accounts[job].links.clone());
                self.connections[link].ends[end].refuses = true;
            }
            Fault::PowerCut => {
                let awaits_flush = self.connections.iter().any(|it| {
                    self.plan.jobs[it.job].settings.method == Method::Flush
                        && !it.unpushed.is_empty()
                });
                self.situations
                    .note_if(awaits_flush, CutBetweenWriteAndFlush);
                let is_behind = (0..self.accounts.len()).any(|job| self.tail_is_behind(job));
                self.situations.note_if(is_behind, CutBetweenDataAndTail);
                self.situations
                    .note_if(self.drive.has_cached(), CutLostDiskCache);
                self.situations
                    .note_if(self.drive.has_torn_write(), CutToreWrite);
                self.has_power = false;
                self.stop_server();
                self.situations
                    .note_if(self.memory.has_volatile_data(), CutLostArrivedBytes);
                self.situations
                    .note_if(self.memory.has_unfenced(), CutBetweenFlushAndFence);
            }
        }
    }

    fn stop_server(&mut self) {
        self.server_is_stopped = true;
        (0..self.accounts.len()).for_each(|job| self.mark_faulted(job));
    }
}
