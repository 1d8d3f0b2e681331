//! Reads, mixes and fio's `verify`.

use harness::{KIB, Lab};
use std::time::Duration;

#[test]
fn reads_and_mixes_verify() {
    let lab = Lab::new();
    lab.in_both_modes(|mode| {
        let (server, client) = lab.pair();
        // A cq_mod beyond the count of I/Os would hang a client that let it hold reads back.
        let client = client
            .with(mode)
            .with("iodepth=8 cq_mod=1000 verify=crc32c verify_state_save=0");
        let clients = client.variants(&[
            ("write", "rw=write"),
            ("read", "rw=read"),
            ("randread", "rw=randread iodepth=1"),
            ("rw", "rw=rw"),
            (
                "randrw",
                "rw=randrw offset=256k bssplit=512/50:8k/50 iodepth_batch_submit=4",
            ),
            ("read-at-once", "rw=randwrite offset=512k verify_backlog=1"),
        ]);
        let run = lab.series(server.with(mode), clients).succeeded().clients;
        for name in ["write", "read", "randread", "read-at-once"] {
            assert_eq!(run.job(name).read(), 128 * KIB, "{name}");
        }
        for name in ["rw", "randrw"] {
            assert!(
                run.job(name).written() > 0 && run.job(name).read() > run.job(name).written(),
                "{name}"
            );
        }
        run.job("read").assert_latencies_add_up("read");
        assert_eq!(run.report("read").counter("requests"), 0);
    });
}

#[test]
fn a_later_run_verifies_what_an_earlier_one_wrote() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let _server = lab.fio([server.with("keep_serving=1")]).start();
    let client = client.with("rw=randwrite verify=crc32c verify_state_save=0 stonewall");
    lab.fio([client.clone().with("do_verify=0")])
        .run()
        .succeeded();

    let checks = client
        .with("verify_only")
        .variants(&[("written", ""), ("never-written", "offset=512k")]);
    let run = lab.fio(checks).run().failed_with(&["bad magic"]);
    assert_eq!(
        (run.job("written").count("error"), run.job("written").read()),
        (0, 128 * KIB)
    );
    assert_ne!(run.job("never-written").count("error"), 0);
}

#[test]
fn a_read_does_not_wait_for_the_answers_to_earlier_writes() {
    let lab = Lab::alone();
    let (server, client) = lab.pair();
    // fio does not wait for the last I/Os of a trace, so a spare write follows the two that count.
    let trace =
        "fio version 2 iolog\nw add\nw open\nw write 0 4096\nw read 8192 4096\nw write 0 4096\n";
    let client = client.set("read_iolog", lab.file("trace", trace).display());
    let slow = Duration::from_millis(300);
    let series = lab.series_with(
        |fio| fio.with_slow_fences(slow),
        server,
        [client.with("rw=rw iodepth=2")],
    );
    let client = series.succeeded().clients.job("client");
    assert_eq!(client.read(), 4 * KIB);
    assert!(
        client.count("read.lat_ns.max") < client.count("write.lat_ns.min") / 2,
        "{client:?}"
    );
}
