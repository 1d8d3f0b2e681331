//! The client's end of `rdma`.

use std::{iter, rc::Rc, time::Duration};

use librpma_sys as sys;

use super::{
    Connections, address,
    api::{self, Owned},
    connection::{self, Connection, Mailboxes},
    failure::Call,
    memory::{self, Mailbox, Registration},
    peer::Peer,
};
use crate::{
    error::{Kind, Result, try_again},
    patience::GoOn,
    protocol::{Greeting, MAX_ANSWER, MAX_REQUEST, Range},
    transport::{Buffers, Device, Event, Link, Queues, SERVER, Seat, Transport, Work, watch},
};

/// The size of APM's read.
const FLUSH_READ: u64 = 8;

pub struct RpmaLink {
    // First, so that the queue pair is gone before any memory that it uses.
    connections: Connections,
    buffers: Option<(Registration, Buffers)>,
    /// Where APM's reads land.
    scrap: Mailbox,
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
        go_on: GoOn<'_>,
    ) -> Result<(Self, Greeting)> {
        let addresses = address::resolve(host, port, go_on)?;
        let held = api::lock_patiently(go_on)?;
        let (address, peer) = address::for_client(host, addresses)?;
        peer.check_queues(queues)?;
        let scrap = Mailbox::new(&peer, 1, FLUSH_READ as usize)?;
        let mailboxes = Mailboxes {
            outbox: Mailbox::new(&peer, queues.sends, MAX_REQUEST)?,
            inbox: Some(Mailbox::new(&peer, queues.receives, MAX_ANSWER)?),
        };
        let config = connection::configure(queues, None)?;
        let request = connection::request(
            &peer,
            address,
            &config,
            format_args!("cannot reach {address}"),
        );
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
        let connection = Connection::start(request, mailboxes, queues, &hello(&peer.device));
        let mut connection = connection.map_err(|failure| match (failure.call, failure.errno) {
            // siw answers at once, where others send an event.
            (Call::Connect, Some(libc::ECONNREFUSED)) => rejected(),
            _ => failure.error,
        })?;
        watch::until_readable(connection.events, go_on)?;
        match connection.next_event()? {
            sys::RPMA_CONN_ESTABLISHED => {}
            sys::RPMA_CONN_REJECTED => return Err(rejected()),
            _ => return Err(try_again!("serverip={host} port={port} is unreachable")),
        }
        let greeting = Greeting::decode(&connection.peer_data()?)?;
        let mut connections = Connections::new(1, None);
        connections.seats[SERVER] = Some(connection);
        let (workspace, workspace_size) =
            (memory::remote(greeting.region)?, greeting.region.length);
        Ok((
            Self {
                connections,
                buffers: None,
                scrap,
                workspace,
                workspace_size,
                peer,
            },
            greeting,
        ))
    }
}

impl Transport for RpmaLink {
    #[inline(always)]
    fn post(&mut self, seat: Seat, work: Work<'_>, ticket: Option<u64>) -> Result<()> {
        let connection = self.connections.seat(seat)?;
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
            Work::Flush(range) => (
                self.scrap.registration.get(),
                0,
                Range {
                    length: range.length.min(FLUSH_READ),
                    ..range
                },
            ),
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
    fn poll(&mut self, on_event: impl FnMut(Seat, Event<'_>)) -> Result<usize> {
        self.connections.poll(on_event)
    }

    fn wait(&mut self, limit: Duration) -> Result<()> {
        self.connections.wait(limit, iter::empty(), |_| ())
    }

    fn relax(&self) {
        self.peer.relax();
    }

    fn disconnect(&mut self, seat: Seat) {
        self.connections.disconnect(seat);
    }
}

impl Link for RpmaLink {
    fn device(&self) -> Device {
        self.peer.device.clone()
    }

    fn register(&mut self, buffers: Buffers, _: GoOn<'_>) -> Result<()> {
        self.buffers = Some((Registration::of_buffers(&self.peer, &buffers)?, buffers));
        Ok(())
    }
}
