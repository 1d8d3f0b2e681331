//! What the page draws and says, on made-up runs and in a real browser.

mod common;

use common::{samples::*, *};
use harness::Lab;
use serde_json::{Value, json};

const ODD_TEXT: &str = "=1+1, \"é\" <script>document.title=1</script><img src=x> &amp;";

fn page_of(lab: &Lab, folders: &[&str]) -> String {
    let folders = folders.iter().map(|it| lab.path(it));
    let report = fiorpma(lab).arg("report").args(folders).arg("--out");
    report
        .arg(lab.path("results/report.html"))
        .run()
        .succeeded();
    report_page(lab)
}

#[track_caller]
fn assert_says(page: &str, texts: &[&str]) {
    for text in texts {
        assert!(page.contains(text), "no {text:?} in {page}");
    }
}

/// A client's record from the stored sample, with these fields added.
fn record(fields: Value) -> Value {
    let stored = include_str!("results-v2/runs/blocking-bs512/1/client-1.report.0.json");
    let mut record: Value = serde_json::from_str(stored).unwrap();
    (record.as_object_mut().unwrap()).extend(fields.as_object().unwrap().clone());
    record
}

/// Gives each run of a point its client's record.
fn save_records(lab: &Lab, point: &str, records: [Value; 2]) {
    for (run, record) in (1..).zip(records) {
        let name = format!("results/runs/{point}/{run}/client-1.report.0.json");
        lab.file(&name, record.to_string());
    }
}

/// The parts of the slowest 1% are in the order client, link, wait and medium. All I/Os take a
/// tenth of that.
fn with_breakdown(count: u64, tail: [Option<f64>; 4]) -> Value {
    let parts = |count: u64, [client, link, wait, medium]: [Option<f64>; 4]| json!({"count": count, "client_us": client, "link_us": link, "server_wait_us": wait, "medium_us": medium});
    let all = parts(100 * count, tail.map(|it| Some(it? / 10.0)));
    record(json!({"breakdown": {"all": all, "tail": parts(count, tail)}}))
}

/// Each server is given as its mean in microseconds, and the writes whose quorum it completed.
fn with_servers(count: u64, servers: [(f64, u64); 2]) -> Value {
    let own = record(json!({}));
    let servers = servers.map(|(mean, last)| {
        let times = json!({
            "count": count, "mean_us": mean, "p50_us": mean, "p99_us": 2.0 * mean,
            "p99_9_us": 3.0 * mean, "max_us": 4.0 * mean,
        });
        json!({
            "port": 1, "link": own["link"], "backing": own["backing"], "counters": own["counters"],
            "answer_times": times, "greatest_lag": 0, "last_of_quorum": last,
        })
    });
    record(json!({"servers": servers}))
}

/// GPSPM with a stall in its second run, GPSPM and APM with breakdowns, and two replicas.
fn made_up_with_everything(lab: &Lab) {
    let apm = json!({"method": "apm", "wait": "blocking", "breakdown": true});
    let points = [
        ("default", json!({}), 10),
        ("breakdown1", json!({"breakdown": true}), 10),
        ("apm-blocking-breakdown1", apm, 10),
        ("n2-q2", json!({"replicas": 2}), 10),
    ];
    made_up(lab, "results", json!({"against": "replicas"}), &points);
    edit_site(lab, "results", |site| {
        site["link"]["transport"] = json!("rdma");
        site["replicas"] =
            json!([{"target": site["target"], "link": site["link"], "backing": site["backing"]}]);
    });
    edit(&lab.path("results/results.json"), |json| {
        json["setup"]["replicas"] = json!([{"target": "b,8765"}]);
    });
    let gpspm = [(30, [2.0, 4.0, 20.0, 4.0]), (10, [2.0, 8.0, 260.0, 8.0])];
    save_records(
        lab,
        points[1].0,
        gpspm.map(|(count, it)| with_breakdown(count, it.map(Some))),
    );
    let apm = with_breakdown(10, [Some(5.0), Some(45.0), None, None]);
    save_records(lab, points[2].0, [apm.clone(), apm]);
    let replicas = [
        (300, [(5.0, 30), (10.0, 270)]),
        (100, [(9.0, 10), (30.0, 90)]),
    ];
    save_records(
        lab,
        points[3].0,
        replicas.map(|(count, it)| with_servers(count, it)),
    );

    let times = || (10..=200).step_by(10).filter(|it| !(100..150).contains(it));
    let iops = String::from_iter(times().map(|it| format!("{it}, 1000, 1, 0, 0\n")));
    let worst = |millis| if millis == 150 { 57_000_000 } else { 12_000 };
    let lat = String::from_iter(times().map(|it| format!("{it}, {}, 1, 0, 0\n", worst(it))));
    lab.file("results/runs/default/2/client-1.iops.0.log", iops);
    lab.file("results/runs/default/2/client-1.lat.0.log", lat);
    edit(&lab.path("results/runs/default/2/client-1.json"), |json| {
        json["jobs"][0]["write"]["lat_ns"]["bins"] = json!({"10000": 999, "57000000": 1});
    });
}

