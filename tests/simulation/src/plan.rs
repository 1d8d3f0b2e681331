//! What a seed draws before its run starts.

use std::time::Duration;

use fiorpma::{
    client::{self, Arrivals, Method, OpenLoop, Persist, Process, Striped},
    limits::MAX_UNSYNCED_RANGES,
    polling::Polling,
    protocol::{Backing, BackingKind, Features, PAGE, TAIL_SIZE},
    server,
};
use record::{DiskAccess, DiskFlush};

use crate::{
    disk::FOLIO,
    memory::{CELLS, Cells},
    rng::{Draw, Rng},
};

/// In cells.
pub const LONGEST_IO: usize = 8;

#[derive(Debug)]
pub struct Plan {
    pub server: server::Settings,
    /// How many bytes a cell of the memory stands for.
    pub cell_size: u64,
    pub jobs: Vec<JobPlan>,
    /// Each strikes at a count of turns and calls. The first is at the end.
    pub faults: Vec<(u32, Fault)>,
    /// How often the server and the cards get a turn.
    pub server_speed: u32,
    pub card_speed: u32,
    /// The odds against a card moving while an end is within a call, and against its
    /// acknowledging when it could.
    pub overlap_odds: u32,
    pub acknowledge_odds: u32,
    pub wakes_spuriously: bool,
    pub storage_is_late: bool,
    /// About so many cells are flushed or copied before the server polls again.
    pub piece_cells: u64,
    pub disk: Option<DiskPlan>,
}

#[derive(Clone, Copy, Debug)]
pub struct DiskPlan {
    /// Without one, all I/O goes through the page cache.
    pub sector: Option<u64>,
    pub flush: DiskFlush,
    /// Against its moving in place of a card.
    pub odds: u32,
    /// How many units of staging memory make a piece.
    pub piece_units: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct JobPlan {
    /// With the depth of all its queue pairs together.
    pub settings: client::Settings,
    pub queue_pairs: u16,
    pub offer: Option<Features>,
    pub speed: u32,
    /// Starts once this job is over.
    pub follows: Option<usize>,
    pub ios: u32,
    pub pattern: Pattern,
    pub longest: u32,
    pub read_percent: u32,
    pub sync_percent: u32,
    pub submit_batch: u32,
    pub reap_batch: u32,
    /// Now and then it does nothing, for up to twice `io_timeout`.
    pub thinks: bool,
    pub ending: Ending,
    pub open_loop: Option<OpenLoop>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    Forward { gap: usize },
    Backward { gap: usize },
    Random { cells: usize },
}

/// What fio does between a job's last I/O and its close.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It reaps every I/O, as at the end of `size` or `runtime`.
    Reap,
    /// It commits and does not reap, as after an `end_fsync` that an earlier I/O has overtaken.
    Commit,
    /// It does not even commit, as at the end of a replay or after an I/O that was refused.
    LeaveQueued,
    /// It dies.
    NeverClose,
    /// It fails before its first I/O, and gives its slice back.
    Withdraw,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Kill(usize),
    /// One of the job's. If `reported`, a card with work to do gives up with an error, sooner or later.
    LinkDown {
        job: usize,
        reported: bool,
    },
    PauseServer(Duration),
    StopServer,
    /// On a disk: the next command.
    FailFlush,
    /// On a disk: the next command that syncs.
    FailFence,
    /// The card at one end takes only a part of the next list of work, or none of it.
    RefuseWork {
        job: usize,
        at_server: bool,
    },
    PowerCut,
}

impl Plan {
    pub fn draw(rng: &mut Rng) -> Self {
        let io_timeout = Duration::from_millis(rng.pick(&[160, 1600]));
        let connections = rng.pick(&[1, 1, 1, 2, 2, 3]);
        let keep_serving = rng.one_in(3);
        let extra_jobs = match keep_serving {
            true => rng.pick(&[0, 1, 1, 2]),
            false => usize::from(rng.one_in(4)),
        };
        let (mut jobs, all_stage) = (Vec::new(), rng.one_in(3));
        for index in 0..usize::from(connections) + extra_jobs {
            let waits = index >= connections.into() && !rng.one_in(4);
            let follows = waits.then(|| rng.usize(..index));
            let stages = all_stage || rng.one_in(10);
            let mut job = JobPlan::draw(rng, follows, io_timeout, stages);
            job.open_loop = rng.one_in(6).then(|| open_loop(rng, job.settings));
            jobs.push(job);
        }

        let has_log = jobs.iter().any(|job| job.settings.is_log);
        let cell_size = match jobs.iter().any(JobPlan::can_stage) {
            // Pieces and sectors must be whole cells, in the slices behind a log's tail too.
            true => rng.pick(&[1, 256, 4096, if has_log { 64 } else { 1 << 16 }]),
            // The largest has offsets that no immediate expresses, and runs that outgrow 32 bits.
            false => rng.pick(&[1, 256, 4096, 1 << 16, (1 << 27) - 1]),
        };
        Self::around(rng, jobs, cell_size, connections, keep_serving)
    }

