//! A link that goes down, drops packets or delays them.

use crate::{
    cards::pair,
    fleet::Fleet,
    peer_failures::{IO_TIMEOUT, JUST_AFTER_IO_TIMEOUT},
};
use harness::{ENDLESS, Job, KIB, Lab, Signal, guest};
use std::{
    process::Command,
    time::{Duration, Instant},
};

pub const FAR_END: &str = "serverip=198.51.100.2";

/// A veth pair, `near` and `far`, with a Soft-RoCE device on each end.
pub struct Cable<'a>(&'a Lab);

impl<'a> Cable<'a> {
    /// Soft-RoCE knows no network namespaces, and would short-cut a local address. So each address
    /// is local only to packets that arrive on its interface, and all others take the cable.
    pub fn new(lab: &'a Lab) -> Self {
        guest::require();
        let cable = Self(lab);
        lab.shell(
            "ip link add near mtu 9000 type veth peer name far mtu 9000
            end() {
              echo 1 > /proc/sys/net/ipv4/conf/$1/accept_local
              ip -batch - <<< \"link set $1 up
                address add $2/32 dev $1
                route add $3 dev $1 src $2
                route del local $2 table local
                route add local $2 dev $1 table 100
                rule add iif $1 lookup 100\"
              rdma link add rxe_$1 type rxe netdev $1
            }
            end far 198.51.100.2 198.51.100.1
            end near 198.51.100.1 198.51.100.2",
        );
        cable
    }

    pub fn impair(&self, netem: &str) {
        let each =
            format!("for end in near far; do tc qdisc replace dev $end root netem {netem}; done");
        self.0.shell(&each);
    }

    /// The packets that netem has passed and dropped at one end.
    fn counts(&self, end: &str) -> (u64, u64) {
        let json = self.0.shell(&format!("tc -s -json qdisc show dev {end}"));
        let qdiscs: serde_json::Value = serde_json::from_str(&json).unwrap();
        let netem = harness::Json(qdiscs[0].clone());
        assert_eq!(netem.text("kind"), "netem");
        (netem.count("packets"), netem.count("drops"))
    }
}

impl Drop for Cable<'_> {
    fn drop(&mut self) {
        let script = "for end in near far; do rdma link del rxe_$end; ip rule del iif $end; done; ip link del near";
        _ = Command::new("sh").args(["-c", script]).status();
    }
}

#[test]
#[ignore = "needs the guest"]
fn both_ends_notice_a_dead_link_within_io_timeout_on_soft_roce() {
    let lab = Lab::alone();
    for is_silent in [false, true] {
        let cable = Cable::new(&lab);
        let fleet = Fleet::every_way(&lab);
        let options = format!("{FAR_END} {IO_TIMEOUT} {ENDLESS}");
        let (servers, clients) = fleet.connected(fleet.servers(&options), fleet.clients(&options));
        match is_silent {
            true => cable.impair("loss 100%"),
            false => _ = lab.shell("ip link set near down"),
        }
        let cut = Instant::now();
        servers.expect_within(JUST_AFTER_IO_TIMEOUT, ": error: ", fleet.size());
        // A server with an answer under way can notice long before io_timeout.
        let left = JUST_AFTER_IO_TIMEOUT.saturating_sub(cut.elapsed());
        let clients = fleet.all_fail(
            clients,
            left.max(Duration::from_secs(1)),
            &["error", "link"],
        );
        let port_event = "rxe_near reports \"port error\" for port 1";
        assert_eq!(clients.stderr.contains(port_event), !is_silent, "{clients}");
        fleet.all_fail(servers, Duration::ZERO, &["error", "link"]);
    }
}

#[test]
#[ignore = "needs the guest"]
fn a_server_notices_that_an_idle_clients_link_is_down_on_soft_roce() {
    let lab = Lab::alone();
    let _cable = Cable::new(&lab);
    let fleet = Fleet::every_way(&lab);
    let options = format!("{FAR_END} {IO_TIMEOUT} {ENDLESS}");
    let (servers, clients) = fleet.connected(fleet.servers(&options), fleet.clients(&options));
    clients.signal_all(Signal::STOP);
    lab.shell("ip link set near down");
    fleet.all_fail(servers, Duration::from_secs(3), &["error", "link"]);
}

