//! Carries out the storage's commands on a real disk.

use std::{
    collections::VecDeque,
    io,
    mem::ManuallyDrop,
    os::fd::{AsRawFd, BorrowedFd},
    ptr::NonNull,
};

use record::BackingKind;
use slab::Slab;

use super::{
    DiskFile,
    calls::{Call, Calls, Operation},
};
use crate::{
    error::{Context, Error, Result},
    protocol::{PAGE, Range},
    storage::{Command, Disk, Geometry, PIECES_IN_FLIGHT, Ticket},
    workspace::{Buffers, Mapping, buffers::Areas},
};

/// What the kernel reads and writes.
struct Memory {
    staging: Areas,
    /// A page for each slice, of a tail and zeros.
    tails: Mapping,
}

pub struct Drive {
    calls: Calls,
    file: DiskFile,
    memory: ManuallyDrop<Memory>,
    /// What is left of each command.
    running: Slab<(Ticket, Call)>,
    /// Writes that sync through the page cache, of which only the first has started. Linux would tell
    /// only one of several that a write-back has failed, and perhaps not the one that it was for.
    cached_syncs: VecDeque<usize>,
}

impl Drive {
    /// Each slice has about `credits` tasks.
    pub fn new(mut file: DiskFile, slices: usize, credits: usize) -> Result<Self> {
        // A tail and some further pieces each, and one flush.
        let most = slices * (credits + 1 + PIECES_IN_FLIGHT as usize) + 1;
        let (calls, tails) = (Calls::new(most)?, Mapping::private(slices as u64 * PAGE));
        file.facts.access.io_uring = calls.descriptor().is_some();
        Ok(Self {
            calls,
            file,
            memory: ManuallyDrop::new(Memory {
                staging: Areas::default(),
                tails: tails.context("cannot get memory for the tails of logs")?,
            }),
            running: Slab::with_capacity(most),
            cached_syncs: VecDeque::with_capacity(most),
        })
    }

    pub fn facts(&self) -> &record::Disk {
        &self.file.facts
    }

    pub fn geometry(&self, slice_size: u64) -> Geometry {
        let (window, page) = (self.file.window, platform::page_size());
        let (start, end) = (
            window.offset.next_multiple_of(page),
            window.end() / page * page,
        );
        Geometry {
            own_pages: Range::new(start - window.offset, end.saturating_sub(start)),
            sector: self.file.facts.sector_size.map(u64::from),
            origin: self.file.window.offset,
            slice_size,
        }
    }

