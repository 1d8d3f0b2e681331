//! The server's end of `rdma`.

use std::{
    collections::VecDeque,
    net::SocketAddr,
    os::fd::RawFd,
    rc::Rc,
    time::{Duration, Instant},
};

use librpma_sys as sys;

use super::{
    Connections, address,
    api::{self, Owned},
    completions::SharedReceives,
    connection::{self, Connection, Mailboxes},
    memory::{Mailbox, Slice},
    peer::Peer,
};
use crate::{
    error::{Result, failure},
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

pub struct RpmaListener {
    // In the order in which they must go: queue pairs before the memory that they use.
    connections: Connections,
    turned_away: VecDeque<(Connection, Instant)>,
    endpoint: Owned<sys::rpma_ep>,
    slices: Vec<Slice>,
    peer: Rc<Peer>,
    door: RawFd,
    knocked: bool,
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
        let slices = slices
            .iter()
            .map(|&slice| Slice::register(&peer, memory, slice, go_on))
            .collect::<Result<_>>()?;

        let (host, port) = (address::host_text(address), address::port_text(address));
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
        let endpoint = endpoint.map_err(|error| match api::mentions(&error, libc::EADDRINUSE) {
            true => failure!(
                EADDRINUSE,
                "port={} is in use on {}; stop the other server, or choose another port",
                address.port(),
                address.ip()
            ),
            false => error.advise("check serverip and port; ports below 1024 are root's"),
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
            door,
            knocked: false,
            queues,
        })
    }

    fn next_request(
        &mut self,
        queues: Queues,
        shares_receives: bool,
    ) -> Result<Owned<sys::rpma_conn_req>> {
        self.knocked = false;
        let config = connection::configure(
            queues,
            self.connections.shared.as_ref().filter(|_| shares_receives),
        )?;
        // SAFETY: the endpoint and the configuration are live, and the listener outlives the
        // request.
        let request = unsafe {
            Owned::new(
                "cannot take a client's connection",
                sys::rpma_conn_req_delete,
                |request| sys::rpma_ep_next_conn_req(self.endpoint.get(), config.get(), request),
            )
        };
        request.map_err(connection::blame_queue_sizes)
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
        let mut heard = None;
        let others = self
            .turned_away
            .iter()
            .map(|(connection, _)| connection.events);
        self.connections
            .wait(limit, others.chain([self.door]), |readable| {
                match readable == self.door {
                    true => self.knocked = true,
                    false => heard = Some(readable),
                }
            })?;
        self.turned_away.retain(|(connection, since)| {
            Some(connection.events) != heard && since.elapsed() < TIME_TO_HEAR
        });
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
        let queues = self.queues;
        let request = match self.next_request(queues, true) {
            // A request that its client has withdrawn gets the same errno as queues that are too large.
            Err(cause)
                if cause.message.contains("rdma_create_qp")
                    && api::mentions(&cause, libc::EINVAL) =>
            {
                log::warn!("a client gave up while it connected, or else: {cause}");
                return Ok(false);
            }
            // librpma's word for an event that is no client, such as a change of address.
            Err(cause) if cause.errno == libc::EINVAL => return Ok(false),
            request => request?,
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
        match Connection::start(
            request,
            mailboxes,
            queues,
            &greet(&hello, self.slices[seat].region),
        ) {
            Ok(connection) => self.connections.seats[seat] = Some(connection),
            Err(cause) => log::warn!("a client was lost while it connected: {cause}"),
        }
        Ok(self.connections.seats[seat].is_some())
    }

    fn turn_away(&mut self, greeting: &[u8]) {
        if let Err(cause) = self.try_turn_away(greeting) {
            log::warn!("a client was turned away without being told why: {cause}");
        }
    }
}
