//! fio's I/O units (`struct io_u`) and files (`struct fio_file`).

use std::{
    ffi::{CStr, OsStr},
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    time::Duration,
};

use super::{
    host::Struct,
    job::{Job, layout_mismatch},
    layout::Layout,
};
use crate::{error::Result, protocol::Range};

/// DDIR_INVAL. fio takes such a unit back without counting or logging it.
const NO_DIRECTION: i32 = -1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
    Sync,
    Other,
}

#[derive(Clone, Copy)]
pub struct Io {
    raw: Struct,
    layout: &'static Layout,
}

impl Io {
    /// # Safety
    /// `io_u` must be one of the job's units. Nothing may be written to it until [`Self::index`]
    /// has shown the layout to be right.
    #[inline]
    pub unsafe fn new(job: Job, io_u: *mut u8) -> Self {
        Self {
            raw: Struct(io_u),
            layout: &job.host.layout,
        }
    }

    #[inline]
    fn read<T: Copy>(self, offset: usize) -> T {
        // SAFETY: the unit is live, and this module reads each field as its own type.
        unsafe { self.raw.read(offset) }
    }

    #[inline]
    fn write<T: Copy>(self, offset: usize, value: T) {
        // SAFETY: as for `read`; `new` has the rest.
        unsafe { self.raw.write(offset, value) }
    }

    pub fn raw(self) -> *mut u8 {
        self.raw.0
    }

    #[inline]
    pub fn index(self) -> u32 {
        self.read(self.layout.io_index)
    }

    #[inline]
    pub fn direction(self) -> Direction {
        let layout = self.layout;
        match self.read::<u32>(layout.io_direction) as usize {
            value if value == layout.write => Direction::Write,
            value if value == layout.read => Direction::Read,
            value if [layout.sync, layout.data_sync, layout.sync_file_range].contains(&value) => {
                Direction::Sync
            }
            _ => Direction::Other,
        }
    }

    #[inline]
    pub fn range(self) -> Range {
        Range {
            offset: self.read(self.layout.io_offset),
            length: self.read(self.layout.io_transfer_length),
        }
    }

    /// The address of the bytes to transfer.
    #[inline]
    pub fn data(self) -> usize {
        self.read(self.layout.io_transfer_buffer)
    }

    /// The address of the unit's own buffer, which it has from the start.
    pub fn buffer(self) -> usize {
        self.read(self.layout.io_buffer)
    }

    /// Makes fio count this unit as a write of so many bytes.
    pub fn become_write(self, bytes: u64) {
        self.write(self.layout.io_direction, self.layout.write as u32);
        self.write(self.layout.io_length, bytes);
        self.write(self.layout.io_transfer_length, bytes);
    }

    /// Where `lat` starts.
    pub fn set_start_time(self, time: Duration) {
        self.write(self.layout.io_start_time, timespec(time));
    }

    /// Where `slat` ends and `clat` starts.
    #[inline]
    pub fn set_issue_time(self, time: Duration) {
        self.write(self.layout.io_issue_time, timespec(time));
    }

    /// Has fio take its `slat` sample.
    #[inline]
    pub fn mark_queued(self, job: Job) {
        // SAFETY: both are live, and the unit is the job's.
        unsafe { (job.host.io_u_queued)(job.raw.0, self.raw.0) }
    }

    pub fn fail(self, errno: i32) {
        // Older releases count a sync as done whatever its error.
        if self.direction() == Direction::Sync {
            self.become_write(0);
        }
        self.write(self.layout.io_error, errno);
    }

    /// Gives the unit back uncounted, without the line that fio logs for each failed one.
    pub fn void(self) {
        self.write(self.layout.io_direction, NO_DIRECTION);
    }
}

fn timespec(time: Duration) -> [u64; 2] {
    [time.as_secs(), time.subsec_nanos().into()]
}

#[derive(Clone, Copy)]
pub struct File {
    raw: Struct,
    layout: &'static Layout,
}

impl File {
    /// # Safety
    /// `file` must be one of the job's files.
    pub unsafe fn confirm(job: Job, file: *mut u8) -> Result<Self> {
        let (raw, layout) = (Struct(file), &job.host.layout);
        // From an ordinary file to a pipe.
        let has_type = raw
            .peek(layout.file_type)
            .is_some_and(|kind| (1..=4).contains(&u32::from_ne_bytes(kind)));
        let has_name = raw
            .peek_pointer(layout.file_name)
            .and_then(|name| name.peek::<1>(0))
            .is_some();
        if has_type && has_name {
            Ok(Self { raw, layout })
        } else {
            Err(layout_mismatch("file_name"))
        }
    }

    pub fn path(self) -> PathBuf {
        // SAFETY: the layout is confirmed, and a file's name is terminated.
        OsStr::from_bytes(
            unsafe { CStr::from_ptr(self.raw.read(self.layout.file_name)) }.to_bytes(),
        )
        .into()
    }

    pub fn set_size(self, bytes: u64) {
        // SAFETY: the layout is confirmed.
        unsafe { self.raw.write(self.layout.file_size, bytes) }
    }

    /// The part that fio has picked, from `offset`, `size` and their relatives.
    pub fn window(self) -> Range {
        // SAFETY: the layout is confirmed.
        unsafe {
            Range {
                offset: self.raw.read(self.layout.file_offset),
                length: self.raw.read(self.layout.file_io_size),
            }
        }
    }

    pub fn use_whole(self, bytes: u64) {
        self.set_size(bytes);
        // SAFETY: the layout is confirmed.
        unsafe {
            self.raw.write(self.layout.file_offset, 0u64);
            self.raw.write(self.layout.file_io_size, bytes);
        }
    }
}
