//! The CPUs and the kernel.

use std::thread;

use record::CpuList;

use crate::System;

const NODES: &str = "sys/devices/system/node";

/// The CPUs that this thread may use, within any container's quota.
pub fn usable_cpus() -> Option<usize> {
    thread::available_parallelism().ok().map(usize::from)
}

pub fn page_size() -> u64 {
    rustix::param::page_size() as u64
}

/// What one page of 8-byte page table entries maps: 2 MiB, or 512 MiB with pages of 64 KiB.
pub fn huge_page_size() -> u64 {
    page_size() * (page_size() / 8)
}

/// The NUMA node of the CPU that this thread is on.
pub fn cpu_numa_node() -> Option<u32> {
    let cpu = rustix::thread::sched_getcpu();
    let nodes = System::real().list(&format!("sys/devices/system/cpu/cpu{cpu}"), "node");
    nodes.first()?.strip_prefix("node")?.parse().ok()
}

impl System {
    /// How many NUMA nodes have CPUs.
    pub fn nodes_with_cpus(&self) -> usize {
        let has_cpus = |node: &&String| self.read(&format!("{NODES}/{node}/cpulist")).is_some();
        self.list(NODES, "node").iter().filter(has_cpus).count()
    }

    /// The CPUs of a node that this process may use. `None` where all CPUs are on one node.
    pub fn usable_cpus_of(&self, node: u32) -> Option<CpuList> {
        if self.nodes_with_cpus() < 2 {
            return None;
        }
        let allowed = CpuList::of_kernel(&self.field("proc/self/status", "Cpus_allowed_list")?)?;
        let own = self.read(&format!("{NODES}/node{node}/cpulist"));
        let own = own.map_or(Some(CpuList::default()), |it| CpuList::of_kernel(&it))?;
        Some(CpuList(&own.0 & &allowed.0))
    }

    pub fn cpu_model(&self) -> Option<String> {
        let field = |name| self.field("proc/cpuinfo", name);
        // arm64 has only numbers.
        field("model name").or_else(|| {
            let (maker, part) = (field("CPU implementer")?, field("CPU part")?);
            Some(format!("arm64, implementer {maker}, part {part}"))
        })
    }

    /// An arm64 CPU without DC CVAP cleans its caches only to the point of coherency.
    pub(crate) fn flush_reaches_persistence(&self) -> bool {
        let features = self.field("proc/cpuinfo", "Features");
        features.is_none_or(|all| all.split_whitespace().any(|it| it == "dcpop"))
    }

    /// Tells machines apart, which host names do not.
    pub fn boot_id(&self) -> Option<String> {
        self.read("proc/sys/kernel/random/boot_id")
    }

    /// The kernel's major and minor version.
    pub fn kernel_version(&self) -> Option<(u32, u32)> {
        let release = self.read("proc/sys/kernel/osrelease")?;
        let mut numbers = release.split(|letter: char| !letter.is_ascii_digit());
        Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
    }
}
