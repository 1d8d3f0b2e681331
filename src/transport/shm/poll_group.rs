//! A server's rings. They have no queue in common, so each poll looks at those that are busy, and
//! at a few of the quiet ones. Before a sleep all are made quiet, and ask for their doorbells.
#![forbid(unsafe_code)]

use std::time::Duration;

use super::{
    channel::{self, Channel, Inlet},
    ring,
};
use crate::{
    error::Result,
    transport::{ConnectionId, Event, Ready, Work, descriptors::Descriptors},
};

/// A ring is quiet after so many polls in which it had nothing.
const PATIENCE: u32 = 1024;
/// A poll looks at so many quiet rings for each event, or if it has found none.
const GLANCES: usize = 2;
/// A poll that has found events puts that off, so as not to delay them, until it owes so many.
const MOST_OWED: usize = 64;
/// These take about a tenth as long as the flush of a piece.
const GLANCES_IN_A_LONG_STEP: usize = 256;
/// How far ahead a quiet ring's cache line is fetched.
const LOOKAHEAD: usize = 16;

#[derive(Clone, Copy)]
pub enum Source {
    Socket(ConnectionId),
    Doorbell(ConnectionId),
    /// The listener, or a socket whose packet has yet to come.
    Newcomer,
    /// It only has to end a sleep.
    Storage,
}

struct Member {
    channel: Channel,
    empty_polls: u32,
}

pub struct PollGroup {
    members: Vec<Option<Member>>,
    busy: Ready,
    /// Each ring as it was when it last fell quiet, side by side for the sake of the caches.
    inlets: Vec<(ConnectionId, Inlet)>,
    /// Where each connection is among those.
    places: Vec<usize>,
    cursor: usize,
    owed: usize,
    /// Whether clients ring for a ring that asks them to.
    sleeps: bool,
    pub descriptors: Descriptors<Source>,
    message: Box<[u8; ring::SLOT_BYTES]>,
}

impl PollGroup {
    pub fn new(connections: usize, sleeps: bool) -> Result<Self> {
        Ok(Self {
            members: Vec::new(),
            busy: Ready::new(connections),
            inlets: Vec::with_capacity(connections),
            places: Vec::new(),
            cursor: 0,
            owed: 0,
            sleeps,
            descriptors: Descriptors::new()?,
            message: Box::new([0; ring::SLOT_BYTES]),
        })
    }

    pub fn add(&mut self, id: ConnectionId, channel: Channel) -> Result<()> {
        let count = self.members.len().max(id + 1);
        self.members.resize_with(count, || None);
        self.places.resize(count, 0);
        self.busy.make_room(count);
        self.places[id] = self.inlets.len();
        self.inlets.push((id, channel.inlet()));
        self.busy.add(id);
        let Member { channel, .. } = self.members[id].insert(Member {
            channel,
            empty_polls: 0,
        });
        let watched = (self.descriptors.add(&channel.socket, Source::Socket(id))).and_then(|()| {
            self.descriptors
                .add_doorbell(channel.doorbell(), Source::Doorbell(id))
        });
        watched.inspect_err(|_| self.remove(id))
    }

    pub fn channel(&self, id: ConnectionId) -> Option<&Channel> {
        Some(&self.members[id].as_ref()?.channel)
    }

    pub fn remove(&mut self, id: ConnectionId) {
        let Some(Member { channel, .. }) = self.members[id].take() else {
            return;
        };
        self.descriptors.remove(&channel.socket);
        self.descriptors.remove(channel.doorbell());
        self.inlets.swap_remove(self.places[id]);
        if let Some(&(moved, _)) = self.inlets.get(self.places[id]) {
            self.places[moved] = self.places[id];
        }
    }

    pub fn post(&mut self, id: ConnectionId, work: Work<'_>, ticket: Option<u64>) -> Result<()> {
        let member = self.members[id].as_mut().ok_or_else(channel::ended)?;
        // The next poll reports the ticket. A ring that was quiet is so again after that.
        if ticket.is_some() {
            self.busy.add(id);
        }
        member.channel.post(work, ticket)
    }

    pub fn poll(&mut self, mut on_event: impl FnMut(ConnectionId, Event<'_>)) -> usize {
        let (mut total, mut ended) = (0, None);
        self.busy.retain(|id| {
            let Some(Member {
                channel,
                empty_polls,
            }) = &mut self.members[id]
            else {
                return false;
            };
            // Only one is removed in a poll, and the others' ends are left for later ones.
            if ended.is_some() && channel.is_ending() {
                return true;
            }
            let mut has_heard = false;
            let (events, has_ended) = channel.poll(
                &mut self.message,
                |_| false,
                |event| {
                    has_heard |= !matches!(event, Event::Finished(_));
                    on_event(id, event)
                },
            );
            total += events;
            ended = ended.or(has_ended.then_some(id));
            *empty_polls = if has_heard { 0 } else { *empty_polls + 1 };
            // A second ring that has broken in this poll ends in the next.
            let is_quiet =
                !has_ended && *empty_polls >= PATIENCE && (!self.sleeps || channel.may_sleep());
            if is_quiet {
                self.inlets[self.places[id]].1 = channel.inlet();
            }
            !is_quiet
        });
        ended.into_iter().for_each(|id| self.remove(id));
        self.owed += GLANCES * total.max(1);
        if total == 0 || self.owed >= MOST_OWED {
            self.glance_at_quiet();
        }
        total
    }

    /// Has the next poll look at many more quiet rings.
    pub fn look_further(&mut self) {
        self.owed += GLANCES_IN_A_LONG_STEP;
    }

    fn glance_at_quiet(&mut self) {
        let (count, owed) = (self.inlets.len(), std::mem::take(&mut self.owed));
        for _ in 0..owed.min(count.saturating_sub(self.busy.ids().len())) {
            self.cursor = if self.cursor + 1 < count {
                self.cursor + 1
            } else {
                0
            };
            if let Some((_, ahead)) = self.inlets.get(self.cursor + LOOKAHEAD) {
                ahead.prefetch();
            }
            let (id, inlet) = &self.inlets[self.cursor];
            if !self.busy.contains(*id) && inlet.has_news() {
                self.wake(*id);
            }
        }
    }

    fn wake(&mut self, id: ConnectionId) {
        if let Some(member) = &mut self.members[id] {
            member.channel.awake();
            member.empty_polls = 0;
            self.busy.add(id);
        }
    }

    /// Returns whether a newcomer has something to say.
    pub fn wait(&mut self, sleep: Duration) -> Result<bool> {
        if !sleep.is_zero() {
            self.busy.retain(|id| {
                self.members[id].as_mut().is_some_and(|member| {
                    member.empty_polls = PATIENCE;
                    self.inlets[self.places[id]].1 = member.channel.inlet();
                    !member.channel.may_sleep()
                })
            });
        }
        let may_sleep = self.busy.ids().is_empty();
        self.descriptors
            .wait(if may_sleep { sleep } else { Duration::ZERO })?;
        let mut has_newcomer = false;
        while let Some(source) = self.descriptors.next_ready() {
            match source {
                Source::Newcomer => has_newcomer = true,
                Source::Storage => {}
                Source::Doorbell(id) => self.wake(id),
                Source::Socket(id) => {
                    self.members[id]
                        .iter_mut()
                        .for_each(|it| it.channel.note_hang_up());
                    self.wake(id);
                }
            }
        }
        Ok(has_newcomer)
    }
}
