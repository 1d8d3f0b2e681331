//! What a report concludes from the stored samples: its answers, doubts, JSON and gate.

mod common;

use std::fs;

use common::*;
use harness::{Lab, Outcome};
use serde_json::{Value, json};

/// In the sample from RDMA, both ends of this point polled.
const GPSPM: &str = "runs/gpspm-polling-bs4096-t1-d4-b1-r30-random-rate0-load0-auto";

fn sample(lab: &Lab, name: &str) {
    copy_stored(lab, "results-v1-rdma", name);
}

fn edit_runs(lab: &Lab, folder: &str, file: &str, change: impl Fn(&mut Value)) {
    for run in ["1", "2"] {
        edit(&lab.path(folder).join(GPSPM).join(run).join(file), &change);
    }
}

fn first_point(lab: &Lab, folder: &str) -> Value {
    figures(lab, folder, &[])["sweeps"][0]["points"][0].take()
}

#[test]
fn json_has_the_figures_of_the_csv_and_writes_no_file() {
    let lab = Lab::new();
    sample(&lab, "results");
    let all = figures(&lab, "results", &[]);
    assert_eq!(lab.shell("ls results").trim(), "results.json\nruns");
    assert_eq!(
        (&all["format"], &all["version"]),
        (&json!("fiorpma-figures"), &json!(1))
    );
    let point = &all["sweeps"][0]["points"][0];
    assert_eq!(
        (&point["id"], &point["axes"]["depth"]),
        (&json!("d4-r30"), &json!(4))
    );

    fiorpma(&lab)
        .arg("report")
        .arg(lab.path("results"))
        .run()
        .succeeded();
    let (row, figures) = (&report_rows(&lab)[0], point["figures"].as_object().unwrap());
    assert!(figures.contains_key("read_p99_us") && figures.contains_key("server_flush_us"));
    for (name, figure) in figures {
        assert_figure(row, name, figure["value"].as_f64().unwrap());
        assert_figure(row, &format!("{name}_max"), figure["max"].as_f64().unwrap());
    }
    // Worked out from the saved JSON, apart from this program: see report.rs.
    let answer = "With APM, the mean is 393 µs, p50 ";
    assert!(
        all["answers"][0]["text"]
            .as_str()
            .unwrap()
            .starts_with(answer)
    );
    let page = report_page(&lab);
    assert!(page.find(answer).unwrap() < page.find("class=\"caveats\"").unwrap());
}

#[test]
fn a_point_in_doubt_is_marked_and_never_the_headline() {
    let lab = Lab::new();
    let few = |json: &mut Value| {
        for direction in ["read", "write"] {
            json["jobs"][0][direction]["lat_ns"] =
                json!({"N": 1, "mean": 1000, "bins": {"1000": 1}});
            json["jobs"][0][direction]["bw_bytes"] = json!(1e12);
        }
    };
    let starved = |json: &mut Value| {
        (json["jobs"][0]["usr_cpu"], json["jobs"][0]["sys_cpu"]) = (json!(40), json!(9))
    };
    sample(&lab, "sound");
    assert_eq!(first_point(&lab, "sound")["remarks"], json!([]));
    for (name, file, change, remark) in [
        (
            "few",
            "client-1.json",
            &few as &dyn Fn(&mut Value),
            "Too few I/Os",
        ),
        ("client", "client-1.json", &starved, "shared its CPU"),
        ("server", "target.json", &starved, "shared its CPU"),
    ] {
        sample(&lab, name);
        edit_runs(&lab, name, file, change);
        let point = first_point(&lab, name);
        assert!(
            point["doubtful"] == true && point["remarks"].to_string().contains(remark),
            "{point}"
        );
        assert!(
            !figures(&lab, name, &[])["answers"]
                .to_string()
                .contains("GPSPM")
        );
        fiorpma(&lab)
            .arg("report")
            .arg(lab.path(name))
            .run()
            .succeeded();
        let page = fs::read_to_string(lab.path(name).join("report.html")).unwrap();
        let (headline, rest) = page.split_once("<nav>").unwrap();
        assert_eq!(headline.matches("Bandwidth at its best").count(), 1);
        assert!(headline.contains(remark) && rest.contains(" ‡<"));
    }
}

