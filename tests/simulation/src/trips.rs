//! Checks what a timed client says of where an I/O's time went.

use std::{cell::Cell, time::Duration};

use fiorpma::client::Trip;

use crate::situation::{Situation::*, Situations};

/// A clock on which only its readings take time.
pub fn tick() -> Duration {
    thread_local!(static NOW: Cell<Duration> = Cell::default());
    NOW.set(NOW.get() + Duration::from_nanos(250));
    NOW.get()
}

/// Of an I/O that was queued at `start`, and is done now.
pub fn check(trip: Trip, start: Duration, situations: &mut Situations) {
    let away = Duration::from_nanos(trip.link + trip.medium + trip.server_wait);
    assert!(away < tick() - start, "{trip:?} is longer than its I/O");
    assert!(
        trip.is_answered || trip.medium + trip.server_wait == 0,
        "{trip:?} blames a server that was not asked"
    );
    situations.note_if(
        trip.link.min(trip.medium).min(trip.server_wait) > 0,
        TripOfAllParts,
    );
}
