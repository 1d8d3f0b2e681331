//! What both ends of `rdma` do with their connections.

use std::time::Duration;

use super::{
    completions::{self, Batch, SharedReceives},
    connection::Connection,
};
use crate::{
    error::{Result, failure},
    transport::{ConnectionId, Event, poll_set::PollSet},
};

pub struct Connections {
    pub by_id: Vec<Option<Connection>>,
    /// Disconnected, and kept for one more poll: deleting a queue pair discards its completions,
    /// and with them the shared receives that they stand for. It can also take seconds on a dead
    /// link, which should not hold up the news.
    closing: Vec<Connection>,
    // After the connections, which use it.
    pub shared: Option<SharedReceives>,
    batch: Box<Batch>,
}

impl Connections {
    pub fn new(count: usize, shared: Option<SharedReceives>) -> Self {
        Self {
            by_id: (0..count).map(|_| None).collect(),
            closing: Vec::new(),
            shared,
            batch: Box::default(),
        }
    }

    #[inline]
    pub fn get(&mut self, id: ConnectionId) -> Result<&mut Connection> {
        self.by_id[id]
            .as_mut()
            .ok_or_else(|| failure!(ENOTCONN, "the connection has ended"))
    }

    /// A connection's end is reported last, because its goodbye may still be in a queue.
    #[inline]
    pub fn poll(&mut self, mut on_event: impl FnMut(ConnectionId, Event<'_>)) -> Result<usize> {
        let mut total = 0;
        for (id, connection) in self.by_id.iter_mut().enumerate() {
            if let Some(connection) = connection {
                total += connection.poll(&mut self.batch, |event| on_event(id, event))?;
            }
        }
        total += self.poll_shared(&mut on_event)?;
        self.closing.clear();
        for id in 0..self.by_id.len() {
            if let Some(cause) = self.by_id[id].as_mut().and_then(Connection::take_end) {
                self.disconnect(id);
                on_event(id, Event::Ended(cause));
                total += 1;
            }
        }
        Ok(total)
    }

    #[inline]
    fn poll_shared(&mut self, on_event: &mut impl FnMut(ConnectionId, Event<'_>)) -> Result<usize> {
        let Some(shared) = &self.shared else {
            return Ok(0);
        };
        shared.completions.drain(&mut self.batch, |completion| {
            let index =
                completions::receive_index(completion).expect("this queue holds only receives");
            let owner = self.by_id.iter_mut().enumerate().find_map(|(id, place)| {
                Some((
                    id,
                    place
                        .as_mut()
                        .filter(|it| it.queue_pair == completion.qp_num)?,
                ))
            });
            match owner {
                Some((id, _)) if completion.status == librpma_sys::IBV_WC_SUCCESS => {
                    // SAFETY: the receive has succeeded, and is posted again only below.
                    on_event(id, unsafe {
                        completions::received(completion, &shared.receive_pool, index)
                    });
                }
                Some((_, connection)) => connection.note_failed(completion),
                None => {}
            }
            shared.post(index)
        })
    }

    /// A spinning end never takes a queue's event, so the card raises no further interrupts.
    pub fn arm(&self, set: &mut PollSet, sleep: Duration) -> bool {
        let connections = || self.by_id.iter().flatten();
        connections().for_each(|connection| set.add(&connection.events));
        if !sleep.is_zero() {
            let shared = self.shared.iter().map(|shared| shared.completions);
            let queues = connections().map(|it| it.completions).chain(shared);
            queues.for_each(|queue| set.add(&queue.descriptor));
        }
        true
    }

    pub fn take_events(&mut self, set: &PollSet) -> Result<()> {
        if let Some(shared) = &self.shared {
            shared.completions.rearm(set)?;
        }
        for connection in self.by_id.iter_mut().flatten() {
            if set.is_readable(&connection.events) {
                connection.note_event();
            }
            connection.was_notified |= connection.completions.rearm(set)?;
        }
        Ok(())
    }

    pub fn disconnect(&mut self, id: ConnectionId) {
        if let Some(connection) = self.by_id[id].take() {
            connection.disconnect();
            self.closing.push(connection);
        }
    }
}
