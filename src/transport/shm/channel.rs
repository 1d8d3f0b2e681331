//! One `shm` connection: a ring each way, an eventfd each, and the socket whose closing ends it.
#![forbid(unsafe_code)]

use std::{ops, os::fd::OwnedFd};

use super::{
    ring::{self, Broken, Consumer, Producer},
    socket,
};
use crate::{
    error::{Error, Result, failure},
    protocol::Fields,
    transport::{Event, withdrawal},
    workspace::Mapping,
};

const MESSAGE: u32 = 0;
const IMMEDIATE: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Client,
    Server,
}

/// What the handshake has yielded.
pub struct Parts {
    pub rings: Mapping,
    pub ring_slots: u32,
    pub own_bell: OwnedFd,
    pub peer_bell: OwnedFd,
    pub peer_sleeps: bool,
}

pub struct Channel {
    pub socket: OwnedFd,
    pub parts: Parts,
    producer: Producer,
    consumer: Consumer,
    outgoing: ops::Range<usize>,
    incoming: ops::Range<usize>,
    /// All work is done by the time it is posted; this is the ticket not yet reported.
    pub finished: Option<u64>,
    peer_has_gone: bool,
    peer_has_withdrawn: bool,
}

/// The size of the mapping that holds both rings: the requests', then the answers'.
pub fn rings_size(ring_slots: u32) -> u64 {
    2 * 8 * ring::words_for(ring_slots) as u64
}

impl Channel {
    pub fn new(end: End, socket: OwnedFd, parts: Parts) -> Self {
        let words = ring::words_for(parts.ring_slots);
        let (requests, answers) = (0..words, words..2 * words);
        let (outgoing, incoming) = match end {
            End::Client => (requests, answers),
            End::Server => (answers, requests),
        };
        Self {
            producer: Producer::new(parts.ring_slots),
            consumer: Consumer::new(parts.ring_slots),
            socket,
            parts,
            outgoing,
            incoming,
            finished: None,
            peer_has_gone: false,
            peer_has_withdrawn: false,
        }
    }

    pub fn send(&mut self, message: &[u8]) -> Result<()> {
        self.push(MESSAGE, message)
    }

    pub fn send_immediate(&mut self, value: u32, length: u32) -> Result<()> {
        self.push(
            IMMEDIATE,
            &(u64::from(length) << 32 | u64::from(value)).to_le_bytes(),
        )
    }

    #[inline]
    fn push(&mut self, tag: u32, message: &[u8]) -> Result<()> {
        let words = &self.parts.rings.words()[self.outgoing.clone()];
        self.producer.push(words, tag, message).map_err(explain)?;
        if self.parts.peer_sleeps && self.producer.must_wake(words) {
            // This fails only if the count is at its limit, and then the peer wakes anyway.
            _ = rustix::io::write(&self.parts.peer_bell, &1u64.to_ne_bytes());
        }
        Ok(())
    }

    /// Returns how many events there were, and whether the last was [`Event::Ended`].
    #[inline]
    pub fn poll(
        &mut self,
        buffer: &mut [u8; ring::SLOT_BYTES],
        mut on_event: impl FnMut(Event<'_>),
    ) -> (usize, bool) {
        let finished = self
            .finished
            .take()
            .map(|ticket| on_event(Event::Finished(ticket)));
        let words = &self.parts.rings.words()[self.incoming.clone()];
        let drained = self.consumer.drain(words, buffer, |tag, message| {
            let mut fields = Fields(message);
            on_event(match (tag, fields.u32(), fields.u32()) {
                (IMMEDIATE, Some(value), Some(length)) => Event::Immediate { value, length },
                _ => Event::Message(message),
            });
        });
        let ended = self.peer_has_gone || drained.is_err();
        if ended {
            let cause = drained.err().map(explain);
            on_event(Event::Ended(
                cause.or_else(|| self.peer_has_withdrawn.then(withdrawal)),
            ));
        }
        (
            finished.iter().len() + drained.unwrap_or(0) + usize::from(ended),
            ended,
        )
    }

    /// The socket has become readable, which it does only as the peer leaves.
    pub fn note_departure(&mut self) {
        self.peer_has_withdrawn |= socket::has_withdrawn(&self.socket);
        self.peer_has_gone = true;
    }

    pub fn may_sleep(&self) -> bool {
        self.finished.is_none()
            && self
                .consumer
                .may_sleep(&self.parts.rings.words()[self.incoming.clone()])
    }

    pub fn awake(&self) {
        self.consumer
            .awake(&self.parts.rings.words()[self.incoming.clone()]);
    }

    pub fn silence_bell(&self) {
        // An error means that it is silent already.
        _ = rustix::io::read(&self.parts.own_bell, &mut [0; 8]);
    }
}

#[cold]
fn explain(broken: Broken) -> Error {
    match broken {
        Broken::Full => failure!(
            EPROTO,
            "the other end has stopped taking messages from its shm ring"
        ),
        Broken::Corrupt => failure!(EPROTO, "the other end corrupted its shm ring"),
    }
}
