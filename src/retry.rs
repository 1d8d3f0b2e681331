//! Repeats an attempt to connect, until the user or a deadline ends it.

use std::{
    cell::Cell,
    thread,
    time::{Duration, Instant},
};

use crate::{
    error::{CancelCheck, Error, Kind, Result, failure, try_again},
    polling::LONGEST_PAUSE,
};

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const SILENT_WAIT: Duration = Duration::from_secs(1);

/// Repeats `attempt` while it fails with [`Kind::TryAgain`], until `limit` is spent, attempts included.
/// `on_delay` hears the cause once, if the wait grows long.
pub fn retry<T>(
    port: u16,
    limit: Option<Duration>,
    check_cancel: CancelCheck<'_>,
    on_delay: impl FnOnce(&Error),
    mut attempt: impl FnMut(CancelCheck<'_>) -> Result<T>,
) -> Result<T> {
    let start = Instant::now();
    let left = || limit.map_or(Duration::MAX, |limit| limit.saturating_sub(start.elapsed()));
    let on_delay = Cell::new(Some(on_delay));
    let tell = |cause: &Error| {
        let is_long = start.elapsed() >= SILENT_WAIT;
        if let Some(on_delay) = is_long.then(|| on_delay.take()).flatten() {
            on_delay(cause);
        }
    };
    let mut cause = try_again!("no reply from port={port}");
    let mut pause = FIRST_PAUSE;
    loop {
        // An attempt that the limit cuts short knows no better than the one before it.
        let within_limit = || {
            check_cancel()?;
            tell(&cause);
            if left().is_zero() {
                Err(cause.clone())
            } else {
                Ok(())
            }
        };
        cause = match attempt(&within_limit) {
            Err(cause) if cause.kind == Kind::TryAgain => cause,
            outcome => return outcome,
        };
        tell(&cause);
        thread::sleep(pause.min(left()));
        pause = (pause * 2).min(LONGEST_PAUSE);
        check_cancel()?;
        if left().is_zero() {
            return Err(failure!(
                Kind::TimedOut,
                "gave up after connect_timeout={}: {cause}; start the server, check serverip and \
                 port, or raise connect_timeout",
                humantime::format_duration(limit.unwrap_or_default())
            ));
        }
    }
}
