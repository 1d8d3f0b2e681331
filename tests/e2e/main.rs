//! Real fio with the release plugin: on `shm` on the host, and on `rdma` in the guest.
//!
//! A test named `..._on_shm` runs on the host alone. One named `..._on_rdma` or `..._in_the_guest`
//! is `#[ignore]`d, and runs in the guest alone. `tests/lab/guests` has the words for tests that
//! need a particular guest.

mod apm;
mod append_log;
mod arrivals;
mod back_ends;
mod bad_links;
mod bad_peers;
mod breakdown;
mod card_events;
mod cards;
mod classic_names;
mod clean_output;
mod connections;
mod copy;
mod crowds;
mod disk_conditions;
mod disk_failures;
mod disk_power_cut;
mod disks;
mod endings;
mod examples;
mod first_run;
mod fleet;
mod flush_coverage;
mod flush_method;
mod goodbyes;
mod inherited;
mod job_files;
mod leaks;
mod loading;
mod local;
mod logs;
mod media;
mod memory;
mod mock;
mod open_loop;
mod ordinary_use;
mod packages;
mod peer_failures;
mod persist;
mod polling;
mod port_counters;
mod power_cut;
mod queue_pairs;
mod random_jobs;
mod reads;
mod refusals;
mod replicas;
mod report;
mod safe_files;
mod shortages;
mod signals;
mod spellings;
mod staged_jobs;
mod token;
mod wire;
mod workspaces;
