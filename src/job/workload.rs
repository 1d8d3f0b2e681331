//! fio's own options: which are refused, and which are changed so that fio drives the engine
//! rightly.

use std::{borrow::Cow, ffi::CStr, time::Duration};

use fio_abi::{File, Job, JobOption};

use super::console;
use crate::{
    client::Persist,
    config::ClientConfig,
    error::{Result, ensure, failure},
    limits::{MAX_BLOCK, MAX_DEPTH},
};

const DEFAULT_SLOTS: u64 = 128;
const DEFAULT_SLOTS_OF_A_CONNECTION: u64 = 8;
const DEPTH_OPTIONS: [&CStr; 5] = [
    c"iodepth",
    c"iodepth_low",
    c"iodepth_batch",
    c"iodepth_batch_complete_min",
    c"iodepth_batch_complete_max",
];
const SYNC_OPTIONS: [&CStr; 5] = [
    c"fsync",
    c"fdatasync",
    c"end_fsync",
    c"fsync_on_close",
    c"sync_file_range",
];

/// fio's ways with files, which on either end would miss the workspace.
fn prepare_file(job: &Job) -> Result<()> {
    ensure!(
        job.option(c"create_only").get() == 0,
        EINVAL,
        "create_only=1 cannot work: the engine creates no file; drop the option"
    );
    // A workspace is in memory already, and full when its size is written.
    job.option(c"pre_read").set(0);
    job.option(c"fill_device").set(0);
    if job.option(c"size").get() == u64::MAX {
        job.option(c"size").set(0);
    }
    let files = job.option(c"nrfiles").get();
    ensure!(
        files <= 1 || job.option(c"read_iolog").text().is_some(),
        EINVAL,
        "nrfiles={files} cannot work: a job has one workspace; use numjobs, and write a colon in \
         filename as \\:"
    );
    Ok(())
}

fn checked_depth(depth: u64) -> Result<u32> {
    ensure!(
        depth <= MAX_DEPTH.into(),
        EINVAL,
        "iodepth={depth} is above the limit of {MAX_DEPTH}; lower it"
    );
    Ok(depth as u32)
}

pub struct ClientWorkload {
    pub depth: u32,
    /// fio submits and reaps I/Os only in multiples of this.
    pub reaped_together: u32,
    pub replays: bool,
    pub reads: bool,
    pub writes: bool,
    pub verifies: bool,
    /// The least that lets each direction have an I/O.
    pub smallest_block: u64,
    pub smallest_write: u64,
    /// The bits of what its writes' offsets and lengths are made of, as far as the options tell.
    pub write_bits: u64,
    pub largest_block: u64,
}

/// The first of these options that the job uses, of those that this fio has.
fn first_in_use<'a>(job: &Job, names: &[&'a CStr]) -> Option<Cow<'a, str>> {
    let is_used = |option: JobOption<'_>| option.is_given() && option.values().any(|it| it != 0);
    let name = names
        .iter()
        .find(|name| job.find_option(name).is_some_and(is_used));
    name.map(|name| name.to_string_lossy())
}

fn check_log(job: &Job) -> Result<()> {
    let obstacles = [
        (!job.option(c"rw").is(c"write")).then(|| "any rw but write".into()),
        (job.sequential_gap() != 0).then(|| "rw=write:N".into()),
        job.option(c"read_iolog")
            .text()
            .map(|_| "read_iolog".into()),
        (!job.option(c"zonemode").is(c"none")).then(|| "zonemode".into()),
        first_in_use(job, &[c"offset", c"offset_increment"]),
    ];
    match obstacles.into_iter().flatten().next() {
        None => Ok(()),
        Some(obstacle) => Err(failure!(
            EINVAL,
            "{obstacle} cannot work with append_log=1, whose records follow each other from the \
             start of the workspace; use rw=write and nothing that moves its offsets"
        )),
    }
}

