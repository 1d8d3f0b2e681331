//! What both ends of `rdma` do with their connections.

use std::time::Duration;

use super::{
    backend::{Backend, QueuePair},
    card::Card,
    closing::Closing,
    completions::{Batch, SharedReceives},
    connection::Connection,
    events::Events,
};
use crate::{
    error::{Error, Result, failure},
    transport::{ConnectionId, Event, Refused, poll_set::PollSet},
};

pub struct Connections<B: Backend> {
    pub by_id: Vec<Option<Connection<B>>>,
    closing: Closing<B>,
    /// What was gathered on the connection that ended last. Only a client polls before it submits.
    abandoned: Option<Refused>,
    // After the connections, which use it.
    pub shared: Option<SharedReceives<B>>,
    batch: Box<Batch>,
    events: Events,
}

impl<B: Backend> Connections<B> {
    pub fn new(card: &Card, count: usize, shared: Option<SharedReceives<B>>) -> Self {
        Self {
            by_id: (0..count).map(|_| None).collect(),
            closing: Closing::new(),
            abandoned: None,
            shared,
            batch: Box::default(),
            events: Events::of(card),
        }
    }

    #[inline]
    pub fn get(&mut self, id: ConnectionId) -> Result<&mut Connection<B>> {
        self.by_id[id]
            .as_mut()
            .ok_or_else(|| failure!(ENOTCONN, "the connection has ended"))
    }

    #[inline]
    pub fn submit(&mut self, id: ConnectionId) -> std::result::Result<(), Refused> {
        match &mut self.by_id[id] {
            Some(connection) => connection.submit(),
            None => self.abandoned.take().map_or(Ok(()), Err),
        }
    }

    /// A connection's end is reported last, because its goodbye may still be in a queue.
    #[inline]
    pub fn poll(&mut self, mut on_event: impl FnMut(ConnectionId, Event<'_>)) -> Result<usize> {
        let mut total = 0;
        for (id, connection) in self.by_id.iter_mut().enumerate() {
            if let Some(connection) = connection {
                total += connection.poll(&mut self.batch, |event| on_event(id, event));
            }
        }
        if let Some(shared) = &mut self.shared {
            total += shared.drain(&mut self.batch, true, |number, event| {
                let mut connections = self
                    .by_id
                    .iter_mut()
                    .enumerate()
                    .filter_map(|(id, place)| Some((id, place.as_mut()?)));
                match (
                    connections.find(|(_, it)| it.queue.raw.number() == number),
                    event,
                ) {
                    (Some((id, _)), Ok(event)) => on_event(id, event),
                    (Some((_, connection)), Err(fault)) => connection.end.note_failed(fault),
                    (None, _) => {}
                }
            })?;
        }
        self.closing.delete_drained();
        for id in 0..self.by_id.len() {
            if let Some(cause) = self.by_id[id].as_mut().and_then(Connection::take_end) {
                let cause = self.explain(id, cause);
                self.disconnect(id);
                on_event(id, Event::Ended(cause));
                total += 1;
            }
        }
        Ok(total)
    }

    /// Adds what the card has reported of a connection that is ending.
    #[cold]
    fn explain(&mut self, id: ConnectionId, cause: Option<Error>) -> Option<Error> {
        self.events.read();
        let connection = self.by_id[id].as_ref().expect("it has not been closed");
        connection.history(&self.events).explain(cause)
    }

    /// A spinning end never takes a queue's event, so the card raises no further interrupts.
    pub fn arm(&self, set: &mut PollSet, sleep: Duration) -> bool {
        let connections = || self.by_id.iter().flatten();
        connections().for_each(|connection| set.add(&connection.events()));
        self.events.watch(set);
        if !sleep.is_zero() {
            connections().for_each(|connection| connection.queue.watch(set));
            self.shared.iter().for_each(|shared| shared.watch(set));
        }
        true
    }

    pub fn take_events(&mut self, set: &PollSet) {
        self.shared.iter_mut().for_each(|it| it.note_event(set));
        let has_news = self.events.take_news(set);
        for connection in self.by_id.iter_mut().flatten() {
            connection.take_events(set);
            // The next poll may find a failed completion, which says more.
            if has_news && connection.history(&self.events).has_stopped() {
                connection.end.note(None);
            }
        }
        self.closing.take_events(&self.events, has_news);
    }

    pub fn disconnect(&mut self, id: ConnectionId) {
        if let Some(connection) = self.by_id[id].take() {
            let cause = failure!(ENOTCONN, "the connection has ended");
            self.abandoned = Some(connection.refused(0, cause)).filter(|it| it.work_requests > 0);
            self.close(connection);
        }
    }

    /// Disconnects one that has started, and deletes it once that loses nothing.
    pub fn close(&mut self, connection: Connection<B>) {
        connection.queue.raw.disconnect();
        self.closing
            .add(connection, self.shared.is_some(), &self.events);
    }
}
