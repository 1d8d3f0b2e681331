//! The files in `fio-jobs/` for an SSD and for `method=copy` run.

use crate::{
    examples::{job_file, jobs, run_pair},
    first_run::readme_job,
};
use harness::{Lab, checkout, guest};
use std::{fs::File, io::Read};

pub const SSD: (&str, &str) = ("ssd-server", "ssd-client");
pub const COPY: (&str, &str) = ("latency-server", "copy-client");

#[test]
fn the_copy_client_has_its_writes_persisted_on_shm() {
    let (persisted, client) = run_pair(&Lab::alone(), &checkout().join("fio-jobs"), COPY);
    client.assert_said("copy", &["method=copy"]);
    assert_eq!(persisted, client.job("copy").written());
}

#[test]
#[ignore = "needs the guest"]
fn the_ssd_pair_writes_durably_to_a_block_device_on_rdma() {
    guest::require();
    let lab = Lab::alone();
    let (folder, port) = (checkout().join("fio-jobs"), lab.port());
    lab.shell("dd if=/dev/zero of=/dev/vda bs=8M count=1 oflag=direct");

    let server = job_file(&lab, &folder, SSD.0, port).env("FIORPMA_FILE", "/dev/vda");
    let server = server.start();
    let client = job_file(&lab, &folder, SSD.1, port).run().succeeded();
    let server = server.finish().succeeded();

    let durable = [
        "transport=rdma",
        "(persistent",
        "direct I/O through io_uring",
    ];
    client.assert_said("ssd", &durable);
    server.assert_said("server", &["disk=vda", "write_cache=1"]);
    let written = client.job("ssd").written();
    assert!(written > 0 && written == jobs(&server)[0].written());

    let mut disk = vec![0; 8 << 20];
    File::open("/dev/vda")
        .unwrap()
        .read_exact(&mut disk)
        .unwrap();
    let filled = disk.chunks(4096).filter(|block| *block != [0; 4096]);
    assert_eq!(filled.count() * 4096, disk.len().min(written as usize));
}

#[test]
#[ignore = "needs the guest"]
fn the_readmes_job_writes_durably_to_a_block_device_on_rdma() {
    guest::require();
    let lab = Lab::alone();
    let port = lab.port();
    let server = readme_job(&lab, "server", port).arg("--filename=/dev/vda");
    let server = server.start();
    let client = readme_job(&lab, "client", port).run().succeeded();
    let server = server.finish().succeeded();
    client.assert_said("client", &["block device (persistent)", "direct I/O"]);
    let written = client.job("client").written();
    assert!(written > 0 && written == server.job("server").written());
}
