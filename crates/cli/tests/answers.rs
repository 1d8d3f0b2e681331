//! What a report concludes from the stored samples: its answers, doubts and JSON.

mod common;

use std::fs;

use common::{samples::*, *};
use harness::Lab;
use serde_json::{Value, json};

fn page_of(lab: &Lab, folder: &str) -> String {
    let report = fiorpma(lab).arg("report").arg(lab.path(folder));
    report.run().succeeded();
    fs::read_to_string(lab.path(folder).join("report.html")).unwrap()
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
        let rows = rows(&lab.path(name).join("report.csv"));
        assert_eq!(column(&rows, "doubtful"), ["true", "false"]);
        assert_eq!(column(&rows, "id"), ["d4-r30", "apm-blocking-d4-r30"]);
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
    let remark = "The link had retransmissions (packet_seq_err +6), pauses (port_xmit_wait +14). \
        A lost packet can stall its I/O for the ack_timeout, which a sweep's --ack-timeout sets on \
        RoCE and InfiniBand";
    assert_eq!(first_point(&lab, "results")["remarks"], json!([remark]));

    edit_runs(&lab, "results", "target.report.0.json", |record| {
        record["machine"]["boot_id"] = json!("another machine");
        record["link"]["ack_timeout_us"] = json!(67108.864);
        record["port_counters"]["pause_frames"] = json!(4);
        record["backing"]["huge_pages"] = json!(true);
    });
    let remark = "The link had retransmissions (packet_seq_err +10), pauses (pause_frames +8, \
        port_xmit_wait +28). A lost packet can stall its I/O for the ack_timeout of 67.1 ms, which a \
        sweep's --ack-timeout sets on RoCE and InfiniBand";
    assert_eq!(first_point(&lab, "results")["remarks"], json!([remark]));
    let page = page_of(&lab, "results");
    for (name, value) in [
        ("ACK timeout", "67.1 ms on the target"),
        ("Huge pages", "yes"),
    ] {
        assert!(
            page.contains(&format!("<th>{name}</th><td class=\"\"><div>{value}<")),
            "{name}"
        );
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
         the highest load tried (4 KiB, writes, random offsets, 1 thread, depth 1, 75% CPU load). \
         With the plan's rate, clients hold back during a stall, which hides it: arrival_rate may give less."
    );

    copy_sample(&lab, "hosts");
    let latency = answer(&figures(&lab, "hosts", &[]), "Latency");
    assert!(
        latency.contains("depth 1, on each of 2 client hosts)."),
        "{latency}"
    );
}

#[test]
fn only_writes_that_make_a_round_trip_tell_the_cost_of_a_flush() {
    let lab = Lab::new();
    let cost = |name, kind: &str, reads: u32, ids: [&str; 2]| {
        let bare = json!({"read_percent": reads, "persist": "never", "wait": "blocking"});
        let points = [
            (ids[0], json!({"read_percent": reads}), 3),
            (ids[1], bare, 1),
        ];
        made_up(&lab, name, json!({"against": "depth"}), &points);
        edit_site(&lab, name, |site| {
            site["link"]["transport"] = json!(if kind == "shm" { kind } else { "rdma" });
            site["link"]["kind"] = json!(kind);
        });
        answer(&figures(&lab, name, &[]), "Cost of the flush")
    };
    assert_eq!(
        cost("writes", "RoCE", 0, ["default", "blocking-never"]),
        "Without a flush the mean is 1.00 µs (4 KiB, writes, random offsets, 1 thread, depth 1). \
         A flush makes it 3.00 µs with GPSPM polling."
    );
    assert_eq!(
        cost("reads", "RoCE", 100, ["r100", "blocking-r100-never"]),
        ""
    );
    for kind in ["shm", "iWARP"] {
        assert_eq!(cost(kind, kind, 0, ["default", "blocking-never"]), "");
    }
    assert!(page_of(&lab, "shm").contains("a write that waits for no flush is a local copy"));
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
        "Of 3 figures in mean latency, p99 and bandwidth, new has 0 worse than old, 0 better, 3 \
         within noise and 0 too scattered to tell. That leaves out 3 figures of points that are \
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
        change.contains("has 2 worse than old, 0 better") && change.contains("Chance alone"),
        "{change}"
    );
}

