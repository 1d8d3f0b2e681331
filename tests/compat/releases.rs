//! One binary in every packaged fio.

use crate::{goodbyes, inherited::servers_ignore_every_workload, logs, open_loop, power_cut};
use harness::{ENDLESS, Job, KIB, Lab, Signal};

fn runs_forked_and_threaded(release: &str) {
    let lab = Lab::new();
    for (jobs, mode) in [
        ("thread=0", "busy_wait_polling=1"),
        ("thread=1", "busy_wait_polling=0"),
    ] {
        let (server, client) = lab.pair();
        let server = server.with("connections=3 size=3m");
        let clients = client.variants(&[
            ("lone", "sync=1"),
            (
                "deep",
                "wait_for=lone rw=randwrite iodepth=8 verify=crc32c verify_state_save=0",
            ),
            ("synced", "wait_for=deep persist=fsync fsync=8 end_fsync=1"),
        ]);
        let all = [server]
            .into_iter()
            .chain(clients)
            .map(|job| job.with(jobs).with(mode));
        let run = lab.fio(all).release(release).run().succeeded();

        assert_eq!(run.json().text("fio version"), format!("fio-{release}"));
        // Only conda-forge leaves the DWARF in.
        let source = if release == "3.41" { "dwarf" } else { "table" };
        assert_eq!(run.report("deep").text("fio_layout.from"), source);
        assert_eq!(run.job("server").written(), 3 * 128 * KIB);
        assert_eq!(run.job("deep").read(), 128 * KIB);
        for name in ["lone", "deep", "synced"] {
            assert_eq!(run.job(name).written(), 128 * KIB, "{name}");
            run.job(name).assert_latencies_add_up("write");
        }
    }

    let client = lab.client(lab.port()).with("connect_timeout=50ms");
    let run = lab
        .fio([client])
        .release(release)
        .run()
        .failed_with(&["connect_timeout"]);
    assert_ne!(run.job("client").count("error"), 0);
}

#[test]
#[ignore = "make compat"]
fn fio_3_25() {
    runs_forked_and_threaded("3.25");
}

#[test]
#[ignore = "make compat"]
fn fio_3_33() {
    runs_forked_and_threaded("3.33");
}

#[test]
#[ignore = "make compat"]
fn fio_3_39() {
    runs_forked_and_threaded("3.39");
}

#[test]
#[ignore = "make compat, with micromamba for fio 3.41"]
fn fio_3_41() {
    runs_forked_and_threaded("3.41");
}

fn survives_inherited_options_and_a_killed_server(release: &str) {
    let lab = Lab::new();
    servers_ignore_every_workload(&lab, |fio| fio.release(release));
    goodbyes::a_server_outlasts_its_clients(&lab, |fio| fio.release(release));

    let (server, client) = lab.pair();
    let server = lab.fio([server.with("connections=3")]).start();
    let client = client.with(ENDLESS).with("iodepth=8 busy_wait_polling=0");
    let clients = client.variants(&[
        ("plain", ""),
        ("going-on", "continue_on_error=all"),
        ("syncing", "persist=fsync fsync=1 thread"),
    ]);
    let mut running = lab.fio(clients.clone()).release(release).start();
    running.wait_for_count("connected to", 3);
    server.signal_all(Signal::KILL);
    let run = running.finish().failed_with(&[]);
    for name in clients.iter().map(Job::name) {
        run.assert_said(name, &["error", "the server closed the connection"]);
        assert_ne!(run.job(name).count("error"), 0, "{run}");
    }
}

#[test]
#[ignore = "make compat"]
fn faults_in_fio_3_25_on_shm() {
    survives_inherited_options_and_a_killed_server("3.25");
}

#[test]
#[ignore = "make compat"]
fn faults_in_fio_3_39_on_shm() {
    survives_inherited_options_and_a_killed_server("3.39");
}

#[test]
#[ignore = "make compat, with micromamba for fio 3.41"]
fn faults_in_fio_3_41_on_shm() {
    survives_inherited_options_and_a_killed_server("3.41");
}

fn keeps_a_log_a_schedule_and_a_verify_state(release: &str) {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let file = logs::stale_file(&lab, "log", 1);
    let server = server.without("size").set("filename", file.display());
    let jobs = [server, client.with(logs::APPEND).with("iodepth=4")];
    let jobs = jobs.map(|job| job.with("busy_wait_polling=0"));
    let fio = lab.fio(jobs).release(release).mapping_files();
    let run = fio.run().succeeded();
    logs::assert_holds_log(&file, &run, "client");

    open_loop::a_stall_shows_in_every_write_that_was_due(&lab, |fio| fio.release(release));
    power_cut::checks_just_the_completed_writes(&lab, |fio| fio.release(release));
}

#[test]
#[ignore = "make compat"]
fn logs_and_arrivals_in_fio_3_25_on_shm() {
    keeps_a_log_a_schedule_and_a_verify_state("3.25");
}

#[test]
#[ignore = "make compat"]
fn logs_and_arrivals_in_fio_3_39_on_shm() {
    keeps_a_log_a_schedule_and_a_verify_state("3.39");
}

#[test]
#[ignore = "make compat, with micromamba for fio 3.41"]
fn logs_and_arrivals_in_fio_3_41_on_shm() {
    keeps_a_log_a_schedule_and_a_verify_state("3.41");
}
