//! fio's logs of a job's rate and worst latency over its run.

use anyhow::{Context, Result};
use itertools::Itertools;

use super::{child::Files, job_file::JobFile, output::PLAUSIBLE};

/// A run has at most so many windows, so its logs are small however long it is.
const MOST_WINDOWS: u64 = 100;
/// fio times a window in whole milliseconds, and wakes a thread for each.
const LEAST_WINDOW_MS: u64 = 10;
const PREFIX: &str = "run";
pub const KINDS: [&str; 2] = ["iops", "lat"];

/// One line of a log.
#[derive(Clone, Copy)]
pub struct Entry {
    /// Since the end of the ramp.
    pub millis: u64,
    /// I/Os a second, or nanoseconds.
    pub value: f64,
    pub is_read: bool,
}

/// Results folders rely on this never changing.
pub fn window_ms(runtime_ms: u64) -> u64 {
    runtime_ms.div_ceil(MOST_WINDOWS).max(LEAST_WINDOW_MS)
}

impl JobFile {
    /// Has the current job keep both logs.
    pub fn log_over_time(&mut self, runtime_ms: u64, has_syncs: bool) -> &mut Self {
        // Each latency that is logged reads the clock for every I/O, and only `lat` is needed. fio
        // counts the latency of a sync as `clat`.
        self.set("disable_slat", 1)
            .set_some("disable_clat", (!has_syncs).then_some(1))
            .set("write_iops_log", PREFIX)
            .set("write_lat_log", PREFIX)
            .set("log_avg_msec", window_ms(runtime_ms))
            .set("log_max_value", 1)
            .keep_files()
    }

    /// Ends a file that has logs. fio's thread that samples the rate goes by the clock of the last
    /// job, and sleeps for 250 ms if it finds that at zero, as it can at the end of a ramp. This job
    /// has no ramp, and is over at once.
    pub fn keep_sampling(&mut self, runtime_ms: u64) {
        self.job("sampling")
            .set("ioengine", "null")
            .set("size", 4096)
            .set("iopsavgtime", window_ms(runtime_ms));
    }
}

/// Each thread's logs of the two [`KINDS`], in the order of the jobs.
pub fn by_thread(files: &Files) -> Vec<[String; 2]> {
    // Such as run_lat.1.log, to which `fio --client` adds a dot and its server's name.
    let endings = files.keys().filter_map(|name| {
        let ending = name.strip_prefix(PREFIX)?.strip_prefix("_lat.")?;
        Some((ending.split_once('.')?.0.parse::<u32>().ok()?, ending))
    });
    let text = |kind, ending| files.get(&format!("{PREFIX}_{kind}.{ending}")).cloned();
    let logs = |(_, ending)| KINDS.map(|kind| text(kind, ending).unwrap_or_default());
    endings.sorted().map(logs).collect()
}

impl Entry {
    pub fn parse_all(log: &str) -> Result<Vec<Self>> {
        let parse = |line: &str| {
            let mut numbers = line.split(',').map(|it| it.trim().parse::<u64>().ok());
            let (millis, value, direction) = numbers.next_tuple()?;
            Some(Self {
                millis: millis?,
                value: Some(value? as f64).filter(|it| it <= PLAUSIBLE.end())?,
                is_read: direction? == 0,
            })
        };
        let entry = |(line, number)| {
            parse(line).with_context(|| format!("line {number} is no entry of a log"))
        };
        log.lines().zip(1..).map(entry).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_is_small_however_long_the_run() {
        assert_eq!(
            [1, 150, 5000, 86_400_000].map(window_ms),
            [10, 10, 50, 864_000]
        );
    }
}
