//! `breakdown=1`: the parts add up to fio's `lat`, and a delay is blamed on the part that has it.

use std::{fs, thread, time::Duration};

use harness::{ENDLESS, Json, Lab, Outcome, Signal, guest, wait_until};

use crate::{
    bad_links::{Cable, FAR_END},
    refusals::assert_refused,
};

const TIMED: &str = "breakdown=1 busy_wait_polling=0";
const BLOCKING: &str = "busy_wait_polling=0";
const PARTS: [&str; 4] = ["client_us", "link_us", "medium_us", "server_wait_us"];
/// Far above the noise of a busy guest.
const DELAY: Duration = Duration::from_millis(300);

fn parts(report: &Json, which: &str) -> [Option<f64>; 4] {
    PARTS.map(|part| report.get("breakdown")[which][part].as_f64())
}

fn sum(report: &Json, which: &str) -> f64 {
    parts(report, which).into_iter().flatten().sum()
}

/// It covers exactly the I/Os that fio does, and has `nulls` among its parts.
#[track_caller]
fn assert_adds_up(run: &Outcome, name: &str, nulls: &[&str]) {
    let (job, report) = (run.job(name), run.report(name));
    let lats = ["read", "write"].map(|way| {
        (
            job.count(&format!("{way}.lat_ns.N")),
            job.number(&format!("{way}.lat_ns.mean")),
        )
    });
    let count = lats[0].0 + lats[1].0;
    let mean_us = lats
        .iter()
        .map(|&(count, mean)| count as f64 * mean)
        .sum::<f64>()
        / count as f64
        / 1e3;
    let breakdown = report.get("breakdown");
    assert_eq!(report.count("breakdown.all.count"), count, "{name}");
    assert_eq!(
        report.count("breakdown.tail.count"),
        count.div_ceil(100),
        "{name}"
    );
    assert!(
        (sum(&report, "all") / mean_us - 1.0).abs() < 0.05,
        "{name}: {mean_us}, {breakdown}"
    );
    assert!(
        sum(&report, "tail") >= sum(&report, "all"),
        "{name}: {breakdown}"
    );
    let missing = PARTS
        .into_iter()
        .filter(|&part| breakdown["all"][part].is_null());
    assert_eq!(Vec::from_iter(missing), nulls, "{name}");
}

#[track_caller]
fn assert_blames(run: &Outcome, name: &str, part: &str) {
    let report = run.report(name);
    let share = report.number(&format!("breakdown.tail.{part}")) / sum(&report, "tail");
    println!("{name}: {part} has {share:.3} of the tail");
    assert!(share >= 0.8, "{name}: {}", report.get("breakdown"));
}

#[test]
fn the_parts_add_up_to_lat_for_every_kind_of_job_in_every_guest() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let by_card = &["medium_us", "server_wait_us"][..];
    let unseen_link = &["link_us"][..];
    let is_iwarp = guest::is_iwarp();
    let by_server = if is_iwarp { unseen_link } else { &[] };
    let mut jobs = vec![
        ("lone", "", by_server),
        ("deep", "rw=randrw iodepth=16 iodepth_batch=3", by_server),
        (
            "ramp",
            "iodepth=4 time_based ramp_time=100ms runtime=500ms",
            by_server,
        ),
        ("open", "iodepth=4 arrival_rate=1000", by_server),
        ("striped", "iodepth=8 queue_pairs=3", by_server),
        ("log", "append_log=1 rw=write size=64k iodepth=4", by_server),
        ("copy", "method=copy iodepth=4", by_server),
        ("copy-read", "method=copy rw=read", unseen_link),
        ("synced", "persist=fsync fsync=3", by_card),
        ("read", "rw=read iodepth=4", by_card),
    ];
    jobs.extend(guest::inside().then_some(("apm", "method=apm iodepth=4", by_card)));
    let variants = Vec::from_iter(jobs.iter().map(|&(name, options, _)| (name, options)));
    let clients = client.with(TIMED).variants(&variants);
    let series = lab.series(server.with(BLOCKING), clients).succeeded();
    for (name, _, nulls) in jobs {
        assert_adds_up(&series.clients, name, nulls);
    }
    series.clients.assert_said("lone", &["breakdown=1"]);
    assert_eq!(series.clients.report("lone").count("options.breakdown"), 1);
}

#[test]
fn a_slow_fence_is_the_mediums_time() {
    let lab = Lab::alone();
    let (server, client) = lab.pair();
    let server = server.with(BLOCKING).with("keep_serving=1");
    let server = lab.fio([server]).with_slow_fences(DELAY).listening();
    let jobs = [
        ("gpspm", ""),
        ("deep", "iodepth=8 number_ios=16"),
        ("copy", "method=copy"),
    ];
    let clients = client
        .with(TIMED)
        .with("number_ios=2 stonewall")
        .variants(&jobs);
    let run = lab.fio(clients).run().succeeded();
    jobs.iter()
        .for_each(|(name, _)| assert_blames(&run, name, "medium_us"));
    server.interrupt();
}

#[test]
fn a_wait_for_staging_memory_is_a_backlog_on_shm() {
    let lab = Lab::alone();
    let (server, client) = lab.pair();
    let server = server.with(BLOCKING).with("staging_size=4k");
    let client = client.with(TIMED).with("method=copy iodepth=16 size=640k");
    let run = lab
        .fio([server, client])
        .with_slow_fences(DELAY / 60)
        .run()
        .succeeded();
    // The slowest are the last, which fio takes only when all are done.
    let report = run.report("client");
    assert!(
        report.number("breakdown.all.backlog_us") >= 0.8 * sum(&report, "all"),
        "{}",
        report.get("breakdown")
    );
    assert_adds_up(&run, "client", &[]);
}

