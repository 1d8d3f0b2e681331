//! Every file in `fio-jobs/` runs.

use crate::examples::*;
use harness::{Json, Lab, checkout};
use std::{collections::BTreeSet, fs, path::PathBuf};

const FLUSH: (&str, &str) = ("flush-server", "flush-client");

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
    let pairs = GPSPM_PAIRS.into_iter().chain([SWEEP, APM, FLUSH]);
    // `local` is what `make run` runs, which has a test of its own.
    let tested = pairs
        .flat_map(|(server, client)| [server, client])
        .chain(["local"]);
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
