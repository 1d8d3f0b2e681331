//! The server's end of `rdma`.

use std::{
    collections::VecDeque,
    net::SocketAddr,
    os::fd::{BorrowedFd, RawFd},
    rc::Rc,
    time::{Duration, Instant},
};

use rustix::event::EventfdFlags;

use super::{
    address,
    backend::{Access, Backend, ConnectionEvent, QueuePair, Registration, Shape},
    connection::Connection,
    failure::{Call, Failure, Outcome},
    memory::{self, Domain, Registered, Slice},
    mtu,
    poll_group::{PollGroup, Source},
    tuning::Tuning,
};
use crate::{
    error::{CancelCheck, Context, Result, failure},
    polling::LONGEST_PAUSE,
    protocol::{MAX_ANSWER, MAX_REQUEST, Range, Region},
    transport::{
        Admission, ConnectionId, Device, Event, Listener, Queues, Refused, Reply, Transport,
        Welcome, Work, note_untold,
    },
    workspace::{self, Memory, Sharing},
};

/// A client that is turned away keeps its connection until it has the greeting, within these
/// limits.
const REJECTION_LINGER: Duration = Duration::from_secs(2);
const MOST_REJECTED: usize = 64;

const SMALLEST_QUEUES: Queues = Queues {
    sends: 1,
    receives: 1,
};
const CANNOT_TAKE: &str = "cannot take a client's connection";

/// An address of this host, with its device.
pub struct RdmaAddress<B> {
    address: SocketAddr,
    domain: Rc<Domain<B>>,
}

impl<B: Backend> RdmaAddress<B> {
    pub fn find(
        host: &str,
        port: u16,
        tuning: Tuning,
        check_cancel: CancelCheck<'_>,
    ) -> Result<Self> {
        let (address, card) = address::for_server(host, port, check_cancel)?;
        let domain = Domain::open(card, tuning)?;
        Ok(Self { address, domain })
    }

    pub fn device(&self) -> Device {
        self.domain.device(true)
    }

    /// Why its card cannot use a workspace on fsdax, if it cannot.
    pub fn obstacle_to_paging(&self) -> Option<String> {
        memory::obstacle_to_paging(&self.domain.card)
    }

    /// Makes one connection's queues and drops them, since a card may refuse sizes that are within
    /// the limits that it reports. Returns the inline size that it has granted, or `None` if there
    /// is no telling: the route to its own address is missing, or leads through another device,
    /// which then refuses the smallest queues too.
    fn try_queues(&self, shape: &Shape<'_, B>) -> Result<Option<u32>> {
        let Self { address, domain } = self;
        let what = format!(
            "cannot make a connection's queues on {}, for {} sends and {} receives",
            domain.card.name(),
            shape.queues.sends,
            shape.queues.receives
        );
        let make = |shape| {
            domain
                .backend
                .resolve(*address, *address, shape, &|| Ok(()))
        };
        let failure = match make(shape) {
            Ok(queue_pair) => return Ok(Some(queue_pair.inline_size())),
            Err(failure) => failure,
        };
        let smallest = Shape::plain(SMALLEST_QUEUES);
        let blames_the_route = match (failure.call, failure.errno) {
            (Call::Resolve, _) => !failure.lacks_descriptors(),
            (Call::CreateQueuePair, Some(libc::EINVAL)) => make(&smallest).is_err(),
            _ => false,
        };
        if !blames_the_route {
            return Err(failure.during(what));
        }
        log::info!("{}", failure.during(what));
        Ok(None)
    }

    fn listen(&self) -> Result<(B::Endpoint, RawFd)> {
        let (address, endpoint) = (self.address, self.domain.backend.listen(self.address));
        let what = format!("cannot listen on {address}");
        endpoint.map_err(|failure| match (failure.call, failure.errno) {
            (_, Some(libc::EADDRINUSE)) => failure!(
                Kind::PortInUse,
                "port={} is in use on {}; stop the other server, or choose another port",
                address.port(),
                address.ip()
            ),
            (Call::BindAddress, _) if !failure.lacks_descriptors() => failure
                .during(what)
                .advise("check serverip and port; ports below 1024 are root's"),
            _ => failure.during(what),
        })
    }
}

