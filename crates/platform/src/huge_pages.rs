//! Whether a mapping of this process has got huge pages.

use std::ops::Range;

use procfs_core::{FromBufRead, process::MemoryMaps};

use crate::{System, huge_page_size, page_size};

impl System {
    /// Whether the mapping at these addresses, which is faulted in, lies in huge pages, but for an
    /// end that is too short for one. `None` if the kernel does not tell.
    pub fn has_huge_pages(&self, addresses: Range<u64>) -> Option<bool> {
        let maps = MemoryMaps::from_buf_read(self.read("proc/self/smaps")?.as_bytes()).ok()?;
        let map =
            (maps.iter()).find(|it| (it.address.0..it.address.1).contains(&addresses.start))?;
        let (start, end) = map.address;
        let bytes = |name| map.extension.map.get(name).copied().unwrap_or(0);
        let transparent = ["AnonHugePages", "ShmemPmdMapped", "FilePmdMapped"].map(bytes);
        match transparent.iter().sum::<u64>() {
            // hugetlbfs and device DAX have pages of one size.
            0 => Some(bytes("KernelPageSize") > page_size()),
            huge if huge + huge_page_size() > end - start => Some(true),
            // The kernel lists like neighbours as one, and the small pages may be the other's.
            _ if end - start >= addresses.end - addresses.start + page_size() => None,
            _ => Some(false),
        }
    }
}
