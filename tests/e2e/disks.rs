//! Every kind of job on a block device or a file, judged by the bytes that end up there.

use crate::media::*;
use harness::{ENDLESS, Job, KIB, Lab, LoopDevice, MIB, guest, wait_until};
use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::Path,
    thread,
};

#[test]
fn a_round_of_work_leaves_just_its_bytes_in_a_file_on_shm() {
    let lab = Lab::new();
    let cases = [
        ("aligned", 64 * KIB, [BLOCKING, BLOCKING]),
        ("skewed", 12345, ["disk_flush=each", BLOCKING]),
        ("copied", 512, [BLOCKING, "method=copy"]),
        (
            "buffered",
            12345,
            ["direct=0 busy_wait_polling=0", BLOCKING],
        ),
    ];
    thread::scope(|scope| {
        for (name, origin, options) in cases {
            let lab = &lab;
            scope.spawn(move || check_round(lab, &lab.path(name), origin, options));
        }
    });
}

#[test]
#[ignore = "needs the guest"]
fn a_round_of_work_leaves_just_its_bytes_on_a_disk_with_a_write_cache_on_rdma() {
    let lab = Lab::alone();
    guest::require();
    let ends = ["", "thread busy_wait_polling=0"];
    let series = check_round(&lab, Path::new("/dev/vda"), 64 * KIB, ends);
    let facts = "direct I/O through io_uring, disk=vda write_cache=1 fua=0 sector_size=512";
    let verdict = "backing=block device (persistent)";
    series.server.assert_said("server", &[verdict, facts]);
    series.clients.assert_said("deep", &[verdict, "direct I/O"]);
    let never = ["block device (not persistent: persist=never"];
    series.clients.assert_said("never", &never);
}

#[test]
#[ignore = "needs the guest"]
fn a_round_of_work_leaves_just_its_bytes_in_large_sectors_through_librpma_on_rdma() {
    let lab = Lab::new();
    let device = LoopDevice::new(lab.path("image"), 2 * MIB, "--sector-size=4096");
    let api = if guest::librpma_works() {
        "librpma"
    } else {
        "verbs"
    };
    let end = format!("thread {BLOCKING} rdma_api={api}");
    let series = check_round(&lab, device.path(), 12345, [&end, &end]);
    assert_eq!(sector_of(&series.server, "server"), Some(4096));
    assert_eq!(series.server.report("server").text("link.api"), api);
}

/// CI runs this in each guest of `tests/lab/guests`.
#[test]
#[ignore = "needs the guest"]
fn clones_a_replica_in_memory_and_a_log_share_a_block_device_in_every_guest() {
    let lab = Lab::new();
    let device = LoopDevice::new(lab.path("image"), MIB, "");
    let (mut medium, port) = (Medium::new(device.path(), 320 * KIB), lab.ports(4));
    let servers = medium.under(lab.server(port)).set("size", LOG_SLICE);
    let client = |index, name| lab.client(port + index).named(name).with(MARKED);
    let jobs = [
        servers.with("offset=64k numjobs=3 staging_size=32k"),
        lab.server(port + 3).named("memory"),
        client(0, "mixed")
            .with("size=64k rw=randrw bssplit=192/30:4k/70 iodepth=8 method=copy")
            .set("replicas", format!("{}:{}", guest::ADDRESS, port + 3)),
        client(1, "pieces").with("size=64k bs=60001 persist=fsync"),
        client(2, "log").with(LOG).with("iodepth=8"),
    ];
    let run = lab.fio(jobs.map(|job| job.with(BLOCKING).with("thread")));
    let run = run.run().succeeded();
    for (name, origin) in [("mixed", 64 * KIB), ("pieces", 128 * KIB)] {
        assert!(run.job(name).read() >= run.job(name).written());
        medium.expect_writes(&run, name, origin);
    }
    medium.expect_log(&run, "log", 192 * KIB, Some(512));
    medium.assert_as_expected();
    assert_eq!(run.job("memory").written(), run.job("mixed").written());
    run.assert_said("server.0", &["direct I/O through io_uring"]);
}