fn check_arrivals(job: &Job) -> Result<()> {
    #[rustfmt::skip]
    let rivals = [
        c"rate", c"rate_iops", c"rate_process", c"rate_min", c"rate_iops_min", c"thinktime", c"thinkcycles",
        c"latency_target", c"flow", c"ramp_size",
    ];
    let replays_times =
        job.option(c"read_iolog").text().is_some() && job.option(c"replay_no_stall").get() == 0;
    let replay = replays_times.then(|| "read_iolog without replay_no_stall=1".into());
    match first_in_use(job, &rivals).or(replay) {
        None => Ok(()),
        Some(rival) => Err(failure!(
            EINVAL,
            "{rival} cannot work with arrival_rate, which alone says when each I/O is due; drop one \
             of the two"
        )),
    }
}

/// As with `O_SYNC`, a write then leaves nothing for a later sync to do.
pub fn honour_sync(job: &Job, options: &mut ClientConfig) {
    if job.option(c"sync").get() != 0 && options.persist == Persist::Fsync {
        console::note(
            job,
            "sync makes every write persistent, so this runs as persist=write",
        );
        options.persist = Persist::Write;
    }
}

pub fn prepare_client(job: &Job, options: ClientConfig) -> Result<ClientWorkload> {
    prepare_file(job)?;
    if options.append_log {
        check_log(job)?;
    }
    if options.arrivals.is_some() {
        check_arrivals(job)?;
    }
    if options.breakdown {
        super::tally::check(job)?;
    }
    let rw = job.option(c"rw");
    let does = |direction| rw.get() & rw.choice(direction) != 0;
    ensure!(
        !does(c"trim") && job.option(c"trim_percentage").get() == 0,
        EINVAL,
        "rw=trim, its mixes and trim_percentage cannot work: memory has no trim; use reads and \
         writes"
    );
    ensure!(
        job.option(c"io_submit_mode").is(c"inline"),
        EINVAL,
        "io_submit_mode=offload cannot work: a connection belongs to one thread; use numjobs"
    );
    ensure!(
        !job.option(c"zonemode").is(c"zbd"),
        EINVAL,
        "zonemode=zbd cannot work: a workspace has no zones; use none or strided"
    );
    let asks_for = |option: &&CStr| {
        if *option == c"sync_file_range" {
            job.option(option).is_given()
        } else {
            job.option(option).get() != 0
        }
    };
    if let Some(option) = SYNC_OPTIONS.into_iter().find(asks_for) {
        ensure!(
            options.persist != Persist::Never,
            EINVAL,
            "{} cannot be honoured under persist=never, which flushes nothing; drop it, or use \
             persist=fsync",
            option.to_string_lossy()
        );
    }

    // fio would call fsync(2) on a descriptor that it does not have. There is only one file to
    // close.
    if job.option(c"fsync_on_close").get() != 0 {
        job.option(c"fsync_on_close").set(0);
        job.option(c"end_fsync").set(1);
    }
    if job.option(c"sync").get() != 0 {
        ensure!(
            options.persist != Persist::Never || !does(c"write"),
            EINVAL,
            "sync asks that every write is persistent when it completes, and persist=never \
             flushes nothing; drop one of the two"
        );
        DEPTH_OPTIONS
            .into_iter()
            .for_each(|option| job.option(option).set(1));
    }
    // All that this does here is to align fio's buffers to pages.
    job.option(c"direct").set(1);

    // Least and most for reads, then for writes. A replayed log may hold either.
    let replays = job.option(c"read_iolog").text().is_some();
    let verifies = job.option(c"verify").get() != 0 && job.option(c"do_verify").get() != 0;
    let sizes: Vec<u64> = job.option(c"bsrange").values().collect();
    let used = [c"read", c"write"]
        .into_iter()
        .zip(sizes.chunks(2))
        .filter(|&(direction, _)| replays || does(direction));
    let largest = |bound: usize| used.clone().map(|(_, sizes)| sizes[bound]).max();
    let workload = ClientWorkload {
        depth: checked_depth(job.option(c"iodepth").get())?,
        // An open loop has each I/O reaped as soon as it is done.
        reaped_together: options.arrivals.map_or_else(|| reaped_together(job), |_| 1),
        replays,
        reads: replays || does(c"read") || verifies,
        writes: replays || does(c"write"),
        verifies,
        smallest_block: largest(0).unwrap_or(1),
        smallest_write: sizes[2],
        write_bits: (sizes[2] | sizes[3] | job.option(c"offset").get())
            | job.option(c"ba").values().nth(1).unwrap_or(0),
        largest_block: largest(1).unwrap_or(1),
    };
    workload.check_block(MAX_BLOCK, "this engine")?;
    Ok(workload)
}

