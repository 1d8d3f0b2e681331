//! The command at the limits that the manual states, past them, and on numbers that no run gives.

mod common;

use std::{fs, os::unix::fs::symlink, path::PathBuf};

use common::*;
use harness::{Fio, Lab, Signal};
use serde_json::{Value, json};

/// Stops a command that never ends. It counts CPU time, so a busy machine makes no difference.
fn bounded(command: Fio) -> Fio {
    command.under(["prlimit", "--cpu=40", "--as=2000000000"])
}

fn report(lab: &Lab) -> Fio {
    bounded(fiorpma(lab).arg("report").arg(lab.path("results")))
}

/// Changes one value of a JSON file for the length of `check`.
fn with_value(path: PathBuf, place: &str, value: Value, check: impl FnOnce()) {
    let original = fs::read(&path).unwrap();
    edit(&path, |json| *json.pointer_mut(place).unwrap() = value);
    check();
    fs::write(path, original).unwrap();
}

#[test]
fn studies_of_2000_points_on_one_axis_and_in_2000_series_are_reported() {
    let lab = Lab::new();
    copy_sample(&lab, "results");
    let io = json!({"bw_bytes": 1e6, "iops": 1e3, "total_ios": 1, "runtime": 1, "lat_ns": {"N": 1, "mean": 1e3}});
    fs::create_dir_all(lab.path("point/1")).unwrap();
    fs::copy(
        lab.path("results").join(FIRST_RUNS).join("1/run.json"),
        lab.path("point/1/run.json"),
    )
    .unwrap();
    for (side, name) in [
        ("target", "server"),
        ("client-1", "client"),
        ("client-2", "client"),
    ] {
        let job = json!({"jobname": name, "error": 0, "usr_cpu": 1, "sys_cpu": 1, "read": io, "write": io});
        lab.file(
            &format!("point/1/{side}.json"),
            format!("{:#}\n", json!({"jobs": [job]})),
        );
    }
    let sizes = 5001..=7000;
    for size in sizes.clone() {
        let runs = FIRST_RUNS.replace("512", &size.to_string());
        symlink(lab.path("point"), lab.path("results").join(runs)).unwrap();
    }
    edit(&lab.path("results/results.json"), |json| {
        let point = |size| {
            let mut point = json["plan"]["studies"][0]["points"][0].clone();
            point["block_size"] = json!(size);
            point
        };
        let points = Vec::from_iter(sizes.map(point));
        let study =
            |axis| json!({"title": axis, "show": "latency", "against": axis, "points": points});
        json["plan"]["studies"] = json!([study("block_size"), study("depth")]);
        json["plan"]["repeats"] = json!(1000);
    });
    report(&lab).run().succeeded();
    let rows = report_rows(&lab);
    assert_eq!(column(&rows, "mean_us"), ["1.0000"; 3 * 2000]);
    assert!(report_page(&lab).contains("1998000 of 2000000 runs are still to be made"));
}

#[test]
fn a_plan_of_many_full_studies_is_read_and_a_dry_run_counts_its_runs() {
    let lab = Lab::new();
    let sizes = Vec::from_iter(1..=2000);
    let study = |depth| {
        format!(
            "[[study]]\nshow = 'latency'\nagainst = 'depth'\nmethod = 'apm'\ndepth = {depth}\nblock_size = {sizes:?}\n"
        )
    };
    let plan = plan(1000, "1s", "") + &String::from_iter((1..=40).map(study));
    let command = sweep(&lab, lab.ports(2), &plan).args(["--local", "--dry-run"]);
    let printed = bounded(command).run().succeeded().stdout;
    assert_eq!(printed.matches("#### APM").count(), 80_000);
    assert!(printed.contains("# 1000 runs in all"));
}

#[test]
fn a_run_with_an_impossible_number_is_damaged() {
    let lab = Lab::new();
    copy_sample(&lab, "results");
    let run = lab.path("results").join(FIRST_RUNS).join("1");
    let assert_damaged = |file: &str, why: &str| {
        report(&lab).run().succeeded();
        let row = &report_rows(&lab)[0];
        assert_eq!(
            (&*row["status"], &*row["runs"]),
            ("partly failed", "1"),
            "{why}"
        );
        let expected = format!("the saved {file} is damaged");
        assert!(
            row["remarks"].contains(&expected) && row["remarks"].contains(why),
            "{row:?}"
        );
    };
    for (place, value, why) in [
        (
            "write/lat_ns/mean",
            json!(1e308),
            "lat_ns.mean cannot be 1e308",
        ),
        (
            "write/lat_ns/mean",
            json!(1e-308),
            "lat_ns.mean cannot be 1e-308",
        ),
        ("write/lat_ns/mean", json!(-1), "lat_ns.mean cannot be -1"),
        ("write/lat_ns/N", json!(u64::MAX), "lat_ns.N"),
        ("write/lat_ns/bins", json!({"1": u64::MAX}), "lat_ns.bins"),
        (
            "write/lat_ns/bins",
            json!({u64::MAX.to_string(): 1}),
            "lat_ns.bins",
        ),
        ("write/bw_bytes", json!(1.7e308), "bw_bytes"),
        ("read/iops", json!(-1e308), "iops"),
        ("usr_cpu", json!(1e308), "usr_cpu"),
        ("jobname", json!("other"), "no job called client"),
    ] {
        let place = format!("/client_stats/0/{place}");
        with_value(run.join("client-1.json"), &place, value, || {
            assert_damaged("client-1.json", why)
        });
    }
    with_value(
        run.join("run.json"),
        "/start_skew_ms",
        json!(u64::MAX),
        || assert_damaged("run.json", "start_skew_ms"),
    );
    fs::remove_file(run.join("target.json")).unwrap();
    symlink("/dev/zero", run.join("target.json")).unwrap();
    assert_damaged("target.json", "not a regular file");
}

