//! `replicas`, `quorum` and `replica_lag`.

use crate::logs::*;
use harness::{Files, Fio, Job, Json, KIB, Lab, Outcome, Process, Signal, guest, wait_until};
use std::{collections::BTreeSet, fs, path::PathBuf, thread, time::Duration};

/// Three servers on files, and a client of theirs that blocks.
struct Trio<'a> {
    lab: &'a Lab,
    port: u16,
    files: [PathBuf; 3],
}

impl<'a> Trio<'a> {
    fn new(lab: &'a Lab) -> Self {
        let port = lab.ports(3);
        let files = [0, 1, 2].map(|index| stale_file(lab, &format!("{port}-{index}"), 1));
        Self { lab, port, files }
    }

    fn server(&self, index: u16) -> Job {
        let server = self
            .lab
            .server(self.port + index)
            .named(format!("server{index}"));
        let file = self.files[usize::from(index)].display();
        server
            .without("size")
            .set("filename", file)
            .with("busy_wait_polling=0")
    }

    /// Clients write its files in place.
    fn fio(&self, jobs: impl IntoIterator<Item = Job>) -> Fio {
        self.lab.fio(jobs).mapping_files()
    }

    fn address(&self, index: u16) -> String {
        let host = if guest::inside() {
            guest::ADDRESS
        } else {
            "localhost"
        };
        format!("{host}:{}", self.port + index)
    }

    fn client(&self, options: &str) -> Job {
        let replicas = format!("{}, {}", self.address(1), self.address(2));
        let client = self.lab.client(self.port).set("replicas", replicas);
        client
            .without("size")
            .with("busy_wait_polling=0")
            .with(options)
    }

    fn jobs(&self, options: &str) -> [Job; 4] {
        [
            self.server(0),
            self.server(1),
            self.server(2),
            self.client(options),
        ]
    }

    /// Gives the first two servers, the third, and a client that has committed to the third.
    fn running(&self, options: &str) -> [Process; 3] {
        let others = self.fio([self.server(0), self.server(1)]).start();
        let third = self.fio([self.server(2)]).start();
        let client = self.client("append_log=1 bs=1k io_size=1t refill_buffers");
        let client = self.lab.fio([client.with(options)]).start();
        self.wait_for_tail(2, |tail| tail > 0);
        [others, third, client]
    }

    fn tail(&self, index: usize) -> u64 {
        let tail = tail_in(&fs::read(&self.files[index]).unwrap());
        if tail == u64::from_le_bytes([STALE; 8]) {
            0
        } else {
            tail
        }
    }

    fn wait_for_tail(&self, index: usize, is_enough: impl Fn(u64) -> bool) {
        wait_until("a tail to move", || {
            is_enough(self.tail(index)).then_some(())
        });
    }

    #[track_caller]
    fn assert_equal(&self, servers: usize) {
        let bytes = Vec::from_iter(self.files.iter().map(|file| fs::read(file).unwrap()));
        assert!(bytes[0][..LOG as usize].iter().any(|&byte| byte != STALE));
        assert!(
            bytes[..servers].iter().all(|other| *other == bytes[0]),
            "the files differ"
        );
    }
}

fn seen_of(run: &Outcome, server: usize) -> Json {
    Json(run.report("client").get("servers")[server].clone())
}

#[test]
fn three_servers_of_two_wires_end_with_the_same_log_in_every_guest() {
    let lab = Lab::new();
    let trio = Trio::new(&lab);
    let mut jobs = trio.jobs(&format!("{APPEND} iodepth=8 quorum=2 replica_lag=8k"));
    jobs[2] = trio.server(2).with("wire=classic");
    let run = trio.fio(jobs).run().succeeded();
    trio.files
        .iter()
        .for_each(|file| assert_holds_log(file, &run, "client"));
    run.assert_said("client", &["3 servers, quorum=2 replica_lag=8192"]);
    run.assert_said(
        "client",
        &["server 3 of 3", "wire=classic", "2 round trips"],
    );
    run.job("client").assert_latencies_add_up("write");
    for server in ["server0", "server1", "server2"] {
        assert_eq!(run.job(server).written(), 128 * KIB, "{run}");
    }
    let seen = [0, 1, 2].map(|server| seen_of(&run, server));
    assert_eq!(
        seen.iter()
            .map(|it| it.count("last_of_quorum"))
            .sum::<u64>(),
        128
    );
    for server in seen {
        assert_eq!(
            [server.counter("bytes"), server.count("answer_times.count")],
            [128 * KIB, 128]
        );
        assert!(server.count("greatest_lag") <= 8 * KIB);
    }
}