/// The page's first table, each row as the heading or the main figure of each cell.
fn first_table(lab: &Lab, folder: &str) -> Vec<String> {
    let page = page_of(lab, folder);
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
            json["jobs"][0][direction]["lat_ns"] =
                json!({"N": count, "mean": usual, "max": slow + 10, "bins": bins});
        }
    });
    let table = first_table(&lab, "results");
    assert!(
        table[0].contains("|p99.9 latency|p99.99 latency|"),
        "{table:?}"
    );
    let total = Vec::from_iter(table[1].split('|'));
    assert_eq!([total[1], total[6]], ["4.00 µs", "9.00 µs"]);
    assert_eq!(
        table[2],
        "Reads|1.00 µs||1.00 µs|1.00 µs|1.00 µs|7.00 µs|7.01 µs||"
    );
    assert!(table[3].starts_with("Writes|5.00 µs||5.00 µs|5.00 µs|5.00 µs|9.00 µs|9.01 µs||"));
}

#[test]
fn the_highest_load_is_the_step_up_to_which_all_meet_the_objective() {
    let lab = Lab::new();
    // The steps ask for 100 to 400 I/Os a second.
    let load = |name: &str, micros: [u64; 4], damage: &dyn Fn()| {
        let steps = [
            ("rate100", 100),
            ("rate200", 200),
            ("rate300", 300),
            ("rate400", 400),
        ];
        let step = |((id, rate), micros)| (id, json!({"rate": rate}), micros);
        let points = Vec::from_iter(steps.into_iter().zip(micros).map(step));
        made_up(
            &lab,
            name,
            json!({"against": "throughput", "objective": "p99 < 5us"}),
            &points,
        );
        for (id, rate) in steps {
            edit_job(&lab, &format!("{name}/runs/{id}"), "client-1.json", |job| {
                job["write"]["iops"] = json!(rate)
            });
        }
        damage();
        let all = figures(&lab, name, &[]);
        (
            all["sweeps"][0]["objectives"][0]["point"].clone(),
            answer(&all, "Load"),
        )
    };
    let slow_down = || {
        edit_job(&lab, "missed/runs/rate200", "client-1.json", |job| {
            job["write"]["iops"] = json!(90)
        })
    };
    let remove = || drop(lab.shell("rm -r hole/runs/rate200"));
    for ((point, text), expected, words) in [
        (
            load("dip", [1, 9, 1, 1], &|| ()),
            json!("rate100"),
            "is 100 IOPS with GPSPM polling (",
        ),
        (
            load("first", [9, 1, 1, 1], &|| ()),
            json!(null),
            "the lowest load tried already gave 9.00 µs",
        ),
        (
            load("full", [1, 1, 1, 9], &|| ()),
            json!("rate300"),
            "is 300 IOPS with GPSPM polling (",
        ),
        (
            load("all", [1; 4], &|| ()),
            json!("rate400"),
            "the highest load tried",
        ),
        (
            load("missed", [1; 4], &slow_down),
            json!("rate100"),
            "polling (",
        ),
        (
            load("hole", [1; 4], &remove),
            json!("rate100"),
            "next load has no reliable figure",
        ),
    ] {
        assert!(point == expected && text.contains(words), "{point}: {text}");
    }
}

