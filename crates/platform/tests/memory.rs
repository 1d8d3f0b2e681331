//! Memory that this machine lacks, as Linux describes it in sysfs and procfs.

use std::{fs, os::unix::fs::symlink};

use platform::{Flushing, System};
use record::{Backing, BackingKind, Caveat, Medium, Method};

const NFIT: &str = "LNXSYSTM:00/LNXSYBUS:00/ACPI0012:00/ndbus0/region0";
const E820: &str = "platform/e820_pmem/ndbus0/region0";
const VIRTIO: &str = "pci0000:00/0000:00:05.0/virtio2/ndbus0/region0";
const CXL_PMEM: &str = "platform/ACPI0017:00/root0/nvdimm-bridge0/ndbus0/region0";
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
        (CXL_PMEM, "nd_pmem", ADR, Adr, true, ""),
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