#[test]
fn every_kind_of_job_leaves_equal_files_on_shm() {
    Files::BOTH.into_iter().for_each(leaves_equal_files);
}

fn leaves_equal_files(files: Files) {
    let lab = Lab::alone();
    for options in [
        "rw=randwrite bssplit=512/50:6k/50 iodepth=16 loops=9 busy_wait_polling=1",
        "rw=randrw bs=1k iodepth=7 quorum=1 replica_lag=4k verify=crc32c loops=9",
        "rw=randwrite persist=fsync fsync=5 iodepth=4 quorum=2 replica_lag=0 thread",
        "rw=write sync=1 quorum=1 loops=20",
    ] {
        let trio = Trio::new(&lab);
        let jobs = trio.jobs(&format!("refill_buffers verify_state_save=0 {options}"));
        let run = lab.fio(jobs).serving(files).run().succeeded();
        trio.assert_equal(3);
        for server in ["server0", "server1", "server2"] {
            assert_eq!(
                run.job(server).written(),
                run.job("client").written(),
                "{run}"
            );
        }
    }
}

#[test]
fn clones_add_their_number_to_each_port_on_shm() {
    let lab = Lab::new();
    let port = lab.ports(4);
    let client = lab.client(port).set("replicas", port + 2).with("numjobs=2");
    let jobs = [lab.server(port).with("numjobs=4"), client];
    let run = lab
        .fio(jobs.map(|job| job.with("busy_wait_polling=0")))
        .run()
        .succeeded();
    assert!(
        run.jobs("server")
            .iter()
            .all(|job| job.written() == 128 * KIB)
    );
    assert_eq!(
        run.report("client.1").text("options.replicas"),
        format!("localhost:{}", port + 3)
    );
}

#[test]
fn clones_that_share_their_servers_get_the_same_slice_on_each_on_shm() {
    let lab = Lab::new();
    for mode in ["thread=0", "thread=1"] {
        let trio = Trio::new(&lab);
        let servers = [0, 1, 2].map(|index| trio.server(index).with("connections=16"));
        let client = trio.client("numjobs=16 shared_port=1 rw=write bs=1k");
        let jobs = servers.into_iter().chain([client]);
        trio.fio(jobs.map(|job| job.with(mode))).run().succeeded();
        trio.assert_equal(3);
        let bytes = fs::read(&trio.files[0]).unwrap();
        let slices = BTreeSet::from_iter(bytes.chunks(4 * KIB as usize));
        assert_eq!(slices.len(), 16, "each clone writes its own bytes");
    }
}

#[test]
fn a_clone_says_that_it_waits_for_its_turn_on_shm() {
    let lab = Lab::new();
    let trio = Trio::new(&lab);
    let clones = trio.client("numjobs=2 shared_port=1 rw=write bs=1k connect_timeout=1h");
    let mut clones = lab.fio([clones]).start();
    clones.wait_for("another job of this fio is still trying to reach its replicas");
    let servers = [0, 1, 2].map(|index| trio.server(index).with("connections=2"));
    trio.fio(servers).run().succeeded();
    clones.finish().succeeded();
    trio.assert_equal(3);
}

#[test]
fn an_interrupted_job_names_the_server_that_lacks_writes_on_shm() {
    let lab = Lab::new();
    let trio = Trio::new(&lab);
    let [_others, third, client] = trio.running("quorum=2 rate_iops=200");
    third.signal_all(Signal::STOP);
    trio.wait_for_tail(0, |tail| tail >= trio.tail(2) + 5 * KIB);
    let run = client.interrupt();
    let blame = format!("{}: stopped while the server had not", trio.address(2));
    run.assert_said("client", &["error", &blame]);
    assert!(seen_of(&run, 2).get("error").is_string());
}

