//! fio's own options: which are refused, and which are changed so that fio drives the engine
//! rightly.
#![forbid(unsafe_code)]

use std::{ffi::CStr, time::Duration};

use super::{host, io::File, job::Job};
use crate::{
    client::Persist,
    error::{Result, ensure},
    limits::{MAX_BLOCK, MAX_DEPTH},
};

/// A file size that no job outgrows, and of which fio can still take a percentage.
pub const ENDLESS: u64 = 1 << 56;

const DEFAULT_SLOTS: u64 = 128;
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

/// fio asks for a file's size in its main process, before a client has connected. This gets it
/// past that, and makes it ask again inside the job.
pub fn postpone_sizing(job: Job, file: File) {
    if job.saved().is_none() {
        job.save([job.number(c"size"), job.number(c"zonemode")]);
    }
    job.set(c"zonemode", job.choice(c"zonemode", "none"));
    job.set(c"create_serialize", 0);
    file.set_size(ENDLESS);
}

pub fn resume_sizing(job: Job) {
    if let Some([size, zone_mode]) = job.saved() {
        job.set(c"size", size);
        job.set(c"zonemode", zone_mode);
    }
}

/// fio's ways with files, which on either end would miss the workspace.
fn prepare_file(job: Job) -> Result<()> {
    ensure!(
        job.number(c"create_only") == 0,
        EINVAL,
        "create_only=1 cannot work: the engine creates no file; drop the option"
    );
    // A workspace is in memory already, and full when its size is written.
    job.set(c"pre_read", 0);
    job.set(c"fill_device", 0);
    if job.number(c"size") == u64::MAX {
        job.set(c"size", 0);
    }
    let files = job.number(c"nrfiles");
    ensure!(
        files <= 1 || job.text(c"read_iolog").is_some(),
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

fn runtime(job: Job) -> Option<Duration> {
    Some(Duration::from_micros(job.number(c"runtime"))).filter(|runtime| !runtime.is_zero())
}

pub struct ClientWorkload {
    pub depth: u32,
    pub writes: bool,
    /// The least that lets each direction have an I/O.
    pub smallest_block: u64,
    pub largest_block: u64,
}

pub fn prepare_client(job: Job, persist: Persist) -> Result<ClientWorkload> {
    prepare_file(job)?;
    let does = |direction| job.number(c"rw") & job.choice(c"rw", direction) != 0;
    ensure!(
        !does("trim") && job.number(c"trim_percentage") == 0,
        EINVAL,
        "rw=trim, its mixes and trim_percentage cannot work: memory has no trim; use reads and \
         writes"
    );
    ensure!(
        job.is(c"io_submit_mode", "inline"),
        EINVAL,
        "io_submit_mode=offload cannot work: a connection belongs to one thread; use numjobs"
    );
    ensure!(
        !job.is(c"zonemode", "zbd"),
        EINVAL,
        "zonemode=zbd cannot work: a workspace has no zones; use none or strided"
    );
    ensure!(
        job.number(c"read_iolog_chunked") == 0,
        EINVAL,
        "read_iolog_chunked=1 cannot work: fio may then free buffers that are registered with the \
         card; drop the option"
    );
    let asks_for = |option: &&CStr| {
        if *option == c"sync_file_range" {
            job.is_set(option)
        } else {
            job.number(option) != 0
        }
    };
    if let Some(option) = SYNC_OPTIONS.into_iter().find(asks_for) {
        ensure!(
            persist != Persist::Never,
            EINVAL,
            "{} cannot be honoured under persist=never, which flushes nothing; drop it, or use \
             persist=fsync",
            option.to_string_lossy()
        );
    }

    // fio would call fsync(2) on a descriptor that it does not have. There is only one file to
    // close.
    if job.number(c"fsync_on_close") != 0 {
        job.set(c"fsync_on_close", 0);
        job.set(c"end_fsync", 1);
    }
    if job.number(c"sync") != 0 {
        DEPTH_OPTIONS
            .into_iter()
            .for_each(|option| job.set(option, 1));
    }
    // All that this does here is to align fio's buffers to pages.
    job.set(c"direct", 1);

    // Least and most for reads, then for writes. A replayed log may hold either.
    let replays = job.text(c"read_iolog").is_some();
    let sizes: Vec<u64> = job.numbers(c"bsrange").collect();
    let used = ["read", "write"]
        .into_iter()
        .zip(sizes.chunks(2))
        .filter(|&(direction, _)| replays || does(direction));
    let largest = |bound: usize| used.clone().map(|(_, sizes)| sizes[bound]).max();
    let workload = ClientWorkload {
        depth: checked_depth(job.number(c"iodepth"))?,
        writes: replays || does("write"),
        smallest_block: largest(0).unwrap_or(1),
        largest_block: largest(1).unwrap_or(1),
    };
    workload.check_block(MAX_BLOCK, "this engine")?;
    Ok(workload)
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
pub fn prepare_server(job: Job, connections: u16) -> Result<ServerWorkload> {
    prepare_file(job)?;
    ensure!(
        !host::flag(c"read_only"),
        EROFS,
        "--readonly forbids a server, whose clients can write to its workspace; drop the flag"
    );
    // These have set fio up before the engine runs, and would stall the server or cut it off.
    for option in [c"flow", c"steadystate", c"read_iolog"] {
        ensure!(
            !job.is_set(option),
            EINVAL,
            "{} cannot apply to a server; move it from [global] to the client's section",
            option.to_string_lossy()
        );
    }
    let slots = checked_depth(if job.is_set(c"iodepth") {
        job.number(c"iodepth")
    } else {
        DEFAULT_SLOTS
    })?;
    ensure!(
        slots >= connections.into(),
        EINVAL,
        "iodepth={slots} is below connections={connections}, and every connection needs a request \
         slot; raise iodepth"
    );
    let workload = ServerWorkload {
        slots: slots as u16,
        runtime: runtime(job),
    };

    #[rustfmt::skip]
    let off = [
        c"runtime", c"ramp_time", c"thinktime", c"thinktime_spin", c"number_ios", c"io_size",
        c"block_error_percentiles", c"rate_min", c"rate_iops_min", c"rate_process", c"latency_target", c"max_latency",
        c"fsync", c"fdatasync", c"end_fsync", c"fsync_on_close",
        c"do_verify", c"verify_only", c"verify_async", c"verify_state_save",
    ];
    let newer = [c"ramp_size", c"thinkcycles"];
    off.into_iter()
        .chain(newer.into_iter().filter(|name| job.knows(name)))
        .for_each(|option| job.set(option, 0));
    job.reconsider_ramp();
    DEPTH_OPTIONS
        .into_iter()
        .chain([c"time_based"])
        .for_each(|option| job.set(option, 1));
    for (option, word) in [
        (c"rw", "write"),
        (c"zonemode", "none"),
        (c"io_submit_mode", "inline"),
    ] {
        job.set(option, job.choice(option, word));
    }
    // fio has already decided to fill in headers, which only this choice makes a no-op.
    if job.number(c"verify") != 0 {
        job.set(c"verify", job.choice(c"verify", "null"));
    }
    // fio rounds a percentage for `size` or `offset` to this.
    set_block_size(
        job,
        Some(job.number(c"size"))
            .filter(|&size| size > 0)
            .unwrap_or(u64::MAX)
            .min(4096),
    );
    Ok(workload)
}

/// Once fio has picked the workspace, the server's stream of writes must never reach an end.
pub fn make_endless(job: Job, file: File) {
    set_block_size(job, 1);
    job.set(c"size", ENDLESS);
    file.use_whole(ENDLESS);
}

fn set_block_size(job: Job, bytes: u64) {
    job.set(c"bs", bytes);
    job.set(c"bsrange", bytes);
}