pub struct RdmaListener<B: Backend> {
    // In the order in which they must go: queue pairs before the memory that they use.
    rejected: VecDeque<(Connection<B>, Instant)>,
    group: PollGroup<B>,
    endpoint: B::Endpoint,
    /// None at all if every client is staged.
    slices: Vec<Slice<B>>,
    place: RdmaAddress<B>,
    device: Device,
    endpoint_fd: RawFd,
    has_request: bool,
    /// A client that there is no room for keeps the endpoint readable, so it goes unwatched for a while.
    lacked_room: Option<Instant>,
    /// The last that was warned of.
    excess: Option<mtu::Excess>,
}

impl<B: Backend> RdmaListener<B> {
    /// `queues` are the largest that a connection has. With more than one slice, their receives are pooled, if
    /// the card can do that. Without `memory`, every client must be staged.
    pub fn listen(
        place: RdmaAddress<B>,
        memory: Option<&Rc<Memory>>,
        slices: &[Range],
        queues: Queues,
        check_cancel: CancelCheck<'_>,
    ) -> Result<Self> {
        let (domain, count) = (&place.domain, slices.len());
        domain.card.check_queues(queues)?;
        let mut group = PollGroup::new(domain, count, queues)?;
        group.make_room(domain, 0)?;
        let inline_size = place.try_queues(&group.shape(0))?;
        let register = |memory| {
            slices
                .iter()
                .map(move |&slice| Slice::register(domain, memory, slice, check_cancel))
        };
        let slices: Vec<_> = memory
            .into_iter()
            .flat_map(register)
            .collect::<Result<_>>()?;
        let device = Device {
            inline_size,
            reads_in_flight: domain.card.limits.max_qp_rd_atom.try_into().ok(),
            has_flush: memory.is_some()
                && slices
                    .iter()
                    .all(|slice| slice.registered.registration.takes_flush()),
            ..place.device()
        };
        let (endpoint, endpoint_fd) = place.listen()?;
        group.descriptors.add(&endpoint_fd, Source::Endpoint)?;
        domain.tuning.warn_of_idle_options(&domain.card, &device);
        Ok(Self {
            group,
            rejected: VecDeque::new(),
            endpoint,
            slices,
            place,
            device,
            endpoint_fd,
            has_request: false,
            lacked_room: None,
            excess: None,
        })
    }

    /// A queue pair that is ready to accept the request, and its hello. `None` if no client is
    /// there after all.
    fn take_request(
        &mut self,
        id: Option<ConnectionId>,
    ) -> Result<Option<(B::QueuePair, Vec<u8>)>> {
        self.has_request = false;
        let make_room = |()| id.map_or(Ok(()), |id| self.group.make_room(&self.place.domain, id));
        check_room().and_then(make_room).inspect_err(|_| {
            self.lacked_room = Some(Instant::now());
            self.group.descriptors.remove(&self.endpoint_fd);
        })?;
        let shape = id.map_or(Shape::plain(SMALLEST_QUEUES), |id| self.group.shape(id));
        let queue_pair = match self
            .place
            .domain
            .backend
            .take_request(&self.endpoint, &shape)
        {
            Ok(queue_pair) => queue_pair,
            Err(failure) => return self.ignore_if_no_client(failure, &shape).map(|()| None),
        };
        let hello = queue_pair
            .peer_data()
            .map_err(|failure| failure.during(CANNOT_TAKE))?;
        Ok(Some((queue_pair, hello)))
    }

