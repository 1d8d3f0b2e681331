//! What the memory is: both ends say the same of it, and refuse what cannot be served.

use harness::{
    Fio, Job, KIB, Lab, MIB, Outcome,
    guest::{self, Mount},
    wait_until,
};
use std::{fs, path::Path};

/// Runs fio in a mount namespace where `fake` lies over the kernel's `path`.
pub fn with_fake(fio: Fio, path: &Path, fake: &Path) -> Fio {
    let (fake, path) = (fake.display(), path.display());
    let script = format!("mount --bind {fake} {path} && exec \"$@\"");
    fio.under(["unshare", "--mount", "sh", "-c", &script, "-"])
}

#[track_caller]
fn assert_verdict(run: &Outcome, job: &str, persistent: bool, caveat: &str) {
    let verdict = match persistent {
        true => "(persistent, but ",
        false => "(not persistent: ",
    };
    run.assert_said(job, &["backing=", verdict, caveat]);
    let report = run.report(job);
    assert_eq!(report.flag("backing.persistent"), persistent, "{job}");
    assert!(report.text("backing.caveat").contains(caveat), "{job}");
}

#[track_caller]
fn assert_skipped_flushes(run: &Outcome) {
    for job in ["server", "client"] {
        run.assert_said(job, &["DRAM (not persistent)", "flushes are skipped"]);
        assert!(run.report(job).flag("backing.flushes_skipped"));
    }
}

#[test]
fn both_ends_say_that_the_server_skips_flushes_even_on_the_classic_wire_on_shm() {
    let lab = Lab::new();
    let run = |no_flush| {
        let (server, client) = lab.pair();
        let fio = lab.fio([server, client.with("wire=classic")]);
        fio.env("PMEM_NO_FLUSH", no_flush).run().succeeded()
    };
    assert_skipped_flushes(&run("1"));
    let flushed = run("0");
    assert!(!flushed.stderr.contains("skipped"), "{flushed}");
    assert!(!flushed.report("server").flag("backing.flushes_skipped"));
}

#[test]
#[ignore = "needs the guest"]
fn eadr_skips_the_flushes_of_dram_in_the_guest() {
    let lab = Lab::new();
    guest::require();
    lab.shell("mkdir nd r; ln -s $PWD/r nd/region0; echo cpu_cache > r/persistence_domain");
    let (server, client) = lab.pair();
    let devices = Path::new("/sys/bus/nd/devices");
    let run = with_fake(lab.fio([server, client]), devices, &lab.path("nd")).run();
    assert_skipped_flushes(&run.succeeded());
}

#[test]
#[ignore = "needs the guest"]
fn soft_reserved_memory_is_served_at_any_offset_and_is_not_persistent_in_the_guest() {
    let lab = Lab::alone();
    let device = guest::soft_reserved_dax("device_dax");
    // The window starts and ends inside a page, and crosses one of the device's 2 MiB.
    let (start, length) = (4 * MIB - 1000, 128 * KIB + 1);
    let pair = |name: &str, transport: &str, (offset, size): (u64, u64), work: &str| {
        let (server, client) = lab.pair();
        let server = server
            .set("filename", device.display())
            .set("offset", offset);
        let server = server.named(format!("{name}-server")).set("size", size);
        [server.with("stonewall"), client.named(name).with(work)]
            .map(|job| job.set("transport", transport).with("busy_wait_polling=0"))
    };
    let pattern = |byte| format!("verify=pattern verify_pattern={byte} verify_state_save=0");
    let read = |byte| format!("rw=read {}", pattern(byte));
    let (around, window) = ((start - 128 * KIB, 384 * KIB), (start, length));
    let jobs = [
        pair("fill", "shm", around, "size=384k buffer_pattern=0xaa"),
        pair("rdma", "rdma", window, "buffer_pattern=0x5c"),
        pair("shm", "shm", window, &read("0x5c")),
        pair(
            "inside",
            "rdma",
            around,
            &format!("offset=128k {}", read("0x5c")),
        ),
        pair("ahead", "shm", around, &read("0xaa")),
        pair(
            "behind",
            "rdma",
            (start + 128 * KIB, 128 * KIB),
            &read("0xaa"),
        ),
    ];
    let run = lab.fio(jobs.concat()).run().succeeded();
    for job in ["rdma", "rdma-server", "shm", "shm-server"] {
        assert_verdict(&run, job, false, "soft-reserved");
        assert_eq!(run.report(job).text("backing.medium"), "soft_reserved");
        assert_eq!(run.report(job).count("backing.bytes"), length);
    }
    for job in ["shm", "inside", "ahead", "behind"] {
        assert_eq!(run.job(job).read(), 128 * KIB);
    }
}

#[test]
#[ignore = "needs the guest"]
fn a_device_that_is_system_ram_says_how_to_get_it_back_in_the_guest() {
    let lab = Lab::alone();
    let device = guest::soft_reserved_dax("kmem");
    let server = lab.server(lab.port()).set("filename", device.display());
    let run = lab.fio([server]).run();
    guest::soft_reserved_dax("device_dax");
    run.failed_with(&[
        "in use as system RAM",
        "daxctl reconfigure-device --mode=devdax",
    ]);
}

