//! Room for the descriptors of many connections.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{
    config::{Config, TransportKind, options::Side},
    error::{Context, Result, ensure},
};

/// The usual soft limit of 1024 is there for programs that use `select`, and any may raise it. `what`
/// names the option that asks for so many connections.
pub fn make_room(config: &Config, connections: u64, what: impl std::fmt::Display) -> Result<()> {
    let least = connections
        * match (config.transport, config.side()) {
            // A socket and two doorbells.
            (TransportKind::Shm, _) => 3,
            // A channel for events and one for completions.
            (TransportKind::Rdma, Side::Client) => 2,
            (TransportKind::Rdma, Side::Server) => 1,
        };
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let hard = maximum.unwrap_or(u64::MAX);
    ensure!(
        least <= hard,
        EMFILE,
        "{what} needs {least} descriptors or more, and the hard limit of `ulimit -n` is {hard}; raise \
         that, or nofile in /etc/security/limits.conf"
    );
    let current = maximum;
    setrlimit(Resource::Nofile, Rlimit { current, maximum }).context("cannot raise `ulimit -n`")
}
