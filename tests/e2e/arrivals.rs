//! `arrival_rate`: I/Os are due whatever the server does, and `lat` runs from then.

use crate::open_loop::a_stall_shows_in_every_write_that_was_due;
use harness::{KIB, Lab};

#[test]
fn a_stalled_server_shows_in_fios_own_percentiles_on_shm() {
    let lab = Lab::alone();
    a_stall_shows_in_every_write_that_was_due(&lab, |fio| fio);
}

#[test]
fn every_kind_of_job_issues_each_arrival_once_and_none_early_at_length() {
    let lab = Lab::alone();
    let (port, replica) = (lab.port(), lab.port());
    let host = if harness::guest::inside() {
        harness::guest::ADDRESS
    } else {
        "localhost"
    };
    let replicated = format!("append_log=1 iodepth=4 replicas={host}:{replica} quorum=1");
    let forms = [
        ("lone", "busy_wait_polling=1"),
        ("deep", "iodepth=32 rw=randrw"),
        (
            "batched",
            "iodepth=16 iodepth_batch=8 iodepth_batch_complete_min=8",
        ),
        ("synced", "iodepth=4 persist=fsync fsync=5"),
        ("ramped", "iodepth=8 ramp_time=1s"),
        ("replicated", &replicated),
    ];
    let client = lab
        .client(port)
        .with("arrival_rate=100 time_based runtime=1s busy_wait_polling=0");
    let _replica = lab
        .fio([lab.server(replica).with("busy_wait_polling=0")])
        .listening();
    let server = lab.server(port).with("busy_wait_polling=0");
    let run = lab
        .series(server, client.variants(&forms))
        .succeeded()
        .clients;
    for (name, _) in forms {
        let (job, report) = (run.job(name), run.report(name));
        let (issued, done) = (
            report.count("arrivals.issued"),
            (job.written() + job.read()) / (4 * KIB),
        );
        let ramp = if name == "ramped" { 100 } else { 0 };
        // A host that stalls as the run time ends leaves arrivals unissued, which the job then says.
        let is_behind = report.number("arrivals.behind_us") > 10_000.0;
        assert!(
            issued == 100 + ramp || is_behind && issued < 100 + ramp,
            "{name}: {issued}"
        );
        assert!(
            done.abs_diff(issued - ramp) <= ramp / 50 || is_behind,
            "{name}: {done}"
        );
        assert!(job.count("job_runtime") >= (done - 2) * 10, "{name}");
        assert_eq!(
            report.count("arrivals.lateness.count") + report.count("arrivals.waited_for_room"),
            issued
        );
        // At the end of a ramp, fio can take an I/O's `slat` and not its `clat`, or the reverse.
        let samples = ["slat", "clat"].map(|it| job.count(&format!("write.{it}_ns.N")));
        assert!(
            samples[0].abs_diff(samples[1]) <= ramp / 50,
            "{name}: {samples:?}"
        );
        if samples[0] == samples[1] {
            job.assert_latencies_add_up("write");
        }
        run.assert_said(name, &["arrival_rate=100 arrival_process=fixed"]);
    }
}

#[test]
fn a_job_that_cannot_keep_up_says_how_far_behind_it_ends_on_shm() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let client = client.with("arrival_rate=10k arrival_process=poisson size=400k");
    let fio = lab.fio([server, client].map(|job| job.with("busy_wait_polling=0")));
    let run = fio
        .with_slow_fences(std::time::Duration::from_millis(2))
        .run()
        .succeeded();
    run.assert_said(
        "client",
        &["arrival_rate=10000 was not kept up", "behind its schedule"],
    );
    let (job, report) = (run.job("client"), run.report("client"));
    assert_eq!(report.count("arrivals.issued"), 100);
    // 99 fences of 2 ms precede the last write, which was due after about 10 ms.
    assert!(report.number("arrivals.behind_us") > 170_000.0);
    assert!(job.number("write.slat_ns.max") > 170e6 && job.number("write.lat_ns.max") > 170e6);
    job.assert_latencies_add_up("write");
}

#[test]
fn a_signal_ends_the_wait_for_an_arrival_on_shm() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let server = lab
        .fio([server.with("busy_wait_polling=0")])
        .recording_flushes()
        .start();
    let client = client.with("arrival_rate=1 iodepth=1000 size=1m loops=4 busy_wait_polling=0");
    let client = lab.fio([client]).start();
    server.wait_for_servers_to("fence", 1);
    let run = client.interrupt();
    let written = run.job("client").written();
    assert!(
        written < 128 * KIB && run.job("client").count("error") == 0,
        "{run}"
    );
    assert_eq!(server.finish().succeeded().job("server").written(), written);
}

#[test]
fn fios_own_ways_to_pace_a_job_are_refused_with_it_on_shm() {
    let lab = Lab::new();
    let rivals = [
        ("rate", "rate=1m"),
        ("rate_iops", "rate_iops=,100"),
        ("rate_process", "rate_process=poisson"),
        ("thinktime", "thinktime=1ms"),
        ("latency_target", "latency_target=1ms latency_window=1s"),
    ];
    let clients = lab
        .client(lab.port())
        .with("arrival_rate=100")
        .variants(&rivals);
    let run = lab.fio(clients).run().failed_with(&[]);
    for (rival, _) in rivals {
        run.assert_said(rival, &[&format!("{rival} cannot work with arrival_rate")]);
    }
}
