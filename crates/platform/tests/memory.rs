//! Memory that this machine lacks, as Linux describes it in sysfs and procfs.

use std::{fs, os::unix::fs::symlink, path::Path};

use platform::{Flushing, System};
use record::{Backing, BackingKind, Caveat, Medium, Method};

const NFIT: &str = "LNXSYSTM:00/LNXSYBUS:00/ACPI0012:00/ndbus0/region0";
const E820: &str = "platform/e820_pmem/ndbus0/region0";
const VIRTIO: &str = "pci0000:00/0000:00:05.0/virtio2/ndbus0/region0";
const CXL_PMEM: &str = "platform/ACPI0017:00/root0/nvdimm-bridge0/ndbus0/region0";
const DEVICE_TREE: &str = "platform/100000000.pmem/ndbus0/region0";
const CXL_RAM: &str = "platform/ACPI0017:00/root0/decoder0.0/region0/dax_region0";
const HMEM: &str = "platform/hmem.0";
const ADR: &str = "memory_controller";
const EADR: &str = "cpu_cache";

struct Host {
    system: System,
    _root: tempfile::TempDir,
}

impl Host {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        Self {
            system: System(root.path().into()),
            _root: root,
        }
    }

    fn file(&self, path: &str, text: &str) {
        let path = self.system.0.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }

    fn link(&self, path: &str, to: &str) {
        let (path, to) = (self.system.0.join(path), self.system.0.join(to));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::create_dir_all(&to).unwrap();
        symlink(to, path).unwrap();
    }

    /// A host with `dax0.0` under `parent`, which is an NVDIMM region if it has a `devtype`.
    fn with_dax(parent: &str, devtype: &str, domain: &str, driver: &str) -> Self {
        let (host, parent) = (Self::new(), format!("sys/devices/{parent}"));
        let mut device = format!("{parent}/dax0.0");
        if !devtype.is_empty() {
            device += "/dax0.0";
            host.file(&format!("{parent}/devtype"), devtype);
            host.link("sys/bus/nd/devices/region0", &parent);
        }
        if !domain.is_empty() {
            host.file(&format!("{parent}/persistence_domain"), domain);
        }
        if !driver.is_empty() {
            let driver = format!("sys/bus/dax/drivers/{driver}");
            host.link(&format!("{device}/driver"), &driver);
        }
        host.file(&format!("{device}/size"), "1073741824");
        host.link("sys/bus/dax/devices/dax0.0", &device);
        host
    }

    fn dax(&self, pmem_no_flush: Option<&str>) -> Backing {
        let device = self.system.dax_device("dax0.0").unwrap().unwrap().device;
        Flushing::new(&self.system, pmem_no_flush)
            .unwrap()
            .backing(BackingKind::DeviceDax, Some(&device))
            .unwrap()
    }
}

fn nfit(domain: &str) -> Host {
    Host::with_dax(NFIT, "nd_pmem", domain, "device_dax")
}

#[test]
fn each_kind_of_device_dax_has_its_verdict() {
    use Medium::*;
    for (parent, devtype, domain, medium, persistent, words) in [
        (NFIT, "nd_pmem", ADR, Adr, true, ""),
        (NFIT, "nd_pmem", EADR, Eadr, true, ""),
        (
            NFIT,
            "nd_pmem",
            "",
            UnnamedDomain,
            true,
            "no persistence domain",
        ),
        (NFIT, "nd_volatile", ADR, VolatileRegion, false, "volatile"),
        (NFIT, "nd_volatile", EADR, VolatileRegion, false, "volatile"),
        (self::E820, "nd_pmem", "", Medium::E820, false, "memmap="),
        (VIRTIO, "nd_pmem", "", Virtio, false, "virtio-pmem"),
        (CXL_PMEM, "nd_pmem", ADR, AssumedAdr, true, "without asking"),
        (
            DEVICE_TREE,
            "nd_pmem",
            ADR,
            AssumedAdr,
            true,
            "without asking",
        ),
        (CXL_RAM, "", "", CxlRam, false, "CXL"),
        (HMEM, "", "", SoftReserved, false, "soft-reserved"),
        ("platform/novel.0", "", "", Unknown, false, "no NVDIMM bus"),
    ] {
        let backing = Host::with_dax(parent, devtype, domain, "device_dax").dax(None);
        let verdict = backing.own_verdict();
        assert_eq!(
            (backing.medium, verdict.persistent),
            (Some(medium), persistent)
        );
        assert_eq!(verdict.caveat.is_none(), words.is_empty(), "{verdict}");
        assert!(verdict.to_string().contains(words), "{verdict}");
        assert_eq!(backing.verdict(Method::Apm, true), verdict, "APM on a card");
    }
}

