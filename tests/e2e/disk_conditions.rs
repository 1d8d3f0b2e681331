//! What the line and the record say of a disk.

use crate::media::*;
use harness::{Fio, KIB, Lab, LoopDevice, MIB, Outcome, Process, guest::Mount};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use std::{env, fs, thread};

const HOLES: &str = "the file has holes or unwritten extents";
const CACHED: &str = "may not reach the disk";
const BUFFERED: &str = "8 of 8 writes were not whole sectors of 512 bytes";

fn has_said(run: &Outcome, job: &str, words: &str) -> bool {
    let prefix = format!("fiorpma: {job}: ");
    let mut lines = run.stderr.lines();
    lines.any(|line| line.starts_with(&prefix) && line.contains(words))
}

#[test]
#[ignore = "needs the guest"]
fn both_ends_tell_of_holes_and_of_the_page_cache_and_the_server_of_its_disk_in_the_guest() {
    let lab = Lab::new();
    let device = LoopDevice::new(lab.path("image"), 16 * MIB, "");
    let _mount = device.ext4(&lab, "disk");
    // A read leaves pages of zeros in the cache, which must not pass for data.
    lab.shell(
        "cd disk; truncate -s 1m sparse; fallocate -l 1m fallocated; fallocate -l 1m cached
         head -c 1m /dev/zero | tee written shifted local > odd; cat fallocated cached | wc -c",
    );
    // Whether it has holes and direct I/O, and how many of 8 writes are buffered.
    let cases = [
        ("written", "", "", false, true, 0),
        ("sparse", "", "", true, true, 0),
        ("fallocated", "", "", true, true, 0),
        ("cached", "direct=0", "", true, false, 8),
        ("odd", "", "bs=1000", false, true, 8),
        ("shifted", "", "offset=100", false, true, 8),
    ];
    let pairs = cases.map(|(name, ours, theirs, ..)| {
        let (server, client) = lab.pair();
        let server = server.set("filename", lab.path("disk").join(name).display());
        let server = server.named(format!("{name}-server")).with(ours);
        let client = client.named(name).with(theirs);
        let client = client.with("number_ios=8 connect_timeout=none");
        [server, client].map(|job| job.with(BLOCKING).with("thread"))
    });
    let local = lab
        .client(lab.port())
        .named("local")
        .with("role=local bs=1000 number_ios=8");
    let local = local.set("filename", lab.path("disk/local").display());
    let run = lab
        .fio(pairs.concat().into_iter().chain([local]))
        .run()
        .succeeded();
    run.assert_said("local", &[BUFFERED]);
    for (name, _, _, holes, direct, buffered) in cases {
        let server = format!("{name}-server");
        for end in [name, &server] {
            let flag = |name| run.report(end).flag(&format!("backing.disk.{name}"));
            let flags = ["holes", "direct", "io_uring"].map(flag);
            assert_eq!(flags, [holes, direct, true], "{end}");
            let notes = [HOLES, CACHED].map(|note| has_said(&run, end, note));
            assert_eq!(notes, [holes, !direct], "{end} in {run}");
            run.assert_said(
                end,
                &[if direct {
                    "; direct I/O"
                } else {
                    "; buffered I/O"
                }],
            );
        }
        let report = run.report(&server);
        assert_eq!(report.counter("buffered_writes"), buffered, "{name}");
        assert_eq!(report.text("backing.disk.file_system"), "ext4");
        assert_eq!(report.text("backing.disk.device"), device.name());
        run.assert_said(&server, &["file_system=ext4"]);
        let notes = [(name, "not whole sectors of 512"), (&server, BUFFERED)];
        let notes = notes.map(|(end, note)| has_said(&run, end, note));
        assert_eq!(notes, [direct && buffered > 0; 2], "{name} in {run}");
    }
}