#[test]
fn what_the_link_did_becomes_a_remark() {
    let lab = Lab::new();
    sample(&lab, "results");
    for (file, rise) in [("client-1.report.0.json", 3), ("target.report.0.json", 2)] {
        edit_runs(&lab, "results", file, |record| {
            record["port_counters"] = json!({
                "counters": {"port_xmit_data": 900, "port_xmit_wait": 7, "symbol_error": null},
                "hw_counters": {"packet_seq_err": rise, "np_cnp_sent": 0},
            })
        });
    }
    let remark = "The link had retransmissions (packet_seq_err +6), pauses (port_xmit_wait +14)";
    assert_eq!(first_point(&lab, "results")["remarks"], json!([remark]));

    edit_runs(&lab, "results", "target.report.0.json", |record| {
        record["machine"]["boot_id"] = json!("another machine")
    });
    let remark = "The link had retransmissions (packet_seq_err +10), pauses (port_xmit_wait +28)";
    assert_eq!(first_point(&lab, "results")["remarks"], json!([remark]));
}

/// Two runs each of some points, whose every I/O took so many microseconds, at 1000 a second.
fn made_up(lab: &Lab, folder: &str, mut study: Value, points: &[(&str, Value, u64)]) {
    copy_stored(lab, "results-v2", folder);
    study["points"] = points.iter().map(|(_, axes, _)| axes.clone()).collect();
    (study["title"], study["show"]) = (json!("Made up"), json!("latency"));
    edit(&lab.path(folder).join("results.json"), |json| {
        (json["label"], json["plan"]["repeats"]) = (json!(folder), json!(2));
        json["plan"]["studies"] = json!([study]);
    });
    for (id, _, micros) in points {
        let time = micros * 1000;
        let busy = json!({"N": 1000, "mean": time, "bins": {time.to_string(): 1000}});
        let [read, write] = [(0, json!({"N": 0, "mean": 0})), (1000, busy.clone())].map(|(iops, lat_ns)| {
            json!({"bw_bytes": 4096 * iops, "iops": iops, "total_ios": iops, "runtime": 200, "lat_ns": lat_ns})
        });
        let mut job =
            json!({"error": 0, "usr_cpu": 99, "sys_cpu": 0, "read": read, "write": write});
        job["sync"] =
            json!({"lat_ns": {"N": if id.contains("fsync") { 10 } else { 0 }, "mean": 50_000}});
        for run in [1, 2].map(|it| format!("{folder}/runs/{id}/{it}")) {
            fs::create_dir_all(lab.path(&run)).unwrap();
            lab.file(
                &format!("{run}/run.json"),
                r#"{"started": "", "start_skew_ms": 0}"#,
            );
            for (file, name) in [
                ("target", "server"),
                ("target-2", "server"),
                ("client-1", "client"),
            ] {
                job["jobname"] = json!(name);
                lab.file(
                    &format!("{run}/{file}.json"),
                    format!("{:#}\n", json!({"jobs": [job]})),
                );
            }
        }
    }
}

#[test]
fn each_row_says_what_its_own_point_ran_on() {
    let lab = Lab::new();
    let study = json!({"against": "replicas", "baselines": ["perftest"]});
    let points = [
        ("default", json!({}), 1),
        ("n2-q2", json!({"replicas": 2}), 1),
    ];
    made_up(&lab, "results", study, &points);
    edit(&lab.path("results/results.json"), |json| {
        json["setup"]["replicas"] = json!([{"target": "b,8765"}]);
        let site = &mut json["site"];
        site["link"]["transport"] = json!("rdma");
        site["replicas"] =
            json!([{"target": site["target"], "link": site["link"], "backing": site["backing"]}]);
        (site["link"]["software"], site["backing"]["kind"]) = (json!(false), json!("devdax"));
        site["target"]["number"] = json!(1);
    });
    let report = fiorpma(&lab).arg("report").arg(lab.path("results"));
    report.run().succeeded();
    let rows = report_rows(&lab);
    assert_eq!(column(&rows, "software_link"), ["false", "true", "false"]);
    assert_eq!(column(&rows, "backing"), ["devdax", "devdax", "dram"]);
    assert!(report_page(&lab).contains("Client and target on one machine."));
}

