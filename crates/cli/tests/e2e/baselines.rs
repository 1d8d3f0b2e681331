//! Where the time goes: `persist`, the server's flush, and the baselines.

use harness::{Lab, guest};

use crate::common::*;

#[test]
fn a_write_is_set_beside_no_flush_local_memory_and_perftest() {
    let lab = Lab::alone();
    let axes = "persist = ['write', 'never']\nbaseline = ['local', 'perftest']";
    let run = sweep(&lab, lab.ports(2), &plan(1, briefly(), axes))
        .arg("--local")
        .run()
        .succeeded();
    let rows = report_rows(&lab);
    let [flushed, bare, local, perftest] = &rows[..] else {
        panic!("{rows:?}")
    };
    assert_eq!(
        column(&rows, "method"),
        ["gpspm", "gpspm", "local", "perftest"]
    );
    assert_eq!(column(&rows[..2], "persist"), ["write", "never"]);
    assert!(saved(&lab, bare, 1, "client-1.log").contains("persist=never"));

    let server = &jobs(&saved(&lab, flushed, 1, "target.json"), "server")[0];
    assert_figure(
        flushed,
        "server_flush_us",
        server["write"]["lat_ns"]["mean"].as_f64().unwrap() / 1e3,
    );
    assert_eq!(
        [&bare["server_flush_us"], &local["server_cpu_percent"]],
        ["", ""]
    );
    assert_agrees_with_fio(
        local,
        &saved(&lab, local, 1, "target.json").replace("\"local\"", "\"client\""),
    );
    let assert_share_of = |baseline: &Row| {
        let share = number(flushed, &format!("kiops_of_{}", baseline["method"]));
        assert!((share - number(flushed, "kiops") / number(baseline, "kiops")).abs() < 1e-3);
        assert!(report_page(&lab).contains(&format!(" {}</small>", baseline["method"])));
    };
    assert_share_of(local);
    if !guest::inside() {
        return assert!(perftest["remarks"].contains("perftest needs an RDMA device"));
    }
    assert_share_of(perftest);
    let log = saved(&lab, perftest, 1, "client-1.log");
    let row = log
        .lines()
        .find(|line| line.trim().starts_with("4096 "))
        .unwrap();
    let t_avg: f64 = row.split_whitespace().nth(5).unwrap().parse().unwrap();
    assert_figure(perftest, "mean_us", 2.0 * t_avg);
    assert!(log.starts_with("$ ib_write_lat "), "{run}");
}

#[test]
fn a_dry_run_on_shm_hosts_gives_perftest_the_batch_that_fio_gets() {
    let lab = Lab::new();
    let plan = plan(1, "1s", "depth = 4\nbatch = 16\nbaseline = 'perftest'");
    let flags = ["--dry-run", "--target", "a", "--address", "192.0.2.1"];
    let printed = sweep(&lab, 7000, &plan)
        .args(flags)
        .run()
        .succeeded()
        .stdout;
    for words in ["iodepth_batch_submit=4\n", "--tx-depth=4 --post_list=4 "] {
        assert!(printed.contains(words), "no {words:?} in {printed}");
    }
}

#[test]
#[ignore = "needs the guest"]
fn perftest_runs_its_server_under_a_fio_server_on_rdma() {
    let lab = Lab::alone();
    let target = [FioServer::start(&lab, lab.program("fio"))];
    let axes = "read_percent = [0, 100]\ndepth = 8\nbatch = 4\nbaseline = 'perftest'";
    across(
        sweep(&lab, lab.ports(2), &plan(1, briefly(), axes)),
        &target,
    )
    .run()
    .succeeded();
    let rows = report_rows(&lab);
    assert_eq!(column(&rows, "status"), ["ok"; 4], "{rows:?}");
    for (row, program) in rows[2..].iter().zip(["$ ib_write_bw ", "$ ib_read_bw "]) {
        assert!(saved(&lab, row, 1, "client-1.log").starts_with(program));
        assert!(number(row, "bandwidth_mb_s") > 0.0 && row["mean_us"].is_empty());
        assert!(saved(&lab, row, 1, "target.log").contains(" : Running /bin/sh"));
    }
    harness::wait_until("perftest to end", || {
        (target[0].process.pids().len() == 1).then_some(())
    });
}

#[test]
fn a_mix_has_percentiles_for_each_direction_and_a_sync_its_own_latency_on_shm() {
    let lab = Lab::new();
    let axes = "read_percent = 50\npersist = 'fsync'";
    sweep(&lab, lab.ports(2), &plan(1, "200ms", axes))
        .arg("--local")
        .run()
        .succeeded();
    let row = &report_rows(&lab)[0];
    let job = &jobs(&saved(&lab, row, 1, "client-1.json"), "client")[0];
    let micros = |place: &str| job.pointer(place).unwrap().as_f64().unwrap() / 1e3;
    assert_figure(
        row,
        "read_p50_us",
        micros("/read/lat_ns/percentile/50.000000"),
    );
    assert_figure(
        row,
        "write_p50_us",
        micros("/write/lat_ns/percentile/50.000000"),
    );
    assert_figure(row, "sync_mean_us", micros("/sync/lat_ns/mean"));
    assert!(row["remarks"].contains("leaves out its flush"));
    assert!(report_page(&lab).contains("p99 read latency"));
}
