//! All that knows fio's memory and the order of its calls.

mod client_engine;
mod engine;
mod hooks;
mod host;
mod io;
mod job;
mod layout;
mod server_engine;
mod siblings;
mod tables;
mod workload;

pub use host::load;
pub use tables::Ops;
