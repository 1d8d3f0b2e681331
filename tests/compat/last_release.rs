//! The last release as a peer, and its job files.

use crate::examples::{APM, SWEEP, gpspm_pairs_persist_what_they_write, job_file, jobs, run_pair};
use crate::{disks, logs};
use harness::{Files, Fio, Job, KIB, LAST_VERSION, Lab, Outcome, guest, last_release};
use std::fs;

#[derive(Clone, Copy, PartialEq)]
enum Old {
    Server,
    Client,
}

fn in_old_plugin(job: Job) -> Job {
    let plugin = last_release("target/release/libfiorpma.so");
    job.set("ioengine", format!("external:{}", plugin.display()))
}

fn mixed_pair(lab: &Lab, old: Old) -> (Job, Job) {
    let (server, client) = lab.pair();
    match old {
        Old::Server => (in_old_plugin(server), client),
        Old::Client => (server, in_old_plugin(client)),
    }
}

fn is_old(run: &Outcome, job: &str) -> bool {
    run.report(job).text("versions.fiorpma") == LAST_VERSION
}

fn every_form_of_request_is_flushed_and_read_back(old: Old) {
    let lab = Lab::new();
    let (server, client) = mixed_pair(&lab, old);
    let client = client.traced().with("rw=randwrite do_verify=1");
    let forms = [
        ("immediate", "sync=1 busy_wait_polling=0"),
        ("list", "iodepth=8 iodepth_batch=4"),
        ("synced", "persist=fsync fsync=8"),
        ("classic", "wire=classic iodepth=8 busy_wait_polling=0"),
    ];
    let series = lab.series(server, client.variants(&forms)).succeeded();
    series.assert_flushed_what_was_written();
    assert_eq!(is_old(&series.server, "server"), old == Old::Server);
    for (name, _) in forms {
        let (job, report) = (series.clients.job(name), series.clients.report(name));
        assert_eq!([job.written(), job.read()], [128 * KIB; 2], "{name}");
        assert_eq!(report.text("wire") == "classic", name == "classic");
        assert_eq!(is_old(&series.clients, name), old == Old::Client);
    }
    let lone = series.clients.report("immediate");
    assert_eq!(lone.counter("immediates"), 32);
}

#[test]
#[ignore = "make compat, with git's history for the last release"]
fn its_server_serves_our_client_on_both_wires() {
    every_form_of_request_is_flushed_and_read_back(Old::Server);
}

#[test]
#[ignore = "make compat, with git's history for the last release"]
fn our_server_serves_its_client_on_both_wires() {
    every_form_of_request_is_flushed_and_read_back(Old::Client);
}

#[test]
#[ignore = "make compat, with git's history for the last release"]
fn apm_works_in_both_directions_on_rdma() {
    let lab = Lab::alone();
    let device = guest::device_dax();
    for old in [Old::Server, Old::Client] {
        let (server, client) = mixed_pair(&lab, old);
        let server = server.set("filename", device.display());
        let client = client.with("method=apm iodepth=4 verify=crc32c verify_state_save=0");
        let wires = [("fast", ""), ("classic", "wire=classic")];
        let server = server.with("direct_write_to_pmem=1");
        let series = lab.series(server, client.variants(&wires)).succeeded();
        for (name, _) in wires {
            let job = series.clients.job(name);
            assert_eq!([job.written(), job.read()], [128 * KIB; 2], "{name}");
            (series.clients).assert_said(name, &["method=apm", "not persistent"]);
        }
        assert_eq!(series.server.flushes().bytes(), 0);
    }
}

