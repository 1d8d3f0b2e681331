//! What the tests of logs share. `make compat` uses this too.

use harness::{KIB, Lab, Outcome};
use std::{
    fs,
    path::{Path, PathBuf},
};

pub const SLICE: u64 = 64 * KIB;
pub const LOG: u64 = SLICE - 4 * KIB;
/// No job writes this.
pub const STALE: u8 = 0xee;
/// Writes that go round a `LOG` twice and a bit, and hold their own offsets.
pub const APPEND: &str = "append_log=1 size=60k io_size=128k bs=1k verify=pattern \
                          verify_pattern=%o do_verify=0 verify_state_save=0";

pub fn stale_file(lab: &Lab, name: &str, slices: u64) -> PathBuf {
    lab.file(name, vec![STALE; (slices * SLICE) as usize])
}

pub fn tail_in(slice: &[u8]) -> u64 {
    u64::from_le_bytes(slice[slice.len() - 4096..][..8].try_into().unwrap())
}

/// The file holds the log of a job with `APPEND`, and the rest of the tail's page is untouched.
#[track_caller]
pub fn assert_holds_log(file: &Path, run: &Outcome, job: &str) {
    let bytes = fs::read(file).unwrap();
    assert_eq!(run.job(job).written(), 128 * KIB, "{run}");
    assert_eq!(tail_in(&bytes), 128 * KIB, "{run}");
    let (records, page) = bytes.split_at(LOG as usize);
    for (index, record) in (0..).zip(records.chunks(1024)) {
        assert_eq!(
            record,
            (index * KIB).to_le_bytes().repeat(128),
            "record {index}"
        );
    }
    assert!(page[8..].iter().all(|&byte| byte == STALE));
}
