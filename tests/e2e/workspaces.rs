//! Ordinary files, device DAX and fsdax as the workspace.

use harness::{
    Files, Job, KIB, Lab, MIB, Outcome, POLLING_MODES,
    guest::{self, Mount},
};
use std::{
    env,
    fs::{self, File},
    os::unix::fs::FileExt,
    path::Path,
};

const OLD: u8 = 0xaa;
const NEW: u8 = 0x5c;
const WRITE_NEW: &str =
    "rw=randwrite iodepth=8 verify=pattern verify_pattern=0x5c verify_state_save=0";
const READ_OLD: &str = "rw=read verify=pattern verify_pattern=0xaa verify_state_save=0";

/// The bytes as runs of (value, length in KiB).
fn runs(bytes: &[u8]) -> Vec<(u8, f64)> {
    let runs = bytes.chunk_by(|left, right| left == right);
    runs.map(|run| (run[0], run.len() as f64 / 1024.0))
        .collect()
}

/// Serves the middle of a new file to a reader and a writer.
fn serve_the_middle_of(lab: &Lab, file: &Path, options: &str, files: Files) -> harness::Series {
    fs::write(file, vec![OLD; MIB as usize]).unwrap();
    let (server, client) = lab.pair();
    let server = server
        .with(options)
        .with("offset=256k size=128k")
        .set("filename", file.display());
    let clients = client
        .with(options)
        .without("size")
        .variants(&[("reader", READ_OLD), ("writer", WRITE_NEW)]);
    let prepare = |fio: harness::Fio| fio.recording_flushes().serving(files);
    let series = lab.series_with(prepare, server, clients).succeeded();
    assert_eq!(series.clients.job("reader").read(), 128 * KIB);
    assert_eq!(series.server.job("server").written(), 128 * KIB);
    let server = series.server.report("server");
    if server.get("backing").get("disk").is_some() {
        assert_eq!(server.counter("disk_writes"), 32);
        assert!(server.counter("disk_flushes") + server.counter("synced_writes") >= 32 / 8);
    } else {
        assert_eq!(series.server.flushes().bytes(), 128 * KIB);
    }
    assert_eq!(
        runs(&fs::read(file).unwrap()),
        [(OLD, 256.0), (NEW, 128.0), (OLD, 640.0)]
    );
    series
}

fn backing(run: &Outcome, job: &str) -> (String, bool) {
    let report = run.report(job);
    (
        report.text("backing.kind").into(),
        report.flag("backing.persistent"),
    )
}

#[test]
fn an_ordinary_file_is_read_and_saved_within_the_workspace() {
    let lab = Lab::new();
    let on_tmpfs = lab.shell("stat --file-system --format=%T .").trim() == "tmpfs";
    let expected = if on_tmpfs {
        ("tmpfs".into(), false)
    } else {
        ("file".into(), true)
    };
    lab.in_both_modes(|mode| {
        let series =
            serve_the_middle_of(&lab, &lab.path(&mode.replace('=', "-")), mode, Files::Disks);
        assert_eq!(backing(&series.server, "server"), expected);
        assert_eq!(backing(&series.clients, "writer"), expected);
    });
}

#[test]
fn a_file_under_pmem_is_pmem_force_is_flushed_and_named_not_persistent_on_shm() {
    let lab = Lab::new();
    let series = serve_the_middle_of(&lab, &lab.path("workspace"), "", Files::Mapped);
    assert_eq!(backing(&series.clients, "writer"), ("forced".into(), false));
}

#[test]
fn a_mapped_file_gets_each_range_flushed_and_one_fence_a_batch_on_shm() {
    let lab = Lab::new();
    let file = lab.file("workspace", vec![OLD; MIB as usize]);
    let (server, client) = lab.pair();
    let server = server
        .with("offset=256k size=512k")
        .set("filename", file.display());
    let client = client
        .traced()
        .with("rw=randwrite iodepth=16 iodepth_batch=16 iodepth_batch_complete_min=16");
    let prepare = |fio: harness::Fio| fio.recording_flushes().mapping_files();
    let series = lab.series_with(prepare, server, [client]).succeeded();
    series.assert_flushed_what_was_written();
    assert_eq!(series.server.flushes().fences, 2);
}

