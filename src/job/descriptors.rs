//! Room for the descriptors of many connections.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::error::{Context, Result, ensure};

/// The usual soft limit of 1024 is there for programs that use `select`, and any may raise it. `what`
/// needs at least `least` descriptors.
pub fn make_room(least: u64, what: impl std::fmt::Display) -> Result<()> {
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
