//! Every file in `fio-jobs/` runs, with nothing changed but its run times and sizes.

use harness::{Fio, Json, Lab, Outcome, checkout, guest, library};
use std::{collections::BTreeSet, fs};

const GPSPM_PAIRS: [(&str, &str); 6] = [
    ("latency-server", "latency-client"),
    ("latency-server", "fsync-client"),
    ("blocking-server", "mixed-client"),
    ("file-server", "verify-client"),
    ("bandwidth-server", "bandwidth-client"),
    ("many-server", "many-client"),
];
const SWEEP: (&str, &str) = ("lasting-server", "sweep-client");
const APM: (&str, &str) = ("apm-server", "apm-client");

fn shortened(line: &str) -> &str {
    match line.split_once('=') {
        Some(("runtime", _)) => "runtime=200ms",
        Some(("ramp_time", _)) => "ramp_time=0",
        Some(("size", "16m")) => "size=1m",
        Some(("size", _)) => "size=8m",
        _ => line,
    }
}

fn job_file(lab: &Lab, name: &str, port: u16) -> Fio {
    let text = fs::read_to_string(checkout().join(format!("fio-jobs/{name}.fio"))).unwrap();
    let lines: Vec<_> = text.lines().map(shortened).collect();
    let workspace = match name {
        "file-server" => lab.file("workspace", vec![0; 1 << 20]),
        _ => "malloc".into(),
    };
    let address = if guest::inside() {
        guest::ADDRESS
    } else {
        "localhost"
    };
    (lab.bare_fio().job_file(lines.join("\n")))
        .env("FIORPMA_LIB", library())
        .env("FIORPMA_TRANSPORT", lab.transport())
        .env("FIORPMA_ADDRESS", address)
        .env("FIORPMA_PORT", port.to_string())
        .env("FIORPMA_FILE", workspace)
}

fn jobs(run: &Outcome) -> Vec<Json> {
    run.json()
        .get("jobs")
        .as_array()
        .unwrap()
        .iter()
        .cloned()
        .map(Json)
        .collect()
}

/// Gives the bytes that the server persisted, and the client's outcome.
fn run_pair(lab: &Lab, (server, client): (&str, &str)) -> (u64, Outcome) {
    let port = lab.ports(2);
    let serving = job_file(lab, server, port).start();
    let client = job_file(lab, client, port).run().succeeded();
    let server = match server {
        "lasting-server" => serving.interrupt(),
        _ => serving.finish().succeeded(),
    };
    assert!(
        jobs(&client)
            .iter()
            .all(|job| job.written() + job.read() > 0),
        "{client}"
    );
    (jobs(&server)[0].written(), client)
}

#[test]
fn no_job_file_goes_untested() {
    let files = fs::read_dir(checkout().join("fio-jobs")).unwrap();
    let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    let present: BTreeSet<_> = names
        .filter_map(|name| Some(name.strip_suffix(".fio")?.to_owned()))
        .collect();
    let pairs = GPSPM_PAIRS.into_iter().chain([SWEEP, APM]);
    // `local` is what `make run` runs, which has a test of its own.
    let tested = pairs
        .flat_map(|(server, client)| [server, client])
        .chain(["local"]);
    assert_eq!(present, tested.map(String::from).collect());
}

#[test]
fn the_gpspm_pairs_persist_what_they_write() {
    let lab = Lab::new();
    for pair in GPSPM_PAIRS {
        let (persisted, client) = run_pair(&lab, pair);
        assert_eq!(persisted, jobs(&client)[0].written(), "{pair:?}");
    }
}

#[test]
fn the_sweep_leaves_a_report_for_each_point() {
    let lab = Lab::new();
    let (persisted, client) = run_pair(&lab, SWEEP);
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
    assert_eq!(run_pair(&Lab::new(), APM).0, 0);
}
