//! `keep_serving` and `connections=N`.

use harness::{Job, Json, KIB, Lab, Process, Signal, assert_same_bytes};

/// A client that stays connected, and writes now and then, until it is signalled.
fn lingering(lab: &Lab, client: &Job) -> Process {
    let client = client
        .clone()
        .with("busy_wait_polling=0 time_based runtime=1h thinktime=20ms");
    let mut process = lab.fio([client]).start();
    process.wait_for("connected to");
    process
}

#[test]
fn a_lasting_server_outlives_a_killed_client_and_keeps_its_data() {
    let lab = Lab::new();
    lab.in_both_modes(|mode| {
        let (server, client) = lab.pair();
        let mut server = lab.fio([server.with(mode).with("keep_serving=1")]).start();
        let checked = client
            .clone()
            .with("offset=512k verify=crc32c verify_state_save=0");
        let writer = checked.clone().named("writer").with("do_verify=0");
        let victim = client.with("stonewall time_based runtime=1h thinktime=20ms");
        let mut clients = lab.fio([writer, victim]).start();
        clients.wait_for_count("connected to", 2);
        clients.signal_all(Signal::KILL);
        server.wait_for("a client failed");

        let reader = lab.fio([checked.with("rw=read")]).run().succeeded();
        assert_eq!(reader.job("client").read(), 128 * KIB);
        let report = server.interrupt().report("server");
        assert_eq!(
            (report.counter("clients"), report.counter("failed_clients")),
            (3, 1)
        );
    });
}

#[test]
fn each_connection_writes_to_a_slice_of_its_own() {
    let lab = Lab::new();
    lab.in_both_modes(|mode| {
        let (server, client) = lab.pair();
        let server = server.with(mode).with("connections=4 size=256k iodepth=6");
        let client = client
            .traced()
            .without("size")
            .with("busy_wait_polling=0 rw=randwrite iodepth=4");
        let clients = client.variants(&[
            ("a", ""),
            ("b", "bs=1k"),
            ("c", "wire=classic"),
            ("d", "sync=1"),
        ]);
        let run = lab
            .fio([server].into_iter().chain(clients))
            .recording_flushes()
            .run()
            .succeeded();

        let slices = run.flushes().slices();
        let first = *slices.keys().next().unwrap();
        let starts: Vec<_> = slices
            .keys()
            .map(|address| (address - first) / KIB)
            .collect();
        assert_eq!(starts, [0, 64, 128, 192]);
        // Each client wrote its whole slice once, so it does not matter which had which.
        for (flushed, name) in slices.values().zip(["a", "b", "c", "d"]) {
            assert_same_bytes(name, &run.writes(name), flushed);
        }
        assert_eq!(run.job("server").written(), 256 * KIB);
    });
}

#[test]
fn many_connections_on_a_blocking_server_always_finish() {
    let lab = Lab::new();
    let connections = if lab.transport() == "shm" { 64 } else { 16 };
    for (round, slots) in [connections, 128, connections + 1].into_iter().enumerate() {
        let (server, client) = lab.pair();
        let server = server
            .with("size=4m")
            .set("connections", connections)
            .set("iodepth", slots);
        let client = client.set("numjobs", connections).without("report_file");
        let client = client.with("shared_port=1 rw=randwrite bs=1k size=32k iodepth=4");
        let client = client.set("wire", if round == 2 { "classic" } else { "auto" });
        let pair =
            [server, client].map(|job| job.with("busy_wait_polling=0").set("thread", round % 2));
        let run = lab.fio(pair).run().succeeded();

        let written: Vec<_> = run.jobs("client").iter().map(Json::written).collect();
        assert_eq!(written, vec![32 * KIB; connections as usize]);
        assert_eq!(run.job("server").written(), connections * 32 * KIB);
        assert_eq!(run.report("server").counter("clients"), connections);
    }
}

#[test]
fn a_stopped_client_delays_no_other_and_one_too_many_is_told() {
    let lab = Lab::new();
    lab.in_both_modes(|mode| {
        let (server, client) = lab.pair();
        let server = lab
            .fio([server.with(mode).with("connections=2 iodepth=2")])
            .start();
        let stopped = lingering(&lab, &client.clone().with("iodepth=8"));
        stopped.signal_all(Signal::STOP);

        // Were the third not told, it would try for an hour.
        let others = client
            .with("stonewall connect_timeout=1h")
            .variants(&[("second", ""), ("third", "")]);
        let others = lab.fio(others).run().failed_with(&["third: error", "full"]);
        assert_eq!(others.job("second").written(), 128 * KIB);

        stopped.signal_all(Signal::CONT);
        stopped.interrupt();
        let report = server.finish().succeeded().report("server");
        assert_eq!(
            (report.counter("clients"), report.counter("refused_clients")),
            (2, 1)
        );
    });
}

#[test]
fn fewer_slots_than_connections_are_refused_on_shm() {
    let lab = Lab::new();
    let server = lab.server(lab.port()).with("connections=8 iodepth=7");
    lab.fio([server])
        .run()
        .failed_with(&["connections=8", "iodepth=7"]);
}

#[test]
fn a_client_that_cannot_start_uses_up_no_slice_and_one_that_wrote_unseen_does() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let server = lab
        .fio([server.with("connections=2 iodepth=2 busy_wait_polling=0")])
        .listening();
    let client = client.with("stonewall busy_wait_polling=0");
    let clients = client.variants(&[
        ("large", "size=1m"),
        ("classic", "offset=1m wire=classic"),
        // The server hears of none of these writes.
        ("unseen", "persist=never"),
        ("last", ""),
    ]);
    let run = lab
        .fio(clients)
        .run()
        .failed_with(&["large: error", "classic: error"]);
    for name in ["unseen", "last"] {
        assert_eq!(run.job(name).written(), 128 * KIB, "{run}");
    }
    let server = server.finish().succeeded();
    let note = "used up no slice: slice 0: the client gave up";
    assert_eq!(server.stderr.matches(note).count(), 2, "{server}");
    let report = server.report("server");
    assert_eq!(
        (report.counter("clients"), report.counter("failed_clients")),
        (4, 2)
    );
}

#[test]
fn a_server_for_one_client_ends_when_that_one_cannot_start() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let server = lab.fio([server]).start();
    lab.fio([client.with("size=2m")])
        .run()
        .failed_with(&["does not fit"]);
    server.finish().succeeded();
}

#[test]
fn a_client_that_steadystate_ends_before_it_connects_fails_on_shm() {
    let lab = Lab::new();
    let client = lab.client(lab.port());
    let client = client.with("steadystate=iops:100% ss_dur=2 time_based runtime=1h");
    lab.fio([client])
        .run()
        .failed_with(&["steadystate has ended the job"]);
}

/// The page at either end may be another server's too.
#[test]
fn a_page_that_lies_partly_in_a_disks_workspace_is_never_written_directly_on_shm() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let file = lab.file("disk", vec![1; 32 * KIB as usize]);
    let server = server
        .set("filename", file.display())
        .with("offset=2k size=16k");
    let run = lab
        .fio([server, client.with("bs=2k size=16k")])
        .run()
        .succeeded();
    let report = run.report("server");
    let sector = report.get("backing.disk.sector_size").as_u64();
    let buffered = if sector.is_some_and(|it| it <= 2 * KIB) {
        2
    } else {
        8
    };
    assert_eq!(
        (
            report.counter("disk_writes"),
            report.counter("buffered_writes")
        ),
        (8, buffered)
    );
}
