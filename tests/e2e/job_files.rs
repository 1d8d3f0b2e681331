//! Every file in `fio-jobs/` runs.

use crate::{
    examples::*,
    power_cut,
    staged_jobs::{COPY, SSD},
};
use harness::{Json, Lab, checkout};
use std::{collections::BTreeSet, fs, path::PathBuf};

const FLUSH: (&str, &str) = ("flush-server", "flush-client");
const LOG: (&str, &str) = ("latency-server", "log-client");
const LOAD: (&str, &str) = ("latency-server", "load-client");

fn folder() -> PathBuf {
    checkout().join("fio-jobs")
}

#[test]
fn no_job_file_goes_untested_on_shm() {
    let files = fs::read_dir(folder()).unwrap();
    let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    let present: BTreeSet<_> = names
        .filter_map(|name| Some(name.strip_suffix(".fio")?.to_owned()))
        .collect();
    let pairs = GPSPM_PAIRS
        .into_iter()
        .chain([SWEEP, APM, FLUSH, LOG, LOAD, SSD, COPY]);
    // `local` is what `make run` runs, which has a test of its own.
    let tested = pairs.flat_map(|(server, client)| [server, client]).chain([
        "local",
        "replicas-client",
        "power-cut-write",
        "power-cut-check",
    ]);
    assert_eq!(present, tested.map(String::from).collect());
}

#[test]
fn the_gpspm_pairs_persist_what_they_write() {
    gpspm_pairs_persist_what_they_write(&Lab::alone(), &folder());
}

#[test]
fn the_sweep_leaves_a_report_for_each_point_on_shm() {
    let lab = Lab::alone();
    let (persisted, client) = run_pair(&lab, &folder(), SWEEP);
    let flushed = |job: &Json| client.report(job.text("jobname")).counter("bytes");
    assert_eq!(persisted, jobs(&client).iter().map(flushed).sum::<u64>());
    assert_eq!(
        persisted,
        client.job("write-256").written() + client.job("write-4k").written()
    );
}

#[test]
#[ignore = "needs the guest"]
fn the_apm_pair_leaves_the_server_idle_on_rdma() {
    assert_eq!(run_pair(&Lab::alone(), &folder(), APM).0, 0);
}

#[test]
#[ignore = "needs a guest with FLUSH"]
fn the_pair_for_the_flush_operation_leaves_the_server_idle() {
    harness::native_flush::require();
    assert_eq!(run_pair(&Lab::alone(), &folder(), FLUSH).0, 0);
}

#[test]
fn the_log_and_the_open_loop_persist_what_they_write_on_shm() {
    for pair in [LOG, LOAD] {
        let (persisted, client) = run_pair(&Lab::alone(), &folder(), pair);
        assert_eq!(persisted, jobs(&client)[0].written(), "{pair:?}");
    }
}

#[test]
fn three_servers_persist_what_the_replicas_client_writes_on_shm() {
    let lab = Lab::alone();
    let port = lab.ports(3);
    let servers =
        [0, 1, 2].map(|index| job_file(&lab, &folder(), "latency-server", port + index).start());
    let replicas = format!("localhost:{},localhost:{}", port + 1, port + 2);
    let client =
        job_file(&lab, &folder(), "replicas-client", port).env("FIORPMA_REPLICAS", replicas);
    let written = jobs(&client.run().succeeded())[0].written();
    for server in servers {
        assert!(written > 0 && jobs(&server.finish().succeeded())[0].written() == written);
    }
}

#[test]
fn the_power_cut_test_checks_just_the_completed_writes() {
    power_cut::checks_just_the_completed_writes(&Lab::new(), |fio| fio);
}
