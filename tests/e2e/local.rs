//! `role=local`, the baseline without a peer.

use harness::{Files, Job, KIB, Lab, guest};
use std::fs;

fn local(lab: &Lab, options: &str) -> Job {
    let job = lab.client(lab.port()).set("role", "local");
    job.with("size=64k verify_state_save=0").with(options)
}

#[test]
fn clones_write_and_verify_their_own_parts_of_a_file_and_nothing_else_on_shm() {
    let lab = Lab::new();
    let file = lab.file("data", vec![0xee; 256 * KIB as usize]);
    let job = local(
        &lab,
        "rw=randwrite bs=1k iodepth=8 iodepth_batch=4 verify=crc32c",
    );
    let job = job
        .with("numjobs=2 offset=64k")
        .set("filename", file.display());
    let run = lab.fio([job]).run().succeeded();
    for job in run.jobs("client") {
        assert_eq!([job.written(), job.read()], [64 * KIB; 2]);
        job.assert_latencies_add_up("write");
    }
    run.assert_said(
        "client.1",
        &["role=local backing=ordinary file", "no network"],
    );
    run.assert_said("client.0", &["port does nothing with role=local"]);
    let bytes = fs::read(file).unwrap();
    let is_stale = |block: &[u8]| block.iter().all(|&byte| byte == 0xee);
    let written = |part: &[u8]| part.chunks(1024).filter(|it| !is_stale(it)).count();
    let parts = Vec::from_iter(bytes.chunks(64 * KIB as usize).map(written));
    assert_eq!(parts, [0, 64, 64, 0]);
}

#[test]
fn memory_reads_back_what_was_written_and_has_its_verdict() {
    let lab = Lab::alone();
    let job = local(&lab, "rw=randrw bssplit=64/50:5k/50 verify=crc32c fsync=7");
    let (job, verdict) = match guest::inside() {
        true => (
            job.set("filename", guest::device_dax().display()),
            "device DAX (persistent",
        ),
        false => (job, "DRAM (not persistent)"),
    };
    let run = lab.fio([job]).run().succeeded();
    run.assert_said("client", &[verdict]);
    assert!(run.job("client").written() > 0);
}

/// With the same options, a local job must do just what a client of the same workspace does.
#[test]
fn a_local_job_runs_as_a_client_would_on_shm() {
    Files::BOTH.into_iter().for_each(runs_as_a_client_would);
}

fn runs_as_a_client_would(files: Files) {
    let lab = Lab::new();
    let replay = "fio version 2 iolog\nother add\nother open\nother write 4096 512\n\
                  other write 61440 4096\nother read 0 4096\nother close\n";
    let replay = format!("read_iolog={}", lab.file("log", replay).display());
    let workloads = [
        "bs=3k",
        "bs=3k verify=crc32c",
        "bs=3k loops=2",
        "bs=3k rw=read",
        "bsrange=1k-7k bs_unaligned",
        "rw=randwrite bs=3k norandommap blockalign=1k",
        "rw=write:8k",
        "io_size=200k bs=5k",
        "zonemode=strided zonesize=8k zoneskip=16k",
        &replay,
    ];
    let mut jobs = Vec::new();
    for (index, workload) in workloads.into_iter().enumerate() {
        let file = |role| lab.file(&format!("{role}{index}"), vec![0xee; 256 * KIB as usize]);
        let place = |job: Job, role| {
            job.with("offset=64k size=64k")
                .set("filename", file(role).display())
        };
        let (server, client) = lab.pair();
        let client =
            (client.with("size=64k verify_state_save=0 buffer_pattern=0x5c")).with(workload);
        let local = place(client.clone().with("role=local"), "local");
        jobs.push([
            place(server, "server").without("report_file"),
            client.named(format!("client{index}")),
            local.named(format!("local{index}")),
        ]);
    }
    let jobs = jobs.concat().into_iter();
    let run = lab.fio(jobs.map(|job| job.with("busy_wait_polling=0")));
    let run = run.serving(files).run().succeeded();
    for (index, workload) in workloads.into_iter().enumerate() {
        let [client, local] = ["client", "local"].map(|role| {
            let job = run.job(&format!("{role}{index}"));
            [job.written(), job.read()]
        });
        let [served, own] = ["server", "local"].map(|role| {
            let bytes = fs::read(lab.path(&format!("{role}{index}"))).unwrap();
            let is_written = |block: &[u8]| block.iter().any(|&byte| byte != 0xee);
            Vec::from_iter(bytes.chunks(512).map(is_written))
        });
        assert_ne!(local, [0, 0], "{workload}");
        assert!(!own[..128].contains(&true) && !own[256..].contains(&true));
        // fio seeds each job differently.
        if !workload.contains("rand") && !workload.contains("bsrange") {
            assert_eq!(local, client, "{workload}");
            assert!(own == served, "{workload}");
        }
    }
}

#[test]
fn a_local_job_verifies_what_a_client_wrote_to_the_same_workspace_on_shm() {
    let lab = Lab::new();
    let file = lab.file("data", vec![0; 256 * KIB as usize]);
    let place = format!("filename={} offset=64k size=64k", file.display());
    let (server, client) = lab.pair();
    let client = client.with("size=64k verify=crc32c verify_state_save=0");
    lab.fio([server.with(&place), client]).run().succeeded();
    let check = local(&lab, "rw=read verify=crc32c").with(&place);
    let run = lab.fio([check]).run().succeeded();
    assert_eq!(run.job("client").read(), 64 * KIB);
}

#[test]
fn a_local_job_uses_all_of_a_large_workspace_in_dram_on_shm() {
    let lab = Lab::new();
    for options in ["size=80m", "size=80m rw=randwrite", "size=0 filesize=80m"] {
        let job = local(&lab, options).with("bs=4m").traced();
        let run = lab.fio([job]).run().succeeded();
        let mut starts = Vec::from_iter(run.writes("client").iter().map(|it| it.start >> 22));
        starts.sort();
        assert_eq!(starts, Vec::from_iter(0..20), "{options}");
    }
}
