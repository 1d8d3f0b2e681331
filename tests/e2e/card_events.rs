//! What a card and the connection manager report besides success: see the mishaps in `stand_in.c`.

use crate::cards::{pair, run_apart};
use harness::{KIB, Lab, Outcome, guest};

#[test]
#[ignore = "needs the guest"]
fn a_failed_completion_has_the_vendors_code_on_rdma() {
    guest::require();
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let jobs = [server, client.with("rw=read")].map(|job| job.with("busy_wait_polling=0"));
    let run = lab.fio(jobs).on_stand_in("faulty").run().failed_with(&[]);
    run.assert_said("client", &["error", "remote access error", "code 0x88"]);
}

#[test]
#[ignore = "needs the guest"]
fn a_rejection_has_its_reason_on_soft_roce() {
    let lab = Lab::new();
    let mut client = lab.fio([pair(&lab).1]).start();
    client.wait_for("reject reason 8, nothing listens on that port");
}

#[test]
#[ignore = "needs the guest"]
fn an_event_that_another_thread_reads_ends_only_its_own_connection_on_rdma() {
    let lab = Lab::new();
    let (server, client) = pair(&lab);
    let clients = client.variants(&[
        ("victim", "io_timeout=60"),
        ("bystander", "size=32k rate_iops=4"),
    ]);
    let jobs = [server.with("connections=2")].into_iter().chain(clients);
    let fio = lab.fio(jobs.map(|job| job.with("thread")));
    let run = fio.on_stand_in("fatal").run().failed_with(&[]);
    let event = "the card's events: local access violation";
    run.assert_said("victim", &["error", "the card has stopped", event]);
    assert_eq!(run.stderr.matches(event).count(), 1, "{run}");
    let bystander = run.job("bystander");
    assert_eq!(
        (bystander.count("error"), bystander.written()),
        (0, 32 * KIB)
    );
}

#[test]
#[ignore = "needs the guest"]
fn a_receive_that_a_stopped_queue_pair_refuses_is_a_lost_connection_on_soft_roce() {
    let lab = Lab::new();
    let (server, client) = pair(&lab);
    let server = lab.fio([server]).start();
    let run = lab.fio([client]).on_stand_in("cxgb4 stopping").run();
    run.failed_with(&["the other end is gone"]);
    server.finish().failed_with(&[]);
}

#[test]
#[ignore = "needs the guest"]
fn a_change_of_address_is_no_lost_connection_in_every_guest() {
    let lab = Lab::new();
    let apis = [("verbs", true), ("librpma", guest::librpma_works())];
    for (api, _) in apis.into_iter().filter(|&(_, works)| works) {
        let (server, client) = pair(&lab);
        let jobs = [server, client].map(|job| job.set("rdma_api", api));
        let ends = run_apart(&lab, "moving", jobs).map(Outcome::succeeded);
        assert_eq!(ends[0].job("server").written(), 128 * KIB);
        for end in ends {
            assert!(end.asked_of_card("address_changes") >= 2, "{end}");
            assert!(!end.stderr.contains("warn"), "{end}");
        }
    }
}

/// Runs these clients in turn, and waits for the fate of the receive that each has held.
fn hold_receives(on_server: &str, clients: &[(&str, &str)]) -> (Outcome, Outcome) {
    let lab = Lab::new();
    let (server, client) = pair(&lab);
    let server = server.with("connections=2 keep_serving=1").with(on_server);
    let mut server = lab.fio([server]).on_stand_in("mlx5 late").start();
    let run = lab.fio(client.with("stonewall").variants(clients)).run();
    server.wait_for_count("a held receive was", clients.len());
    let server = server.interrupt();
    let returned = server.stderr.matches("a held receive was returned");
    assert_eq!(returned.count(), clients.len(), "{server}");
    (server, run)
}

#[test]
#[ignore = "needs the guest"]
fn no_shared_receive_is_lost_when_a_connection_ends_on_soft_roce() {
    let (server, clients) = hold_receives("", &[("one", ""), ("two", ""), ("three", "")]);
    clients.succeeded();
    assert_eq!(server.job("server").written(), 3 * 128 * KIB);
}

#[test]
#[ignore = "needs the guest"]
fn no_shared_receive_is_lost_to_a_client_with_the_wrong_token_on_soft_roce() {
    let clients = [("stranger", "token=other"), ("friend", "token=ours")];
    let (server, clients) = hold_receives("token=ours", &clients);
    clients.assert_said("stranger", &["error", "token"]);
    assert_eq!(server.job("server").written(), 128 * KIB);
}
