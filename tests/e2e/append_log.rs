//! `append_log=1`: a write completes when its data, and a tail that covers it, are persistent.

use crate::logs::*;
use harness::{Files, Job, KIB, Lab, Outcome, guest, native_flush};
use std::fs;

const FORMS: [(&str, &str); 3] = [
    ("lone", "iodepth=1"),
    (
        "batched",
        "iodepth=16 iodepth_batch=8 iodepth_batch_complete_min=8",
    ),
    ("deep", "iodepth=40 busy_wait_polling=0"),
];

/// Each form on a mapped file of its own, all in one fio.
fn append_to_files(lab: &Lab, options: &str, update: &str) -> Outcome {
    let files = FORMS.map(|(name, _)| stale_file(lab, name, 1));
    let pairs = FORMS.iter().zip(&files).flat_map(|((name, form), file)| {
        let (server, client) = lab.pair();
        let server = server.named(format!("{name}-server")).without("size");
        let server = server
            .set("filename", file.display())
            .with("busy_wait_polling=0");
        [
            server,
            client.named(name).with(APPEND).with(form).with(options),
        ]
    });
    let fio = lab.fio(pairs).mapping_files().recording_flushes();
    let run = fio.run().succeeded();
    for ((name, _), file) in FORMS.iter().zip(&files) {
        assert_holds_log(file, &run, name);
        assert_eq!(run.report(name).text("tail_update"), update);
        run.job(name).assert_latencies_add_up("write");
    }
    // A server on x86-64 stores its own tails past the cache.
    let tails = FORMS.map(|(name, _)| match update {
        "by_server" if cfg!(target_arch = "x86_64") => 0,
        "by_server" => run
            .report(&format!("{name}-server"))
            .counter("tail_updates"),
        _ => run.report(name).counter("tail_updates"),
    });
    let flushed = tails.map(|tails| 128 * KIB + 8 * tails);
    assert_eq!(run.flushes().bytes(), flushed.iter().sum::<u64>());
    run
}

#[test]
fn the_server_moves_the_tail_in_one_round_trip_in_every_guest() {
    let lab = Lab::new();
    let run = append_to_files(&lab, "", "by_server");
    run.assert_said("lone", &["append_log=1 in 1 round trip"]);
    for (name, _) in FORMS {
        assert_eq!(run.job(&format!("{name}-server")).written(), 128 * KIB);
    }
    // The first of each makes the tail 0.
    let tails = |name| run.report(name).counter("tail_updates");
    assert_eq!(
        (tails("lone-server"), run.report("lone").counter("requests")),
        (129, 129)
    );
    assert!(
        tails("batched-server") <= 1 + 128 / 8 + 2,
        "{}",
        tails("batched-server")
    );
}

#[test]
fn on_the_classic_wire_the_client_writes_the_tail_after_the_answer() {
    let lab = Lab::new();
    let run = append_to_files(&lab, "wire=classic", "after_answer");
    run.assert_said("lone", &["append_log=1 in 2 round trips"]);
    let lone = run.report("lone");
    assert_eq!(
        [lone.counter("tail_updates"), lone.counter("requests")],
        [129, 257]
    );
    assert!(run.report("batched").counter("tail_updates") < 64);
}

#[test]
fn clones_append_mixed_records_to_their_own_slices_and_verify_them() {
    Files::BOTH.into_iter().for_each(clones_append_and_verify);
}

fn clones_append_and_verify(files: Files) {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let file = stale_file(&lab, "log", 3);
    let server = server.without("size").set("filename", file.display());
    let client = client.without("size").with(
        "append_log=1 numjobs=3 shared_port=1 bssplit=256/50:768/30:5k/20 iodepth=4 \
         verify=crc32c verify_state_save=0",
    );
    let jobs = [server.with("connections=3"), client];
    let run = lab
        .fio(jobs.map(|job| job.with("busy_wait_polling=0")))
        .serving(files)
        .run()
        .succeeded();
    let clones = run.jobs("client");
    assert!(
        clones
            .iter()
            .all(|job| job.read() == job.written() && job.read() > LOG - 5 * KIB)
    );
    let mut written = Vec::from_iter(clones.iter().map(|job| job.written()));
    let mut tails = Vec::from_iter(fs::read(file).unwrap().chunks(SLICE as usize).map(tail_in));
    written.sort_unstable();
    tails.sort_unstable();
    assert_eq!(tails, written);
}

#[test]
fn a_timed_job_with_mixed_records_goes_round_and_the_next_job_starts_at_0_on_shm() {
    Files::BOTH.into_iter().for_each(each_job_starts_at_0);
}

fn each_job_starts_at_0(files: Files) {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let file = stale_file(&lab, "log", 1);
    let server = server.without("size").set("filename", file.display());
    let server = lab
        .fio([server.with("keep_serving=1 busy_wait_polling=0")])
        .serving(files)
        .listening();
    let client = client
        .without("size")
        .with("append_log=1 busy_wait_polling=0");
    for options in [
        "bssplit=512/50:7k/50 iodepth=8 time_based runtime=300ms",
        "bs=3k loops=3",
        "bs=256 number_ios=1",
    ] {
        let run = lab.fio([client.clone().with(options)]).run().succeeded();
        let written = run.job("client").written();
        assert!(written > LOG || written == 256, "{run}");
        assert_eq!(tail_in(&fs::read(&file).unwrap()), written, "{run}");
    }
    server.interrupt();
}

