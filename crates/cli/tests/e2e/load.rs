//! Latency against throughput, rates that are missed, and the gate on real sweeps.

use std::{fs, time::Duration};

use harness::Lab;
use serde_json::Value;

use crate::common::*;

#[test]
fn a_study_finds_saturation_offers_shares_of_it_and_names_the_highest_load_on_shm() {
    let lab = Lab::alone();
    let axes = "depth = 4\nthreads = 2\noffered = [1, 200]\nobjective = 'p99 < 10s'";
    let plan = plan(2, "300ms", axes).replace("'block_size'", "'throughput'");
    let run = sweep(&lab, lab.ports(3), &plan)
        .arg("--local")
        .run()
        .succeeded();
    let rows = report_rows(&lab);
    assert_eq!(column(&rows, "offered"), ["0", "1", "200"]);
    let closed = jobs(&saved(&lab, &rows[0], 1, "client-1.json"), "client");
    let saturation: f64 = closed
        .iter()
        .map(|it| it["write"]["iops"].as_f64().unwrap())
        .sum();
    for (row, share) in rows[1..].iter().zip([0.01, 2.0]) {
        for repeat in [1, 2] {
            let record: Value = saved(&lab, row, repeat, "client-1.report.0.json")
                .parse()
                .unwrap();
            let rate = record["options"]["arrival_rate"].as_f64().unwrap();
            assert!(
                (rate - saturation * share / 2.0).abs() <= 1.0,
                "{rate} of {saturation}"
            );
        }
    }

    // Which steps keep up depends on the machine, but only one that did may be the answer.
    let sweep = &figures(&lab, "results", &[])["sweeps"][0];
    let steps = sweep["points"].as_array().unwrap()[1..].iter();
    let rate = |point: &Value| point["figures"]["kiops"]["value"].as_f64().unwrap();
    let best = steps
        .take_while(|it| it["doubtful"] == false)
        .map(rate)
        .reduce(f64::max);
    assert_eq!(sweep["objectives"][0]["kiops"].as_f64(), best);
    let answer = match best {
        Some(_) => "The highest load that keeps p99 latency under 10.0 s is ",
        None => "The sweep found no load that keeps p99 latency under 10.0 s",
    };
    assert!(
        run.stderr.contains(answer) && report_page(&lab).contains(answer),
        "{run}"
    );
    let strict = figures(&lab, "results", &["--objective", "p50 < 1ns"]);
    assert_eq!(strict["sweeps"][0]["objectives"][0]["kiops"], Value::Null);
}

#[test]
fn a_rate_that_is_missed_is_remarked_on_and_drawn_where_it_ran_on_shm() {
    let lab = Lab::new();
    for (axis, name) in [("rate", "closed"), ("arrival_rate", "open")] {
        let plan = plan(1, "200ms", &format!("{axis} = ['5k', '900M']"));
        let plan = plan.replace("'block_size'", &format!("'{axis}'"));
        let command = sweep(&lab, lab.ports(2), &plan).arg("--local");
        command
            .with_slow_fences(Duration::from_millis(2))
            .run()
            .succeeded();
        let rows = report_rows(&lab);
        assert!(
            rows.iter()
                .all(|row| row["remarks"].contains("rate not reached")),
            "{rows:?}"
        );
        // Both ran at under 500 a second, which lies left of the first tick.
        let page = report_page(&lab);
        let (before, _) = page.split_once("\n5000\n</text>").unwrap();
        let x_of = |tag: &str, name: &str| -> f64 {
            tag.split_once(name)
                .unwrap()
                .1
                .split('"')
                .nth(1)
                .unwrap()
                .parse()
                .unwrap()
        };
        let tick = x_of(before.rsplit_once("<text").unwrap().1, "x=");
        let chart = page[before.len()..].split_once("</svg>").unwrap().0;
        let x_of_mark = |tag: &str| {
            let (x, _) = tag
                .split_once("points=\"")
                .unwrap()
                .1
                .split_once(',')
                .unwrap();
            x.parse::<f64>().unwrap()
        };
        let xs = Vec::from_iter(chart.split("<polygon").skip(1).map(x_of_mark));
        assert!(
            xs.len() == 4 && xs.iter().all(|&x| x < tick),
            "{xs:?} {tick}"
        );
        fs::rename(lab.path("results"), lab.path(name)).unwrap();
    }
}

#[test]
fn the_gate_fails_slow_memory_against_fast_and_passes_the_reverse_on_shm() {
    let lab = Lab::alone();
    let command = || sweep(&lab, lab.ports(2), &plan(5, briefly(), "")).arg("--local");
    command()
        .with_slow_fences(Duration::from_millis(20))
        .run()
        .succeeded();
    fs::rename(lab.path("results"), lab.path("slow")).unwrap();
    command().run().succeeded();
    let gate = |old, new| {
        let folders = [lab.path(old), lab.path(new)];
        fiorpma(&lab)
            .arg("report")
            .args(folders)
            .args(["--fail-if-worse", "20%"])
            .run()
    };
    let failed = gate("results", "slow");
    assert_eq!(failed.code(), Some(3), "{failed}");
    assert!(
        failed.stdout.contains("Worse: slow, GPSPM blocking, 4 KiB"),
        "{failed}"
    );
    assert!(
        gate("slow", "results")
            .succeeded()
            .stdout
            .contains("Passed: ")
    );
}
