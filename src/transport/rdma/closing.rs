//! Connections that have ended, until their queue pairs can be deleted.
#![forbid(unsafe_code)]

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use super::{
    backend::{Backend, QueuePair},
    connection::Connection,
    events::Events,
};

/// Some drivers never report a queue pair's last receive. A card needs a small part of this time.
const LONGEST_DRAIN: Duration = Duration::from_millis(500);

/// Deleting a queue pair discards its completions, and with them the shared receives that they
/// stand for. It can also take seconds on a dead link, which should not hold up the news.
pub struct Closing<B: Backend> {
    /// These may still complete shared receives, until the card reports their last.
    draining: VecDeque<(Connection<B>, Instant)>,
    /// Oldest first. So many of them have had a poll since they were drained.
    drained: VecDeque<Connection<B>>,
    polled: usize,
}

impl<B: Backend> Closing<B> {
    pub fn new() -> Self {
        Self {
            draining: VecDeque::new(),
            drained: VecDeque::new(),
            polled: 0,
        }
    }

    /// `most` is as many as the server has ever had at once. Before more than that are draining, a whole
    /// further connection has been made, which takes a card longer than to drain one.
    pub fn add(
        &mut self,
        connection: Connection<B>,
        shares_receives: bool,
        events: &Events,
        most: usize,
    ) {
        match shares_receives && !connection.history(events).has_drained() {
            true => self.draining.push_back((connection, Instant::now())),
            false => self.drained.push_back(connection),
        }
        if self.draining.len() > most {
            self.drained
                .extend(self.draining.pop_front().map(|it| it.0));
        }
    }

    /// `drained` are the queue pairs of which the card has just reported the last receive.
    pub fn take_events(&mut self, drained: &[u32]) {
        for &number in drained {
            let place = (self.draining.iter()).position(|it| it.0.queue.raw.number() == number);
            self.drained
                .extend(place.and_then(|it| self.draining.remove(it)).map(|it| it.0));
        }
        while (self.draining.front()).is_some_and(|(_, since)| since.elapsed() >= LONGEST_DRAIN) {
            self.drained
                .extend(self.draining.pop_front().map(|it| it.0));
        }
    }

    /// Precedes each poll, which then takes whatever a deleted queue pair has left in a shared
    /// queue, before another can get its number. Returns whether any are left.
    pub fn delete_one(&mut self) -> bool {
        if self.polled > 0 {
            self.drained.pop_front();
        }
        self.polled = self.drained.len();
        self.polled > 0
    }
}
