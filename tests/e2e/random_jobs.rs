//! Random sets of fio's options, each run against a file, mapped and as a disk, that is then compared
//! with what fio says that it wrote. `make test-random` runs many more.

use fastrand::Rng;
use harness::{ENDLESS, Files, Job, KIB, Lab, Outcome, Signal, guest, wait_until};
use std::{env, fs, ops::Range, time::Duration};

const FILE_SIZE: u64 = 512 * KIB;
const LARGEST_BLOCK: u64 = 8 * KIB;
const UNWRITTEN: u64 = u64::MAX;
/// fio's verifying threads garble a pattern that holds the offset, so their jobs write this one.
const PLAIN_PATTERN: u64 = 0x1111_1111_1111_1111;
const HANG: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Options(&'static str),
    /// fio itself fails the job.
    Failure(&'static str),
    Replay,
    AnotherJobExits,
    Signal,
}

const ENDINGS: [Ending; 16] = [
    Ending::Options(""),
    Ending::Options("loops=3"),
    Ending::Options("io_size=700k"),
    Ending::Options("io_size=37k"),
    Ending::Options("number_ios=13"),
    Ending::Options("time_based runtime=60ms"),
    Ending::Options("time_based runtime=40ms ramp_time=20ms"),
    Ending::Options("exitall exit_what=all"),
    Ending::Options("time_based runtime=1h rate_iops=500 steadystate=iops:100% ss_dur=2"),
    Ending::Options("rw=randwrite io_size=1t norandommap latency_target=10s latency_window=5ms"),
    Ending::Failure("rw=randwrite max_latency=1us"),
    Ending::Replay,
    Ending::Replay,
    Ending::Replay,
    Ending::AnotherJobExits,
    Ending::Signal,
];

/// A job takes one entry of each list.
#[rustfmt::skip]
const CHOICES: [&[&str]; 10] = [
    &["rw=write", "rw=randwrite", "rw=write:4k", "rw=rw", "rw=randrw norandommap"],
    &["bs=4k", "bs=512", "bsrange=512-8k", "bssplit=1k/50:8k/50"],
    &["size=100k", "size=256k offset=128k", "size=512k"],
    &["persist=write", "persist=fsync"],
    &["", "", "", "fsync=1", "fsync=7", "fdatasync=3", "sync_file_range=write:5", "sync=1"],
    &["", "", "end_fsync=1", "fsync_on_close=1"],
    &["", "", "wire=classic", "cq_mod=1", "cq_mod=1000"],
    &["busy_wait_polling=1", "busy_wait_polling=0", "busy_wait_polling=0 spin_time=20"],
    &["", "", "do_verify=1", "do_verify=1 verify_async=2 verify_pattern=0x11", "do_verify=1 verify_backlog=4"],
    &["", "", "", "thinktime=50 thinktime_blocks=8", "rate_iops=3000", "serialize_overlap=1",
      "write_lat_log=latency", "continue_on_error=io"],
];

fn pick<T: Copy>(dice: &mut Rng, choices: &[T]) -> T {
    choices[dice.usize(..choices.len())]
}

fn draw_depths(dice: &mut Rng) -> String {
    let depth = pick(dice, &[1, 2, 3, 8, 8, 16, 33]);
    let mut part = || {
        let any = dice.u32(0..=depth);
        pick(dice, &[1, any, any, depth])
    };
    let (submit, least, most, low) = (part(), part(), part(), part().max(1));
    format!(
        "iodepth={depth} iodepth_batch_submit={submit} iodepth_batch_complete_min={least} \
         iodepth_batch_complete_max={most} iodepth_low={low}"
    )
}

/// A log to replay, and the writes in it.
fn draw_trace(dice: &mut Rng) -> (String, Vec<Range<u64>>) {
    let (mut text, mut writes) = (String::from("fio version 2 iolog\nw add\nw open\n"), vec![]);
    for line in 0..dice.u32(1..70) {
        let offset = dice.u64(..FILE_SIZE / LARGEST_BLOCK) * LARGEST_BLOCK;
        let action = match line {
            0 => "write",
            _ => pick(dice, &["write", "write", "write", "write", "read", "sync"]),
        };
        text += &format!("w {action} {offset} 4096\n");
        writes.extend((action == "write").then_some(offset..offset + 4096));
    }
    (text + pick(dice, &["", "w close\n"]), writes)
}

fn run(lab: &Lab, seed: u64, files: Files) {
    let dice = &mut Rng::with_seed(seed);
    let folder = match files {
        Files::Disks => lab.path(""),
        Files::Mapped => "/dev/shm".into(),
    };
    let file = tempfile::NamedTempFile::new_in(folder).unwrap();
    fs::write(&file, vec![u8::MAX; FILE_SIZE as usize]).unwrap();
    let (server, client) = lab.pair();
    let thread = pick(dice, &["thread=0", "thread=1"]);
    let server = (server
        .without("size")
        .set("filename", file.path().display()))
    .with(pick(
        dice,
        &["busy_wait_polling=0", "busy_wait_polling=0 iodepth=2", ""],
    ))
    .with(thread);
    let mut client = client
        .traced()
        .with("new_group")
        .with(thread)
        .with(draw_depths(dice));
    let chosen = CHOICES.map(|choices| pick(dice, choices)).join(" ");
    client = client.with(match files {
        Files::Disks => chosen.replace("wire=classic", "method=copy"),
        Files::Mapped => chosen.clone(),
    });
    // A second pass in other sizes overwrites blocks that fio has yet to verify. It then expects
    // their old offsets, and fails with its own psync engine too.
    if chosen.contains("verify_backlog") && !chosen.contains("bs=") {
        client = client.with("verify_pattern=0x11");
    }

    let (ending, mut replayed, mut others) = (pick(dice, &ENDINGS), None, vec![]);
    let client = match ending {
        Ending::Options(options) | Ending::Failure(options) => client.with(options),
        Ending::Replay => {
            let (text, writes) = draw_trace(dice);
            replayed = Some(writes);
            // fio would take the log's own reads for ones to verify.
            let client = client.without("write_iolog").with("rw=rw");
            client.set("read_iolog", lab.file("trace", text).display())
        }
        Ending::AnotherJobExits => {
            // It ends once the client's first write is in the file.
            let written = format!(
                "od -An -tx8 {} | grep -qv '^[ f*]*$'",
                file.path().display()
            );
            let script = lab.file("await", format!("until {written}; do sleep 0.01; done"));
            let other = Job::new("other").with("ioengine=null size=4k exitall exit_what=all");
            others.push(other.set("exec_postrun", format!("sh {}", script.display())));
            client.with(ENDLESS).with("fsync=7")
        }
        Ending::Signal => client.with(ENDLESS).with("fsync=7"),
    };
    let jobs = [server, client].into_iter().chain(others);
    let mut fio = lab.fio(jobs).serving(files).recording_flushes().start();
    if ending == Ending::Signal {
        fio.wait_for("connected to");
        let is_written = || fs::read(&file).unwrap().iter().any(|&byte| byte != u8::MAX);
        match files {
            Files::Disks => wait_until("a write", || is_written().then_some(())),
            Files::Mapped => fio.wait_for_servers_to("fence", 1),
        }
        fio.signal(Signal::INT);
    }
    let run = fio.finish_within(HANG);

    let has_failed = run.job("client").count("error") != 0;
    assert_eq!(has_failed, matches!(ending, Ending::Failure(_)), "{run}");
    assert!(
        has_failed || ending == Ending::Signal || run.code() == Some(0),
        "{run}"
    );
    assert!(!run.stderr.contains("got signal"), "{run}");
    let issued = replayed.unwrap_or_else(|| run.writes("client"));
    check_counts(&run, &issued, files);
    check_file(&run, &fs::read(&file).unwrap(), &issued);
}

fn check_counts(run: &Outcome, issued: &[Range<u64>], files: Files) {
    let (server, client) = (run.report("server"), run.report("client"));
    for end in [&server, &client] {
        assert!(end.get("job.error").is_null(), "{run}");
    }
    assert_eq!(server.counter("clients"), 1, "{run}");
    let bytes: u64 = issued.iter().map(|write| write.end - write.start).sum();
    let flushed = match files {
        Files::Disks => server.counter("bytes"),
        Files::Mapped => run.flushes().bytes(),
    };
    let flushed = [flushed, run.job("server").written()];
    assert!(
        bytes > 0 && flushed == [bytes; 2],
        "{flushed:?} of {bytes} bytes after\n{run}"
    );
    assert_eq!(client.counter("bytes"), bytes, "{run}");
    // fio leaves out a ramp, and the last writes of a log.
    assert!(run.job("client").written() <= bytes, "{run}");
}

/// Each word that a traced job writes holds the offset of its block.
fn check_file(run: &Outcome, file: &[u8], issued: &[Range<u64>]) {
    let mut is_written = vec![false; file.len() / 8];
    for write in issued {
        is_written[write.start as usize / 8..write.end as usize / 8].fill(true);
    }
    for ((offset, word), is_written) in (0u64..).step_by(8).zip(file.chunks(8)).zip(is_written) {
        let word = u64::from_le_bytes(word.try_into().unwrap());
        let is_right = match is_written {
            true => word == PLAIN_PATTERN || word <= offset && offset - word < LARGEST_BLOCK,
            false => word == UNWRITTEN,
        };
        assert!(is_right, "byte {offset} holds {word:#x} after\n{run}");
    }
}

#[test]
fn random_jobs_lose_nothing_and_end() {
    let in_ci = if guest::inside() { "0..3" } else { "0..16" };
    let seeds = env::var("SEEDS").unwrap_or(in_ci.into());
    let (first, end) = seeds.split_once("..").expect("SEEDS=FIRST..END");
    let lab = Lab::new();
    let seeds = first.parse::<u64>().unwrap()..end.parse().unwrap();
    assert!(!seeds.is_empty(), "SEEDS={seeds:?} holds no seed");
    for seed in seeds {
        for files in Files::BOTH {
            println!("seed {seed}, {files:?}");
            run(&lab, seed, files);
        }
    }
}
