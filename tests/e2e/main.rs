//! Real fio with the release plugin: on `shm` on the host, and on `rdma` in the guest.
//!
//! A test named `..._on_shm` runs on the host alone. One named `..._on_rdma` or `..._in_the_guest`
//! is `#[ignore]`d, and runs in the guest alone. `make test` runs them all.

mod apm;
mod classic_names;
mod connections;
mod first_run;
mod flush_coverage;
mod job_files;
mod persist;
mod polling;
mod reads;
mod report;
mod wire;
mod workspaces;
