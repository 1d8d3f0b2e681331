use std::fs;

use harness::{Fio, Lab, Outcome, guest};

use crate::common::fiorpma;

pub fn doctor(lab: &Lab) -> Fio {
    fiorpma(lab).args(["doctor", "--json"])
}

#[track_caller]
pub fn assert_found(run: &Outcome, level: &str, check: &str, words: &str) {
    let json: serde_json::Value = serde_json::from_str(&run.stdout).unwrap();
    let findings = json["findings"].as_array().unwrap();
    assert!(
        findings
            .iter()
            .all(|it| it["level"] == "ok" || it["remedy"].is_string()),
        "{run}"
    );
    let found = |it: &serde_json::Value| {
        it["level"] == level
            && it["check"] == check
            && it["message"].as_str().unwrap().contains(words)
    };
    assert!(
        findings.iter().any(found),
        "no {level} for {check} with {words:?} from {run}"
    );
    assert_eq!(json["can_run"], run.code() == Some(0));
}

#[test]
fn a_host_that_can_run_on_shm_passes_and_is_left_as_it_was() {
    let lab = Lab::new();
    let run = doctor(&lab)
        .env("LD_LIBRARY_PATH", harness::release_folder())
        .arg("--plugin")
        .arg(harness::library())
        .run()
        .succeeded();
    assert_found(&run, "ok", "fio", "fio-3.");
    assert_found(&run, "ok", "fiorpma", &release::name());
    let runs = format!("{} runs in this fio", release::name());
    assert_found(&run, "ok", "plugin", &runs);
    assert_found(&run, "ok", "classic names", "finds ours");
    assert_eq!(
        fs::read_dir(&run.folder).unwrap().count(),
        2,
        "only stdout and stderr"
    );
}

#[test]
fn no_fio_or_no_plugin_stops_a_run_even_on_shm() {
    let lab = Lab::new();
    let run = doctor(&lab)
        .args(["--fio", "./no-fio"])
        .run()
        .failed_with(&[]);
    assert_found(&run, "error", "fio", "cannot run ./no-fio");
    let run = doctor(&lab)
        .arg("--plugin")
        .arg(lab.file("empty.so", ""))
        .run()
        .failed_with(&[]);
    assert_found(&run, "error", "plugin", "cannot load the plugin");
}

#[test]
#[ignore = "needs the guest"]
fn soft_roce_and_the_nvdimm_are_described() {
    let lab = Lab::alone();
    let device = guest::device_dax();
    guest::soft_reserved_dax("device_dax");
    let unprivileged = [
        "prlimit",
        "--memlock=65536",
        "setpriv",
        "--bounding-set=-ipc_lock",
    ];
    let run = doctor(&lab)
        .under(unprivileged)
        .arg("--plugin")
        .arg(harness::library())
        .run()
        .succeeded();
    assert_found(&run, "note", "rdma device", "rxe0 is software");
    assert_found(&run, "ok", "rdma port", "rxe0 port 1 is ACTIVE");
    assert_found(&run, "ok", "rdma address", guest::ADDRESS);
    assert_found(&run, "ok", "rdma mtu", "4096");
    match std::env::var("LAB_DEBIAN").as_deref() {
        Ok("forky") => assert_found(&run, "ok", "rdma paging", "on-demand paging"),
        _ => assert_found(&run, "note", "rdma paging", "no on-demand paging"),
    }
    assert_found(&run, "warning", "locked memory", "64 KiB");
    assert_found(&run, "warning", "rdma job", "ulimit -l");
    assert_found(&run, "warning", "dax", device.to_str().unwrap());
    let unnamed = "(persistent, but the firmware names no persistence domain)";
    assert_found(&run, "warning", "persistence", unnamed);
    assert_found(&run, "warning", "dax", unnamed);
    assert_found(
        &run,
        "warning",
        "dax",
        "(not persistent: it is soft-reserved",
    );
}

#[test]
fn low_limits_are_found_on_shm() {
    let lab = Lab::new();
    let limited = doctor(&lab).under(["prlimit", "--nofile=100", "--as=8589934592"]);
    let run = limited
        .arg("--plugin")
        .arg(harness::library())
        .run()
        .succeeded();
    assert_found(&run, "warning", "open files", "the limit is 100,");
    assert_found(&run, "warning", "address space", "8 GiB");
}

#[test]
#[ignore = "needs the guest"]
fn a_missing_node_or_provider_is_found() {
    let lab = Lab::new();
    for (change, [cause, remedy]) in guest::BROKEN_RDMA {
        // Without fio the other checks are quick.
        let run = doctor(&lab)
            .args(["--fio", "./no-fio"])
            .under(guest::after(change))
            .run();
        assert_found(&run, "warning", "rdma access", cause);
        assert!(run.stdout.contains(remedy), "{run}");
    }
}