#[test]
fn what_is_no_log_is_refused_by_name_and_nothing_is_written_on_shm() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let file = stale_file(&lab, "log", 1);
    let replay = format!(
        "read_iolog={}",
        lab.file(
            "iolog",
            "fio version 2 iolog\nf add\nf open\nf write 0 512\n"
        )
        .display()
    );
    let cases = [
        (
            "rw=randwrite",
            "any rw but write cannot work with append_log=1",
        ),
        ("rw=read", "any rw but write cannot work with append_log=1"),
        ("rw=rw", "any rw but write cannot work with append_log=1"),
        ("rw=write:4k", "rw=write:N cannot work with append_log=1"),
        ("rw=write:-4k", "rw=write:N cannot work with append_log=1"),
        ("offset=4k", "offset cannot work with append_log=1"),
        (
            "zonemode=strided zonesize=8k",
            "zonemode cannot work with append_log=1",
        ),
        (&replay, "read_iolog cannot work with append_log=1"),
        ("persist=fsync", "persist=fsync"),
        ("persist=never", "persist=never"),
        (
            "bs=64k",
            "a record of bs=65536 is larger than the log of 61440 bytes",
        ),
        ("size=64k", "below the page of the tail"),
    ];
    let client = client.without("size").with("append_log=1");
    let clients =
        (cases.iter().enumerate()).map(|(name, (case, _))| client.clone().named(name).with(case));
    let series = lab.series_with(
        harness::Fio::mapping_files,
        server.without("size").set("filename", file.display()),
        clients,
    );
    let run = series.clients.failed_with(&[]);
    for (name, (_, words)) in cases.iter().enumerate() {
        run.assert_said(&name.to_string(), &["error", words]);
    }
    assert!(fs::read(file).unwrap().iter().all(|&byte| byte == STALE));
}

/// Reads the tail with a second job, since a device DAX cannot be read as a file.
fn append_to_the_nvdimm(lab: &Lab, method: &str, update: &str) -> Outcome {
    let (server, client) = lab.pair();
    let server = server.set("filename", guest::device_dax().display());
    let on_the_tail = |name: String, rw: &str, pattern: &str| -> Job {
        let job = client.clone().named(name).set("rw", rw);
        job.with("offset=60k size=64 bs=64 verify=pattern verify_state_save=0")
            .set("verify_pattern", format!("0x{pattern}{}", "ee".repeat(56)))
    };
    let writer = client.clone().with(APPEND).set("method", method);
    let pairs = writer.variants(&FORMS).into_iter().flat_map(|job| {
        let stale = on_the_tail(format!("{}-stale", job.name()), "write", "eeeeeeeeeeeeeeee");
        let reader = on_the_tail(format!("{}-tail", job.name()), "read", "0000020000000000");
        [stale, job, reader]
    });
    let series = lab
        .series(server.with("size=64k direct_write_to_pmem=1"), pairs)
        .succeeded();
    for (name, _) in FORMS {
        assert_eq!(series.clients.report(name).text("tail_update"), update);
        assert_eq!(series.clients.job(name).written(), 128 * KIB);
        assert_eq!(series.clients.job(&format!("{name}-tail")).read(), 64);
    }
    let server = series.server.report("server");
    let tails = |name| series.clients.report(name).counter("tail_updates");
    if method == "gpspm" {
        assert!(server.counter("tail_updates") > 129);
    } else {
        assert_eq!(server.counter("requests"), 3, "those of the stale tails");
        assert!(tails("lone") == 129 && tails("batched") < 64);
    }
    series.clients
}

#[test]
#[ignore = "needs the guest"]
fn the_server_moves_the_tail_in_a_device_dax_on_rdma() {
    append_to_the_nvdimm(&Lab::alone(), "gpspm", "by_server");
}

#[test]
#[ignore = "needs the guest"]
fn apm_writes_the_tail_after_its_read_on_rdma() {
    let lab = Lab::alone();
    let run = append_to_the_nvdimm(&lab, "apm", "after_answer");
    run.assert_said("lone", &["method=apm", "2 round trips"]);
}

#[test]
#[ignore = "needs a guest with FLUSH"]
fn the_flush_operation_chains_an_atomic_write_of_the_tail() {
    native_flush::require();
    let lab = Lab::alone();
    let run = append_to_the_nvdimm(&lab, "flush", "chained");
    run.assert_said(
        "lone",
        &["device DAX (persistent", "1 round trip: an ATOMIC WRITE"],
    );
}

#[test]
fn a_log_follows_fio_through_its_passes_or_is_refused_at_the_start_on_shm() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let timed = "verify=crc32c time_based runtime=300ms";
    let forms = [
        ("even", &*format!("{timed} verify_backlog=8")),
        ("overhanging", &format!("{timed} bs=3k")),
        ("looped", "verify=crc32c verify_backlog=7 loops=3"),
        ("uneven", &format!("{timed} verify_backlog=7")),
        ("deep", &format!("{timed} verify_backlog=8 iodepth=5")),
        ("mixed", &format!("{timed} verify_backlog=8 bsrange=1k-4k")),
    ];
    let client = client.with("append_log=1 size=32k verify_state_save=0");
    let run = lab.series(server, client.variants(&forms)).clients;
    for (name, _) in &forms[..3] {
        let job = run.job(name);
        assert!(
            job.count("error") == 0 && job.written() > 32 * KIB,
            "{name}: {run}"
        );
    }
    for (name, _) in &forms[3..] {
        run.assert_said(name, &["verify_backlog=", "cannot work with append_log=1"]);
        assert_eq!(run.job(name).written(), 0);
    }
}