    pub fn disk_piece(&self) -> u64 {
        self.disk.unwrap().piece_units * u64::from(self.server.staging.unit)
    }

    /// For one server of the replica set that `job` writes to. A cell is a byte.
    pub fn of_replica(rng: &mut Rng, job: JobPlan) -> Self {
        let mut plan = Self::around(rng, vec![job], 1, 1, false);
        plan.faults
            .retain(|(_, fault)| !matches!(fault, Fault::Kill(_)));
        if matches!(job.settings.method, Method::Flush | Method::Copy) || job.queue_pairs > 1 {
            plan.server.features = Some(flush_offer(rng));
        }
        plan
    }

    fn around(
        rng: &mut Rng,
        jobs: Vec<JobPlan>,
        cell_size: u64,
        connections: u16,
        keep_serving: bool,
    ) -> Self {
        let io_timeout = jobs[0].settings.io_timeout;
        let tail_pages = u64::from(jobs.iter().any(|job| job.settings.is_log));
        let slice_size = (cell_size * CELLS as u64).next_multiple_of(PAGE) + tail_pages * PAGE;
        let has_apm = jobs.iter().any(|job| job.settings.method == Method::Apm);
        let persistent = !rng.one_in(8);
        let is_disk = jobs.iter().all(JobPlan::can_stage) && !rng.one_in(3);
        let staging = staging_terms(rng, cell_size, is_disk, tail_pages > 0);
        let disk = staging.disk.map(|access| DiskPlan {
            sector: access.direct.then_some(staging.unit.into()),
            flush: rng.pick(&[DiskFlush::Auto, DiskFlush::Each, DiskFlush::Batch]),
            odds: rng.pick(&[2, 2, 4, 16]),
            piece_units: rng.pick(&[1, 1, 2, 3, 1024]),
        });
        let credits = match jobs.iter().any(|job| job.can_stage() && job.ios > 64) {
            // Enough to fill a request.
            true => rng.pick(&[2, 64, 64]),
            false => rng.pick(&[1, 2, 2, 3, 8, 32]),
        };
        let most_queue_pairs = jobs.iter().map(|job| job.queue_pairs).max().unwrap();
        let credits = match connections > 1 && !rng.one_in(4) {
            true => most_queue_pairs.max(credits),
            false => credits,
        };
        let features = offer(rng).or(is_disk.then_some(Features::FAST));
        let server = server::Settings {
            staging,
            token: None,
            mtu: None,
            workspace_size: slice_size * u64::from(connections),
            backing: Backing {
                kind: match persistent {
                    _ if is_disk => BackingKind::Block,
                    true => BackingKind::DeviceDax,
                    false => BackingKind::Dram,
                },
                persistent,
                ..Backing::default()
            },
            direct_write_to_pmem: has_apm || !is_disk && rng.one_in(2),
            slots: connections * credits + rng.pick(&[0, connections - 1]),
            connections,
            keep_serving,
            features: features.map(|offer| {
                offer
                    .with(Features::TIMED, !rng.one_in(8))
                    .with(Features::FLUSH, !rng.one_in(8))
                    .with(Features::ATOMIC_WRITE, !rng.one_in(4))
            }),
            cq_mod: cq_mod(rng),
            polling: polling(rng),
            io_timeout,
        };

        let length = 8 * jobs.iter().map(|job| job.ios + 4).sum::<u32>();
        let mut faults: Vec<_> = (0..rng.pick(&[0, 0, 0, 1, 1, 2]))
            .map(|_| (rng.u32(0..=length), fault(rng, jobs.len(), io_timeout)))
            .collect();
        if jobs.iter().any(JobPlan::can_stage) && rng.one_in(3) {
            faults.push((
                rng.u32(0..=length),
                if is_disk && rng.bool() {
                    Fault::FailFlush
                } else {
                    Fault::FailFence
                },
            ));
        }
        faults.sort_by_key(|&(moment, _)| u32::MAX - moment);
        Self {
            server,
            cell_size,
            jobs,
            faults,
            server_speed: speed(rng),
            card_speed: 2 * speed(rng),
            overlap_odds: rng.pick(&[2, 4, 32]),
            acknowledge_odds: rng.pick(&[1, 1, 8]),
            // A disk is late by itself.
            storage_is_late: rng.bool() && !is_disk,
            piece_cells: rng.pick(&[3, 8, 32, u64::MAX]),
            disk,
            wakes_spuriously: rng.one_in(3),
        }
    }
}

