//! No job creates, grows, removes or overwrites what it was not given.

use crate::refusals::assert_refused;
use harness::{KIB, Lab, MIB, Outcome};
use std::{fs, os::unix::fs::FileExt, path::Path};

const OLD: u8 = 0xaa;
const NEW: u8 = 0x5c;

#[track_caller]
fn assert_left_no_file(run: &Outcome) {
    let entries = fs::read_dir(&run.folder).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name()).collect();
    names.sort();
    assert_eq!(names, ["jobs.fio", "stderr", "stdout"]);
}

#[test]
fn dram_starts_as_zeros_and_leaves_no_file_on_shm() {
    let lab = Lab::new();
    let pairs = ["filename=malloc", "filename=MALLOC size=12k", ""].map(|options| {
        let (server, client) = lab.pair();
        let client = client.without("size").with(
            "rw=read bs=4k-1m filename=folder/file verify=pattern verify_pattern=0x00 verify_state_save=0",
        );
        [server.with(options), client.without("bs").with("bsrange=4k-256k")]
    });
    let jobs = pairs.into_iter().flatten();
    let jobs = jobs.map(|job| job.without("report_file").with("busy_wait_polling=0"));
    // glibc then fills what malloc gives with something other than zeros.
    let run = lab.fio(jobs).env("MALLOC_PERTURB_", "85").run().succeeded();
    let read: Vec<_> = run.jobs("client").iter().map(|job| job.read()).collect();
    assert_eq!(read, [MIB, 12 * KIB, MIB]);
    assert_left_no_file(&run);
}

#[test]
fn a_filename_that_cannot_hold_the_workspace_is_refused_and_left_as_it_is_on_shm() {
    let lab = Lab::new();
    let small = lab.file("small", [OLD; 64 * KIB as usize]);
    let empty = lab.file("empty", []);
    lab.shell("mkfifo pipe; ln -s nowhere dangling");
    let missing_device = Path::new("/dev/dax99.0");
    assert!(!missing_device.exists());

    let server = lab.server(lab.port()).with("unlink=1 overwrite=1");
    #[rustfmt::skip]
    let run = assert_refused(&lab, &server, &[
        ("filename=/dev/dax99.0", &["filename=/dev/dax99.0", "No such file", "ls /dev/dax*"]),
        ("filename=new/folder/file", &["filename=new/folder/file", "creates nothing"]),
        ("filename=../dangling", &["filename=../dangling", "creates nothing"]),
        ("directory=.", &["creates nothing"]),
        ("filename=../small", &["65536 bytes", "size=1048576", "lower size"]),
        ("filename=../small rw=read create_on_open=1", &["65536 bytes", "size=1048576"]),
        ("filename=../small size=32k offset=48k", &["65536 bytes", "offset=49152"]),
        ("filename=../small size=4k offset=64k", &["65536 bytes", "offset=65536"]),
        ("filename=../empty", &["filename=../empty", "fallocate"]),
        ("filename=../pipe", &["filename=../pipe", "neither a device DAX, a block device nor a regular file"]),
        ("filename=..", &["neither a device DAX, a block device nor a regular file"]),
        ("report_file=../small", &["report_file=../small"]),
    ]);
    assert_left_no_file(&run);
    assert!(!missing_device.exists() && !lab.path("nowhere").exists());
    assert_eq!(fs::read(small).unwrap(), [OLD; 64 * KIB as usize]);
    assert!(fs::read(empty).unwrap().is_empty());
}

#[test]
fn every_way_to_pick_the_workspace_leaves_the_rest_of_the_file_alone_on_shm() {
    // The server's options, the client's, and the KiB of a file of 256 that they come to.
    let cases = [
        ("offset=64k", "", 64..256),
        ("offset=25% size=50%", "", 64..192),
        ("offset=50%", "offset=50%", 192..256),
        ("size=50%", "offset=25% size=50%", 32..96),
        ("offset=1k filesize=9k", "", 1..9),
        ("size=64k unlink=1 unlink_each_loop=1", "loops=2", 0..64),
        ("size=64k overwrite=1 fallocate=truncate", "", 0..64),
        ("offset=64k size=64k", "fill_device=1", 64..128),
        ("offset=64k size=64k", "io_size=200k rw=randwrite", 64..128),
        (
            "offset=64k size=64k",
            "zonemode=strided zonesize=16k",
            64..128,
        ),
    ];
    let lab = Lab::new();
    let file = |index| lab.path(&format!("file{index}"));
    let jobs = cases.iter().enumerate().flat_map(|(index, case)| {
        fs::write(file(index), [OLD; 256 * KIB as usize]).unwrap();
        let (server, client) = lab.pair();
        let client = client.with("buffer_pattern=0x5c unlink=1");
        [(server, case.0), (client, case.1)].map(|(job, options)| {
            let job = job.without("size").without("report_file").with(options);
            job.with("busy_wait_polling=0 thread")
                .set("filename", file(index).display())
        })
    });
    lab.fio(jobs).run().succeeded();
    for (index, (server, client, written)) in cases.into_iter().enumerate() {
        let mut expected = vec![OLD; 256 * KIB as usize];
        expected[written.start * 1024..written.end * 1024].fill(NEW);
        let is_right = fs::read(file(index)).unwrap() == expected;
        assert!(is_right, "server {server}, client {client}");
    }
}

#[test]
fn a_workspace_may_lie_past_4_gib_in_its_file_and_no_second_server_gets_it_on_shm() {
    let lab = Lab::new();
    let (path, offset) = (lab.path("sparse"), 5 * KIB * MIB);
    let file = fs::File::create_new(&path).unwrap();
    file.set_len(offset + MIB).unwrap();
    let (server, client) = lab.pair();
    let server = server.set("filename", path.display()).set("offset", offset);
    let first = lab.fio([server.clone()]).listening();
    let second = server.set("port", lab.port());
    assert_refused(&lab, &second, &[("size=4k", &["another server", "offset"])]);

    let client = client.with("buffer_pattern=0x5c size=4k");
    lab.fio([client]).run().succeeded();
    first.finish().succeeded();
    for (offset, expected) in [(offset, NEW), (offset % (1 << 32), 0)] {
        let mut page = [OLD; 4096];
        file.read_exact_at(&mut page, offset).unwrap();
        assert_eq!(page, [expected; 4096]);
    }
}
