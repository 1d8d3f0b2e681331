//! Waits during set-up, which the user or a deadline can end.

use std::{
    cell::Cell,
    thread,
    time::{Duration, Instant},
};

use crate::{
    error::{Error, Kind, Result, failure, try_again},
    pacer::LONGEST_PAUSE,
};

/// Asked between short waits. Its error ends the wait.
pub type GoOn<'a> = &'a dyn Fn() -> Result<()>;

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const SILENT_WAIT: Duration = Duration::from_secs(1);

/// Repeats `attempt` while it fails with [`Kind::TryAgain`], until `limit` is spent, attempts included.
/// `on_delay` hears the cause once, if the wait grows long.
pub fn retry<T>(
    port: u16,
    limit: Option<Duration>,
    go_on: GoOn<'_>,
    on_delay: impl FnOnce(&Error),
    mut attempt: impl FnMut(GoOn<'_>) -> Result<T>,
) -> Result<T> {
    let start = Instant::now();
    let left = || limit.map_or(Duration::MAX, |limit| limit.saturating_sub(start.elapsed()));
    let on_delay = Cell::new(Some(on_delay));
    let tell = |cause: &Error| {
        if let Some(on_delay) = (start.elapsed() >= SILENT_WAIT)
            .then(|| on_delay.take())
            .flatten()
        {
            on_delay(cause);
        }
    };
    let mut cause = try_again!("no reply from port={port}");
    let mut pause = FIRST_PAUSE;
    loop {
        // An attempt that the limit cuts short knows no better than the one before it.
        let within_limit = || {
            go_on()?;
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
        go_on()?;
        if left().is_zero() {
            return Err(failure!(
                ETIMEDOUT,
                "gave up after connect_timeout={}: {cause}; start the server, check serverip and \
                 port, or raise connect_timeout",
                humantime::format_duration(limit.unwrap_or_default())
            ));
        }
    }
}