#[test]
fn a_step_that_left_ios_unissued_is_in_doubt_and_meets_no_objective() {
    let lab = Lab::new();
    let points = [("arrivals1000", json!({"arrival_rate": 1000}), 1)];
    made_up(
        &lab,
        "results",
        json!({"against": "throughput", "objective": "p99 < 5us"}),
        &points,
    );
    for (unissued, best) in [(0, json!("arrivals1000")), (1, json!(null))] {
        for run in [1, 2] {
            let file = format!("results/runs/arrivals1000/{run}/client-1.report.0.json");
            lab.shell(&format!(
                "cp results/runs/blocking-bs512/1/client-1.report.0.json {file}"
            ));
            edit(&lab.path(&file), |record| {
                record["options"]["arrival_rate"] = json!(1000);
                record["arrivals"] = json!({"issued": 200, "waited_for_room": 0, "behind_us": 0, "unissued": unissued});
            });
        }
        let sweep = &figures(&lab, "results", &[])["sweeps"][0];
        assert_eq!(sweep["objectives"][0]["point"], best);
        assert_eq!(sweep["points"][0]["doubtful"], unissued > 0);
    }
    let page = page_of(&lab, "results");
    assert!(
        page.contains("never issued 2 I/Os")
            && page.contains("was more than it could keep up with")
    );
}

#[test]
fn a_latency_that_holds_queueing_says_so() {
    let lab = Lab::new();
    for (id, depth) in [("default", 1), ("d32", 32)] {
        made_up(
            &lab,
            id,
            json!({"against": "depth"}),
            &[(id, json!({"depth": depth}), 1)],
        );
        let latency = answer(&figures(&lab, id, &[]), "Latency");
        assert_eq!(
            latency.contains("includes queueing"),
            depth > 1,
            "{latency}"
        );
        assert_eq!(
            page_of(&lab, id).contains("; includes queueing<"),
            depth > 1
        );
    }
}

#[test]
fn the_best_figures_in_the_headline_are_the_highest() {
    let lab = Lab::new();
    let points = [
        ("default", json!({}), 1),
        ("r100", json!({"read_percent": 100}), 1),
    ];
    made_up(&lab, "results", json!({"against": "read_percent"}), &points);
    edit_job(&lab, "results/runs/r100", "client-1.json", |job| {
        (job["write"]["iops"], job["write"]["bw_bytes"]) = (json!(7000), json!(9e6))
    });
    let page = page_of(&lab, "results");
    for (name, value) in [
        ("I/O rate at its best", "7.00"),
        ("I/O rate", "1.00"),
        ("Bandwidth at its best", "9.00"),
        ("Bandwidth", "4.10"),
    ] {
        assert!(
            page.contains(&format!(
                "<small>{name}</small><span class=\"value\">{value}<"
            )),
            "{name}"
        );
    }
    let most = answer(&figures(&lab, "results", &[]), "Bandwidth");
    assert!(
        most.starts_with("The most is 9.00 MB/s") && most.contains("reached 4.10 MB/s"),
        "{most}"
    );
}

#[test]
fn the_servers_flush_never_exceeds_what_the_clients_waited() {
    let lab = Lab::new();
    // A write takes 10 µs, and the flushes of the two servers so many.
    for (name, quorum, flushes, expected) in [
        ("quickest", 1, [90, 4], json!(4.0)),
        ("both", 2, [6, 4], json!(6.0)),
        ("beyond", 2, [90, 4], json!(null)),
    ] {
        let (id, axes) = (
            format!("n2{}", ["", "-q2"][quorum - 1]),
            json!({"replicas": 2, "quorum": quorum % 2}),
        );
        made_up(
            &lab,
            name,
            json!({"against": "replicas"}),
            &[(&id, axes, 10)],
        );
        for (file, micros) in ["target.json", "target-2.json"].into_iter().zip(flushes) {
            edit_job(&lab, &format!("{name}/runs/{id}"), file, |job| {
                job["write"]["lat_ns"]["mean"] = json!(micros * 1000)
            });
        }
        let point = first_point(&lab, name);
        assert_eq!(
            point["figures"]["server_flush_us"]["value"], expected,
            "{point}"
        );
        assert_eq!(
            point["remarks"].to_string().contains("90.0 µs"),
            expected.is_null()
        );
    }
}

