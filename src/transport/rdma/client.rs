//! The client's end of `rdma`.

use std::{net::SocketAddr, rc::Rc, time::Duration};

use record::LinkKind;
use verbs_sys::flush;

use super::{
    address,
    backend::{
        Access, Backend, ConnectionEvent, Operation, QueuePair, Rejection, Shape, WorkRequest,
    },
    completions::Scratch,
    connection::{self, Connection},
    events::Events,
    failure::Call,
    memory::{Domain, MessagePool, Registered},
    mtu,
    tuning::Tuning,
};
use crate::{
    error::{CancelCheck, Error, Kind, Result, ensure, failure, try_again},
    protocol::{Greeting, MAX_ANSWER, MAX_REQUEST, Range, Region, TAIL_SIZE},
    transport::{
        Buffers, Completes, ConnectionId, Device, Event, Link, Queues, Refused, SERVER, Transport,
        Work,
        poll_set::{self, PollSet, Waitable},
    },
};

const READ_BACK_SIZE: u64 = 8;

/// The source and the target.
type Path = (SocketAddr, SocketAddr);

/// Where a client connects, and with what.
#[derive(Clone, Copy)]
pub struct Route<'a> {
    pub host: &'a str,
    pub port: u16,
    pub source: Option<&'a str>,
    pub tuning: Tuning,
    pub queues: Queues,
    pub needs_flush: bool,
    /// Where the card has it, and beside FLUSH.
    pub wants_atomic_write: bool,
}

pub struct RdmaLink<B: Backend> {
    // First, so that the queue pair is gone before any memory that it uses.
    connection: Connection<B>,
    /// Its queue pair stays until the link goes, since deleting one can take seconds.
    has_ended: bool,
    events: Events,
    scratch: Box<Scratch>,
    sources: Option<Rc<Registered<B, Buffers>>>,
    sinks: Option<Rc<Registered<B, Buffers>>>,
    /// On the staged path, where the server writes what is read. It is known once they are registered.
    exposed_sinks: Option<Region>,
    /// Where APM's read-backs land.
    read_back_sink: MessagePool<B>,
    workspace_size: u64,
    device: Device,
    path: Path,
    domain: Rc<Domain<B>>,
}

impl<B: Backend> RdmaLink<B> {
    /// One attempt. Its error says whether to try again. A further queue pair takes the card and the
    /// addresses of the `first`.
    pub fn connect(
        route: Route<'_>,
        first: Option<&Self>,
        hello: impl FnOnce(&Device) -> Vec<u8>,
        check_cancel: CancelCheck<'_>,
    ) -> Result<(Self, Greeting)> {
        let queues = route.queues;
        let (domain, path) = match first {
            Some(first) => (Rc::clone(&first.domain), first.path),
            None => find_card::<B>(route, check_cancel)?,
        };
        let queue_pair = resolve(&domain, path, route, check_cancel)?;
        let read_back_sink = MessagePool::new(&domain, 1, READ_BACK_SIZE as usize)?;
        let mut connection =
            Connection::new(&domain, queue_pair, queues, MAX_REQUEST, Some(MAX_ANSWER))?;
        let mut device = Device {
            has_flush: route.needs_flush,
            peer: Some(path.1),
            ..domain.device(false)
        };

        establish(&mut connection, route, &hello(&device), check_cancel)?;

        let queue_pair = &mut connection.queue.raw;
        let greeting = queue_pair.peer_data();
        let greeting = Greeting::decode(
            &greeting.map_err(|failure| failure.during("cannot read the greeting"))?,
        )?;
        let usable = queue_pair.set_remote(greeting.region);
        usable.map_err(|failure| failure.during("cannot use the server's workspace"))?;
        let agreed = queue_pair.agreed();
        device.reads_in_flight = agreed.reads_in_flight.or(domain.card.reads_in_flight());
        device.ack_timeout = agreed.ack_timeout;
        device.mtu = queue_pair.path_mtu();
        device.inline_size = Some(queue_pair.inline_size());
        if first.is_none() {
            route.tuning.warn_of_idle_options(&domain.card, &device);
        }
        let link = Self {
            connection,
            has_ended: false,
            events: Events::of(&domain.card),
            scratch: Scratch::new(),
            sources: None,
            sinks: None,
            exposed_sinks: greeting.staging.map(|_| Region::default()),
            read_back_sink,
            workspace_size: greeting.region.length,
            device,
            path,
            domain,
        };
        Ok((link, greeting))
    }
}

