//! `method=copy` on memory.

use crate::media::*;
use harness::{
    Job, KIB, Lab, MIB, Series,
    guest::{self, Mount},
};

const COPY: &str = "method=copy busy_wait_polling=0 thread";

/// Memory that is no file is read back in place, which shares no code with the copy.
#[track_caller]
fn check_in_place(lab: &Lab, server: Job, client: Job) -> Series {
    let client = client.with(COPY);
    let readers = round(&client).into_iter().filter_map(|job| {
        let name = format!("{}-in-place", job.name());
        let is_sequential = ["deep", "never", "pieces", "odd"].contains(&job.name());
        is_sequential.then(|| job.named(name).with("method=gpspm rw=read"))
    });
    let series = run_round(lab, server.with(BLOCKING), &client, readers.collect());
    for name in ["deep", "never", "pieces", "odd"] {
        let (run, reader) = (&series.clients, format!("{name}-in-place"));
        assert_eq!(run.job(&reader).read(), run.job(name).written());
        assert!(run.report(&reader).get("backing")["staging_bytes"].is_null());
    }
    series
}

#[test]
fn a_round_of_work_is_copied_into_dram_on_shm() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let series = check_in_place(&lab, server, client);
    let line = ["method=copy", "DRAM (not persistent)", "staged through"];
    series.clients.assert_said("deep", &line);
    series.server.assert_said("server", &["method=gpspm,copy"]);
    assert_eq!(series.clients.report("deep").text("options.method"), "copy");
}

#[test]
#[ignore = "needs the guest"]
fn a_round_of_work_is_copied_into_a_device_dax_on_rdma() {
    let lab = Lab::alone();
    let (server, client) = lab.pair();
    let server = server.set("filename", guest::device_dax().display());
    let series = check_in_place(&lab, server.with("offset=12345"), client);
    series
        .clients
        .assert_said("deep", &["method=copy", "device DAX (persistent"]);
    series
        .clients
        .assert_said("never", &["device DAX (not persistent"]);
}

#[test]
fn a_copied_log_and_its_replica_hold_every_record_and_the_tail_on_shm() {
    let lab = Lab::new();
    let (port, origins) = (lab.ports(2), [4096, 1000]);
    let mut media = ["one", "other"].map(|name| Medium::new(lab.path(name), 128 * KIB));
    let servers = [0, 1].map(|index| {
        let server = lab.server(port + index as u16).named(index).with(BLOCKING);
        (media[index].under(server).set("size", LOG_SLICE)).set("offset", origins[index])
    });
    let client = lab
        .client(port)
        .with(COPY)
        .with(MARKED)
        .with(LOG)
        .with("iodepth=8");
    let client = client.set("replicas", format!("localhost:{}", port + 1));
    let fio = lab.fio(servers.into_iter().chain([client]));
    let run = fio.env("PMEM_IS_PMEM_FORCE", "1").run().succeeded();
    for (medium, origin) in media.iter_mut().zip(origins) {
        medium.expect_log(&run, "client", origin, None);
        medium.assert_as_expected();
    }
    run.assert_said(
        "client",
        &["PMEM_IS_PMEM_FORCE", "append_log=1 in 1 round trip"],
    );
}

/// Runs a log and odd I/Os with `method=copy` on fsdax, and then a client with `method=gpspm`.
fn copy_into_fsdax(lab: &Lab) -> (Series, Medium, Mount) {
    let mount = Mount::fsdax(lab.path("pmem"));
    let mut medium = Medium::new(mount.path().join("file"), 128 * KIB);
    let (server, client) = lab.pair();
    let server = medium
        .under(server)
        .with("offset=8k size=64k staging_size=8k");
    let clients = client.with(COPY).with(MARKED).variants(&[
        ("log", &format!("{LOG} iodepth=8")),
        (
            "odd",
            "offset=13 size=20k rw=randwrite bssplit=100/50:3000/50 iodepth=8",
        ),
        ("pieces", "offset=24k size=20001 bs=20001 persist=fsync"),
        ("gpspm", "offset=48k size=8k method=gpspm"),
    ]);
    let series = lab.series_with(|fio| fio, server.with(BLOCKING), clients);
    let run = &series.clients;
    medium.expect_log(run, "log", 8 * KIB, None);
    for name in ["odd", "pieces"] {
        assert_eq!(run.job(name).count("error"), 0, "{run}");
        assert_eq!(run.job(name).read(), run.job(name).written());
        run.assert_said(name, &["method=copy", "fsdax (persistent"]);
        medium.expect_writes(run, name, 8 * KIB);
    }
    (series, medium, mount)
}

#[test]
#[ignore = "needs the guest"]
fn fsdax_takes_copies_and_nothing_else_on_a_device_without_paging() {
    let lab = Lab::alone();
    let (series, medium, _mount) = copy_into_fsdax(&lab);
    medium.assert_as_expected();
    let refusal = ["error", "only method=copy can work", "on-demand paging"];
    series.clients.assert_said("gpspm", &refusal);
    series
        .server
        .assert_said("server", &["listening", " method=copy wire"]);
    series
        .server
        .assert_said("server", &["note", "only to clients with method=copy"]);
    assert!(series.server.report("server").flag("backing.copy_only"));
}

#[test]
#[ignore = "needs the guest"]
fn fsdax_takes_copies_of_any_size_beside_writes_in_place_on_a_device_with_paging() {
    let lab = Lab::alone();
    let (series, mut medium, _mount) = copy_into_fsdax(&lab);
    medium.expect_writes(&series.succeeded().clients, "gpspm", 8 * KIB);
    medium.assert_as_expected();
}

#[test]
fn copy_is_refused_on_the_classic_wire_at_either_end_on_shm() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let clients = client.with(COPY).variants(&[("theirs", "")]);
    let series = lab.series(server.with("wire=classic").set("size", MIB), clients);
    let run = series.clients.failed_with(&[]);
    run.assert_said(
        "theirs",
        &["method=copy cannot work: the server", "wire=classic"],
    );
    assert_eq!(series.server.job("server").written(), 0);
    let run = lab
        .fio([lab.pair().1.with(COPY).with("wire=classic")])
        .run();
    run.failed_with(&["method=copy cannot work: this client has wire=classic"]);
}

#[test]
#[ignore = "needs the guest"]
fn every_family_of_card_runs_the_staged_path_on_soft_roce() {
    let lab = Lab::new();
    let runs = crate::cards::FAMILIES.map(|family| {
        let (server, client) = crate::cards::pair(&lab);
        let client = client.with("size=64k rw=randwrite verify=crc32c verify_state_save=0");
        let clients = client.with(COPY).variants(&[
            ("lone", "size=16k"),
            (
                "mixed",
                "bssplit=64/30:200/30:4k/40 iodepth=32 iodepth_batch=8",
            ),
        ]);
        let jobs = [server.with("connections=2 thread")]
            .into_iter()
            .chain(clients);
        lab.fio(jobs).on_stand_in(family).start()
    });
    for run in runs {
        let run = run.finish().succeeded();
        for job in ["lone", "mixed"].map(|name| run.job(name)) {
            assert!(job.written() >= 16 * KIB && job.read() == job.written());
        }
        assert_eq!(run.asked_of_card("leftovers"), 0, "{run}");
    }
}
