//! SIGINT and SIGTERM, in every state of either end.

use crate::{
    fleet::{ENDED, Fleet, TO_NOTICE, TO_STOP},
    peer_failures::closing,
};
use harness::{ENDLESS, Lab, Outcome, Process, Signal, guest};
use std::time::Duration;

/// On iWARP, Linux lets no process give up a connection request before its answer or its timeout.
const SIW_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Every job must end in time, and fio must still print its statistics.
#[track_caller]
fn stop(fleet: &Fleet, end: Process, signal: Signal) -> Outcome {
    stop_within(TO_STOP, fleet, end, signal)
}

#[track_caller]
fn stop_within(limit: Duration, fleet: &Fleet, end: Process, signal: Signal) -> Outcome {
    end.signal(signal);
    end.expect_within(limit, ENDED, fleet.size());
    let run = end.finish();
    assert!(run.code().is_some(), "{run}");
    for name in fleet.names() {
        assert_eq!(run.jobs(name).len(), 1, "{run}");
    }
    run
}

#[track_caller]
fn stop_without_error(fleet: &Fleet, end: Process, signal: Signal) -> Outcome {
    without_error(fleet, stop(fleet, end, signal))
}

#[track_caller]
fn without_error(fleet: &Fleet, run: Outcome) -> Outcome {
    assert!(!run.stderr.contains("error: "), "{run}");
    for name in fleet.names() {
        assert_eq!(run.job(name).count("error"), 0, "{run}");
    }
    run
}

#[test]
fn an_end_that_waits_or_connects_stops() {
    let lab = Lab::alone();
    for signal in [Signal::INT, Signal::TERM] {
        let fleet = Fleet::every_way(&lab);
        let mut clients = fleet.clients("connect_timeout=none").start();
        clients.wait_for_count("waiting for the server", fleet.size());
        stop_without_error(&fleet, clients, signal);

        let servers = fleet.listening(fleet.servers(""));
        servers.signal_all(Signal::STOP);
        let clients = fleet.clients("").start();
        fleet.wait_for_connect_requests();
        let limit = TO_STOP + SIW_CONNECT_TIMEOUT * guest::is_iwarp().into();
        without_error(&fleet, stop_within(limit, &fleet, clients, signal));
        servers.signal_all(Signal::CONT);
        stop_without_error(&fleet, servers, signal);
    }
}

#[test]
fn a_running_client_stops_with_every_write_flushed_and_says_goodbye() {
    let lab = Lab::alone();
    for (signal, persist) in [(Signal::INT, "write"), (Signal::TERM, "fsync")] {
        let fleet = Fleet::every_way(&lab);
        let clients = fleet.clients(&format!("{ENDLESS} iodepth=4 persist={persist} fsync=16"));
        let (servers, clients) = fleet.connected(fleet.servers("").recording_flushes(), clients);
        servers.wait_for_servers_to("flush", fleet.size());
        let clients = stop_without_error(&fleet, clients, signal);
        let servers = servers.finish().succeeded();
        for name in fleet.names() {
            assert_eq!(clients.job(name).written(), servers.job(name).written());
        }
    }
}

#[test]
fn a_server_stops_whether_its_client_is_busy_or_idle() {
    let lab = Lab::alone();
    for (signal, is_idle) in [(Signal::INT, false), (Signal::TERM, true)] {
        let fleet = Fleet::every_way(&lab);
        let (servers, clients) = fleet.connected(
            fleet.servers("").recording_flushes(),
            fleet.clients(ENDLESS),
        );
        fleet.wait_for_answers(&servers, 1);
        if is_idle {
            clients.signal_all(Signal::STOP);
        }
        let servers = stop_without_error(&fleet, servers, signal);
        clients.signal_all(Signal::CONT);
        let clients = fleet.all_fail(clients, TO_NOTICE, &["error", "server"]);
        for name in fleet.names() {
            let [counted, persisted] = [&clients, &servers].map(|end| end.job(name).written());
            assert!(
                0 < counted && counted <= persisted,
                "{name}: {counted} of {persisted}"
            );
        }
    }
}

#[test]
fn a_client_stops_while_its_server_does_not_answer() {
    let lab = Lab::alone();
    let (fleet, never) = (Fleet::every_way(&lab), Duration::from_secs(600));
    let clients = fleet.clients("io_timeout=1h iodepth=4");
    let (servers, clients) = fleet.connected(fleet.servers("").with_slow_fences(never), clients);
    servers.wait_for_servers_to("flush", fleet.size());
    let run = stop(&fleet, clients, Signal::INT);
    for name in fleet.names() {
        run.assert_said(name, &["error", "not counted as done"]);
        assert_eq!(run.job(name).written(), 0);
    }
    drop(servers);

    let fleet = Fleet::every_way(&lab);
    let (_servers, clients) = closing(&fleet, never, "io_timeout=1h");
    let run = stop(&fleet, clients, Signal::TERM);
    for name in fleet.names() {
        run.assert_said(name, &["error", "the last writes may not be persistent"]);
    }
}
