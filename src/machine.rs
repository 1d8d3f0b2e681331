//! Facts about this host, from sysfs and procfs.

use std::{fs, path::Path, str::FromStr, thread};

pub fn read_number<N: FromStr>(path: impl AsRef<Path>) -> Option<N> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// The value of the first `name: value` line in a file.
fn field(path: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = fields.find(|(key, _)| key.trim() == name)?;
    Some(value.trim().to_owned())
}

/// The bytes that this process can still get without swapping or being killed.
pub fn available_memory() -> Option<u64> {
    let available = field("/proc/meminfo", "MemAvailable")?;
    let kibibytes: u64 = available.trim_end_matches("kB").trim().parse().ok()?;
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

/// The CPUs that this thread may use, within any container's quota.
pub fn usable_cpus() -> Option<usize> {
    thread::available_parallelism().ok().map(usize::from)
}

pub fn cpu_model() -> Option<String> {
    field("/proc/cpuinfo", "model name")
}

/// Tells machines apart, which host names do not.
pub fn boot_id() -> Option<String> {
    let id = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(id.trim().to_owned())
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
