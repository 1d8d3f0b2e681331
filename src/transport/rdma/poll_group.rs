//! A server's connections, with the queues that they share.
#![forbid(unsafe_code)]

use std::{collections::BTreeMap, os::fd::RawFd, rc::Rc, time::Duration};

use super::{
    backend::{Backend, CompletionQueue, QueuePair, Shape},
    closing::Closing,
    completions::{self, Drain, Scratch, SharedReceives},
    connection::{self, Connection},
    events::Events,
    memory::Domain,
};
use crate::{
    error::Result,
    protocol::Region,
    transport::{ConnectionId, Event, Queues, Ready, Refused, Work, descriptors::Descriptors},
};

/// A completion queue has room for so many more connections, which are closing.
const SPARE_CONNECTIONS: u32 = 2;

/// So many of the queue pairs beyond one for each slice share a completion queue.
const FURTHER_PER_QUEUE: usize = 64;

#[derive(Clone, Copy)]
pub enum Source {
    Card,
    /// It only has to end a sleep.
    Storage,
    SharedReceives,
    SharedCompletions(usize),
    Events(ConnectionId),
    Completions(ConnectionId),
    /// The listener sees to these two.
    Endpoint,
    Rejected(RawFd),
}

pub struct PollGroup<B: Backend> {
    by_id: Vec<Option<Connection<B>>>,
    closing: Closing<B>,
    // After the connections, which use them.
    receives: Option<SharedReceives<B>>,
    /// Each is made for the first of its connections. `None` for one that would serve only one, and
    /// where the library has none to share.
    completions: Vec<Option<(B::Completions, Drain)>>,
    slices: usize,
    /// How many connections one of the card's completion queues can serve, and the entries of each.
    room: usize,
    entries: u32,
    queues: Queues,
    /// By the number of the queue pair.
    ids: BTreeMap<u32, ConnectionId>,
    /// Those that may have ended, or have a completion queue of their own to poll.
    busy: Ready,
    events: Events,
    card_descriptor: RawFd,
    pub descriptors: Descriptors<Source>,
    scratch: Box<Scratch>,
}

impl<B: Backend> PollGroup<B> {
    /// For `count` slices. `queues` are the largest that a connection has.
    pub fn new(domain: &Rc<Domain<B>>, count: usize, queues: Queues) -> Result<Self> {
        let (card, pooled) = (&domain.card, queues.receives * count as u32);
        let receives = (count > 1 && card.can_share(pooled))
            .then(|| completions::shared_receives(domain, pooled))
            .transpose()?;
        let entries = queues.sends + receives.as_ref().map_or(queues.receives, |_| 0);
        let room = (card.limits.max_cqe as u32 / entries).saturating_sub(SPARE_CONNECTIONS);
        let mut group = Self {
            by_id: Vec::new(),
            closing: Closing::new(),
            receives,
            completions: Vec::new(),
            slices: count,
            room: room.max(1) as usize,
            entries,
            queues,
            ids: BTreeMap::new(),
            busy: Ready::new(count),
            events: Events::of(card),
            card_descriptor: card.event_descriptor(),
            descriptors: Descriptors::new()?,
            scratch: Scratch::new(),
        };
        if let Some(descriptor) = group.receives.as_ref().and_then(|it| it.descriptor()) {
            group.descriptors.add(&descriptor, Source::SharedReceives)?;
        }
        group
            .descriptors
            .add(&group.card_descriptor, Source::Card)?;
        Ok(group)
    }

    /// Which completion queue that connection has, and how many share it.
    fn queue_of(&self, id: ConnectionId) -> (usize, usize) {
        let (first, further) = (self.slices.min(self.room), FURTHER_PER_QUEUE.min(self.room));
        match id.checked_sub(self.slices) {
            None => (id / first, first),
            Some(beyond) => (self.slices.div_ceil(first) + beyond / further, further),
        }
    }