fn point(all: &Value, id: &str) -> Value {
    let mut points = all["sweeps"][0]["points"].as_array().unwrap().iter();
    points.find(|it| it["id"] == id).unwrap().clone()
}

#[test]
fn the_breakdown_weighs_each_run_by_its_ios() {
    let lab = Lab::new();
    made_up_with_everything(&lab);
    let all = figures(&lab, "results", &[]);
    assert_eq!(
        point(&all, "breakdown1")["breakdown"]["tail"],
        json!({"count": 40, "client_us": 2.0, "link_us": 5.0, "server_wait_us": 80.0, "medium_us": 5.0})
    );
    assert_eq!(point(&all, "default")["breakdown"], json!(null));
    assert_says(
        &answer(&all, "Slow writes"),
        &[
            "With GPSPM polling, the slowest 1% of the writes take 92.0 µs on average, and spend 87% \
             of that waiting for the server's CPU",
            "With APM they take 50.0 µs, 90% of it on the link and in the medium together.",
        ],
    );
    assert_says(
        &page_of(&lab, &["results"]),
        &[
            "width:86.96%\" title=\"Waiting for the server: 80.0 µs\">87%",
            "width:86.96%\" title=\"Waiting for the server: 8.00 µs\">87%",
            "Link also holds the time in the medium",
        ],
    );
    let rows = report_rows(&lab);
    assert_eq!(
        column(&rows, "breakdown_tail_link_us"),
        ["", "5.0000", "45.0000", ""]
    );
    assert_eq!(
        column(&rows, "breakdown_all_medium_us"),
        ["", "0.5000", "", ""]
    );
}

#[test]
fn parts_that_one_run_cannot_tell_apart_are_taken_together() {
    let lab = Lab::new();
    made_up_with_everything(&lab);
    let runs =
        [Some(4.0), None].map(|link| with_breakdown(10, [Some(1.0), link, Some(6.0), Some(2.0)]));
    save_records(&lab, "breakdown1", runs);
    assert_eq!(
        point(&figures(&lab, "results", &[]), "breakdown1")["breakdown"]["tail"],
        json!({"count": 20, "client_us": 1.0, "link_us": null, "server_wait_us": 8.0, "medium_us": 2.0})
    );
    assert_says(
        &page_of(&lab, &["results"]),
        &[
            "73% of that on the link or waiting for the server",
            "also holds the time on the link",
        ],
    );

    let impossible = with_breakdown(10, [Some(1e300); 4]);
    save_records(&lab, "breakdown1", [impossible.clone(), impossible]);
    assert_says(
        &page_of(&lab, &["results"]),
        &["client-1.report.0.json is damaged: a time cannot be"],
    );
}

