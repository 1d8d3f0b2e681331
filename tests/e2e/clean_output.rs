//! Output that programs read has nothing of the engine's in it.

use harness::{Job, Json, KIB, Lab, Outcome, Process, wait_until};
use std::net::TcpStream;

/// A pair that is bound to get a note: the client is deeper than the server.
fn noted_pair(lab: &Lab, options: &str) -> [Job; 2] {
    let (server, client) = lab.pair();
    [server.with("iodepth=1"), client.with("iodepth=4")].map(|job| job.with(options))
}

fn fio_server(lab: &Lab) -> (Process, String) {
    let port = lab.port();
    let server = lab.program("fio").arg(format!("--server=127.0.0.1,{port}"));
    let server = server.start();
    wait_until("a fio server", || {
        TcpStream::connect(("127.0.0.1", port)).ok()
    });
    (server, format!("--client=127.0.0.1,{port}"))
}

fn run_remotely(lab: &Lab, host: &str, options: &str) -> Outcome {
    let jobs = String::from_iter(noted_pair(lab, options).map(|job| job.to_string()));
    // The remote fio learns only of the flags that follow its name.
    let flags = [host, "--output-format=json", "--output=results"];
    let fio = lab.program("fio").args(flags);
    fio.job_file(jobs).run().succeeded()
}

#[test]
fn a_good_run_with_announce_0_prints_nothing_and_a_bad_one_its_error_on_shm() {
    let lab = Lab::new();
    let run = lab.fio(noted_pair(&lab, "announce=0 spin_time=1")).run();
    let run = run.succeeded();
    assert_eq!((&*run.stderr, &run.stdout[..1]), ("", "{"), "{run}");
    assert_eq!(run.job("client").written(), 128 * KIB);

    let lonely = lab
        .client(lab.port())
        .with("announce=0 connect_timeout=1ms");
    let run = lab.fio([lonely]).run().failed_with(&[]);
    run.assert_said("client", &["error", "connect_timeout"]);
}

#[test]
fn json_from_a_remote_fio_parses_as_it_is_on_shm() {
    let lab = Lab::new();
    let (server, host) = fio_server(&lab);
    let run = run_remotely(&lab, &host, "");
    let results = Json(serde_json::from_str(&run.file("results")).unwrap());
    assert_eq!(
        results.get("client_stats")[1]["write"]["io_bytes"],
        128 * KIB
    );
    assert!(!run.stderr.contains("fiorpma: "), "{run}");
    for line in ["listening on", "connected to", "request slots"] {
        assert!(server.stderr().contains(line), "{}", server.stderr());
    }
}

#[test]
fn routine_lines_come_back_from_a_remote_fio_to_whoever_asks_on_shm() {
    let lab = Lab::new();
    let (_server, host) = fio_server(&lab);
    for (options, come_back) in [
        ("announce=1", true),
        ("report_file=-", true),
        ("report_file=- announce=0", false),
    ] {
        let run = run_remotely(&lab, &host, options);
        assert!(run.file("results").contains("client_stats"), "{run}");
        assert_eq!(
            run.file("results").contains("listening on"),
            come_back,
            "{run}"
        );
    }
}
