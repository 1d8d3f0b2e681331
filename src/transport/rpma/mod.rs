//! The `rdma` transport, on librpma. None of librpma's types leave this module.

mod address;
mod api;
mod client;
mod completions;
mod connection;
mod failure;
mod memory;
mod peer;
mod server;

use std::{os::fd::RawFd, time::Duration};

pub use api::VERSION;
pub use client::RpmaLink;
pub use server::{RpmaAddress, RpmaListener};

use self::{
    completions::{Batch, SharedReceives},
    connection::Connection,
};
use super::{Event, Seat, watch::Watch};
use crate::error::{Result, failure};

#[derive(Clone, Copy)]
enum Source {
    Completions(Seat),
    SharedCompletions,
    Events(Seat),
    Other(RawFd),
}

/// What both ends do with their connections.
struct Connections {
    seats: Vec<Option<Connection>>,
    /// Disconnected, and kept for one more poll: deleting a queue pair discards its completions,
    /// and with them the shared receives that they stand for. It can also take seconds on a dead
    /// link, which should not hold up the news.
    parting: Vec<Connection>,
    // After the connections, which use it.
    shared: Option<SharedReceives>,
    batch: Box<Batch>,
    watch: Watch<Source>,
}

impl Connections {
    fn new(seats: usize, shared: Option<SharedReceives>) -> Self {
        Self {
            seats: (0..seats).map(|_| None).collect(),
            parting: Vec::new(),
            shared,
            batch: Box::default(),
            watch: Watch::with_capacity(2 * seats + 2),
        }
    }

    #[inline]
    fn seat(&mut self, seat: Seat) -> Result<&mut Connection> {
        self.seats[seat]
            .as_mut()
            .ok_or_else(|| failure!(ENOTCONN, "the connection has ended"))
    }

    /// A connection's end is reported last, because its goodbye may still be in a queue.
    #[inline]
    fn poll(&mut self, mut on_event: impl FnMut(Seat, Event<'_>)) -> Result<usize> {
        let mut total = 0;
        for (seat, connection) in self.seats.iter_mut().enumerate() {
            if let Some(connection) = connection {
                total += connection.poll(&mut self.batch, |event| on_event(seat, event))?;
            }
        }
        total += self.poll_shared(&mut on_event)?;
        self.parting.clear();
        for seat in 0..self.seats.len() {
            if let Some(cause) = self.seats[seat].as_mut().and_then(Connection::take_end) {
                self.disconnect(seat);
                on_event(seat, Event::Ended(cause));
                total += 1;
            }
        }
        Ok(total)
    }

    #[inline]
    fn poll_shared(&mut self, on_event: &mut impl FnMut(Seat, Event<'_>)) -> Result<usize> {
        let Some(shared) = &self.shared else {
            return Ok(0);
        };
        let count = shared.completions.drain(&mut self.batch, |completion| {
            let index =
                completions::receive_index(completion).expect("this queue holds only receives");
            let mut seats = self
                .seats
                .iter_mut()
                .enumerate()
                .filter_map(|(seat, place)| Some((seat, place.as_mut()?)));
            match seats.find(|(_, connection)| connection.queue_pair == completion.qp_num) {
                Some((seat, _)) if completion.status == librpma_sys::IBV_WC_SUCCESS => {
                    // SAFETY: the receive has succeeded, and is posted again only below.
                    on_event(seat, unsafe {
                        completions::received(completion, &shared.inbox, index)
                    });
                }
                Some((_, connection)) => connection.note_failed(completion),
                None => {}
            }
            shared.post(index)
        })?;
        Ok(count)
    }

    /// Also watches `others`, and passes each that is readable to `on_readable`.
    fn wait(
        &mut self,
        limit: Duration,
        others: impl Iterator<Item = RawFd>,
        mut on_readable: impl FnMut(RawFd),
    ) -> Result<()> {
        // A spinning end never takes a queue's event, so the card raises no further interrupts.
        let sleeps = !limit.is_zero();
        self.watch.clear();
        others.for_each(|other| self.watch.add(&other, Source::Other(other)));
        if let Some(shared) = self.shared.as_ref().filter(|_| sleeps) {
            self.watch
                .add(&shared.completions.descriptor, Source::SharedCompletions);
        }
        for (seat, connection) in self.seats.iter().enumerate() {
            if let Some(connection) = connection {
                self.watch.add(&connection.events, Source::Events(seat));
                if sleeps {
                    self.watch.add(
                        &connection.completions.descriptor,
                        Source::Completions(seat),
                    );
                }
            }
        }

        for source in self.watch.wait(limit)? {
            match source {
                Source::Other(other) => on_readable(other),
                Source::SharedCompletions => self
                    .shared
                    .iter()
                    .try_for_each(|shared| shared.completions.rearm())?,
                Source::Events(seat) => {
                    self.seats[seat].iter_mut().for_each(Connection::note_event)
                }
                Source::Completions(seat) => {
                    self.seats[seat].iter_mut().try_for_each(|connection| {
                        connection.stirred = true;
                        connection.completions.rearm()
                    })?
                }
            }
        }
        Ok(())
    }

    fn disconnect(&mut self, seat: Seat) {
        if let Some(connection) = self.seats[seat].take() {
            connection.disconnect();
            self.parting.push(connection);
        }
    }
}