#[test]
fn an_offered_load_without_its_record_is_damaged() {
    let lab = Lab::new();
    let points = [("offered50", json!({"offered": 50}), 1)];
    made_up(&lab, "results", json!({"against": "throughput"}), &points);
    let point = &figures(&lab, "results", &[])["sweeps"][0]["points"][1];
    assert_eq!(point["status"], "failed");
    assert!(
        point["remarks"]
            .to_string()
            .contains("client-1.report.0.json is damaged")
    );
}

fn answer(all: &Value, topic: &str) -> String {
    let mut answers = all["answers"].as_array().unwrap().iter();
    let found = answers.find(|it| it["topic"] == topic);
    found.map_or("", |it| it["text"].as_str().unwrap()).into()
}

#[test]
fn an_answer_names_its_workload_and_what_else_its_figure_holds() {
    let lab = Lab::new();
    let log = |replicas| json!({"depth": 8, "pattern": "sequential", "append_log": true, "replicas": replicas});
    let points = [
        ("d8-sequential-log1", log(1), 2),
        ("d8-sequential-log1-n2-q2", log(2), 9),
    ];
    made_up(&lab, "logs", json!({"against": "replicas"}), &points);
    edit(&lab.path("logs/results.json"), |json| {
        json["exceptions"][points[1].0] = json!({"clients_block": "too few CPUs"})
    });
    assert_eq!(
        answer(&figures(&lab, "logs", &[]), "Commits"),
        "A log record (4 KiB, writes, sequential offsets, 1 thread, depth 8) commits on one server \
         in a mean of 2.00 µs with GPSPM polling. It commits on 2 of 2 servers in a mean of 9.00 µs \
         with GPSPM polling (clients blocked)."
    );

    let points = [("fsync", json!({"persist": "fsync"}), 1)];
    made_up(&lab, "syncs", json!({"against": "depth"}), &points);
    let latency = answer(&figures(&lab, "syncs", &[]), "Latency");
    assert!(
        latency.contains("no flush: a sync takes a mean of 50.0 µs."),
        "{latency}"
    );

    let step = |rate| json!({"rate": rate, "load": 75});
    let points = [
        ("rate1000-load75", step(1000), 1),
        ("rate2000-load75", step(2000), 1),
    ];
    made_up(
        &lab,
        "load",
        json!({"against": "throughput", "objective": "p99 < 2us"}),
        &points,
    );
    lab.shell("rm -r load/runs/rate2000-load75");
    assert_eq!(
        answer(&figures(&lab, "load", &[]), "Load"),
        "The highest load that keeps p99 latency under 2.00 µs is 1.00 kIOPS with GPSPM polling, \
         the highest step tried (4 KiB, writes, random offsets, 1 thread, depth 1, 75% CPU load). \
         A rate is a closed loop, which hides stalls: arrival_rate may give less."
    );

    copy_sample(&lab, "hosts");
    let latency = answer(&figures(&lab, "hosts", &[]), "Latency");
    assert!(
        latency.contains("depth 1, on each of 2 client hosts)."),
        "{latency}"
    );
}

#[test]
fn only_writes_tell_the_cost_of_a_flush() {
    let lab = Lab::new();
    let cost = |name, reads: u32, ids: [&str; 2]| {
        let bare = json!({"read_percent": reads, "persist": "never", "wait": "blocking"});
        let points = [
            (ids[0], json!({"read_percent": reads}), 3),
            (ids[1], bare, 1),
        ];
        made_up(&lab, name, json!({"against": "depth"}), &points);
        answer(&figures(&lab, name, &[]), "Cost of the flush")
    };
    assert_eq!(
        cost("writes", 0, ["default", "blocking-never"]),
        "Without a flush the mean is 1.00 µs (4 KiB, writes, random offsets, 1 thread, depth 1). \
         A flush makes it 3.00 µs with GPSPM polling."
    );
    assert_eq!(cost("reads", 100, ["r100", "blocking-r100-never"]), "");
}

