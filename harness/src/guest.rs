//! What only `lab/guest` has.

use crate::output_of;
use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

/// Soft-RoCE's addresses, on the interface `d0`.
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

/// Makes the NVDIMM a device DAX, if it is not one yet, and gives its path. Its contents are arbitrary.
pub fn device_dax() -> PathBuf {
    let find = || {
        let devices = fs::read_dir("/dev").unwrap().flatten();
        let mut paths = devices.map(|device| device.path());
        paths.find(|path| path.to_string_lossy().starts_with("/dev/dax"))
    };
    require();
    if find().is_none() {
        reconfigure_nvdimm("devdax");
    }
    crate::wait_until("a device DAX", find)
}

/// A file system that is unmounted on drop.
pub struct Mount(PathBuf);

impl Mount {
    /// A fresh ext4 on the NVDIMM, mounted with `dax`.
    pub fn fsdax(folder: PathBuf) -> Self {
        reconfigure_nvdimm("fsdax");
        let options = [
            "-qF",
            "-b4096",
            "-O^has_journal",
            "-Enodiscard",
            "/dev/pmem0",
            "64m",
        ];
        output_of(Command::new("mkfs.ext4").args(options));
        Self::new(&["-o", "dax", "/dev/pmem0"], folder)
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
    require();
    let options = "create-namespace --force --reconfig=namespace0.0 --align=4096 --map=mem --mode";
    output_of(Command::new("ndctl").args(options.split(' ')).arg(mode));
}
