//! `fiorpma report --fail-unless`, and the clients that a server thread carries within a bound.

mod common;

use common::{samples::*, *};
use harness::{Lab, Outcome};
use serde_json::{Value, json};

/// Two points of 2000 I/Os at 1000 a second, which took 100 µs and `slowest`.
fn depths(lab: &Lab, folder: &str, slowest: u64) {
    let points = [
        ("d2", json!({"depth": 2}), 100),
        ("d3", json!({"depth": 3}), slowest),
    ];
    made_up(lab, folder, json!({"against": "depth"}), &points);
}

fn report(lab: &Lab, folders: &[&str], flags: &[&str]) -> Outcome {
    let folders = folders.iter().map(|it| lab.path(it));
    fiorpma(lab).arg("report").args(folders).args(flags).run()
}

#[track_caller]
fn assert_bounds(lab: &Lab, bounds: &[&str], code: i32, words: &str) {
    let flags = Vec::from_iter(bounds.iter().flat_map(|it| ["--fail-unless", it]));
    let outcome = report(lab, &["results"], &flags);
    let is_said = outcome.stdout.contains(words) || outcome.stderr.contains(words);
    assert!(outcome.code() == Some(code) && is_said, "{outcome}");
}

#[test]
fn a_point_meets_a_bound_misses_it_or_has_too_little_data() {
    let lab = Lab::new();
    depths(&lab, "results", 500);
    for (bounds, code, words) in [
        (&["p99<=500µs", "iops > 999"][..], 0, "Passed: of 2 points"),
        (&["p99 < 500us"], 3, "depth 3: p99 latency is 500 µs"),
        (&["iops > 1k"], 3, "2 missed"),
        (&["p99.99 < 1s"], 4, "2000 I/Os, and the figure needs 10000"),
        (&["p99.99 < 1s"], 4, "a longer `runtime`"),
        (
            &["p99.99 < 1s", "mean < 0.2ms"],
            3,
            "1 missed, and 2 had too",
        ),
        (&["p99"], 2, "in quotes"),
    ] {
        assert_bounds(&lab, bounds, code, words);
    }
    assert!(report_page(&lab).contains("Failed: of 2 points held against p99.99 &lt; 1s and"));

    lab.shell("rm results/runs/d3/2/client-1.json");
    assert_bounds(
        &lab,
        &["p99 < 1ms"],
        4,
        "1 of 2 runs succeeded, and 1 failed",
    );
    assert_bounds(&lab, &["p99 < 200us"], 3, "Missed p99 < 200us: results, ");
    lab.shell("rm -r results/runs/d3");
    assert_bounds(
        &lab,
        &["p99 < 200us"],
        4,
        "make the runs that results lacks",
    );

    let leave_out = |id: &str| {
        edit(&lab.path("results/results.json"), |json| {
            json["exceptions"][id] = json!({"impossible": "why"})
        })
    };
    leave_out("d3");
    assert_bounds(&lab, &["p99 < 200us"], 0, "1 more could not run");
    leave_out("d2");
    assert_bounds(&lab, &["p99 < 200us"], 4, "where its points can run");
}

#[test]
fn a_point_that_missed_its_rate_meets_no_bound_on_latency() {
    let lab = Lab::new();
    let point = ("rate5000", json!({"rate": 5000}), 100);
    made_up(&lab, "results", json!({"against": "rate"}), &[point]);
    assert_bounds(&lab, &["p99 < 1ms"], 4, "did not keep up");
    assert_bounds(&lab, &["iops > 900"], 0, "Passed");
}

#[test]
fn a_bound_on_latency_says_where_it_covers_no_flush() {
    let lab = Lab::new();
    let points = [
        ("default", json!({}), 10),
        ("fsync", json!({"persist": "fsync"}), 1),
    ];
    made_up(&lab, "results", json!({"against": "depth"}), &points);
    let note = "At 1 point, a write's latency holds no flush";
    assert_bounds(&lab, &["p99 < 20us"], 0, note);
    assert_bounds(&lab, &["iops > 1"], 0, "too little data.\n");
}

