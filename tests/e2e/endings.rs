//! The roads by which fio leaves a job. On each, what fio issued must be persisted, and the
//! server must hear a goodbye.

use crate::{
    fleet::{ENDED, TO_STOP},
    goodbyes::{a_server_outlasts_its_clients, assert_heard_goodbye},
};
use harness::{Files, Job, KIB, Lab, Outcome, Signal, wait_until};
use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

const BLOCK: usize = 4096;
const IN_BATCHES: &str = "iodepth=8 iodepth_batch_submit=8 iodepth_batch_complete_min=8";
const QUIET: &str = "busy_wait_polling=0 verify_state_save=0";

/// A server on a file of zeros, and a client that writes no zeros.
fn pair_on_file(lab: &Lab, name: &str) -> ([Job; 2], PathBuf) {
    let (server, client) = lab.pair();
    let file = lab.file(name, vec![0; 1 << 20]);
    let server = server.named(format!("{name}-server")).with(QUIET);
    let client = client.named(name).with(QUIET).with("buffer_pattern=0x5a");
    ([server.set("filename", file.display()), client], file)
}

/// A log of writes to the first `blocks` blocks, and then of `last`.
fn trace(lab: &Lab, blocks: usize, last: &str) -> String {
    let writes = (0..blocks).map(|block| format!("w write {} {BLOCK}\n", block * BLOCK));
    let writes = String::from_iter(writes);
    let text = format!("fio version 2 iolog\nw add\nw open\n{writes}{last}");
    let path = lab.file(&format!("trace-{blocks}-{}", last.len()), text);
    format!("read_iolog={}", path.display())
}

fn blocks_in(file: &Path) -> usize {
    let bytes = fs::read(file).unwrap();
    let is_written = |block: &&[u8]| block.iter().any(|&byte| byte != 0);
    bytes.chunks(BLOCK).take_while(is_written).count()
}

/// The bytes that each of these clients' servers has persisted, which a file alone does not show.
/// Each must have heard a goodbye.
#[track_caller]
fn persisted<'a>(
    run: &Outcome,
    files: Files,
    clients: impl IntoIterator<Item = &'a str>,
) -> Vec<u64> {
    let bytes = Vec::from_iter(clients.into_iter().map(|client| {
        let server = format!("{client}-server");
        assert_heard_goodbye(run, &server);
        assert!(run.report(&server).counter("fences") > 0, "{run}");
        run.job(&server).written()
    }));
    if files == Files::Mapped {
        assert_eq!(run.flushes().bytes(), bytes.iter().sum::<u64>(), "{run}");
    }
    bytes
}

#[test]
fn a_replay_that_ends_within_a_batch_loses_no_write_on_shm() {
    Files::BOTH.into_iter().for_each(replay_ends_within_a_batch);
}

fn replay_ends_within_a_batch(served_as: Files) {
    let lab = Lab::new();
    let ways = [
        ("fsync", "persist=fsync"),
        ("write", "persist=write"),
        ("end_fsync", "persist=fsync end_fsync=1"),
        ("classic", "persist=fsync wire=classic thread"),
    ];
    // A disk takes no classic client.
    let ways = &ways[..ways.len() - usize::from(served_as == Files::Disks)];
    let (mut jobs, mut files) = (Vec::new(), Vec::new());
    for (name, options) in ways {
        let ([server, client], file) = pair_on_file(&lab, name);
        let client = client.with(trace(&lab, 10, "")).with(IN_BATCHES);
        jobs.extend([server, client.with(options)]);
        files.push(file);
    }
    let fio = lab.fio(jobs).serving(served_as).recording_flushes();
    let run = fio.run().succeeded();
    for ((name, _), file) in ways.iter().zip(&files) {
        assert_eq!(blocks_in(file), 10, "{name}");
    }
    let names = ways.iter().map(|way| way.0);
    assert_eq!(
        persisted(&run, served_as, names),
        vec![40 * KIB; ways.len()]
    );
    assert_eq!(run.job("end_fsync").written(), 40 * KIB);
}

#[test]
fn writes_that_are_queued_ahead_of_a_refused_io_are_persisted_on_shm() {
    let lab = Lab::new();
    for files in Files::BOTH {
        let ([server, client], file) = pair_on_file(&lab, "client");
        let client = client.with(trace(&lab, 10, "w write 2097152 4096\n"));
        let fio = lab.fio([server, client.with(IN_BATCHES).with("persist=fsync")]);
        let run = fio.serving(files).recording_flushes().run();
        let run = run.failed_with(&["does not fit in the workspace"]);
        assert_eq!(blocks_in(&file), 10);
        assert_eq!(persisted(&run, files, ["client"]), [40 * KIB]);
    }
}

