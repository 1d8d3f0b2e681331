//! `fiorpma report --fail-if-worse`: no worse, worse, or cannot tell.

mod common;

use std::fs;

use common::{samples::*, *};
use harness::{Lab, Outcome};
use serde_json::{Value, json};

fn gate(lab: &Lab, flags: &[&str]) -> Outcome {
    let report = fiorpma(lab)
        .arg("report")
        .args([lab.path("old"), lab.path("new")]);
    report.args(["--fail-if-worse", "20%"]).args(flags).run()
}

#[track_caller]
fn assert_gate(lab: &Lab, code: i32, words: &[&str]) {
    let outcome = gate(lab, &[]);
    let has_words = words.iter().all(|it| outcome.stdout.contains(it));
    assert!(outcome.code() == Some(code) && has_words, "{outcome}");
}

/// Points at depths from 2 on, each with the microseconds of its runs.
fn depths(lab: &Lab, folder: &str, points: &[&[u64]]) {
    lab.shell(&format!("rm -rf {folder}"));
    let point = |(depth, runs): (u32, &&[u64])| {
        (format!("d{depth}"), json!({"depth": depth}), runs.to_vec())
    };
    let points = Vec::from_iter((2..).zip(points).map(point));
    made_up_runs(lab, folder, json!({"against": "depth"}), &points);
}

#[test]
fn the_gate_names_what_is_worse_missing_or_inconclusive() {
    let lab = Lab::new();
    ["old", "new"]
        .into_iter()
        .for_each(|name| sample(&lab, name));
    assert!(
        gate(&lab, &[])
            .succeeded()
            .stdout
            .contains("Passed: of 30 figures, 0 worse")
    );

    let divide_bandwidth = |divisor: f64| {
        edit_runs(&lab, "new", "client-1.json", |json| {
            for direction in ["read", "write"] {
                let bytes = &mut json["jobs"][0][direction]["bw_bytes"];
                *bytes = json!(bytes.as_f64().unwrap() / divisor);
            }
        })
    };
    divide_bandwidth(1.26);
    assert_gate(&lab, 4, &["Inconclusive: ", "22.7 MB/s to 18.0 MB/s"]);
    divide_bandwidth(100.0);
    let failed = gate(&lab, &["--json"]);
    let finding = &failed.stdout.parse::<Value>().unwrap()["gate"]["findings"][0];
    assert_eq!(failed.code(), Some(3));
    assert_eq!(
        ["outcome", "point", "figure"].map(|key| &finding[key]),
        ["worse", "d4-r30", "bandwidth_mb_s"]
    );

    lab.shell("rm -r new");
    sample(&lab, "new");
    for (damage, words) in [
        ("rm -r new/runs/apm-*/2", "depth 4: only 1 of 2 runs made"),
        (
            "rm new/runs/gpspm-*/2/target.json",
            "depth 4: partly failed",
        ),
        ("rm -r new/runs/gpspm-*", "depth 4: not run"),
    ] {
        lab.shell(damage);
        let failed = gate(&lab, &[]);
        assert!(
            failed.code() == Some(3) && failed.stdout.contains(words),
            "{failed}"
        );
    }
    let alone = fiorpma(&lab)
        .args(["report", "--fail-if-worse=5%"])
        .arg(lab.path("old"));
    assert_eq!(
        alone.run().failed_with(&["give the old folder"]).code(),
        Some(2)
    );
}

#[test]
fn the_gate_judges_syncs_and_says_when_it_cannot_tell() {
    let lab = Lab::new();
    for folder in ["old", "new"] {
        let points = [("fsync", json!({"persist": "fsync"}), 1)];
        made_up(&lab, folder, json!({"against": "depth"}), &points);
    }
    for run in [1, 2] {
        edit(
            &lab.path(&format!("new/runs/fsync/{run}/client-1.json")),
            |json| json["jobs"][0]["sync"]["lat_ns"]["mean"] = json!(500_000),
        );
    }
    let loss = "Mean sync latency went from 50.0 µs to 500 µs, 10.0 times as high";
    let failed = gate(&lab, &[]);
    assert!(
        failed.code() == Some(3) && failed.stdout.contains(loss),
        "{failed}"
    );

    edit(&lab.path("new/results.json"), |json| {
        json["plan"]["repeats"] = json!(1)
    });
    assert_gate(&lab, 4, &[&format!("{loss} (noise unknown)")]);
}