#[test]
#[ignore = "needs the guest"]
fn both_ends_give_one_verdict_on_the_nvdimm_on_rdma() {
    let lab = Lab::alone();
    let device = guest::device_dax();
    let (server, client) = lab.pair();
    let server = server
        .set("filename", device.display())
        .with("direct_write_to_pmem=1");
    let clients = client.variants(&[
        ("gpspm", ""),
        ("classic", "wire=classic"),
        ("apm", "method=apm"),
        ("classic-apm", "method=apm wire=classic"),
        ("never", "persist=never"),
        ("never-apm", "persist=never method=apm"),
    ]);
    let series = lab.series(server.clone(), clients).succeeded();
    let unnamed = "the firmware names no persistence domain";
    assert_verdict(&series.server, "server", true, unnamed);
    series
        .server
        .assert_said("server", &["listening", "APM is not persistent"]);
    assert!(
        !series
            .server
            .report("server")
            .flag("backing.apm_persistent")
    );
    for job in ["gpspm", "classic"] {
        assert_verdict(&series.clients, job, true, unnamed);
    }
    for job in ["apm", "classic-apm"] {
        assert_verdict(&series.clients, job, false, "software device");
    }
    for job in ["never", "never-apm"] {
        assert_verdict(&series.clients, job, false, "persist=never flushes nothing");
    }

    let (devtype, fake) = (
        guest::region().join("devtype"),
        lab.file("devtype", "nd_volatile\n"),
    );
    let run = with_fake(lab.fio([server, client]), &devtype, &fake)
        .run()
        .succeeded();
    for job in ["server", "client"] {
        assert_verdict(&run, job, false, "volatile");
    }
}

#[test]
#[ignore = "needs the guest"]
fn a_forced_file_must_be_on_tmpfs_from_linux_6_5_on_rdma() {
    let lab = Lab::new();
    guest::require();
    lab.shell("mkfs.ext4 -qF -O^has_journal image 4m");
    let image = lab.path("image");
    let disk = Mount::new(&["-o", "loop", image.to_str().unwrap()], lab.path("disk"));
    let servers = [
        ("disk", disk.path().join("file")),
        ("tmpfs", lab.path("file")),
    ]
    .map(|(name, file)| {
        fs::write(&file, vec![0; MIB as usize]).unwrap();
        let server = lab.server(lab.port()).named(name).with("runtime=1ms");
        server.set("filename", file.display())
    });
    let fio = lab.fio(servers).mapping_files();
    let (release, fake) = (
        Path::new("/proc/sys/kernel/osrelease"),
        lab.file("release", "6.5.0-1\n"),
    );
    let run = with_fake(fio, release, &fake).run().failed_with(&[]);
    run.assert_said(
        "disk",
        &["error", "PMEM_IS_PMEM_FORCE=1", "put the file on tmpfs"],
    );
    run.assert_said("tmpfs", &["listening"]);
}

#[test]
#[ignore = "needs the guest"]
fn dram_that_does_not_fit_in_total_is_refused_in_the_guest() {
    let lab = Lab::alone();
    guest::require();
    lab.shell(
        "cd /sys/fs; mount -t cgroup2 none cgroup; echo +memory > cgroup/cgroup.subtree_control
         mkdir cgroup/small; echo 200M > cgroup/small/memory.max",
    );
    let in_cgroup = |first: &str, options: &str| {
        let script = format!("echo 0 > /sys/fs/cgroup/small/cgroup.procs; {first}; exec \"$@\"");
        let server = lab
            .server(lab.ports(6))
            .with("transport=shm runtime=1ms")
            .with(options);
        lab.fio([server]).under(["sh", "-ec", &script, "-"]).run()
    };
    let run = in_cgroup("true", "size=64m numjobs=6");
    let run = run.failed_with(&["does not fit", "bytes are available"]);
    let total = format!("need {} bytes or more of DRAM in total", 6 * 64 * MIB);
    assert_eq!(run.stderr.matches(&total).count(), 6, "{run}");
    assert!(!run.stderr.contains("listening on"), "{run}");
    in_cgroup("true", "size=32m numjobs=3").succeeded();
    in_cgroup("fallocate -l 130M ballast", "size=80m").failed_with(&[
        "does not fit",
        "83886080 bytes",
        "bytes are available",
    ]);
    lab.shell("grep -x 'oom_kill 0' /sys/fs/cgroup/small/memory.events");
}