#[test]
fn on_arm64_a_flush_is_persistent_only_with_dc_cvap_or_eadr() {
    for (domain, features, persistent) in [
        (ADR, "fp asimd dcpop sve", true),
        (ADR, "fp asimd dcpodp", false),
        ("", "fp asimd", false),
        (EADR, "fp asimd", true),
    ] {
        let host = nfit(domain);
        let cpu = format!("Features\t: {features}\nCPU implementer\t: 0x41\nCPU part\t: 0xd0c");
        host.file("proc/cpuinfo", &cpu);
        let verdict = host.dax(None).own_verdict();
        assert_eq!(verdict.persistent, persistent, "{domain} {features}");
        assert_eq!(verdict.to_string().contains("DC CVAP"), !persistent);
        let model = host.system.cpu_model().unwrap();
        assert_eq!(model, "arm64, implementer 0x41, part 0xd0c");
    }
}

#[test]
fn apm_needs_direct_writes_and_either_a_card_or_eadr() {
    for (domain, is_software, direct_writes, caveat) in [
        (ADR, false, true, None),
        (ADR, false, false, Some(Caveat::ApmWithoutDirectWrites)),
        (ADR, true, true, Some(Caveat::ApmOnSoftware)),
        ("", true, true, Some(Caveat::ApmOnSoftware)),
        (EADR, true, true, None),
    ] {
        let backing = nfit(domain).dax(None).or_behind(is_software);
        let verdict = backing.verdict(Method::Apm, direct_writes);
        assert_eq!(
            (verdict.persistent, verdict.caveat),
            (caveat.is_none(), caveat)
        );
        assert!(backing.own_verdict().persistent);
    }
}

#[test]
fn skipped_flushes_are_known_of_any_memory_and_are_safe_only_with_eadr() {
    for (domain, variable, is_skipped, persistent) in [
        (EADR, None, true, true),
        (EADR, Some("0"), false, true),
        (ADR, None, false, true),
        (ADR, Some("1"), true, false),
        (ADR, Some("01"), false, true),
    ] {
        let host = nfit(domain);
        let flushing = Flushing::new(&host.system, variable).unwrap();
        let skipped_on = |kind| flushing.backing(kind, None).unwrap().flushes_skipped;
        assert_eq!(skipped_on(BackingKind::Dram), Some(is_skipped));
        assert_eq!(skipped_on(BackingKind::File), Some(false));
        let verdict = host.dax(variable).own_verdict();
        assert_eq!(verdict.persistent, persistent);
        assert_eq!(verdict.caveat, (!persistent).then_some(Caveat::NoFlush));
    }
    let mixed = nfit(EADR);
    mixed.file("sys/bus/nd/devices/region1/persistence_domain", ADR);
    assert!(!Flushing::new(&mixed.system, None).unwrap().is_skipped);
    assert!(!Flushing::new(&Host::new().system, None).unwrap().is_skipped);
}

#[test]
fn a_device_that_cannot_be_mapped_says_why() {
    let obstacle = |driver| {
        let host = Host::with_dax(HMEM, "", "", driver);
        host.system
            .dax_device("dax0.0")
            .unwrap()
            .unwrap()
            .obstacle()
    };
    let (why, remedy) = obstacle("kmem").unwrap();
    assert!(why.contains("system RAM") && remedy.contains("--mode=devdax"));
    assert!(obstacle("").unwrap().0.contains("no driver"));
    assert_eq!(obstacle("device_dax"), None);
}

