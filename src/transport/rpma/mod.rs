//! The `rdma` transport, on librpma. None of librpma's types leave this module.

mod address;
mod api;
mod client;
mod completions;
mod connection;
mod connections;
mod failure;
mod memory;
mod peer;
mod server;

pub use api::VERSION;
pub use client::RpmaLink;
pub use server::{RpmaAddress, RpmaListener};
