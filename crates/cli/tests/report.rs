//! `fiorpma report`, on the stored samples. Every later release must open `results-v*`: never
//! regenerate them.

mod common;

use std::fs;

use common::*;
use harness::{Lab, Outcome};
use serde_json::json;

fn report(lab: &Lab, folders: &[&str]) -> Outcome {
    let folders = folders.iter().map(|folder| lab.path(folder));
    fiorpma(lab)
        .arg("report")
        .args(folders)
        .arg("--out")
        .arg(lab.path("results/report.html"))
        .run()
}

fn totals(lab: &Lab) -> Vec<Row> {
    report_rows(lab)
        .into_iter()
        .filter(|row| row["host"] == "total")
        .collect()
}

#[test]
fn the_sample_of_version_1_gives_the_figures_that_it_always_gave() {
    let lab = Lab::new();
    copy_sample(&lab, "results");
    fiorpma(&lab)
        .arg("report")
        .arg(lab.path("results"))
        .run()
        .succeeded();
    let rows = totals(&lab);
    assert_eq!(
        column(&rows, "status"),
        ["ok", "ok", "not possible", "not possible", "failed"]
    );
    // Worked out from the saved JSON of both hosts and both runs, apart from this program.
    for (name, expected) in [
        ("ios", 109403.0),
        ("bandwidth_mb_s", 55.9025),
        ("bandwidth_mb_s_min", 48.4693),
        ("bandwidth_mb_s_max", 63.3357),
        ("mean_us", 17.614),
        ("p99_us", 59.648),
        ("p99_99_us", 232.448),
        ("server_cpu_percent", 96.7332),
    ] {
        assert_figure(&rows[0], name, expected);
    }
    let page = report_page(&lab);
    let at = |text| page.find(text).unwrap_or_else(|| panic!("no {text:?}"));
    let order = [
        "Shared memory (shm), not RDMA.",
        "2 of 6 runs failed.",
        "Bandwidth at its best",
        "<svg",
        "<h2>Conditions",
    ];
    assert!(order.map(at).is_sorted());
}

#[test]
fn the_sample_of_version_1_from_rdma_and_a_device_dax_does_too() {
    let lab = Lab::new();
    copy_stored(&lab, "results-v1-rdma", "results");
    report(&lab, &["results"]).succeeded();
    let rows = totals(&lab);
    for (name, expected) in [
        ("method", ["gpspm", "apm"]),
        ("status", ["ok"; 2]),
        ("transport", ["rdma"; 2]),
        ("backing", ["devdax"; 2]),
        ("persistent", ["true", "false"]),
    ] {
        assert_eq!(column(&rows, name), expected);
    }
    // Worked out from the saved JSON of both runs, apart from this program.
    for (name, gpspm, apm) in [
        ("ios", 5549.0, 6209.0),
        ("kiops", 5.5359, 6.1936),
        ("bandwidth_mb_s", 22.7038, 25.3813),
        ("read_mb_s", 6.6059, 7.4685),
        ("write_mb_s", 16.0979, 17.9128),
        ("mean_us", 544.8874, 392.8134),
        ("read_mean_us", 427.878, 377.8833),
        ("write_mean_us", 592.9225, 399.0383),
        ("p99_us", 1318.912, 1187.84),
        ("server_cpu_percent", 91.7681, 0.4146),
    ] {
        assert_figure(&rows[0], name, gpspm);
        assert_figure(&rows[1], name, apm);
    }
    let page = report_page(&lab);
    let (caveats, _) = page.split_once("Bandwidth at its best").unwrap();
    assert!(caveats.contains("Soft-RoCE, not an RDMA card."));
    assert!(caveats.contains("APM's writes were not persistent."));
}

#[test]
fn the_sample_of_version_2_does_too() {
    let lab = Lab::new();
    copy_stored(&lab, "results-v2", "results");
    report(&lab, &["results"]).succeeded();
    let rows = totals(&lab);
    assert_eq!(column(&rows, "status"), ["ok"]);
    assert_eq!(column(&rows, "block_size"), ["512"]);
    // Read from the saved JSON, apart from this program.
    for (name, expected) in [
        ("ios", 4535.0),
        ("bandwidth_mb_s", 11.5518),
        ("mean_us", 43.229),
        ("p99_us", 1105.92),
    ] {
        assert_figure(&rows[0], name, expected);
    }
}

#[test]
fn the_sample_of_version_3_has_its_disk_and_that_disks_baseline() {
    let lab = Lab::new();
    copy_stored(&lab, "results-v3", "results");
    report(&lab, &["results"]).succeeded();
    let rows = totals(&lab);
    assert_eq!(column(&rows, "id"), ["blocking-d4-each", "local-d4-each"]);
    assert_eq!(column(&rows, "disk_flush"), ["each"; 2]);
    assert_eq!(column(&rows, "buffered_writes"), ["0", ""]);
    // Read from the saved JSON, apart from this program.
    assert_figure(&rows[0], "mean_us", 14572.0023);
    assert_figure(&rows[0], "mean_us_of_local", 14572.0023 / 6271.8059);
    assert_figure(&rows[0], "kiops_of_local", 264.7638 / 538.1566);
    let disk =
        "vda, model unknown, with a write cache, no FUA, sectors of 512 bytes, file system ext4";
    let page = report_page(&lab);
    assert!(page.contains(disk) && page.contains("direct I/O through io_uring"));
    assert!(!page.contains("A file with holes."));

    let record = lab.path("results/runs/blocking-d4-each/1/target.report.0.json");
    edit(&record, |json| {
        json["backing"]["disk"] = json!({"direct": false, "io_uring": false, "holes": true});
    });
    report(&lab, &["results"]).succeeded();
    for caveat in ["A file with holes.", "Buffered I/O.", "No io_uring."] {
        assert!(report_page(&lab).contains(caveat), "{caveat}");
    }
}