#[test]
fn a_job_that_fio_fails_still_persists_what_it_wrote_on_shm() {
    let lab = Lab::new();
    let overwriting = "rw=write:-2k verify=crc32c experimental_verify=1";
    let ways = [("late", "max_latency=1us"), ("unverified", overwriting)];
    for files in Files::BOTH {
        let jobs = ways.into_iter().flat_map(|(name, options)| {
            let ([server, client], _) = pair_on_file(&lab, name);
            let client = client.without("buffer_pattern").with(IN_BATCHES);
            [server, client.with("persist=fsync").with(options)]
        });
        let fio = lab.fio(jobs).serving(files).recording_flushes();
        let run = fio.run().failed_with(&["verify", "max"]);
        let names = ways.map(|way| way.0);
        for (name, bytes) in names.into_iter().zip(persisted(&run, files, names)) {
            let client = run.job(name);
            assert_ne!(client.count("error"), 0, "{run}");
            assert!(bytes > 0 && client.written() == bytes, "{run}");
        }
    }
}

#[test]
fn a_server_outlasts_the_clients_that_are_stopped_with_it() {
    a_server_outlasts_its_clients(&Lab::new(), |fio| fio);
}

#[test]
fn verification_after_fio_has_run_out_of_work_is_done_and_ends_on_shm() {
    let lab = Lab::new();
    let searching = "latency_target=1s latency_window=20ms size=1m io_size=1t norandommap";
    let (searching, replaying) = (format!("{searching} rw=randwrite"), trace(&lab, 10, ""));
    let ways = [
        ("searching", &searching, ""),
        ("searching-async", &searching, "verify_async=2"),
        ("replaying", &replaying, "iodepth_low=1"),
        ("replaying-async", &replaying, "verify_async=2"),
    ];
    let jobs = ways.into_iter().flat_map(|(name, work, options)| {
        let (server, client) = lab.pair();
        let client = client.named(name).with(QUIET).with(work).with(options);
        [
            server.named(format!("{name}-server")).with(QUIET),
            client.with("iodepth=4 verify=crc32c"),
        ]
    });
    let run = lab.fio(jobs).run().succeeded();
    for (name, ..) in ways {
        assert!(run.job(name).read() >= 40 * KIB, "{name} in {run}");
    }
}

#[test]
fn fio_can_drain_its_queue_after_a_wait_has_committed_part_of_a_batch_on_shm() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let thinking = "iodepth_batch_submit=5 thinktime=1 thinktime_blocks=8";
    let run = lab.fio([server, client.with(IN_BATCHES).with(thinking)]);
    assert_eq!(run.run().succeeded().job("client").written(), 128 * KIB);
}

#[test]
fn fio_can_drain_its_queue_while_it_takes_completions_on_shm() {
    let lab = Lab::alone();
    let (server, client) = lab.pair();
    // Latency grows with the depth, so fio overshoots the target and drains to step back.
    let client = (client.with("latency_target=20ms latency_window=20ms latency_run=1"))
        .with("bs=1m size=1m iodepth=512 iodepth_batch_complete=4 time_based runtime=1");
    let run = lab.fio([server, client]).run();
    // Whether fio finds a depth that meets the target, and so its exit code, depends on the machine.
    assert!(!run.stderr.contains("got signal"), "{run}");
    assert!(run.report("client").get("job.error").is_null(), "{run}");
    let persisted = run.job("server").written();
    assert!(persisted > 0, "{run}");
    assert_eq!(run.report("client").counter("bytes"), persisted);
    assert_heard_goodbye(&run, "server");
}

#[test]
fn a_signal_ends_a_job_within_its_ramp_time_while_the_server_does_not_answer_on_shm() {
    let lab = Lab::alone();
    let ([server, client], file) = pair_on_file(&lab, "client");
    let server = lab.fio([server]).with_slow_fences(Duration::from_secs(600));
    // The file is mapped, so it shows a write that nobody has asked to flush.
    let _server = server.mapping_files().listening();
    let client = client.with("ramp_time=1h runtime=1ms time_based thinktime=50ms");
    let client = lab.fio([client.with("persist=fsync io_timeout=1h report_file=-")]);
    let client = client.start();
    wait_until("two writes", || (blocks_in(&file) >= 2).then_some(()));
    client.signal(Signal::INT);
    client.expect_within(TO_STOP, ENDED, 1);
    (client.finish()).failed_with(&["the last writes may not be persistent"]);
}