    /// Ahead of that connection's [`Self::shape`].
    pub fn make_room(&mut self, domain: &Domain<B>, id: ConnectionId) -> Result<()> {
        self.by_id
            .resize_with(self.by_id.len().max(id + 1), || None);
        self.busy.make_room(id + 1);
        let (index, sharing) = self.queue_of(id);
        if index < self.completions.len() {
            return Ok(());
        }
        let entries = self.entries * (sharing as u32 + SPARE_CONNECTIONS);
        let made = (sharing > 1).then(|| domain.backend.shared_completions(entries));
        let made = made
            .transpose()
            .map_err(|it| it.during("cannot create the completion queue"))?;
        let queue = made.flatten();
        if let Some(queue) = &queue {
            (self.descriptors).add(&queue.descriptor(), Source::SharedCompletions(index))?;
        }
        self.completions
            .push(queue.map(|queue| (queue, Drain::new(entries))));
        Ok(())
    }

    /// What that connection's queue pair is to be made for.
    pub fn shape(&self, id: ConnectionId) -> Shape<'_, B> {
        let completions = self.completions[self.queue_of(id).0].as_ref();
        Shape {
            shared_receives: self.receives.as_ref().map(|shared| &shared.raw),
            shared_completions: completions.map(|(queue, _)| queue),
            ..Shape::plain(self.queues)
        }
    }

    /// It has started.
    pub fn add(&mut self, id: ConnectionId, connection: Connection<B>) -> Result<()> {
        self.ids.insert(connection.queue.raw.number(), id);
        self.busy.add(id);
        let connection = self.by_id[id].insert(connection);
        let own = connection
            .queue
            .descriptor()
            .map(|it| (it, Source::Completions(id)));
        let mut watched = [(connection.events(), Source::Events(id))]
            .into_iter()
            .chain(own);
        let added =
            watched.try_for_each(|(descriptor, source)| self.descriptors.add(&descriptor, source));
        added.inspect_err(|_| self.disconnect(id))
    }

    pub fn post(&mut self, id: ConnectionId, work: Work<'_>, ticket: Option<u64>) -> Result<()> {
        let connection = self.by_id[id].as_mut().ok_or_else(connection::ended)?;
        connection.post(work, ticket);
        if connection.needs_polls() {
            self.busy.add(id);
        }
        Ok(())
    }

    pub fn aim(&mut self, id: ConnectionId, sinks: Region) -> Result<()> {
        self.by_id[id]
            .as_mut()
            .ok_or_else(connection::ended)?
            .aim(sinks)
    }

    pub fn submit(&mut self, id: ConnectionId) -> std::result::Result<(), Refused> {
        self.by_id[id].as_mut().map_or(Ok(()), Connection::submit)
    }

    /// A connection's end is reported last, because its goodbye may still be in a queue.
    pub fn poll(&mut self, mut on_event: impl FnMut(ConnectionId, Event<'_>)) -> Result<usize> {
        // That counts as work, so that the server does not sleep with more to delete.
        let mut total = usize::from(self.closing.delete_one());
        total += self.poll_shared_completions(&mut on_event)?;
        for &id in self.busy.ids() {
            if let Some(connection) = &mut self.by_id[id] {
                total += connection.poll(&mut self.scratch, |event| on_event(id, event));
            }
        }
        if let Some(shared) = &mut self.receives {
            total += shared.take_all(&mut self.scratch, true, |number, event| {
                match (self.ids.get(&number), event) {
                    (Some(&id), Ok(event)) => on_event(id, event),
                    (Some(&id), Err(fault)) => {
                        self.by_id[id]
                            .iter_mut()
                            .for_each(|it| it.end.note_failed(fault));
                        self.busy.add(id);
                    }
                    (None, _) => {}
                }
            })?;
        }
        let mut ended = None;
        self.busy.retain(|id| {
            self.by_id[id].as_mut().is_some_and(|connection| {
                // One end in a poll, since a disconnect takes a card its time.
                if ended.is_some() {
                    return connection.needs_polls() || connection.end.has_come();
                }
                ended = connection
                    .take_end(&mut self.events)
                    .map(|event| (id, event));
                connection.needs_polls()
            })
        });
        if let Some((id, event)) = ended {
            self.disconnect(id);
            on_event(id, event);
            total += 1;
        }
        Ok(total)
    }

    fn poll_shared_completions(
        &mut self,
        on_event: &mut impl FnMut(ConnectionId, Event<'_>),
    ) -> Result<usize> {
        let (Scratch { batch, message }, mut all) = (&mut *self.scratch, 0);
        for (queue, drain) in self.completions.iter_mut().flatten() {
            let mut total = 0;
            loop {
                let count = drain.poll(queue, batch)?;
                for run in batch[..count].chunk_by(|one, next| one.qp_num == next.qp_num) {
                    let Some(&id) = self.ids.get(&run[0].qp_num) else {
                        continue;
                    };
                    let connection = self.by_id[id].as_mut().expect("it has a number");
                    connection.deliver(run, message, |event| on_event(id, event));
                    self.busy.add(id);
                }
                total += count;
                if drain.is_through(count, total) {
                    break;
                }
            }
            all += total;
        }
        Ok(all)
    }

    /// `on_other` gets what is ready of the listener's own.
    pub fn wait(&mut self, sleep: Duration, mut on_other: impl FnMut(Source)) -> Result<()> {
        self.descriptors.wait(sleep)?;
        // A spinning server seldom takes a queue's event, so the card raises no further interrupts.
        let takes_events = !sleep.is_zero();
        while let Some(source) = self.descriptors.next_ready() {
            match source {
                Source::Card => self.read_card(),
                Source::Storage => {}
                Source::SharedReceives => self
                    .receives
                    .iter_mut()
                    .for_each(|it| it.drain.is_notified |= takes_events),
                Source::SharedCompletions(index) => (self.completions[index].iter_mut())
                    .for_each(|it| it.1.is_notified |= takes_events),
                // Thousands of these that stayed ready would crowd out the rest.
                Source::Completions(id) => {
                    let is_crowd = self.by_id.len() > 1;
                    self.touch(id, |it| {
                        it.queue.drain.is_notified |= takes_events || is_crowd
                    })
                }
                Source::Events(id) => self.touch(id, Connection::take_event),
                Source::Endpoint | Source::Rejected(_) => on_other(source),
            }
        }
        let news = self.events.take_news();
        self.closing
            .take_events(news.as_ref().map_or(&[], |it| &it.drained));
        if let Some(news) = news {
            let stopped = match news.all {
                true => Vec::from_iter(self.ids.values().copied()),
                false => Vec::from_iter(
                    news.queue_pairs
                        .iter()
                        .filter_map(|it| self.ids.get(it).copied()),
                ),
            };
            // The next poll may find a failed completion, which says more.
            stopped
                .into_iter()
                .for_each(|id| self.touch(id, |it| it.end.note(None)));
        }
        Ok(())
    }

    fn read_card(&mut self) {
        self.events.read();
        // That of a device which is gone stays readable.
        if self.events.descriptor().is_none() {
            self.descriptors.remove(&self.card_descriptor);
        }
    }

    fn touch(&mut self, id: ConnectionId, change: impl FnOnce(&mut Connection<B>)) {
        if let Some(connection) = &mut self.by_id[id] {
            change(connection);
        }
        self.busy.add(id);
    }

    pub fn disconnect(&mut self, id: ConnectionId) {
        if let Some(connection) = self.by_id[id].take() {
            self.ids.remove(&connection.queue.raw.number());
            self.close(connection);
        }
    }

    /// Disconnects one that has started, and deletes it once that loses nothing.
    pub fn close(&mut self, connection: Connection<B>) {
        self.descriptors.remove(&connection.events());
        (connection.queue.descriptor().iter()).for_each(|it| self.descriptors.remove(it));
        connection.queue.raw.disconnect();
        self.closing.add(
            connection,
            self.receives.is_some(),
            &self.events,
            self.by_id.len().max(self.slices),
        );
    }
}
