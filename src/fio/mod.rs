//! All that knows fio's memory and the order of its calls.

mod client_engine;
mod console;
mod engine;
mod hooks;
mod host;
mod io;
mod job;
mod job_options;
mod layout;
mod placement;
mod server_engine;
mod setup;
mod siblings;
mod tables;
mod workload;

pub use host::load;
pub use tables::Ops;
