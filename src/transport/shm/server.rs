//! The server's end of `shm`.
#![forbid(unsafe_code)]

use std::{
    collections::VecDeque,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    rc::Rc,
    time::{Duration, Instant},
};

use rustix::{event::EventfdFlags, io::Errno};

use super::{
    channel::{self, Channel, End, Parts, rings_size},
    handshake::{ConnectRequest, Offer, ring_slots_for},
    poll_group::{PollGroup, Source},
    socket,
};
use crate::{
    error::{Context, Result},
    polling::LONGEST_PAUSE,
    protocol::{Range, Region},
    transport::{
        Admission, ConnectionId, Device, Event, Listener, Reply, Transport, Welcome, Work,
        note_untold,
    },
    workspace::{self, Mapping, Memory, Sharing},
};

/// So many may be connected and not yet have sent their packet. One more pushes out the oldest.
const MOST_HANDSHAKING: usize = 64;

const LEFT: &str = "a client left during its handshake";

/// A client that waits to be accepted.
struct Request {
    socket: OwnedFd,
    sleeps: bool,
    hello: Vec<u8>,
}

pub struct ShmListener {
    group: PollGroup,
    listener: OwnedFd,
    /// A client that cannot be accepted keeps the listener readable, so it goes unwatched for a while.
    accept_failed: Option<Instant>,
    handshaking: VecDeque<OwnedFd>,
    /// Or why a client's request could not be taken.
    pending: Option<Result<Request>>,
    memory: Option<Rc<Memory>>,
    slices: Vec<Range>,
    sleeps: bool,
}

impl ShmListener {
    /// `memory` must be shared. Without it, every client must be staged. `sleeps` says whether this
    /// end blocks while it has a client.
    pub fn listen(
        port: u16,
        memory: Option<Rc<Memory>>,
        slices: Vec<Range>,
        sleeps: bool,
    ) -> Result<Self> {
        let listener = socket::listen(port)?;
        let mut group = PollGroup::new(slices.len(), sleeps)?;
        group.descriptors.add(&listener, Source::Newcomer)?;
        Ok(Self {
            group,
            listener,
            accept_failed: None,
            handshaking: VecDeque::new(),
            pending: None,
            memory,
            slices,
            sleeps,
        })
    }

    fn accept_socket(&mut self) -> Result<()> {
        match socket::accept(&self.listener) {
            Ok(socket) if socket::is_same_user(&socket)? => {
                self.group.descriptors.add(&socket, Source::Newcomer)?;
                self.handshaking.push_back(socket);
            }
            Ok(_) => log::warn!("turned away another user's process"),
            Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) => {}
            Err(cause) => {
                self.accept_failed = Some(Instant::now());
                self.group.descriptors.remove(&self.listener);
                return Err(cause).context("cannot accept a client");
            }
        }
        if self.handshaking.len() > MOST_HANDSHAKING {
            self.stop_watching(0);
        }
        Ok(())
    }

    fn stop_watching(&mut self, index: usize) -> OwnedFd {
        let socket = self.handshaking.remove(index).expect("it is there");
        self.group.descriptors.remove(&socket);
        socket
    }

    /// Finds a socket whose packet has come, or else takes in one more. Waits for none.
    fn find_request(&mut self) -> Result<Option<Request>> {
        match self.read_requests()? {
            None => self.accept_socket().and_then(|()| self.read_requests()),
            request => Ok(request),
        }
    }

    fn read_requests(&mut self) -> Result<Option<Request>> {
        let mut index = 0;
        while let Some(socket) = self.handshaking.get(index) {
            let received = socket::receive(socket);
            if matches!(received, Err(Errno::AGAIN)) {
                index += 1;
                continue;
            }
            let socket = self.stop_watching(index);
            match received {
                Err(cause) if socket::is_hang_up(cause) => log::info!("{LEFT}"),
                Err(cause) => return Err(cause).context("cannot receive a client's handshake"),
                Ok((packet, _)) if packet.is_empty() => log::info!("{LEFT}"),
                Ok((packet, _)) => match ConnectRequest::decode(&packet) {
                    Some(ConnectRequest { sleeps, hello }) => {
                        let hello = hello.to_vec();
                        return Ok(Some(Request {
                            socket,
                            sleeps,
                            hello,
                        }));
                    }
                    None => log::warn!("turned away a process that sent no shm handshake"),
                },
            }
        }
        Ok(None)
    }

    fn admit(&mut self, id: ConnectionId, greet: impl FnOnce(&[u8]) -> Reply) -> Result<Admission> {
        let Some(request) = self.pending.take().transpose()? else {
            return Ok(Admission::Gone);
        };
        match greet(&request.hello) {
            Reply::Welcome(welcome) => self.make_offer(id, request, &welcome),
            Reply::Refusal(greeting) => {
                turn_away(&request.socket, &greeting);
                Ok(Admission::Gone)
            }
        }
    }

    fn make_offer(
        &mut self,
        id: ConnectionId,
        request: Request,
        Welcome {
            slice,
            greeting,
            queues,
        }: &Welcome,
    ) -> Result<Admission> {
        let (size, memory) = (greeting.region.length, self.memory.clone());
        let staging = (greeting
            .staging
            .map(|_| workspace::staging(size, Sharing::Shared)))
        .transpose()?;
        // The answers of the staged path share their ring with the deliveries.
        let (file, offset, ring_slots) = match &staging {
            Some((_, file)) => (
                file.as_ref(),
                0,
                ring_slots_for(2 * u32::from(greeting.slots)),
            ),
            None => (
                memory.as_ref().and_then(|it| it.file.as_ref()),
                self.slices[*slice].offset,
                ring_slots_for(queues.receives),
            ),
        };
        let file = file.expect("what an shm client writes to is shared");
        let (rings, rings_file) =
            Mapping::sealed(rings_size(ring_slots)).context("cannot make the shm rings")?;
        rings.fault_in(rings.whole(), &|| Ok(()))?;
        let doorbell = || {
            rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
                .context("cannot make an eventfd")
        };
        let parts = Parts {
            rings: rings.into(),
            ring_slots,
            own_doorbell: doorbell()?,
            peer_doorbell: doorbell()?,
            peer_sleeps: request.sleeps,
        };
        self.group
            .add(id, Channel::new(End::Server, request.socket, parts))?;

        let channel = self.group.channel(id).expect("it was added");
        let offer = Offer {
            sleeps: self.sleeps,
            ring_slots,
            slice: Range::new(file.offset + offset, size),
            alignment: file.alignment as u32,
            greeting: &greeting.encode(),
        };
        let descriptors = [
            rings_file.as_fd(),
            file.descriptor.as_fd(),
            channel.peer_doorbell().as_fd(),
            channel.doorbell().as_fd(),
        ];
        let sent = socket::send(&channel.socket, &offer.encode(), &descriptors);
        match sent.inspect_err(|_| self.group.remove(id)) {
            Err(cause) if socket::is_hang_up(cause) => {
                log::info!("{LEFT}");
                Ok(Admission::Gone)
            }
            sent => sent
                .context("cannot send a client its memory")
                .map(|()| Admission::Connected(staging.map(|(memory, _)| memory))),
        }
    }
}

