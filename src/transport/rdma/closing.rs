//! Connections that have ended, until their queue pairs can be deleted.
#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

use super::{backend::Backend, connection::Connection, events::Events};

/// Some drivers never report a queue pair's last receive. A card needs a small part of this time.
const LONGEST_DRAIN: Duration = Duration::from_millis(500);

/// Deleting a queue pair discards its completions, and with them the shared receives that they
/// stand for. It can also take seconds on a dead link, which should not hold up the news.
pub struct Closing<B: Backend> {
    /// These may still complete shared receives, until the card reports their last.
    draining: Vec<(Connection<B>, Instant)>,
    /// These are kept for one more poll.
    drained: Vec<Connection<B>>,
    polled: Vec<Connection<B>>,
}

impl<B: Backend> Closing<B> {
    pub fn new() -> Self {
        Self {
            draining: Vec::new(),
            drained: Vec::new(),
            polled: Vec::new(),
        }
    }

    pub fn add(&mut self, connection: Connection<B>, shares_receives: bool, events: &Events) {
        match shares_receives && !connection.history(events).has_drained() {
            true => self.draining.push((connection, Instant::now())),
            false => self.drained.push(connection),
        }
    }

    pub fn take_events(&mut self, events: &Events, has_news: bool) {
        for index in (0..self.draining.len()).rev() {
            let (connection, since) = &self.draining[index];
            let has_drained = has_news && connection.history(events).has_drained();
            if has_drained || since.elapsed() >= LONGEST_DRAIN {
                self.drained.push(self.draining.swap_remove(index).0);
            }
        }
    }

    /// Precedes each poll, which then takes whatever a deleted queue pair has left in a shared
    /// queue, before another can get its number.
    pub fn delete_drained(&mut self) {
        self.polled.clear();
        std::mem::swap(&mut self.polled, &mut self.drained);
    }
}
