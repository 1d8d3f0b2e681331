//! The `report_file` record and its vocabulary. The plugin writes it and the command reads it, and
//! both ask here whether a job can run, and whether its writes are persistent.
#![forbid(unsafe_code)]

mod backing;
mod breakdown;
mod cpus;
mod disk;
mod format;
pub mod limits;
mod link;
pub mod options;
pub mod rules;
mod tail;
mod verdict;
mod words;

pub use backing::{Backing, BackingKind, Medium};
pub use breakdown::{Breakdown, Parts};
pub use cpus::CpuList;
pub use disk::{Disk, DiskAccess};
pub use format::{
    Arrivals, Connection, Counters, FORMAT, FioLayout, Hardware, Job, Link, Numa, Options,
    ParseError, PortCounters, Record, Server, Times, VERSION, Versions, Workspace,
};
pub use link::LinkKind;
pub use tail::TailUpdate;
pub use verdict::{Caveat, Verdict};
pub use words::{
    DiskFlush, Method, Persist, Process, RdmaApi, Side, TransportKind, WireChoice, Word,
};
