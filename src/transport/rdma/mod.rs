//! The `rdma` transport. Addresses, queues, waiting and diagnosis are here once, on top of either
//! of two thin back ends.

mod address;
mod backend;
mod card;
mod client;
mod closing;
mod cm;
mod completions;
mod connection;
mod events;
mod failure;
mod librpma;
mod memory;
mod mtu;
mod poll_group;
mod server;
mod tuning;
mod verbs;

pub use backend::Backend;
pub use client::{RdmaLink, Route};
pub use librpma::Librpma;
pub use server::{RdmaAddress, RdmaListener};
pub use tuning::Tuning;
pub use verbs::Verbs;
