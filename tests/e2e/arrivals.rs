//! `arrival_rate`: I/Os are due whatever the server does, and `lat` runs from then.

use crate::open_loop::a_stall_shows_in_every_write_that_was_due;
use harness::{ENDLESS, KIB, Lab, Outcome, Signal, wait_until};
use std::{fs, thread, time::Duration};

#[test]
fn a_stalled_server_shows_in_fios_own_percentiles_on_shm() {
    let lab = Lab::alone();
    a_stall_shows_in_every_write_that_was_due(&lab, |fio| fio);
}

#[test]
fn every_kind_of_job_issues_each_arrival_once_and_none_early() {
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
        assert_eq!(issued, 100 + ramp, "{name}");
        // A host that stalls as the ramp ends moves I/Os across that line.
        let is_behind = report.number("arrivals.lateness.max_us") > 10_000.0;
        assert!(
            done.abs_diff(100) <= ramp / 50 || is_behind && ramp > 0,
            "{name}: {done}"
        );
        assert!(
            job.count("job_runtime") >= 1000 - ramp || is_behind,
            "{name}"
        );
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
        .with_slow_fences(Duration::from_millis(2))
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

const ASLEEP: &str = "busy_wait_polling=0";

/// Returns how many I/Os were issued, and how many more were due.
#[track_caller]
fn assert_books_agree(run: &Outcome, name: &str) -> (u64, u64) {
    let report = run.report(name);
    let [issued, unissued] =
        ["issued", "unissued"].map(|it| report.count(&format!("arrivals.{it}")));
    assert_eq!(run.job(name).count("write.total_ios"), issued, "{run}");
    if unissued > 0 {
        run.assert_said(
            name,
            &[&format!("{unissued} I/Os were due"), "never issued"],
        );
    }
    (issued, unissued)
}

#[test]
fn what_was_due_during_a_stall_that_outlasts_the_job_is_issued_or_counted_on_shm() {
    let lab = Lab::alone();
    // The length of the stall is the input: beyond `runtime`, and beyond twice that.
    let stalled = |stall| {
        let (server, client) = lab.pair();
        let server = lab
            .fio([server.with(ASLEEP)])
            .recording_flushes()
            .listening();
        let client = client.with("arrival_rate=1000 time_based runtime=2 iodepth=8");
        let client = lab.fio([client.with(ASLEEP)]).start();
        server.wait_for_servers_to("fence", 1);
        server.signal_all(Signal::STOP);
        thread::sleep(Duration::from_millis(stall));
        server.signal_all(Signal::CONT);
        client.finish().succeeded()
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            let run = stalled(2200);
            assert_eq!(assert_books_agree(&run, "client"), (2000, 0));
            let percentiles = run.job("client").get("write.lat_ns.percentile").clone();
            assert!(percentiles["99.000000"].as_f64() > Some(2e9), "{run}");
        });
        let (issued, unissued) = assert_books_agree(&stalled(4200), "client");
        assert!(
            unissued > 0 && issued + unissued == 2000,
            "{issued} + {unissued}"
        );
    });
}

#[test]
fn a_job_that_fails_or_is_stopped_behind_its_schedule_counts_what_it_missed_on_shm() {
    let lab = Lab::new();
    for is_stopped in [false, true] {
        let (server, client) = lab.pair();
        let server = lab
            .fio([server.with(ASLEEP)])
            .with_slow_fences(Duration::from_millis(50));
        let server = server.listening();
        let client = client.with("arrival_rate=1000").with(ENDLESS).with(ASLEEP);
        let client = lab.fio([client]).start();
        server.wait_for_servers_to_persist(5 * 4 * KIB, 1);
        let run = match is_stopped {
            true => client.interrupt(),
            false => {
                server.signal_all(Signal::KILL);
                client
                    .finish()
                    .failed_with(&["the server closed the connection"])
            }
        };
        let (issued, unissued) = assert_books_agree(&run, "client");
        assert!(unissued >= 40 * (issued - 2), "{issued} + {unissued}");
    }
}

