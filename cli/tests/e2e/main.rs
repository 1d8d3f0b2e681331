//! The command on real fio: on `shm` on the host, and on `rdma` in the guest.

#[path = "../common/mod.rs"]
mod common;
mod doctor;
mod hosts;
mod resume;
mod sweep;
mod workspace;
