//! Disks that this machine lacks, as Linux describes them in sysfs and procfs.

use std::{fs, os::unix::fs::symlink};

use platform::{Device, System};

/// An NVMe disk with two partitions, and a RAID of two SATA disks.
#[rustfmt::skip]
const HOST: [(&str, &str); 24] = [
    ("sys/block/nvme0n1/dev", "259:0"),
    ("sys/block/nvme0n1/size", "4096"),
    ("sys/block/nvme0n1/device/model", "Quick\x1b980    "),
    ("sys/block/nvme0n1/queue/write_cache", "write back"),
    ("sys/block/nvme0n1/queue/fua", "1"),
    ("sys/block/nvme0n1/nvme0n1p1/dev", "259:1"),
    ("sys/block/nvme0n1/nvme0n1p1/partition", "1"),
    ("sys/block/nvme0n1/nvme0n1p2/dev", "259:2"),
    ("sys/block/nvme0n1/nvme0n1p2/partition", "2"),
    ("sys/class/block/nvme0n1", "-> ../../block/nvme0n1"),
    ("sys/class/block/nvme0n1p1", "-> ../../block/nvme0n1/nvme0n1p1"),
    ("sys/class/block/nvme0n1p2", "-> ../../block/nvme0n1/nvme0n1p2"),
    ("sys/block/nvme0c0n1/size", "4096"),
    ("sys/block/nvme0c0n1/hidden", "1"),
    ("sys/block/loop0/size", "0"),
    ("sys/block/sda/device/model", "Slow A"),
    ("sys/block/sdb/device/model", "Slow B"),
    ("sys/block/md0/size", "8"),
    ("sys/block/md0/ro", "1"),
    ("sys/block/md0/queue/write_cache", "write through"),
    ("sys/block/md0/queue/fua", "0"),
    ("sys/block/md0/slaves/sda", "-> ../../sda"),
    ("sys/block/md0/slaves/sdb", "-> ../../sdb"),
    ("sys/class/block/md0", "-> ../../block/md0"),
];

/// Contents that start with "-> " make a link.
fn host(more: &[(&str, &str)]) -> (tempfile::TempDir, System) {
    let root = tempfile::tempdir().unwrap();
    for (path, contents) in HOST.iter().chain(more) {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        match contents.strip_prefix("-> ") {
            Some(to) => symlink(to, path).unwrap(),
            None => fs::write(path, format!("{contents}\n")).unwrap(),
        }
    }
    let system = System(root.path().into());
    (root, system)
}

fn device(system: &System, name: &str) -> Device {
    system
        .block_device(&format!("/dev/{name}"))
        .unwrap()
        .unwrap()
}

#[test]
fn only_whole_disks_with_a_medium_are_listed() {
    let (_root, system) = host(&[]);
    let facts = |it: &Device| (it.describe().to_string(), it.size(), it.is_read_only());
    assert_eq!(
        Vec::from_iter(system.disks().iter().map(facts)),
        [
            (
                "md0, Slow A and Slow B, no write cache, no FUA".into(),
                4096,
                true
            ),
            (
                "nvme0n1, Quick 980, with a write cache, with FUA".into(),
                2 << 20,
                false
            ),
        ]
    );
}

#[test]
fn a_file_has_its_file_system_and_the_disk_under_its_partition() {
    let mount = "20 1 0:31 / / rw - btrfs /dev/nvme0n1p2 rw";
    let (root, system) = host(&[("proc/self/mountinfo", mount), ("file", "")]);
    assert_eq!(
        system.disk_at(&root.path().join("file")).to_string(),
        "nvme0n1p2, Quick 980, with a write cache, with FUA, file system btrfs"
    );
    assert_eq!(
        system.disk_at(&root.path().join("none")),
        Default::default()
    );
}

#[test]
fn whoever_has_a_partition_has_its_disk_and_not_its_neighbour() {
    for (path, contents, holder) in [
        (
            "proc/self/mountinfo",
            "20 1 259:2 / /mnt/a\\040b rw - ext4 /dev/root rw",
            "is mounted at /mnt/a b",
        ),
        (
            "proc/swaps",
            "Filename\n/dev/nvme0n1p2   partition\t8\t0\t-2",
            "is swap space",
        ),
        (
            "sys/block/nvme0n1/nvme0n1p2/holders/dm-3",
            "",
            "is a part of dm-3",
        ),
        ("sys/fs/xfs/nvme0n1p2/stats", "", "has a mounted xfs"),
        (
            "sys/fs/btrfs/1234/devices/nvme0n1p2",
            "",
            "has a mounted btrfs",
        ),
    ] {
        let (_root, system) = host(&[(path, contents)]);
        let holder = Some(format!("nvme0n1p2 {holder}"));
        assert_eq!(
            ["nvme0n1", "nvme0n1p1", "nvme0n1p2"].map(|it| device(&system, it).holder()),
            [holder.clone(), None, holder]
        );
    }
    assert_eq!(device(&host(&[]).1, "nvme0n1").holder(), None);
}