fn reaped_together(job: &Job) -> u32 {
    let [batch, least, most] = [
        c"iodepth_batch",
        c"iodepth_batch_complete_min",
        c"iodepth_batch_complete_max",
    ]
    .map(|name| job.option(name).get().max(1));
    let divides_all = |count: &u64| [batch, least, most].iter().all(|it| it % count == 0);
    (1..=least.min(MAX_DEPTH.into()))
        .rfind(divides_all)
        .unwrap_or(1) as u32
}

impl ClientWorkload {
    pub fn check_block(&self, limit: u64, whose: &str) -> Result<()> {
        let block = self.largest_block;
        ensure!(
            block <= limit,
            EINVAL,
            "bs={block} is above the limit of {whose}, {limit} bytes; lower bs"
        );
        Ok(())
    }
}

pub struct ServerWorkload {
    pub slots: u16,
    pub runtime: Option<Duration>,
}

/// Turns the job into an endless stream of single writes, each of which the server fills in.
pub fn prepare_server(job: &Job, connections: u16) -> Result<ServerWorkload> {
    prepare_file(job)?;
    ensure!(
        !fio_abi::is_read_only(),
        EROFS,
        "--readonly forbids a server, whose clients can write to its workspace; drop the flag"
    );
    // These have set fio up before the engine runs, and would stall the server or cut it off.
    for option in [c"flow", c"steadystate", c"read_iolog"] {
        ensure!(
            !job.option(option).is_given(),
            EINVAL,
            "{} cannot apply to a server; move it from [global] to the client's section",
            option.to_string_lossy()
        );
    }
    let slots = checked_depth(if job.option(c"iodepth").is_given() {
        job.option(c"iodepth").get()
    } else {
        DEFAULT_SLOTS.max(DEFAULT_SLOTS_OF_A_CONNECTION * u64::from(connections))
    })?;
    ensure!(
        slots >= connections.into(),
        EINVAL,
        "iodepth={slots} is below connections={connections}, and every connection needs a request \
         slot; raise iodepth"
    );
    let workload = ServerWorkload {
        slots: slots as u16,
        runtime: Some(Duration::from_micros(job.option(c"runtime").get()))
            .filter(|time| !time.is_zero()),
    };

    #[rustfmt::skip]
    let off = [
        c"runtime", c"ramp_time", c"thinktime", c"thinktime_spin", c"number_ios", c"io_size",
        c"block_error_percentiles", c"rate_min", c"rate_iops_min", c"rate_process", c"latency_target", c"max_latency",
        c"fsync", c"fdatasync", c"end_fsync", c"fsync_on_close",
        c"do_verify", c"verify_only", c"verify_async", c"verify_state_save",
    ];
    off.into_iter().for_each(|option| job.option(option).set(0));
    let newer = [c"ramp_size", c"thinkcycles"].map(|name| job.find_option(name));
    newer.iter().flatten().for_each(|option| option.set(0));
    job.reconsider_ramp();
    DEPTH_OPTIONS
        .into_iter()
        .chain([c"time_based"])
        .for_each(|option| job.option(option).set(1));
    job.option(c"rw").choose(c"write");
    job.option(c"zonemode").choose(c"none");
    job.option(c"io_submit_mode").choose(c"inline");
    // fio has already decided to fill in headers, which only this choice makes a no-op.
    if job.option(c"verify").get() != 0 {
        job.option(c"verify").choose(c"null");
    }
    // fio rounds a percentage for `size` or `offset` to this.
    set_block_size(
        job,
        Some(job.option(c"size").get())
            .filter(|&size| size > 0)
            .unwrap_or(u64::MAX)
            .min(4096),
    );
    Ok(workload)
}

/// Once fio has picked the workspace, the server's stream of writes must never reach an end.
pub fn make_endless(job: &Job, file: &File) {
    set_block_size(job, 1);
    job.option(c"size").set(File::ENDLESS);
    file.use_whole(File::ENDLESS);
}

fn set_block_size(job: &Job, bytes: u64) {
    job.option(c"bs").set(bytes);
    job.option(c"bsrange").set(bytes);
}
