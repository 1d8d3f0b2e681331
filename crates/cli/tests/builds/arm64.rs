//! Debian's fio for arm64 under qemu-user, which has this CPU's ordering and no RDMA.

use harness::{Fio, Job, KIB, Lab, arm64};

use crate::trial::{assert_works, fio_at};

fn fio(lab: &Lab, page_size: u64) -> Fio {
    fio_at(lab, &arm64("fio")).env("QEMU_PAGESIZE", page_size.to_string())
}

fn on_arm64(job: Job) -> Job {
    job.set(
        "ioengine",
        format!("external:{}", arm64("libfiorpma.so").display()),
    )
}

#[test]
#[ignore = "make compat"]
fn it_runs_a_verified_job() {
    let lab = Lab::new();
    assert_eq!(assert_works(&lab, || fio(&lab, 4 * KIB), on_arm64), "table");
}

#[test]
#[ignore = "make compat"]
fn slices_keep_their_size_and_place_with_pages_of_64_kib() {
    let lab = Lab::new();
    // A file that is mapped, and in which neither the workspace nor a slice starts on a page.
    let file = lab.file("workspace", [0; 256 * KIB as usize]);
    let (server, client) = lab.pair();
    let server = server.with("connections=3 offset=4k size=40k");
    let client = client.without("size").with("numjobs=3 shared_port=1");
    let client = client.with("verify=pattern verify_pattern=0x5a verify_state_save=0");
    let jobs = [server.set("filename", file.display()), client];
    let jobs = jobs.map(|job| on_arm64(job).with("busy_wait_polling=0").to_string());
    let fio = fio(&lab, 64 * KIB).env("PMEM_IS_PMEM_FORCE", "1");
    let run = fio.job_file(jobs.concat()).run().succeeded();

    assert_eq!(run.report("client.2").count("backing.bytes"), 12 * KIB);
    let mut expected = vec![0; 256 * KIB as usize];
    expected[4096..][..36 * KIB as usize].fill(0x5a);
    assert!(std::fs::read(file).unwrap() == expected);
}

#[test]
#[ignore = "make compat"]
fn either_end_works_with_a_peer_on_x86_64() {
    let lab = Lab::new();
    for server_is_arm64 in [true, false] {
        let start = |job: Job, is_arm64| match is_arm64 {
            true => fio(&lab, 4 * KIB)
                .job_file(on_arm64(job).to_string())
                .start(),
            false => lab.fio([job]).start(),
        };
        let (server, client) = lab.pair();
        let client = client.with("iodepth=8 verify=crc32c verify_state_save=0");
        let (server, client) = (
            start(server, server_is_arm64),
            start(client, !server_is_arm64),
        );
        assert_eq!(client.finish().succeeded().job("client").read(), 128 * KIB);
        assert_eq!(
            server.finish().succeeded().job("server").written(),
            128 * KIB
        );
    }
}
