//! The meeting point: a socket with an abstract name, which leaves nothing behind.
#![forbid(unsafe_code)]

use std::{
    io::{IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::fd::{BorrowedFd, OwnedFd},
};

use rustix::{
    io::Errno,
    net::{
        self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
        SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags,
        SocketType,
    },
};

use super::handshake::{LONGEST_PACKET, WITHDRAWAL};
use crate::error::{Context, Result, failure, try_again};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
const MOST_DESCRIPTORS: usize = 4;
const CONTROL_SPACE: usize = rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS));

fn open(port: u16) -> Result<(OwnedFd, SocketAddrUnix)> {
    let name = SocketAddrUnix::new_abstract_name(format!("fiorpma/{port}").as_bytes());
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None);
    let socket = socket.context("cannot open a socket")?;
    Ok((socket, name.context("cannot name a socket")?))
}

pub fn listen(port: u16) -> Result<OwnedFd> {
    let (socket, name) = open(port)?;
    match net::bind(&socket, &name).and_then(|()| net::listen(&socket, libc::SOMAXCONN)) {
        Err(Errno::ADDRINUSE) => Err(failure!(
            Kind::PortInUse,
            "port={port} is in use by another shm server; stop it, or choose another port"
        )),
        outcome => outcome
            .context(format_args!("cannot listen on port={port}"))
            .map(|()| socket),
    }
}

pub fn accept(listener: &OwnedFd) -> rustix::io::Result<OwnedFd> {
    net::accept_with(listener, FLAGS)
}

pub fn connect(port: u16) -> Result<OwnedFd> {
    let (socket, name) = open(port)?;
    match net::connect(&socket, &name) {
        Err(Errno::CONNREFUSED | Errno::AGAIN) => {
            Err(try_again!("no shm server is listening on port={port}"))
        }
        outcome => outcome
            .context(format_args!("cannot connect to port={port}"))
            .map(|()| socket),
    }
}

/// Abstract names have no permissions, so each end checks the other.
pub fn is_same_user(socket: &OwnedFd) -> Result<bool> {
    let peer = net::sockopt::socket_peercred(socket).context("cannot identify the other end")?;
    Ok(peer.uid == rustix::process::geteuid())
}

/// Whether `cause` only means that the other end has closed its socket.
pub fn is_hang_up(cause: Errno) -> bool {
    matches!(cause, Errno::PIPE | Errno::CONNRESET)
}

pub fn send(
    socket: &OwnedFd,
    packet: &[u8],
    descriptors: &[BorrowedFd<'_>],
) -> rustix::io::Result<()> {
    let mut space = [MaybeUninit::uninit(); CONTROL_SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() {
        assert!(control.push(SendAncillaryMessage::ScmRights(descriptors)));
    }
    let packet = [IoSlice::new(packet)];
    net::sendmsg(socket, &packet, &mut control, SendFlags::NOSIGNAL).map(drop)
}

/// Whether the last packet of a peer that is leaving is a withdrawal.
pub fn has_withdrawn(socket: &OwnedFd) -> bool {
    let mut packet = [0; WITHDRAWAL.len() + 1];
    let length = match rustix::io::read(socket, &mut packet) {
        // A peer that closes with the offer unread causes this error, ahead of what it has sent.
        Err(Errno::CONNRESET) => rustix::io::read(socket, &mut packet),
        length => length,
    };
    length.is_ok_and(|length| packet[..length] == *WITHDRAWAL)
}

/// An empty packet means that the peer has closed.
pub fn receive(socket: &OwnedFd) -> rustix::io::Result<(Vec<u8>, Vec<OwnedFd>)> {
    let mut packet = vec![0; LONGEST_PACKET];
    let mut space = [MaybeUninit::uninit(); CONTROL_SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let parts = &mut [IoSliceMut::new(&mut packet)];
    let received = net::recvmsg(socket, parts, &mut control, RecvFlags::CMSG_CLOEXEC)?;
    packet.truncate(received.bytes);
    let descriptors = control.drain().filter_map(|message| match message {
        RecvAncillaryMessage::ScmRights(descriptors) => Some(descriptors),
        _ => None,
    });
    let descriptors: Vec<_> = descriptors.flatten().collect();
    // The kernel drops the descriptors that this process has no room for, and only sets a flag.
    if received.flags.contains(ReturnFlags::CTRUNC) && descriptors.len() < MOST_DESCRIPTORS {
        return Err(Errno::MFILE);
    }
    Ok((packet, descriptors))
}
