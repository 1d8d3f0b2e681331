//! What the tests of the staged path share: a medium whose every byte is known, and a round of work.

use harness::{Job, KIB, Lab, Outcome, Series, guest};
use std::{
    fs::File,
    io::Write,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

/// Each write is listed, and filled with its offset and [`MARK`]. That makes 11 bytes, so a shift
/// by any power of two shows.
pub const MARKED: &str = "write_iolog={name}.iolog verify=pattern verify_pattern=%o0xa1b2c3 \
                          verify_state_save=0";
const MARK: [u8; 3] = [0xa1, 0xb2, 0xc3];
pub const BLOCKING: &str = "busy_wait_polling=0";

/// The start of a file or a block device, and what it should hold.
pub struct Medium {
    pub path: PathBuf,
    expected: Vec<u8>,
}

impl Medium {
    /// Writes `size` bytes of noise.
    pub fn new(path: impl AsRef<Path>, size: u64) -> Self {
        // A host has a /dev/vda too.
        assert!(guest::inside() || !path.as_ref().starts_with("/dev"));
        let mut expected = vec![0; size as usize];
        fastrand::Rng::with_seed(size).fill(&mut expected);
        let mut options = File::options();
        let mut file = options
            .write(true)
            .create(true)
            .truncate(false)
            .open(&path)
            .unwrap();
        file.write_all(&expected).unwrap();
        file.sync_all().unwrap();
        let path = path.as_ref().into();
        Self { path, expected }
    }

    pub fn under(&self, job: Job) -> Job {
        job.set("filename", self.path.display())
    }

    pub fn expect(&mut self, offset: u64, bytes: &[u8]) {
        self.expected[offset as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    /// Takes in the writes of a [`MARKED`] job, in their order. Its workspace starts at `origin`.
    #[track_caller]
    pub fn expect_writes(&mut self, run: &Outcome, job: &str, origin: u64) {
        let writes = run.writes(job);
        assert!(!writes.is_empty(), "{job} wrote nothing in\n{run}");
        for write in writes {
            let length = (write.end - write.start) as usize;
            self.expect(origin + write.start, &marked(write.start, length));
        }
    }

    pub fn read(&self, offset: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let file = File::open(&self.path).unwrap();
        file.read_exact_at(&mut bytes, offset).unwrap();
        bytes
    }

    #[track_caller]
    pub fn assert_as_expected(&self) {
        let found = self.read(0, self.expected.len());
        if found != self.expected {
            let first = found.iter().zip(&self.expected).position(|(a, b)| a != b);
            panic!("{} is wrong from byte {first:?}", self.path.display());
        }
    }
}

/// What a [`MARKED`] write at `offset` holds.
pub fn marked(offset: u64, length: usize) -> Vec<u8> {
    let pattern = [&offset.to_le_bytes()[..], &MARK].concat();
    let mut bytes = pattern.repeat(length.div_ceil(pattern.len()));
    bytes.truncate(length);
    bytes
}

const PART: u64 = 128 * KIB;
/// Less than `pieces` and `deep` need.
const STAGING: &str = "staging_size=48k";
/// All but those that overlap read their writes back. The last ends with the workspace.
#[rustfmt::skip]
const WORK: [(&str, &str); 11] = [
    ("lone", "size=32k"),
    ("deep", "rw=randwrite iodepth=16 iodepth_batch=4"),
    ("fsync", "rw=randwrite iodepth=8 persist=fsync fsync=5"),
    ("never", "rw=randwrite iodepth=8 persist=never"),
    ("mixed", "rw=randrw bssplit=512/30:3k/30:8k/40 iodepth=8"),
    ("pieces", "bs=60001 size=120002 iodepth=2"),
    ("overlapping", "rw=randwrite norandommap size=16k io_size=256k blockalign=512 iodepth=8 do_verify=0"),
    ("straddling", "rw=randwrite norandommap size=16k io_size=128k bssplit=704/50:4k/50 blockalign=256 iodepth=16 do_verify=0"),
    ("open", "rw=randwrite size=64k iodepth=8 arrival_rate=2000 do_verify=0"),
    ("tiny", "bs=65 size=1950 iodepth=8"),
    ("odd", "bs=1001 size=20020 iodepth=8"),
];
/// Holds a part for each job of a round, and is no whole number of sectors.
pub const WINDOW: u64 = (WORK.len() as u64 - 1) * PART + 13 + 20020;

/// One client for each kind of work, in a part of its own.
pub fn round(client: &Job) -> Vec<Job> {
    let job = |(index, (name, options)): (u64, (&str, &str))| {
        let offset = index * PART + if name == "odd" { 13 } else { 0 };
        let job = client.clone().named(name).set("size", PART);
        job.set("offset", offset).with(MARKED).with(options)
    };
    Vec::from_iter((0..).zip(WORK).map(job))
}

/// Runs a [`round`], and then `more`, against a server of a [`WINDOW`].
#[track_caller]
pub fn run_round(lab: &Lab, server: Job, client: &Job, more: Vec<Job>) -> Series {
    let server = server.set("size", WINDOW).with(STAGING);
    let clients = round(client).into_iter().chain(more);
    let series = lab.series_with(|fio| fio, server, clients).succeeded();
    for (name, options) in WORK {
        let (job, report) = (series.clients.job(name), series.clients.report(name));
        let is_read = options.contains("do_verify=0") || job.read() >= job.written();
        assert!(job.written() > 0 && is_read, "{name}: {}", series.clients);
        assert!(report.count("backing.staging_bytes") <= 48 * KIB);
    }
    let transfers = series.clients.report("pieces").counter("ranges");
    assert!(transfers >= 4 * 5, "{transfers} pieces");
    series
}

/// Runs a round on the [`WINDOW`] at `origin` of `path`, and checks every byte in it and around it.
#[track_caller]
pub fn check_round(lab: &Lab, path: &Path, origin: u64, [ours, theirs]: [&str; 2]) -> Series {
    let mut medium = Medium::new(path, origin + WINDOW + 16 * KIB);
    let (server, client) = lab.pair();
    let server = medium.under(server).set("offset", origin).with(ours);
    let series = run_round(lab, server, &client.with(theirs), Vec::new());
    for (name, _) in WORK {
        medium.expect_writes(&series.clients, name, origin);
    }
    medium.assert_as_expected();
    series
}

/// A [`MARKED`] log that goes round [`LOG_SLICE`] twice and a bit.
pub const LOG: &str = "append_log=1 size=60k io_size=125k bs=1k do_verify=0";
pub const LOG_SLICE: u64 = 64 * KIB;

impl Medium {
    /// Takes in a [`LOG`] in the slice at `origin`. A direct write of the tail zeroes its sector.
    #[track_caller]
    pub fn expect_log(&mut self, run: &Outcome, job: &str, origin: u64, sector: Option<u64>) {
        assert_eq!(run.job(job).written(), 125 * KIB, "{run}");
        self.expect_writes(run, job, origin);
        let tail = origin + LOG_SLICE - 4 * KIB;
        let zeros = sector.filter(|&sector| tail % sector == 0).unwrap_or(0);
        self.expect(tail, &vec![0; zeros as usize]);
        self.expect(tail, &(125 * KIB).to_le_bytes());
    }
}

/// That of the direct I/O of a server.
pub fn sector_of(run: &Outcome, server: &str) -> Option<u64> {
    run.report(server).get("backing")["disk"]["sector_size"].as_u64()
}