#[test]
fn a_log_and_its_replicas_hold_every_record_and_the_tail_on_shm() {
    let lab = Lab::new();
    let port = lab.ports(3);
    let places = [(8192, "disk_flush=each"), (776, ""), (4096, "direct=0")];
    let mut media = [0, 1, 2].map(|name| Medium::new(lab.path(&name.to_string()), 128 * KIB));
    let servers = (0..).zip(places).map(|(index, (origin, options))| {
        let server = lab.server(port + index).named(index).set("offset", origin);
        (media[usize::from(index)]
            .under(server)
            .set("size", LOG_SLICE))
        .with(options)
    });
    let client = lab
        .client(port)
        .with(MARKED)
        .with(LOG)
        .with("iodepth=8 quorum=2");
    let replicas = format!("localhost:{},localhost:{}", port + 1, port + 2);
    let jobs = servers.chain([client.set("replicas", replicas)]);
    let run = lab
        .fio(jobs.map(|job| job.with(BLOCKING)))
        .run()
        .succeeded();
    for (index, medium) in media.iter_mut().enumerate() {
        let sector = sector_of(&run, &index.to_string());
        medium.expect_log(&run, "client", places[index].0, sector);
        medium.assert_as_expected();
    }
}

/// Direct and buffered writes of different clients meet in the same pages here.
#[test]
fn many_clients_of_one_thread_each_keep_to_their_slice() {
    const SLICE: u64 = 32 * KIB;
    let (lab, count) = (Lab::new(), if guest::inside() { 6 } else { 24 });
    let device = guest::inside().then(|| LoopDevice::new(lab.path("image"), MIB, ""));
    let path = device
        .as_ref()
        .map_or(lab.path("file"), |it| it.path().into());
    let mut medium = Medium::new(path, (count + 2) * SLICE);
    let (server, client) = lab.pair();
    let server = medium.under(server).set("connections", count);
    // Each writes the same, since slices go to the clients as they come.
    let client = client.with(MARKED).set("size", SLICE);
    let client = client.with("rw=randwrite bssplit=256/50:2k/50 iodepth=4 randseed=7");
    let clients = (0..count).map(|name| client.clone().named(name));
    let jobs = [server.with("offset=512").set("size", count * SLICE)];
    let jobs = jobs.into_iter().chain(clients);
    let run = lab.fio(jobs.map(|job| job.with(BLOCKING).with("thread")));
    let run = run.run().succeeded();
    let mut unplaced = Vec::from_iter((0..count).map(|it| it.to_string()));
    for origin in (0..count).map(|slice| 512 + slice * SLICE) {
        let found = medium.read(origin, SLICE as usize);
        let is_there = |name: &String| {
            run.writes(name).iter().all(|write| {
                let part = &found[write.start as usize..write.end as usize];
                part == marked(write.start, part.len())
            })
        };
        let owner = unplaced
            .iter()
            .position(is_there)
            .expect("a client's bytes");
        medium.expect_writes(&run, &unplaced.swap_remove(owner), origin);
    }
    medium.assert_as_expected();
}

#[test]
fn each_way_to_flush_and_each_persist_shows_in_the_counters_on_shm() {
    let lab = Lab::new();
    let batched = "iodepth=8 iodepth_batch=8 iodepth_batch_complete_min=8";
    // Of 32 writes: those with their own sync, and the flushes.
    let cases = [
        ("auto", "iodepth=1", 32, 0..=0),
        ("auto", batched, 0, 4..=32),
        ("each", batched, 32, 0..=0),
        ("batch", "iodepth=1", 0, 32..=32),
        ("each", "persist=fsync fsync=8", 0, 4..=4),
        ("each", "persist=never", 0, 0..=0),
    ];
    let pairs = cases.iter().enumerate().flat_map(|(name, case)| {
        let (server, client) = lab.pair();
        let server = Medium::new(lab.path(&name.to_string()), MIB).under(server);
        let client = client.named(format!("client{name}")).with(case.1);
        [server.named(name).set("disk_flush", case.0), client].map(|job| job.with(BLOCKING))
    });
    let run = lab.fio(pairs).run().succeeded();
    for (name, (policy, _, synced, flushes)) in cases.iter().enumerate() {
        let (name, said) = (name.to_string(), format!("disk_flush={policy}"));
        let report = run.report(&name);
        let counts = ["disk_writes", "disk_reads", "synced_writes"].map(|it| report.counter(it));
        assert_eq!(counts, [32, 0, *synced], "{name}");
        assert!(
            flushes.contains(&report.counter("disk_flushes")),
            "{report:?}"
        );
        assert_eq!(report.text("options.disk_flush"), *policy);
        run.assert_said(&name, &[&said]);
    }
}

