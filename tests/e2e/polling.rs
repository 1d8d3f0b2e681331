//! Who sleeps under `busy_wait_polling` and `spin_time`.

use harness::Lab;
use std::time::Duration;

const LONG_SPIN: &str = "busy_wait_polling=0 spin_time=1000000";

#[test]
fn a_client_sleeps_only_once_it_has_spun_for_spin_time() {
    let lab = Lab::alone();
    let (server, client) = lab.pair();
    let clients = client.with("size=32k").variants(&[
        ("polling", "busy_wait_polling=1"),
        ("long-spin", LONG_SPIN),
        ("short-spin", "busy_wait_polling=0 spin_time=50"),
        ("blocking", "busy_wait_polling=0"),
    ]);
    let slow = Duration::from_millis(20);
    let series = lab
        .series_with(|fio| fio.with_slow_fences(slow), server, clients)
        .succeeded();
    let slept = ["polling", "long-spin", "short-spin", "blocking"]
        .map(|name| series.clients.report(name).counter("sleeps") > 0);
    assert_eq!(slept, [false, false, true, true]);
}

/// Every server sleeps ten times a second until its client comes, hence the margins.
#[test]
fn a_server_sleeps_between_writes_only_if_it_blocks() {
    const WRITES: u64 = 128;
    let lab = Lab::alone();
    let count = |mode| {
        let (server, client) = lab.pair();
        let client = client.with("bs=1k thinktime=3ms busy_wait_polling=0");
        let report = lab
            .fio([server.with(mode), client])
            .run()
            .succeeded()
            .report("server");
        assert_eq!(report.counter("requests"), WRITES);
        (report.counter("sleeps"), report.counter("empty_polls"))
    };
    for mode in ["busy_wait_polling=1", LONG_SPIN] {
        let (sleeps, _) = count(mode);
        assert!(sleeps < WRITES / 2, "{mode}: {sleeps} sleeps");
    }
    let (sleeps, _) = count("busy_wait_polling=0 spin_time=50");
    assert!(sleeps >= WRITES / 2, "{sleeps} sleeps after a short spin");
    let (sleeps, empty_polls) = count("busy_wait_polling=0");
    assert!(sleeps >= WRITES / 2, "{sleeps} sleeps");
    assert!(
        empty_polls <= 2 * sleeps,
        "{empty_polls} empty polls for {sleeps} sleeps"
    );
}
