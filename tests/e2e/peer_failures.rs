//! One end is killed or stopped while the other connects, runs or closes.

use crate::fleet::{ENDED, Fleet, TO_NOTICE};
use harness::{ENDLESS, KIB, Lab, Process, Signal, wait_until};
use std::time::Duration;

pub const IO_TIMEOUT: &str = "io_timeout=3s";
/// An I/O may go unanswered for all of `io_timeout`, so the error comes just after it.
pub const JUST_AFTER_IO_TIMEOUT: Duration = Duration::from_secs(4);

/// Clients that are not simply waiting for an answer when their server dies.
const WORKLOADS: [(&str, &str); 9] = [
    ("deep", "iodepth=64 iodepth_batch_submit=7 rate_iops=200"),
    ("rated", "rate_iops=10"),
    ("thinking", "thinktime=100ms"),
    ("reading", "rw=randread rate_iops=20"),
    ("unflushed", "persist=never rate_iops=20"),
    ("syncing", "persist=fsync fsync=2 iodepth=4 rate_iops=20"),
    ("going-on", "continue_on_error=all iodepth=4 rate_iops=20"),
    ("ignoring", "ignore_error=104:113,104:113 rate_iops=20"),
    (
        "looping",
        "time_based=0 loops=1000000 verify=crc32c rate_iops=200",
    ),
];

/// Clients whose writes are all done, and who wait for the flush that precedes their goodbye.
/// Each server takes `fence` for it.
pub fn closing(fleet: &Fleet, fence: Duration, options: &str) -> (Process, Process) {
    let servers = fleet.servers("").with_slow_fences(fence);
    let clients = fleet.clients(&format!("persist=fsync {options}"));
    let (servers, clients) = fleet.connected(servers, clients);
    servers.wait_for_servers_to("flush", fleet.size());
    (servers, clients)
}

#[test]
fn servers_notice_a_killed_client() {
    let lab = Lab::alone();
    let fleet = Fleet::every_way(&lab);
    let clients = fleet.clients(&format!("{ENDLESS} iodepth=8"));
    let (servers, clients) = fleet.connected(fleet.servers("continue_on_error=all"), clients);
    // fio alone is killed: its forked jobs must not live on.
    clients.signal(Signal::KILL);
    fleet.all_fail(servers, TO_NOTICE, &["error", "client"]);
}

#[test]
fn clients_notice_a_killed_server_and_count_only_what_it_flushed() {
    let lab = Lab::alone();
    let fleet = Fleet::every_way(&lab);
    let clients = fleet.clients(&format!("{ENDLESS} iodepth=8"));
    let (servers, clients) = fleet.connected(fleet.servers("").recording_flushes(), clients);
    fleet.wait_for_answers(&servers, 8);
    servers.signal_all(Signal::KILL);
    let run = fleet.all_fail(clients, TO_NOTICE, &["error", "server"]);
    let mut written = Vec::from_iter(fleet.names().map(|name| run.job(name).written()));
    // The log does not name the servers. If any pairing keeps each client within its server, this one does.
    written.sort_unstable();
    let mut persisted = servers.persisted();
    persisted.sort_unstable();
    let is_true = |(&written, &persisted)| 0 < written && written <= persisted;
    assert!(
        persisted.len() == fleet.size() && written.iter().zip(&persisted).all(is_true),
        "{written:?} written, {persisted:?} persisted"
    );
}

#[test]
fn every_kind_of_client_notices_a_killed_server() {
    let lab = Lab::alone();
    let fleet = Fleet::new(&lab, &WORKLOADS);
    let clients = fleet.clients(&format!("{ENDLESS} busy_wait_polling=0"));
    let servers = fleet.servers("busy_wait_polling=0 thread");
    let (servers, clients) = fleet.connected(servers, clients);
    servers.signal_all(Signal::KILL);
    fleet.all_fail(clients, TO_NOTICE, &["error", "server"]);
}

#[test]
fn clients_give_a_stopped_server_up_after_io_timeout() {
    let lab = Lab::alone();
    let fleet = Fleet::every_way(&lab);
    let clients = fleet.clients(&format!("{ENDLESS} {IO_TIMEOUT}"));
    let (servers, clients) = fleet.connected(fleet.servers(""), clients);
    servers.signal_all(Signal::STOP);
    fleet.all_fail(clients, JUST_AFTER_IO_TIMEOUT, &["no answer", IO_TIMEOUT]);
    servers.signal_all(Signal::CONT);
    fleet.all_fail(servers, TO_NOTICE, &["error", "client"]);
}

