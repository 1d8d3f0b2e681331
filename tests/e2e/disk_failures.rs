//! Disks that may not be written, clients that cannot use one, and disks that fill, fail or go.

use crate::{disks::resident, logs::tail_in, media::*};
use harness::{
    ENDLESS, Fio, Job, KIB, Lab, LoopDevice, MIB, Outcome,
    guest::{self, Mount},
    wait_until,
};
use std::{fs, path::Path};

fn server_on(lab: &Lab, path: &Path) -> Job {
    let server = lab.server(lab.port()).without("size");
    server.set("filename", path.display()).with(BLOCKING)
}

#[test]
#[ignore = "needs the guest"]
fn a_device_that_is_in_use_or_read_only_is_refused_untouched_in_the_guest() {
    let lab = Lab::alone();
    let device = |name, options| LoopDevice::new(lab.path(name), 4 * MIB, options);
    let devices = [
        ("mounted", ""),
        ("partitioned", "--partscan"),
        ("swap", ""),
        ("held", ""),
        ("read-only", "--read-only"),
    ]
    .map(|(name, options)| (name, device(name, options)));
    let [mounted, whole, swap, held, _] =
        devices.each_ref().map(|it| it.1.path().to_str().unwrap());
    let part = format!("{whole}p1");
    lab.shell(&format!(
        "addpart {whole} 1 2048 4096; mkswap -q {swap}; swapon {swap}
         for it in {mounted} {part}; do mkfs.ext4 -qF -O^has_journal $it; done"
    ));
    let _mounts = [(mounted, "one"), (&part, "other")]
        .map(|(device, folder)| Mount::new(&["-o", "ro", device], lab.path(folder)));
    let flags = rustix::fs::OFlags::EXCL;
    let _holder = rustix::fs::open(held, flags, rustix::fs::Mode::empty()).unwrap();
    let images = || {
        devices
            .each_ref()
            .map(|it| fs::read(lab.path(it.0)).unwrap())
    };
    let before = images();
    let jobs = devices.iter().flat_map(|(name, device)| {
        let server = server_on(&lab, device.path()).named(name);
        let local = server.clone().named(format!("{name}-local"));
        // Otherwise fio itself would refuse it, and not start any job.
        [
            server,
            local.with("role=local rw=write allow_mounted_write=1"),
        ]
        .map(|job| job.with("runtime=1ms thread"))
    });
    let run = lab.fio(jobs).run();
    lab.shell(&format!("swapoff {swap}"));
    let run = run.failed_with(&[]);
    let causes = [
        format!("is mounted at {}", lab.path("one").display()),
        format!("p1 is mounted at {}", lab.path("other").display()),
        "is swap space".into(),
        "held by a program".into(),
        "the device is read-only".into(),
    ];
    for ((name, device), cause) in devices.iter().zip(&causes) {
        for job in [name.to_string(), format!("{name}-local")] {
            run.assert_said(&job, &["error", device.name(), cause]);
        }
    }
    assert!(!run.stderr.contains("listening on"), "{run}");
    assert!(images() == before);
}

#[test]
#[ignore = "needs the guest"]
fn our_servers_share_a_device_but_no_byte_and_keep_it_from_being_mounted_in_the_guest() {
    let lab = Lab::new();
    let device = LoopDevice::new(lab.path("image"), 8 * MIB, "");
    let path = device.path().display();
    lab.shell(&format!(
        "mkfs.ext4 -qF -O^has_journal {path} 2m; mkdir folder"
    ));
    let at = |offset| {
        server_on(&lab, device.path())
            .with("size=1m thread")
            .set("offset", offset)
    };
    let [first, second] = ["4m", "5m"].map(|offset| lab.fio([at(offset)]).listening());
    let overlapping = lab.fio([at("5632k")]).run();
    overlapping.failed_with(&["another server is using some of"]);
    let is_mountable = || {
        let script = format!("if mount {path} folder; then umount folder; echo yes; fi");
        !lab.shell(&script).is_empty()
    };
    assert!(!is_mountable());
    first.interrupt();
    second.interrupt();
    assert!(is_mountable());
}

#[test]
fn what_cannot_take_the_staged_path_is_refused_and_writes_nothing() {
    let lab = Lab::new();
    let medium = Medium::new(lab.path("file"), MIB);
    let (server, client) = lab.pair();
    let (server, client) = (medium.under(server).with(BLOCKING), client.with("thread"));
    let mut cases = vec![
        ("classic", "wire=classic"),
        ("reader", "wire=classic rw=read"),
    ];
    cases.extend(guest::inside().then_some(("apm", "method=apm")));
    let series = lab.series_with(|fio| fio, server.clone(), client.variants(&cases));
    let run = series.clients.failed_with(&[]);
    for (name, _) in &cases {
        run.assert_said(name, &["error", "workspace is a disk", "method=gpspm"]);
    }
    let report = series.server.report("server");
    let counts = ["clients", "refused_clients"].map(|it| report.counter(it));
    assert_eq!(counts, [0, cases.len() as u64], "{}", series.server);

    let mut servers = vec![
        ("wire", "wire=classic", "has no staging memory"),
        (
            "declared",
            "direct_write_to_pmem=1",
            "the workspace is a disk",
        ),
    ];
    let named = (
        "named",
        "ioengine=librpma_gpspm_server",
        "has no staging memory",
    );
    servers.extend(guest::inside().then_some(named));
    for (name, options, cause) in servers {
        let run = lab.fio([server.clone().named(name).with(options)]);
        let run = run.env("LD_LIBRARY_PATH", harness::release_folder()).run();
        run.failed_with(&[]).assert_said(name, &["error", cause]);
    }
    medium.assert_as_expected();
}