impl Transport for ShmListener {
    fn post(&mut self, id: ConnectionId, work: Work<'_>, ticket: Option<u64>) -> Result<()> {
        self.group.post(id, work, ticket)
    }

    fn poll(&mut self, on_event: impl FnMut(ConnectionId, Event<'_>)) -> Result<usize> {
        Ok(self.group.poll(on_event))
    }

    fn disconnect(&mut self, id: ConnectionId) {
        self.group.remove(id);
    }
}

impl Listener for ShmListener {
    fn device(&self) -> Device {
        channel::device()
    }

    fn wait(&mut self, sleep: Duration) -> Result<()> {
        if self
            .accept_failed
            .take_if(|since| since.elapsed() >= LONGEST_PAUSE)
            .is_some()
        {
            self.group
                .descriptors
                .add(&self.listener, Source::Newcomer)?;
        }
        if self.group.wait(sleep)? && self.pending.is_none() {
            self.pending = self.find_request().transpose();
        }
        Ok(())
    }

    fn watch(&mut self, descriptor: BorrowedFd<'_>) -> Result<()> {
        self.group.descriptors.add(&descriptor, Source::Storage)
    }

    /// The client carries the writes out itself.
    fn aim(&mut self, _: ConnectionId, _: Region) -> Result<()> {
        Ok(())
    }

    fn expect_long_steps(&mut self) {
        self.group.look_further();
    }

    fn has_request(&self) -> bool {
        self.pending.is_some()
    }

    fn accept(
        &mut self,
        id: ConnectionId,
        greet: impl FnOnce(&[u8]) -> Reply,
    ) -> Result<Admission> {
        Ok(self.admit(id, greet).unwrap_or_else(Admission::Obstructed))
    }

    fn reject(&mut self, greet: impl FnOnce(&[u8]) -> Vec<u8>) {
        match self.pending.take() {
            Some(Ok(Request { socket, hello, .. })) => turn_away(&socket, &greet(&hello)),
            Some(Err(cause)) => note_untold(cause),
            None => {}
        }
    }
}

fn turn_away(socket: &OwnedFd, greeting: &[u8]) {
    // If this fails, the client has left by itself.
    _ = socket::send(socket, &Offer::of_nothing(greeting).encode(), &[]);
}
