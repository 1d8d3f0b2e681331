//! The transport for one host with no RDMA device. The client's CPU does what its card would:
//! it copies into a workspace that both ends map.

mod channel;
mod client;
pub mod handshake;
mod poll_group;
pub mod ring;
mod server;
pub mod socket;

pub use channel::device;
pub use client::ShmLink;
pub use server::ShmListener;

// The ring takes its atomics from here, so that its test can give it loom's.
use std::sync::atomic;

use crate::workspace::cache::prefetch_for_read;
