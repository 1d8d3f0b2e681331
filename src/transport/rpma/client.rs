//! The client's end of `rdma`.

use std::{rc::Rc, time::Duration};

use librpma_sys as sys;

use super::{
    address,
    api::{self, Owned},
    connection::{self, Connection, MessagePools},
    connections::Connections,
    failure::Call,
    memory::{self, MessagePool, Registration},
    peer::Peer,
};
use crate::{
    error::{CancelCheck, Kind, Result, try_again},
    protocol::{Greeting, MAX_ANSWER, MAX_REQUEST, Range},
    transport::{
        Buffers, ConnectionId, Device, Event, Link, Queues, SERVER, Transport, Work,
        poll_set::{self, PollSet, Waitable},
    },
};

const READ_BACK_SIZE: u64 = 8;

pub struct RpmaLink {
    // First, so that the queue pair is gone before any memory that it uses.
    connections: Connections,
    buffers: Option<(Registration, Buffers)>,
    /// Where APM's read-backs land.
    read_back_sink: MessagePool,
    workspace: Owned<sys::rpma_mr_remote>,
    workspace_size: u64,
    peer: Rc<Peer>,
}

impl RpmaLink {
    /// One attempt. Its error says whether to try again.
    pub fn connect(
        host: &str,
        port: u16,
        queues: Queues,
        hello: impl FnOnce(&Device) -> Vec<u8>,
        check_cancel: CancelCheck<'_>,
    ) -> Result<(Self, Greeting)> {
        let addresses = address::resolve(host, port, check_cancel)?;
        let held = api::lock_unless_cancelled(check_cancel)?;
        let (address, peer) = address::for_client(host, addresses)?;
        peer.check_queues(queues)?;
        let read_back_sink = MessagePool::new(&peer, 1, READ_BACK_SIZE as usize)?;
        let pools = MessagePools {
            send_pool: MessagePool::new(&peer, queues.sends, MAX_REQUEST)?,
            receive_pool: Some(MessagePool::new(&peer, queues.receives, MAX_ANSWER)?),
        };
        let config = connection::configure(queues, None)?;
        let what = format!("cannot reach {address}");
        let request = connection::request(&peer, address, &config, what);
        let request = request.map_err(|failure| match failure.call {
            Call::Resolve if !failure.lacks_descriptors() => failure.error.of_kind(Kind::TryAgain),
            _ => failure.error,
        })?;
        drop(held);

        let rejected = || {
            try_again!(
                "no server is listening on serverip={host} port={port}, or it cannot take a client"
            )
        };
        let connection = Connection::start(request, pools, queues, &hello(&peer.device));
        let mut connection = connection.map_err(|failure| match (failure.call, failure.errno) {
            // siw answers at once, where others send an event.
            (Call::Connect, Some(libc::ECONNREFUSED)) => rejected(),
            _ => failure.error,
        })?;
        poll_set::until_readable(connection.events, check_cancel)?;
        match connection.next_event()? {
            sys::RPMA_CONN_ESTABLISHED => {}
            sys::RPMA_CONN_REJECTED => return Err(rejected()),
            _ => {
                return Err(try_again!("serverip={host} port={port} is unreachable"));
            }
        }
        let greeting = Greeting::decode(&connection.peer_data()?)?;
        let mut connections = Connections::new(1, None);
        connections.by_id[SERVER] = Some(connection);
        let workspace = memory::remote(greeting.region)?;
        let link = Self {
            connections,
            buffers: None,
            read_back_sink,
            workspace,
            workspace_size: greeting.region.length,
            peer,
        };
        Ok((link, greeting))
    }
}

impl Waitable for RpmaLink {
    fn arm(&mut self, set: &mut PollSet, sleep: Duration) -> bool {
        self.connections.arm(set, sleep)
    }

    fn take_events(&mut self, set: &PollSet, _: Duration) -> Result<()> {
        self.connections.take_events(set)
    }

    fn relax(&self) {
        self.peer.relax();
    }
}

impl Transport for RpmaLink {
    #[inline(always)]
    fn post(&mut self, id: ConnectionId, work: Work<'_>, ticket: Option<u64>) -> Result<()> {
        let connection = self.connections.get(id)?;
        let (local, buffer, range) = match work {
            Work::Send(_) | Work::Probe => return connection.post(work, ticket),
            Work::Write { buffer, range, .. } | Work::Read { buffer, range } => {
                let (registration, buffers) = self
                    .buffers
                    .as_ref()
                    .expect("buffers are registered before any I/O");
                assert!(
                    buffers.holds(buffer, range.length),
                    "an I/O lies outside the buffers"
                );
                (registration.get(), buffer, range)
            }
            // Not rpma_flush, which reads past a region's end and may assume a newer server.
            Work::ReadBack(Range { offset, length }) => {
                let start = Range::new(offset, length.min(READ_BACK_SIZE));
                (self.read_back_sink.registration.get(), 0, start)
            }
        };
        // librpma checks no offset, and cuts lengths to 32 bits.
        assert!(range.fits_in(self.workspace_size) && range.length <= u32::MAX.into());

        let (flags, context) = connection.signal(ticket);
        let (raw, remote) = (connection.get(), self.workspace.get());
        let (offset, length) = (range.offset as usize, range.length as usize);
        // SAFETY: both ranges are checked, and the local memory outlives the queue pair.
        let status = unsafe {
            match work {
                Work::Write {
                    immediate: None, ..
                } => sys::rpma_write(raw, remote, offset, local, buffer, length, flags, context),
                Work::Write {
                    immediate: Some(value),
                    ..
                } => sys::rpma_write_with_imm(
                    raw, remote, offset, local, buffer, length, flags, value, context,
                ),
                _ => sys::rpma_read(raw, local, buffer, remote, offset, length, flags, context),
            }
        };
        api::check(status, "cannot post a work request")
    }

    #[inline]
    fn poll(&mut self, on_event: impl FnMut(ConnectionId, Event<'_>)) -> Result<usize> {
        self.connections.poll(on_event)
    }

    fn disconnect(&mut self, id: ConnectionId) {
        self.connections.disconnect(id);
    }
}

impl Link for RpmaLink {
    fn device(&self) -> Device {
        self.peer.device.clone()
    }

    fn register(&mut self, buffers: Buffers, _: CancelCheck<'_>) -> Result<()> {
        self.buffers = Some((Registration::of_buffers(&self.peer, &buffers)?, buffers));
        Ok(())
    }
}
