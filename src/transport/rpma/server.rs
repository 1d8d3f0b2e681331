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
    address,
    api::{self, Outcome, Owned},
    completions::SharedReceives,
    connection::{self, Connection, MessagePools},
    connections::Connections,
    failure::{Call, Failure},
    memory::{MessagePool, Slice},
    peer::Peer,
};
use crate::{
    error::{CancelCheck, Context, Error, Kind, Result, failure},
    polling::LONGEST_PAUSE,
    protocol::{MAX_ANSWER, MAX_REQUEST, Range, Region},
    transport::{
        ConnectionId, Device, Event, Listener, Queues, Transport, Work,
        poll_set::{PollSet, Waitable},
    },
    workspace::Memory,
};

/// A client that is turned away keeps its connection until it has the greeting, within these
/// limits.
const REJECTION_LINGER: Duration = Duration::from_secs(2);
const MOST_REJECTED: usize = 64;

/// An address of this host, with its device.
pub struct RpmaAddress {
    address: SocketAddr,
    peer: Rc<Peer>,
}

impl RpmaAddress {
    pub fn find(host: &str, port: u16, check_cancel: CancelCheck<'_>) -> Result<Self> {
        let (address, peer) = address::for_server(host, port, check_cancel)?;
        Ok(Self { address, peer })
    }

    pub fn device(&self) -> &Device {
        &self.peer.device
    }
}

/// A client that is not accepted yet.
struct Pending {
    // First, so that the queue pair is gone before the pools.
    request: Owned<sys::rpma_conn_req>,
    pools: MessagePools,
    hello: Vec<u8>,
}

pub struct RpmaListener {
    // In the order in which they must go: queue pairs before the memory that they use.
    connections: Connections,
    rejected: VecDeque<(Connection, Instant)>,
    endpoint: Owned<sys::rpma_ep>,
    slices: Vec<Slice>,
    peer: Rc<Peer>,
    address: SocketAddr,
    endpoint_fd: RawFd,
    has_request: bool,
    /// A client that there is no room for keeps the endpoint readable, so it goes unwatched for a while.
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
        check_cancel: CancelCheck<'_>,
    ) -> Result<Self> {
        let RpmaAddress { address, peer } = place;
        peer.check_queues(queues)?;
        let count = slices.len();
        let shared = (count > 1)
            .then(|| SharedReceives::new(&peer, queues.receives * count as u32))
            .transpose()?;
        try_queues(&peer, address, queues, shared.as_ref())?;
        let slices = slices
            .iter()
            .map(|&slice| Slice::register(&peer, memory, slice, check_cancel))
            .collect::<Result<_>>()?;

        let (host, port) = (api::host_text(address), api::port_text(address));
        let what = format!("cannot listen on {address}");
        // SAFETY: the strings outlive the call, and the listener keeps the peer.
        let endpoint = unsafe {
            Owned::new(what, sys::rpma_ep_shutdown, |endpoint| {
                sys::rpma_ep_listen(peer.raw.get(), host.as_ptr(), port.as_ptr(), endpoint)
            })
        };
        let endpoint = endpoint.map_err(|failure| match (failure.call, failure.errno) {
            (_, Some(libc::EADDRINUSE)) => failure!(
                Kind::PortInUse,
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
        let endpoint_fd = api::descriptor(|fd| unsafe { sys::rpma_ep_get_fd(endpoint.get(), fd) })?;
        let connections = Connections::new(count, shared);
        Ok(Self {
            connections,
            rejected: VecDeque::new(),
            endpoint,
            slices,
            peer,
            address,
            endpoint_fd,
            has_request: false,
            lacked_room: None,
            queues,
        })
    }

    fn next_request(
        &mut self,
        queues: Queues,
        shares_receives: bool,
    ) -> Outcome<Owned<sys::rpma_conn_req>> {
        self.has_request = false;
        let shared = self.connections.shared.as_ref();
        let config = connection::configure(queues, shared.filter(|_| shares_receives))?;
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
            Err(failure) => return self.excuse(failure).map(|()| None),
        };
        let own_receives = self.connections.shared.is_none();
        let pools = MessagePools {
            send_pool: MessagePool::new(&self.peer, queues.sends, MAX_ANSWER)?,
            receive_pool: own_receives
                .then(|| MessagePool::new(&self.peer, queues.receives, MAX_REQUEST))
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
            pools,
            hello,
        }))
    }

    /// Passes over a failure to take a request that only means that no client is there.
    fn excuse(&self, Failure { call, errno, error }: Failure) -> Result<()> {
        let shared = self.connections.shared.as_ref();
        match (call, errno) {
            // The event was of another sort, such as a change of address.
            (Call::TakeEvent, None | Some(libc::EAGAIN)) => {}
            // A request that its client has withdrawn gets the errno of queues that are too large.
            (Call::CreateQueuePair, Some(libc::EINVAL)) => {
                match try_queues(&self.peer, self.address, self.queues, shared)? {
                    true => log::warn!("a client gave up while it connected"),
                    false => log::warn!("a client gave up while it connected, or else: {error}"),
                }
            }
            _ => return Err(error),
        }
        Ok(())
    }

    fn try_reject(&mut self, greeting: &[u8]) -> Result<()> {
        let queues = Queues {
            sends: 1,
            receives: 1,
        };
        let request = self.next_request(queues, false)?;
        let pools = MessagePools {
            send_pool: MessagePool::new(&self.peer, 1, 1)?,
            receive_pool: None,
        };
        let connection = Connection::start(request, pools, queues, greeting)?;
        if self.rejected.len() == MOST_REJECTED {
            self.rejected.pop_front();
        }
        self.rejected.push_back((connection, Instant::now()));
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
/// limits that it reports. False if there is no telling: the route to its own address is missing, or
/// leads through another device, which then refuses the smallest queues too.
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
    let Err(failure) = connection::request(peer, own, &config, &what) else {
        return Ok(true);
    };
    let blames_the_route = match (failure.call, failure.errno) {
        (Call::Resolve, _) => !failure.lacks_descriptors(),
        (Call::CreateQueuePair, Some(libc::EINVAL)) => {
            let (sends, receives) = (1, 1);
            let smallest = connection::configure(Queues { sends, receives }, None)?;
            connection::request(peer, own, &smallest, &what).is_err()
        }
        _ => false,
    };
    if !blames_the_route {
        return Err(failure.error);
    }
    log::info!("{}", failure.error);
    Ok(false)
}

