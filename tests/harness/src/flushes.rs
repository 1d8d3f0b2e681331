//! Reads what `flush_log.c` recorded.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

pub(crate) const LOG_FILE: &str = "flushes.log";

/// The flushes and fences of all servers in one fio.
pub struct FlushLog {
    flushes: Vec<Flush>,
    pub fences: u64,
}

struct Flush {
    address: u64,
    length: u64,
    first_word: u64,
}

impl FlushLog {
    #[track_caller]
    pub(crate) fn parse(log: &str) -> Self {
        let (mut flushes, mut fences) = (Vec::new(), 0);
        let mut unfenced_threads = BTreeSet::new();
        for line in log.lines() {
            match line.split(' ').collect::<Vec<_>>()[..] {
                [thread, "flush", address, length, first_word] => {
                    unfenced_threads.insert(thread);
                    flushes.push(Flush {
                        address: address.parse().unwrap(),
                        length: length.parse().unwrap(),
                        first_word: first_word.parse().unwrap(),
                    });
                }
                [thread, "fence"] => {
                    unfenced_threads.remove(thread);
                    fences += 1;
                }
                _ => panic!("a garbled line in the flush log: {line}"),
            }
        }
        assert!(unfenced_threads.is_empty(), "no fence followed a flush");
        Self { flushes, fences }
    }

    /// The bytes flushed.
    pub fn bytes(&self) -> u64 {
        self.flushes.iter().map(|flush| flush.length).sum()
    }

    /// The ranges flushed in each workspace or slice, keyed by its address.
    ///
    /// A `Job::traced` fills each write with its offset, so a flush's first word says where the
    /// slice begins. A flush of bytes that had not arrived yet shows as a slice too many.
    pub fn slices(&self) -> BTreeMap<u64, Vec<Range<u64>>> {
        let mut slices = BTreeMap::<_, Vec<_>>::new();
        for flush in &self.flushes {
            let offset = flush.first_word;
            let slice = slices.entry(flush.address.wrapping_sub(offset));
            slice.or_default().push(offset..offset + flush.length);
        }
        slices
    }

    /// The ranges flushed, in order, where there is one workspace and its clients are `traced`.
    #[track_caller]
    pub fn ranges(&self) -> Vec<Range<u64>> {
        let slices = self.slices();
        assert!(slices.len() <= 1, "flushes missed the data: {slices:?}");
        slices.into_values().next().unwrap_or_default()
    }
}

/// Asserts that each byte was flushed as often as it was written, however the ranges were merged.
#[track_caller]
pub fn assert_same_bytes(what: &str, written: &[Range<u64>], flushed: &[Range<u64>]) {
    assert!(!written.is_empty(), "{what}: nothing was written");
    let mut steps = BTreeMap::<u64, i64>::new();
    for (ranges, sign) in [(written, 1), (flushed, -1)] {
        for range in ranges {
            *steps.entry(range.start).or_default() += sign;
            *steps.entry(range.end).or_default() -= sign;
        }
    }
    if let Some((offset, surplus)) = steps.into_iter().find(|(_, step)| *step != 0) {
        let more = if surplus > 0 { "written" } else { "flushed" };
        panic!(
            "{what}: byte {offset} was {more} more often\nwritten {written:?}\nflushed {flushed:?}"
        );
    }
}
