//! Runs the files of a `fio-jobs/`, with nothing changed but their run times and sizes. `make compat` uses this too.

use harness::{Fio, Json, Lab, Outcome, guest, library};
use std::{fs, path::Path};

pub const GPSPM_PAIRS: [(&str, &str); 6] = [
    ("latency-server", "latency-client"),
    ("latency-server", "fsync-client"),
    ("blocking-server", "mixed-client"),
    ("file-server", "verify-client"),
    ("bandwidth-server", "bandwidth-client"),
    ("many-server", "many-client"),
];
pub const SWEEP: (&str, &str) = ("lasting-server", "sweep-client");
pub const APM: (&str, &str) = ("apm-server", "apm-client");

fn shortened(line: &str) -> &str {
    match line.split_once('=') {
        Some(("runtime", _)) => "runtime=200ms",
        Some(("ramp_time", _)) => "ramp_time=0",
        Some(("size", "16m")) => "size=1m",
        Some(("size", _)) => "size=8m",
        _ => line,
    }
}

pub fn job_file(lab: &Lab, folder: &Path, name: &str, port: u16) -> Fio {
    let text = fs::read_to_string(folder.join(format!("{name}.fio"))).unwrap();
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

pub fn jobs(run: &Outcome) -> Vec<Json> {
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
pub fn run_pair(lab: &Lab, folder: &Path, (server, client): (&str, &str)) -> (u64, Outcome) {
    let port = lab.ports(2);
    let serving = job_file(lab, folder, server, port).start();
    let client = job_file(lab, folder, client, port).run().succeeded();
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

pub fn gpspm_pairs_persist_what_they_write(lab: &Lab, folder: &Path) {
    for pair in GPSPM_PAIRS {
        let (persisted, client) = run_pair(lab, folder, pair);
        assert!(persisted > 0, "{pair:?}");
        assert_eq!(persisted, jobs(&client)[0].written(), "{pair:?}");
    }
}
