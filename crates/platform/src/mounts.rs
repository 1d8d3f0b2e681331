//! This process's mounts.

use std::{
    ffi::OsString,
    io,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

use procfs_core::process::MountInfo;

use crate::System;

impl System {
    /// The mount that holds `path`, which has no links in it. A chroot may hide that mount.
    pub(crate) fn mount_of(&self, path: &Path) -> io::Result<Option<MountInfo>> {
        let table = self.try_read("proc/self/mountinfo")?.unwrap_or_default();
        let mut above = Vec::new();
        for line in table.lines() {
            let mount = MountInfo::from_line(line).map_err(io::Error::other)?;
            if path.starts_with(unescape(&mount.mount_point.to_string_lossy())) {
                above.push(mount);
            }
        }
        // Walks down as the kernel does: of the mounts on one parent, the outermost hides the rest.
        above.sort_by_key(|mount| mount.mount_point.as_os_str().len());
        let is_on = |parent: &MountInfo, it: &MountInfo| {
            it.pid == parent.mnt_id && it.mnt_id != parent.mnt_id
        };
        let top = (above.iter()).find(|it| !above.iter().any(|parent| is_on(parent, it)));
        let next = |parent: &&MountInfo| above.iter().find(|it| is_on(parent, it));
        let walk = std::iter::successors(top, next).take(above.len());
        Ok(walk.last().cloned())
    }
}

/// The table has a blank as `\040`, and so on.
pub(crate) fn unescape(text: &str) -> PathBuf {
    let mut pieces = text.split('\\');
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let code = piece.split_at_checked(3);
        let code = code.and_then(|(code, rest)| Some((u8::from_str_radix(code, 8).ok()?, rest)));
        let (byte, rest) = code.unwrap_or((b'\\', piece));
        bytes.push(byte);
        bytes.extend(rest.bytes());
    }
    OsString::from_vec(bytes).into()
}