impl JobPlan {
    /// Those of each of its queue pairs.
    pub fn member_settings(&self) -> client::Settings {
        let depth = Striped::member_depth(self.settings.depth, self.queue_pairs);
        client::Settings {
            depth,
            ..self.settings
        }
    }

    fn striped(self, rng: &mut Rng) -> Self {
        if self.settings.is_log || !rng.one_in(3) {
            return self;
        }
        Self {
            queue_pairs: rng.pick(&[2, 2, 3, 5]),
            offer: Some(self.offer.unwrap_or(Features::FAST) | Features::STRIPED),
            ..self
        }
    }

    fn can_stage(&self) -> bool {
        self.offer.is_some_and(Features::has_staging)
    }

    /// One that `stages` offers the staged path.
    pub fn draw(rng: &mut Rng, follows: Option<usize>, io_timeout: Duration, stages: bool) -> Self {
        let is_deep = rng.one_in(if stages { 25 } else { 60 });
        let depth = match is_deep {
            true => rng.u32(86..=200),
            false => rng.pick(&[1, 1, 2, 3, 4, 7, 8, 10, 16, 32]),
        };
        let persist = rng.pick(&[
            Persist::Write,
            Persist::Write,
            Persist::Write,
            Persist::Fsync,
            Persist::Fsync,
            Persist::Never,
        ]);
        let (gap, cells) = (rng.pick(&[0, 0, 1, 5]), rng.pick(&[12, CELLS]));
        let (submit_batch, reap_batch) = (rng.u32(1..=depth), rng.u32(1..=depth));
        let method = match rng.usize(..5) {
            _ if stages => rng.pick(&[Method::Gpspm, Method::Copy]),
            0 => Method::Apm,
            1 => Method::Flush,
            _ => Method::Gpspm,
        };
        let is_log = persist == Persist::Write && rng.one_in(2);
        let plan = Self {
            settings: client::Settings {
                depth,
                method,
                persist,
                is_log,
                reaped_together: rng.pick(&[1, reap_batch, depth]),
                cq_mod: cq_mod(rng),
                polling: polling(rng),
                io_timeout,
                // The greeting decides.
                trip_clock: None,
            },
            queue_pairs: 1,
            offer: match method {
                _ if stages => Some(
                    (Features::offered(rng.bool()) | Features::STAGED)
                        .with(Features::COPY, method == Method::Copy)
                        .with(Features::LOG, is_log),
                ),
                Method::Flush => Some(flush_offer(rng)),
                // Without the feature, the server acts as an older one does.
                Method::Gpspm if is_log => {
                    offer(rng).map(|it| it.with(Features::LOG, !rng.one_in(4)))
                }
                _ => offer(rng),
            }
            .map(|it| it.with(Features::TIMED, rng.one_in(3))),
            speed: speed(rng),
            follows,
            ios: rng.u32(0..=if is_deep { 300 } else { 40 }),
            pattern: match is_log {
                true => Pattern::Forward { gap: 0 },
                false => rng.pick(&[
                    Pattern::Forward { gap },
                    Pattern::Backward { gap },
                    Pattern::Random { cells },
                ]),
            },
            longest: rng.pick(&[1, 3, LONGEST_IO as u32]),
            read_percent: rng.pick(&[0, if stages { 50 } else { 0 }, 30]),
            sync_percent: match persist {
                Persist::Write => rng.pick(&[0, 0, 20]),
                Persist::Fsync => rng.pick(&[0, 10, 40]),
                Persist::Never => 0,
            },
            submit_batch: rng.pick(&[1, submit_batch, depth]),
            reap_batch: rng.pick(&[1, reap_batch]),
            thinks: rng.one_in(10),
            ending: match rng.usize(..12) {
                0 => Ending::NeverClose,
                1 | 2 => Ending::Commit,
                3 | 4 => Ending::LeaveQueued,
                _ => Ending::Reap,
            },
            open_loop: None,
        };
        if rng.one_in(12) {
            let (ios, ending) = (0, Ending::Withdraw);
            return Self {
                ios,
                ending,
                ..plan
            }
            .striped(rng);
        }
        if stages || persist != Persist::Fsync || !rng.one_in(150) {
            return plan.striped(rng);
        }
        // Enough separate ranges, and no sync, to fill the record of what is unsynced.
        Self {
            ios: MAX_UNSYNCED_RANGES as u32 + rng.u32(1..=200),
            pattern: Pattern::Forward { gap: 1 },
            longest: 1,
            read_percent: 0,
            sync_percent: 0,
            thinks: false,
            ..plan
        }
    }

