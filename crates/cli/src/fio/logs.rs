//! fio's logs of a job's rate and worst latency over its run.

use anyhow::{Context, Result};
use itertools::Itertools;

use super::output::PLAUSIBLE;

/// A run has at most so many windows, so its logs are small however long it is.
const MOST_WINDOWS: u64 = 100;
/// fio times a window in whole milliseconds, and wakes a thread for each.
const LEAST_WINDOW_MS: u64 = 10;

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