#[test]
fn points_that_are_all_slower_are_worse_together_and_the_page_says_the_same() {
    let lab = Lab::new();
    depths(
        &lab,
        "old",
        &[&[80, 120], &[120, 80], &[85, 115], &[110, 90]],
    );
    // 1.65 to 2.55 times as slow, and no point tells by itself.
    depths(
        &lab,
        "new",
        &[&[200, 130], &[160, 240], &[180, 260], &[300, 210]],
    );
    assert_gate(
        &lab,
        3,
        &[
            "Worse: new, all points together: Mean latency",
            "20 figures, 0 worse",
        ],
    );
    let page = lab.path("both.html");
    gate(&lab, &["--out", page.to_str().unwrap()]);
    let page = fs::read_to_string(page).unwrap();
    assert!(page.contains("<b>Gate.</b> Failed: "));

    let new = lab.path("new");
    let overall = answer(&figures(&lab, "old", &[new.to_str().unwrap()]), "Overall");
    assert!(
        overall.contains("together, mean latency is 2.06 times as high (worse)"),
        "{overall}"
    );
    let (_, rest) = overall.split_once("at least ").unwrap();
    let loss: f64 = rest.split_once('%').unwrap().0.parse().unwrap();
    for (limit, code) in [(loss - 1.0, 3), (loss + 1.0, 4), (160.0, 0)] {
        let report = fiorpma(&lab).arg("report").args([&lab.path("old"), &new]);
        let outcome = report.arg(format!("--fail-if-worse={limit}%")).run();
        assert_eq!(outcome.code(), Some(code), "{outcome}");
    }
}

#[test]
fn a_round_that_was_slow_at_every_point_is_no_proof() {
    let lab = Lab::new();
    depths(&lab, "old", &[&[100, 101, 99][..]; 12]);
    depths(&lab, "new", &[&[100, 300, 99][..]; 12]);
    assert_gate(&lab, 4, &["Cannot tell: ", "`repeats = 6`"]);
}

#[test]
fn single_runs_cannot_tell_a_loss_and_pass_only_without_one() {
    let lab = Lab::new();
    depths(&lab, "old", &[&[10], &[10]]);
    depths(&lab, "new", &[&[10], &[12]]);
    assert_gate(&lab, 0, &["Passed: "]);
    depths(&lab, "new", &[&[10], &[130]]);
    assert_gate(
        &lab,
        4,
        &[
            "13.0 times as high (noise unknown)",
            "To settle it, measure both sweeps with `repeats = 5`",
        ],
    );
    let all: Value = gate(&lab, &["--json"]).stdout.parse().unwrap();
    let gate = &all["gate"];
    assert_eq!(
        (&gate["passed"], &gate["verdict"]),
        (&json!(false), &json!("cannot_tell"))
    );
    assert_eq!(gate["remedies"].as_array().unwrap().len(), 1);
}

#[test]
fn a_baseline_that_lacks_runs_cannot_tell() {
    let lab = Lab::new();
    depths(&lab, "new", &[&[10, 10], &[10, 10]]);
    for (damage, words) in [
        ("rm -r old/runs/d3/2", "depth 3: only 1 of 2 runs made"),
        ("rm -r old/runs/d3", "depth 3: not run"),
        ("rm old/runs/d3/2/target.json", "depth 3: partly failed"),
        ("rm -r old/runs", "no figure in common"),
    ] {
        depths(&lab, "old", &[&[10, 10], &[10, 10]]);
        lab.shell(damage);
        assert_gate(&lab, 4, &[words, "make the runs that old lacks"]);
    }
}

#[test]
fn a_percentile_passes_only_if_some_run_is_within_the_limit() {
    let lab = Lab::new();
    depths(&lab, "old", &[&[10, 10]]);
    // Each run has 10,000 I/Os, of which the slowest two took so many microseconds.
    let tails = |folder: &str, tails: [u64; 2]| {
        for (run, tail) in (1..).zip(tails) {
            let bins = json!({"9999": 9998, (tail * 1000).to_string(): 2});
            edit(
                &lab.path(&format!("{folder}/runs/d2/{run}/client-1.json")),
                |json| {
                    json["jobs"][0]["write"]["lat_ns"] =
                        json!({"N": 10_000, "mean": 10_000, "bins": bins})
                },
            );
        }
    };
    tails("old", [20, 20]);
    depths(&lab, "new", &[&[10, 10]]);
    tails("new", [400, 30]);
    assert_gate(&lab, 4, &["Inconclusive: ", "p99.99 latency went from"]);
    tails("new", [400, 20]);
    edit(&lab.path("new/runs/d2/1/client-1.json"), |json| {
        json["jobs"][0]["write"]["lat_ns"]["bins"] = json!({"9999": 9995, "400000": 5})
    });
    assert_gate(&lab, 0, &["Outlier: ", "p99.99 latency went from"]);
}

#[test]
fn slower_reads_do_not_hide_in_a_mix() {
    let lab = Lab::new();
    ["old", "new"]
        .into_iter()
        .for_each(|name| sample(&lab, name));
    edit_runs(&lab, "new", "client-1.json", |json| {
        let mean = &mut json["jobs"][0]["read"]["lat_ns"]["mean"];
        *mean = json!(mean.as_f64().unwrap() * 1.5);
    });
    assert_gate(&lab, 4, &["Mean read latency went from"]);
}
