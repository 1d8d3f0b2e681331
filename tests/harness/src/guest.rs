//! What only `tests/lab/guest` has.

use crate::output_of;
use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

/// The RDMA device's addresses, on the interface `d0`.
pub const ADDRESS: &str = "192.0.2.1";
pub const IPV6_ADDRESS: &str = "2001:db8::1";

pub fn inside() -> bool {
    static INSIDE: LazyLock<bool> = LazyLock::new(|| {
        fs::read_to_string("/proc/cmdline").is_ok_and(|line| line.contains("fiorpma.lab"))
    });
    *INSIDE
}

/// Call this before touching devices or links, so that `--ignored` on a host harms nothing.
#[track_caller]
pub fn require() {
    assert!(inside(), "this test runs in the guest: make test-guest");
}

pub fn is_iwarp() -> bool {
    Path::new("/sys/class/infiniband/siw0").exists()
}

pub fn device() -> &'static str {
    if is_iwarp() { "siw0" } else { "rxe0" }
}

pub fn link_kind() -> &'static str {
    if is_iwarp() { "iWARP" } else { "RoCE" }
}

/// Debian testing has no librpma, and Debian 13's cannot connect on iWARP.
pub fn librpma_works() -> bool {
    require();
    match &*env::var("LAB_DEBIAN").unwrap_or_default() {
        "forky" => false,
        "trixie" => !is_iwarp(),
        _ => true,
    }
}

/// The NVDIMM's region in sysfs. Soft-reserved memory takes a number from the same series.
pub fn region() -> PathBuf {
    require();
    let devices = fs::read_dir("/sys/bus/nd/devices").unwrap().flatten();
    let mut regions = devices.filter(|it| it.file_name().to_string_lossy().starts_with("region"));
    regions.next().expect("the guest has an NVDIMM").path()
}

fn region_number() -> String {
    let region = region().to_string_lossy().into_owned();
    region.rsplit("region").next().unwrap().into()
}

/// The name of a DAX device that has `parent` in its path in sysfs.
fn dax_under(parent: &str) -> Option<String> {
    let mut devices = fs::read_dir("/sys/bus/dax/devices").ok()?.flatten();
    let found = devices.find(|device| {
        fs::read_link(device.path()).is_ok_and(|path| path.to_string_lossy().contains(parent))
    });
    found?.file_name().into_string().ok()
}

/// Ways to keep a program from RDMA, for [`after`], and the cause and remedy that each must bring.
#[rustfmt::skip]
pub const BROKEN_RDMA: [(&str, [&str; 2]); 4] = [
    ("rm /dev/infiniband/rdma_cm", ["/dev/infiniband/rdma_cm is missing", "modprobe rdma_ucm"]),
    ("rm /dev/infiniband/uverbs0", ["/dev/infiniband/uverbs0 is missing", "modprobe ib_uverbs"]),
    ("chmod 0 /dev/infiniband/uverbs0", ["may not open /dev/infiniband/uverbs0", "chmod"]),
    ("mount -t tmpfs none /etc/libibverbs.d", ["no provider that can open ", "ibverbs-providers"]),
];

/// A wrapper that runs `change` first, on the program's own mounts and copy of `/dev/infiniband`.
/// The program is bound by permissions.
pub fn after(change: &str) -> [String; 6] {
    require();
    let script = format!(
        "cp -a /dev/infiniband nodes && mount -t tmpfs none /dev/infiniband && \
         cp -a nodes/* /dev/infiniband && {change} && \
         exec setpriv --bounding-set=-dac_override \"$@\""
    );
    ["unshare", "--mount", "sh", "-c", &script, "sh"].map(String::from)
}

/// Makes the NVDIMM a device DAX, if it is not one yet, and gives its path. Its contents are arbitrary.
pub fn device_dax() -> PathBuf {
    let find = || Some(Path::new("/dev").join(dax_under("/ndbus")?)).filter(|path| path.exists());
    require();
    if find().is_none() {
        reconfigure_nvdimm("devdax");
    }
    crate::wait_until("a device DAX", find)
}

/// Binds the soft-reserved memory to `driver`, `device_dax` or `kmem`, and gives its path.
pub fn soft_reserved_dax(driver: &str) -> PathBuf {
    require();
    let name = dax_under("/hmem.").expect("soft-reserved memory: boot with LAB_HMEM=1");
    let bound = Path::new("/sys/bus/dax/devices").join(&name).join("driver");
    if let Ok(old) = fs::canonicalize(&bound) {
        fs::write(old.join("unbind"), &name).unwrap();
    }
    let new = Path::new("/sys/bus/dax/drivers").join(driver);
    for request in ["new_id", "remove_id"] {
        fs::write(new.join(request), &name).unwrap();
    }
    assert_eq!(fs::canonicalize(bound).unwrap(), new);
    Path::new("/dev").join(name)
}

/// A file system that is unmounted on drop.
pub struct Mount(PathBuf);

impl Mount {
    /// A fresh ext4 on the NVDIMM, mounted with `dax`.
    pub fn fsdax(folder: PathBuf) -> Self {
        reconfigure_nvdimm("fsdax");
        let device = format!("/dev/pmem{}", region_number());
        let options = [
            "-qF",
            "-b4096",
            "-O^has_journal",
            "-Enodiscard",
            &device,
            "64m",
        ];
        output_of(Command::new("mkfs.ext4").args(options));
        Self::new(&["-o", "dax", &device], folder)
    }

    /// `mount ARGUMENTS FOLDER`, after making the folder.
    pub fn new(arguments: &[&str], folder: PathBuf) -> Self {
        require();
        fs::create_dir(&folder).unwrap();
        output_of(Command::new("mount").args(arguments).arg(&folder));
        Self(folder)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

fn reconfigure_nvdimm(mode: &str) {
    let namespace = format!("--reconfig=namespace{}.0", region_number());
    let options = "create-namespace --force --align=4096 --map=mem --mode";
    output_of(
        Command::new("ndctl")
            .args(options.split(' '))
            .args([mode, &namespace]),
    );
}
