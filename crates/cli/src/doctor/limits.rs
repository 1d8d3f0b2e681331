//! The limits on descriptors and on address space.

use record::limits::MAX_CONNECTIONS;

use super::finding::{Finding, Level};
use crate::units::Size;

const USUAL_OPEN_FILES: u64 = 1024;
/// On `shm`. RDMA takes fewer.
const OF_A_CONNECTION: u64 = 3;
const AMPLE_OPEN_FILES: u64 = OF_A_CONNECTION * MAX_CONNECTIONS as u64 + USUAL_OPEN_FILES;

/// A server raises its own limit to the hard one, and so does a client with several queue pairs.
pub fn open_files(soft: u64, hard: u64) -> Finding {
    const CHECK: &str = "open files";
    let limits =
        format!("the limit is {soft}, and a server raises its own to the hard one, {hard}");
    let each = format!("each end of a connection takes up to {OF_A_CONNECTION} descriptors");
    if hard < AMPLE_OPEN_FILES {
        let level = if hard < USUAL_OPEN_FILES {
            Level::Warning
        } else {
            Level::Note
        };
        let remedy = format!(
            "for {MAX_CONNECTIONS} connections, raise that to {AMPLE_OPEN_FILES}: nofile in \
             /etc/security/limits.conf; for a service, LimitNOFILE="
        );
        Finding::new(level, CHECK, format!("{limits}; {each}"), remedy)
    } else if soft < USUAL_OPEN_FILES {
        let remedy = format!("for many clients in one fio, raise it: ulimit -n {USUAL_OPEN_FILES}");
        Finding::new(Level::Note, CHECK, format!("{limits}; {each}"), remedy)
    } else {
        Finding::ok(CHECK, limits)
    }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::testing::assert_found;

    #[test]
    fn a_server_is_bound_only_by_the_hard_limit() {
        for (soft, hard, level, words) in [
            (1024, 524_288, Level::Ok, "the hard one, 524288"),
            (100, 524_288, Level::Note, "ulimit -n 1024"),
            (
                1024,
                4096,
                Level::Note,
                "for 4096 connections, raise that to 13312",
            ),
            (100, 100, Level::Warning, "limits.conf"),
        ] {
            assert_found(&[open_files(soft, hard)], level, &[words]);
        }
    }
}
