//! What an open loop must show in any fio. `make compat` uses this too.

use harness::{Fio, Lab, Signal};
use std::{thread, time::Duration};

/// A quarter of the writes are due during the stall, so the p87.5 has waited for half of it.
pub fn a_stall_shows_in_every_write_that_was_due(lab: &Lab, prepare: impl Fn(Fio) -> Fio) {
    let (server, client) = lab.pair();
    let server = lab.fio([server.with("busy_wait_polling=0")]).listening();
    let client =
        client.with("arrival_rate=2000 time_based runtime=4s iodepth=4 busy_wait_polling=0");
    let client = client.with("percentile_list=50:87.5");
    let mut client = prepare(lab.fio([client])).start();
    client.wait_for("connected to");
    server.signal_all(Signal::STOP);
    // The length of the stall is the test's input, and its true length is that of the slowest write.
    thread::sleep(Duration::from_secs(1));
    server.signal_all(Signal::CONT);
    let run = client.finish().succeeded();
    let job = run.job("client");
    let [median, high] = ["50.000000", "87.500000"]
        .map(|at| job.get("write.lat_ns.percentile")[at].as_f64().unwrap());
    let stall = job.number("write.lat_ns.max");
    assert!(
        stall > 0.9e9 && (high - (stall - 0.5e9)).abs() < 0.1e9,
        "{high} of {stall} ns"
    );
    assert!(median < stall / 10.0, "{median} ns");
    assert!(job.get("write.clat_ns").get("percentile").is_none());
    assert_eq!(job.count("write.total_ios"), 8000, "{run}");
    assert!(run.report("client").count("arrivals.waited_for_room") > 1700);
    job.assert_latencies_add_up("write");
}