#[test]
#[ignore = "needs the guest"]
fn a_client_waits_for_its_route_and_loses_nothing_to_loss_and_delay_on_soft_roce() {
    let lab = Lab::alone();
    let cable = Cable::new(&lab);
    cable.impair("delay 20ms loss 3%");
    lab.shell("ip rule add to 198.51.100.2 unreachable");

    let ways = [
        ("fast", "busy_wait_polling=1"),
        ("classic", "busy_wait_polling=0 wire=classic"),
        ("batched", "busy_wait_polling=0 iodepth_batch=8"),
        ("apm", "busy_wait_polling=0 method=apm"),
    ];
    let fleet = Fleet::new(&lab, &ways);
    let work = "rw=randwrite bs=1k iodepth=32 verify=crc32c verify_state_save=0 connect_timeout=80";
    let mut clients = fleet.clients(&format!("{FAR_END} {work}")).start();
    let servers = fleet.listening(fleet.servers(FAR_END));
    clients.wait_for_count("there is no route", fleet.size());
    lab.shell("ip rule del to 198.51.100.2 unreachable");

    let (clients, servers) = (clients.finish().succeeded(), servers.finish().succeeded());
    for name in fleet.names() {
        let client = clients.job(name);
        assert_eq!([client.written(), client.read()], [128 * KIB; 2]);
        assert!(client.count("write.clat_ns.min") >= 40_000_000, "{name}");
        let flushed = if name == "apm" { 0 } else { 128 * KIB };
        assert_eq!(servers.job(name).written(), flushed);
    }
    for end in ["near", "far"] {
        let (passed, dropped) = cable.counts(end);
        assert!(passed >= 4 * 128 && dropped > 0, "{passed}, {dropped}");
        println!("{end}: netem passed {passed} packets and dropped {dropped}");
    }
}

#[test]
#[ignore = "needs the guest"]
fn a_path_above_the_servers_mtu_runs_what_fits_or_names_both_on_soft_roce() {
    let lab = Lab::alone();
    let _cable = Cable::new(&lab);
    lab.shell("ip link set far mtu 1500");
    let far_pair = || <[Job; 2]>::from(pair(&lab)).map(|job| job.with(FAR_END).with(IO_TIMEOUT));
    let both = ["MTU of 4096", "MTU of 1024", "ip link set"];

    let [server, client] = far_pair();
    let mut clients = client.variants(&[
        ("large", "bs=4k"),
        ("small", "bs=1k"),
        ("classic", "bs=4k wire=classic"),
    ]);
    if guest::librpma_works() {
        clients.push(client.named("librpma").with("rdma_api=librpma"));
    }
    let [refusing, refused] = far_pair();
    let server = lab
        .fio([server.with("connections=4 keep_serving=1")])
        .start();
    let _refusing = lab.fio([refusing]).on_stand_in("bnxt_re").start();
    clients.push(refused.named("refused").with("bs=1k connect_timeout=60"));
    let (run, server) = (lab.fio(clients).run().failed_with(&[]), server.interrupt());

    let told = ["large", "refused"].into_iter();
    for name in told.chain(guest::librpma_works().then_some("librpma")) {
        run.assert_said(name, &[&both[..], &["error"]].concat());
    }
    assert_eq!(run.job("small").written(), 128 * KIB);
    assert_eq!(run.report("small").count("link.mtu"), 4096);
    assert_ne!(run.job("classic").count("error"), 0);
    let names_both = |line: &&str| both.iter().all(|piece| line.contains(piece));
    assert_eq!(
        server.stderr.lines().filter(names_both).count(),
        1,
        "{server}"
    );
}

#[test]
#[ignore = "needs the guest"]
fn a_short_ack_timeout_mends_each_loss_within_io_timeout_on_soft_roce() {
    let lab = Lab::alone();
    let cable = Cable::new(&lab);
    // Linux refuses packets while it swaps a qdisc, for which newer Soft-RoCE fails the queue pair.
    cable.impair("loss 0%");
    let jobs = <[Job; 2]>::from(pair(&lab)).map(|job| job.with(FAR_END).with("ack_timeout=67ms"));
    let [server, client] = jobs;
    // A write that waited for the system's 2.1 s would run into this one.
    let client = client.with("bs=1k size=64k time_based runtime=1h io_timeout=2s");
    let (server, mut client) = (lab.fio([server]).start(), lab.fio([client]).start());
    client.wait_for("connected to");
    cable.impair("loss 1%");
    harness::wait_until("several losses each way", || {
        let has_lost = |end| cable.counts(end).1 >= 4;
        (!client.is_running() || (has_lost("near") && has_lost("far"))).then_some(())
    });
    cable.impair("loss 0%");
    let (client, server) = (client.interrupt(), server.finish());
    assert_eq!(client.job("client").count("error"), 0, "{client}");
    assert!(client.job("client").written() > 0);
    for (end, name) in [(client, "client"), (server, "server")] {
        assert_eq!(end.report(name).get("link")["ack_timeout_us"], 67108.864);
    }
}
