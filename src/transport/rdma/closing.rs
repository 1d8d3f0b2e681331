//! Connections that have ended, until their queue pairs can be deleted.
#![forbid(unsafe_code)]

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use super::{backend::Backend, connection::Connection, events::Events};

/// Some drivers never report a queue pair's last receive. A card needs a small part of this time.
const LONGEST_DRAIN: Duration = Duration::from_millis(500);

/// Deleting a queue pair discards its completions, and with them the shared receives that they
/// stand for. It can also take seconds on a dead link, which should not hold up the news.
pub struct Closing<B: Backend> {
    /// These may still complete shared receives, until the card reports their last.
    draining: VecDeque<(Connection<B>, Instant)>,
    /// As many as the server has connections. Before there is one more, a whole further connection
    /// has been made, which takes a card longer than to drain one.
    most_draining: usize,
    /// These are kept for one more poll.
    drained: Vec<Connection<B>>,
    polled: Vec<Connection<B>>,
}

impl<B: Backend> Closing<B> {
    pub fn new(most_draining: usize) -> Self {
        Self {
            draining: VecDeque::new(),
            most_draining,
            drained: Vec::new(),
            polled: Vec::new(),
        }
    }

    pub fn add(&mut self, connection: Connection<B>, shares_receives: bool, events: &Events) {
        match shares_receives && !connection.history(events).has_drained() {
            true => self.draining.push_back((connection, Instant::now())),
            false => self.drained.push(connection),
        }
        if self.draining.len() > self.most_draining {
            self.drained
                .extend(self.draining.pop_front().map(|it| it.0));
        }
    }

    pub fn take_events(&mut self, events: &Events, has_news: bool) {
        for index in (0..self.draining.len()).rev() {
            let (connection, since) = &self.draining[index];
            let has_drained = has_news && connection.history(events).has_drained();
            if has_drained || since.elapsed() >= LONGEST_DRAIN {
                self.drained
                    .extend(self.draining.remove(index).map(|it| it.0));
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
