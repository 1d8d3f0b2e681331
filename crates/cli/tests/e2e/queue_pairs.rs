//! `queue_pairs` as an axis.

use harness::{Lab, guest};
use serde_json::Value;

use crate::common::*;

#[test]
fn queue_pairs_are_an_axis_with_slots_and_staging_memory_for_the_whole_depth() {
    let lab = Lab::new();
    let axes = "method = 'copy'\nqueue_pairs = 3\ndepth = 129\npattern = 'sequential'\n\
                append_log = [false, true]\nbaseline = ['local', 'perftest']";
    let plan = plan(1, "400ms", axes).replace("'block_size'", "'queue_pairs'");
    let run = sweep(&lab, lab.ports(2), &plan)
        .arg("--local")
        .run()
        .succeeded();
    let rows = report_rows(&lab);
    let perftest = if guest::inside() {
        "ok"
    } else {
        "not possible"
    };
    assert_eq!(
        column(&rows, "status"),
        ["ok", "not possible", "ok", perftest],
        "{run}"
    );
    assert_eq!(column(&rows, "queue_pairs"), ["3", "3", "1", "3"]);
    assert!(rows[1]["remarks"].contains("only on one queue pair"));

    let file = |name| saved(&lab, &rows[0], 1, name);
    assert_agrees_with_fio(&rows[0], &file("client-1.json"));
    let record: Value = serde_json::from_str(&file("client-1.report.0.json")).unwrap();
    assert_eq!(record["options"]["queue_pairs"], 3);
    assert!(record["backing"]["staging_bytes"].as_u64().unwrap() >= 129 * 4096);
    assert!(file("target.fio").contains("iodepth=132\n"));

    let point = &figures(&lab, "results", &[])["sweeps"][0]["points"][0];
    assert_eq!(point["axes"]["queue_pairs"], 3);
    assert!(report_page(&lab).contains("Queue pairs of each thread"));
}
