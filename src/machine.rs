//! Facts about this host, from sysfs and procfs.

use std::{fs, path::Path, str::FromStr};

pub fn read_number<N: FromStr>(path: impl AsRef<Path>) -> Option<N> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// The bytes that this process can still get without swapping or being killed.
pub fn available_memory() -> Option<u64> {
    let meminfo = fs::read_to_string("/proc/meminfo").ok()?;
    let line = meminfo
        .lines()
        .find_map(|line| line.strip_prefix("MemAvailable:"))?;
    let kibibytes: u64 = line.trim_end_matches("kB").trim().parse().ok()?;
    Some((kibibytes * 1024).min(cgroup_memory_limit().unwrap_or(u64::MAX)))
}

fn cgroup_memory_limit() -> Option<u64> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = Path::new("/sys/fs/cgroup")
        .join(groups.lines().find_map(|line| line.strip_prefix("0::/"))?);
    own.ancestors()
        .filter_map(|group| read_number(group.join("memory.max")))
        .min()
}

/// The NUMA node of the CPU that this thread is on.
pub fn cpu_numa_node() -> Option<u32> {
    let cpu = fs::read_dir(format!(
        "/sys/devices/system/cpu/cpu{}",
        rustix::thread::sched_getcpu()
    ))
    .ok()?;
    cpu.flatten().find_map(|entry| {
        entry
            .file_name()
            .to_str()?
            .strip_prefix("node")?
            .parse()
            .ok()
    })
}
