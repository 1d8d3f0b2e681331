//! `queue_pairs=N`, and how little a job asks of its card.

use std::fs;

use harness::{ENDLESS, KIB, Lab, MIB, Signal, guest};

const VERIFIED: &str = "rw=randwrite iodepth=8 verify=crc32c verify_state_save=0";

#[test]
fn all_that_is_written_over_several_queue_pairs_is_flushed() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let client = client
        .traced()
        .with("queue_pairs=3 rw=randwrite busy_wait_polling=0");
    let clients = client.variants(&[
        ("lone", ""),
        ("deep", "iodepth=16 iodepth_batch=5 bsrange=1k-9k"),
        ("synced", "iodepth=4 persist=fsync fsync=5"),
        ("unsynced", "iodepth=4 persist=fsync"),
        ("open", "iodepth=4 arrival_rate=2000"),
    ]);
    let series = lab.series(server, clients).succeeded();
    series.assert_flushed_what_was_written();
    series.clients.assert_said("lone", &["queue_pairs=3"]);
    assert_eq!(
        series.clients.report("lone").count("options.queue_pairs"),
        3
    );
    let server = series.server.report("server");
    assert_eq!(server.counter("clients"), 5);
    let slice = &server.get("connections")[0];
    assert_eq!(slice["bytes"], server.counter("bytes"));
    assert_eq!(slice["requests"], server.counter("requests"));
}

#[test]
fn each_method_verifies_over_several_queue_pairs_in_every_guest() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let mut methods = vec![
        ("gpspm", ""),
        ("copy", "method=copy"),
        ("copy-sync", "method=copy persist=fsync fsync=3"),
    ];
    methods.extend(guest::inside().then_some(("apm", "method=apm")));
    let clients = client
        .with(VERIFIED)
        .with("queue_pairs=4 busy_wait_polling=0")
        .variants(&methods);
    // With two connections, the queue pairs share the server's receives.
    let series = lab
        .series(server.with("connections=2 busy_wait_polling=0"), clients)
        .succeeded();
    for (name, _) in methods {
        assert_eq!(series.clients.job(name).read(), 128 * KIB, "{name}");
    }
}

#[test]
#[ignore = "needs the guest"]
fn the_flush_operation_works_over_several_queue_pairs() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let client = client.with(VERIFIED).with("queue_pairs=4 method=flush");
    let run = lab
        .fio([server.with("busy_wait_polling=0"), client])
        .run()
        .succeeded();
    assert_eq!(run.job("client").read(), 128 * KIB);
    assert_eq!(run.report("client").counter("bytes"), 128 * KIB);
}

#[test]
#[ignore = "needs the guest"]
fn unflushed_writes_over_several_queue_pairs_are_refused_on_iwarp() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let run = lab
        .fio([server, client.with("queue_pairs=2 persist=fsync")])
        .run();
    run.failed_with(&["queue_pairs cannot work with persist=fsync on iWARP"]);
}

/// Were writes of the same bytes to overtake each other, the two files would differ.
#[test]
fn replicas_on_disks_end_alike_when_writes_overlap() {
    let lab = Lab::new();
    let port = lab.ports(2);
    let files = ["a", "b"].map(|name| lab.file(name, vec![0; 32 * KIB as usize]));
    let servers = [0, 1].map(|index| {
        let server = lab.server(port + index).named(format!("server-{index}"));
        server
            .with("size=32k")
            .set("filename", files[usize::from(index)].display())
    });
    let second = match guest::inside() {
        true => format!("{}:{}", guest::ADDRESS, port + 1),
        false => (port + 1).to_string(),
    };
    let client = lab
        .client(port)
        .set("replicas", second)
        .with("quorum=1 queue_pairs=3 iodepth=16");
    let client =
        client.with("rw=randwrite norandommap refill_buffers bsrange=512-8k size=32k io_size=1m");
    let jobs = servers
        .into_iter()
        .chain([client])
        .map(|job| job.with("busy_wait_polling=0"));
    let run = lab.fio(jobs).run().succeeded();
    assert!(run.job("client").written() >= MIB);
    let [first, second] = files.map(|path| fs::read(path).unwrap());
    assert!(first == second && first.iter().any(|&byte| byte != 0));
}

