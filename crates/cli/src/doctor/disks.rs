//! The disks, and whether a server may drive them through io_uring.

use std::io;

use io_uring::IoUring;
use platform::{Device, System};

use super::finding::{Finding, Level};
use crate::{console::plain, units::Size};

const CHECK: &str = "disk";

pub fn list(system: &System) -> Vec<Finding> {
    let disks = system.disks();
    if disks.is_empty() {
        let remedy = "a client needs none; a target can still serve a file";
        return vec![Finding::new(
            Level::Note,
            CHECK,
            "sysfs shows no disk",
            remedy,
        )];
    }
    disks.iter().map(disk).collect()
}

fn disk(device: &Device) -> Finding {
    let what = format!("{}, {}", device.describe(), Size(device.size()));
    let note = |why: &str, remedy| {
        let message = plain(&format!("{what}: {why}")).replace('\n', " ");
        Finding::new(Level::Note, CHECK, message, remedy)
    };
    match device.holder() {
        _ if device.is_read_only() => note(
            "it is read-only",
            "serve another, or see `blockdev --setrw`",
        ),
        Some(holder) => note(
            &format!("in use, as {holder}"),
            "the whole device cannot be served: serve a file on it, or a partition that is free",
        ),
        None => Finding::ok(
            CHECK,
            format!("{what}: not mounted or held, though it may have data"),
        ),
    }
}

/// Tries both calls, since a seccomp profile can forbid either.
pub fn io_uring() -> Finding {
    let ring: io::Result<IoUring> = IoUring::builder().setup_clamp().build(1);
    judge(ring.and_then(|ring| ring.submit()).map(drop))
}

fn judge(trial: io::Result<()>) -> Finding {
    const CHECK: &str = "io_uring";
    match trial {
        Ok(()) => Finding::ok(CHECK, "it is allowed, so a disk gets many I/Os at a time"),
        Err(cause) => Finding::new(
            Level::Warning,
            CHECK,
            format!("it cannot be used ({cause}), so a disk gets one I/O at a time"),
            "to serve a disk, allow it in the container's seccomp profile, or with `sysctl \
             kernel.io_uring_disabled=0`; it needs Linux 5.6",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::testing::{assert_found, host};

    #[test]
    fn each_disk_is_listed_with_what_it_claims_and_who_has_it() {
        let (_root, system) = host(&[
            ("sys/block/nvme0n1/size", "2097152\n"),
            ("sys/block/nvme0n1/dev", "259:0\n"),
            ("sys/block/nvme0n1/device/model", "Quick 980   \n"),
            ("sys/block/nvme0n1/queue/write_cache", "write through\n"),
            ("sys/block/nvme0n1/queue/fua", "1\n"),
            ("sys/block/sda/size", "2048\n"),
            ("sys/block/sda/dev", "8:0\n"),
            ("sys/block/sda/holders/md0", ""),
            ("sys/block/sr0/size", "2048\n"),
            ("sys/block/sr0/ro", "1\n"),
        ]);
        let findings = list(&system);
        let free = "nvme0n1, Quick 980, no write cache, with FUA, 1 GiB: not mounted or held";
        assert_found(&findings, Level::Ok, &[free]);
        assert_found(&findings, Level::Note, &["in use, as sda is a part of md0"]);
        assert_found(&findings, Level::Note, &["sr0", "read-only"]);
        assert_found(&list(&host(&[]).1), Level::Note, &["no disk"]);
    }

    #[test]
    fn a_ban_on_io_uring_is_a_warning() {
        let finding = judge(Err(rustix::io::Errno::PERM.into()));
        assert_found(&[finding], Level::Warning, &["not permitted", "seccomp"]);
    }
}
