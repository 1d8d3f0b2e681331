//! The command on real fio: on `shm` on the host, and on `rdma` in the guest.
//!
//! A test that does not depend on the transport has `on_shm` in its name, which the guest skips.

mod baselines;
#[path = "../common/mod.rs"]
mod common;
mod doctor;
mod fabric;
mod hosts;
mod load;
mod replicas;
mod resume;
mod sweep;
mod workspace;