#[test]
fn what_cannot_have_several_queue_pairs_is_refused_and_uses_up_no_slice() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let server = lab
        .fio([server.with("connections=2 iodepth=8 busy_wait_polling=0")])
        .listening();
    let clients = client.with("stonewall queue_pairs=4").variants(&[
        ("log", "append_log=1"),
        ("classic", "wire=classic"),
        ("many", "queue_pairs=5"),
        ("large", "size=1m"),
        ("first", ""),
        ("second", ""),
    ]);
    let run = lab.fio(clients).run().failed_with(&[]);
    run.assert_said("log", &["queue_pairs cannot work with append_log=1"]);
    run.assert_said("classic", &["queue_pairs cannot work", "wire=classic"]);
    run.assert_said("many", &["room for 4 queue pairs", "raise iodepth"]);
    run.assert_said("large", &["does not fit"]);
    assert_eq!(run.job("second").written(), 128 * KIB);
    let report = server.finish().succeeded().report("server");
    assert_eq!(
        (report.counter("clients"), report.counter("failed_clients")),
        (3, 1)
    );
}

#[test]
fn a_classic_server_is_named_as_the_obstacle_on_shm() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let run = lab
        .fio([server.with("wire=classic"), client.with("queue_pairs=2")])
        .run();
    run.failed_with(&["queue_pairs cannot work: the server"]);
}

#[test]
fn a_killed_client_counts_once_and_a_killed_server_ends_its_client() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let mut server = lab
        .fio([server.with("keep_serving=1 busy_wait_polling=0")])
        .listening();
    let client = client
        .with(ENDLESS)
        .with("queue_pairs=5 thinktime=10ms busy_wait_polling=0");
    let start = || {
        let mut client = lab.fio([client.clone()]).start();
        client.wait_for("connected to");
        client
    };
    start().signal_all(Signal::KILL);
    server.wait_for("a client failed");
    let next = start();
    assert_eq!(server.stderr().matches("a client failed").count(), 1);
    server.signal_all(Signal::KILL);
    next.finish().failed_with(&["client: error"]);
}

#[test]
fn a_batch_is_signalled_just_as_often_as_fio_reaps() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let client = client.with("bs=256 iodepth=32 iodepth_batch=16 busy_wait_polling=0 cq_mod=64");
    let together = "iodepth_batch_complete_min=16 iodepth_batch_complete_max=16";
    let clients = client.clone().with(together).variants(&[
        ("read", "rw=randread"),
        ("never", "persist=never"),
        (
            "fours",
            "rw=read iodepth_batch_complete_min=12 iodepth_batch_complete_max=12",
        ),
        ("odd", "rw=read size=5k"),
    ]);
    let each = client.named("each").with("rw=read");
    let series = lab
        .series(server, clients.into_iter().chain([each]))
        .succeeded();
    // The goodbye is signalled too.
    let signals = |name| series.clients.report(name).counter("send_completions") - 1;
    assert_eq!(
        ["read", "never", "odd", "each"].map(signals),
        [32, 32, 2, 512]
    );
    assert_eq!(signals("fours"), 128);
}

#[test]
#[ignore = "needs the guest"]
fn a_lone_write_and_its_flush_suit_blueflame_on_soft_roce() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let server = lab
        .fio([server.with("keep_serving=1 busy_wait_polling=0")])
        .listening();
    for (options, posts) in [
        ("", 1),
        ("wire=classic", 2),
        ("method=apm", 2),
        ("method=copy", 2),
    ] {
        let client = client
            .clone()
            .with("rdma_api=verbs bs=220 size=2200")
            .with(options);
        let run = lab.fio([client]).on_stand_in("mlx5").run().succeeded();
        assert_eq!(run.report("client").count("link.inline_size"), 220);
        // The goodbye is the last.
        assert_eq!(run.asked_of_card("blueflame"), 10 * posts + 1, "{options}");
        assert_eq!(
            run.report("client").counter("work_requests"),
            10 * posts + 1
        );
    }
    server.interrupt();
}
