//! Runs real fio with the release plugin, for end-to-end tests.
//!
//! The same test runs on `shm` on the host and on `rdma` inside `tests/lab/guest`. Whatever goes wrong,
//! a missed deadline included, is a panic that shows the job file and all that fio printed.
//!
//! ```no_run
//! let lab = harness::Lab::new();
//! let (server, client) = lab.pair();
//! let run = lab.fio([server, client.with("rw=randwrite iodepth=8")]).run().succeeded();
//! assert_eq!(run.job("server").written(), run.job("client").written());
//! assert_eq!(run.report("client").text("wire"), "fast");
//! ```

mod disk;
mod fio;
mod flushes;
pub mod guest;
mod job;
mod json;
mod lab;
pub mod native_flush;
mod outcome;
mod paths;
mod process;
mod series;

pub use disk::LoopDevice;
pub use fio::{Files, Fio};
pub use flushes::{FlushLog, assert_same_bytes};
pub use job::Job;
pub use json::Json;
pub use lab::{ENDLESS, KIB, Lab, MIB, POLLING_MODES, by_mode};
pub use outcome::Outcome;
pub use paths::{
    LAST_VERSION, arm64, changed_fio, checkout, fio_builds, fio_release, last_release, library,
    release_folder,
};
pub use process::{Process, output_of, wait_until};
pub use rustix::process::Signal;
pub use series::Series;