#[test]
#[ignore = "needs the guest"]
fn a_file_on_a_loop_device_is_as_persistent_as_that_devices_file_in_the_guest() {
    let lab = Lab::alone();
    let pmem = Mount::fsdax(lab.path("pmem"));
    let on_loop = |name: &str, folder: &Path, size: &str| {
        let image = folder.join(format!("{name} image"));
        let image = image.to_str().unwrap();
        lab.shell(&format!("mkfs.ext4 -qF -O^has_journal '{image}' {size}"));
        Mount::new(&["-o", "loop", image], lab.path(name))
    };
    let ram = on_loop("ram", &lab.path(""), "12m");
    let nested = on_loop("nested", ram.path(), "4m");
    let kept = on_loop("kept", pmem.path(), "4m");
    let deleted = on_loop("deleted", pmem.path(), "4m");
    fs::remove_file(pmem.path().join("deleted image")).unwrap();
    let pairs = [&ram, &nested, &kept, &deleted].map(|mount| {
        let name = mount.path().file_name().unwrap().to_str().unwrap();
        let file = mount.path().join("workspace");
        fs::write(&file, vec![0; MIB as usize]).unwrap();
        let (server, client) = lab.pair();
        let server = server.named(format!("{name}-server"));
        [server.set("filename", file.display()), client.named(name)]
            .map(|job| job.with("busy_wait_polling=0 bs=64k"))
    });
    let run = lab.fio(pairs.concat()).run().succeeded();
    for job in ["ram", "ram-server", "nested", "nested-server"] {
        assert_verdict(&run, job, false, "RAM disk");
    }
    for job in ["deleted", "deleted-server"] {
        assert_verdict(&run, job, false, "whose file is deleted");
    }
    run.assert_said("kept", &["ordinary file (persistent)"]);
    // A loop device lets go of its file a little later, and the next test may need the NVDIMM.
    drop([deleted, kept, nested, ram]);
    let is_free = || !lab.shell("losetup --list").contains(" image");
    wait_until("free loop devices", || is_free().then_some(()));
}

#[test]
#[ignore = "needs the guest"]
fn a_file_on_hugetlbfs_is_served_as_dram_in_huge_pages_in_the_guest() {
    let lab = Lab::alone();
    let pool = Mount::new(&["-t", "hugetlbfs", "none"], lab.path("huge"));
    lab.shell(
        "echo 2 > /proc/sys/vm/nr_hugepages; truncate -s 4m huge/file; truncate -s 64m huge/large",
    );
    let on = |job: Job, name| job.set("filename", pool.path().join(name).display());
    let write = |byte: u8| format!("verify=pattern verify_pattern={byte:#x} verify_state_save=0");
    // The second workspace crosses from one huge page into the next.
    let pairs = [("rdma", 0, 0x11), ("shm", 2 * MIB - 64 * KIB, 0x22)];
    let jobs = pairs.map(|(transport, offset, byte)| {
        let (server, client) = lab.pair();
        let server = on(server, "file").set("offset", offset);
        let client = client.named(transport).with(write(byte));
        [server.named(format!("{transport}-server")), client]
            .map(|job| job.set("transport", transport).with("busy_wait_polling=0"))
    });
    let local = on(lab.client(lab.port()).named("local"), "file");
    let local = local.with("role=local offset=3m").with(write(0x33));
    let run = lab.fio(jobs.concat().into_iter().chain([local])).run();
    let large = on(lab.server(lab.port()).without("size"), "large");
    let refused = lab.fio([large]).run();
    let bytes = fs::read(pool.path().join("file")).unwrap();
    lab.shell("rm huge/*; echo 0 > /proc/sys/vm/nr_hugepages");

    let run = run.succeeded();
    for job in ["rdma", "shm", "local"] {
        run.assert_said(job, &["backing=DRAM (not persistent)"]);
    }
    for job in ["rdma-server", "shm-server"] {
        assert!(run.report(job).flag("backing.huge_pages"), "{job}");
    }
    for (offset, byte) in [(0, 0x11), (2 * MIB - 64 * KIB, 0x22), (3 * MIB, 0x33)] {
        let written = bytes[offset as usize..]
            .iter()
            .take_while(|&&it| it == byte);
        assert_eq!(written.count() as u64, 128 * KIB, "{byte:#x}");
    }
    refused.failed_with(&["too few huge pages", "vm.nr_hugepages"]);
}

#[test]
#[ignore = "needs the guest"]
fn the_record_says_whether_the_workspace_has_got_huge_pages_in_the_guest() {
    let lab = Lab::alone();
    let device = format!("filename={}", guest::device_dax().display());
    let cases = [
        ("private", "size=4m", true),
        ("shared", "size=4m transport=shm", true),
        ("small", "size=1m", false),
        // The guest's is aligned to 4 KiB.
        ("device", &format!("size=4m {device}"), false),
    ];
    for are_allowed in [true, false] {
        let servers = cases.map(|(name, options, _)| {
            let server = lab.server(lab.port()).named(name);
            server.with(options).with("runtime=1ms")
        });
        // A child inherits this.
        rustix::thread::disable_transparent_huge_pages(!are_allowed).unwrap();
        let fio = lab.fio(servers).start();
        rustix::thread::disable_transparent_huge_pages(false).unwrap();
        let run = fio.finish().succeeded();
        for (name, _, can_have_them) in cases {
            let found = run.report(name).flag("backing.huge_pages");
            assert_eq!(found, can_have_them && are_allowed, "{name}");
        }
    }
}
