//! Block devices that a test makes for itself in the guest.

use crate::{Lab, guest, output_of};
use std::{
    fs::File,
    path::{Path, PathBuf},
    process::Command,
};

/// A loop device that is detached on drop.
pub struct LoopDevice(PathBuf);

impl LoopDevice {
    /// On a new sparse file at `image`, with these options of `losetup`.
    pub fn new(image: PathBuf, size: u64, options: &str) -> Self {
        guest::require();
        File::create_new(&image).unwrap().set_len(size).unwrap();
        let mut losetup = Command::new("losetup");
        losetup.args(options.split_whitespace());
        Self(
            output_of(losetup.args(["--find", "--show"]).arg(image))
                .trim()
                .into(),
        )
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The kernel's, such as `loop0`.
    pub fn name(&self) -> &str {
        self.0.file_name().unwrap().to_str().unwrap()
    }

    /// Makes an ext4 on it, and mounts that at `folder` of the scratch folder.
    pub fn ext4(&self, lab: &Lab, folder: &str) -> guest::Mount {
        let device = self.0.to_str().unwrap();
        lab.shell(&format!("mkfs.ext4 -qF -b4096 -m0 -O^has_journal {device}"));
        guest::Mount::new(&[device], lab.path(folder))
    }
}

impl Drop for LoopDevice {
    fn drop(&mut self) {
        let _ = Command::new("losetup")
            .arg("--detach")
            .arg(&self.0)
            .status();
    }
}
