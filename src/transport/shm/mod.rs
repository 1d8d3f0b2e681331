//! The transport for one host with no RDMA device. The client's CPU does what its card would:
//! it copies into a workspace that both ends map.

mod channel;
mod client;
pub mod handshake;
pub mod ring;
mod server;
pub mod socket;

use std::{os::fd::OwnedFd, sync::atomic, time::Duration};

pub use client::ShmLink;
pub use server::ShmListener;

use self::channel::Channel;
use super::{Device, Event, Seat, Work, watch::Watch};
use crate::{
    error::{Result, failure},
    protocol::MAX_REQUEST,
};

const _: () = assert!(MAX_REQUEST <= ring::SLOT_BYTES);

pub fn device() -> Device {
    Device {
        software: true,
        has_immediates: true,
        ..Device::default()
    }
}

#[derive(Clone, Copy)]
enum Source {
    Bell(Seat),
    Socket(Seat),
    Door,
}

/// What both ends do with their connections.
struct Channels {
    seats: Vec<Option<Channel>>,
    buffer: Box<[u8; ring::SLOT_BYTES]>,
    watch: Watch<Source>,
}

impl Channels {
    fn new(seats: usize) -> Self {
        Self {
            seats: (0..seats).map(|_| None).collect(),
            buffer: Box::new([0; _]),
            watch: Watch::with_capacity(2 * seats + 1),
        }
    }

    /// The part of `work` that goes through the ring. Any copying is done.
    #[inline(always)]
    fn post(&mut self, seat: Seat, work: Work<'_>, ticket: Option<u64>) -> Result<()> {
        let channel = self.seats[seat]
            .as_mut()
            .ok_or_else(|| failure!(ENOTCONN, "the connection has ended"))?;
        match work {
            Work::Send(message) => channel.send(message)?,
            Work::Write {
                range,
                immediate: Some(value),
                ..
            } => channel.send_immediate(value, range.length as u32)?,
            Work::Write { .. } | Work::Read { .. } | Work::Probe => {}
            Work::Flush(_) => return Err(failure!(EOPNOTSUPP, "shm has no card to flush")),
        }
        channel.finished = ticket.or(channel.finished);
        Ok(())
    }

    #[inline]
    fn poll(&mut self, mut on_event: impl FnMut(Seat, Event<'_>)) -> usize {
        let mut total = 0;
        for (seat, place) in self.seats.iter_mut().enumerate() {
            if let Some(channel) = place {
                let (events, ended) = channel.poll(&mut self.buffer, |event| on_event(seat, event));
                total += events;
                if ended {
                    *place = None;
                }
            }
        }
        total
    }

    /// Also watches `door`, and returns whether any of that is readable.
    fn wait<'a>(
        &mut self,
        limit: Duration,
        door: impl Iterator<Item = &'a OwnedFd>,
    ) -> Result<bool> {
        let wants_sleep = !limit.is_zero();
        let may_sleep = wants_sleep && self.seats.iter().flatten().all(Channel::may_sleep);
        self.watch.clear();
        door.for_each(|socket| self.watch.add(socket, Source::Door));
        for (seat, channel) in self.seats.iter().enumerate() {
            if let Some(Channel { socket, parts, .. }) = channel {
                self.watch.add(socket, Source::Socket(seat));
                self.watch.add(&parts.own_bell, Source::Bell(seat));
            }
        }

        let mut knocked = false;
        for source in self
            .watch
            .wait(if may_sleep { limit } else { Duration::ZERO })?
        {
            match source {
                Source::Door => knocked = true,
                Source::Bell(seat) => self.seats[seat].iter().for_each(Channel::silence_bell),
                Source::Socket(seat) => self.seats[seat]
                    .iter_mut()
                    .for_each(Channel::note_departure),
            }
        }
        if wants_sleep {
            self.seats.iter().flatten().for_each(Channel::awake);
        }
        Ok(knocked)
    }
}
