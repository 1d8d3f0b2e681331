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
    channel::{Channel, End, Parts, rings_size},
    channels::{self, Channels},
    handshake::{ConnectRequest, Offer, ring_slots_for},
    socket,
};
use crate::{
    error::{Context, Kind, Result},
    polling::LONGEST_PAUSE,
    protocol::{Range, Region},
    transport::{
        ConnectionId, Device, Event, Listener, Queues, Reply, Transport, Work,
        poll_set::{PollSet, Waitable},
    },
    workspace::{Mapping, Memory},
};

/// So many may be connected and not yet have sent their packet. One more pushes out the oldest.
const MOST_HANDSHAKING: usize = 64;

const LEFT: &str = "a client left during its handshake";

pub struct ShmListener {
    channels: Channels,
    listener: OwnedFd,
    /// A client that cannot be accepted keeps the listener readable, so it goes unwatched for a while.
    accept_failed: Option<Instant>,
    handshaking: VecDeque<OwnedFd>,
    /// A client that waits to be accepted: its socket, whether it sleeps, and its hello.
    pending: Option<(OwnedFd, bool, Vec<u8>)>,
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
            listener: socket::listen(port)?,
            accept_failed: None,
            handshaking: VecDeque::new(),
            pending: None,
            memory,
            slices,
            ring_slots: ring_slots_for(queues.receives),
            sleeps,
        })
    }

    fn accept_socket(&mut self) -> Result<()> {
        match socket::accept(&self.listener) {
            Ok(socket) if socket::is_same_user(&socket)? => self.handshaking.push_back(socket),
            Ok(_) => log::warn!("turned away another user's process"),
            Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) => {}
            Err(cause) => {
                self.accept_failed = Some(Instant::now());
                return Err(cause).context("cannot accept a client");
            }
        }
        Ok(())
    }

    /// Finds a socket whose packet has come, or else takes in one more. Waits for none.
    fn find_request(&mut self) -> Result<()> {
        self.read_requests()?;
        if self.pending.is_none() {
            self.accept_socket()?;
            self.read_requests()?;
        }
        Ok(())
    }

    fn read_requests(&mut self) -> Result<()> {
        if self.handshaking.len() > MOST_HANDSHAKING {
            self.handshaking.pop_front();
        }
        for _ in 0..self.handshaking.len() {
            let Some(socket) = self.handshaking.pop_front() else {
                break;
            };
            match socket::receive(&socket) {
                Err(Errno::AGAIN) => self.handshaking.push_back(socket),
                Err(cause) if socket::is_hang_up(cause) => log::info!("{LEFT}"),
                Err(cause) => return Err(cause).context("cannot receive a client's handshake"),
                Ok((packet, _)) if packet.is_empty() => log::info!("{LEFT}"),
                Ok((packet, _)) => match ConnectRequest::decode(&packet) {
                    Some(ConnectRequest { sleeps, hello }) => {
                        self.pending = Some((socket, sleeps, hello.to_vec()));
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
        id: ConnectionId,
        greet: impl FnOnce(&[u8], Region) -> Reply,
    ) -> Result<bool> {
        let Some((socket, sleeps, hello)) = self.pending.take() else {
            return Ok(false);
        };
        let Range { offset, length } = self.slices[id];
        let region = Region {
            length,
            ..Region::default()
        };
        let greeting = match greet(&hello, region) {
            Reply::Welcome(greeting) => greeting,
            Reply::Refusal(greeting) => {
                turn_away(&socket, &greeting);
                return Ok(false);
            }
        };
        let file = self.memory.file.as_ref();
        let workspace = file.expect("an shm workspace is shared");
        let (rings, rings_file) =
            Mapping::sealed(rings_size(self.ring_slots)).context("cannot make the shm rings")?;
        rings.fault_in(rings.whole(), &|| Ok(()))?;
        let doorbell = || {
            rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
                .context("cannot make an eventfd")
        };
        let (own_doorbell, peer_doorbell) = (doorbell()?, doorbell()?);

        let offer = Offer {
            sleeps: self.sleeps,
            ring_slots: self.ring_slots,
            slice: Range::new(workspace.offset + offset, length),
            alignment: workspace.alignment as u32,
            greeting: &greeting,
        };
        let descriptors = [
            rings_file.as_fd(),
            workspace.descriptor.as_fd(),
            peer_doorbell.as_fd(),
            own_doorbell.as_fd(),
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
            own_doorbell,
            peer_doorbell,
            peer_sleeps: sleeps,
        };
        self.channels.by_id[id] = Some(Channel::new(End::Server, socket, parts));
        Ok(true)
    }
}

impl Waitable for ShmListener {
    fn arm(&mut self, set: &mut PollSet, sleep: Duration) -> bool {
        self.accept_failed
            .take_if(|since| since.elapsed() >= LONGEST_PAUSE);
        let listener = self.accept_failed.is_none().then_some(&self.listener);
        self.handshaking
            .iter()
            .chain(listener)
            .for_each(|it| set.add(it));
        self.channels.arm(set, sleep)
    }

    fn take_events(&mut self, set: &PollSet, sleep: Duration) -> Result<()> {
        self.channels.take_events(set, sleep);
        let is_readable = |socket| set.is_readable(socket);
        let has_news = is_readable(&self.listener) || self.handshaking.iter().any(is_readable);
        if has_news && self.pending.is_none() {
            self.find_request()
                .map_err(|cause| cause.of_kind(Kind::NeverStarted))?;
        }
        Ok(())
    }
}

impl Transport for ShmListener {
    #[inline]
    fn post(&mut self, id: ConnectionId, work: Work<'_>, ticket: Option<u64>) -> Result<()> {
        self.channels.post(id, work, ticket)
    }

    #[inline]
    fn poll(&mut self, on_event: impl FnMut(ConnectionId, Event<'_>)) -> Result<usize> {
        Ok(self.channels.poll(on_event))
    }

    fn disconnect(&mut self, id: ConnectionId) {
        self.channels.by_id[id] = None;
    }
}

impl Listener for ShmListener {
    fn device(&self) -> Device {
        channels::device()
    }

    fn has_request(&self) -> bool {
        self.pending.is_some()
    }

    fn accept(
        &mut self,
        id: ConnectionId,
        greet: impl FnOnce(&[u8], Region) -> Reply,
    ) -> Result<bool> {
        self.make_offer(id, greet)
            .map_err(|cause| cause.of_kind(Kind::NeverStarted))
    }

    fn reject(&mut self, greet: impl FnOnce(&[u8]) -> Vec<u8>) {
        if let Some((socket, _, hello)) = self.pending.take() {
            turn_away(&socket, &greet(&hello));
        }
    }
}

fn turn_away(socket: &OwnedFd, greeting: &[u8]) {
    // If this fails, the client has left by itself.
    _ = socket::send(socket, &Offer::of_nothing(greeting).encode(), &[]);
}
