//! The command with other fio releases.

use std::fs;

use crate::common::*;
use harness::{Lab, fio_release as fio};

/// A local fio as the client and a fio server as the target, and the other way round: both forms of
/// fio's JSON.
fn sweeps_with(release: &str) {
    let lab = Lab::new();
    let server = FioServer::start(&lab, lab.program(fio(release)));
    let axes = "load = 10\nbackground = ['none', { fio.random_distribution = 'zipf:1.2' }]";
    for [target, client] in [[&*server.address, "local"], ["local", &server.address]] {
        let command = sweep(&lab, lab.ports(3), &plan(1, briefly(), axes))
            .arg("--fio")
            .arg(fio(release));
        command
            .args(["--shm", "--target", target, "--client", client])
            .run()
            .succeeded();
        let rows = report_rows(&lab);
        for row in &rows {
            assert_agrees_with_fio(row, &saved(&lab, row, 1, "client-1.json"));
        }
        assert!(number(&rows[1], "background_mb_s") > 0.0);
        assert!(report_page(&lab).contains(&format!("fio-{release}")));
        assert!(report_page(&lab).contains("Worst latency in each"));
        fs::remove_dir_all(lab.path("results")).unwrap();
    }
}

#[test]
#[ignore = "needs other fio releases"]
fn sweeps_with_fio_3_25_on_shm() {
    sweeps_with("3.25");
}

#[test]
#[ignore = "needs other fio releases"]
fn sweeps_with_fio_3_33_on_shm() {
    sweeps_with("3.33");
}

#[test]
#[ignore = "needs other fio releases"]
fn sweeps_with_fio_3_39_on_shm() {
    sweeps_with("3.39");
}

#[test]
#[ignore = "make compat, with micromamba for fio 3.41"]
fn sweeps_with_fio_3_41_on_shm() {
    sweeps_with("3.41");
}

#[test]
#[ignore = "needs other fio releases"]
fn a_host_with_another_release_is_named() {
    let lab = Lab::new();
    let servers =
        ["3.33", "3.25", "3.39"].map(|release| FioServer::start(&lab, lab.program(fio(release))));
    let run = across(sweep(&lab, lab.ports(3), &plan(1, briefly(), "")), &servers)
        .arg("--fio")
        .arg(fio("3.33"))
        .run();
    let named = |server: &FioServer| {
        run.stderr
            .lines()
            .any(|line| line.contains(&server.address) && line.contains("same fio release"))
    };
    assert_eq!(servers.each_ref().map(named), [false, true, true], "{run}");
}

#[test]
#[ignore = "needs other fio releases"]
fn the_doctor_sees_classic_engines_that_hide_ours() {
    let lab = Lab::new();
    let run = fiorpma(&lab)
        .args(["doctor", "--fio"])
        .arg(fio("classic"))
        .arg("--plugin")
        .arg(harness::library())
        .run()
        .succeeded();
    assert!(
        run.stdout
            .lines()
            .any(|line| line.starts_with("warning") && line.contains("librpma_gpspm_server")),
        "{run}"
    );
}
