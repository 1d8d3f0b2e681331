//! The last release's plans, results and records, and sweeps between it and this one.

use std::{fs, path::PathBuf};

use harness::{Fio, LAST_VERSION, Lab, last_release, library};
use record::Record;

use crate::{common::*, figures::assert_holds};

pub fn old_fiorpma(lab: &Lab) -> Fio {
    lab.program(last_release("target/release/fiorpma"))
}

fn old_plugin() -> PathBuf {
    last_release("target/release/libfiorpma.so")
}

/// A sweep into `results`, by either release's command.
fn sweep_by(command: Fio, lab: &Lab, port: u16, plan: &str) -> Fio {
    let command = command.args(["sweep", "--port", &port.to_string()]);
    let command = command.arg("--out").arg(lab.path("results"));
    command.arg("--plan").arg(lab.file("plan.toml", plan))
}

/// Every record of a sweep of one point.
fn records(lab: &Lab) -> Vec<String> {
    let all = lab.shell("for file in results/runs/*/*/*.report.*; do echo \"$(< $file)\"; done");
    all.lines().map(String::from).collect()
}

fn is_old(record: &str) -> bool {
    Record::parse(record).unwrap().versions.fiorpma == LAST_VERSION
}

#[test]
#[ignore = "make compat, with git's history for the last release"]
fn its_plans_give_the_same_runs() {
    let lab = Lab::new();
    for words in [&["plan"][..], &["plan", "--quick"]] {
        let plan = old_fiorpma(&lab).args(words).run().succeeded().stdout;
        assert_same_runs(&lab, &plan);
    }
}

fn assert_same_runs(lab: &Lab, plan: &str) {
    let [old, new] = [old_fiorpma(lab), fiorpma(lab)].map(|command| {
        let command = sweep_by(command, lab, 27204, plan).arg("--plugin");
        let flags = ["--local", "--address", "192.0.2.1", "--dry-run"];
        command.arg(library()).args(flags).run().succeeded().stdout
    });
    let options = |jobs: &str| {
        let lines = jobs.lines().filter(|line| !line.starts_with([';', '#']));
        Vec::from_iter(lines.map(String::from))
    };
    let (old, new) = (options(&old), options(&new));
    let clients = |lines: &[String]| lines.iter().filter(|it| *it == "[client]").count();
    assert!(clients(&old) > 10 && clients(&old) == clients(&new));
    // A later release may add options, but gives every old one, in its order.
    let mut rest = new.iter();
    let lost = old.iter().find(|line| !rest.any(|it| it == *line));
    assert_eq!(lost, None);
}

#[test]
#[ignore = "make compat, with git's history for the last release"]
fn its_results_and_records_open_whole_and_only_it_resumes_its_sweep() {
    let lab = Lab::alone();
    let (port, plan) = (lab.ports(2), plan(2, briefly(), "read_percent = 30"));
    let run = |command, plugin| {
        let command = sweep_by(command, &lab, port, &plan).arg("--local");
        command.arg("--plugin").arg(plugin).run()
    };
    run(old_fiorpma(&lab), old_plugin()).succeeded();
    let csv = || fs::read_to_string(lab.path("results/report.csv")).unwrap();
    let (old_csv, old_rows) = (csv(), report_rows(&lab));
    assert_eq!(column(&old_rows, "status"), ["ok"]);

    let texts = records(&lab);
    assert!(texts.len() == 4 && texts.iter().all(|text| is_old(text)));
    for text in texts {
        let again = Record::parse(&text).unwrap().to_string();
        let [new, old] = [&again, &text].map(|text| text.parse().unwrap());
        assert_holds(&new, &old, "record");
    }

    fs::remove_file(lab.path("results/report.csv")).unwrap();
    let report = fiorpma(&lab).arg("report").arg(lab.path("results"));
    report.run().succeeded();
    let new_rows = report_rows(&lab);
    // A later release has more to remark on.
    assert!(new_rows[0]["remarks"].starts_with(&old_rows[0]["remarks"]));
    let heading = |csv: String| csv.lines().next().unwrap().to_owned();
    assert!(heading(csv()).starts_with(&heading(old_csv)));
    for name in old_rows[0].keys().filter(|&name| name != "remarks") {
        assert_eq!(column(&new_rows, name), column(&old_rows, name), "{name}");
    }

    lab.shell("rm -r results/runs/*/2");
    let began = format!("fiorpma {LAST_VERSION} began");
    run(fiorpma(&lab), library()).failed_with(&[&began, "finish it with that release"]);
    assert_eq!(records(&lab).len(), 2);
    run(old_fiorpma(&lab), old_plugin()).succeeded();
    assert_eq!(column(&report_rows(&lab), "runs"), ["2"]);
}

#[test]
#[ignore = "make compat, with git's history for the last release"]
fn a_sweep_names_the_host_that_has_its_plugin_and_runs_nothing() {
    let lab = Lab::new();
    let servers = [(); 2].map(|()| FioServer::start(&lab, lab.program("fio")));
    let command = || sweep_by(fiorpma(&lab), &lab, lab.ports(2), &plan(1, briefly(), ""));
    let local = command().args(["--local", "--plugin"]);
    let remote = across(command(), &servers).arg("--plugin").arg(library());
    for (command, host) in [
        (local, "this host"),
        (remote.arg("--remote-plugin"), &servers[0].address),
    ] {
        command.arg(old_plugin()).run().failed_with(&[
            "nothing was run",
            &format!("{host}: its fiorpma plugin is older"),
            "the same release of fiorpma on every host",
        ]);
        assert!(!lab.path("results/runs").exists());
    }
}

/// Its command makes up no token, and so needs nothing of the plugin that has changed.
#[test]
#[ignore = "make compat, with git's history for the last release"]
fn its_command_drives_our_plugin_under_fio_servers() {
    let lab = Lab::alone();
    let servers = [(); 2].map(|()| FioServer::start(&lab, lab.program("fio")));
    let command = sweep_by(
        old_fiorpma(&lab),
        &lab,
        lab.ports(2),
        &plan(1, briefly(), ""),
    );
    let command = across(command, &servers).arg("--plugin").arg(old_plugin());
    command
        .arg("--remote-plugin")
        .arg(library())
        .run()
        .succeeded();

    let row = &report_rows(&lab)[0];
    assert_agrees_but_for_the_maximum(row, &lab.shell("cat results/runs/*/1/client-1.json"));
    let ages = Vec::from_iter(records(&lab).iter().map(|text| is_old(text)));
    assert_eq!(ages, [false; 2]);
}
