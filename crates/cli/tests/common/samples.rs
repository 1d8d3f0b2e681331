//! Results folders for a report to read: edited samples, and made-up ones.

use std::fs;

use harness::Lab;
use serde_json::{Value, json};

use super::{copy_stored, edit};

/// In the sample from RDMA, both ends of this point polled.
pub const GPSPM: &str = "runs/gpspm-polling-bs4096-t1-d4-b1-r30-random-rate0-load0-auto";

pub fn sample(lab: &Lab, name: &str) {
    copy_stored(lab, "results-v1-rdma", name);
}

pub fn edit_runs(lab: &Lab, folder: &str, file: &str, change: impl Fn(&mut Value)) {
    for run in ["1", "2"] {
        edit(&lab.path(folder).join(GPSPM).join(run).join(file), &change);
    }
}

/// Two runs each of some points, whose every I/O took so many microseconds, at 1000 a second.
pub fn made_up(lab: &Lab, folder: &str, study: Value, points: &[(&str, Value, u64)]) {
    let twice =
        |(id, axes, micros): &(&str, Value, u64)| (id.to_string(), axes.clone(), vec![*micros; 2]);
    made_up_runs(
        lab,
        folder,
        study,
        &Vec::from_iter(points.iter().map(twice)),
    );
}

/// The same, with the microseconds of each run.
pub fn made_up_runs(
    lab: &Lab,
    folder: &str,
    mut study: Value,
    points: &[(String, Value, Vec<u64>)],
) {
    copy_stored(lab, "results-v2", folder);
    study["points"] = points.iter().map(|(_, axes, _)| axes.clone()).collect();
    (study["title"], study["show"]) = (json!("Made up"), json!("latency"));
    edit(&lab.path(folder).join("results.json"), |json| {
        (json["label"], json["plan"]["repeats"]) = (json!(folder), json!(points[0].2.len()));
        json["plan"]["studies"] = json!([study]);
    });
    let runs = points
        .iter()
        .flat_map(|(id, _, runs)| (1..).zip(runs).map(move |it| (id, it)));
    for (id, (repeat, micros)) in runs {
        let time = micros * 1000;
        let busy = json!({"N": 1000, "mean": time, "bins": {time.to_string(): 1000}});
        let [read, write] = [(0, json!({"N": 0, "mean": 0})), (1000, busy.clone())].map(|(iops, lat_ns)| {
            json!({"bw_bytes": 4096 * iops, "iops": iops, "total_ios": iops, "runtime": 200, "lat_ns": lat_ns})
        });
        let mut job =
            json!({"error": 0, "usr_cpu": 99, "sys_cpu": 0, "read": read, "write": write});
        job["sync"] =
            json!({"lat_ns": {"N": if id.contains("fsync") { 10 } else { 0 }, "mean": 50_000}});
        let run = format!("{folder}/runs/{id}/{repeat}");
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

pub fn answer(all: &Value, topic: &str) -> String {
    let mut answers = all["answers"].as_array().unwrap().iter();
    let found = answers.find(|it| it["topic"] == topic);
    found.map_or("", |it| it["text"].as_str().unwrap()).into()
}

/// Changes the first job of a file in both runs of a made-up point.
pub fn edit_job(lab: &Lab, point: &str, file: &str, change: impl Fn(&mut Value)) {
    for run in ["1", "2"] {
        edit(&lab.path(point).join(run).join(file), |json| {
            change(&mut json["jobs"][0])
        });
    }
}

pub fn edit_site(lab: &Lab, folder: &str, change: impl FnOnce(&mut Value)) {
    edit(&lab.path(folder).join("results.json"), |json| {
        change(&mut json["site"])
    });
}
