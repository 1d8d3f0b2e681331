//! The client's end of `shm`.

use std::{
    arch::asm,
    iter,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    ptr::NonNull,
    time::Duration,
};

use rustix::fs::{FileType, SealFlags};

use super::{
    Channels,
    channel::{Channel, End, Parts, rings_size},
    handshake::{Knock, Offer, WITHDRAWAL},
    socket,
};
use crate::{
    error::{Context, Error, Result, ensure, failure, try_again},
    patience::GoOn,
    protocol::{Greeting, Range},
    transport::{Buffers, Device, Event, Link, SERVER, Seat, Transport, Work, watch},
    workspace::Mapping,
};

const CHECK_SERVER: &str = "check that it is a fiorpma server";
const CACHE_LINE: usize = 64;
/// Beyond this many bytes of a write, the CPU prefetches by itself.
const PREFETCHED: u64 = 512;

pub struct ShmLink {
    channels: Channels,
    workspace: Mapping,
    /// This client's slice, within the mapping.
    slice: Range,
    buffers: Option<Buffers>,
}

impl ShmLink {
    /// One attempt. Its error says whether to try again.
    pub fn connect(
        port: u16,
        hello: &[u8],
        sleeps: bool,
        go_on: GoOn<'_>,
    ) -> Result<(Self, Greeting)> {
        let socket = socket::connect(port)?;
        ensure!(
            socket::is_same_user(&socket)?,
            EACCES,
            "the shm server on port={port} belongs to another user; run both ends as one user, or \
             choose another port"
        );
        let mut channels = Channels::new(1);
        let joined = knock(&socket, port, Knock { sleeps, hello }, go_on).and_then(
            |(packet, descriptors)| {
                let unusable = |cause: Error| {
                    cause.within(format_args!("cannot use the shm server on port={port}"))
                };
                let offer =
                    Offer::decode(&packet).map_err(|cause| unusable(cause).advise(CHECK_SERVER))?;
                let greeting = Greeting::decode(offer.greeting)?;
                Ok((
                    Shared::map(offer, &greeting, descriptors).map_err(unusable)?,
                    greeting,
                ))
            },
        );
        // If this cannot be sent, the server has gone, or keeps the slice for nobody.
        let (shared, greeting) =
            joined.inspect_err(|_| _ = socket::send(&socket, WITHDRAWAL, &[]))?;
        channels.seats[SERVER] = Some(Channel::new(End::Client, socket, shared.parts));
        let link = Self {
            channels,
            workspace: shared.workspace,
            slice: shared.slice,
            buffers: None,
        };
        Ok((link, greeting))
    }

    #[inline]
    fn in_slice(&self, range: Range) -> NonNull<u8> {
        assert!(
            range.fits_in(self.slice.length),
            "{range} is outside the slice"
        );
        self.workspace.at(Range {
            offset: self.slice.offset + range.offset,
            ..range
        })
    }

    /// The two ends of a copy, both checked.
    #[inline]
    fn locate(&self, buffer: usize, range: Range) -> (NonNull<u8>, NonNull<u8>) {
        let buffers = self
            .buffers
            .as_ref()
            .expect("buffers are registered before any I/O");
        (buffers.at(buffer, range.length), self.in_slice(range))
    }
}

/// Sends the client's packet, and waits for the server's.
fn knock(
    socket: &OwnedFd,
    port: u16,
    knock: Knock<'_>,
    go_on: GoOn<'_>,
) -> Result<(Vec<u8>, Vec<OwnedFd>)> {
    let gone = || {
        try_again!("the shm server on port={port} closed during the handshake; see its messages")
    };
    match socket::send(socket, &knock.encode(), &[]) {
        Err(cause) if socket::is_hang_up(cause) => return Err(gone()),
        sent => sent.context("cannot send the shm handshake")?,
    }
    watch::until_readable(socket.as_raw_fd(), go_on)?;
    match socket::receive(socket) {
        Ok((packet, _)) if packet.is_empty() => Err(gone()),
        Err(cause) if socket::is_hang_up(cause) => Err(gone()),
        received => received.context("cannot receive the shm server's memory"),
    }
}

