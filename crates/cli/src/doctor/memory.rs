//! The locked-memory limit, and persistent memory.

use std::io;

use platform::{DaxDevice, Device, Flushing, System};
use record::{BackingKind, Medium, Verdict};
use rustix::fs::{Access, access};

use super::finding::{Finding, Level};
use crate::units::Size;

/// The built-in plan's largest workspace, and as much again for buffers and queues.
const AMPLE_LOCK_LIMIT: u64 = 2 << 30;

pub fn locked_memory(system: &System, limit: Option<u64>, have_rdma: bool) -> Finding {
    const CHECK: &str = "locked memory";
    match limit {
        None => Finding::ok(CHECK, "no limit"),
        Some(_) if platform::limits::may_lock_any_memory(system) => {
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
                "the limit is {}, and RDMA locks all buffers, and the whole of a workspace in memory",
                Size(limit)
            ),
            "put `USER - memlock unlimited` in /etc/security/limits.conf and log in again; \
             for a service, LimitMEMLOCK=infinity",
        ),
    }
}

pub fn persistent_memory(system: &System) -> Vec<Finding> {
    examine_memory(system).unwrap_or_else(|cause| {
        let message = format!("cannot read in sysfs which memory is persistent: {cause}");
        let remedy = "check that /sys is readable, and `ulimit -n`";
        vec![Finding::new(Level::Warning, "persistence", message, remedy)]
    })
}

fn examine_memory(system: &System) -> io::Result<Vec<Finding>> {
    let flushing = Flushing::of_this_process(system)?;
    let mut findings = Vec::new();
    // Each region has an empty device, from which the next one would be made.
    for dax in system.dax_devices()?.iter().filter(|dax| dax.size > 0) {
        findings.push(device_dax(system, flushing, dax)?);
    }
    for line in system.read("proc/mounts").unwrap_or_default().lines() {
        findings.extend(fsdax_mount(system, flushing, line)?);
    }
    let regions = system.regions()?;
    if findings.is_empty() {
        let remedy = match regions.first() {
            Some((region, _)) => format!(
                "make a device DAX, which erases the namespace: ndctl create-namespace --mode=devdax --region={region}"
            ),
            None => "a client needs none; a target without it serves a disk or DRAM".into(),
        };
        findings.push(Finding::new(
            Level::Note,
            "dax",
            "there is no device DAX and no fsdax mount",
            remedy,
        ));
    }
    for (name, device) in &regions {
        findings.push(region(flushing, name, device)?);
    }
    if flushing.is_skipped {
        findings.push(Finding::new(
            Level::Note,
            "persistence",
            "CPU flushes are skipped (eADR or PMEM_NO_FLUSH=1), on DRAM too",
            "for figures that compare with flushed ones, start the server with PMEM_NO_FLUSH=0",
        ));
    }
    Ok(findings)
}

/// Gives the engine's verdict in the engine's words.
fn judged(check: &'static str, what: String, verdict: Verdict) -> Finding {
    let message = format!("{what} ({verdict})");
    let remedy = match (verdict.persistent, verdict.caveat) {
        (true, None) => return Finding::ok(check, message),
        (true, Some(_)) => {
            "flushed writes may not survive a power cut: turn on ADR in the firmware; emulated PMem has none"
        }
        (false, _) => "it can be served, but its figures are not those of persistent writes",
    };
    Finding::new(Level::Warning, check, message, remedy)
}

fn device_dax(system: &System, flushing: Flushing, dax: &DaxDevice) -> io::Result<Finding> {
    let (path, size) = (format!("/dev/{}", dax.name), Size(dax.size));
    let node = system.0.join("dev").join(&dax.name);
    let obstacle =
        dax.obstacle()
            .or_else(|| match access(&node, Access::READ_OK | Access::WRITE_OK) {
                Ok(()) => None,
                Err(_) if !node.exists() => {
                    Some(("has no node here", "pass it into this container".into()))
                }
                Err(_) => Some((
                    "cannot be opened by this user",
                    format!("run as root, or: chown $USER {path}"),
                )),
            });
    if let Some((why, remedy)) = obstacle {
        let message = format!("{path} ({size}) {why}");
        return Ok(Finding::new(Level::Warning, "dax", message, remedy));
    }
    let backing = flushing.backing(BackingKind::DeviceDax, Some(&dax.device))?;
    let what = format!("{path} is a device DAX of {size}");
    Ok(judged("dax", what, backing.own_verdict()))
}