impl Waitable for RpmaListener {
    fn arm(&mut self, set: &mut PollSet, sleep: Duration) -> bool {
        self.lacked_room
            .take_if(|since| since.elapsed() >= LONGEST_PAUSE);
        let endpoint_fd = self.lacked_room.is_none().then_some(self.endpoint_fd);
        let rejected = self.rejected.iter().map(|(it, _)| it.events);
        rejected.chain(endpoint_fd).for_each(|it| set.add(&it));
        self.connections.arm(set, sleep)
    }

    fn take_events(&mut self, set: &PollSet, _: Duration) -> Result<()> {
        self.connections.take_events(set)?;
        self.rejected.retain(|(connection, since)| {
            !set.is_readable(&connection.events) && since.elapsed() < REJECTION_LINGER
        });
        if set.is_readable(&self.endpoint_fd) && !self.has_request {
            check_room().inspect_err(|_| self.lacked_room = Some(Instant::now()))?;
            self.has_request = true;
        }
        Ok(())
    }

    fn relax(&self) {
        self.peer.relax();
    }
}

impl Transport for RpmaListener {
    #[inline]
    fn post(&mut self, id: ConnectionId, work: Work<'_>, ticket: Option<u64>) -> Result<()> {
        self.connections.get(id)?.post(work, ticket)
    }

    #[inline]
    fn poll(&mut self, on_event: impl FnMut(ConnectionId, Event<'_>)) -> Result<usize> {
        self.connections.poll(on_event)
    }

    fn disconnect(&mut self, id: ConnectionId) {
        self.connections.disconnect(id);
    }
}

impl Listener for RpmaListener {
    fn has_request(&self) -> bool {
        self.has_request
    }

    fn accept(
        &mut self,
        id: ConnectionId,
        greet: impl FnOnce(&[u8], Region) -> Vec<u8>,
    ) -> Result<bool> {
        let never_started = |cause: Error| cause.of_kind(Kind::NeverStarted);
        let Some(pending) = self.prepare().map_err(never_started)? else {
            return Ok(false);
        };
        let greeting = greet(&pending.hello, self.slices[id].region);
        match Connection::start(pending.request, pending.pools, self.queues, &greeting) {
            Ok(connection) => self.connections.by_id[id] = Some(connection),
            Err(failure) => match (failure.call, failure.errno) {
                (Call::Accept, Some(libc::ENOMEM)) => {
                    return Err(never_started(failure.error));
                }
                (Call::Accept, _) => {
                    log::warn!("a client was lost while it connected: {}", failure.error)
                }
                // The client may have had the greeting.
                _ => return Err(failure.error),
            },
        }
        Ok(self.connections.by_id[id].is_some())
    }

    fn reject(&mut self, greeting: &[u8]) {
        if let Err(cause) = self.try_reject(greeting) {
            log::warn!("a client was turned away without being told why: {cause}");
        }
    }
}
