//! The server's end of `rdma`.

use std::{
    collections::VecDeque,
    net::SocketAddr,
    os::fd::RawFd,
    rc::Rc,
    time::{Duration, Instant},
};

use librpma_sys as sys;
use rustix::event::EventfdFlags;

use super::{
    Connections, address,
    api::{self, Outcome, Owned},
    completions::SharedReceives,
    connection::{self, Connection, Mailboxes},
    failure::Call,
    memory::{Mailbox, Slice},
    peer::Peer,
};
use crate::{
    error::{Context, Kind, Result, failure},
    pacer::LONGEST_PAUSE,
    patience::GoOn,
    protocol::{MAX_ANSWER, MAX_REQUEST, Range, Region},
    transport::{Device, Event, Listener, Queues, Seat, Transport, Work},
    workspace::Memory,
};

/// A client that is turned away keeps its connection until it has the greeting, within these
/// limits.
const TIME_TO_HEAR: Duration = Duration::from_secs(2);
const MOST_TURNED_AWAY: usize = 64;

/// An address of this host, with its device.
pub struct RpmaAddress {
    address: SocketAddr,
    peer: Rc<Peer>,
}

impl RpmaAddress {
    pub fn find(host: &str, port: u16, go_on: GoOn<'_>) -> Result<Self> {
        let (address, peer) = address::for_server(host, port, go_on)?;
        Ok(Self { address, peer })
    }

    pub fn device(&self) -> &Device {
        &self.peer.device
    }
}

/// A client that is not accepted yet.
struct Pending {
    // First, so that the queue pair is gone before the mailboxes.
    request: Owned<sys::rpma_conn_req>,
    mailboxes: Mailboxes,
    hello: Vec<u8>,
}

pub struct RpmaListener {
    // In the order in which they must go: queue pairs before the memory that they use.
    connections: Connections,
    turned_away: VecDeque<(Connection, Instant)>,
    endpoint: Owned<sys::rpma_ep>,
    slices: Vec<Slice>,
    peer: Rc<Peer>,
    address: SocketAddr,
    door: RawFd,
    knocked: bool,
    /// A client that there is no room for keeps the door readable, so it goes unwatched for a while.
    lacked_room: Option<Instant>,
    queues: Queues,
}

impl RpmaListener {
    /// `queues` are each connection's. With more than one slice, their receives are pooled.
    pub fn listen(
        place: RpmaAddress,
        memory: &Rc<Memory>,
        slices: &[Range],
        queues: Queues,
        go_on: GoOn<'_>,
    ) -> Result<Self> {
        let RpmaAddress { address, peer } = place;
        peer.check_queues(queues)?;
        let seats = slices.len();
        let shared = (seats > 1)
            .then(|| SharedReceives::new(&peer, queues.receives * seats as u32))
            .transpose()?;
        try_queues(&peer, address, queues, shared.as_ref())?;
        let slices = slices
            .iter()
            .map(|&slice| Slice::register(&peer, memory, slice, go_on))
            .collect::<Result<_>>()?;

        let (host, port) = (api::host_text(address), api::port_text(address));
        // SAFETY: the strings outlive the call, and the listener keeps the peer.
        let endpoint = unsafe {
            Owned::new(
                format_args!("cannot listen on {address}"),
                sys::rpma_ep_shutdown,
                |endpoint| {
                    sys::rpma_ep_listen(peer.raw.get(), host.as_ptr(), port.as_ptr(), endpoint)
                },
            )
        };
        let endpoint = endpoint.map_err(|failure| match (failure.call, failure.errno) {
            (_, Some(libc::EADDRINUSE)) => failure!(
                EADDRINUSE,
                "port={} is in use on {}; stop the other server, or choose another port",
                address.port(),
                address.ip()
            ),
            (Call::BindAddress, _) if !failure.lacks_descriptors() => failure
                .error
                .advise("check serverip and port; ports below 1024 are root's"),
            _ => failure.error,
        })?;
        // SAFETY: the endpoint is live.
        let door = api::descriptor(|fd| unsafe { sys::rpma_ep_get_fd(endpoint.get(), fd) })?;
        let connections = Connections::new(seats, shared);
        Ok(Self {
            connections,
            turned_away: VecDeque::new(),
            endpoint,
            slices,
            peer,
            address,
            door,
            knocked: false,
            lacked_room: None,
            queues,
        })
    }

    fn next_request(
        &mut self,
        queues: Queues,
        shares_receives: bool,
    ) -> Outcome<Owned<sys::rpma_conn_req>> {
        self.knocked = false;
        let config = connection::configure(
            queues,
            self.connections.shared.as_ref().filter(|_| shares_receives),
        )?;
        // SAFETY: the endpoint and the configuration are live, and the listener outlives the
        // request.
        unsafe {
            Owned::new(
                "cannot take a client's connection",
                sys::rpma_conn_req_delete,
                |request| sys::rpma_ep_next_conn_req(self.endpoint.get(), config.get(), request),
            )
        }
    }

