//! What the verbs back end asks of a card, and cards that differ from the guest's: see `stand_in.c`.

use harness::{Job, KIB, Lab, MIB, Outcome, guest};

const BATCHED: &str = "rw=randwrite bs=256 iodepth=32 iodepth_batch=16 iodepth_batch_complete=16";

fn pair(lab: &Lab) -> (Job, Job) {
    guest::require();
    let (server, client) = lab.pair();
    let on_verbs = |job: Job| job.with("rdma_api=verbs busy_wait_polling=0");
    (on_verbs(server), on_verbs(client))
}

/// Each end in a fio of its own, so that each has its own log.
fn run_apart(lab: &Lab, card: &str, jobs: [Job; 2]) -> [Outcome; 2] {
    jobs.map(|job| lab.fio([job]).on_stand_in(card).start())
        .map(|end| end.finish())
}

#[test]
#[ignore = "needs the guest"]
fn a_batch_takes_one_doorbell_and_goes_inline_in_every_guest() {
    let lab = Lab::new();
    let (server, client) = pair(&lab);
    let client = client.with(BATCHED).with("bs=64 size=32k");
    let [server, client] = run_apart(&lab, "plain", [server, client]).map(Outcome::succeeded);
    let (writes, report) = (512, client.report("client"));
    assert_eq!(
        client.asked_of_card("work_requests"),
        report.counter("work_requests")
    );
    assert_eq!(
        client.asked_of_card("doorbells"),
        writes / 16 + 1,
        "the last is the goodbye"
    );
    assert!(client.asked_of_card("inline") >= writes);
    assert_eq!(
        server.asked_of_card("inline"),
        server.report("server").counter("answers")
    );
    for end in [server, client] {
        assert!(end.asked_of_card("receive_lists") < end.asked_of_card("receives"));
        assert_eq!(end.asked_of_card("relaxed_bytes"), 0);
    }
}

#[test]
#[ignore = "needs the guest"]
fn tos_relaxed_ordering_and_inline_size_reach_the_card_on_soft_roce() {
    let lab = Lab::new();
    let (server, client) = pair(&lab);
    let jobs = [server, client.with(BATCHED)]
        .map(|job| job.with("tos=104 relaxed_ordering=1 inline_size=0"));
    let [server, client] = run_apart(&lab, "plain", jobs).map(Outcome::succeeded);
    assert_eq!(server.asked_of_card("relaxed_bytes"), MIB);
    assert!((8 * KIB..16 * KIB).contains(&client.asked_of_card("relaxed_bytes")));
    for (end, name) in [(server, "server"), (client, "client")] {
        assert_eq!(
            [
                end.asked_of_card("traffic_class"),
                end.asked_of_card("inline")
            ],
            [104, 0]
        );
        end.assert_said(name, &["inline_size=0", "tos=104 relaxed_ordering=1"]);
        assert_eq!(end.report(name).count("options.tos"), 104);
    }
}

#[test]
#[ignore = "needs the guest"]
fn counts_are_exact_after_a_post_that_fails_part_way_on_rdma() {
    let lab = Lab::new();
    let (server, client) = pair(&lab);
    let [server, client] = run_apart(&lab, "failing", [server, client.with(BATCHED)]);
    let client = client.failed_with(&["cannot post a work request"]);
    assert_eq!(client.report("client").counter("work_requests"), 20);
    assert!(client.job("client").written() <= server.job("server").written());
    server.failed_with(&["client"]);
}

#[test]
#[ignore = "needs the guest"]
fn a_card_with_the_limits_of_mlx5_runs_what_it_can_and_says_so_on_soft_roce() {
    let lab = Lab::new();
    let (server, client) = pair(&lab);
    let clients = client.with("size=16k bs=256").variants(&[
        ("reading", "rw=randread iodepth=64"),
        ("apm", "method=apm iodepth=64"),
        ("writing", "iodepth=64"),
        ("long", "iodepth=3000"),
        ("greedy", "inline_size=4096"),
    ]);
    let jobs = [server.with("connections=5")].into_iter().chain(clients);
    let run = lab.fio(jobs).on_stand_in("mlx5").run().succeeded();
    let capped = "iodepth=64 is above the 16 reads and flushes";
    for name in ["reading", "apm"] {
        run.assert_said(name, &["note", capped]);
        assert_eq!(run.report(name).count("link.reads_in_flight"), 16);
    }
    assert_eq!(run.stderr.matches(capped).count(), 2, "{run}");
    // Soft-RoCE's own limit is 512.
    let granted =
        ["writing", "long", "greedy"].map(|name| run.report(name).count("link.inline_size"));
    assert_eq!(granted, [256, 128, 512]);
    assert_eq!(run.job("server").written(), 3 * 16 * KIB);
}

#[test]
#[ignore = "needs the guest"]
fn queues_that_the_card_refuses_are_refused_at_the_start_on_soft_roce() {
    guest::require();
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let server = server.with("connect_timeout=1 iodepth=8200");
    let shared = server.clone().named("shared").set("port", lab.port());
    let jobs = [
        server,
        shared.with("connections=2 iodepth=16400"),
        client.with("iodepth=4100 bs=8"),
    ];
    let run = lab.fio(jobs).on_stand_in("mlx5").run().failed_with(&[]);
    for job in ["server", "shared", "client"] {
        run.assert_said(
            job,
            &["error: ", "the card refuses queues", "lower iodepth"],
        );
    }
    assert!(!run.stderr.contains("listening on"), "{run}");
}

#[test]
#[ignore = "needs the guest"]
fn a_driver_that_sets_no_errno_is_not_given_an_earlier_one_on_soft_roce() {
    guest::require();
    let lab = Lab::new();
    let run = lab.fio([pair(&lab).1]).on_stand_in("silent").run();
    run.failed_with(&["gives no cause", "(rdma_create_qp failed)"]);
    if guest::librpma_works() {
        let client = pair(&lab).1.named("other").with("rdma_api=librpma");
        let run = lab.fio([client]).on_stand_in("silent").run();
        run.failed_with(&["gives no cause", "rdma_create_qp_ex("]);
    }
}

#[test]
#[ignore = "needs the guest"]
fn a_card_with_the_limits_of_an_iwarp_one_runs_what_it_can_on_iwarp() {
    let lab = Lab::new();
    let (server, client) = pair(&lab);
    let client = client.with("rw=randwrite verify=crc32c verify_state_save=0");
    let clients = client.variants(&[
        ("lone", "sync=1"),
        ("apm", "method=apm iodepth=8 wait_for=lone"),
    ]);
    let mut early = lab.fio(clients).on_stand_in("iwarp").start();
    early.wait_for("no server is listening");
    let server = lab
        .fio([server.with("keep_serving=1")])
        .on_stand_in("iwarp")
        .start();
    let run = early.finish().succeeded();
    server.interrupt();
    for name in ["lone", "apm"] {
        let report = run.report(name);
        assert_eq!(run.job(name).read(), 128 * KIB);
        assert_eq!(
            (report.text("link.kind"), report.count("link.inline_size")),
            ("iWARP", 48)
        );
        assert_eq!(report.counter("immediates"), 0);
    }

    let (server, client) = pair(&lab);
    let jobs = [server.with("connections=2"), client.with("iodepth=400")];
    let run = lab.fio(jobs).on_stand_in("iwarp").run().failed_with(&[]);
    run.assert_said("server", &["error", "shared receive queue", "numjobs"]);
    run.assert_said("client", &["error", "completion queue", "is 1000"]);
}