/// Asks the server for the connection, and waits for its answer.
fn establish<B: Backend>(
    connection: &mut Connection<B>,
    route: Route<'_>,
    hello: &[u8],
    check_cancel: CancelCheck<'_>,
) -> Result<()> {
    let server = format!("serverip={} port={}", route.host, route.port);
    let started = connection.queue.raw.start(hello);
    started.map_err(|failure| match (failure.call, failure.errno) {
        // siw answers at once, where others send an event.
        (Call::Connect, Some(libc::ECONNREFUSED)) => rejected(&server, Rejection::default()),
        _ => failure.during("cannot connect"),
    })?;
    loop {
        poll_set::until_readable(connection.events(), check_cancel)?;
        return match connection.next_event()? {
            ConnectionEvent::AddressChanged => continue,
            ConnectionEvent::Established => Ok(()),
            ConnectionEvent::Rejected(rejection) => Err(rejected(&server, rejection)),
            ConnectionEvent::Lost(event) => Err(try_again!("{server} is unreachable ({event})")),
            ConnectionEvent::Disconnected => Err(try_again!("{server} has disconnected")),
        };
    }
}

fn rejected(server: &str, rejection: Rejection) -> Error {
    if let Some(excess) = mtu::Excess::decode(&rejection.private_data) {
        return failure!(
            EMSGSIZE,
            "the card at {server} refuses this client: {excess}"
        );
    }
    let reason = rejection.reason.map(|reason| format!(" ({reason})"));
    let reason = reason.unwrap_or_default();
    try_again!("no server is listening on {server}, or it cannot take a client{reason}")
}

fn find_card<B: Backend>(
    route: Route<'_>,
    check_cancel: CancelCheck<'_>,
) -> Result<(Rc<Domain<B>>, Path)> {
    let Route {
        queues,
        needs_flush,
        ..
    } = route;
    let (source, target, card) =
        address::for_client(route.host, route.port, route.source, check_cancel)?;
    card.check_queues(queues)?;
    ensure!(
        !needs_flush || card.capabilities & (flush::DEVICE_GLOBAL | flush::DEVICE_PERSISTENT) != 0,
        EOPNOTSUPP,
        "method=flush cannot work: the client's card, {}, or its kernel has no FLUSH operation; \
         use method=gpspm or method=apm",
        card.name()
    );
    Ok((Domain::open(card, route.tuning)?, (source, target)))
}

/// Finds the route, and makes the queue pair. Nothing is sent to the server yet.
fn resolve<B: Backend>(
    domain: &Domain<B>,
    (source, target): Path,
    route: Route<'_>,
    check_cancel: CancelCheck<'_>,
) -> Result<B::QueuePair> {
    let (queues, needs_flush) = (route.queues, route.needs_flush);
    let shape = Shape {
        needs_flush,
        needs_atomic_write: route.wants_atomic_write && domain.card.device.has_atomic_write,
        ..Shape::plain(queues)
    };
    let queue_pair = domain.backend.resolve(source, target, &shape, check_cancel);
    queue_pair.map_err(|failure| match (failure.call, failure.errno) {
        (Call::Resolve, _) if !failure.lacks_descriptors() => failure
            .during(format_args!("cannot reach {target}"))
            .of_kind(Kind::TryAgain),
        (Call::CreateQueuePair, Some(libc::EOPNOTSUPP)) if needs_flush => failure!(
            EOPNOTSUPP,
            "method=flush cannot work: the client's rdma-core has no FLUSH operation for {}; \
             install release 45 or later, or use method=gpspm or method=apm",
            domain.card.name()
        ),
        _ => failure.during(format_args!("cannot reach {target}")),
    })
}

impl<B: Backend> Waitable for RdmaLink<B> {
    fn arm(&mut self, set: &mut PollSet, sleep: Duration) -> bool {
        if self.has_ended {
            return true;
        }
        // A spinning end never takes a queue's event, so the card raises no further interrupts.
        let completions = self
            .connection
            .queue
            .descriptor()
            .filter(|_| !sleep.is_zero());
        let watched = [
            Some(self.connection.events()),
            self.events.descriptor(),
            completions,
        ];
        watched.iter().flatten().for_each(|it| set.add(it));
        true
    }

    fn take_events(&mut self, set: &PollSet, _: Duration) -> Result<()> {
        let is_readable = |descriptor: Option<_>| descriptor.is_some_and(|it| set.is_readable(&it));
        let connection = &mut self.connection;
        connection.queue.drain.is_notified |= is_readable(connection.queue.descriptor());
        if is_readable(Some(connection.events())) {
            connection.take_event();
        }
        if is_readable(self.events.descriptor()) {
            self.events.read();
        }
        let number = connection.queue.raw.number();
        // The next poll may find a failed completion, which says more.
        if (self.events.take_news()).is_some_and(|it| it.all || it.queue_pairs.contains(&number)) {
            connection.end.note(None);
        }
        Ok(())
    }