    /// Readable while a command is done. Without one, there is work until all are.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.calls.descriptor()
    }

    fn call_for(&self, command: Command) -> Call {
        let staging = &self.memory.staging;
        let (operation, memory, range, is_direct) = match command {
            Command::Read { staged, is_direct } => {
                (Operation::Read, staging.at(staged), staged.range, is_direct)
            }
            Command::Write {
                staged,
                is_direct,
                syncs,
            } => (
                Operation::Write { syncs },
                staging.at(staged),
                staged.range,
                is_direct,
            ),
            Command::Tail {
                slice,
                range,
                value,
                is_direct,
            } => {
                let (tails, page) = (&self.memory.tails, slice as u64 * PAGE);
                tails.store_tail(page, value).expect("a page is aligned");
                let memory = tails.at(Range::new(page, range.length));
                (Operation::Write { syncs: true }, memory, range, is_direct)
            }
            Command::Flush => {
                return Call {
                    operation: Operation::Flush,
                    file: self.file.flushed.as_raw_fd(),
                    memory: NonNull::dangling(),
                    range: Range::default(),
                };
            }
        };
        let file = self.file.direct.as_ref().filter(|_| is_direct);
        Call {
            operation,
            file: file.unwrap_or(&self.file.cached).as_raw_fd(),
            memory,
            range: range.inside(self.file.window),
        }
    }

    fn issue(&mut self, key: usize) {
        // SAFETY: `call_for` has checked the memory, which stays attached while a command uses it,
        // and mapped for good if one outlasts the drive. The kernel holds on to the file.
        unsafe { self.calls.start(key, self.running[key].1) };
    }

    fn end(&mut self, key: usize, outcome: io::Result<()>) -> (Ticket, Result<()>) {
        if self.cached_syncs.front() == Some(&key) {
            self.cached_syncs.pop_front();
            if let Some(&next) = self.cached_syncs.front() {
                self.issue(next);
            }
        }
        let (ticket, call) = self.running.remove(key);
        (ticket, outcome.or_else(|cause| self.explain(call, cause)))
    }

    #[cold]
    fn explain(
        &self,
        Call {
            operation, range, ..
        }: Call,
        cause: io::Error,
    ) -> Result<()> {
        let path = self.file.path.display();
        let what = match operation {
            Operation::Read => format!("cannot read {range} of filename={path}"),
            Operation::Write { .. } => format!("cannot save {range} to filename={path}"),
            Operation::Flush => format!("cannot save to filename={path}: a flush failed"),
        };
        let advise = |error: Error| {
            let remedy = match error.errno {
                libc::ENOSPC if self.file.backing.kind == BackingKind::Block => {
                    "check the disk, which has shrunk, is gone, or lies on something that is full"
                }
                libc::ENOSPC | libc::EDQUOT => "free some space",
                libc::EFBIG => "raise `ulimit -f`",
                libc::EINVAL => "if the disk has no direct I/O of that shape, set direct=0",
                _ => "check the disk, and the kernel's log",
            };
            match operation {
                Operation::Read => error.advise(remedy),
                _ => error.advise(format_args!("nothing unsaved was acknowledged; {remedy}")),
            }
        };
        Err(cause).context(what).map_err(advise)
    }
}

impl Disk for Drive {
    fn attach(&mut self, area: usize, memory: Option<Buffers>) {
        self.memory.staging.set(area, memory);
    }

    fn start(&mut self, ticket: Ticket, command: Command) {
        let call = self.call_for(command);
        let key = self.running.insert((ticket, call));
        if call.operation == (Operation::Write { syncs: true })
            && call.file == self.file.cached.as_raw_fd()
        {
            self.cached_syncs.push_back(key);
            if self.cached_syncs.len() > 1 {
                return;
            }
        }
        self.issue(key);
    }

    fn submit(&mut self) -> Result<()> {
        self.calls.submit()
    }

    fn has_work(&mut self) -> bool {
        self.calls.has_work()
    }

    fn take_done(&mut self) -> Option<(Ticket, Result<()>)> {
        loop {
            let (key, moved) = self.calls.take_result()?;
            let call = &mut self.running[key].1;
            let outcome = match moved {
                Ok(moved) if moved >= call.range.length => Ok(()),
                Ok(0) => Err(io::Error::other(
                    "it ends before that, so it has shrunk or is gone",
                )),
                Ok(moved) => {
                    // SAFETY: that is still within the call's memory.
                    call.memory = unsafe { call.memory.add(moved as usize) };
                    call.range = Range::new(call.range.offset + moved, call.range.length - moved);
                    self.issue(key);
                    continue;
                }
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {
                    self.issue(key);
                    continue;
                }
                Err(cause) => Err(cause),
            };
            return Some(self.end(key, outcome));
        }
    }

    /// The kernel's workers for a flush may have no CPU but the one that this thread spins on.
    fn relax(&self) {
        if !self.running.is_empty() {
            std::thread::yield_now();
        }
    }
}

impl Drop for Drive {
    /// A disk may take for ever, so the memory of commands that still run is left to the kernel.
    fn drop(&mut self) {
        if self.running.is_empty() {
            // SAFETY: nothing uses it after this.
            unsafe { ManuallyDrop::drop(&mut self.memory) };
        }
    }
}
