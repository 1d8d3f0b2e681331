//! The command on real fio: on `shm` on the host, and on `rdma` in the guest.
//!
//! A test that does not depend on the transport has `on_shm` in its name, which the guest skips.

mod baselines;
#[path = "../common/mod.rs"]
mod common;
mod disks;
mod doctor;
mod doctor_jobs;
mod fabric;
mod hosts;
mod load;
mod over_time;
mod perftest;
mod placement;
mod queue_pairs;
mod replicas;
mod resume;
mod script;
mod sharing;
mod ssh;
mod sshd;
mod sweep;
mod token;
mod workspace;
