//! The `report_file` record and its vocabulary. The plugin writes it and the command reads it, and
//! both ask here whether a write is persistent.
#![forbid(unsafe_code)]

mod backing;
mod format;
pub mod limits;
mod link;
pub mod options;
mod tail;
mod verdict;

pub use backing::{Backing, BackingKind, Medium, Method};
pub use format::{
    Arrivals, Counters, FORMAT, FioLayout, Hardware, Job, Link, Numa, Options, ParseError,
    PortCounters, Record, Server, Times, VERSION, Versions, Workspace,
};
pub use link::{LinkKind, RdmaApi};
pub use tail::TailUpdate;
pub use verdict::{Caveat, Verdict};
