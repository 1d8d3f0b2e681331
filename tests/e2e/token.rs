//! `token`: a stranger writes nothing, and costs the server nothing.

use harness::{KIB, Lab};

const WORD: &str = "open-sesame";

#[test]
fn a_server_turns_strangers_away_and_waits_for_its_own_client_in_every_guest() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let server = server.set("token", WORD).with("busy_wait_polling=0");
    let mut server = lab.fio([server]).recording_flushes().listening();
    let strangers = [
        ("none", ""),
        ("classic", "wire=classic"),
        ("wrong", "token=Open-sesame"),
        ("unflushed", "token=x persist=never"),
    ];
    let run = lab.fio(client.variants(&strangers)).run().failed_with(&[]);
    for (name, _) in strangers {
        run.assert_said(name, &["error", "turned this client away", "token"]);
        assert_eq!(run.job(name).written(), 0);
    }
    server.wait_for_count("turned a client away", strangers.len());

    let own = client.set("token", WORD).with("wire=classic verify=crc32c");
    let own = lab.fio([own]).run().succeeded();
    let server = server.finish().succeeded();
    assert_eq!(server.flushes().bytes(), 128 * KIB);
    let report = server.report("server");
    let counts = ["clients", "failed_clients", "refused_clients"].map(|it| report.counter(it));
    assert_eq!((counts, report.text("wire")), ([1, 0, 4], "classic"));
    assert!(
        server
            .stderr
            .contains("the client's token is not the server's"),
        "{server}"
    );
    for text in [
        &server.stderr,
        &own.stderr,
        &server.file("server.json"),
        &own.file("client.json"),
    ] {
        assert!(!text.contains(WORD), "{text}");
    }
}

#[test]
fn a_client_with_a_token_writes_nothing_to_a_server_without_one() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let server = lab.fio([server.with("busy_wait_polling=0")]).listening();
    let run = lab.fio([client.clone().set("token", WORD)]).run();
    run.failed_with(&["the client has a token, and the server has none"]);
    lab.fio([client]).run().succeeded();
    assert_eq!(
        server.finish().succeeded().job("server").written(),
        128 * KIB
    );
}

#[test]
fn a_server_that_ignores_the_token_gets_only_a_withdrawal() {
    let lab = Lab::new();
    let port = lab.port();
    let client = lab.fio([lab.client(port).set("token", WORD)]).start();
    let mut server = crate::mock::server(port, crate::mock::welcome);
    let heard = Vec::from_iter(std::iter::from_fn(|| server.receive()));
    assert_eq!(heard[1..], [fiorpma::protocol::WITHDRAWAL]);
    let run = client
        .finish()
        .failed_with(&["has a token, which the server does not know"]);
    assert_eq!(run.job("client").count("write.total_ios"), 0);
}

#[test]
fn a_mistyped_token_is_refused_without_being_shown_on_shm() {
    let lab = Lab::new();
    let job_file = format!("{}token = {WORD}\n", lab.client(lab.port()));
    let run = lab
        .bare_fio()
        .job_file(job_file)
        .run()
        .failed_with(&["token came as", "no blanks"]);
    assert!(!run.stderr.contains(WORD), "{run}");
}
