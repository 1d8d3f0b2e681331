//! fio's I/O units (`struct io_u`) and files (`struct fio_file`).

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::PathBuf, time::Duration};

use crate::{
    error::Error,
    host::Host,
    layout::{FioFile, IoU, Layout},
    raw::{self, Struct},
};

/// DDIR_INVAL. fio takes such a unit back without counting or logging it.
const NO_DIRECTION: u32 = u32::MAX;

/// A unit's place among the job's `iodepth` units.
pub type IoId = u32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
    Sync,
    Other,
}

/// One I/O unit. An engine keeps its [`IoId`], and borrows the unit from the job.
#[derive(Clone, Copy)]
pub struct Io<'a> {
    pub(crate) raw: &'a Struct<IoU>,
    pub(crate) layout: &'static Layout,
}

impl Io<'_> {
    pub fn id(self) -> IoId {
        self.raw.get(&self.layout.io_index)
    }

    pub fn direction(self) -> Direction {
        let layout = self.layout;
        match self.raw.get(&layout.io_direction) {
            value if value == layout.write => Direction::Write,
            value if value == layout.read => Direction::Read,
            value if [layout.sync, layout.data_sync, layout.sync_file_range].contains(&value) => {
                Direction::Sync
            }
            _ => Direction::Other,
        }
    }

    pub fn offset(self) -> u64 {
        self.raw.get(&self.layout.io_offset)
    }

    pub fn length(self) -> u64 {
        self.raw.get(&self.layout.io_transfer_length)
    }

    /// The address of the bytes to transfer.
    pub fn address(self) -> usize {
        self.raw.get(&self.layout.io_transfer_buffer)
    }

    /// Makes the unit a write of no bytes.
    pub fn clear(self) {
        self.become_write(0);
    }

    /// Where `lat` starts.
    pub fn start_time(self) -> Duration {
        duration(self.raw.get(&self.layout.io_start_time))
    }

    pub fn set_start_time(self, time: Duration) {
        self.raw.set(&self.layout.io_start_time, timespec(time));
    }

    /// Where `slat` ends and `clat` starts. fio may overwrite it after `queue`.
    pub fn set_issue_time(self, time: Duration) {
        self.raw.set(&self.layout.io_issue_time, timespec(time));
    }

    /// Until the unit is queued, fio would fill that many bytes of its buffer.
    pub(crate) fn become_write(self, bytes: u64) {
        self.raw.set(&self.layout.io_direction, self.layout.write);
        self.raw.set(&self.layout.io_length, bytes);
        self.raw.set(&self.layout.io_transfer_length, bytes);
    }

    pub(crate) fn fail(self, errno: i32) {
        // Older releases count a sync as done whatever its error.
        if self.direction() == Direction::Sync {
            self.clear();
        }
        self.raw.set(&self.layout.io_error, errno);
    }

    /// Gives the unit back uncounted, without the line that fio logs for each failed one.
    pub(crate) fn void(self) {
        self.raw.set(&self.layout.io_direction, NO_DIRECTION);
    }
}

pub(crate) fn timespec(time: Duration) -> libc::timespec {
    libc::timespec {
        tv_sec: time.as_secs() as i64,
        tv_nsec: time.subsec_nanos().into(),
    }
}

pub(crate) fn duration(time: libc::timespec) -> Duration {
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

pub struct File {
    raw: Struct<FioFile>,
    layout: &'static Layout,
}

impl File {
    pub(crate) fn confirm(raw: Struct<FioFile>, host: &'static Host) -> Result<Self, Error> {
        let layout = &host.layout;
        // The types go from an ordinary file to a pipe.
        let has_type = matches!(raw.peek(&layout.file_type), Some(1..=4));
        let name = raw.peek(&layout.file_name);
        match has_type && name.is_some_and(|name| raw::is_readable(name.cast())) {
            true => Ok(Self { raw, layout }),
            false => Err(host.mismatch("file_name")),
        }
    }

    pub fn path(&self) -> PathBuf {
        let name = self.raw.text(&self.layout.file_name).unwrap_or_default();
        OsStr::from_bytes(name.to_bytes()).into()
    }

    /// The offset and the length of the part that fio has picked, from `offset`, `size` and their
    /// relatives.
    pub fn window(&self) -> (u64, u64) {
        let (offset, length) = (&self.layout.file_offset, &self.layout.file_io_size);
        (self.raw.get(offset), self.raw.get(length))
    }

    /// Gives the file this size, and the job all of it.
    pub fn use_whole(&self, bytes: u64) {
        self.set_size(bytes);
        self.raw.set(&self.layout.file_offset, 0);
        self.raw.set(&self.layout.file_io_size, bytes);
    }

    /// A size that no job outgrows, and of which fio can still take a percentage.
    pub const ENDLESS: u64 = 1 << 56;

    pub(crate) fn set_size(&self, bytes: u64) {
        self.raw.set(&self.layout.file_size, bytes);
    }
}
