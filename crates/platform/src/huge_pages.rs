//! Whether a mapping of this process has got huge pages.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    ops::Range,
};

use procfs_core::{FromBufRead, process::MemoryMaps};

use crate::{System, huge_page_size, page_size};

impl System {
    /// Parsing every entry would take a job more memory than all else that it does.
    fn smaps_entry(&self, address: u64) -> Option<String> {
        let holds_address = |line: &str| {
            let (start, end) = line.split_once(' ')?.0.split_once('-')?;
            let [start, end] = [start, end].map(|it| u64::from_str_radix(it, 16).ok());
            Some((start?..end?).contains(&address))
        };
        let smaps = BufReader::new(File::open(self.0.join("proc/self/smaps")).ok()?);
        let lines = smaps.split(b'\n').map_while(Result::ok);
        let entry = lines
            .map(|line| String::from_utf8_lossy(&line).into_owned() + "\n")
            .skip_while(|line| holds_address(line) != Some(true))
            .take_while(|line| holds_address(line) != Some(false));
        Some(entry.collect())
    }

    /// Whether the mapping at these addresses, which is faulted in, lies in huge pages, but for an
    /// end that is too short for one. `None` if the kernel does not tell.
    pub fn has_huge_pages(&self, addresses: Range<u64>) -> Option<bool> {
        let maps = MemoryMaps::from_buf_read(self.smaps_entry(addresses.start)?.as_bytes()).ok()?;
        let map = maps.iter().next()?;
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
