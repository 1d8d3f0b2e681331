//! Runs the `fiorpma` command on real fio, and reads what it leaves.
#![allow(dead_code, reason = "each test binary uses a part")]

pub mod samples;

use std::{collections::HashMap, fs, net::TcpStream, path::Path};

use harness::{Fio, Lab, Process, guest, wait_until};
use serde_json::Value;

pub type Row = HashMap<String, String>;

pub fn fiorpma(lab: &Lab) -> Fio {
    lab.program(env!("CARGO_BIN_EXE_fiorpma"))
}

/// A plan of one study, of blocking servers unless `axes` says otherwise, so that it runs on any
/// number of CPUs.
pub fn plan(repeats: u32, runtime: &str, axes: &str) -> String {
    let wait = if axes.contains("wait") {
        ""
    } else {
        "wait = 'blocking'"
    };
    let study = format!("[[study]]\nshow = 'latency'\nagainst = 'block_size'\n{wait}\n{axes}");
    format!("repeats = {repeats}\nruntime = '{runtime}'\nramp_time = 0\nsize = '1m'\n{study}")
}

/// Long enough for some I/O under emulation.
pub fn briefly() -> &'static str {
    if guest::inside() { "400ms" } else { "50ms" }
}

/// A sweep into the scratch folder's `results`, on `rdma` in the guest. It still needs its hosts.
pub fn sweep(lab: &Lab, port: u16, plan: &str) -> Fio {
    let command = fiorpma(lab)
        .args(["sweep", "--port", &port.to_string()])
        .arg("--out")
        .arg(lab.path("results"));
    let command = command
        .arg("--plan")
        .arg(lab.file("plan.toml", plan))
        .arg("--plugin")
        .arg(harness::library());
    if guest::inside() {
        command.args(["--address", guest::ADDRESS])
    } else {
        command
    }
}

/// A `fio --server` on loopback.
pub struct FioServer {
    pub address: String,
    pub process: Process,
}

impl FioServer {
    /// It finds the plugin on its loader's path, as if that were installed.
    pub fn start(lab: &Lab, fio: Fio) -> Self {
        let port = lab.port();
        let address = format!("127.0.0.1,{port}");
        let process = fio
            .env("LD_LIBRARY_PATH", harness::release_folder())
            .arg(format!("--server={address}"))
            .start();
        wait_until("a fio server", || {
            TcpStream::connect(("127.0.0.1", port)).ok()
        });
        Self { address, process }
    }
}

/// The first is the target.
pub fn across(command: Fio, servers: &[FioServer]) -> Fio {
    let clients = servers[1..]
        .iter()
        .flat_map(|server| ["--client", &server.address]);
    command
        .args(["--target", &servers[0].address])
        .args(clients)
        .args((!guest::inside()).then_some("--shm"))
}

/// On `shm`.
pub fn wait_for_a_connection(port: u16) {
    // An accepted connection has its listener's name, and the state 03.
    let is_connection = |line: &str| {
        line.ends_with(&format!("@fiorpma/{port}")) && line.split(' ').nth(5) == Some("03")
    };
    wait_until("the client to connect", || {
        fs::read_to_string("/proc/net/unix")
            .unwrap()
            .lines()
            .any(is_connection)
            .then_some(())
    });
}

pub const FIRST_RUNS: &str = "runs/gpspm-blocking-bs512-t1-d1-b1-r0-random-rate0-load0-auto";

pub fn copy_sample(lab: &Lab, name: &str) {
    copy_stored(lab, "results-v1", name);
}

pub fn copy_stored(lab: &Lab, stored: &str, name: &str) {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests");
    lab.program("cp")
        .arg("-r")
        .arg(tests.join(stored))
        .arg(lab.path(name))
        .run()
        .succeeded();
}

pub fn edit(path: &Path, change: impl FnOnce(&mut Value)) {
    let mut json = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    change(&mut json);
    fs::write(path, format!("{json:#}\n")).unwrap();
}

pub fn rows(csv: &Path) -> Vec<Row> {
    csv::Reader::from_path(csv)
        .unwrap()
        .deserialize()
        .collect::<Result<_, _>>()
        .unwrap()
}

pub fn report_rows(lab: &Lab) -> Vec<Row> {
    rows(&lab.path("results/report.csv"))
}

pub fn column<'a>(rows: &'a [Row], name: &str) -> Vec<&'a str> {
    rows.iter().map(|row| row[name].as_str()).collect()
}

pub fn report_page(lab: &Lab) -> String {
    fs::read_to_string(lab.path("results/report.html")).unwrap()
}

/// A file of a run of the point that a row is about.
pub fn saved(lab: &Lab, row: &Row, repeat: u32, name: &str) -> String {
    let id = &row["id"];
    fs::read_to_string(lab.path(&format!("results/runs/{id}/{repeat}/{name}"))).unwrap()
}

/// fio's own statistics for the jobs of this name.
pub fn jobs(json: &str, name: &str) -> Vec<Value> {
    let json: Value = serde_json::from_str(json).unwrap();
    let all = json
        .get("jobs")
        .unwrap_or(&json["client_stats"])
        .as_array()
        .unwrap();
    all.iter()
        .filter(|job| job["jobname"] == name)
        .cloned()
        .collect()
}

pub fn number(row: &Row, name: &str) -> f64 {
    row[name]
        .parse()
        .unwrap_or_else(|_| panic!("no {name} in {row:?}"))
}

#[track_caller]
pub fn assert_figure(row: &Row, name: &str, expected: f64) {
    assert!(
        expected > 0.0 && (number(row, name) - expected).abs() < 1e-3,
        "{name} should be {expected} in {row:?}"
    );
}

/// The row of a single run of a single writing thread says what fio said.
#[track_caller]
pub fn assert_agrees_with_fio(row: &Row, json: &str) {
    assert_agrees_but_for_the_maximum(row, json);
    let most = &jobs(json, "client")[0]["write"]["lat_ns"]["max"];
    assert_figure(row, "max_us", most.as_f64().unwrap() / 1e3);
}

/// For a CSV of the last release, which has no such column.
#[track_caller]
pub fn assert_agrees_but_for_the_maximum(row: &Row, json: &str) {
    let [job] = &jobs(json, "client")[..] else {
        panic!("not one client in {json}")
    };
    let said = |path: &str| job["write"].pointer(path).unwrap().as_f64().unwrap();
    assert_figure(row, "bandwidth_mb_s", said("/bw_bytes") / 1e6);
    assert_figure(row, "kiops", said("/iops") / 1e3);
    assert_figure(row, "mean_us", said("/lat_ns/mean") / 1e3);
    assert_figure(row, "p50_us", said("/lat_ns/percentile/50.000000") / 1e3);
    if said("/lat_ns/N") >= 100.0 {
        assert_figure(row, "p99_us", said("/lat_ns/percentile/99.000000") / 1e3);
    } else {
        assert_eq!(row["p99_us"], "", "too few I/Os for a p99");
    }
}

/// What `fiorpma report --json` prints for a folder in the scratch folder.
pub fn figures(lab: &Lab, folder: &str, flags: &[&str]) -> Value {
    let report = fiorpma(lab)
        .args(["report", "--json"])
        .arg(lab.path(folder));
    serde_json::from_str(&report.args(flags).run().succeeded().stdout).unwrap()
}
