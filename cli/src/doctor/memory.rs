//! The locked-memory limit, and persistent memory.

use platform::System;
use rustix::{
    fs::{Access, access},
    process::{Resource, getrlimit},
};

use super::{Finding, Level};
use crate::units::Size;

const CAP_IPC_LOCK: u64 = 1 << 14;
/// The built-in plan's largest workspace, and as much again for buffers and queues.
const AMPLE_LOCK_LIMIT: u64 = 2 << 30;
pub const DAX_DEVICES: &str = "sys/bus/dax/devices";
const NVDIMM_DEVICES: &str = "sys/bus/nd/devices";

/// None if there is no limit.
pub fn lock_limit() -> Option<u64> {
    getrlimit(Resource::Memlock).current
}

pub fn locked_memory(system: &System, limit: Option<u64>, have_rdma: bool) -> Finding {
    const CHECK: &str = "locked memory";
    // A capability held only inside a container's user namespace does not lift the limit.
    let real_root = system
        .read("proc/self/uid_map")
        .is_none_or(|map| map.ends_with(&u32::MAX.to_string()));
    match limit {
        None => Finding::ok(CHECK, "no limit"),
        Some(_) if real_root && system.status_mask("CapEff") & CAP_IPC_LOCK != 0 => {
            Finding::ok(CHECK, "this user is not bound by the limit")
        }
        Some(limit @ AMPLE_LOCK_LIMIT..) => {
            Finding::ok(CHECK, format!("the limit is {}", Size(limit)))
        }
        Some(limit) => Finding::new(
            if have_rdma {
                Level::Warning
            } else {
                Level::Note
            },
            CHECK,
            format!(
                "the limit is {}, and RDMA locks the whole workspace and all buffers",
                Size(limit)
            ),
            "put `USER - memlock unlimited` in /etc/security/limits.conf and log in again; \
             for a service, LimitMEMLOCK=infinity",
        ),
    }
}

pub fn persistent_memory(system: &System) -> Vec<Finding> {
    let mut findings: Vec<_> = system
        .list(DAX_DEVICES, "dax")
        .iter()
        .filter_map(|name| device_dax(system, name))
        .collect();
    findings.extend(
        fsdax_mounts(system)
            .map(|folder| Finding::ok("dax", format!("{folder} is mounted as fsdax"))),
    );
    let regions = system.list(NVDIMM_DEVICES, "region");
    if findings.is_empty() {
        let remedy = match regions.first() {
            Some(region) => format!(
                "make a device DAX, which erases the namespace: ndctl create-namespace --mode=devdax --region={region}"
            ),
            None => {
                "a client needs none; a target without it serves DRAM or an ordinary file".into()
            }
        };
        findings.push(Finding::new(
            Level::Note,
            "dax",
            "there is no device DAX and no fsdax mount",
            remedy,
        ));
    }
    findings.extend(
        regions
            .iter()
            .map(|region| persistence_domain(system, region)),
    );
    findings
}

fn device_dax(system: &System, name: &str) -> Option<Finding> {
    // Each region has an empty device, from which the next one would be made.
    let size = Size(
        system
            .read(&format!("{DAX_DEVICES}/{name}/size"))?
            .parse()
            .ok()
            .filter(|&size| size > 0)?,
    );
    let path = format!("/dev/{name}");
    let unusable = |why: &str, remedy: String| {
        Finding::new(
            Level::Warning,
            "dax",
            format!("{path} ({size}) {why}"),
            remedy,
        )
    };
    Some(
        if system
            .link(&format!("{DAX_DEVICES}/{name}/driver"))
            .as_deref()
            == Some("kmem")
        {
            unusable(
                "is in use as system RAM",
                format!("daxctl reconfigure-device --mode=devdax {name}"),
            )
        } else if access(
            system.0.join("dev").join(name),
            Access::READ_OK | Access::WRITE_OK,
        )
        .is_err()
        {
            unusable(
                "cannot be opened by this user",
                format!("run as root, or: chown $USER {path}"),
            )
        } else {
            Finding::ok("dax", format!("{path} is a device DAX of {size}"))
        },
    )
}

