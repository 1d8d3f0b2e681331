//! Everything that the ends share: time, chance, the links, the memory, and what goes wrong.

use std::{collections::VecDeque, time::Duration};

use fiorpma::client::Method;

use crate::{
    disk::Drive,
    memory::{Memory, Stamp},
    plan::{Fault, Plan},
    queue_pair::{CLIENT, CompletionQueue, Connection, SERVER},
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
    pub connections: Vec<Connection>,
    /// The server's receives, if it has several connections.
    pub shared: Option<CompletionQueue>,
    /// Which job has each slice.
    pub slices: Vec<Option<usize>>,
    pub backlog: VecDeque<usize>,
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
        Self {
            rng,
            is_traced,
            now: Duration::ZERO,
            moment: 0,
            last_stamp: 0,
            memory: Memory::new(&plan.server, plan.cell_size),
            drive: Drive::default(),
            connections: plan.jobs.iter().map(|_| Connection::default()).collect(),
            shared: (slices > 1).then(|| CompletionQueue {
                receives: plan.server.queues().receives * u32::from(slices),
                ..CompletionQueue::default()
            }),
            slices: vec![None; slices.into()],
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

    pub fn mark_faulted(&mut self, job: usize) {
        self.connections[job].faulted_since.get_or_insert(self.now);
    }

    fn strike(&mut self, fault: Fault) {
        trace!(self, "fault: {fault:?}");
        match fault {
            Fault::Kill(job) => self.connections[job].is_killed = true,
            Fault::LinkDown { job, reported } => {
                self.connections[job].down_since.get_or_insert(self.now);
                self.connections[job].reports_errors = reported;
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
                self.connections[job].ends[end].refuses = true;
            }
            Fault::PowerCut => {
                let mut jobs = self.plan.jobs.iter().zip(&self.connections);
                let awaits_flush = jobs.any(|(job, connection)| {
                    job.settings.method == Method::Flush && !connection.unpushed.is_empty()
                });
                self.situations
                    .note_if(awaits_flush, CutBetweenWriteAndFlush);
                let is_behind = (0..self.connections.len()).any(|job| self.tail_is_behind(job));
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
        (0..self.connections.len()).for_each(|job| self.mark_faulted(job));
    }
}
