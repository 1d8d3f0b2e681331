//! The server's end of `shm`.
#![forbid(unsafe_code)]

use std::{
    collections::VecDeque,
    os::fd::{AsFd, OwnedFd},
    rc::Rc,
    time::{Duration, Instant},
};

use rustix::{event::EventfdFlags, io::Errno};

use super::{
    Channels,
    channel::{Channel, End, Parts, rings_size},
    handshake::{Knock, Offer, ring_slots_for},
    socket,
};
use crate::{
    error::{Context, Kind, Result},
    pacer::LONGEST_PAUSE,
    protocol::{Range, Region},
    transport::{Event, Listener, Queues, Seat, Transport, Work},
    workspace::{Mapping, Memory},
};

/// So many may be connected and not yet have knocked. One more pushes out the oldest.
const MOST_SILENT: usize = 64;

const LEFT: &str = "a client left during its handshake";

struct Visitor {
    socket: OwnedFd,
    sleeps: bool,
    hello: Vec<u8>,
}

pub struct ShmListener {
    channels: Channels,
    door: OwnedFd,
    /// A client that cannot be accepted keeps the door readable, so it goes unwatched for a while.
    accept_failed: Option<Instant>,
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
            accept_failed: None,
            silent: VecDeque::new(),
            visitor: None,
            memory,
            slices,
            ring_slots: ring_slots_for(queues.receives),
            sleeps,
        })
    }

    fn accept(&mut self) -> Result<()> {
        match socket::accept(&self.door) {
            Ok(socket) if socket::is_same_user(&socket)? => self.silent.push_back(socket),
            Ok(_) => log::warn!("turned away another user's process"),
            Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) => {}
            Err(cause) => {
                self.accept_failed = Some(Instant::now());
                return Err(cause).context("cannot accept a client");
            }
        }
        Ok(())
    }

    /// Finds a socket that has knocked, or else takes in one more. Waits for none.
    fn find_visitor(&mut self) -> Result<()> {
        self.hear_knocks()?;
        if self.visitor.is_none() {
            self.accept()?;
            self.hear_knocks()?;
        }
        Ok(())
    }

    fn hear_knocks(&mut self) -> Result<()> {
        if self.silent.len() > MOST_SILENT {
            self.silent.pop_front();
        }
        for _ in 0..self.silent.len() {
            let Some(socket) = self.silent.pop_front() else {
                break;
            };
            match socket::receive(&socket) {
                Err(Errno::AGAIN) => self.silent.push_back(socket),
                Err(cause) if socket::is_hang_up(cause) => log::info!("{LEFT}"),
                Err(cause) => return Err(cause).context("cannot receive a client's handshake"),
                Ok((packet, _)) if packet.is_empty() => log::info!("{LEFT}"),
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
        Ok(())
    }

    fn make_offer(
        &mut self,
        seat: Seat,
        greet: impl FnOnce(&[u8], Region) -> Vec<u8>,
    ) -> Result<bool> {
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
        match socket::send(&socket, &offer.encode(), &descriptors) {
            Err(cause) if socket::is_hang_up(cause) => {
                log::info!("{LEFT}");
                return Ok(false);
            }
            sent => sent.context("cannot send a client its memory")?,
        }
        let parts = Parts {
            rings,
            ring_slots: self.ring_slots,
            own_bell,
            peer_bell,
            peer_sleeps: sleeps,
        };
        self.channels.seats[seat] = Some(Channel::new(End::Server, socket, parts));
        Ok(true)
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
        self.accept_failed
            .take_if(|since| since.elapsed() >= LONGEST_PAUSE);
        let door = self.accept_failed.is_none().then_some(&self.door);
        let knocked = self.channels.wait(limit, self.silent.iter().chain(door))?;
        if knocked && self.visitor.is_none() {
            self.find_visitor()
                .map_err(|cause| cause.of_kind(Kind::NeverStarted))?;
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
        self.make_offer(seat, greet)
            .map_err(|cause| cause.of_kind(Kind::NeverStarted))
    }

    fn turn_away(&mut self, greeting: &[u8]) {
        if let Some(visitor) = self.visitor.take() {
            // If this fails, the client has left by itself.
            _ = socket::send(&visitor.socket, &Offer::of_nothing(greeting).encode(), &[]);
        }
    }
}
