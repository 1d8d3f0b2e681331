//! The port's counters in the record.

use harness::{Lab, guest};

#[test]
fn a_record_has_the_rise_of_its_ports_counters_if_it_has_a_port() {
    let lab = Lab::alone();
    let (server, client) = lab.pair();
    // Each client sends as much, so a total in place of a rise would show in the second.
    let clients = client.variants(&[("first", ""), ("second", "")]);
    // The kernel keeps a reading for this long, which is longer than these jobs take.
    let set_lifespan = |milliseconds: u32| {
        if guest::inside() && !guest::is_iwarp() {
            let device = guest::device();
            let file = format!("/sys/class/infiniband/{device}/ports/1/hw_counters/lifespan");
            lab.shell(&format!("echo {milliseconds} > {file}"));
        }
    };
    set_lifespan(500);
    let series = lab.series(server.with("busy_wait_polling=0"), clients);
    set_lifespan(10);
    let series = series.succeeded();
    let reports = [
        series.clients.report("first"),
        series.clients.report("second"),
        series.server.report("server"),
    ];
    if lab.transport() == "shm" {
        assert!(reports.iter().all(|it| it.0.get("port_counters").is_none()));
        return;
    }
    assert!(reports.iter().all(|it| it.count("port_counters.port") == 1));
    if reports[0].text("link.kind") == "iWARP" {
        let counters = reports[0].get("port_counters.hw_counters").as_object();
        assert!(counters.unwrap().is_empty(), "siw counts nothing");
        return;
    }
    // Both ends use the one port, which sends at least a write and an answer for each I/O.
    let [first, second, server] = reports.map(|it| it.count("port_counters.hw_counters.sent_pkts"));
    assert!(first >= 64 && second >= 64, "{first}, {second}");
    assert!(
        second < server && first < server,
        "{first}, {second}, {server}"
    );
    assert!(second < first + 64, "{first}, {second}");
}
