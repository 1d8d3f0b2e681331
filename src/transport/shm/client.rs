//! The client's end of `shm`.

use std::{
    os::fd::{AsFd, AsRawFd, OwnedFd},
    ptr::NonNull,
    rc::Rc,
    time::Duration,
};

use rustix::fs::{FileType, SealFlags};

use super::{
    channel::{self, Channel, Delivery, End, Parts, rings_size},
    handshake::{ConnectRequest, Offer, WITHDRAWAL},
    ring, socket,
};
use crate::{
    error::{CancelCheck, Context, Error, Result, ensure, failure, try_again},
    protocol::{Greeting, Range, Region, TAIL_SIZE},
    transport::{
        Buffers, Completes, ConnectionId, Device, Event, Link, SERVER, Transport, Work,
        poll_set::{self, PollSet, Waitable},
    },
    workspace::{Mapping, cache},
};

const CHECK_SERVER: &str = "check that it is a fiorpma server";
/// Beyond this many bytes of a write, the CPU prefetches by itself.
const PREFETCHED: u64 = 512;

pub struct ShmLink {
    channel: Option<Channel>,
    message: Box<[u8; ring::SLOT_BYTES]>,
    /// The doorbell is left ringing until the next sleep, so that reading it delays no message.
    is_ringing: bool,
    workspace: Rc<Mapping>,
    /// This client's slice, or its staging memory, within the mapping.
    slice: Range,
    is_staged: bool,
    sources: Option<Buffers>,
    sinks: Option<Buffers>,
    cache_line: usize,
}

impl ShmLink {
    /// One attempt. Its error says whether to try again.
    pub fn connect(
        port: u16,
        hello: &[u8],
        sleeps: bool,
        check_cancel: CancelCheck<'_>,
    ) -> Result<(Self, Greeting)> {
        let socket = socket::connect(port)?;
        ensure!(
            socket::is_same_user(&socket)?,
            EACCES,
            "the shm server on port={port} belongs to another user; run both ends as one user, or \
             choose another port"
        );
        let handshake = || {
            let (packet, descriptors) = exchange_packets(
                &socket,
                port,
                ConnectRequest { sleeps, hello },
                check_cancel,
            )?;
            let unusable = |cause: Error| {
                cause.within(format_args!("cannot use the shm server on port={port}"))
            };
            let offer = Offer::decode(&packet).map_err(|it| unusable(it).advise(CHECK_SERVER))?;
            let greeting = Greeting::decode(offer.greeting)?;
            let mapped = Self::map(offer, &greeting, descriptors).map_err(unusable);
            mapped.map(|mapped| (mapped, greeting))
        };
        // If this cannot be sent, the server has gone, or keeps the slice for nobody.
        let withdraw = |_: &Error| _ = socket::send(&socket, WITHDRAWAL, &[]);
        let ((mut link, parts), greeting) = handshake().inspect_err(withdraw)?;
        link.channel = Some(Channel::new(End::Client, socket, parts));
        Ok((link, greeting))
    }