#[test]
fn an_interrupted_job_warns_of_writes_that_a_stopped_server_has_not_flushed_on_shm() {
    let lab = Lab::new();
    let trio = Trio::new(&lab);
    let _others = trio.fio([trio.server(0), trio.server(1)]).start();
    let third = trio.fio([trio.server(2)]).start();
    let client = trio.client("persist=fsync rw=write bs=1k io_size=1t rate_iops=5000");
    let log = lab.file("issued", "");
    let client = lab.fio([client.set("write_iolog", log.display())]).start();
    wait_until("a write", || {
        (fs::metadata(&log).unwrap().len() > 100).then_some(())
    });
    third.signal_all(Signal::STOP);
    let run = client.interrupt();
    run.assert_said(
        "client",
        &["the last writes may not be persistent", &trio.address(2)],
    );
}

const STOP: Duration = Duration::from_secs(1);

#[test]
fn a_stopped_server_holds_up_just_the_writes_that_need_it() {
    let lab = Lab::alone();
    for (options, must_wait) in [
        ("quorum=3", true),
        ("quorum=2", false),
        ("quorum=2 replica_lag=8k", true),
    ] {
        let trio = Trio::new(&lab);
        let [others, third, client] = trio.running(&format!("{options} rate_iops=200"));
        third.signal_all(Signal::STOP);
        // Let the client get as far ahead as it may. The length of the stop is the test's input.
        let ahead = if options == "quorum=3" { 0 } else { 5 * KIB };
        trio.wait_for_tail(0, |tail| tail >= trio.tail(2) + ahead);
        thread::sleep(STOP + STOP / 2);
        let (first, lead) = (trio.tail(0), trio.tail(0) - trio.tail(2));
        third.signal_all(Signal::CONT);
        trio.wait_for_tail(2, |tail| tail > first);
        let run = client.interrupt();
        others.finish().succeeded();
        third.finish().succeeded();
        trio.assert_equal(3);
        assert_eq!(trio.tail(2), run.job("client").written(), "{run}");

        let slowest = run.job("client").number("write.clat_ns.max");
        let third = seen_of(&run, 2);
        assert!(third.number("answer_times.max_us") > STOP.as_micros() as f64);
        assert_eq!(
            slowest > STOP.as_nanos() as f64,
            must_wait,
            "{options}: {slowest} ns"
        );
        assert_eq!(lead <= 9 * KIB, must_wait, "{options}: {lead} bytes");
        assert_eq!(
            third.count("greatest_lag") <= 8 * KIB,
            must_wait,
            "{options}"
        );
    }
}

#[test]
fn a_job_outlives_a_killed_server_while_it_has_a_quorum() {
    let lab = Lab::alone();
    let trio = Trio::new(&lab);
    let [others, third, mut client] = trio.running("quorum=2 iodepth=4 rate_iops=200 io_size=600k");
    third.signal_all(Signal::KILL);
    client.wait_for("the job goes on without it");
    let lost = format!("the job has lost server {}", trio.address(2));
    let run = client.finish().failed_with(&[&lost]);
    others.finish().succeeded();
    trio.assert_equal(2);
    assert_eq!([run.job("client").written(), trio.tail(0)], [600 * KIB; 2]);
    assert!(trio.tail(2) < 600 * KIB);
    assert!(seen_of(&run, 2).get("error").is_string() && seen_of(&run, 1).get("error").is_null());

    let trio = Trio::new(&lab);
    let [_others, third, client] = trio.running("iodepth=4");
    third.signal_all(Signal::KILL);
    let run = client
        .finish()
        .failed_with(&[&trio.address(2), "fewer than quorum=3"]);
    assert!((0..3).all(|index| trio.tail(index) >= run.job("client").written()));
}

