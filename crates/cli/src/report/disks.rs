//! What a report says of a workspace on a disk.

use itertools::Itertools;
use record::DiskAccess;

use super::dataset::Dataset;
use crate::{results::Run, units::counted};

/// What the servers of some runs wrote to their disks, the ramp included.
#[derive(Clone, Copy, Default)]
pub struct DiskWrites {
    all: u128,
    buffered: u128,
}

impl DiskWrites {
    pub fn add(&mut self, run: &Run) {
        let records = run.servers.iter().flat_map(|it| &it.records);
        for counters in records.filter_map(|it| it.counters.as_ref()) {
            self.all += u128::from(counters.disk_writes.unwrap_or(0));
            self.buffered += u128::from(counters.buffered_writes.unwrap_or(0));
        }
    }

    /// Those that went through the page cache. `None` if no disk was written.
    pub fn buffered(self) -> Option<u64> {
        (self.all > 0).then(|| self.buffered.try_into().unwrap_or(u64::MAX))
    }

    fn share(self) -> Option<String> {
        (self.buffered > 0).then(|| format!("{} of {}", self.buffered, counted(self.all, "write")))
    }

    pub fn remark(self) -> Option<String> {
        Some(format!(
            "{} went through the target's page cache: direct I/O takes only whole sectors, and some file systems have none",
            self.share()?
        ))
    }
}

/// As the runs had it, or else as the sweep found it.
fn accesses(sweep: &Dataset) -> impl Iterator<Item = DiskAccess> {
    let found = sweep.manifest.site.disks().flatten().map(|it| it.access);
    found.chain(sweep.seen.disk_access.iter().copied()).unique()
}

/// Each as a headline and its consequence.
pub fn caveats(sweep: &Dataset) -> impl Iterator<Item = (String, String)> {
    let doubts = accesses(sweep).flat_map(DiskAccess::named_doubts);
    doubts.map(|(name, why)| (format!("{name}."), format!("Here {why}.")))
}

/// Rows of the conditions.
pub fn rows(sweep: &Dataset) -> [(&'static str, Vec<String>); 3] {
    let disks = sweep.manifest.site.disks().flatten();
    let access = accesses(sweep).map(|it| it.to_string());
    let holes = accesses(sweep)
        .any(|it| it.holes)
        .then(|| "some runs met holes".into());
    let mut total = DiskWrites::default();
    for writes in sweep.points.values().map(|it| it.disk_writes) {
        total.all += writes.all;
        total.buffered += writes.buffered;
    }
    [
        ("Disk", disks.map(ToString::to_string).unique().collect()),
        ("Disk's I/O", access.unique().chain(holes).collect()),
        ("Buffered writes", Vec::from_iter(total.share())),
    ]
}
