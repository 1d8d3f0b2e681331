//! Every written byte is flushed, no other byte is, and the fence comes before the answer.

use harness::{KIB, Lab};
use std::time::Duration;

const WORKLOADS: &[(&str, &str)] = &[
    ("lone", "rw=randwrite sync=1 size=32k"),
    ("sequential", "iodepth=8 iodepth_batch_submit=7"),
    (
        "random",
        "rw=randwrite iodepth=16 iodepth_batch_submit=5 iodepth_batch_complete_min=3",
    ),
    ("one-by-one", "rw=randwrite iodepth=32"),
    (
        "strided",
        "rw=write:4k io_size=64k iodepth=8 iodepth_batch_submit=8",
    ),
    (
        "backward",
        "rw=write:-12k io_size=32k iodepth=10 iodepth_batch_submit=4",
    ),
    (
        "mixed-sizes",
        "rw=randwrite bssplit=256/40:4k/40:16k/20 offset=512k iodepth=8 iodepth_batch_submit=8",
    ),
    (
        "wrapping",
        "offset=1004k size=20k io_size=100k iodepth=4 iodepth_batch_submit=4",
    ),
    (
        "longer-than-a-request",
        "rw=write:256 bs=256 io_size=50k iodepth=100 iodepth_batch_submit=100",
    ),
];

fn flushes_match_writes(wire: &str) {
    let lab = Lab::new();
    lab.in_both_modes(|mode| {
        let (server, client) = lab.pair();
        let clients = client
            .traced()
            .with(mode)
            .set("wire", wire)
            .variants(WORKLOADS);
        let series = lab.series(server.with(mode), clients).succeeded();
        series.assert_flushed_what_was_written();
        for (name, _) in WORKLOADS {
            series.clients.job(name).assert_latencies_add_up("write");
        }
    });
}

#[test]
fn flushes_match_writes_on_the_fast_wire() {
    flushes_match_writes("auto");
}

#[test]
fn flushes_match_writes_on_the_classic_wire() {
    flushes_match_writes("classic");
}

#[test]
fn no_write_completes_before_its_fence() {
    let lab = Lab::new();
    let fence = Duration::from_millis(20);
    let (server, client) = lab.pair();
    let batch = "iodepth=4 iodepth_batch_submit=4";
    let client = client.with("rw=randwrite size=16k");
    let forms = [
        ("immediate", ""),
        ("list", batch),
        ("classic", "wire=classic"),
    ];
    let series = lab
        .series_with(
            |fio| fio.with_slow_fences(fence),
            server,
            client.variants(&forms),
        )
        .succeeded();

    // fio's clock is calibrated, not exact.
    let nearly_a_fence = fence.as_nanos() as u64 * 9 / 10;
    for (name, _) in forms {
        assert!(
            series.clients.job(name).count("write.clat_ns.min") >= nearly_a_fence,
            "{name}"
        );
    }
    assert!(series.server.job("server").count("write.lat_ns.min") >= nearly_a_fence);
}

/// Past 1 GiB an immediate cannot express an odd offset. iWARP has no immediates at all.
#[test]
fn a_lone_write_falls_back_from_the_immediate_in_a_large_region() {
    let lab = Lab::alone();
    let (server, client) = lab.pair();
    let client = client.traced().with("offset=1g bs=4097 size=16388");
    let series = lab.series(server.with("size=1025m"), [client]).succeeded();
    series.assert_flushed_what_was_written();
    assert_eq!(series.clients.writes("client")[0].start, KIB * KIB * KIB);
    for report in [
        series.clients.report("client"),
        series.server.report("server"),
    ] {
        assert_eq!(
            (report.counter("requests"), report.counter("immediates")),
            (4, u64::from(!harness::guest::is_iwarp()))
        );
    }
}
