//! The limits on this process that can stop a job.

use rustix::process::{Resource, getrlimit};

use crate::System;

const CAP_IPC_LOCK: u64 = 1 << 14;
/// More than librdmacm holds at once while it opens a device.
const SPARE_DESCRIPTORS: usize = 6;

/// `ulimit -n`.
pub fn open_files() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// `ulimit -Hn`, to which a server raises its own limit.
pub fn most_open_files() -> u64 {
    getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX)
}

/// `ulimit -v` in bytes, if there is one.
pub fn address_space() -> Option<u64> {
    getrlimit(Resource::As).current
}

/// `ulimit -l` in bytes, if there is one.
pub fn lock_limit() -> Option<u64> {
    getrlimit(Resource::Memlock).current
}

/// The [`lock_limit`], if it binds this process.
pub fn locked_memory(system: &System) -> Option<u64> {
    lock_limit().filter(|_| !may_lock_any_memory(system))
}

pub fn may_lock_any_memory(system: &System) -> bool {
    // A capability held only inside a container's user namespace does not lift the limit.
    let real_root = system
        .read("proc/self/uid_map")
        .is_none_or(|map| map.ends_with(&u32::MAX.to_string()));
    real_root && system.status_mask("CapEff") & CAP_IPC_LOCK != 0
}

/// Whether this process has next to no descriptor left. Some libraries report that as another
/// error. Asking takes no descriptor.
pub fn descriptors_are_short() -> bool {
    let is_free = |number: &u64| std::fs::read_link(format!("/proc/self/fd/{number}")).is_err();
    let mut free = (0..open_files()).rev().filter(is_free);
    free.nth(SPARE_DESCRIPTORS - 1).is_none()
}