#[test]
fn the_most_extreme_numbers_that_are_taken_still_make_a_page() {
    let lab = Lab::new();
    copy_sample(&lab, "results");
    for (run, value) in [("1", 1e-6), ("2", 1e15)] {
        for host in ["client-1.json", "client-2.json"] {
            edit(
                &lab.path("results").join(FIRST_RUNS).join(run).join(host),
                |json| {
                    let write = &mut json["client_stats"][0]["write"];
                    (write["bw_bytes"], write["iops"]) = (json!(value), json!(value));
                    write["lat_ns"] = json!({"mean": value, "N": 1e15 as u64, "bins": {(value as u64).to_string(): 1e15 as u64}});
                },
            );
        }
    }
    report(&lab).run().succeeded();
    assert_eq!(report_rows(&lab)[0]["ios"], "4000000000000000");
    assert!(
        !["NaN", ">inf"]
            .iter()
            .any(|it| report_page(&lab).contains(it))
    );
}

#[test]
fn a_manifest_past_the_limits_of_a_plan_is_refused() {
    let lab = Lab::new();
    copy_sample(&lab, "results");
    let path = lab.path("results/results.json");
    let manifest: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let too_many = vec![&manifest["plan"]["studies"][0]["points"][0]; 2001];
    for (place, value, why) in [
        (
            "studies/0/points",
            json!(too_many),
            "study 1: it has 2001 points",
        ),
        ("studies/0/points", json!([]), "study 1: it has 0 points"),
        ("studies/0/points/0/block_size", json!(0), "block_size 0 B"),
        ("studies/0/points/0/threads", json!(0), "threads 0"),
        (
            "studies/0/points/0/depth",
            json!(u32::MAX),
            "depth 4294967295",
        ),
        ("studies/0/against", json!("rate"), "rate 0"),
        ("repeats", json!(1001), "repeats 1001"),
        ("runtime_ms", json!(0), "runtime"),
        ("ramp_time_ms", json!(u64::MAX), "a day or less"),
    ] {
        with_value(path.clone(), &format!("/plan/{place}"), value, || {
            report(&lab)
                .run()
                .failed_with(&["results.json", "damaged", why]);
        });
    }
    assert!(!lab.path("results/report.html").exists());
}

#[test]
fn out_takes_only_the_name_of_a_page() {
    let lab = Lab::new();
    copy_sample(&lab, "results");
    let report = |out: &str| report(&lab).args(["--out", out]).run();
    for out in [
        "x.json",
        "x.CSV",
        "x.pdf",
        "x.html.gz",
        ".json",
        "-",
        "new/",
        ".",
    ] {
        let run = report(out).failed_with(&[&format!("--out {out} "), "end the name in .html"]);
        assert_eq!(
            fs::read_dir(run.folder).unwrap().count(),
            2,
            "only stdout and stderr"
        );
    }
    report("new/x.html").failed_with(&["a folder that does not exist"]);
    for (out, csv) in [
        ("v1.2.HTML", "v1.2.csv"),
        ("x.htm", "x.csv"),
        ("x", "x.csv"),
    ] {
        let run = report(out).succeeded();
        assert!(run.file(out).starts_with("<!DOCTYPE") && run.file(csv).starts_with("sweep,"));
    }
}

#[test]
fn ctrl_c_ends_the_report_of_a_sweep_and_leaves_no_file() {
    let lab = Lab::alone();
    let plan = plan(1000, briefly(), "");
    let mut sweep = sweep(&lab, lab.ports(2), &plan).arg("--local").start();
    sweep.wait_for("2/1000, ");
    // A lease (F_SETLEASE, F_WRLCK) holds the report in the `open` of a run's file, and says so.
    let script = r#"$SIG{IO} = sub { warn "opening" }; open F, (glob "$ARGV[0]/*/1/run.json")[0] or die;
                    fcntl F, 1024, 1 or die; warn "leased"; sleep while 1"#;
    let mut lease = lab
        .program("perl")
        .args(["-e", script])
        .arg(lab.path("results/runs"))
        .start();
    lease.wait_for("leased");
    sweep.signal(Signal::INT);
    lease.wait_for("opening");
    let stopped = sweep.interrupt().failed_with(&["The same command resumes"]);
    assert_eq!(stopped.code(), Some(130));
    assert_eq!(lab.shell("ls -A results").trim(), "results.json\nruns");
}