#[test]
fn version_2_leaves_defaults_out_and_compares_with_version_1() {
    let lab = Lab::new();
    copy_stored(&lab, "results-v1-rdma", "results");
    copy_stored(&lab, "results-v1-rdma", "new");
    lab.shell("cd new/runs; mv gpspm-* d4-r30; mv apm-* apm-blocking-d4-r30");
    edit(&lab.path("new/results.json"), |json| {
        json["version"] = json!(2);
        // So a later release sees the folder: an axis that it knows is missing from a point.
        let point = json.pointer_mut("/plan/studies/0/points/0").unwrap();
        point.as_object_mut().unwrap().remove("wire").unwrap();
    });
    report(&lab, &["results", "new"]).succeeded();
    assert_eq!(
        column(&totals(&lab), "mean_us_ratio"),
        ["", "", "1.0000", "1.0000"]
    );
}

#[test]
fn a_comparison_gives_ratios_and_tells_differences_from_noise() {
    let lab = Lab::new();
    copy_sample(&lab, "results");
    copy_sample(&lab, "faster");
    for file in [
        "1/client-1.json",
        "1/client-2.json",
        "2/client-1.json",
        "2/client-2.json",
    ] {
        for (folder, iops) in [("results", 1e6), ("faster", 3e6)] {
            let iops = iops * if file.starts_with('1') { 1.01 } else { 0.99 };
            edit(&lab.path(folder).join(FIRST_RUNS).join(file), |json| {
                json["client_stats"][0]["write"]["iops"] = json!(iops)
            });
        }
    }
    report(&lab, &["results", "faster"]).succeeded();
    let rows: Vec<_> = totals(&lab)
        .into_iter()
        .filter(|row| row["status"] == "ok")
        .collect();
    assert_eq!(column(&rows, "kiops_ratio"), ["", "", "3.0000", "1.0000"]);
    assert_eq!(
        column(&rows, "kiops_difference"),
        ["", "", "better", "inconclusive"]
    );
    assert_eq!(rows[2]["p50_us_ratio"], "1.0000");
    assert!(
        number(&rows[2], "kiops_ratio_low") > 2.8 && number(&rows[2], "kiops_ratio_high") < 3.2
    );
    assert_ne!(
        rows[0]["sweep"], rows[2]["sweep"],
        "equal labels are told apart"
    );
    assert!(
        [
            "3.00 times as high (better)",
            "the same (inconclusive: from "
        ]
        .iter()
        .all(|ratio| report_page(&lab).contains(ratio))
    );
}

#[test]
fn the_headline_says_how_many_hosts_it_sums_and_how_far_that_may_be_off() {
    let lab = Lab::new();
    copy_sample(&lab, "results");
    for point in fs::read_dir(lab.path("results/runs")).unwrap() {
        edit(&point.unwrap().path().join("1/run.json"), |json| {
            json["start_skew_ms"] = json!(151)
        });
    }
    report(&lab, &["results"]).succeeded();
    let page = report_page(&lab);
    let (headline, _) = page.split_once("<nav>").unwrap();
    assert!(headline.contains("on each of 2 client hosts †; may be up to 31% too high"));
    assert_eq!(totals(&lab)[0]["client_hosts"], "2");

    copy_sample(&lab, "alone");
    edit(&lab.path("alone/results.json"), |json| {
        for part in ["setup", "site"] {
            json[part]["clients"].as_array_mut().unwrap().pop();
        }
    });
    report(&lab, &["alone", "results"]).succeeded();
    assert!(report_page(&lab).contains("Different numbers of client hosts: 1 vs 2."));
}

#[test]
fn a_newer_or_damaged_folder_is_refused_and_a_damaged_run_is_shown_as_failed() {
    let lab = Lab::new();
    copy_sample(&lab, "results");
    fs::write(
        lab.path("results").join(FIRST_RUNS).join("2/client-2.json"),
        "{\n  \"fio ver",
    )
    .unwrap();
    report(&lab, &["results"]).succeeded();
    let row = &totals(&lab)[0];
    assert_eq!((&*row["status"], &*row["runs"]), ("partly failed", "1"));
    assert!(row["remarks"].contains("the saved client-2.json is damaged"));

    edit(&lab.path("results/results.json"), |json| {
        *json = json!({"format": "fiorpma-results", "version": 4})
    });
    report(&lab, &["results"]).failed_with(&["version 4", "upgrade fiorpma"]);
    lab.file("results/results.json", "{");
    report(&lab, &["results"]).failed_with(&["results.json", "damaged"]);
    report(&lab, &["nowhere"]).failed_with(&["nowhere is not a results folder"]);
}

#[test]
fn a_report_replaces_only_a_report() {
    let lab = Lab::new();
    copy_sample(&lab, "results");
    report(&lab, &["results"]).succeeded();
    report(&lab, &["results"]).succeeded();
    let mine = lab.file("results/report.csv", "my,own\n");
    report(&lab, &["results"]).failed_with(&["report.csv exists and is no report"]);
    assert_eq!(fs::read_to_string(mine).unwrap(), "my,own\n");
}
