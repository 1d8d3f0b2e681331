use std::{fs, os::unix::fs::symlink};

use harness::{Lab, guest};

use crate::common::*;

#[test]
fn a_sweep_saves_every_run_and_reports_what_fio_measured() {
    let lab = Lab::alone();
    let run = sweep(
        &lab,
        lab.ports(2),
        &plan(1, briefly(), "method = ['gpspm', 'apm']"),
    )
    .arg("--local")
    .run()
    .succeeded();
    assert!(
        run.stdout.contains("results/report.html")
            && run.stderr.contains(" left: round 1, GPSPM blocking"),
        "{run}"
    );

    let (rows, page) = (report_rows(&lab), report_page(&lab));
    assert_agrees_with_fio(&rows[0], &saved(&lab, &rows[0], 1, "client-1.json"));
    let server = &jobs(&saved(&lab, &rows[0], 1, "target.json"), "server")[0];
    let cpu = server["usr_cpu"].as_f64().unwrap() + server["sys_cpu"].as_f64().unwrap();
    assert!((number(&rows[0], "server_cpu_percent") - cpu).abs() < 1e-3);
    assert!(saved(&lab, &rows[0], 1, "target.fio").contains("busy_wait_polling=0"));
    assert!(saved(&lab, &rows[0], 1, "target.report.0.json").contains("\"fences\""));
    assert!(page.contains("DRAM, not persistent memory."));
    if guest::inside() {
        assert_agrees_with_fio(&rows[1], &saved(&lab, &rows[1], 1, "client-1.json"));
        assert!(saved(&lab, &rows[1], 1, "client-1.log").contains("method=apm"));
        assert!(page.contains(&format!("Soft-{}, not an RDMA card.", guest::link_kind())));
        assert!(page.contains("APM without --direct-write-to-pmem."));
    } else {
        assert_eq!(column(&rows, "status"), ["ok", "not possible"]);
        assert!(
            page.contains("Shared memory (shm), not RDMA.")
                && page.contains("APM needs an RDMA card")
        );
    }
}

#[test]
fn every_axis_reaches_fio_on_shm() {
    let lab = Lab::alone();
    let axes = "block_size = 512\nthreads = 2\ndepth = 4\nbatch = 2\nread_percent = 25\npattern = 'sequential'\n\
                rate = 2000\nload = 30\nwire = 'classic'";
    sweep(&lab, lab.ports(3), &plan(1, "100ms", axes))
        .arg("--local")
        .run()
        .succeeded();
    let row = &report_rows(&lab)[0];
    let clients = jobs(&saved(&lab, row, 1, "client-1.json"), "client");
    assert_eq!(clients.len(), 2);
    for (option, value) in [
        ("bs", "512"),
        ("iodepth", "4"),
        ("iodepth_batch", "2"),
        ("rw", "rw"),
        ("rwmixread", "25"),
        ("rate_iops", "500,1500"),
        ("size", "1048576"),
        ("scramble_buffers", "0"),
    ] {
        assert_eq!(clients[0]["job options"][option], value, "{option}");
    }
    assert!(saved(&lab, row, 1, "client-1.log").contains("wire=classic"));
    for direction in ["read", "write"] {
        let bytes = |job: &serde_json::Value| job[direction]["bw_bytes"].as_f64().unwrap();
        let sum: f64 = clients.iter().map(bytes).sum();
        assert_figure(row, &format!("{direction}_mb_s"), sum / 1e6);
    }
    assert_figure(
        row,
        "bandwidth_mb_s",
        number(row, "read_mb_s") + number(row, "write_mb_s"),
    );

    let target = saved(&lab, row, 1, "target.json");
    let cpu = |name| {
        jobs(&target, name)
            .iter()
            .map(|job| job["usr_cpu"].as_f64().unwrap() + job["sys_cpu"].as_f64().unwrap())
            .sum::<f64>()
    };
    let runtime = |name| jobs(&target, name)[0]["job_runtime"].as_u64().unwrap();
    assert!(
        cpu("load") > 0.0 && (100..60_000).contains(&runtime("load")),
        "the load lasts for the run, and ends with it"
    );
    assert!(
        (number(row, "server_cpu_percent") - cpu("server")).abs() < 1e-3,
        "the load is not the server's"
    );
}

#[test]
fn nothing_spins_on_one_cpu_on_shm() {
    let lab = Lab::new();
    let plan = plan(1, briefly(), "wait = ['polling', '50us', 'blocking']");
    sweep(&lab, lab.ports(2), &plan)
        .arg("--local")
        .under(["taskset", "--cpu-list", "0"])
        .run()
        .succeeded();
    let rows = report_rows(&lab);
    assert_eq!(
        column(&rows, "status"),
        ["not possible", "not possible", "ok"]
    );
    assert!(saved(&lab, &rows[2], 1, "client-1.fio").contains("busy_wait_polling=0"));
    assert!(report_page(&lab).contains("The clients blocked instead of polling"));
}

#[test]
fn jobs_that_cannot_start_on_shm_end_the_sweep_before_it_takes_the_folder() {
    let lab = Lab::new();
    for (flag, host) in [("--target-cpus", "target"), ("--client-cpus", "client")] {
        let run = sweep(&lab, lab.ports(2), &plan(1, briefly(), ""))
            .args(["--local", flag, "1000"])
            .run()
            .failed_with(&[
                "nothing was run",
                &format!("the {host} on this host"),
                "CPU",
            ]);
        assert!(!run.stderr.contains("plugin"), "{run}");
        assert!(!lab.path("results").exists());
    }
}

#[test]
fn a_dry_run_on_shm_prints_jobs_that_fio_runs_and_touches_nothing() {
    let lab = Lab::new();
    let run = sweep(&lab, lab.ports(2), &plan(3, briefly(), ""))
        .args(["--local", "--dry-run", "--fio", "./no-fio"])
        .run()
        .succeeded();
    assert!(
        run.stdout.contains("3 runs in all") && !lab.path("results").exists(),
        "{run}"
    );
    assert!(
        lab.bare_fio()
            .job_file(&run.stdout)
            .run()
            .succeeded()
            .job("client")
            .written()
            > 0
    );
}

#[test]
fn odd_paths_on_shm_work_or_are_refused_before_fio_sees_them() {
    let lab = Lab::new();
    let with_plugin_in = |folder: &str| {
        fs::create_dir(lab.path(folder)).unwrap();
        let plugin = lab.path(folder).join("libfiorpma.so");
        symlink(harness::library(), &plugin).unwrap();
        let command = fiorpma(&lab).args([
            "sweep",
            "--local",
            "--out=-o ut",
            "--port",
            &lab.ports(2).to_string(),
        ]);
        command
            .arg("--plan")
            .arg(lab.file("plan", plan(1, briefly(), "")))
            .arg("--plugin")
            .arg(plugin)
            .run()
    };
    assert!(
        with_plugin_in("a b:c,d=[é]'")
            .succeeded()
            .folder
            .join("-o ut/report.html")
            .exists()
    );
    for folder in ["a#b", "${HOME}", "a\nexec_prerun=false"] {
        let run = with_plugin_in(folder).failed_with(&["which a fio job file cannot hold"]);
        assert!(!run.folder.join("-o ut").exists());
    }
}
