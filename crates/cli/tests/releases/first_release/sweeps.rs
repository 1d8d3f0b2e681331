//! The first release's plans, results and records, and sweeps between it and this one.

use std::{fs, path::PathBuf};

use harness::{Fio, Lab, first_release, library};
use record::Record;
use serde_json::Value;

use crate::common::*;

fn old_fiorpma(lab: &Lab) -> Fio {
    lab.program(first_release("target/release/fiorpma"))
}

fn old_plugin() -> PathBuf {
    first_release("target/release/libfiorpma.so")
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

/// Both builds have one version number, but only a later one records the medium.
fn is_old(record: &str) -> bool {
    !record.contains("\"medium\"")
}

fn holds(new: &Value, old: &Value) -> bool {
    match old.as_object() {
        Some(fields) => {
            (fields.iter()).all(|(key, old)| new.get(key).is_some_and(|it| holds(it, old)))
        }
        None => new == old,
    }
}

#[test]
#[ignore = "make compat, with git's history for release 32d4b3d"]
fn its_plan_gives_the_same_runs() {
    let lab = Lab::new();
    let plan = old_fiorpma(&lab).arg("plan").run().succeeded().stdout;
    let [old, new] = [old_fiorpma(&lab), fiorpma(&lab)].map(|command| {
        let command = sweep_by(command, &lab, 27204, &plan).arg("--plugin");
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
#[ignore = "make compat, with git's history for release 32d4b3d"]
fn its_results_and_records_open_whole_and_its_sweep_resumes() {
    let lab = Lab::alone();
    let (port, plan) = (lab.ports(2), plan(2, briefly(), "read_percent = 30"));
    let run = |command, plugin| {
        let command = sweep_by(command, &lab, port, &plan).arg("--local");
        command.arg("--plugin").arg(plugin).run().succeeded()
    };
    run(old_fiorpma(&lab), old_plugin());
    let csv = || fs::read_to_string(lab.path("results/report.csv")).unwrap();
    let (old_csv, old_rows) = (csv(), report_rows(&lab));
    assert_eq!(column(&old_rows, "status"), ["ok"]);

    let texts = records(&lab);
    assert!(texts.len() == 4 && texts.iter().all(|text| is_old(text)));
    for text in texts {
        let again = Record::parse(&text).unwrap().to_string();
        let [new, old] = [&again, &text].map(|text| text.parse().unwrap());
        assert!(holds(&new, &old), "{text}\nbecame {again}");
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
    let resumed = run(fiorpma(&lab), library());
    assert!(resumed.stderr.contains("1/1, "), "{resumed}");
    assert_eq!(column(&report_rows(&lab), "runs"), ["2"]);
    let ages = Vec::from_iter(records(&lab).iter().map(|text| is_old(text)));
    assert_eq!(ages, [true, true, false, false]);
}

#[test]
#[ignore = "make compat, with git's history for release 32d4b3d"]
fn its_sweep_of_the_built_in_plan_goes_on_with_that_plan() {
    let lab = Lab::alone();
    let port = lab.ports(4).to_string();
    let totals = [old_fiorpma(&lab), fiorpma(&lab)].map(|command| {
        let command = command.args(["sweep", "--local", "--quick", "--port", &port, "--out"]);
        let mut sweep = command
            .arg(lab.path("results"))
            .arg("--plugin")
            .arg(library())
            .start();
        sweep.wait_for(" left: round 1");
        sweep.interrupt();
        report_rows(&lab).len()
    });
    assert_eq!(totals[0], totals[1]);
}

#[test]
#[ignore = "make compat, with git's history for release 32d4b3d"]
fn what_its_plugin_lacks_is_left_out() {
    let lab = Lab::alone();
    let plan = plan(1, briefly(), "append_log = [0, 1]\nbaseline = 'local'");
    let command = sweep_by(fiorpma(&lab), &lab, lab.ports(2), &plan).arg("--local");
    command.arg("--plugin").arg(old_plugin()).run().succeeded();
    let rows = report_rows(&lab);
    assert_eq!(
        column(&rows, "status"),
        ["ok", "not possible", "not possible", "not possible"]
    );
    assert!(
        rows[1..]
            .iter()
            .all(|row| row["remarks"].contains("this release's plugin"))
    );
}

#[test]
#[ignore = "make compat, with git's history for release 32d4b3d"]
fn either_command_drives_the_others_plugin_under_fio_servers() {
    let lab = Lab::alone();
    let servers = [(); 2].map(|()| FioServer::start(&lab, lab.program("fio")));
    for (command, local, remote) in [
        (old_fiorpma(&lab), old_plugin(), library()),
        (fiorpma(&lab), library(), old_plugin()),
    ] {
        let command = sweep_by(command, &lab, lab.ports(2), &plan(1, briefly(), ""));
        let command = across(command, &servers).arg("--plugin").arg(local);
        command
            .arg("--remote-plugin")
            .arg(&remote)
            .run()
            .succeeded();

        let row = &report_rows(&lab)[0];
        assert_agrees_with_fio(row, &lab.shell("cat results/runs/*/1/client-1.json"));
        let ages = Vec::from_iter(records(&lab).iter().map(|text| is_old(text)));
        assert_eq!(ages, [remote == old_plugin(); 2]);
        fs::remove_dir_all(lab.path("results")).unwrap();
    }
}
