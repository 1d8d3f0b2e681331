//! The port's counters in the record.

use crate::memory::with_fake;
use harness::{Lab, guest};
use std::path::Path;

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

#[test]
#[ignore = "needs the guest"]
fn bytes_come_from_the_drivers_own_counters_where_it_has_no_standard_ones_on_soft_roce() {
    let lab = Lab::alone();
    guest::require();
    // As irdma has them, and rising with each packet of the guest's device.
    lab.shell(
        "mkdir real fake; real=$PWD/real; cd fake; echo 7 | tee ip6OutOctets > ip6InOctets
         ln -s $real/sent_pkts ip4OutOctets; ln -s $real/rcvd_pkts ip4InOctets; ln -s $real/lifespan",
    );
    let counters = Path::new("/sys/class/infiniband/rxe0/ports/1/hw_counters");
    let (real, script) = (
        lab.path("real"),
        r#"mount --bind "$0" "$1" && shift && exec "$@""#,
    );
    let (server, client) = lab.pair();
    let fio = (lab.fio([server, client]))
        .under(["unshare", "--mount", "sh", "-c", script])
        .under([counters, &real]);
    let run = with_fake(fio, counters, &lab.path("fake")).run();
    let report = run.succeeded().report("server");
    for (bytes, counter) in [("sent", "ip4OutOctets"), ("received", "ip4InOctets")] {
        let rise = report.count(&format!("port_counters.hw_counters.{counter}"));
        assert!(rise >= 64, "{rise}");
        assert_eq!(report.count(&format!("port_counters.{bytes}_bytes")), rise);
    }
}

/// Pause frames are among these, but no device of the guest has any.
#[test]
#[ignore = "needs the guest"]
fn a_network_drivers_statistics_are_read_from_the_kernel_in_the_guest() {
    let lab = Lab::alone();
    guest::require();
    lab.shell("ip link add counted index 771 type veth peer name its-peer index 772");
    let statistics = platform::interface_statistics("counted");
    lab.shell("ip link delete counted");
    assert_eq!(statistics["peer_ifindex"], 772);
    assert_eq!(statistics["rx_queue_0_drops"], 0);
    for without in ["d0", "counted"] {
        assert!(platform::interface_statistics(without).is_empty());
    }
}