    /// Checks and maps what the server has offered.
    fn map(
        offer: Offer<'_>,
        greeting: &Greeting,
        descriptors: Vec<OwnedFd>,
    ) -> Result<(Self, Parts)> {
        let count = descriptors.len();
        let [rings, workspace, own_doorbell, peer_doorbell] = <[OwnedFd; 4]>::try_from(descriptors)
            .map_err(|_| {
                failure!(
                    Kind::Protocol,
                    "{count} of its 4 descriptors came; {CHECK_SERVER}"
                )
            })?;
        ensure!(
            greeting.region.length == offer.slice.length
                && u32::from(greeting.slots) < offer.ring_slots,
            Kind::Protocol,
            "its greeting contradicts its handshake; {CHECK_SERVER}"
        );
        let whole_rings = Range::new(0, rings_size(offer.ring_slots));
        ensure!(
            is_sealed(&rings),
            Kind::Protocol,
            "its rings are not sealed against shrinking; {CHECK_SERVER}"
        );
        check_will_hold(&rings, whole_rings)?;
        check_will_hold(&workspace, offer.slice)?;
        for doorbell in [&own_doorbell, &peer_doorbell] {
            rustix::io::ioctl_fionbio(doorbell, true).context("cannot use its eventfd")?;
        }

        let rings = Mapping::shared(rings.as_fd(), whole_rings).context("cannot map its rings")?;
        rings.fault_in(whole_rings, &|| Ok(()))?;
        let mapped = offer.slice.aligned(offer.alignment.into());
        let workspace =
            Mapping::shared(workspace.as_fd(), mapped).context("cannot map its workspace")?;

        let parts = Parts {
            rings: rings.into(),
            ring_slots: offer.ring_slots,
            own_doorbell,
            peer_doorbell,
            peer_sleeps: offer.sleeps,
        };
        let link = Self {
            channel: None,
            message: Box::new([0; ring::SLOT_BYTES]),
            is_ringing: false,
            workspace: workspace.into(),
            slice: Range::new(offer.slice.offset - mapped.offset, offer.slice.length),
            is_staged: greeting.staging.is_some(),
            sources: None,
            sinks: None,
            cache_line: cache::line_size(),
        };
        Ok((link, parts))
    }

    fn in_slice(&self, range: Range) -> NonNull<u8> {
        self.workspace.at(range.inside(self.slice))
    }

    /// The two ends of a copy, both checked.
    fn locate(&self, buffers: &Option<Buffers>, buffer: usize, range: Range) -> [NonNull<u8>; 2] {
        let buffers = buffers.as_ref();
        let buffers = buffers.expect("buffers are registered before any I/O");
        [buffers.at(buffer, range.length), self.in_slice(range)]
    }
}

/// Sends the client's packet, and waits for the server's.
fn exchange_packets(
    socket: &OwnedFd,
    port: u16,
    request: ConnectRequest<'_>,
    check_cancel: CancelCheck<'_>,
) -> Result<(Vec<u8>, Vec<OwnedFd>)> {
    let gone = || {
        try_again!("the shm server on port={port} closed during the handshake; see its messages")
    };
    match socket::send(socket, &request.encode(), &[]) {
        Err(cause) if socket::is_hang_up(cause) => return Err(gone()),
        sent => sent.context("cannot send the shm handshake")?,
    }
    poll_set::until_readable(socket.as_raw_fd(), check_cancel)?;
    match socket::receive(socket) {
        Ok((packet, _)) if packet.is_empty() => Err(gone()),
        Err(cause) if socket::is_hang_up(cause) => Err(gone()),
        received => received.context("cannot receive the shm server's memory"),
    }
}

fn is_sealed(file: &OwnedFd) -> bool {
    rustix::fs::fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK))
}

/// A mapping beyond its file's end kills whoever touches it. A named file cannot be sealed.
fn check_will_hold(file: &OwnedFd, part: Range) -> Result<()> {
    let sealed = is_sealed(file);
    let status = rustix::fs::fstat(file).context("cannot examine its memory")?;
    let holds = match FileType::from_raw_mode(status.st_mode) {
        FileType::CharacterDevice => true,
        FileType::RegularFile => {
            (sealed || status.st_nlink > 0) && part.fits_in(status.st_size as u64)
        }
        _ => false,
    };
    ensure!(
        holds,
        Kind::Protocol,
        "its memory is smaller than it says, or not sealed against shrinking; {CHECK_SERVER}"
    );
    Ok(())
}

impl Waitable for ShmLink {
    fn arm(&mut self, set: &mut PollSet, sleep: Duration) -> bool {
        let Some(channel) = &self.channel else {
            return true;
        };
        set.add(&channel.socket);
        set.add(channel.doorbell());
        if !sleep.is_zero() && self.is_ringing {
            // An error means that the count is zero already.
            _ = rustix::io::read(channel.doorbell(), &mut [0; 8]);
        }
        !sleep.is_zero() && channel.may_sleep()
    }