fn fsdax_mounts(system: &System) -> impl Iterator<Item = String> {
    let mount = |line: &str| {
        let [_, folder, _, options, ..] = Vec::from_iter(line.split(' '))[..] else {
            return None;
        };
        options
            .split(',')
            .any(|option| ["dax", "dax=always"].contains(&option))
            .then(|| folder.replace("\\040", " "))
    };
    Vec::from_iter(
        system
            .read("proc/mounts")
            .unwrap_or_default()
            .lines()
            .filter_map(mount),
    )
    .into_iter()
}

fn persistence_domain(system: &System, region: &str) -> Finding {
    const CHECK: &str = "persistence";
    match system
        .read(&format!("{NVDIMM_DEVICES}/{region}/persistence_domain"))
        .as_deref()
    {
        Some("cpu_cache") => Finding::ok(
            CHECK,
            format!("{region} is persistent from the CPU's caches on (eADR)"),
        ),
        Some("memory_controller") => Finding::ok(
            CHECK,
            format!(
                "{region} is persistent from the memory controller on (ADR); APM needs DDIO off for the card"
            ),
        ),
        _ => Finding::new(
            Level::Warning,
            CHECK,
            format!(
                "the firmware names no persistence domain for {region}, so flushed writes may not survive a power cut"
            ),
            "turn on ADR in the firmware; emulated PMem has none",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::testing::{assert_found, host};

    #[test]
    fn a_low_lock_limit_matters_only_to_rdma_users_whom_it_binds() {
        let level = |capabilities: &str, uid_map, limit, have_rdma| {
            let (_root, system) = host(&[
                ("proc/self/status", &format!("CapEff:\t{capabilities}\n")),
                ("proc/self/uid_map", uid_map),
            ]);
            locked_memory(&system, limit, have_rdma).level
        };
        let (everyone, low) = ("0 0 4294967295\n", Some(8 << 20));
        assert_eq!(level("0", everyone, low, true), Level::Warning);
        assert_eq!(level("0", everyone, low, false), Level::Note);
        assert_eq!(level("0", everyone, None, true), Level::Ok);
        assert_eq!(level("4000", everyone, low, true), Level::Ok);
        assert_eq!(level("4000", "0 1000 1\n", low, true), Level::Warning);
    }

    #[test]
    fn dax_devices_mounts_and_domains_are_listed() {
        let (_root, system) = host(&[
            ("sys/bus/dax/devices/dax0.0/size", "1073741824\n"),
            ("dev/dax0.0", ""),
            ("sys/bus/dax/devices/dax0.1/size", "0\n"),
            ("sys/bus/dax/devices/dax1.0/size", "1073741824\n"),
            ("sys/bus/dax/devices/dax1.0/driver", "-> ../../drivers/kmem"),
            (
                "sys/bus/nd/devices/region0/persistence_domain",
                "cpu_cache\n",
            ),
            ("sys/bus/nd/devices/region1/persistence_domain", "\n"),
            (
                "proc/mounts",
                "/dev/pmem2 /mnt/p\\040m ext4 rw,dax=always 0 0\n/dev/pmem3 /mnt/q xfs rw,dax=never 0 0\n",
            ),
        ]);
        let findings = persistent_memory(&system);
        assert_eq!(findings.len(), 5, "{findings:#?}");
        assert_found(
            &findings,
            Level::Ok,
            &["/dev/dax0.0 is a device DAX of 1 GiB"],
        );
        assert_found(
            &findings,
            Level::Warning,
            &["/dev/dax1.0", "system RAM", "daxctl"],
        );
        assert_found(&findings, Level::Ok, &["/mnt/p m is mounted as fsdax"]);
        assert_found(&findings, Level::Ok, &["region0", "eADR"]);
        assert_found(
            &findings,
            Level::Warning,
            &["no persistence domain for region1"],
        );
    }
}
