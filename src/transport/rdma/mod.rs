//! The `rdma` transport. Addresses, queues, waiting and diagnosis are here once, on top of either
//! of two thin back ends.

mod address;
mod backend;
mod card;
mod client;
mod cm;
mod completions;
mod connection;
mod connections;
mod failure;
mod librpma;
mod memory;
mod server;
mod verbs;

pub use backend::{Backend, Tuning};
pub use client::{RdmaLink, Route};
pub use librpma::Librpma;
pub use server::{RdmaAddress, RdmaListener};
pub use verbs::Verbs;