#[test]
#[ignore = "make compat, with git's history for the last release"]
fn a_client_that_withdraws_is_no_failure_in_either_direction() {
    let lab = Lab::new();
    for old in [Old::Server, Old::Client] {
        let (server, client) = mixed_pair(&lab, old);
        let clients = client.variants(&[
            ("fast", "size=2m"),
            ("classic", "size=2m wire=classic"),
            ("sound", ""),
        ]);
        let series = lab.series(server, clients);
        let run = series.clients.failed_with(&[]);
        for name in ["fast", "classic"] {
            run.assert_said(name, &["error", "does not fit"]);
        }
        assert_eq!(run.job("sound").written(), 128 * KIB);
        let report = series.server.report("server");
        let counts = ["clients", "failed_clients", "bytes"].map(|name| report.counter(name));
        assert_eq!(counts, [3, 0, 128 * KIB], "{}", series.server);
    }
}

#[test]
#[ignore = "make compat, with git's history for the last release"]
fn our_client_with_a_token_writes_nothing_to_its_server() {
    let lab = Lab::new();
    let (server, client) = mixed_pair(&lab, Old::Server);
    let clients = client.variants(&[("guarded", "token=word"), ("sound", "")]);
    let series = lab.series(server, clients);
    let run = series.clients.failed_with(&["token"]);
    assert_eq!(run.job("guarded").written(), 0);
    assert_eq!(series.server.report("server").counter("bytes"), 128 * KIB);
}

#[test]
#[ignore = "make compat, with git's history for the last release"]
fn our_server_with_a_token_outlasts_its_client_and_takes_nothing_from_it() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let server = lab.fio([server.with("token=word")]).listening();
    let stranger = lab.fio([in_old_plugin(client.clone())]).run();
    assert_eq!(stranger.failed_with(&[]).job("client").written(), 0);
    lab.fio([client.with("token=word")]).run().succeeded();
    let server = server.finish().succeeded();
    assert_eq!(server.report("server").counter("bytes"), 128 * KIB);
}

#[test]
#[ignore = "make compat, with git's history for the last release"]
fn our_file_server_turns_its_client_away_and_goes_on() {
    let lab = Lab::new();
    disks::turns_away(&lab, |client| {
        let wires = [("fast", ""), ("classic", "wire=classic stonewall")];
        let run = lab.fio(in_old_plugin(client).variants(&wires)).run();
        let run = run.failed_with(&[]);
        for (name, _) in wires {
            run.assert_said(
                name,
                &["turned this client away", "see the server's messages"],
            );
            assert_eq!(run.job(name).written(), 0);
        }
    });
}

#[test]
#[ignore = "make compat, with git's history for the last release"]
fn its_file_server_serves_our_client_but_for_what_needs_staging() {
    let lab = Lab::new();
    let (server, client) = mixed_pair(&lab, Old::Server);
    let file = lab.file("workspace", [0; 512 * KIB as usize]);
    let server = server.without("size").set("filename", file.display());
    let client = client.with("verify=pattern verify_pattern=0x5c verify_state_save=0");
    let clients = client.variants(&[
        ("never", "persist=never offset=384k"),
        ("copy", "method=copy offset=384k"),
        ("fast", "rw=randwrite iodepth=8"),
        ("synced", "persist=fsync fsync=8 offset=128k"),
        ("classic", "wire=classic offset=256k"),
    ]);
    let series = lab.series(server, clients);
    assert!(is_old(&series.server, "server"));
    let run = series.clients.failed_with(&[]);
    for (name, option) in [("never", "persist=never"), ("copy", "method=copy")] {
        run.assert_said(name, &["error", option, "cannot work", "before 0.2.0"]);
        assert_eq!(run.job(name).written(), 0);
    }
    for name in ["fast", "synced", "classic"] {
        let job = run.job(name);
        assert_eq!([job.written(), job.read()], [128 * KIB; 2], "{name}");
    }
    assert_eq!(series.server.job("server").written(), 384 * KIB);
    let mut expected = vec![0; 512 * KIB as usize];
    expected[..384 * KIB as usize].fill(0x5c);
    assert!(fs::read(file).unwrap() == expected);
}