/// What the server has offered, checked and mapped.
struct Shared {
    parts: Parts,
    workspace: Mapping,
    slice: Range,
}

impl Shared {
    fn map(offer: Offer<'_>, greeting: &Greeting, descriptors: Vec<OwnedFd>) -> Result<Self> {
        let [rings, workspace, own_bell, peer_bell] = <[OwnedFd; 4]>::try_from(descriptors)
            .map_err(|got| {
                failure!(
                    EPROTO,
                    "{} of its 4 descriptors came; {CHECK_SERVER}",
                    got.len()
                )
            })?;
        ensure!(
            greeting.region.length == offer.slice.length
                && u32::from(greeting.slots) < offer.ring_slots,
            EPROTO,
            "its greeting contradicts its handshake; {CHECK_SERVER}"
        );
        let whole_rings = Range {
            offset: 0,
            length: rings_size(offer.ring_slots),
        };
        ensure!(
            is_sealed(&rings),
            EPROTO,
            "its rings are not sealed against shrinking; {CHECK_SERVER}"
        );
        check_will_hold(&rings, whole_rings)?;
        check_will_hold(&workspace, offer.slice)?;
        for bell in [&own_bell, &peer_bell] {
            rustix::io::ioctl_fionbio(bell, true).context("cannot use its eventfd")?;
        }

        let rings = Mapping::shared(rings.as_fd(), whole_rings).context("cannot map its rings")?;
        rings.fault_in(whole_rings, &|| Ok(()))?;
        let mapped = offer.to_map();
        let workspace =
            Mapping::shared(workspace.as_fd(), mapped).context("cannot map its workspace")?;

        let parts = Parts {
            rings,
            ring_slots: offer.ring_slots,
            own_bell,
            peer_bell,
            peer_sleeps: offer.sleeps,
        };
        let slice = Range {
            offset: offer.slice.offset - mapped.offset,
            ..offer.slice
        };
        Ok(Self {
            parts,
            workspace,
            slice,
        })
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
        EPROTO,
        "its memory is smaller than it says, or not sealed against shrinking; {CHECK_SERVER}"
    );
    Ok(())
}

impl Transport for ShmLink {
    #[inline(always)]
    fn post(&mut self, seat: Seat, work: Work<'_>, ticket: Option<u64>) -> Result<()> {
        match work {
            Work::Write { buffer, range, .. } => {
                let (local, remote) = self.locate(buffer, range);
                // SAFETY: `locate` has checked both ends, which lie in different mappings.
                unsafe { local.copy_to_nonoverlapping(remote, range.length as usize) };
            }
            Work::Read { buffer, range } => {
                let (local, remote) = self.locate(buffer, range);
                // SAFETY: as for a write.
                unsafe { remote.copy_to_nonoverlapping(local, range.length as usize) };
            }
            Work::Flush(_) | Work::Send(_) | Work::Probe => {}
        }
        self.channels.post(seat, work, ticket)
    }

    #[inline]
    fn poll(&mut self, on_event: impl FnMut(Seat, Event<'_>)) -> Result<usize> {
        Ok(self.channels.poll(on_event))
    }

    fn wait(&mut self, limit: Duration) -> Result<()> {
        self.channels.wait(limit, iter::empty()).map(drop)
    }

    /// The cache misses then overlap with fio's work on the rest of the batch.
    #[inline]
    fn expect_write(&self, range: Range) {
        let start = self.in_slice(range).as_ptr();
        for offset in (0..range.length.min(PREFETCHED) as usize).step_by(CACHE_LINE) {
            // SAFETY: a prefetch changes nothing and cannot fault.
            unsafe {
                asm!("prefetchw [{}]", in(reg) start.wrapping_add(offset), options(nostack, readonly, preserves_flags))
            };
        }
    }

    fn disconnect(&mut self, seat: Seat) {
        self.channels.seats[seat] = None;
    }
}

impl Link for ShmLink {
    fn device(&self) -> Device {
        super::device()
    }

    fn register(&mut self, buffers: Buffers, go_on: GoOn<'_>) -> Result<()> {
        self.buffers = Some(buffers);
        self.workspace.fault_in(self.slice, go_on)
    }
}