    /// All that a connection needs before it is accepted. `None` if no client is there after all.
    fn prepare(&mut self) -> Result<Option<Pending>> {
        let queues = self.queues;
        let request = match self.next_request(queues, true) {
            Ok(request) => request,
            Err(failure) => {
                return match (failure.call, failure.errno) {
                    // Such as a change of address.
                    (Call::TakeEvent, None | Some(libc::EAGAIN)) => Ok(None),
                    // A request that its client has withdrawn gets the errno of queues that are too large.
                    (Call::CreateQueuePair, Some(libc::EINVAL)) => {
                        let shared = self.connections.shared.as_ref();
                        match try_queues(&self.peer, self.address, queues, shared)? {
                            true => log::warn!("a client gave up while it connected"),
                            false => log::warn!(
                                "a client gave up while it connected, or else: {}",
                                failure.error
                            ),
                        }
                        Ok(None)
                    }
                    _ => Err(failure.error),
                };
            }
        };
        let own_receives = self.connections.shared.is_none();
        let mailboxes = Mailboxes {
            outbox: Mailbox::new(&self.peer, queues.sends, MAX_ANSWER)?,
            inbox: own_receives
                .then(|| Mailbox::new(&self.peer, queues.receives, MAX_REQUEST))
                .transpose()?,
        };
        // SAFETY: the request is live.
        let hello = unsafe {
            connection::private_data(|data| {
                sys::rpma_conn_req_get_private_data(request.get(), data)
            })
        }?;
        Ok(Some(Pending {
            request,
            mailboxes,
            hello,
        }))
    }

    fn try_turn_away(&mut self, greeting: &[u8]) -> Result<()> {
        let queues = Queues {
            sends: 1,
            receives: 1,
        };
        let request = self.next_request(queues, false)?;
        let mailboxes = Mailboxes {
            outbox: Mailbox::new(&self.peer, 1, 1)?,
            inbox: None,
        };
        let connection = Connection::start(request, mailboxes, queues, greeting)?;
        if self.turned_away.len() == MOST_TURNED_AWAY {
            self.turned_away.pop_front();
        }
        self.turned_away.push_back((connection, Instant::now()));
        Ok(())
    }
}

/// librpma takes two descriptors for a connection. Without the first it drops the request and tells
/// the client nothing; without the second it hangs up on a client that may already be writing.
fn check_room() -> Result<()> {
    let spare = || rustix::event::eventfd(0, EventfdFlags::CLOEXEC);
    let both = spare().and_then(|first| Ok((first, spare()?)));
    both.map(drop)
        .context("cannot accept a client")
        .map_err(|cause| cause.of_kind(Kind::NeverStarted))
}

/// Makes one connection's queues and drops them, since a card may refuse sizes that are within the
/// limits that it reports. False if there is no telling, for want of a route to its own address.
fn try_queues(
    peer: &Peer,
    own: SocketAddr,
    queues: Queues,
    shared: Option<&SharedReceives>,
) -> Result<bool> {
    let config = connection::configure(queues, shared)?;
    let what = format!(
        "cannot make a connection's queues on {}, for {} sends and {} receives",
        peer.name(),
        queues.sends,
        queues.receives
    );
    match connection::request(peer, own, &config, what) {
        Ok(_) => Ok(true),
        Err(failure) if failure.call == Call::Resolve && !failure.lacks_descriptors() => {
            log::info!("{}", failure.error);
            Ok(false)
        }
        Err(failure) => Err(failure.error),
    }
}

impl Transport for RpmaListener {
    #[inline]
    fn post(&mut self, seat: Seat, work: Work<'_>, ticket: Option<u64>) -> Result<()> {
        self.connections.seat(seat)?.post(work, ticket)
    }

    #[inline]
    fn poll(&mut self, on_event: impl FnMut(Seat, Event<'_>)) -> Result<usize> {
        self.connections.poll(on_event)
    }

    fn wait(&mut self, limit: Duration) -> Result<()> {
        self.lacked_room
            .take_if(|since| since.elapsed() >= LONGEST_PAUSE);
        let door = self.lacked_room.is_none().then_some(self.door);
        let (mut heard, mut knocked) = (None, false);
        let others = self
            .turned_away
            .iter()
            .map(|(connection, _)| connection.events);
        self.connections
            .wait(limit, others.chain(door), |readable| {
                match readable == self.door {
                    true => knocked = true,
                    false => heard = Some(readable),
                }
            })?;
        self.turned_away.retain(|(connection, since)| {
            Some(connection.events) != heard && since.elapsed() < TIME_TO_HEAR
        });
        if knocked && !self.knocked {
            check_room().inspect_err(|_| self.lacked_room = Some(Instant::now()))?;
            self.knocked = true;
        }
        Ok(())
    }

    fn relax(&self) {
        self.peer.relax();
    }

    fn disconnect(&mut self, seat: Seat) {
        self.connections.disconnect(seat);
    }
}

impl Listener for RpmaListener {
    fn has_visitor(&self) -> bool {
        self.knocked
    }

    fn admit(&mut self, seat: Seat, greet: impl FnOnce(&[u8], Region) -> Vec<u8>) -> Result<bool> {
        let prepared = self
            .prepare()
            .map_err(|cause| cause.of_kind(Kind::NeverStarted))?;
        let Some(Pending {
            request,
            mailboxes,
            hello,
        }) = prepared
        else {
            return Ok(false);
        };
        let greeting = greet(&hello, self.slices[seat].region);
        match Connection::start(request, mailboxes, self.queues, &greeting) {
            Ok(connection) => self.connections.seats[seat] = Some(connection),
            Err(failure) => match (failure.call, failure.errno) {
                (Call::Accept, Some(libc::ENOMEM)) => {
                    return Err(failure.error.of_kind(Kind::NeverStarted));
                }
                (Call::Accept, _) => {
                    log::warn!("a client was lost while it connected: {}", failure.error)
                }
                // The client may have had the greeting.
                _ => return Err(failure.error),
            },
        }
        Ok(self.connections.seats[seat].is_some())
    }

    fn turn_away(&mut self, greeting: &[u8]) {
        if let Err(cause) = self.try_turn_away(greeting) {
            log::warn!("a client was turned away without being told why: {cause}");
        }
    }
}
