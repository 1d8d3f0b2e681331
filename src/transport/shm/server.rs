//! The server's end of `shm`.
#![forbid(unsafe_code)]

use std::{
    collections::VecDeque,
    os::fd::{AsFd, OwnedFd},
    rc::Rc,
    time::Duration,
};

use rustix::{event::EventfdFlags, io::Errno};

use super::{
    Channels,
    channel::{Channel, End, Parts, rings_size},
    handshake::{Knock, Offer, ring_slots_for},
    socket,
};
use crate::{
    error::{Context, Result},
    protocol::{Range, Region},
    transport::{Event, Listener, Queues, Seat, Transport, Work},
    workspace::{Mapping, Memory},
};

/// So many may be connected and not yet have knocked. One more pushes out the oldest.
const MOST_SILENT: usize = 64;

struct Visitor {
    socket: OwnedFd,
    sleeps: bool,
    hello: Vec<u8>,
}

pub struct ShmListener {
    channels: Channels,
    door: OwnedFd,
    silent: VecDeque<OwnedFd>,
    visitor: Option<Visitor>,
    memory: Rc<Memory>,
    slices: Vec<Range>,
    ring_slots: u32,
    sleeps: bool,
}

impl ShmListener {
    /// `memory` must be shared. `sleeps` says whether this end blocks while it has a client.
    pub fn listen(
        port: u16,
        memory: Rc<Memory>,
        slices: Vec<Range>,
        queues: Queues,
        sleeps: bool,
    ) -> Result<Self> {
        Ok(Self {
            channels: Channels::new(slices.len()),
            door: socket::listen(port)?,
            silent: VecDeque::new(),
            visitor: None,
            memory,
            slices,
            ring_slots: ring_slots_for(queues.receives),
            sleeps,
        })
    }

    /// Takes in one more socket, and finds one that has knocked. Waits for none.
    fn find_visitor(&mut self) {
        match socket::accept(&self.door) {
            Some(socket) if socket::is_same_user(&socket) => self.silent.push_back(socket),
            Some(_) => log::warn!("turned away another user's process"),
            None => {}
        }
        if self.silent.len() > MOST_SILENT {
            self.silent.pop_front();
        }
        for _ in 0..self.silent.len() {
            let Some(socket) = self.silent.pop_front() else {
                break;
            };
            match socket::receive(&socket) {
                Err(Errno::AGAIN) => self.silent.push_back(socket),
                Err(cause) => log::info!("a client left during its handshake: {cause}"),
                Ok((packet, _)) => match Knock::decode(&packet) {
                    Some(Knock { sleeps, hello }) => {
                        self.visitor = Some(Visitor {
                            socket,
                            sleeps,
                            hello: hello.to_vec(),
                        });
                        break;
                    }
                    None => log::warn!("turned away a process that sent no shm handshake"),
                },
            }
        }
    }
}

impl Transport for ShmListener {
    #[inline]
    fn post(&mut self, seat: Seat, work: Work<'_>, ticket: Option<u64>) -> Result<()> {
        self.channels.post(seat, work, ticket)
    }

    #[inline]
    fn poll(&mut self, on_event: impl FnMut(Seat, Event<'_>)) -> Result<usize> {
        Ok(self.channels.poll(on_event))
    }

    fn wait(&mut self, limit: Duration) -> Result<()> {
        let knocked = self
            .channels
            .wait(limit, self.silent.iter().chain([&self.door]))?;
        if knocked && self.visitor.is_none() {
            self.find_visitor();
        }
        Ok(())
    }

    fn disconnect(&mut self, seat: Seat) {
        self.channels.seats[seat] = None;
    }
}

impl Listener for ShmListener {
    fn has_visitor(&self) -> bool {
        self.visitor.is_some()
    }

    fn admit(&mut self, seat: Seat, greet: impl FnOnce(&[u8], Region) -> Vec<u8>) -> Result<bool> {
        let Some(Visitor {
            socket,
            sleeps,
            hello,
        }) = self.visitor.take()
        else {
            return Ok(false);
        };
        let (workspace, start, alignment) = self
            .memory
            .shared_file()
            .expect("an shm workspace is shared");
        let (rings, rings_file) =
            Mapping::sealed(rings_size(self.ring_slots)).context("cannot make the shm rings")?;
        rings.fault_in(
            Range {
                offset: 0,
                length: rings.length(),
            },
            &|| Ok(()),
        )?;
        let bell = || {
            rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
                .context("cannot make an eventfd")
        };
        let (own_bell, peer_bell) = (bell()?, bell()?);

        let Range { offset, length } = self.slices[seat];
        let offer = Offer {
            sleeps: self.sleeps,
            ring_slots: self.ring_slots,
            slice: Range {
                offset: start + offset,
                length,
            },
            alignment: alignment as u32,
            greeting: &greet(
                &hello,
                Region {
                    length,
                    ..Region::default()
                },
            ),
        };
        let descriptors = [
            rings_file.as_fd(),
            workspace,
            peer_bell.as_fd(),
            own_bell.as_fd(),
        ];
        if let Err(cause) = socket::send(&socket, &offer.encode(), &descriptors) {
            log::info!("a client left during its handshake: {cause}");
            return Ok(false);
        }
        let parts = Parts {
            socket,
            rings,
            ring_slots: self.ring_slots,
            own_bell,
            peer_bell,
            peer_sleeps: sleeps,
        };
        self.channels.seats[seat] = Some(Channel::new(End::Server, parts));
        Ok(true)
    }

    fn turn_away(&mut self, greeting: &[u8]) {
        if let Some(visitor) = self.visitor.take() {
            // If this fails, the client has left by itself.
            _ = socket::send(&visitor.socket, &Offer::of_nothing(greeting).encode(), &[]);
        }
    }
}
