//! How much more DRAM this process can have.

use std::path::Path;

use crate::System;

/// Where one version of cgroups keeps its accounts.
struct Hierarchy {
    controller: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The lines of `memory.stat` that count the page cache, which the kernel can take back.
    cache: [&'static str; 2],
}

const HIERARCHIES: [Hierarchy; 2] = [
    Hierarchy {
        controller: "",
        limit: "memory.max",
        usage: "memory.current",
        cache: ["active_file", "inactive_file"],
    },
    Hierarchy {
        controller: "memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        cache: ["total_active_file", "total_inactive_file"],
    },
];

impl System {
    /// The bytes that this process can still get without swapping or being killed.
    pub fn available_memory(&self) -> Option<u64> {
        let of_host = self.field("proc/meminfo", "MemAvailable").and_then(|text| {
            let kibibytes: u64 = text.trim_end_matches("kB").trim().parse().ok()?;
            Some(kibibytes * 1024)
        });
        let of_cgroups = HIERARCHIES.iter().filter_map(|it| self.room_in_cgroups(it));
        of_cgroups.chain(of_host).min()
    }

    /// The least that is left in this process's cgroup or in any above it.
    fn room_in_cgroups(&self, hierarchy: &Hierarchy) -> Option<u64> {
        let memberships = self.read("proc/self/cgroup")?;
        let (controllers, own) = memberships
            .lines()
            .filter_map(|line| line.split_once(':')?.1.split_once(':'))
            .find(|(names, _)| names.split(',').any(|name| name == hierarchy.controller))?;
        let room = |group: &Path| {
            let file = |name| format!("sys/fs/cgroup/{controllers}{}/{name}", group.display());
            let limit: u64 = self.number(&file(hierarchy.limit))?;
            let usage: u64 = self.number(&file(hierarchy.usage))?;
            let statistics = self.read(&file("memory.stat")).unwrap_or_default();
            let cache: u64 = statistics
                .lines()
                .filter_map(|line| line.split_once(' '))
                .filter(|(name, _)| hierarchy.cache.contains(name))
                .filter_map(|(_, bytes)| bytes.parse::<u64>().ok())
                .sum();
            Some(limit.saturating_sub(usage.saturating_sub(cache)))
        };
        Path::new(own).ancestors().filter_map(room).min()
    }
}