#[test]
fn a_replica_set_is_persistent_only_if_every_quorum_is_on_shm() {
    let lab = Lab::new();
    let trio = Trio::new(&lab);
    let mut jobs = trio.jobs("quorum=2");
    jobs[2] = trio.server(2).with("filename=malloc size=128k");
    let run = lab.fio(jobs).run().succeeded();
    let is_persistent = |record: Json| record.flag("backing.persistent");
    assert!(!is_persistent(run.report("client")) && !is_persistent(seen_of(&run, 2)));
    assert!(
        is_persistent(seen_of(&run, 0)),
        "this test needs a TMPDIR on a disk"
    );
    run.assert_said(
        "client",
        &[
            "connected to",
            "not persistent: a quorum can include a server that",
        ],
    );
}

#[test]
fn a_bad_replica_set_is_refused_before_anything_is_written() {
    let lab = Lab::new();
    let trio = Trio::new(&lab);
    let servers = [
        trio.server(0),
        trio.server(1),
        trio.server(2).with("size=8k"),
    ];
    let mut servers = trio
        .fio(servers.map(|job| job.with("keep_serving=1")))
        .start();
    servers.wait_for_count("listening on", 3);
    let (second, third, nobody) = (trio.address(1), trio.address(2), trio.address(3));
    let cases = [
        ("quorum=0".into(), "quorum=0".into()),
        ("quorum=4".into(), "name 3 in all".into()),
        (
            format!("replicas={second},{second}"),
            format!("{second} is named twice"),
        ),
        (
            format!("replicas={}", trio.address(0)),
            "is named twice".into(),
        ),
        (
            format!("replicas={second},{nobody} connect_timeout=2s"),
            format!("server {nobody}: "),
        ),
        (
            "size=60k".into(),
            format!("server {third}: size=61440 at offset=0 does not fit"),
        ),
        (
            "bs=8k".to_owned(),
            format!("server {third}: a record of bs=8192 is larger"),
        ),
    ];
    let clients = cases.iter().enumerate().map(|(name, (options, _))| {
        trio.client("append_log=1 stonewall")
            .named(name)
            .with(options)
    });
    let run = lab.fio(clients).run().failed_with(&[]);
    for (name, (_, words)) in cases.iter().enumerate() {
        run.assert_said(&name.to_string(), &["error", words]);
    }
    servers.interrupt();
    for file in &trio.files {
        assert!(fs::read(file).unwrap().iter().all(|&byte| byte == STALE));
    }
}

#[test]
#[ignore = "needs the guest"]
fn the_servers_may_differ_in_back_end_and_address_family_on_rdma() {
    let lab = Lab::new();
    let trio = Trio::new(&lab);
    let mut jobs = trio.jobs(APPEND);
    let api = if guest::librpma_works() {
        "librpma"
    } else {
        "verbs"
    };
    jobs[1] = trio.server(1).set("rdma_api", api);
    jobs[2] = trio.server(2).set("serverip", guest::IPV6_ADDRESS);
    let replicas = format!(
        "{},[{}]:{}",
        trio.address(1),
        guest::IPV6_ADDRESS,
        trio.port + 2
    );
    jobs[3] = trio
        .client(APPEND)
        .set("replicas", replicas)
        .with("quorum=2 iodepth=4");
    let run = trio.fio(jobs).run().succeeded();
    trio.files
        .iter()
        .for_each(|file| assert_holds_log(file, &run, "client"));
}

#[test]
fn a_lag_beyond_the_address_space_is_a_clear_error_on_shm() {
    let lab = Lab::new();
    let (port, other) = (lab.port(), lab.port());
    let servers = [lab.server(port), lab.server(other).named("other")];
    let mut servers = lab
        .fio(servers.map(|job| job.with("keep_serving=1")))
        .start();
    servers.wait_for_count("listening on", 2);
    // With such small blocks, nearly all of the lag is book-keeping.
    for (options, cause) in [
        ("replica_lag=64g bs=256", ""),
        ("replica_lag=3g bs=1", "ulimit -v"),
    ] {
        let client = lab
            .client(port)
            .set("replicas", other)
            .with("quorum=1")
            .with(options);
        let fio = lab.fio([client]).under(["prlimit", "--as=2000000000"]);
        fio.run().failed_with(&["replica_lag", cause]);
    }
}