    /// A connection that only has to be started, and its greeting.
    fn prepare(
        &mut self,
        id: ConnectionId,
        greet: impl FnOnce(&[u8]) -> Reply,
    ) -> Result<Option<(Connection<B>, Vec<u8>)>> {
        let Some((queue_pair, hello)) = self.take_request(Some(id))? else {
            return Ok(None);
        };
        match greet(&hello) {
            Reply::Welcome(Welcome {
                slice,
                mut greeting,
                queues,
            }) => {
                let (domain, shape) = (&self.place.domain, self.group.shape(id));
                let receive_size = shape.shared_receives.is_none().then_some(MAX_REQUEST);
                let mut connection =
                    Connection::new(domain, queue_pair, queues, MAX_ANSWER, receive_size)?;
                if greeting.staging.is_some() {
                    let (memory, _) = workspace::staging(greeting.region.length, Sharing::Private)?;
                    let what = "staging memory (staging_size)";
                    let staging = Registered::buffers(domain, memory, Access::Exposed, what)?;
                    greeting.region = connection.staging.insert(staging).region()?;
                } else {
                    greeting.region = self.slices[slice].region;
                }
                Ok(Some((connection, greeting.encode())))
            }
            Reply::Refusal(greeting) => {
                self.turn_away(queue_pair, &greeting)
                    .unwrap_or_else(note_untold);
                Ok(None)
            }
        }
    }

    /// Passes over a failure to take a request that only means that no client is there.
    fn ignore_if_no_client(&self, failure: Failure, shape: &Shape<'_, B>) -> Result<()> {
        if is_no_request(&failure) {
            return Ok(());
        }
        let (cause, error) = ((failure.call, failure.errno), failure.during(CANNOT_TAKE));
        match cause {
            // A request that its client has withdrawn gets the errno of queues that are too large.
            (Call::CreateQueuePair, Some(libc::EINVAL)) => match self.place.try_queues(shape)? {
                Some(_) => log::warn!("a client gave up while it connected"),
                None => log::warn!("a client gave up while it connected, or else: {error}"),
            },
            _ => return Err(error),
        }
        Ok(())
    }

    fn turn_away(&mut self, queue_pair: B::QueuePair, greeting: &[u8]) -> Result<()> {
        let mut connection =
            Connection::new(&self.place.domain, queue_pair, SMALLEST_QUEUES, 1, None)?;
        let started = self.start(&mut connection, greeting);
        started.map_err(|failure| failure.during(CANNOT_TAKE))?;
        if self.rejected.len() == MOST_REJECTED {
            let (oldest, _) = self.rejected.pop_front().expect("there are some");
            self.group.close(oldest);
        }
        let events = connection.events();
        self.rejected.push_back((connection, Instant::now()));
        self.group
            .descriptors
            .add(&events, Source::Rejected(events))
    }

    /// Accepts the request. A client that does not read the MTU in the greeting, or never gets the
    /// greeting, would otherwise fail with nothing said.
    fn start(&mut self, connection: &mut Connection<B>, greeting: &[u8]) -> Outcome<()> {
        let queue_pair = &mut connection.queue.raw;
        let Some(excess) = mtu::Excess::of(queue_pair.path_mtu(), self.device.mtu) else {
            return queue_pair.start(greeting);
        };
        if self.excess.replace(excess) != Some(excess) {
            log::warn!("a client's larger packets cannot arrive: {excess}");
        }
        let started = queue_pair.start(greeting);
        started.inspect_err(|_| queue_pair.reject(&excess.encode()))
    }

    /// Closes the connections of those that have had their greeting, or time enough for it.
    fn close_rejected(&mut self, readable: &[RawFd]) {
        for index in (0..self.rejected.len()).rev() {
            let (connection, since) = &mut self.rejected[index];
            let has_heard = readable.contains(&connection.events())
                && !matches!(connection.next_event(), Ok(ConnectionEvent::AddressChanged));
            if has_heard || since.elapsed() >= REJECTION_LINGER {
                let (connection, _) = self.rejected.remove(index).expect("it is there");
                self.group.close(connection);
            }
        }
    }
}