#[test]
fn no_io_counts_before_it_is_due_however_the_job_ends_on_shm() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let (other_server, other) = lab.pair();
    let servers = [
        server.with("keep_serving=1"),
        other_server.named("other_server"),
    ];
    let mut servers = lab.fio(servers.map(|job| job.with(ASLEEP))).start();
    servers.wait_for_count("listening on", 2);
    let client = client
        .with("arrival_rate=10 iodepth=256 size=1m")
        .with(ENDLESS)
        .with(ASLEEP);
    let client = client.with("write_iops_log=rate log_avg_msec=500");
    let other = other
        .named("other")
        .with("rate_iops=20 exitall")
        .with(ASLEEP);

    let by_exitall = lab.fio([client.clone(), other]).run().succeeded();
    let watched = lab
        .fio([client])
        .args(["--status-interval=1", "--output=status"])
        .start();
    let status = watched.folder().join("status");
    let statuses = wait_until("two statuses", || {
        let text = fs::read_to_string(&status).ok()?;
        let all = serde_json::Deserializer::from_str(&text).into_iter();
        let all: Vec<serde_json::Value> = all.map_while(Result::ok).collect();
        (all.len() >= 2).then_some(all)
    });
    let by_signal = watched.interrupt();

    let is_true = |job: &serde_json::Value| {
        let [ios, bytes, time] =
            ["total_ios", "io_bytes", "runtime"].map(|it| job["write"][it].as_u64().unwrap());
        // A status has the time at which it was asked for, and the count of a moment later.
        ios <= time / 100 + 3
            && ios.abs_diff(bytes / (4 * KIB)) <= 2
            && job["iodepth_level"][">=64"] == 0.0
    };
    assert!(
        statuses.iter().all(|it| is_true(&it["jobs"][0])),
        "{statuses:?}"
    );
    assert!(is_true(&by_exitall.json().get("jobs")[0]), "{by_exitall}");
    assert_books_agree(&by_exitall, "client");
    let log = by_signal.file("rate_iops.1.log");
    let rates = Vec::from_iter(
        log.lines()
            .map(|line| line.split(", ").nth(1).unwrap().parse::<u64>().unwrap()),
    );
    assert!(
        rates.len() >= 2 && rates.iter().sum::<u64>() <= 13 * rates.len() as u64,
        "{log}"
    );
}

#[test]
fn a_slow_job_lasts_an_interval_for_each_io_on_shm() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let forms = [
        ("timed", "arrival_rate=1 runtime=500ms", 1),
        ("sized", "arrival_rate=4 size=8k", 2),
        ("counted", "arrival_rate=4 number_ios=2 runtime=1h", 2),
        ("ramped", "arrival_rate=1 ramp_time=700ms runtime=500ms", 1),
    ];
    let clients = client
        .with(ASLEEP)
        .variants(&forms.map(|(name, options, _)| (name, options)));
    let run = lab.series(server.with(ASLEEP), clients).succeeded().clients;
    for (name, _, ios) in forms {
        let job = run.job(name);
        assert_eq!(
            [job.count("write.total_ios"), job.written()],
            [ios, ios * 4 * KIB],
            "{name}"
        );
        // A ramp ends with the first I/O after it, which a busy host may delay.
        let late = run.report(name).number("arrivals.behind_us") / 1e3;
        assert!(job.number("write.runtime") + late >= 495.0, "{name}: {run}");
    }
}

#[test]
fn logs_of_single_ios_and_verification_work_and_a_job_keeps_its_own_percentiles_on_shm() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let forms = [
        ("logged", "write_lat_log=latency loops=20 size=1m"),
        (
            "verified",
            "verify=crc32c verify_backlog=5 write_iolog=verified.iolog",
        ),
        ("chosen", "clat_percentiles=1"),
    ];
    let client = client.with("arrival_rate=10k iodepth=512").with(ASLEEP);
    let run = lab
        .series(server.with(ASLEEP), client.variants(&forms))
        .succeeded()
        .clients;
    assert_eq!(run.file("latency_lat.1.log").lines().count(), 20 * 256);
    assert_eq!(
        (run.writes("verified").len(), run.job("verified").read()),
        (32, 128 * KIB)
    );
    let has_percentiles = |name, of| run.job(name).get(of).get("percentile").is_some();
    assert!(
        has_percentiles("chosen", "write.clat_ns") && !has_percentiles("chosen", "write.lat_ns")
    );
    assert!(has_percentiles("verified", "read.lat_ns"));
}

#[test]
fn the_line_shows_the_rate_that_fios_parser_has_made_of_a_blank_on_shm() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let job_file = format!("{server}{client}arrival_rate =100\n");
    let run = lab.bare_fio().job_file(job_file).run().succeeded();
    let rate = run.report("client").count("options.arrival_rate");
    run.assert_said(
        "client",
        &["connected to", &format!(" arrival_rate={rate} ")],
    );
}