#[test]
fn a_local_job_at_depth_leaves_just_its_bytes() {
    let lab = Lab::new();
    let large_sectors = || LoopDevice::new(lab.path("image"), 2 * MIB, "--sector-size=4096");
    let device = guest::inside().then(large_sectors);
    let cases = match &device {
        Some(device) => vec![(device.path().into(), 8 * KIB, BLOCKING)],
        None => vec![
            (lab.path("aligned"), 8 * KIB, "disk_flush=batch"),
            (lab.path("skewed"), 12345, BLOCKING),
            (lab.path("buffered"), 12345, "direct=0"),
        ],
    };
    let work = [
        ("deep", "rw=randwrite iodepth=16 iodepth_batch=4 fsync=5"),
        ("mixed", "rw=randrw bssplit=512/30:3k/30:8k/40 iodepth=8"),
        ("odd", "bs=1001 iodepth=8"),
        ("misplaced", "iodepth=4 iomem_align=24"),
        (
            "overlapping",
            "rw=randwrite norandommap size=16k io_size=256k blockalign=512 iodepth=8 do_verify=0",
        ),
    ];
    for (path, origin, options) in cases {
        let mut medium = Medium::new(path, MIB);
        let local = medium
            .under(lab.client(lab.port()))
            .with("role=local thread");
        let origins = (0..).map(|part| origin + part * 128 * KIB);
        let jobs = local.with(MARKED).with(options).variants(&work);
        let jobs = jobs.into_iter().zip(origins.clone());
        let jobs = jobs.map(|(job, origin)| job.set("offset", origin).with("stonewall"));
        let run = lab.fio(jobs).run().succeeded();
        for ((name, _), origin) in work.into_iter().zip(origins) {
            medium.expect_writes(&run, name, origin);
        }
        medium.assert_as_expected();
        assert_eq!(run.job("deep").read(), 128 * KIB);
        assert!(run.job("deep").number("iodepth_level.16") > 0.0, "{run}");
        run.job("deep").assert_latencies_add_up("write");
    }
}

#[test]
fn a_read_gets_what_the_disk_holds_now() {
    let lab = Lab::new();
    // The file under a loop device is beyond the reach of that device's page cache too.
    let device = guest::inside().then(|| LoopDevice::new(lab.path("image"), MIB, ""));
    let behind = Medium::new(lab.path("image"), MIB).path;
    let (server, client) = lab.pair();
    let path = device.as_ref().map_or(&*behind, LoopDevice::path);
    let server = server
        .set("filename", path.display())
        .with("keep_serving=1");
    let server = lab.fio([server.with(BLOCKING)]).listening();
    for byte in [0x11, 0x22] {
        let file = File::options().write(true).open(&behind).unwrap();
        file.write_all_at(&vec![byte; MIB as usize], 0).unwrap();
        let reader = client
            .clone()
            .with("rw=read bs=3000 size=30000 iodepth=4 verify=pattern");
        let run = lab.fio([reader.set("verify_pattern", format!("{byte:#x}"))]);
        assert_eq!(run.run().succeeded().job("client").read(), 30000);
    }
    assert_eq!(
        server.interrupt().report("server").counter("disk_reads"),
        20
    );
}

