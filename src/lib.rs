//! An fio ioengine that benchmarks durable writes over RDMA. `docs/architecture.md` is the map.
//!
//! This is no public interface: it serves `crates/plugin`, and the project's tests and benchmarks.

pub mod breakdown;
pub mod client;
pub mod config;
pub mod error;
mod job;
pub mod limits;
pub mod polling;
pub mod protocol;
pub mod range;
mod report;
pub mod retry;
pub mod server;
pub mod storage;
pub mod times;
pub mod transport;
pub mod workspace;

pub use job::Fiorpma;
