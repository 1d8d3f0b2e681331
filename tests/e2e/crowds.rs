//! Thousands of connections on one server thread.

use std::fs::{self, File};

use crate::mock;
use fiorpma::protocol::Features;
use harness::{ENDLESS, Json, KIB, Lab, MIB, Signal, wait_until};

const VERIFIED: &str = "rw=randwrite verify=crc32c verify_state_save=0";

fn descriptors(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count()
}

#[test]
fn a_thousand_clients_verify_and_killing_a_tenth_harms_no_other_on_shm() {
    let lab = Lab::alone();
    let (server, client) = lab.pair();
    let server = lab.fio([server.with("connections=1000 size=64000k busy_wait_polling=0")]);
    // The usual soft limit.
    let server = server.under(["prlimit", "--nofile=1024:"]).listening();
    let (job, client) = (server.pids()[1], client.without("report_file"));
    let when_alone = descriptors(job);
    let client = client.with("shared_port=1 size=64k iodepth=4 busy_wait_polling=0");

    // Each of these connects, and then waits until the pipe has a writer.
    lab.shell("mkfifo gate");
    let survivors = client
        .clone()
        .with(VERIFIED)
        .with("numjobs=900 io_timeout=1m");
    let gate = format!("true < {}", lab.path("gate").display());
    let survivors = lab.fio([survivors.set("exec_prerun", gate)]).start();
    let mut victims = lab
        .fio([client.with(ENDLESS).with("numjobs=100 thinktime=50ms")])
        .start();
    victims.wait_for_count("connected to", 100);
    wait_until("all to connect", || {
        (descriptors(job) >= when_alone + 3000).then_some(())
    });
    let _open = File::options().write(true).open(lab.path("gate")).unwrap();
    victims.signal_all(Signal::KILL);

    let survivors = survivors.finish().succeeded().jobs("client");
    assert_eq!(
        Vec::from_iter(survivors.iter().map(Json::read)),
        [64 * KIB; 900]
    );
    let server = server
        .finish()
        .failed_with(&["not every client ended well"]);
    let report = server.report("server");
    assert_eq!(
        (report.counter("clients"), report.counter("failed_clients")),
        (1000, 100)
    );
    assert_eq!(report.count("options.iodepth"), 8000);
    let slices = report.get("connections").as_array().unwrap();
    let bytes = Vec::from_iter(slices.iter().map(|it| it["bytes"].as_u64().unwrap()));
    assert_eq!(
        (bytes.len(), bytes.iter().sum::<u64>()),
        (1000, report.counter("bytes"))
    );
    assert!(bytes.iter().filter(|&&it| it == 64 * KIB).count() >= 900);
}

#[test]
fn the_last_of_4096_connections_writes_and_one_more_is_told_on_shm() {
    let lab = Lab::alone();
    let port = lab.port();
    let (server, client) = (lab.server(port), lab.client(port));
    let server = server.with("connections=4096 size=16m busy_wait_polling=0");
    let server = lab.fio([server]).listening();
    lab.shell(&format!(
        "prlimit --pid {} --nofile=$(ulimit -Hn):",
        std::process::id()
    ));
    let idle = Vec::from_iter((1..4096).map(|_| mock::client(port, Some(Features::FAST))));

    let clients = client.with(VERIFIED).with("size=4k stonewall");
    let run = lab
        .fio(clients.variants(&[("last", ""), ("more", "")]))
        .run();
    let run = run.failed_with(&["more: error", "full", "connections=4096"]);
    assert_eq!(run.job("last").read(), 4 * KIB);
    drop(idle);
    assert_eq!(server.finish().report("server").counter("clients"), 4096);
}

#[test]
#[ignore = "needs the guest"]
fn a_thousand_queue_pairs_verify_on_soft_roce() {
    let lab = Lab::alone();
    let (server, client) = lab.pair();
    let client = client
        .with(VERIFIED)
        .with("queue_pairs=1000 iodepth=64 bs=1k size=2m");
    let pair =
        [server.with("size=2m"), client].map(|job| job.with("busy_wait_polling=0 io_timeout=2m"));
    let run = lab.fio(pair).run().succeeded();
    assert_eq!(
        (run.job("client").read(), run.job("server").written()),
        (2 * MIB, 2 * MIB)
    );
    let server = run.report("server");
    assert_eq!(server.counter("clients"), 1);
    // Each has had at least one write, and so its own request.
    assert!(server.counter("requests") >= 1000, "{run}");
}

#[test]
fn too_many_connections_and_too_few_descriptors_are_refused_on_shm() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let jobs = [
        server.clone().named("many").with("connections=4097"),
        server.named("short").with("connections=400 size=4m"),
        client.with("queue_pairs=400"),
    ];
    let run = lab
        .fio(jobs)
        .under(["prlimit", "--nofile=1024"])
        .run()
        .failed_with(&[]);
    run.assert_said("many", &["connections=4097", "1 to 4096"]);
    run.assert_said(
        "short",
        &["connections=400 needs 1200", "`ulimit -n` is 1024"],
    );
    run.assert_said(
        "client",
        &["queue_pairs=400 needs 1200", "`ulimit -n` is 1024"],
    );
}