    /// Within the slice. A stride goes on from `cursor`, and starts again when it reaches the end.
    pub fn draw_cells(&self, rng: &mut Rng, cursor: &mut usize) -> Cells {
        let length = rng.u32(1..=self.longest) as usize;
        let mut stride = |gap| {
            let start = Some(*cursor).filter(|start| start + length <= CELLS);
            *cursor = start.unwrap_or(0) + length + gap;
            start.unwrap_or(0)
        };
        let start = match self.pattern {
            Pattern::Forward { gap } => stride(gap),
            Pattern::Backward { gap } => CELLS - length - stride(gap),
            Pattern::Random { cells } => rng.usize(..cells - length + 1),
        };
        start..start + length
    }
}

/// From a single unit to more than any job needs, for a workspace that may start at any cell, and
/// often has the edge of a folio in it.
fn staging_terms(
    rng: &mut Rng,
    cell_size: u64,
    is_disk: bool,
    has_log: bool,
) -> server::StagingTerms {
    // A sector holds a tail.
    let least = if is_disk { TAIL_SIZE } else { 1 };
    let unit = (cell_size.next_power_of_two() * rng.pick(&[1, 1, 2, 4])).max(least);
    let step = cell_size.max(if has_log { TAIL_SIZE } else { 1 });
    let shift = rng.u64(..CELLS as u64) * rng.pick(&[0, unit, step]);
    server::StagingTerms {
        most: unit * rng.pick(&[1, 2, 5, 12, 1024, 1024]),
        unit: unit as u32,
        origin: (1 << 20) * FOLIO - shift,
        disk: is_disk.then(|| DiskAccess {
            direct: !rng.one_in(6),
            ..DiskAccess::default()
        }),
    }
}

/// From a trickle to far more than a server takes.
fn open_loop(rng: &mut Rng, settings: client::Settings) -> OpenLoop {
    let rate = rng.pick(&[30, 1000, 100_000, 3_000_000]);
    let mut intervals = |most| Duration::from_secs(rng.u64(1..=most)) / rate;
    let (ramp, runtime) = (intervals(8) / 2, intervals(30));
    OpenLoop {
        arrivals: Arrivals {
            rate: rate.into(),
            process: rng.pick(&[Process::Fixed, Process::Poisson]),
        },
        seed: rng.u64(..),
        ramp: rng.pick(&[Duration::ZERO, ramp]),
        runtime: Some(runtime),
        most_ios: None,
        depth: settings.depth,
        polling: settings.polling,
    }
}

fn flush_offer(rng: &mut Rng) -> Features {
    let offer = Features::offered(rng.one_in(2)).with(Features::FLUSH, true);
    offer.with(Features::ATOMIC_WRITE, !rng.one_in(4))
}

fn offer(rng: &mut Rng) -> Option<Features> {
    let (lists, all) = (Features::offered(false), Features::offered(true));
    rng.pick(&[None, Some(lists), Some(all), Some(all), Some(all)])
}

fn cq_mod(rng: &mut Rng) -> u32 {
    rng.pick(&[1, 2, 3, 5, 7, 16, 64])
}

fn speed(rng: &mut Rng) -> u32 {
    rng.pick(&[1, 4, 4, 16])
}

fn polling(rng: &mut Rng) -> Polling {
    let spin_time = Duration::from_micros(20);
    rng.pick(&[
        Polling::Spin,
        Polling::BLOCK_AT_ONCE,
        Polling::BLOCK_AT_ONCE,
        Polling::Block { spin_time },
    ])
}

fn fault(rng: &mut Rng, jobs: usize, io_timeout: Duration) -> Fault {
    let (job, reported) = (rng.usize(..jobs), rng.one_in(2));
    let pause = io_timeout / 16 * rng.u32(1..=6);
    rng.pick(&[
        Fault::Kill(job),
        Fault::LinkDown { job, reported },
        Fault::LinkDown { job, reported },
        Fault::PauseServer(pause),
        Fault::StopServer,
        Fault::FailFlush,
        Fault::FailFence,
        Fault::RefuseWork {
            job,
            at_server: false,
        },
        Fault::RefuseWork {
            job,
            at_server: true,
        },
        Fault::PowerCut,
        Fault::PowerCut,
        Fault::PowerCut,
    ])
}