#[test]
fn a_file_is_as_good_as_the_worst_device_under_it() {
    let host = nfit(ADR);
    let [real, emulated, disk, zram, mapper] = [
        format!("{NFIT}/pfn0.0/block/pmem0/pmem0p1"),
        format!("{E820}/namespace0.0/block/pmem1"),
        "pci0000:00/0000:00:06.0/virtio3/block/vda".into(),
        "virtual/block/zram0".into(),
        "virtual/block/dm-0".into(),
    ]
    .map(|path| {
        let (name, folder) = (
            path.rsplit('/').next().unwrap(),
            format!("sys/devices/{path}"),
        );
        host.link(&format!("sys/class/block/{name}"), &folder);
        folder
    });
    host.link(&format!("{mapper}/slaves/pmem0p1"), &real);
    host.link(&format!("{mapper}/slaves/pmem1"), &emulated);
    for (folder, kind, persistent) in [
        (&real, BackingKind::Fsdax, true),
        (&mapper, BackingKind::Fsdax, false),
        (&disk, BackingKind::File, true),
        (&emulated, BackingKind::File, false),
        (&zram, BackingKind::File, false),
    ] {
        let device = host.system.block_device(folder).unwrap().unwrap();
        let backing = Flushing::new(&host.system, None)
            .unwrap()
            .backing(kind, Some(&device))
            .unwrap();
        let verdict = backing.own_verdict();
        assert_eq!(
            (verdict.persistent, verdict.caveat.is_none()),
            (persistent, persistent),
            "{folder}"
        );
    }
}

const DISK: &str = "pci0000:00/0000:00:06.0/virtio3/block/vda";

impl Host {
    /// A block device with the number `MINOR` of major 9, and its folder.
    fn block(&self, minor: u32, path: &str) -> String {
        let folder = format!("sys/devices/{path}");
        let name = path.rsplit('/').next().unwrap();
        self.link(&format!("sys/class/block/{name}"), &folder);
        self.link(&format!("sys/dev/block/9:{minor}"), &folder);
        folder
    }

    /// Each is `PARENT DEVICE FOLDER TYPE SOURCE OPTIONS`, has a file `file`, and is numbered from 1.
    fn mount(&self, mounts: &[&str]) {
        let lines = (1..).zip(mounts).map(|(id, mount)| {
            let [parent, device, folder, rest] = Vec::from_iter(mount.splitn(4, ' '))[..] else {
                panic!("{mount}");
            };
            self.file(&format!(".{}/file", folder.replace("\\040", " ")), "");
            format!("{id} {parent} {device} / {folder} rw - {rest}")
        });
        self.file("proc/self/mountinfo", &Vec::from_iter(lines).join("\n"));
    }

    fn verdict_on(&self, file: &str) -> (Option<Medium>, bool) {
        let medium = self.system.medium_under(Path::new(file)).unwrap();
        let backing = Backing::new(BackingKind::File, Some(medium), false);
        let verdict = backing.own_verdict();
        assert_eq!(verdict.caveat.is_some(), backing.medium.is_some(), "{file}");
        (backing.medium, verdict.persistent)
    }
}

const ON_DISK: (Option<Medium>, bool) = (None, true);
const IN_RAM: (Option<Medium>, bool) = (Some(Medium::RamDisk), false);
const HIDDEN: (Option<Medium>, bool) = (Some(Medium::Hidden), true);
const UNSYNCED: (Option<Medium>, bool) = (Some(Medium::Unsynced), false);

