//! What travels for a write, as the counters of both ends show it.

use harness::{Json, KIB, Lab, by_mode, guest};
use std::time::Duration;

/// Two batches of 16 writes.
const BATCHES: &str = "iodepth=16 iodepth_batch_submit=16 iodepth_batch_complete_min=16";

/// Requests, ranges, immediates.
fn traffic(report: &Json) -> [u64; 3] {
    ["requests", "ranges", "immediates"].map(|name| report.counter(name))
}

#[test]
fn each_workload_takes_the_cheapest_form() {
    let lab = Lab::new();
    let apart = format!("{BATCHES} rw=write:4k size=256k io_size=128k");
    let classic_apart = format!("{apart} wire=classic");
    let classic_touching = format!("{BATCHES} wire=classic");
    let immediates = if guest::is_iwarp() { 0 } else { 32 };
    let cases = [
        ("lone", "", "fast", [32, 32, immediates]),
        ("apart", &apart, "fast", [2, 32, 0]),
        ("touching", BATCHES, "fast", [2, 2, 0]),
        ("classic-lone", "wire=classic", "classic", [32, 32, 0]),
        ("classic-apart", &classic_apart, "classic", [32, 32, 0]),
        ("classic-touching", &classic_touching, "classic", [2, 2, 0]),
    ];
    let (server, client) = lab.pair();
    let series = lab
        .series(server, client.variants(&cases.map(|case| (case.0, case.1))))
        .succeeded();
    for (name, _, wire, expected) in cases {
        let report = series.clients.report(name);
        assert_eq!(
            (report.text("wire"), traffic(&report)),
            (wire, expected),
            "{name}"
        );
        assert_eq!(
            report.counter("answers"),
            report.counter("requests"),
            "{name}"
        );
    }
    let server = series.server.report("server");
    let total = [0, 1, 2].map(|counter| cases.iter().map(|case| case.3[counter]).sum());
    assert_eq!((server.text("wire"), traffic(&server)), ("mixed", total));
}

#[test]
fn a_classic_server_gets_the_classic_wire() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let run = lab
        .fio([server.with("wire=classic"), client])
        .run()
        .succeeded();
    for report in [run.report("server"), run.report("client")] {
        assert_eq!(
            (report.text("wire"), traffic(&report)),
            ("classic", [32, 32, 0])
        );
    }
}

#[test]
fn writes_share_requests_and_answers_while_the_server_is_busy() {
    let lab = Lab::alone();
    let (server, client) = lab.pair();
    let clients = client
        .with("rw=randwrite iodepth=32")
        .variants(&[("one-by-one", ""), ("in-pairs", "iodepth_batch_submit=2")]);
    let slow = Duration::from_millis(200);
    let series = lab
        .series_with(|fio| fio.with_slow_fences(slow), server, clients)
        .succeeded();
    let (one_by_one, in_pairs) = (
        series.clients.report("one-by-one"),
        series.clients.report("in-pairs"),
    );
    assert!(one_by_one.counter("requests") < 16, "{one_by_one:?}");
    assert!(
        in_pairs.counter("answers") < in_pairs.counter("requests"),
        "{in_pairs:?}"
    );
}

/// The server ends a connection that sends more than its slots, so success shows that credits held.
#[test]
fn a_client_deeper_than_the_servers_slots_stays_within_them() {
    let lab = Lab::new();
    lab.in_both_modes(|mode| {
        let slots = by_mode(mode, 2, 1);
        let (server, client) = lab.pair();
        let client = client
            .traced()
            .with(mode)
            .with("rw=randwrite bs=256 size=32k iodepth=64");
        let clients = client.variants(&[
            ("fast", "iodepth_batch_submit=3"),
            ("classic", "wire=classic iodepth_batch_submit=64"),
            (
                "very-deep",
                "size=256k iodepth=1024 iodepth_batch_submit=1024",
            ),
        ]);
        let series = lab
            .series(server.with(mode).set("iodepth", slots), clients)
            .succeeded();
        series.assert_flushed_what_was_written();
        series.clients.assert_said("classic", &["note", "slot"]);
    });
}

#[test]
fn send_completions_are_counted_exactly_for_any_cq_mod() {
    let lab = Lab::new();
    lab.in_both_modes(|mode| {
        let wire = by_mode(mode, "auto", "classic");
        let (server, client) = lab.pair();
        let client = client.with(mode).set("wire", wire);
        let client = client.with("rw=randwrite size=148k iodepth=10 iodepth_batch_submit=4");
        let moduli = [1, 7, 10, 1000];
        let clients = moduli.map(|cq_mod| client.clone().named(cq_mod).set("cq_mod", cq_mod));
        let series = lab
            .series(server.with(mode).with("cq_mod=5"), clients)
            .succeeded();
        for cq_mod in moduli {
            let name = cq_mod.to_string();
            let report = series.clients.report(&name);
            assert_eq!(series.clients.job(&name).written(), 148 * KIB);
            let (writes, goodbye) = (37, 1);
            let posted =
                writes + report.counter("requests") - report.counter("immediates") + goodbye;
            assert_eq!(report.counter("work_requests"), posted, "cq_mod={cq_mod}");
            assert_eq!(
                report.counter("finished_work_requests"),
                posted,
                "cq_mod={cq_mod}"
            );
            assert_eq!(
                report.counter("send_completions"),
                posted.div_ceil(cq_mod),
                "cq_mod={cq_mod}"
            );
        }
    });
}
