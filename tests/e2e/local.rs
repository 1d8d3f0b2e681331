//! `role=local`, the baseline without a peer.

use harness::{Job, KIB, Lab, guest};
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
