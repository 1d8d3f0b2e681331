//! One `shm` connection: a ring each way, an eventfd each, and the socket whose closing ends it.
#![forbid(unsafe_code)]

use std::{os::fd::OwnedFd, rc::Rc};

use bytes::Buf;

use super::{
    ring::{self, Broken, Consumer, Producer},
    socket,
};
use crate::{
    error::{Error, Result, failure},
    protocol::{MAX_REQUEST, Range},
    transport::{Device, Event, Work},
    workspace::{Mapping, Words},
};

const _: () = assert!(MAX_REQUEST <= ring::SLOT_BYTES);

const MESSAGE: u32 = 0;
const IMMEDIATE: u32 = 1;
const DELIVERY: u32 = 2;

/// A server's write, which the client carries out as its card would.
#[derive(Clone, Copy)]
pub struct Delivery {
    /// In the staging memory.
    pub from: Range,
    /// In the sinks.
    pub to: u64,
}

impl Delivery {
    fn decode(mut fields: &[u8]) -> Option<Self> {
        Some(Self {
            from: Range::new(fields.try_get_u64_le().ok()?, fields.try_get_u64_le().ok()?),
            to: fields.try_get_u64_le().ok()?,
        })
    }
}

pub fn device() -> Device {
    Device {
        software: true,
        has_immediates: true,
        ..Device::default()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Client,
    Server,
}

/// What the handshake has yielded.
pub struct Parts {
    pub rings: Rc<Mapping>,
    pub ring_slots: u32,
    pub own_doorbell: OwnedFd,
    pub peer_doorbell: OwnedFd,
    pub peer_sleeps: bool,
}

pub struct Channel {
    /// It becomes readable only as the peer leaves.
    pub socket: OwnedFd,
    end: End,
    parts: Parts,
    producer: Producer,
    consumer: Consumer,
    outgoing: Words,
    incoming: Words,
    /// All work is done by the time it is posted; this is the ticket not yet reported.
    finished: Option<u64>,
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
        let (requests, answers) = [0, words]
            .map(|first| Words::new(&parts.rings, first, words))
            .into();
        let (outgoing, incoming) = match end {
            End::Client => (requests, answers),
            End::Server => (answers, requests),
        };
        Self {
            producer: Producer::new(parts.ring_slots),
            consumer: Consumer::new(parts.ring_slots),
            socket,
            end,
            parts,
            outgoing,
            incoming,
            finished: None,
            peer_has_gone: false,
            peer_has_withdrawn: false,
        }
    }

    pub fn doorbell(&self) -> &OwnedFd {
        &self.parts.own_doorbell
    }

    pub fn peer_doorbell(&self) -> &OwnedFd {
        &self.parts.peer_doorbell
    }

    /// The part of `work` that goes through the ring; the caller has done any copying. A message
    /// is published at once, so that the server flushes while the client copies the rest of a batch.
    pub fn post(&mut self, work: Work<'_>, ticket: Option<u64>) -> Result<()> {
        match work {
            Work::Send(message) => self.push(MESSAGE, message)?,
            // The answer that follows wakes the client.
            Work::Write { buffer, range, .. } if self.end == End::Server => {
                let fields = [buffer as u64, range.length, range.offset].map(u64::to_le_bytes);
                let pushed = self
                    .producer
                    .push(&self.outgoing, DELIVERY, fields.as_flattened());
                pushed.map_err(explain)?
            }
            Work::Write {
                range,
                immediate: Some(value),
                ..
            } => self.push(
                IMMEDIATE,
                &(range.length << 32 | u64::from(value)).to_le_bytes(),
            )?,
            Work::Write { .. } | Work::Read { .. } | Work::Tail { .. } | Work::Probe => {}
            Work::ReadBack(_) | Work::Flush { .. } => {
                return Err(failure!(EOPNOTSUPP, "shm has no card to flush"));
            }
        }
        self.finished = ticket.or(self.finished);
        Ok(())
    }

    fn push(&mut self, tag: u32, message: &[u8]) -> Result<()> {
        let words = &self.outgoing;
        self.producer.push(words, tag, message).map_err(explain)?;
        if self.parts.peer_sleeps && self.producer.must_wake(words) {
            // This fails only if the count is at its limit, and then the peer wakes anyway.
            _ = rustix::io::write(&self.parts.peer_doorbell, &1u64.to_ne_bytes());
        }
        Ok(())
    }

    /// Returns how many events there were, and whether the last was [`Event::Ended`]. A delivery that
    /// `deliver` does not carry out comes as an empty message, which nobody takes.
    pub fn poll(
        &mut self,
        buffer: &mut [u8; ring::SLOT_BYTES],
        mut deliver: impl FnMut(Delivery) -> bool,
        mut on_event: impl FnMut(Event<'_>),
    ) -> (usize, bool) {
        let finished = self.finished.take();
        finished.inspect(|&ticket| on_event(Event::Finished(ticket)));
        let words = &self.incoming;
        let drained = self.consumer.drain(words, buffer, |tag, message| {
            let mut fields = message;
            match (tag, fields.try_get_u32_le(), fields.try_get_u32_le()) {
                (IMMEDIATE, Ok(value), Ok(length)) => on_event(Event::Immediate { value, length }),
                (DELIVERY, ..) if Delivery::decode(message).is_some_and(&mut deliver) => {}
                (DELIVERY, ..) => on_event(Event::Message(&[])),
                _ => on_event(Event::Message(message)),
            }
        });
        let ended = self.peer_has_gone || drained.is_err();
        if ended {
            on_event(match drained {
                Ok(_) if self.peer_has_withdrawn => Event::Withdrawn(None),
                _ => Event::Ended(drained.err().map(explain)),
            });
        }
        let events = finished.iter().len() + drained.unwrap_or(0) + usize::from(ended);
        (events, ended)
    }

    /// Asks the peer to ring for its next message. False if there is something to poll already.
    pub fn may_sleep(&self) -> bool {
        let words = &self.incoming;
        self.finished.is_none() && !self.peer_has_gone && self.consumer.may_sleep(words)
    }

    pub fn awake(&self) {
        self.consumer.awake(&self.incoming);
    }

    pub fn note_hang_up(&mut self) {
        self.peer_has_withdrawn |= socket::has_withdrawn(&self.socket);
        self.peer_has_gone = true;
    }

    pub fn is_ending(&self) -> bool {
        self.peer_has_gone
    }

    pub fn inlet(&self) -> Inlet {
        Inlet {
            words: self.incoming.clone(),
            consumer: self.consumer,
        }
    }
}

/// Enough of a channel to tell whether a message has come since this was made.
pub struct Inlet {
    words: Words,
    consumer: Consumer,
}

impl Inlet {
    pub fn has_news(&self) -> bool {
        self.consumer.has_news(&self.words)
    }

    pub fn prefetch(&self) {
        ring::prefetch(&self.words);
    }
}

pub fn ended() -> Error {
    failure!(ENOTCONN, "the connection has ended")
}

#[cold]
fn explain(broken: Broken) -> Error {
    match broken {
        Broken::Full => failure!(
            Kind::Protocol,
            "the other end has stopped taking messages from its shm ring"
        ),
        Broken::Corrupt => failure!(Kind::Protocol, "the other end corrupted its shm ring"),
    }
}
