//! The limits on descriptors and on address space.

use super::finding::{Finding, Level};
use crate::units::Size;

/// The usual limit, which is enough for a server's 256 connections.
const AMPLE_OPEN_FILES: u64 = 1024;

pub fn open_files(limit: u64) -> Finding {
    const CHECK: &str = "open files";
    if limit >= AMPLE_OPEN_FILES {
        return Finding::ok(CHECK, format!("the limit is {limit}"));
    }
    Finding::new(
        Level::Warning,
        CHECK,
        format!("the limit is {limit}, and each end of a connection takes up to 3 descriptors"),
        format!("raise it: ulimit -n {AMPLE_OPEN_FILES}; for a service, LimitNOFILE="),
    )
}

pub fn address_space(limit: u64) -> Finding {
    Finding::new(
        Level::Warning,
        "address space",
        format!(
            "the limit is {}, and a job maps the whole of a workspace in memory",
            Size(limit)
        ),
        "lift it: ulimit -v unlimited; for a service, LimitAS=infinity",
    )
}