#[test]
fn writes_that_nobody_flushed_are_not_persistent_whatever_their_records_say() {
    let lab = Lab::new();
    sample(&lab, "results");
    assert_eq!(first_point(&lab, "results")["persistent"], true);
    lab.shell("cd results/runs; mv gpspm-* $(echo gpspm-*)-never");
    edit(&lab.path("results/results.json"), |json| {
        json["plan"]["studies"][0]["points"][0]["persist"] = json!("never")
    });
    let point = first_point(&lab, "results");
    assert_eq!(
        (&point["status"], &point["persistent"]),
        (&json!("ok"), &json!(false))
    );
    assert!(page_of(&lab, "results").contains("No flush&quot; were not persistent."));
    assert_eq!(report_rows(&lab)[0]["persistent"], "false");
}

#[test]
fn a_stored_flush_on_a_card_is_persistent_only_with_the_declaration() {
    let lab = Lab::new();
    sample(&lab, "results");
    lab.shell("cd results/runs; for it in apm-*; do mv $it flush-${it#apm-}; done");
    for is_declared in [true, false] {
        edit(&lab.path("results/results.json"), |json| {
            json["plan"]["studies"][0]["points"][1]["method"] = json!("flush");
            json["site"]["link"]["software"] = json!(false);
            json["setup"]["direct_write_to_pmem"] = json!(is_declared);
        });
        let has_caveat = page_of(&lab, "results").contains("FLUSH without --direct-write-to-pmem.");
        let row = &report_rows(&lab)[1];
        assert_eq!((&*row["status"], has_caveat), ("ok", !is_declared));
        assert_eq!(row["persistent"], is_declared.to_string());
    }
}

#[test]
fn a_comparison_names_each_release_and_says_that_they_differ() {
    let lab = Lab::new();
    for (folder, commit) in [("old", "1a2b3c4"), ("same", "1a2b3c4"), ("new", "5d6e7f8")] {
        made_up(
            &lab,
            folder,
            json!({"against": "depth"}),
            &[("default", json!({}), 1)],
        );
        edit(&lab.path(folder).join("results.json"), |json| {
            json["commit"] = json!(commit)
        });
        edit_site(&lab, folder, |site| {
            site["target"]["versions"]["commit"] = json!(commit);
            site["clients"][0]["versions"]["commit"] = json!(commit);
        });
    }
    let with = |other| figures(&lab, "old", &[lab.path(other).to_str().unwrap()]);
    assert_eq!(answer(&with("same"), "Releases"), "");
    assert_eq!(
        answer(&with("new"), "Releases"),
        "They differ: old ran fiorpma 0.1.0 (1a2b3c4), and new ran fiorpma 0.1.0 (5d6e7f8)."
    );
    let release = json!({"version": "0.1.0", "commit": "5d6e7f8"});
    assert_eq!(
        with("new")["sweeps"][1]["releases"],
        json!({"plugins": [release], "command": release})
    );
    let report = fiorpma(&lab)
        .arg("report")
        .args(["old", "new"].map(|it| lab.path(it)));
    report
        .arg("--out")
        .arg(lab.path("both.html"))
        .run()
        .succeeded();
    let page = fs::read_to_string(lab.path("both.html")).unwrap();
    assert_eq!(page.matches("\"differs\"><div>0.1.0 (5d6e7f8)<").count(), 2);
}

#[test]
fn a_think_time_is_a_pace_and_is_not_set_beside_a_baseline() {
    let lab = Lab::new();
    let thinking = json!({"wait": "blocking", "fio": {"thinktime": "2000us"}});
    let points = [("blocking-fiode9f68b59affc007", thinking, 10)];
    let study = json!({"against": "depth", "baselines": ["local"]});
    made_up(&lab, "results", study, &points);
    lab.shell("cd results/runs; cp -r blocking-fio* local-blocking");
    edit_job(&lab, "results/runs/local-blocking", "target.json", |job| {
        job["jobname"] = json!("local")
    });
    let all = figures(&lab, "results", &[]);
    let points = all["sweeps"][0]["points"].as_array().unwrap();
    assert_eq!(points.len(), 2);
    for point in points {
        let rate = &point["figures"]["kiops"];
        assert!(
            rate["value"] == 1.0 && rate["of_local"].is_null(),
            "{point}"
        );
    }
    assert!(
        answer(&all, "Bandwidth").ends_with("The plan set that pace, so more may be possible.")
    );
}