#[test]
fn an_ordinary_file_gets_each_write_once_and_one_flush_a_sync_on_shm() {
    let lab = Lab::new();
    let file = lab.file("workspace", vec![OLD; MIB as usize]);
    let (server, client) = lab.pair();
    let server = server
        .with("offset=256k size=512k")
        .set("filename", file.display());
    let client = client.traced().with("rw=randwrite persist=fsync fsync=16");
    let run = lab.fio([server, client]).run().succeeded();
    let counts = ["disk_writes", "synced_writes", "disk_flushes", "bytes"];
    let counts = counts.map(|name| run.report("server").counter(name));
    assert_eq!(counts, [32, 0, 2, 128 * KIB]);
    let mut expected = vec![OLD; MIB as usize];
    for write in run.writes("client") {
        let block = &mut expected[(256 * KIB + write.start) as usize..][..4096];
        block.copy_from_slice(&write.start.to_le_bytes().repeat(512));
    }
    assert!(fs::read(file).unwrap() == expected);
}

#[test]
fn clones_lie_one_after_another_in_a_file_unless_fio_spreads_them_on_shm() {
    let lab = Lab::new();
    for (increment, gap) in [("", 128.0), ("offset_increment=50%", 384.0)] {
        let file = lab.file("workspace", vec![OLD; MIB as usize]);
        let port = lab.ports(2);
        let server = lab
            .server(port)
            .with("offset=64k size=256k")
            .with(increment)
            .set("filename", file.display());
        let pair = [server, lab.client(port).with(WRITE_NEW)];
        lab.fio(pair.map(|job| job.with("numjobs=2 busy_wait_polling=0")))
            .run()
            .succeeded();
        let expected = [
            (OLD, 64.0),
            (NEW, 128.0),
            (OLD, gap),
            (NEW, 128.0),
            (OLD, 704.0 - gap),
        ];
        assert_eq!(runs(&fs::read(file).unwrap()), expected);
    }
}

#[test]
fn what_would_never_reach_an_ordinary_file_is_refused() {
    let lab = Lab::new();
    let file = lab.file("workspace", vec![OLD; MIB as usize]);
    let (server, client) = lab.pair();
    let server = server.set("filename", file.display());
    let clients = client.with(WRITE_NEW).variants(&[
        ("classic", "wire=classic"),
        ("apm", "method=apm"),
        ("never", "persist=never offset=512k"),
    ]);
    let run = lab.series(server.clone(), clients).clients.failed_with(&[]);
    run.assert_said("classic", &["error", "is a disk", "wire=auto"]);
    run.assert_said("apm", &["error", "method=apm"]);
    let classic = lab.fio([server.with("wire=classic")]).run();
    classic.failed_with(&["wire=classic", "has no staging memory"]);
    // A write that nothing flushes does reach it.
    let expected = [(OLD, 512.0), (NEW, 128.0), (OLD, 384.0)];
    assert_eq!(runs(&fs::read(file).unwrap()), expected);
}

#[test]
fn a_file_on_tmpfs_that_is_too_large_for_memory_is_refused_on_shm() {
    let lab = Lab::new();
    let file = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    file.as_file().set_len(8 * MIB * MIB).unwrap();
    let server = lab
        .server(lab.port())
        .without("size")
        .set("filename", file.path().display());
    lab.fio([server]).run().failed_with(&["lower size", "DRAM"]);
}

