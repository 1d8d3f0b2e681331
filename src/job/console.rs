//! Where the engine's lines go. Errors always go through fio's log, and routine lines seldom do,
//! because fio writes its log into the file that holds its results.

use std::{
    cell::Cell,
    collections::BTreeSet,
    env,
    fmt::Display,
    io::{self, Write},
};

use fio_abi::Job;
use record::{Backing, Counters, Disk, DiskFlush};

use crate::{
    config::{Config, ReportTarget},
    report::{self, Conditions},
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Channel {
    None,
    Stderr,
    FioLog,
}

thread_local! {
    /// Each job has a thread to itself.
    static ROUTINE: Cell<Channel> = const { Cell::new(Channel::Stderr) };
}

pub fn start_log() {
    let asked_for = env::var("FIORPMA_LOG").ok();
    // It fails only if a logger is there already.
    _ = env_logger::Builder::new()
        .parse_filters(asked_for.as_deref().unwrap_or("warn"))
        .format(move |_, record| {
            if asked_for.is_some() || ROUTINE.get() != Channel::None {
                let level = record.level().as_str().to_lowercase();
                to_stderr(&format!("fiorpma: {level}: {}", record.args()));
            }
            Ok(())
        })
        .try_init();
}

pub fn configure(announce: Option<bool>, report: Option<&ReportTarget>) {
    // A job that sends its record through the log has a reader there, such as `fiorpma sweep`.
    let has_remote_reader = announce == Some(true) || report == Some(&ReportTarget::Log);
    ROUTINE.set(match announce {
        Some(false) => Channel::None,
        _ if has_remote_reader && fio_abi::is_server() => Channel::FioLog,
        _ => Channel::Stderr,
    });
}

/// Says what the job measures.
pub fn announce(job: &Job, config: &Config, servers: &[Conditions]) {
    for line in report::describe(config, servers) {
        write(ROUTINE.get(), job, line);
    }
    let warnings = servers.iter().flat_map(|it| it.warnings(config.role));
    for warning in BTreeSet::from_iter(warnings) {
        note(job, warning);
    }
}

pub fn announce_local(job: &Job, backing: Backing, size: u64, disk: Option<(&Disk, DiskFlush)>) {
    write(
        ROUTINE.get(),
        job,
        report::describe_local(backing, size, disk),
    );
    let doubts = disk.iter().flat_map(|(disk, _)| disk.access.doubts());
    doubts.for_each(|doubt| note(job, doubt));
}

/// At a job's end, since its line has promised direct I/O.
pub fn note_buffered_writes(job: &Job, disk: &Disk, counters: &Counters) {
    let buffered = counters.buffered_writes.filter(|&count| count > 0);
    if let Some((count, sector)) = buffered.zip(disk.sector_size) {
        let all = counters.disk_writes.unwrap_or(count);
        note(
            job,
            format_args!(
                "{count} of {all} writes were not whole sectors of {sector} bytes, and went \
                 through the page cache"
            ),
        );
    }
}

pub fn note(job: &Job, text: impl Display) {
    write(ROUTINE.get(), job, format_args!("note: {text}"));
}

/// For a failure that the job outlives. It always appears, and stays out of local results.
pub fn warn(job: &Job, text: impl Display) {
    let channel = match fio_abi::is_server() {
        true => Channel::FioLog,
        false => Channel::Stderr,
    };
    write(channel, job, format_args!("note: {text}"));
}

pub fn error(job: &Job, text: impl Display) {
    write(Channel::FioLog, job, format_args!("error: {text}"));
}

fn write(channel: Channel, job: &Job, text: impl Display) {
    let line = format!("fiorpma: {}: {text}", job.label());
    match channel {
        Channel::None => {}
        Channel::Stderr => to_stderr(&line),
        Channel::FioLog => fio_abi::log_error(&line),
    }
}

fn to_stderr(line: &str) {
    // An older fio closes stderr as it becomes a daemon, and gives the number to a socket or pipe.
    if !fio_abi::is_daemon() {
        // One write, so that the lines of jobs do not mix. If it fails, there is nobody to tell.
        _ = io::stderr().write_all(format!("{line}\n").as_bytes());
    }
}
