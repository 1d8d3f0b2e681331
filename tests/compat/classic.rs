//! Against fio's own librpma engines, and with their example job files.

use harness::{Job, KIB, Lab, Outcome, fio_builds, guest, release_folder};
use std::fs;

/// The same job for one of the classic engines.
fn classic(job: Job, method: &str) -> Job {
    let engine = format!("librpma_{method}_{}", job.name());
    let job = ["role", "transport", "report_file"]
        .into_iter()
        .fold(job, Job::without);
    job.set("ioengine", engine)
        .with("thread create_serialize=0")
}

/// Our client against a classic server, which takes one client and ends.
fn against_classic_server(lab: &Lab, method: &str, options: &str) -> Outcome {
    guest::require();
    let (server, client) = lab.pair();
    let server = classic(server, method).with("filename=malloc iodepth=8");
    let server = match method {
        "gpspm" => server.with("time_based runtime=1h"),
        _ => server,
    };
    let server = lab.fio([server]).release("classic").start();
    let client = client.set("method", method).with(options);
    let run = lab.fio([client]).run().succeeded();
    server.finish().succeeded();
    assert_eq!(run.report("client").text("wire"), "classic");
    assert_eq!(run.job("client").written(), 128 * KIB);
    run.job("client").assert_latencies_add_up("write");
    run
}

/// A classic client against our server.
fn with_classic_client(
    lab: &Lab,
    method: &str,
    server_options: &str,
    prepare: impl Fn(Job) -> Job,
) -> [Outcome; 2] {
    guest::require();
    let (server, client) = lab.pair();
    // A classic client that is refused waits 5 s before it tries again.
    let server = lab
        .fio([server.with(server_options)])
        .recording_flushes()
        .listening();
    let client = lab
        .fio([prepare(classic(client, method))])
        .release("classic")
        .run()
        .succeeded();
    let server = server.finish().succeeded();
    assert_eq!(server.report("server").text("wire"), "classic");
    assert_eq!(client.job("client").written(), 128 * KIB);
    [server, client]
}

const CHECKED: &str = "rw=randwrite verify=crc32c verify_state_save=0";

#[test]
#[ignore = "make compat"]
fn our_client_runs_against_the_classic_gpspm_server_on_rdma() {
    let lab = Lab::alone();
    for options in [
        "sync=1",
        "iodepth=32 iodepth_batch_submit=7 busy_wait_polling=0",
    ] {
        let run = against_classic_server(&lab, "gpspm", &format!("{CHECKED} {options}"));
        assert_eq!(run.job("client").read(), 128 * KIB);
        assert_eq!(run.report("client").counter("bytes"), 128 * KIB);
    }
}

#[test]
#[ignore = "make compat"]
fn a_log_takes_two_round_trips_to_a_classic_server_on_rdma() {
    let lab = Lab::alone();
    for method in ["gpspm", "apm"] {
        let options = "append_log=1 iodepth=4 verify=crc32c verify_state_save=0";
        let run = against_classic_server(&lab, method, options);
        run.assert_said("client", &["append_log=1 in 2 round trips"]);
        assert_eq!(run.job("client").read(), 128 * KIB);
        assert!(run.report("client").counter("tail_updates") > 1);
    }
}

#[test]
#[ignore = "make compat"]
fn the_classic_gpspm_client_runs_against_our_server_on_rdma() {
    let lab = Lab::alone();
    for (mode, work) in [
        ("busy_wait_polling=1", "rw=randwrite sync=1"),
        ("busy_wait_polling=0", "iodepth=8 iodepth_batch_submit=4"),
    ] {
        let [server, client] =
            with_classic_client(&lab, "gpspm", mode, |job| job.traced().with(work));
        harness::assert_same_bytes(work, &client.writes("client"), &server.flushes().ranges());
        assert_eq!(server.job("server").written(), 128 * KIB);
    }
}

#[test]
#[ignore = "make compat"]
fn our_client_runs_against_the_classic_apm_server_on_rdma() {
    let lab = Lab::alone();
    let run = against_classic_server(&lab, "apm", &format!("{CHECKED} iodepth=8"));
    assert_eq!(run.job("client").read(), 128 * KIB);
}

#[test]
#[ignore = "make compat"]
fn the_classic_apm_client_runs_against_our_server_on_rdma() {
    let lab = Lab::alone();
    let options = format!(
        "direct_write_to_pmem=1 filename={}",
        guest::device_dax().display()
    );
    let [server, client] = with_classic_client(&lab, "apm", &options, |job| {
        job.with(CHECKED).with("sync=1")
    });
    assert_eq!(client.job("client").read(), 128 * KIB);
    assert_eq!(server.flushes().bytes(), 0);
}

#[test]
#[ignore = "make compat"]
fn our_file_server_turns_the_classic_clients_away_and_goes_on_on_rdma() {
    guest::require();
    let lab = Lab::alone();
    crate::disks::turns_away(&lab, |client| {
        for method in ["gpspm", "apm"] {
            let fio = lab.fio([classic(client.clone(), method)]);
            // It cannot read the reason, which only the server gives.
            let run = fio.release("classic").run();
            run.failed_with(&["size of the descriptor: 0 bytes", "init failed"]);
        }
    });
}

/// An example from Debian's source package, with only the address and the run times changed.
fn example(name: &str) -> String {
    let path = fio_builds().join(format!("../fio-3.33/examples/librpma_{name}.fio"));
    (fs::read_to_string(path).unwrap())
        .replace("[serverip]", guest::ADDRESS)
        .replace("ramp_time=15s", "ramp_time=0")
        .replace("runtime=60s", "runtime=500ms")
}

#[test]
#[ignore = "make compat"]
fn the_classic_examples_run_in_a_fio_without_the_classic_engines_on_rdma() {
    guest::require();
    let lab = Lab::alone();
    for method in ["gpspm", "apm"] {
        let start = |role| {
            let fio = lab
                .bare_fio()
                .release("3.39")
                .env("LD_LIBRARY_PATH", release_folder());
            fio.job_file(example(&format!("{method}-{role}"))).start()
        };
        let [client, server] = ["client", "server"]
            .map(start)
            .map(|fio| fio.finish().succeeded());
        client.assert_said("client", &[&format!("method={method}"), "wire=classic"]);
        let written = client.job("client").written();
        assert!(written > 0);
        assert_eq!(
            server.job("server").written(),
            if method == "gpspm" { written } else { 0 }
        );
    }
}