#[test]
#[ignore = "needs a guest with FLUSH"]
fn the_flush_operation_is_refused_by_a_disk() {
    let lab = Lab::new();
    let medium = Medium::new(lab.path("file"), MIB);
    let (server, client) = lab.pair();
    let client = client.with("method=flush rdma_api=verbs");
    let series = lab.series_with(|fio| fio, medium.under(server), [client]);
    series
        .clients
        .failed_with(&["workspace is a disk", "method=gpspm"]);
    medium.assert_as_expected();
}

/// One client keeps a log in the first MiB of `path`. After `harm`, another does `work` in the
/// second, and must fail with `cause` at both ends, while the first goes on.
#[track_caller]
fn fail_the_second_slice(
    lab: &Lab,
    path: &Path,
    prepare: impl FnOnce(Fio) -> Fio,
    harm: &str,
    work: &str,
    cause: &[&str],
) {
    let medium = Medium::new(path, MIB);
    let (server, client) = lab.pair();
    // A failed sync would rightly end the log too, if that had a write in a cache just then.
    let server = medium
        .under(server)
        .with("size=2m connections=2 disk_flush=batch");
    let mut server = prepare(lab.fio([server.with(BLOCKING)])).listening();
    let client = client.without("size").with(BLOCKING);
    let log = client
        .clone()
        .with("append_log=1 rate_iops=100")
        .with(ENDLESS);
    let log = lab.fio([log]).start();
    let tail = || tail_in(&medium.read(MIB - 4 * KIB, 4096));
    let wait_beyond = |old| {
        wait_until("the log", || {
            (old + 1..1 << 40).contains(&tail()).then_some(())
        })
    };
    wait_beyond(0);
    lab.shell(harm);
    let run = lab.fio([client.with(work)]).run().failed_with(&[]);
    run.assert_said("client", cause);
    assert!(run.job("client").written() + run.job("client").read() < MIB);
    server.wait_for(cause[0]);
    wait_beyond(tail() + 8 * KIB);
    let (log, server) = (log.interrupt(), server.finish().failed_with(&[]));
    server.assert_said("server", &[&["error: slice 1"], cause].concat());
    assert_eq!(log.job("client").count("error"), 0, "{log}");
    assert_eq!(log.job("client").written(), tail());
    assert_eq!(server.report("server").counter("failed_clients"), 1);
}

#[test]
fn a_file_that_may_not_grow_or_has_shrunk_ends_only_the_client_that_meets_it_on_shm() {
    let lab = Lab::new();
    lab.shell("truncate -s 2m limited shrunk");
    let limit = |fio: Fio| fio.under(["prlimit", "--fsize=1572864"]);
    let cause = ["cannot save", "File too large", "ulimit -f"];
    fail_the_second_slice(&lab, &lab.path("limited"), limit, "", "bs=64k", &cause);
    let (harm, cause) = ("truncate -s 1500000 shrunk", ["cannot read", "has shrunk"]);
    fail_the_second_slice(
        &lab,
        &lab.path("shrunk"),
        |fio| fio,
        harm,
        "rw=read bs=64k",
        &cause,
    );
}

#[test]
#[ignore = "needs the guest"]
fn a_full_file_system_ends_only_the_client_that_needs_room_on_rdma() {
    let lab = Lab::new();
    let device = LoopDevice::new(lab.path("image"), 4 * MIB, "");
    let mount = device.ext4(&lab, "disk");
    lab.shell("truncate -s 2m disk/file");
    let harm = "! cat /dev/zero > disk/ballast; sync -f disk";
    let (path, cause) = (
        mount.path().join("file"),
        ["cannot save", "No space left", "free some space"],
    );
    fail_the_second_slice(&lab, &path, |fio| fio, harm, "bs=64k iodepth=4", &cause);
}

#[test]
#[ignore = "needs the guest"]
fn a_device_that_fails_or_shrinks_ends_only_the_client_that_meets_it_on_rdma() {
    let lab = Lab::new();
    let small = Mount::new(
        &["-t", "tmpfs", "-o", "size=1200k", "none"],
        lab.path("small"),
    );
    let failing = LoopDevice::new(small.path().join("image"), 2 * MIB, "");
    let cause = [
        "cannot save",
        "nothing unsaved was acknowledged",
        "check the disk",
    ];
    fail_the_second_slice(
        &lab,
        failing.path(),
        |fio| fio,
        "",
        "bs=64k iodepth=4",
        &cause,
    );
    let shrunk = LoopDevice::new(lab.path("image"), 2 * MIB, "");
    let harm = format!(
        "truncate -s 1m image; losetup --set-capacity {}",
        shrunk.path().display()
    );
    fail_the_second_slice(&lab, shrunk.path(), |fio| fio, &harm, "bs=64k", &cause);
}