/// The server cannot save all of `file`. Both ends must give the cause, and the client count only what was saved.
fn saving_fails(lab: &Lab, file: &Path, wrapper: &[&str], options: &str, cause: &str) {
    File::create(file).unwrap().set_len(MIB).unwrap();
    let (server, client) = lab.pair();
    // The rings of `shm` are a file too, which few slots keep below a limit on size.
    let server = server
        .with(options)
        .with("offset=512k size=512k iodepth=8")
        .set("filename", file.display());
    let client = client
        .with(options)
        .with(WRITE_NEW)
        .with("rw=write size=512k bs=16k iodepth=4");
    let server = lab.fio([server]).under(wrapper).start();
    let client = lab.fio([client]).run().failed_with(&[cause]);
    server.finish().failed_with(&[cause]);

    let acknowledged = client.job("client").written();
    let bytes = fs::read(file).unwrap().split_off(512 * KIB as usize);
    let saved = bytes.iter().take_while(|&&byte| byte == NEW).count() as u64;
    assert!(
        0 < acknowledged && acknowledged <= saved && saved < 512 * KIB,
        "{acknowledged} acknowledged, {saved} saved"
    );
}

/// The host has no disk to fill, but a limit on file size fails a write in the same way.
#[test]
fn a_failed_write_to_the_file_ends_the_connection_on_shm() {
    let lab = Lab::new();
    lab.in_both_modes(|mode| {
        saving_fails(
            &lab,
            &lab.path(&mode.replace('=', "-")),
            &["prlimit", "--fsize=786432"],
            mode,
            "File too large",
        );
    });
}

#[test]
#[ignore = "needs the guest"]
fn a_full_disk_ends_the_connection_in_the_guest() {
    let lab = Lab::new();
    let disk = Mount::new(
        &["-t", "tmpfs", "-o", "size=256k", "small"],
        lab.path("disk"),
    );
    for options in [
        "transport=rdma busy_wait_polling=1",
        "transport=rdma busy_wait_polling=0",
        "transport=shm",
    ] {
        saving_fails(
            &lab,
            &disk.path().join("workspace"),
            &[],
            options,
            "No space left on device",
        );
    }
}

/// Reads the start of the device DAX from the host's file behind the NVDIMM, past the guest's memory.
fn device_as_the_host_has_it() -> Vec<u8> {
    let address = |path: &Path| {
        let text = fs::read_to_string(path.join("resource")).unwrap();
        u64::from_str_radix(text.trim().trim_start_matches("0x"), 16).unwrap()
    };
    let device = Path::new("/sys/bus/dax/devices").join(guest::device_dax().file_name().unwrap());
    let start = address(&device) - address(&guest::region());
    // The guest caches the host's files.
    fs::write("/proc/sys/vm/drop_caches", "1").unwrap();
    let mut bytes = vec![0; MIB as usize];
    let nvdimm = File::open(env::var("LAB_NVDIMM").unwrap()).unwrap();
    nvdimm.read_exact_at(&mut bytes, start).unwrap();
    bytes
}

#[test]
#[ignore = "needs the guest"]
fn writes_to_device_dax_are_flushed_and_found_in_the_nvdimms_file_on_rdma() {
    let lab = Lab::alone();
    let device = guest::device_dax();
    let on_device = |server: Job| server.set("filename", device.display());

    let (server, client) = lab.pair();
    let fill = client.with("size=1m bs=256k buffer_pattern=0xaa");
    lab.fio([on_device(server), fill]).run().succeeded();
    for (mode, offset) in POLLING_MODES.into_iter().zip(["256k", "640k"]) {
        let (server, client) = lab.pair();
        let pair = [
            on_device(server).with("size=128k").set("offset", offset),
            client.with(WRITE_NEW),
        ];
        let run = lab
            .fio(pair.map(|job| job.with(mode)))
            .recording_flushes()
            .run()
            .succeeded();
        assert_eq!(run.flushes().bytes(), 128 * KIB);
        assert_eq!(backing(&run, "client"), ("devdax".into(), true));
    }
    let expected = [
        (OLD, 256.0),
        (NEW, 128.0),
        (OLD, 256.0),
        (NEW, 128.0),
        (OLD, 256.0),
    ];
    assert_eq!(runs(&device_as_the_host_has_it()), expected);
}