#[test]
fn a_file_is_followed_through_loops_overlays_and_pools() {
    let host = Host::new();
    let disk = host.block(0, DISK);
    host.file(&format!("{disk}/queue/write_cache"), "write back");
    let files = [
        "/in ram/file",
        "/file",
        "/loop1/file",
        "/file (deleted)",
        "/of/another/namespace",
        "/circle/file",
    ];
    for (minor, file) in (1..).zip(files) {
        let device = host.block(minor, &format!("virtual/block/loop{minor}"));
        host.file(&format!("{device}/loop/backing_file"), file);
    }
    let partition = host.block(7, "virtual/block/loop1/loop1p1");
    host.file(&format!("{partition}/partition"), "1");
    let raid = host.block(8, "virtual/block/md0");
    host.link(&format!("{raid}/slaves/vda"), &disk);
    host.link(&format!("{raid}/slaves/loop1p1"), &partition);
    let mapper = host.block(9, "virtual/block/dm-0");
    host.link(&format!("{mapper}/slaves/md0"), &raid);
    let uncached = host.block(10, "pci0000:00/0000:00:07.0/virtio4/block/vdb");
    host.file(&format!("{uncached}/queue/write_cache"), "write through");
    host.link("sys/fs/btrfs/a/devices/vda", &disk);
    host.link("sys/fs/btrfs/b/devices/vdb", &uncached);
    host.link("sys/fs/btrfs/b/devices/md0", &raid);
    host.file("sys/fs/btrfs/features/zoned", "0");

    let deleted = (Some(Medium::DeletedFile), false);
    #[rustfmt::skip]
    let mounts = [
        ("0 9:0 / ext4 /dev/root rw", ON_DISK),
        ("1 0:1 /in\\040ram tmpfs none rw", IN_RAM),
        // The next hides this one, and the one after lies on top of that.
        ("1 9:0 /covered/below ext4 /dev/vda rw", IN_RAM),
        ("1 9:0 /covered ext4 /dev/vda rw", IN_RAM),
        ("4 0:2 /covered tmpfs none rw", IN_RAM),
        ("1 9:1 /loop1 ext4 /dev/loop1 rw", IN_RAM),
        ("1 9:2 /loop2 ext4 /dev/loop2 rw", ON_DISK),
        ("1 9:3 /loop3 ext4 /dev/loop3 rw", IN_RAM),
        ("1 9:4 /loop4 ext4 /dev/loop4 rw", deleted),
        ("1 9:5 /loop5 ext4 /dev/loop5 rw", HIDDEN),
        ("1 9:6 /circle ext4 /dev/loop6 rw", HIDDEN),
        ("1 9:7 /partition xfs /dev/loop1p1 rw", IN_RAM),
        ("1 9:9 /mapped ext4 /dev/dm-0 rw", IN_RAM),
        ("1 0:3 /over-ram overlay none rw,lowerdir=/loop2,upperdir=/in\\040ram", IN_RAM),
        ("1 0:4 /over-disk overlay none rw,lowerdir=/loop1,upperdir=/loop2", ON_DISK),
        ("1 0:5 /container overlay none rw,upperdir=/of/the/host", HIDDEN),
        ("1 0:6 /relative overlay none rw,upperdir=loop2", HIDDEN),
        ("1 0:7 /volatile overlay none rw,upperdir=/loop2,volatile", UNSYNCED),
        ("1 0:8 /volatile-6.5 overlay none rw,upperdir=/loop2,fsync=volatile", UNSYNCED),
        ("1 9:0 /cached ext4 /dev/vda rw,nobarrier", UNSYNCED),
        ("1 9:10 /uncached ext4 /dev/vdb rw,nobarrier", ON_DISK),
        ("1 0:9 /btrfs btrfs /dev/vda rw", ON_DISK),
        ("1 0:10 /pool btrfs /dev/vdb rw", IN_RAM),
        ("1 0:11 /bcachefs bcachefs /dev/vda:/dev/loop1 rw", IN_RAM),
        ("1 0:12 /zfs zfs tank rw", HIDDEN),
        ("1 0:13 /nfs nfs4 filer:/export rw", HIDDEN),
        ("1 0:14 /fuse fuse.sshfs filer: rw", HIDDEN),
        ("1 9:0 /ntfs fuseblk /dev/vda rw", HIDDEN),
    ];
    host.mount(&mounts.map(|(mount, _)| mount));
    for (mount, expected) in mounts {
        let folder = mount.split(' ').nth(2).unwrap().replace("\\040", " ");
        let file = Path::new(&folder).join("file");
        assert_eq!(host.verdict_on(file.to_str().unwrap()), expected, "{mount}");
    }
}

#[test]
fn a_disk_that_is_not_this_hosts_hardware_is_told_from_one_that_is() {
    let multipath = "virtual/nvme-subsystem/nvme-subsys0/nvme0n1";
    let controller = "sys/devices/virtual/nvme-subsystem/nvme-subsys0/nvme0/transport";
    #[rustfmt::skip]
    let disks = [
        ("pci0000:00/0000:00:01.0/nvme/nvme0/nvme0n1", None, ON_DISK),
        ("pci0000:00/0000:00:1f.2/ata1/host0/target0:0:0/0:0:0:0/block/sda", None, ON_DISK),
        (multipath, Some((controller, "pcie")), ON_DISK),
        (multipath, Some((controller, "rdma")), HIDDEN),
        ("virtual/nvme-fabrics/ctl/nvme0/nvme0n1", None, HIDDEN),
        ("platform/host2/session1/target2:0:0/2:0:0:0/block/sdb", None, HIDDEN),
        ("rbd/0/block/rbd0", None, HIDDEN),
        ("virtual/block/nbd0", None, HIDDEN),
        ("virtual/ublk-char/ublkc0/ublkb0", None, HIDDEN),
        ("virtual/block/ram0", None, IN_RAM),
        ("virtual/block/nullb0", None, IN_RAM),
        ("virtual/block/fast", Some(("sys/kernel/config/nullb/fast/power", "1")), IN_RAM),
        ("pseudo_0/adapter0/host3/target3:0:0/3:0:0:0/block/sdc", None, IN_RAM),
    ];
    for (path, attribute, expected) in disks {
        let host = Host::new();
        host.block(0, path);
        attribute.inspect(|(file, text)| host.file(file, text));
        host.mount(&["0 9:0 / ext4 /dev/root rw"]);
        assert_eq!(host.verdict_on("/file"), expected, "{path}");
    }
}