#[test]
#[ignore = "needs the guest"]
fn the_model_the_write_cache_and_fua_are_the_kernels_in_the_guest() {
    let lab = Lab::new();
    let device = LoopDevice::new(lab.path("image"), MIB, "");
    // No disk of the guest has a model or FUA, so this one's folder in sysfs is a copy that has.
    let folder = fs::canonicalize(format!("/sys/block/{}", device.name())).unwrap();
    lab.shell(&format!(
        "mkdir -p sys/device sys/queue; cp {}/{{dev,ro,size}} sys; cd sys
         echo 'Acme SSD 9  ' > device/model; echo 1 > queue/fua
         echo write through > queue/write_cache",
        folder.display()
    ));
    let job = lab.server(lab.port()).with("size=64k runtime=1ms");
    let job = job.set("filename", device.path().display());
    let jobs = job.variants(&[("server", ""), ("local", "role=local offset=64k")]);
    let run = crate::memory::with_fake(lab.fio(jobs), &folder, &lab.path("sys"));
    let run = run.run().succeeded();
    for job in ["server", "local"] {
        run.assert_said(job, &[r#"model="Acme SSD 9" write_cache=0 fua=1"#]);
    }
    let report = run.report("server");
    assert_eq!(report.text("backing.kind"), "block");
    assert_eq!(report.text("backing.disk.model"), "Acme SSD 9");
    assert!(report.flag("backing.disk.fua") && !report.flag("backing.disk.write_cache"));
    assert!(report.get("backing.disk.file_system").is_null());
}

#[test]
#[ignore = "needs the guest"]
fn neither_tmpfs_nor_a_device_on_it_is_persistent_in_the_guest() {
    let lab = Lab::new();
    let tmpfs = Mount::new(&["-t", "tmpfs", "none"], lab.path("tmpfs"));
    let device = LoopDevice::new(tmpfs.path().join("image"), MIB, "");
    let paths = [
        ("file", &*tmpfs.path().join("file")),
        ("device", device.path()),
    ]
    .map(|(name, path)| (name, path.to_owned()));
    let pairs = paths.map(|(name, path)| {
        let (server, client) = lab.pair();
        let server = Medium::new(path, MIB).under(server.named(format!("{name}-server")));
        [server, client.named(name).with("bs=64k")].map(|job| job.with(BLOCKING).with("thread"))
    });
    let run = lab.fio(pairs.concat()).run().succeeded();
    for end in ["file", "file-server"] {
        run.assert_said(end, &["file on tmpfs (not persistent", "buffered I/O"]);
    }
    for end in ["device", "device-server"] {
        run.assert_said(
            end,
            &["block device (not persistent: it lies on a RAM disk"],
        );
    }
}

/// As under Docker's default profile. The filter holds for one thread and what that starts.
fn start_without_io_uring(fio: Fio) -> Process {
    let filter = SeccompFilter::new(
        [(libc::SYS_io_uring_setup, Vec::new())].into(),
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EPERM as u32),
        env::consts::ARCH.try_into().unwrap(),
    );
    let filter = BpfProgram::try_from(filter.unwrap()).unwrap();
    let start = move || seccompiler::apply_filter(&filter).map(|()| fio.start());
    thread::spawn(start).join().unwrap().unwrap()
}

#[test]
fn where_io_uring_is_forbidden_plain_calls_do_the_work_and_all_say_so_on_shm() {
    let lab = Lab::new();
    let mut medium = Medium::new(lab.path("file"), 320 * KIB);
    let port = lab.ports(2);
    let client = |port, name| {
        lab.client(port)
            .named(name)
            .with(MARKED)
            .with("size=64k iodepth=8")
    };
    let mixed = "rw=randrw bssplit=192/30:4k/70";
    let jobs = [
        medium
            .under(lab.server(port))
            .with("offset=64k size=64k numjobs=2"),
        client(port, "mixed").with(mixed),
        client(port + 1, "log").with(LOG),
        (medium.under(client(port, "local")).with(mixed)).with("role=local offset=192k"),
    ];
    let fio = lab.fio(jobs.map(|job| job.with(BLOCKING)));
    let run = start_without_io_uring(fio).finish().succeeded();
    medium.expect_writes(&run, "mixed", 64 * KIB);
    medium.expect_log(&run, "log", 128 * KIB, sector_of(&run, "server.1"));
    medium.expect_writes(&run, "local", 192 * KIB);
    medium.assert_as_expected();
    for job in ["server.0", "mixed", "local"] {
        run.assert_said(job, &["by plain calls, without io_uring"]);
        run.assert_said(job, &["note", "one I/O at a time", "seccomp"]);
    }
    for job in ["server.0", "mixed"] {
        assert!(!run.report(job).flag("backing.disk.io_uring"));
    }
}