/// The memory that a process has to itself or shares with its peer, in bytes.
pub fn resident(pid: u32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let fields = status
        .lines()
        .map(|line| Vec::from_iter(line.split_whitespace()));
    let sizes = fields.filter(|it| matches!(it[0], "RssAnon:" | "RssShmem:"));
    sizes.map(|it| it[1].parse::<u64>().unwrap() * KIB).sum()
}

#[test]
fn a_terabyte_is_served_to_its_last_byte_in_the_memory_of_a_megabyte_on_shm() {
    let lab = Lab::new();
    let [small, large] = [MIB, MIB * MIB].map(|size| {
        let (path, (server, client)) = (lab.path(&size.to_string()), lab.pair());
        File::create(&path).unwrap().set_len(size).unwrap();
        let server = server.without("size").set("filename", path.display());
        let server = lab.fio([server.with("keep_serving=1 thread").with(BLOCKING)]);
        let server = server.listening();
        let client = client.with(MARKED).with(BLOCKING);
        let last = client.clone().set("offset", size - 128 * KIB);
        let anywhere = client.named("anywhere").without("size").with("stonewall");
        let anywhere = anywhere.with("rw=randread norandommap number_ios=64 verify=0 iodepth=8");
        let run = lab.fio([last, anywhere]).run().succeeded();
        assert_eq!(run.report("client").count("backing.bytes"), size);
        let (file, mut end) = (File::open(path).unwrap(), [0; 4096]);
        file.read_exact_at(&mut end, size - 4096).unwrap();
        assert_eq!(end[..], marked(size - 4096, 4096));
        assert_eq!(file.metadata().unwrap().len(), size);
        resident(server.pids()[0])
    });
    assert!(large < small + 32 * MIB, "{large} bytes beside {small}");
}

#[test]
fn a_signal_at_either_end_or_a_local_job_leaves_what_was_counted_on_the_disk() {
    let lab = Lab::new();
    let device = guest::inside().then(|| LoopDevice::new(lab.path("image"), MIB, ""));
    let path = device
        .as_ref()
        .map_or(lab.path("file"), |it| it.path().into());
    let tail = |medium: &Medium| crate::logs::tail_in(&medium.read(0, LOG_SLICE as usize));
    for stops_server in [false, true] {
        let medium = Medium::new(&path, LOG_SLICE);
        let (server, client) = lab.pair();
        let server = medium.under(server).set("size", LOG_SLICE);
        let client = client.with("append_log=1 size=60k iodepth=8").with(ENDLESS);
        let [server, client] = [server, client].map(|job| lab.fio([job.with(BLOCKING)]));
        let (server, client) = (server.listening(), client.start());
        let is_under_way = || (LOG_SLICE..1 << 40).contains(&tail(&medium));
        wait_until("the log to go round", || is_under_way().then_some(()));
        if stops_server {
            let (server, client) = (server.interrupt(), client.finish().failed_with(&["server"]));
            assert_eq!(server.job("server").count("error"), 0, "{server}");
            assert!((1..=tail(&medium)).contains(&client.job("client").written()));
        } else {
            let (client, server) = (client.interrupt(), server.finish().succeeded());
            assert_eq!(client.job("client").count("error"), 0, "{client}");
            let counted = [client.job("client"), server.job("server")].map(|it| it.written());
            assert_eq!(counted, [tail(&medium); 2]);
        }
    }

    let medium = Medium::new(&path, LOG_SLICE);
    let local: Job = medium
        .under(lab.client(lab.port()))
        .with(MARKED)
        .with(ENDLESS);
    let local = local
        .with("role=local size=64k iodepth=8 do_verify=0")
        .with(BLOCKING);
    let local = lab.fio([local]).start();
    let is_under_way = || medium.read(60 * KIB, 4096) == marked(60 * KIB, 4096);
    wait_until("the last block", || is_under_way().then_some(()));
    let run = local.interrupt();
    let job = run.job("client");
    assert!(job.count("error") == 0 && job.written() > 0, "{run}");
}