#[test]
fn a_mapping_has_huge_pages_only_if_it_has_all_that_fit() {
    let huge = platform::huge_page_size();
    // In huge pages: the mapping, and the kernel's entry for it.
    for (length, listed, field, pages, expected) in [
        (4.0, 4.0, "AnonHugePages", 4, Some(true)),
        (4.5, 4.5, "ShmemPmdMapped", 4, Some(true)),
        (4.0, 4.0, "AnonHugePages", 3, Some(false)),
        (0.5, 0.5, "AnonHugePages", 0, Some(false)),
        (4.0, 4.0, "KernelPageSize", 1, Some(true)),
        (4.0, 8.0, "AnonHugePages", 8, Some(true)),
        (4.0, 8.0, "AnonHugePages", 4, None),
    ] {
        let (host, end) = (Host::new(), |pages| huge + (pages * huge as f64) as u64);
        let (listed, size) = (end(listed), pages * huge / 1024);
        let entry = format!("{huge:x}-{listed:x} rw-p 00000000 00:00 0 \n{field}: {size} kB");
        host.file("proc/self/smaps", &entry);
        let found = host.system.has_huge_pages(huge..end(length));
        assert_eq!(found, expected, "{entry}");
    }
}

/// A link to itself fails every call with ELOOP, as a process without descriptors fails with EMFILE.
#[test]
fn what_cannot_be_read_gives_no_verdict() {
    let (region, mapper) = (
        format!("sys/devices/{NFIT}"),
        "sys/devices/virtual/block/dm-0",
    );
    for unreadable in [
        format!("{region}/devtype"),
        format!("{region}/persistence_domain"),
        format!("{mapper}/slaves"),
        format!("{mapper}/slaves/pmem0"),
        format!("{mapper}/partition"),
        "sys/dev/block/0:7".into(),
        "sys/bus/nd/devices".into(),
    ] {
        let host = Host::with_dax(NFIT, "nd_volatile", ADR, "device_dax");
        host.link(
            &format!("{mapper}/slaves/pmem0"),
            &format!("{region}/block/pmem0"),
        );
        host.link("sys/dev/block/0:7", mapper);
        let is_persistent = || {
            let device = host.system.block_device_numbered(7)?;
            let backing =
                Flushing::new(&host.system, None)?.backing(BackingKind::File, device.as_ref());
            backing.map(|backing| backing.persistent)
        };
        assert!(!is_persistent().unwrap());

        let path = host.system.0.join(&unreadable);
        _ = fs::rename(&path, host.system.0.join("moved"));
        symlink(&path, &path).unwrap();
        assert!(is_persistent().is_err(), "{unreadable}");
    }
}

#[test]
fn a_nearly_full_cgroup_leaves_what_is_unused_and_its_page_cache() {
    for (membership, mount, limit, usage, total) in [
        ("0::/a/b", "", "memory.max", "memory.current", ""),
        (
            "4:memory:/a/b\n0::/",
            "memory",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_",
        ),
    ] {
        let host = Host::new();
        host.file("proc/meminfo", "MemAvailable:    8 kB");
        host.file("proc/self/cgroup", membership);
        assert_eq!(host.system.available_memory(), Some(8192));
        let file =
            |name: &str, text: &str| host.file(&format!("sys/fs/cgroup/{mount}/a/{name}"), text);
        file(&format!("b/{limit}"), "5000");
        file(&format!("b/{usage}"), "100");
        assert_eq!(host.system.available_memory(), Some(4900));
        file(limit, "7000");
        file(usage, "6900");
        file(
            "memory.stat",
            &format!("{total}shmem 500\n{total}active_file 20\n{total}inactive_file 3"),
        );
        assert_eq!(host.system.available_memory(), Some(123));
    }
}
