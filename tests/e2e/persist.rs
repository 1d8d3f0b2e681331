//! `persist=fsync` and `persist=never`, and syncs under `persist=write`.

use harness::{KIB, Lab, POLLING_MODES, by_mode};
use std::time::Duration;

#[test]
fn every_kind_of_sync_makes_all_earlier_writes_persistent() {
    let lab = Lab::new();
    lab.in_both_modes(|mode| {
        let wire = by_mode(mode, "auto", "classic");
        let (server, client) = lab.pair();
        let client = client.traced().with(mode).set("wire", wire);
        let clients = client.with("persist=fsync rw=randwrite").variants(&[
            ("fsync", "fsync=8"),
            ("fdatasync", "fdatasync=5 iodepth=4"),
            ("end_fsync", "end_fsync=1 iodepth=8"),
            ("fsync_on_close", "fsync_on_close=1 iodepth=8"),
            ("overtaken", "fsync=50 end_fsync=1 iodepth=8 size=208k"),
            ("persist-write", "persist=write fsync=4 iodepth=8"),
        ]);
        lab.series(server.with(mode), clients)
            .succeeded()
            .assert_flushed_what_was_written();
    });
}

#[test]
fn a_sync_pays_for_the_fence_and_one_with_nothing_to_do_sends_nothing_on_shm() {
    let lab = Lab::alone();
    let fence = Duration::from_millis(100);
    let (server, client) = lab.pair();
    let clients = client.with("size=32k fsync=4").variants(&[
        ("fsync", "persist=fsync"),
        ("behind-writes", "persist=write iodepth=8"),
        ("nothing-to-do", "persist=write size=12k fsync=1"),
    ]);
    let run = lab
        .series_with(|fio| fio.with_slow_fences(fence), server, clients)
        .succeeded()
        .clients;

    let half_a_fence = fence.as_nanos() as u64 / 2;
    for name in ["fsync", "behind-writes"] {
        assert!(
            run.job(name).count("sync.lat_ns.max") >= half_a_fence,
            "{name}"
        );
    }
    assert_eq!(
        run.report("fsync").counter("requests"),
        2,
        "one request for four writes"
    );
    assert!(run.job("nothing-to-do").count("sync.total_ios") >= 2);
    assert_eq!(
        run.report("nothing-to-do").counter("requests"),
        3,
        "the writes' requests alone"
    );
}

#[test]
fn writes_that_no_sync_follows_are_flushed_before_their_record_overflows_on_shm() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let (writes, recorded) = (4500, 4096);
    let client = client
        .traced()
        .with("persist=fsync rw=write:64 bs=64 size=1m iodepth=64 iodepth_batch=32");
    let series = lab
        .series(server, [client.set("io_size", writes * 64)])
        .succeeded();
    series.assert_flushed_what_was_written();
    assert!(series.clients.report("client").counter("ranges") > recorded);
}

#[test]
fn persist_never_moves_the_data_and_flushes_nothing() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let client =
        client.with("persist=never iodepth=8 cq_mod=1000 verify=crc32c verify_state_save=0");
    let modes = [
        ("polling", POLLING_MODES[0]),
        ("blocking", POLLING_MODES[1]),
    ];
    let series = lab.series(server, client.variants(&modes)).succeeded();
    for (name, _) in modes {
        let client = series.clients.job(name);
        assert_eq!((client.written(), client.read()), (128 * KIB, 128 * KIB));
        series.clients.assert_said(name, &["persist=never"]);
    }
    assert_eq!(
        (
            series.server.flushes().bytes(),
            series.server.job("server").written()
        ),
        (0, 0)
    );
}

#[test]
fn persist_never_with_a_sync_option_is_refused_on_shm() {
    let lab = Lab::new();
    let client = lab.client(lab.port()).with("persist=never fsync=4");
    lab.fio([client])
        .run()
        .failed_with(&["persist=never", "fsync"]);
}

#[test]
fn a_job_that_fio_ends_by_itself_waits_for_a_slow_last_fence_on_shm() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let trace = "fio version 2 iolog\nw add\nw open\nw write 0 4096\nw read 8192 4096\n";
    let client = client.set("read_iolog", lab.file("trace", trace).display());
    let slower_than_a_stop = Duration::from_millis(800);
    let run = lab.fio([server, client.with("iodepth=4")]);
    let run = run.with_slow_fences(slower_than_a_stop).run().succeeded();
    assert_eq!(run.job("server").written(), 4 * KIB);
}

#[test]
fn a_replay_keeps_each_of_its_pauses_on_shm() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let writes = (1..=5).map(|tenth| format!("{tenth}00000 w write 0 4096\n"));
    let writes = String::from_iter(writes);
    let trace = format!("fio version 3 iolog\n1 w add\n2 w open\n{writes}");
    let client = client.set("read_iolog", lab.file("trace", trace).display());
    let jobs = [server, client].map(|job| job.with("busy_wait_polling=0"));
    let run = lab.fio(jobs).run().succeeded();
    assert_eq!(run.job("client").written(), 20 * KIB);
    assert!(run.job("client").count("write.runtime") >= 400, "{run}");
}

#[test]
fn a_log_for_which_fio_might_free_registered_buffers_is_refused_on_shm() {
    let lab = Lab::new();
    let trace = lab.file(
        "trace",
        "fio version 2 iolog\nw add\nw open\nw write 0 4096\n",
    );
    let client = lab.client(lab.port()).set("read_iolog", trace.display());
    lab.fio([client.with("read_iolog_chunked=1")])
        .run()
        .failed_with(&["read_iolog_chunked"]);
}

#[test]
fn sync_makes_every_write_persistent_or_is_refused_on_shm() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let forms = [
        ("synced", "sync=dsync persist=fsync"),
        ("never", "sync=1 persist=never"),
    ];
    let run = lab.series(server, client.variants(&forms));
    assert_eq!(run.server.flushes().fences, 32);
    run.clients
        .assert_said("synced", &["connected to", "persist=write"]);
    run.clients
        .assert_said("never", &["error: sync asks that", "persist=never"]);
}