#[test]
#[ignore = "needs the guest"]
fn a_disk_that_is_unplugged_ends_its_client_and_a_local_job_with_the_cause_on_rdma() {
    let lab = Lab::alone();
    guest::require();
    let medium = Medium::new("/dev/vda", MIB);
    let (server, client) = lab.pair();
    let client = client
        .with(MARKED)
        .with(ENDLESS)
        .with("size=64k iodepth=8 do_verify=0");
    let local = medium
        .under(client.clone().named("local"))
        .with("role=local offset=64k");
    let jobs = [medium.under(server).with("size=64k"), client, local];
    let fio = lab.fio(jobs.map(|job| job.with(BLOCKING))).start();
    let is_written = |origin| medium.read(origin + 60 * KIB, 4096) == marked(60 * KIB, 4096);
    wait_until("both to write", || {
        (is_written(0) && is_written(64 * KIB)).then_some(())
    });
    let device = fs::canonicalize("/sys/block/vda/device").unwrap();
    let name = device.file_name().unwrap().as_encoded_bytes();
    let driver = Path::new("/sys/bus/virtio/drivers/virtio_blk");
    fs::write(driver.join("unbind"), name).unwrap();
    let run = fio.finish();
    // The name is free again only once the kernel has let go of the old disk.
    wait_until("the disk to be back", || {
        fs::write(driver.join("bind"), name).unwrap();
        let is_back = medium.path.exists();
        is_back
            .then_some(())
            .or_else(|| fs::write(driver.join("unbind"), name).ok().and(None))
    });
    let run = run.failed_with(&[]);
    for job in ["server", "client", "local"] {
        run.assert_said(job, &["error", "cannot save", "/dev/vda", "check the disk"]);
    }
}

#[test]
fn a_local_job_on_a_failing_disk_ends_with_the_cause_and_counts_only_what_is_saved_on_shm() {
    let lab = Lab::new();
    let medium = Medium::new(lab.path("file"), MIB);
    let local = medium
        .under(lab.client(lab.port()))
        .with("role=local size=1m");
    for depth in [
        "iodepth=1",
        "iodepth=16",
        "iodepth=16 iodepth_batch=4 continue_on_error=all",
    ] {
        let fio = lab.fio([local.clone().with(depth)]);
        let run: Outcome = fio.under(["prlimit", "--fsize=262144"]).run();
        run.assert_said("client", &["error", "cannot save", "ulimit -f"]);
        assert!(
            (1..=256 * KIB).contains(&run.job("client").written()),
            "{run}"
        );
    }
}

#[test]
fn staging_memory_is_taken_when_a_client_comes_and_given_back_when_it_leaves() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let server = Medium::new(lab.path("file"), 2 * MIB).under(server);
    let server = server.with("size=2m keep_serving=1 connections=2 thread");
    let server = lab.fio([server.with(BLOCKING)]).listening();
    let (pid, client) = (server.pids()[0], client.with(BLOCKING).with(ENDLESS));
    let idle = resident(pid);
    for is_killed in [false, true] {
        let client = client
            .clone()
            .with("size=1m bs=1m iodepth=16 rate_iops=2 thread");
        let mut client = lab.fio([client]).start();
        client.wait_for("staged through 16777216 bytes");
        assert!(resident(pid) >= idle + 15 * MIB);
        match is_killed {
            true => drop(client),
            false => drop(client.interrupt()),
        }
        wait_until("the memory to go", || {
            (resident(pid) < idle + 4 * MIB).then_some(())
        });
    }
}

#[test]
#[ignore = "needs the guest"]
fn staging_memory_beyond_the_locked_memory_limit_is_named_and_a_smaller_client_runs_on_rdma() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let server = Medium::new(lab.path("file"), MIB)
        .under(server)
        .with(BLOCKING);
    let limited = "setpriv --bounding-set=-ipc_lock prlimit --memlock=4194304";
    let clients = client.with(BLOCKING).variants(&[
        ("greedy", "size=1m bs=1m iodepth=8 connect_timeout=2"),
        ("modest", "iodepth=8"),
    ]);
    let mut server = lab
        .fio([server.with("keep_serving=1")])
        .under(limited.split(' '))
        .listening();
    let run = lab
        .fio(clients.into_iter().map(|job| job.with("stonewall")))
        .run();
    server.wait_for("staging memory");
    let (run, server) = (run.failed_with(&[]), server.interrupt());
    server.assert_said("server", &["staging memory (staging_size)", "ulimit -l"]);
    run.assert_said("greedy", &["error", "server"]);
    assert_eq!(run.job("modest").written(), 128 * KIB, "{run}");
}