#[test]
fn a_stored_folder_has_its_maximum() {
    let lab = Lab::new();
    sample(&lab, "results");
    edit_runs(&lab, "results", "client-1.json", |json| {
        json["jobs"][0]["read"]["lat_ns"]["max"] = json!(7_000_000_000_u64)
    });
    assert_bounds(&lab, &["max < 7s"], 3, "Maximum latency is 7.00 s");
    assert_bounds(&lab, &["max < 7.1s"], 0, "Passed");
    assert_figure(&report_rows(&lab)[0], "max_us", 7e6);
}

#[test]
fn beside_the_gate_a_bound_is_of_the_later_sweeps_and_the_worse_verdict_holds() {
    let lab = Lab::new();
    depths(&lab, "slow", 900);
    depths(&lab, "quick", 200);
    let (gate, json) = (["--fail-if-worse", "20%"], ["--json"]);
    for (folders, flags, bound, code, verdict) in [
        (["slow", "quick"], &gate[..], "p99 < 300us", 0, "met"),
        (["slow", "quick"], &[], "p99 < 300us", 3, "missed"),
        (["slow", "quick"], &gate, "p99 < 150us", 3, "missed"),
        (["slow", "quick"], &gate, "p99.99 < 1s", 4, "cannot_tell"),
        (["quick", "slow"], &gate, "p99.99 < 1s", 3, "cannot_tell"),
    ] {
        let outcome = report(
            &lab,
            &folders,
            &[flags, &json, &["--fail-unless", bound]].concat(),
        );
        let all: Value = outcome.stdout.parse().unwrap();
        assert_eq!(outcome.code(), Some(code), "{folders:?} {bound}");
        assert_eq!(all["bounds"]["verdict"], verdict, "{folders:?} {bound}");
        let last_line = outcome.stderr.lines().last().unwrap();
        assert_eq!(last_line.starts_with("Failed"), code == 3, "{outcome}");
    }
}

#[test]
fn a_server_thread_carries_the_most_clients_up_to_which_all_meet_the_objective() {
    let lab = Lab::new();
    let steps = [("t2-st1", 2, 10), ("t4-st1", 4, 30), ("t8-st1", 8, 15)];
    let points = steps.map(|(id, threads, micros)| {
        (id, json!({"threads": threads, "server_threads": 1}), micros)
    });
    let study = json!({"against": "threads", "objective": "p99 < 20us"});
    made_up(&lab, "results", study, &points);
    for run in ["1", "2"] {
        let file = format!("results/runs/t2-st1/{run}/client-1.json");
        edit(&lab.path(&file), |json| {
            let mut second = json["jobs"][0].clone();
            second["write"]["iops"] = json!(250);
            json["jobs"].as_array_mut().unwrap().push(second);
        });
    }
    for (objective, clients, words) in [
        (
            "p99 < 20us",
            json!(2),
            "With GPSPM polling: 2 clients, while 4 clients gave 30.0 µs",
        ),
        (
            "p99 < 20us",
            json!(2),
            "slowest of 2 clients got 250 IOPS, and the fastest 1.00 kIOPS",
        ),
        (
            "p99 < 1ms",
            json!(8),
            "With GPSPM polling: 8 clients, the most tried",
        ),
        (
            "p99 < 5us",
            Value::Null,
            "not even 2 clients, which gave 10.0 µs",
        ),
        ("p99.99 < 1s", Value::Null, "unknown, since"),
    ] {
        let all = figures(&lab, "results", &["--objective", objective]);
        assert_eq!(all["sweeps"][0]["sharing"][0]["clients"], clients);
        assert!(
            answer(&all, "Sharing").contains(words),
            "{}",
            all["answers"]
        );
        assert_eq!(answer(&all, "Load"), "");
    }
}