#[test]
#[ignore = "make compat, with git's history for the last release"]
fn its_server_and_ours_keep_one_replicated_log_for_our_client() {
    both_servers_keep_one_replicated_log(|client| client, Files::Disks);
}

#[test]
#[ignore = "make compat, with git's history for the last release"]
fn its_server_and_ours_keep_one_replicated_log_for_its_client() {
    both_servers_keep_one_replicated_log(in_old_plugin, Files::Mapped);
}

fn both_servers_keep_one_replicated_log(choose_plugin: fn(Job) -> Job, ours: Files) {
    let lab = Lab::new();
    let (files, port) = (
        ["ours", "old"].map(|name| logs::stale_file(&lab, name, 1)),
        lab.ports(2),
    );
    let server = |index: u16| {
        let server = lab.server(port + index).named(format!("server{index}"));
        // Direct I/O would fill the rest of the tail's sector with zeros.
        server
            .without("size")
            .with("direct=0")
            .set("filename", files[usize::from(index)].display())
    };
    let host = if guest::inside() {
        guest::ADDRESS
    } else {
        "localhost"
    };
    let client = lab.client(port).with(logs::APPEND).with("iodepth=4");
    let client = client.set("replicas", format!("{host}:{}", port + 1));
    let fio = |job: Job| lab.fio([job.with("busy_wait_polling=0")]);
    let servers = [fio(server(0)).serving(ours), fio(in_old_plugin(server(1)))].map(Fio::start);
    let run = fio(choose_plugin(client)).run().succeeded();
    for (name, server) in ["server0", "server1"].into_iter().zip(servers) {
        assert_eq!(server.finish().succeeded().job(name).written(), 128 * KIB);
    }
    files
        .iter()
        .for_each(|file| logs::assert_holds_log(file, &run, "client"));
    run.assert_said("client", &["server 1 of 2", "1 round trip"]);
    run.assert_said("client", &["server 2 of 2", "1 round trip"]);
}

#[test]
#[ignore = "make compat, with git's history for the last release"]
fn its_job_files_run_on_shm() {
    let (lab, folder) = (Lab::alone(), last_release("fio-jobs"));
    gpspm_pairs_persist_what_they_write(&lab, &folder);
    assert!(run_pair(&lab, &folder, SWEEP).0 > 0);
    for name in ["log-client", "load-client"] {
        let (persisted, client) = run_pair(&lab, &folder, ("latency-server", name));
        assert_eq!(persisted, jobs(&client)[0].written(), "{name}");
    }
    let local = job_file(&lab, &folder, "local", lab.port());
    assert!(local.run().succeeded().job("client").written() > 0);
}

#[test]
#[ignore = "make compat, with git's history for the last release"]
fn its_apm_job_files_run_on_rdma() {
    let (persisted, _) = run_pair(&Lab::alone(), &last_release("fio-jobs"), APM);
    assert_eq!(persisted, 0);
}

#[test]
#[ignore = "make compat, with git's history for the last release, in a guest with FLUSH"]
fn the_flush_operation_works_in_both_directions_and_from_its_job_files_on_rdma() {
    harness::native_flush::require();
    let lab = Lab::alone();
    let device = guest::device_dax();
    for old in [Old::Server, Old::Client] {
        let (server, client) = mixed_pair(&lab, old);
        let server = server.set("filename", device.display());
        let client = client.with("method=flush iodepth=4 verify=crc32c verify_state_save=0");
        let series = lab.series(server, [client]).succeeded();
        let job = series.clients.job("client");
        assert_eq!([job.written(), job.read()], [128 * KIB; 2]);
        (series.clients).assert_said("client", &["method=flush", "device DAX (persistent"]);
        assert_eq!(series.server.flushes().bytes(), 0);
    }
    let pair = ("flush-server", "flush-client");
    assert_eq!(run_pair(&lab, &last_release("fio-jobs"), pair).0, 0);
}
