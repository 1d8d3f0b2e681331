//! Notices a count that should be rising and is not.

use std::time::Duration;

#[derive(Default)]
pub struct Stall {
    /// The count that was last seen, and since when.
    standing: Option<(u64, Duration)>,
    last_seen: Duration,
}

impl Stall {
    /// How long `count` is known to have stood still while something was `awaited`. The time since
    /// the last call does not count yet: it may be this end that stood still, after its poll.
    pub fn observe(&mut self, count: u64, awaited: bool, now: Duration) -> Duration {
        let since = match self.standing {
            Some((seen, since)) if awaited && seen == count => since,
            _ => now,
        };
        self.standing = awaited.then_some((count, since));
        std::mem::replace(&mut self.last_seen, now).saturating_sub(since)
    }
}