    fn take_events(&mut self, set: &PollSet, sleep: Duration) -> Result<()> {
        if let Some(channel) = &mut self.channel {
            if set.is_readable(&channel.socket) {
                channel.note_hang_up();
            }
            self.is_ringing = set.is_readable(channel.doorbell());
            if !sleep.is_zero() {
                channel.awake();
            }
        }
        Ok(())
    }
}

impl Transport for ShmLink {
    fn post(&mut self, _: ConnectionId, work: Work<'_>, ticket: Option<u64>) -> Result<()> {
        match work {
            Work::Write { buffer, range, .. } => {
                let [local, remote] = self.locate(&self.sources, buffer, range);
                // SAFETY: `locate` has checked both ends, which lie in different mappings.
                unsafe { local.copy_to_nonoverlapping(remote, range.length as usize) };
            }
            Work::Read { buffer, range } => {
                let [local, remote] = self.locate(&self.sinks, buffer, range);
                // SAFETY: as for a write.
                unsafe { remote.copy_to_nonoverlapping(local, range.length as usize) };
            }
            Work::Tail { offset, value, .. } => {
                let tail = Range::new(offset, TAIL_SIZE).inside(self.slice);
                self.workspace.store_tail(tail.offset, value)?;
            }
            Work::ReadBack(_) | Work::Flush { .. } | Work::Send(_) | Work::Probe => {}
        }
        self.channel
            .as_mut()
            .ok_or_else(channel::ended)?
            .post(work, ticket)
    }

    fn poll(&mut self, mut on_event: impl FnMut(ConnectionId, Event<'_>)) -> Result<usize> {
        let Some(channel) = &mut self.channel else {
            return Ok(0);
        };
        let deliver = |Delivery { from, to }| {
            let sinks = self.sinks.as_ref().filter(|_| self.is_staged);
            let sinks = sinks.filter(|it| it.holds(to as usize, from.length));
            let Some(sinks) = sinks.filter(|_| from.fits_in(self.slice.length)) else {
                return false;
            };
            let (length, from) = (from.length, self.workspace.at(from.inside(self.slice)));
            // SAFETY: `at` has checked both ends, which lie in different mappings.
            unsafe { from.copy_to_nonoverlapping(sinks.at(to as usize, length), length as usize) };
            true
        };
        let (events, has_ended) =
            channel.poll(&mut self.message, deliver, |event| on_event(SERVER, event));
        self.channel.take_if(|_| has_ended);
        Ok(events)
    }

    /// The cache misses then overlap with fio's work on the rest of the batch.
    fn expect_write(&self, range: Range) {
        let start = self.in_slice(range).as_ptr();
        for offset in (0..range.length.min(PREFETCHED) as usize).step_by(self.cache_line) {
            cache::prefetch_for_write(start.wrapping_add(offset));
        }
    }

    fn completes(&self) -> Completes {
        Completes::OnPosting
    }

    fn sinks(&self) -> Region {
        Region {
            length: self.sinks.as_ref().map_or(0, Buffers::length),
            ..Region::default()
        }
    }

    fn disconnect(&mut self, _: ConnectionId) {
        self.channel = None;
    }
}

impl Link for ShmLink {
    fn device(&self) -> Device {
        channel::device()
    }

    fn register(
        &mut self,
        sources: Buffers,
        sinks: Buffers,
        check_cancel: CancelCheck<'_>,
    ) -> Result<()> {
        (self.sources, self.sinks) = (Some(sources), Some(sinks));
        self.workspace.fault_in(self.slice, check_cancel)
    }

    /// Each has staging memory of its own, but one mapping of the slice serves all.
    fn share(&mut self, first: &Self, check_cancel: CancelCheck<'_>) -> Result<()> {
        (self.sources, self.sinks) = (first.sources.clone(), first.sinks.clone());
        if self.is_staged {
            return self.workspace.fault_in(self.slice, check_cancel);
        }
        (self.workspace, self.slice) = (Rc::clone(&first.workspace), first.slice);
        Ok(())
    }
}
