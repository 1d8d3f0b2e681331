//! Where the engine's lines go. Errors always go through fio's log, and routine lines seldom do,
//! because fio writes its log into the file that holds its results.
#![forbid(unsafe_code)]

use std::{
    cell::Cell,
    env,
    io::{self, Write},
};

use super::host;
use crate::config::{Config, ReportTarget};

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

pub fn configure(config: &Config) {
    // A job that sends its record through the log has a reader there, such as `fiorpma sweep`.
    let has_remote_reader =
        config.announce == Some(true) || config.report == Some(ReportTarget::Log);
    ROUTINE.set(match config.announce {
        Some(false) => Channel::None,
        _ if has_remote_reader && host::flag(c"is_backend") => Channel::FioLog,
        _ => Channel::Stderr,
    });
}

pub fn routine(line: &str) {
    match ROUTINE.get() {
        Channel::None => {}
        Channel::Stderr => to_stderr(line),
        Channel::FioLog => host::log_error(line),
    }
}

/// For a failure that the job outlives. It always appears, and stays out of local results.
pub fn warning(line: &str) {
    match host::flag(c"is_backend") {
        true => host::log_error(line),
        false => to_stderr(line),
    }
}

fn to_stderr(line: &str) {
    // An older fio closes stderr as it becomes a daemon, and gives the number to a socket or pipe.
    if !host::flag(c"log_syslog") {
        // One write, so that the lines of jobs do not mix. If it fails, there is nobody to tell.
        _ = io::stderr().write_all(format!("{line}\n").as_bytes());
    }
}