    fn relax(&self) {
        self.domain.card.relax();
    }
}

impl<B: Backend> Transport for RdmaLink<B> {
    fn post(&mut self, _: ConnectionId, work: Work<'_>, ticket: Option<u64>) -> Result<()> {
        if self.has_ended {
            return Err(connection::ended());
        }
        let connection = &mut self.connection;
        let in_buffers = |buffers: &Option<Rc<Registered<B, Buffers>>>, buffer, range: Range| {
            let buffers = buffers.as_ref();
            let buffers = buffers.expect("buffers are registered before any I/O");
            Some(buffers.local(buffer, range.length))
        };
        let (operation, local, remote) = match work {
            Work::Send(_) | Work::Probe => {
                connection.post(work, ticket);
                return Ok(());
            }
            Work::Write {
                buffer,
                range,
                immediate,
            } => (
                Operation::Write { immediate },
                in_buffers(&self.sources, buffer, range),
                range,
            ),
            Work::Read { buffer, range } => (
                Operation::Read,
                in_buffers(&self.sinks, buffer, range),
                range,
            ),
            // Not rpma_flush, which reads past a region's end and may assume a newer server.
            Work::ReadBack(Range { offset, length }) => {
                let start = Range::new(offset, length.min(READ_BACK_SIZE));
                (Operation::Read, Some((self.read_back_sink.key(), 0)), start)
            }
            Work::Flush { range, persistent } => (Operation::Flush { persistent }, None, range),
            Work::Tail {
                offset,
                value,
                is_atomic,
            } => {
                let (bytes, tail) = (value.to_le_bytes(), Range::new(offset, TAIL_SIZE));
                let write = Operation::Write { immediate: None };
                match is_atomic {
                    true => (Operation::AtomicWrite(bytes), None, tail),
                    false => (write, Some(connection.stage(&bytes)), tail),
                }
            }
        };
        assert!(remote.fits_in(self.workspace_size) && remote.length <= u32::MAX.into());
        // SAFETY: both ranges are checked, and the local memory outlives the queue pair.
        unsafe {
            connection.gather(WorkRequest {
                operation,
                local,
                remote,
                ticket,
            })
        };
        Ok(())
    }

    fn submit(&mut self, _: ConnectionId) -> std::result::Result<(), Refused> {
        match self.has_ended {
            true => Err(self.connection.refused(0, connection::ended())),
            false => self.connection.submit(),
        }
    }

    /// The connection's end is reported last, because the server's reason may still be in the queue.
    fn poll(&mut self, mut on_event: impl FnMut(ConnectionId, Event<'_>)) -> Result<usize> {
        if self.has_ended {
            return Ok(0);
        }
        let count = (self.connection).poll(&mut self.scratch, |event| on_event(SERVER, event));
        let Some(last) = self.connection.take_end(&mut self.events) else {
            return Ok(count);
        };
        self.disconnect(SERVER);
        on_event(SERVER, last);
        Ok(count + 1)
    }

    fn completes(&self) -> Completes {
        match self.device.link {
            LinkKind::Iwarp => Completes::OnSending,
            _ => Completes::OnArrival,
        }
    }

    fn sinks(&self) -> Region {
        self.exposed_sinks.unwrap_or_default()
    }

    fn disconnect(&mut self, _: ConnectionId) {
        self.connection.queue.raw.disconnect();
        self.has_ended = true;
    }
}

impl<B: Backend> Link for RdmaLink<B> {
    fn device(&self) -> Device {
        self.device.clone()
    }

    fn register(&mut self, sources: Buffers, sinks: Buffers, _: CancelCheck<'_>) -> Result<()> {
        const WHAT: &str = "fio's buffers (iodepth x bs) or replica_lag";
        let register =
            |buffers, access| Registered::buffers(&self.domain, buffers, access, WHAT).map(Rc::new);
        let are_one = sources.address() == sinks.address();
        let access = self
            .exposed_sinks
            .map_or(Access::Buffers, |_| Access::Exposed);
        let sinks = self.sinks.insert(register(sinks, access)?);
        if let Some(region) = &mut self.exposed_sinks {
            *region = sinks.region()?;
        }
        self.sources = Some(match are_one {
            true => Rc::clone(sinks),
            false => register(sources, Access::Buffers)?,
        });
        Ok(())
    }

    fn share(&mut self, first: &Self, _: CancelCheck<'_>) -> Result<()> {
        (self.sources, self.sinks) = (first.sources.clone(), first.sinks.clone());
        self.exposed_sinks = first.exposed_sinks;
        Ok(())
    }
}