#[test]
fn a_client_that_is_stopped_beyond_io_timeout_goes_on() {
    let lab = Lab::alone();
    let fleet = Fleet::every_way(&lab);
    let clients = fleet.clients(&format!("{ENDLESS} {IO_TIMEOUT} iodepth=4"));
    let servers = fleet.servers(IO_TIMEOUT).recording_flushes();
    let (servers, clients) = fleet.connected(servers, clients);
    fleet.wait_for_answers(&servers, 4);
    clients.signal_all(Signal::STOP);
    // That nothing happens takes time to show.
    std::thread::sleep(JUST_AFTER_IO_TIMEOUT);
    let before = servers.persisted();
    clients.signal_all(Signal::CONT);
    wait_until("every client to go on", || {
        let mut servers = servers.persisted().into_iter().zip(&before);
        (servers.all(|(now, before)| now > before + 4 * 4 * KIB)).then_some(())
    });
    let clients = clients.interrupt();
    let servers = servers.finish().succeeded();
    for name in fleet.names() {
        assert_eq!(clients.job(name).count("error"), 0, "{clients}");
        assert_eq!(clients.job(name).written(), servers.job(name).written());
    }
}

#[test]
fn clients_give_up_on_a_server_that_is_stopped_while_they_connect() {
    let lab = Lab::alone();
    let fleet = Fleet::every_way(&lab);
    let servers = fleet.listening(fleet.servers(""));
    servers.signal_all(Signal::STOP);
    let clients = fleet.clients("connect_timeout=300ms").run();
    let clients = clients.failed_with(&[]);
    for name in fleet.names() {
        clients.assert_said(name, &["connect_timeout=300ms", "no reply", "port="]);
    }

    // Clients that never got in have used up no server.
    servers.signal_all(Signal::CONT);
    fleet.clients("").run().succeeded();
    servers.finish().succeeded();
}

#[test]
fn an_end_that_is_killed_while_connecting_can_be_replaced() {
    let lab = Lab::alone();
    let fleet = Fleet::every_way(&lab);
    let servers = fleet.listening(fleet.servers(""));
    servers.signal_all(Signal::STOP);
    let clients = fleet.clients("connect_timeout=1h").start();
    fleet.wait_for_connect_requests();
    servers.signal_all(Signal::KILL);
    servers.finish();
    let servers = fleet.listening(fleet.servers(""));
    clients.finish().succeeded();
    servers.finish().succeeded();

    let servers = fleet.listening(fleet.servers(""));
    servers.signal_all(Signal::STOP);
    let clients = fleet.clients("").start();
    fleet.wait_for_connect_requests();
    clients.signal_all(Signal::KILL);
    clients.finish();
    servers.signal_all(Signal::CONT);
    fleet.clients("").run().succeeded();
    servers.finish().succeeded();
}

#[test]
fn a_client_that_starts_first_connects_within_a_second_of_the_server() {
    let lab = Lab::alone();
    let fleet = Fleet::every_way(&lab);
    let mut clients = fleet.clients("size=4k").start();
    clients.wait_for_count("waiting for the server", fleet.size());
    let servers = fleet.listening(fleet.servers(""));
    clients.expect_within(Duration::from_secs(1), "connected to", fleet.size());
    clients.finish().succeeded();
    servers.finish().succeeded();
}

#[test]
fn a_closing_client_fails_if_its_last_flush_is_never_answered() {
    let lab = Lab::alone();
    for (signal, limit) in [
        (Signal::KILL, TO_NOTICE),
        (Signal::STOP, JUST_AFTER_IO_TIMEOUT),
    ] {
        let fleet = Fleet::every_way(&lab);
        let options = if signal == Signal::STOP {
            IO_TIMEOUT
        } else {
            ""
        };
        let (servers, clients) = closing(&fleet, Duration::from_secs(600), options);
        servers.signal_all(signal);
        fleet.all_fail(clients, limit, &["the last writes may not be persistent"]);
    }
}

#[test]
fn a_server_outlasts_a_client_that_is_killed_or_stopped_while_closing() {
    let lab = Lab::alone();
    let fence = Duration::from_secs(2);
    let fleet = Fleet::every_way(&lab);
    let (servers, clients) = closing(&fleet, fence, "");
    clients.signal_all(Signal::KILL);
    fleet.all_fail(servers, fence + TO_NOTICE, &["error", "client"]);

    let (servers, clients) = closing(&fleet, fence, "");
    clients.signal_all(Signal::STOP);
    servers.wait_for_servers_to("fence", fleet.size());
    assert!(!servers.stderr().contains(ENDED), "no goodbye has come yet");
    clients.signal_all(Signal::CONT);
    clients.finish().succeeded();
    let servers = servers.finish().succeeded();
    for name in fleet.names() {
        assert_eq!(servers.job(name).written(), 128 * KIB);
    }
}