#[test]
fn an_open_loops_backlog_is_not_blamed_on_the_client() {
    let lab = Lab::new();
    made_up_with_everything(&lab);
    let mut record = with_breakdown(10, [80.0, 5.0, 10.0, 5.0].map(Some));
    record["breakdown"]["all"]["backlog_us"] = json!(1.0);
    record["breakdown"]["tail"]["backlog_us"] = json!(75.0);
    save_records(&lab, "breakdown1", [record.clone(), record]);
    assert_says(
        &page_of(&lab, &["results"]),
        &[
            "75% of that waiting in the client for room, behind earlier ones, and the largest part of \
             the rest waiting for the server's CPU",
            "width:75.00%\" title=\"Waiting in the queue: 75.0 µs",
            "width:5.00%\" title=\"Client: 5.00 µs",
        ],
    );
    let row = &report_rows(&lab)[1];
    assert_figure(row, "breakdown_tail_backlog_us", 75.0);
    assert_figure(row, "breakdown_tail_client_us", 80.0);
}

#[test]
fn each_replica_has_its_answer_times() {
    let lab = Lab::new();
    made_up_with_everything(&lab);
    assert_eq!(
        point(&figures(&lab, "results", &[]), "n2-q2")["answer_times"][1],
        json!({"server": 2, "count": 400, "mean_us": 15.0, "highest_p99_us": 60.0, "max_us": 120.0, "last_of_quorum": 360})
    );
    let row = "<td>90% of writes</td><td>15.0 µs</td><td>60.0 µs</td><td>120 µs</td>";
    assert_says(&page_of(&lab, &["results"]), &[row]);
}

#[test]
fn the_run_with_the_stall_is_drawn_and_a_bad_log_costs_only_its_charts() {
    let lab = Lab::new();
    made_up_with_everything(&lab);
    for (run, max) in [(1, 56_900_000), (2, 57_000_000)] {
        let file = format!("results/runs/default/{run}/client-1.json");
        edit(&lab.path(&file), |json| {
            let latency = &mut json["jobs"][0]["write"]["lat_ns"];
            (latency["max"], latency["bins"]) = (json!(max), json!({"10000": 999, "57000000": 1}));
        });
    }
    let stall = "<small>run 2</small></th><td>12.0 µs</td><td>57.0 ms</td><td>50 ms</td>";
    assert_says(
        &page_of(&lab, &["results"]),
        &[stall, "I/O rate over the run"],
    );

    lab.file(
        "results/runs/default/2/client-1.lat.0.log",
        "10, 5, 1\n20, x",
    );
    let page = page_of(&lab, &["results"]);
    assert_says(
        &page,
        &[
            "client-1.lat.0.log is damaged: line 2",
            "with the tail stretched",
        ],
    );
    assert!(!page.contains("I/O rate over the run"));
    assert_eq!(column(&report_rows(&lab), "status"), ["ok"; 4]);
}

#[test]
fn the_step_that_an_answer_names_is_drawn_even_if_it_misses_the_objective() {
    let lab = Lab::new();
    let points = [
        ("default", json!({}), 10),
        ("t2-st1", json!({"threads": 2, "server_threads": 1}), 30),
    ];
    let study = json!({"against": "threads", "objective": "p99 < 20us"});
    made_up(&lab, "results", study, &points);
    assert_says(
        &page_of(&lab, &["results"]),
        &["<h3>The fewest clients tried, where the objective was not met"],
    );
}

#[test]
fn a_stored_folder_gets_its_distribution() {
    for stored in ["results-v1", "results-v1-rdma", "results-v2", "results-v3"] {
        let lab = Lab::new();
        copy_stored(&lab, stored, "results");
        assert_says(
            &page_of(&lab, &["results"]),
            &["with the tail stretched", "the sweep kept no logs"],
        );
    }
}

#[test]
fn a_method_is_explained_first_and_what_could_not_run_is_said_once() {
    let lab = Lab::new();
    copy_sample(&lab, "results");
    edit(&lab.path("results/results.json"), |json| {
        let studies = json["plan"]["studies"].as_array_mut().unwrap();
        let mut only_apm = studies[0].clone();
        (only_apm["points"].as_array_mut().unwrap()).retain(|it| it["method"] == "apm");
        only_apm["title"] = json!("Nothing but APM");
        studies.extend([studies[0].clone(), only_apm]);
    });
    let page = page_of(&lab, &["results"]);
    for once in ["APM needs an RDMA card", "Nothing but APM"] {
        assert_eq!(page.matches(once).count(), 1, "{once}");
    }
    for method in ["GPSPM", "APM"] {
        assert!(
            page[page.find(method).unwrap()..].starts_with(&format!("{method}</b> has the server"))
        );
    }
    assert!(!page.contains("not possible"));
    let mut cards = page.split("class=\"card\"").skip(1).peekable();
    assert!(cards.peek().is_some() && cards.all(|it| it.contains("class=\"fact\"")));
}

