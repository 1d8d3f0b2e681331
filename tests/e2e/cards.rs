//! What the verbs back end asks of a card, and cards that differ from the guest's: see `stand_in.c`.

use harness::{Job, KIB, Lab, MIB, Outcome, guest};

pub const FAMILIES: [&str; 4] = ["mlx5", "bnxt_re", "irdma", "cxgb4"];
const BATCHED: &str = "rw=randwrite bs=256 iodepth=32 iodepth_batch=16 iodepth_batch_complete=16";

pub fn pair(lab: &Lab) -> (Job, Job) {
    guest::require();
    let (server, client) = lab.pair();
    let on_verbs = |job: Job| job.with("rdma_api=verbs busy_wait_polling=0");
    (on_verbs(server), on_verbs(client))
}

/// Each end in a fio of its own, so that each has its own log.
pub fn run_apart(lab: &Lab, card: &str, jobs: [Job; 2]) -> [Outcome; 2] {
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
    client.assert_said("client", &["tos=104 relaxed_ordering=1"]);
    assert_eq!(client.report("client").count("link.tos"), 104);
    for (end, name) in [(server, "server"), (client, "client")] {
        assert_eq!(
            [
                end.asked_of_card("traffic_class"),
                end.asked_of_card("inline")
            ],
            [104, 0]
        );
        end.assert_said(name, &["inline_size=0", "relaxed_ordering=1"]);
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
    assert_eq!(granted, [220, 128, 512]);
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

    let client = pair(&lab).1;
    let run = lab.fio([client.with("iodepth=400")]).on_stand_in("iwarp");
    let run = run.run().failed_with(&[]);
    run.assert_said("client", &["error", "completion queue", "is 1000"]);
}

#[test]
#[ignore = "needs the guest"]
fn every_family_runs_every_kind_of_job_for_several_clients_on_soft_roce() {
    let lab = Lab::new();
    let work = [
        ("lone", "sync=1"),
        (
            "mixed",
            "bssplit=64/30:200/30:4k/40 iodepth=8 iodepth_batch=4",
        ),
        ("classic", "wire=classic iodepth=4"),
        ("apm", "method=apm iodepth=4"),
    ];
    let runs = FAMILIES.map(|family| {
        let (server, client) = pair(&lab);
        let client = client.with("size=64k rw=randwrite verify=crc32c verify_state_save=0");
        let jobs = [server.with("connections=4")].into_iter();
        let jobs = jobs
            .chain(client.variants(&work))
            .map(|it| it.with("thread"));
        lab.fio(jobs).on_stand_in(family).start()
    });
    let granted = [(220, 16), (96, 126), (96, 127), (220, 32)];
    for (run, (inline_size, reads)) in runs.into_iter().zip(granted) {
        let run = run.finish().succeeded();
        for (name, _) in work {
            let (job, report) = (run.job(name), run.report(name));
            assert!(job.written() >= 56 * KIB && job.read() == job.written());
            let link = ["link.inline_size", "link.reads_in_flight"].map(|it| report.count(it));
            assert_eq!(link, [inline_size, reads], "{run}");
        }
        assert_eq!(run.report("server").count("link.inline_size"), inline_size);
        assert_eq!(run.asked_of_card("leftovers"), 0, "{run}");
    }
}

#[test]
#[ignore = "needs the guest"]
fn blocking_threads_and_clones_spread_over_the_vectors_on_soft_roce() {
    let lab = Lab::new();
    let server = |count| {
        let server = lab.server(lab.ports(count)).set("numjobs", count);
        server.with("rdma_api=verbs busy_wait_polling=0 runtime=1ms size=64k")
    };
    let jobs = [
        server(16).named("threads").with("thread"),
        server(2).named("clones"),
        server(1).named("chosen").with("comp_vector=62"),
    ];
    let [threads, others] = [&jobs[..1], &jobs[1..]]
        .map(|jobs| lab.fio(jobs.to_vec()).on_stand_in("mlx5").start())
        .map(|run| run.finish().succeeded());
    let vectors_of = |run: &Outcome| {
        let is_used = |vector: &u64| run.asked_of_card(&format!("vector_{vector}")) > 0;
        Vec::from_iter((0..63).filter(is_used))
    };
    let vector = |clone| {
        threads
            .report(&format!("threads.{clone}"))
            .count("link.comp_vector")
    };
    assert_eq!(vectors_of(&threads).len(), 16);
    let mut reported = Vec::from_iter((0..16).map(vector));
    reported.sort();
    assert_eq!(vectors_of(&threads), reported);
    let vector = |name| others.report(name).count("link.comp_vector");
    assert_eq!(
        vectors_of(&others),
        [vector("clones.0"), vector("clones.1"), 62]
    );
    others.assert_said("chosen", &["comp_vector=62"]);

    let (server, client) = pair(&lab);
    let jobs = [server, client].map(|job| job.with("comp_vector=63"));
    let run = lab.fio(jobs).on_stand_in("mlx5").run().failed_with(&[]);
    for end in ["server", "client"] {
        run.assert_said(end, &["error", "comp_vector=63", "vectors 0 to 62"]);
    }
}

#[test]
#[ignore = "needs the guest"]
fn ack_timeout_is_reported_as_the_queue_pair_has_it_on_soft_roce() {
    let lab = Lab::new();
    let ends = [("ack_timeout=1s", "ack_timeout=250ms"), ("", "")];
    let [set, unset] = ends.map(|(on_server, on_client)| {
        let (server, client) = pair(&lab);
        let jobs = [server.with(on_server), client.with(on_client)];
        run_apart(&lab, "plain", jobs).map(Outcome::succeeded)
    });
    let reported = |end: &Outcome, name| end.report(name).get("link")["ack_timeout_us"].as_f64();
    let real = |end: &Outcome| Some((4096u64 << end.asked_of_card("ack_exponent")) as f64 / 1e3);
    assert_eq!(
        set.each_ref().map(|it| it.asked_of_card("ack_exponent")),
        [18, 16]
    );
    assert_eq!(reported(&set[0], "server"), real(&set[0]));
    assert_eq!(reported(&set[1], "client"), real(&set[1]));
    assert_eq!(reported(&unset[1], "client"), real(&unset[1]));
    set[1].assert_said("client", &["ack_timeout=268435us"]);
    assert_eq!(reported(&unset[0], "server"), None, "each client sets it");
}

/// Both ends of `run` must say that this option does nothing, and neither may claim it.
#[track_caller]
fn assert_idle(run: &Outcome, ends: &[&str], (option, field): (&str, &str), why: &str) {
    let says_so =
        |line: &&str| line.contains(&format!("{option} has no effect")) && line.contains(why);
    assert_eq!(
        run.stderr.lines().filter(says_so).count(),
        ends.len(),
        "{run}"
    );
    for end in ends {
        assert!(
            run.report(end).get("link")[field].is_null(),
            "{end} in {run}"
        );
        let claims = |line: &str| {
            line.contains(&format!("{end}: ")) && line.contains(&format!(" {option}="))
        };
        assert!(!run.stderr.lines().any(claims), "{run}");
    }
}

const BOTH: [&str; 2] = ["server", "client"];
const ACK_TIMEOUT: (&str, &str) = ("ack_timeout", "ack_timeout_us");

#[test]
#[ignore = "needs the guest"]
fn an_option_that_a_card_ignores_is_not_claimed_on_soft_roce() {
    let lab = Lab::new();
    let [irdma, bnxt_re] = [("irdma", "ack_timeout=1s"), ("bnxt_re", "comp_vector=1")]
        .map(|(family, option)| {
            let jobs = <[Job; 2]>::from(pair(&lab)).map(|job| job.with(option));
            lab.fio(jobs).on_stand_in(family).start()
        })
        .map(|run| run.finish().succeeded());
    assert_idle(&irdma, &BOTH, ACK_TIMEOUT, "a timeout of its own");
    assert_idle(&bnxt_re, &BOTH, ("comp_vector", "comp_vector"), "by itself");
}

#[test]
#[ignore = "needs the guest"]
fn a_server_answers_in_its_clients_class_and_says_so_on_soft_roce() {
    let lab = Lab::new();
    let (server, client) = pair(&lab);
    let jobs = [server.with("tos=104"), client.with("tos=32")];
    let [server, _] = run_apart(&lab, "plain", jobs).map(Outcome::succeeded);
    assert_eq!(server.asked_of_card("traffic_class"), 32);
    assert_idle(&server, &["server"], ("tos", "tos"), "each client asks for");
}

#[test]
#[ignore = "needs the guest"]
fn neither_ack_timeout_nor_an_mtu_is_claimed_on_iwarp() {
    let lab = Lab::new();
    let jobs = <[Job; 2]>::from(pair(&lab)).map(|job| job.with("ack_timeout=1s tos=32"));
    let run = lab.fio(jobs).run().succeeded();
    assert_idle(&run, &BOTH, ACK_TIMEOUT, "iWARP has no such timeout");
    assert_idle(&run, &BOTH, ("tos", "tos"), "siw");
    assert!(run.report("client").get("link")["mtu"].is_null());
}