/// Registering fsdax needs on-demand paging.
#[test]
#[ignore = "needs the guest"]
fn fsdax_serves_shm_and_takes_only_copy_on_a_device_without_paging() {
    let lab = Lab::alone();
    let mount = Mount::fsdax(lab.path("pmem"));
    let file = mount.path().join("workspace");
    let series = serve_the_middle_of(&lab, &file, "transport=shm", Files::Disks);
    assert_eq!(backing(&series.clients, "writer"), ("fsdax".into(), true));

    fs::write(&file, vec![OLD; MIB as usize]).unwrap();
    let (server, client) = lab.pair();
    let clients = client.with(WRITE_NEW).variants(&[
        ("gpspm", ""),
        ("classic", "wire=classic"),
        ("copy", "method=copy offset=256k"),
    ]);
    let series = lab.series(server.set("filename", file.display()), clients);
    (series.server).assert_said(
        "server",
        &["only to clients with method=copy", "on-demand paging"],
    );
    let run = series.clients.failed_with(&[]);
    for name in ["gpspm", "classic"] {
        run.assert_said(
            name,
            &["error", "on-demand paging", "method=copy", "device DAX"],
        );
    }
    assert_eq!(backing(&run, "copy"), ("fsdax".into(), true));
    let expected = [(OLD, 256.0), (NEW, 128.0), (OLD, 640.0)];
    assert_eq!(runs(&fs::read(file).unwrap()), expected);
}

#[test]
#[ignore = "needs the guest"]
fn fsdax_is_served_over_rdma_by_a_device_with_paging() {
    let lab = Lab::alone();
    let mount = Mount::fsdax(lab.path("pmem"));
    let series = serve_the_middle_of(&lab, &mount.path().join("workspace"), "", Files::Disks);
    assert_eq!(backing(&series.clients, "writer"), ("fsdax".into(), true));
    assert_eq!(
        series.clients.report("writer").text("link.transport"),
        "rdma"
    );
}

#[test]
#[ignore = "needs the guest"]
fn fsdax_on_soft_roce_with_paging_takes_only_whole_pages() {
    let lab = Lab::alone();
    let mount = Mount::fsdax(lab.path("pmem"));
    let file = mount.path().join("workspace");
    fs::write(&file, vec![OLD; MIB as usize]).unwrap();
    let (server, client) = lab.pair();
    let server = (server.with("busy_wait_polling=0")).set("filename", file.display());
    let clients = client.clone().with(WRITE_NEW).variants(&[
        ("small", "bs=512"),
        ("odd", "bs=6k"),
        ("shifted", "offset=512"),
        ("classic", "wire=classic"),
        ("reader", "bs=512 rw=read"),
        ("whole", "bs=16k offset=256k"),
    ]);
    let series = lab.series(server.clone(), clients);
    let fault = "misplaces any packet that is not a whole page";
    assert!(
        series
            .server
            .stderr
            .contains("turned a client away: a classic client"),
        "{}",
        series.server
    );
    let run = series.clients.failed_with(&[]);
    for name in ["small", "odd", "shifted", "classic", "reader"] {
        run.assert_said(name, &["cannot work", fault]);
    }

    let other = mount.path().join("other");
    fs::copy(&file, &other).unwrap();
    let listening = lab.fio([server.clone()]).listening();
    lab.shell("ip link set d0 mtu 1500");
    let client = lab.fio([client]).run();
    let server = (server.with("runtime=1ms"))
        .set("filename", other.display())
        .set("port", lab.port());
    let server = lab.fio([server]).run();
    lab.shell("ip link set d0 mtu 9000");
    drop(listening);
    let remedy = "an MTU of 4200 or more";
    client.failed_with(&[fault, remedy]);
    server.assert_said(
        "server",
        &["only to clients with method=copy", fault, remedy],
    );
    server.assert_said("server", &["listening", " method=copy "]);
    let expected = [(OLD, 256.0), (NEW, 128.0), (OLD, 640.0)];
    assert_eq!(runs(&fs::read(file).unwrap()), expected);
}