#[test]
fn a_browser_shows_a_comparison_whole_wide_and_narrow_with_users_text_as_text() {
    let lab = Lab::new();
    copy_sample(&lab, "results");
    copy_sample(&lab, "other");
    make_odd(
        &lab,
        &[
            "/label",
            "/site/clients/0/name",
            "/site/backing/kind",
            "/plan/studies/0/title",
        ],
    );
    page_of(&lab, &["results", "other"]);
    let rows = report_rows(&lab);
    assert!(
        [&rows[1]["sweep"], &rows[1]["host"]]
            .iter()
            .all(|cell| cell.starts_with(&format!("'{ODD_TEXT}")))
    );
    // A kind of memory that the command does not know is never quoted.
    assert_eq!(rows[1]["backing"], "other");
    assert_shown_whole(&lab, 15, 0, "APM needs an RDMA card");
}

#[test]
fn a_browser_shows_the_runs_the_breakdown_and_the_replicas_too() {
    let lab = Lab::new();
    made_up_with_everything(&lab);
    make_odd(&lab, &["/label", "/site/replicas/0/target/name"]);
    page_of(&lab, &["results"]);
    assert_shown_whole(&lab, 9, 4, &format!("2 ({ODD_TEXT}"));
}

fn make_odd(lab: &Lab, places: &[&str]) {
    edit(&lab.path("results/results.json"), |json| {
        for place in places {
            *json.pointer_mut(place).unwrap() =
                json!(format!("{ODD_TEXT}{}", "x".repeat(place.len() * 4)));
        }
    });
}

fn assert_shown_whole(lab: &Lab, charts: usize, bars: usize, text: &str) {
    for seen in browse(lab) {
        assert!(seen["heading"].as_str().unwrap().starts_with(ODD_TEXT));
        assert_says(seen["text"].as_str().unwrap(), &[text]);
        for (name, count) in [("chart_widths", charts), ("bar_widths", bars)] {
            let widths = seen[name].as_array().unwrap();
            assert!(
                widths.len() == count && widths.iter().all(|width| width.as_f64() > Some(280.0)),
                "{name}: {widths:?}"
            );
        }
        for (name, expected) in [
            ("scrolls_sideways", json!(false)),
            ("clipped_labels", json!([])),
            ("marks_outside", json!(0)),
            ("stalls_scroll", json!(false)),
            ("dead_links", json!([])),
            ("active_elements", json!(0)),
            ("requests", json!(0)),
        ] {
            assert_eq!(seen[name], expected, "{name}");
        }
    }
}

/// What `browser.html` saw in headless Chromium.
fn browse(lab: &Lab) -> Vec<Value> {
    let page = lab.file("results/browser.html", include_str!("browser.html"));
    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                 --disable-component-update --disable-sync --user-data-dir=profile --allow-file-access-from-files --dump-dom";
    // Chromium has no sandbox for root, and will not start without being told so.
    let chromium = lab.program("chromium").args(flags.split(' ')).args(
        rustix::process::geteuid()
            .is_root()
            .then_some("--no-sandbox"),
    );
    let dom = chromium
        .arg(format!("file://{}", page.display()))
        .run()
        .succeeded()
        .stdout;
    let (bytes, _) = dom
        .split_once("<pre id=\"seen\">")
        .unwrap()
        .1
        .split_once('<')
        .unwrap();
    let seen: Vec<Value> = serde_json::from_slice(&Vec::from_iter(
        bytes.split(',').map(|byte| byte.parse::<u8>().unwrap()),
    ))
    .unwrap();
    assert_eq!(seen.len(), 2);
    seen
}