/// `None` unless this line of `/proc/mounts` has DAX.
fn fsdax_mount(system: &System, flushing: Flushing, line: &str) -> io::Result<Option<Finding>> {
    let [node, folder, _, options, ..] = Vec::from_iter(line.split(' '))[..] else {
        return Ok(None);
    };
    if !options
        .split(',')
        .any(|it| ["dax", "dax=always"].contains(&it))
    {
        return Ok(None);
    }
    let (folder, device) = (folder.replace("\\040", " "), system.block_device(node)?);
    // The kernel refuses a synchronous mapping of virtio-pmem, so the engine uses `fdatasync`.
    let (kind, how) = match device.as_ref().map(Device::medium).transpose()? {
        Some(Medium::Virtio) => (
            BackingKind::File,
            "is on virtio-pmem, and holds ordinary files",
        ),
        _ => (BackingKind::Fsdax, "is mounted as fsdax"),
    };
    let verdict = flushing.backing(kind, device.as_ref())?.own_verdict();
    Ok(Some(judged("dax", format!("{folder} {how}"), verdict)))
}

fn region(flushing: Flushing, name: &str, device: &Device) -> io::Result<Finding> {
    let backing = flushing.backing(BackingKind::DeviceDax, Some(device))?;
    let domain = match backing.medium {
        Some(Medium::Eadr) => "has eADR, which saves the CPU's caches",
        Some(Medium::Adr) => "has ADR, so APM needs DDIO off for the card",
        _ => "is an NVDIMM region",
    };
    let what = format!("{name} {domain}");
    Ok(judged("persistence", what, backing.own_verdict()))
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
    fn dax_devices_mounts_and_regions_get_the_engines_verdict() {
        let (_root, system) = host(&[
            ("sys/ndbus0/region0/persistence_domain", "cpu_cache\n"),
            ("sys/ndbus0/region0/dax0.0/size", "1073741824\n"),
            ("sys/ndbus0/region0/dax0.0/driver", "-> device_dax"),
            ("sys/ndbus0/region1/block/pmem1/size", "8\n"),
            ("sys/ndbus0/region2/devtype", "nd_volatile\n"),
            (
                "sys/ndbus0/region2/persistence_domain",
                "memory_controller\n",
            ),
            ("sys/hmem.3/dax3.0/size", "1073741824\n"),
            ("sys/hmem.3/dax3.0/driver", "-> device_dax"),
            (
                "sys/bus/dax/devices/dax0.0",
                "-> ../../../ndbus0/region0/dax0.0",
            ),
            ("sys/bus/dax/devices/dax0.1/size", "0\n"),
            ("sys/bus/dax/devices/dax3.0", "-> ../../../hmem.3/dax3.0"),
            ("sys/bus/dax/devices/dax4.0/size", "1073741824\n"),
            ("sys/bus/dax/devices/dax4.0/driver", "-> ../../drivers/kmem"),
            ("sys/bus/nd/devices/region0", "-> ../../../ndbus0/region0"),
            ("sys/bus/nd/devices/region1", "-> ../../../ndbus0/region1"),
            ("sys/bus/nd/devices/region2", "-> ../../../ndbus0/region2"),
            (
                "sys/class/block/pmem1",
                "-> ../../ndbus0/region1/block/pmem1",
            ),
            ("dev/dax0.0", ""),
            ("dev/dax3.0", ""),
            (
                "proc/mounts",
                "/dev/pmem1 /mnt/p\\040m ext4 rw,dax=always 0 0\n/dev/pmem3 /mnt/q xfs rw,dax=never 0 0\n",
            ),
        ]);
        let findings = persistent_memory(&system);
        let unnamed = "(persistent, but the firmware names no persistence domain)";
        let expected: [(_, &[_]); 7] = [
            (
                Level::Ok,
                &["/dev/dax0.0 is a device DAX of 1 GiB (persistent)"],
            ),
            (
                Level::Warning,
                &["/dev/dax3.0", "not persistent", "soft-reserved"],
            ),
            (Level::Warning, &["/dev/dax4.0", "system RAM", "daxctl"]),
            (Level::Warning, &["/mnt/p m is mounted as fsdax", unnamed]),
            (Level::Ok, &["region0", "eADR"]),
            (Level::Warning, &["region1", unnamed]),
            (Level::Warning, &["region2", "not persistent", "volatile"]),
        ];
        assert_eq!(findings.len(), expected.len(), "{findings:#?}");
        for (level, words) in expected {
            assert_found(&findings, level, words);
        }
    }
}