fn is_no_request(failure: &Failure) -> bool {
    matches!(
        (failure.call, failure.errno),
        (Call::PassEvent, _) | (Call::TakeEvent, Some(libc::EAGAIN))
    )
}

/// A connection takes two descriptors. Without them a request would be dropped, and librpma may
/// even hang up on a client that is writing already.
fn check_room() -> Result<()> {
    let spare = || rustix::event::eventfd(0, EventfdFlags::CLOEXEC);
    let both = spare().and_then(|first| Ok((first, spare()?)));
    both.map(drop).context("cannot accept a client")
}

impl<B: Backend> Transport for RdmaListener<B> {
    fn post(&mut self, id: ConnectionId, work: Work<'_>, ticket: Option<u64>) -> Result<()> {
        self.group.post(id, work, ticket)
    }

    fn submit(&mut self, id: ConnectionId) -> std::result::Result<(), Refused> {
        self.group.submit(id)
    }

    fn poll(&mut self, on_event: impl FnMut(ConnectionId, Event<'_>)) -> Result<usize> {
        self.group.poll(on_event)
    }

    fn disconnect(&mut self, id: ConnectionId) {
        self.group.disconnect(id);
    }
}

impl<B: Backend> Listener for RdmaListener<B> {
    fn device(&self) -> Device {
        self.device.clone()
    }

    fn wait(&mut self, sleep: Duration) -> Result<()> {
        if self
            .lacked_room
            .take_if(|since| since.elapsed() >= LONGEST_PAUSE)
            .is_some()
        {
            self.group
                .descriptors
                .add(&self.endpoint_fd, Source::Endpoint)?;
        }
        let mut readable = Vec::new();
        self.group.wait(sleep, |source| match source {
            Source::Rejected(descriptor) => readable.push(descriptor),
            _ => self.has_request = true,
        })?;
        self.close_rejected(&readable);
        Ok(())
    }

    fn watch(&mut self, descriptor: BorrowedFd<'_>) -> Result<()> {
        self.group.descriptors.add(&descriptor, Source::Storage)
    }

    fn aim(&mut self, id: ConnectionId, sinks: Region) -> Result<()> {
        self.group.aim(id, sinks)
    }

    fn relax(&self) {
        self.place.domain.card.relax();
    }

    fn has_request(&self) -> bool {
        self.has_request
    }

    fn accept(
        &mut self,
        id: ConnectionId,
        greet: impl FnOnce(&[u8]) -> Reply,
    ) -> Result<Admission> {
        let (mut connection, greeting) = match self.prepare(id, greet) {
            Ok(Some(prepared)) => prepared,
            Ok(None) => return Ok(Admission::Gone),
            Err(cause) => return Ok(Admission::Obstructed(cause)),
        };
        let Err(failure) = self.start(&mut connection, &greeting) else {
            let staging = connection.staging.as_ref().map(|it| it.memory.clone());
            return (self.group.add(id, connection)).map(|()| Admission::Connected(staging));
        };
        match (
            (failure.call, failure.errno),
            failure.during("cannot accept"),
        ) {
            ((Call::Accept, Some(libc::ENOMEM)), cause) => Ok(Admission::Obstructed(cause)),
            ((Call::Accept, _), cause) => {
                log::warn!("a client was lost while it connected: {cause}");
                Ok(Admission::Gone)
            }
            (_, cause) => Err(cause),
        }
    }

    fn reject(&mut self, greet: impl FnOnce(&[u8]) -> Vec<u8>) {
        let told = self.take_request(None).and_then(|request| {
            request.map_or(Ok(()), |(queue_pair, hello)| {
                self.turn_away(queue_pair, &greet(&hello))
            })
        });
        told.unwrap_or_else(note_untold);
    }
}
