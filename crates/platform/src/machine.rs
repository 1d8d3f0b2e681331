//! The CPUs and the kernel.

use std::thread;

use crate::System;

/// The CPUs that this thread may use, within any container's quota.
pub fn usable_cpus() -> Option<usize> {
    thread::available_parallelism().ok().map(usize::from)
}

/// The NUMA node of the CPU that this thread is on.
pub fn cpu_numa_node() -> Option<u32> {
    let cpu = rustix::thread::sched_getcpu();
    let nodes = System::real().list(&format!("sys/devices/system/cpu/cpu{cpu}"), "node");
    nodes.first()?.strip_prefix("node")?.parse().ok()
}

impl System {
    pub fn cpu_model(&self) -> Option<String> {
        self.field("proc/cpuinfo", "model name")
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