/// Of two servers, the one that completes the quorum counts.
#[test]
fn with_replicas_the_parts_are_those_of_the_quorums_last_server_on_shm() {
    let lab = Lab::alone();
    let port = lab.ports(2);
    let server = |port| lab.fio([lab.server(port).with(BLOCKING).with("keep_serving=1")]);
    let servers = [server(port).with_slow_fences(DELAY), server(port + 1)].map(|it| it.listening());
    let client = lab.client(port).set("replicas", port + 1).with(TIMED);
    let clients = client.with("number_ios=2 stonewall").variants(&[
        ("both", ""),
        ("either", "quorum=1"),
        ("lagging", "quorum=1 replica_lag=8k number_ios=6"),
    ]);
    let run = lab.fio(clients).run().succeeded();
    assert_blames(&run, "both", "medium_us");
    for name in ["both", "either"] {
        assert_adds_up(&run, name, &[]);
    }
    let medium = run.report("either").number("breakdown.tail.medium_us");
    assert!(medium < DELAY.as_micros() as f64, "it is the slow server's");
    assert_blames(&run, "lagging", "backlog_us");
    servers.into_iter().for_each(|it| drop(it.interrupt()));
}

/// The deep job holds writes back behind a flush, and the open loop has no room for most of its own.
#[test]
fn a_server_that_is_stopped_is_waited_for() {
    let lab = Lab::alone();
    let (server, client) = lab.pair();
    let server = lab
        .fio([server.with(BLOCKING).with("connections=3 thread")])
        .listening();
    let jobs = [
        ("lone", ""),
        ("deep", "iodepth=7"),
        ("open", "arrival_rate=100"),
    ];
    let mut clients = lab
        .fio(client.with(TIMED).with(ENDLESS).variants(&jobs))
        .start();
    clients.wait_for_count("connected to", jobs.len());
    // A stop in the middle of a flush would be the medium's time, as far as the server can know.
    clients.signal_all(Signal::STOP);
    wait_until("an idle server", || {
        is_asleep(server.pids()[0]).then_some(())
    });
    server.signal_all(Signal::STOP);
    clients.signal_all(Signal::CONT);
    thread::sleep(2 * DELAY);
    server.signal_all(Signal::CONT);
    thread::sleep(DELAY);
    let run = clients.interrupt();
    assert_blames(&run, "lone", "server_wait_us");
    assert_blames(&run, "deep", "server_wait_us");
    let open = run.report("open");
    let [backlog, client] =
        ["backlog", "client"].map(|it| open.number(&format!("breakdown.all.{it}_us")));
    assert!(
        backlog <= client && backlog >= 0.8 * sum(&open, "all"),
        "{}",
        open.get("breakdown")
    );
}

fn is_asleep(pid: u32) -> bool {
    let mut threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    threads.all(|it| {
        fs::read_to_string(it.unwrap().path().join("stat"))
            .unwrap()
            .contains(") S ")
    })
}

/// The scheduler often takes the CPU away in the middle of a flush.
#[test]
fn a_rival_for_the_servers_cpu_is_not_taken_for_the_medium_on_shm() {
    let lab = Lab::alone();
    let (server, client) = lab.pair();
    let rival = harness::Job::new("rival")
        .with("ioengine=cpuio cpuload=100 cpus_allowed=0 time_based runtime=60");
    let client = client.with("breakdown=1 cpus_allowed=1 bs=64k time_based runtime=500ms");
    let run = lab
        .fio([rival, server.with("cpus_allowed=0"), client])
        .run()
        .succeeded();
    // The client's and the link's parts have whatever else this machine does.
    let [_, _, medium, wait] = parts(&run.report("client"), "tail").map(Option::unwrap);
    assert!(wait >= 0.8 * (wait + medium), "{wait} and {medium}");
    assert_adds_up(&run, "client", &[]);
}

#[test]
#[ignore = "needs the guest"]
fn a_slow_cable_is_the_links_time_on_soft_roce() {
    let lab = Lab::alone();
    let cable = Cable::new(&lab);
    cable.impair(&format!("delay {}ms", DELAY.as_millis() / 2));
    let (server, client) = lab.pair();
    let jobs = [
        ("gpspm", ""),
        ("deep", "iodepth=8 number_ios=7"),
        ("copy", "method=copy"),
        ("apm", "method=apm"),
    ];
    let clients = client
        .with(TIMED)
        .with(FAR_END)
        .with("number_ios=2")
        .variants(&jobs);
    let series = lab
        .series(server.with(BLOCKING).with(FAR_END), clients)
        .succeeded();
    jobs.iter()
        .for_each(|(name, _)| assert_blames(&series.clients, name, "link_us"));
}

#[test]
fn a_breakdown_that_would_be_false_is_refused_on_shm() {
    let lab = Lab::new();
    assert_refused(
        &lab,
        &lab.client(lab.port()).with(TIMED),
        &[
            (
                "disable_lat=1",
                &["breakdown=1 cannot work with disable_lat"],
            ),
            (
                "gtod_reduce=1",
                &["breakdown=1 cannot work with disable_lat or gtod_reduce"],
            ),
        ],
    );
    let (server, client) = lab.pair();
    let run = lab
        .fio([server.with("wire=classic"), client.with(TIMED)])
        .run();
    run.failed_with(&["breakdown=1 cannot work: the server would not say"]);
}