#[test]
fn the_count_of_changes_leaves_out_points_in_doubt() {
    let lab = Lab::new();
    for (folder, micros) in [("old", 1), ("new", 5)] {
        // The second point misses its rate.
        let points = [
            ("default", json!({}), 1),
            ("rate9000", json!({"rate": 9000}), micros),
        ];
        made_up(&lab, folder, json!({"against": "depth"}), &points);
    }
    let all = figures(&lab, "old", &[lab.path("new").to_str().unwrap()]);
    assert_eq!(
        answer(&all, "Change"),
        "Of 3 figures in mean latency, p99 and bandwidth, new against old has 0 worse, 0 better, 3 \
         within noise and 0 that the runs cannot tell. That leaves out 3 figures of points that are \
         in doubt (‡) in either sweep."
    );

    made_up(
        &lab,
        "slow",
        json!({"against": "depth"}),
        &[("default", json!({}), 2)],
    );
    let change = answer(
        &figures(&lab, "old", &[lab.path("slow").to_str().unwrap()]),
        "Change",
    );
    assert!(
        change.contains("has 2 worse, 0 better") && change.contains("Chance alone"),
        "{change}"
    );
}

/// The page's first table, each row as the heading or the main figure of each cell.
fn first_table(lab: &Lab, folder: &str) -> Vec<String> {
    let report = fiorpma(lab).arg("report").arg(lab.path(folder));
    report.run().succeeded();
    let page = fs::read_to_string(lab.path(folder).join("report.html")).unwrap();
    let table = page.split("<table").nth(1).unwrap();
    let text = |cell: &str| {
        let cell = cell.split("<small").next().unwrap();
        String::from_iter(cell.split('<').filter_map(|it| Some(it.split_once('>')?.1)))
    };
    let row = |row: &str| Vec::from_iter(row.split("<t").skip(1).map(text)).join("|");
    let (rows, _) = table.split_once("</table>").unwrap();
    rows.split("<tr>").skip(1).map(row).collect()
}

#[test]
fn the_table_of_a_mix_has_every_figure_for_all_ios_and_for_each_direction() {
    let lab = Lab::new();
    sample(&lab, "results");
    edit(&lab.path("results/results.json"), |json| {
        json["plan"]["studies"][0]["show"] = json!("latency")
    });
    edit_runs(&lab, "results", "client-1.json", |json| {
        for (direction, count, usual, slow) in
            [("read", 10_000, 1000, 7000), ("write", 30_000, 5000, 9000)]
        {
            let bins = json!({usual.to_string(): count - 5, slow.to_string(): 5});
            json["jobs"][0][direction]["lat_ns"] = json!({"N": count, "mean": usual, "bins": bins});
        }
    });
    let table = first_table(&lab, "results");
    assert!(
        table[0].contains("|p99.9 latency|p99.99 latency|"),
        "{table:?}"
    );
    let total = Vec::from_iter(table[1].split('|'));
    assert_eq!([total[1], total[6]], ["4.00 µs", "9.00 µs"]);
    assert_eq!(table[2], "Reads|1.00 µs||1.00 µs|1.00 µs|1.00 µs|7.00 µs||");
    assert!(table[3].starts_with("Writes|5.00 µs||5.00 µs|5.00 µs|5.00 µs|9.00 µs||"));
}

fn gate(lab: &Lab, flags: &[&str]) -> Outcome {
    let report = fiorpma(lab)
        .arg("report")
        .args([lab.path("old"), lab.path("new")]);
    report.args(["--fail-if-worse", "20%"]).args(flags).run()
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
            .contains("Passed: of 10 figures, 0 worse")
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
    let listed = gate(&lab, &[]).succeeded().stdout;
    assert!(
        listed.contains("Inconclusive: ") && listed.contains("22.7 MB/s to 18.0 MB/s"),
        "{listed}"
    );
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
fn the_gate_judges_syncs_and_says_when_it_cannot_fail() {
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
    let loss = "Mean sync latency went from 50.0 µs to 500 µs (×10.0)";
    let failed = gate(&lab, &[]);
    assert!(
        failed.code() == Some(3) && failed.stdout.contains(loss),
        "{failed}"
    );

    edit(&lab.path("new/results.json"), |json| {
        json["plan"]["repeats"] = json!(1)
    });
    let passed = gate(&lab, &[]).succeeded();
    assert!(
        passed
            .stdout
            .contains(&format!("{loss}, but a single run can never fail")),
        "{passed}"
    );

    lab.shell("rm -r old/runs");
    let failed = gate(&lab, &[]);
    assert!(
        failed.code() == Some(3) && failed.stdout.contains("no figure in common"),
        "{failed}"
    );
}
