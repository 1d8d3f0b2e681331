//! Keeps others out of a workspace: other servers by locks on its bytes, and the rest of the system
//! by the kernel's claim on a block device.

use std::{
    fs::{self, File},
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, OpenOptionsExt},
    },
    path::Path,
    thread,
    time::Duration,
};

use platform::System;

use super::source::open_for_writing;
use crate::{
    error::{CancelCheck, Context, Error, Result, failure},
    range::Range,
};

/// Bytes beyond any device. The server that claims the device locks the first before it tries, and
/// the second once it has succeeded.
const CLAIMING: Range = Range {
    offset: 1 << 62,
    length: 1,
};
const CLAIMED: Range = Range {
    offset: CLAIMING.offset + 2,
    length: 1,
};
const PAUSE: Duration = Duration::from_millis(1);

fn control(file: &File, command: i32, part: Range) -> io::Result<libc::flock> {
    let mut lock = libc::flock {
        l_type: libc::F_WRLCK as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: part.offset as i64,
        l_len: part.length as i64,
        l_pid: 0,
    };
    // SAFETY: the descriptor is open, and `lock` outlives the call.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) } {
        ..0 => Err(io::Error::last_os_error()),
        _ => Ok(lock),
    }
}

/// Locks `part` for as long as `file` is open. False if another has some of it.
pub fn try_lock(file: &File, part: Range) -> io::Result<bool> {
    match control(file, libc::F_OFD_SETLK, part) {
        Err(cause) if matches!(cause.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
            Ok(false)
        }
        outcome => outcome.map(|_| true),
    }
}

/// While it lasts, nothing can mount the device or make it a part of another.
pub struct DeviceClaim {
    // First, since a server that found the locks gone and the claim held would be refused.
    _exclusive: File,
    _locks: File,
}

impl DeviceClaim {
    /// Fails if the device is in use. `None` if the user is another of our servers.
    pub fn take(path: &Path, check_cancel: CancelCheck<'_>) -> Result<Option<Self>> {
        const CANNOT_LOCK: &str = "cannot lock it";
        let locks = open_for_writing(path)?;
        while !try_lock(&locks, CLAIMING).context(CANNOT_LOCK)? {
            let claimed = control(&locks, libc::F_OFD_GETLK, CLAIMED).context(CANNOT_LOCK)?;
            if claimed.l_type != libc::F_UNLCK as i16 {
                return Ok(None);
            }
            check_cancel()?;
            thread::sleep(PAUSE);
        }
        let exclusive = File::options()
            .read(true)
            .custom_flags(libc::O_EXCL)
            .open(path);
        let exclusive =
            exclusive
                .context("cannot claim it")
                .map_err(|error| match error.errno {
                    libc::EBUSY => in_use(path),
                    _ => error,
                })?;
        try_lock(&locks, CLAIMED).context(CANNOT_LOCK)?;
        Ok(Some(Self {
            _exclusive: exclusive,
            _locks: locks,
        }))
    }
}

pub fn in_use(path: &Path) -> Error {
    let number = fs::metadata(path).map(|node| node.rdev());
    let device = number.and_then(|number| System::real().block_device_numbered(number));
    let holder = device.ok().flatten().and_then(|device| device.holder());
    failure!(
        EBUSY,
        "the device is in use ({}), and clients would overwrite it; nothing was written. Release \
         it, choose another, or serve a file on it",
        holder
            .as_deref()
            .unwrap_or("it is mounted, or held by a program or another device")
    )
}
