//! `role=local`: a job that reads and writes a workspace itself, as a baseline for remote figures.

use std::{collections::VecDeque, sync::atomic::AtomicU8, time::Duration};

use fio_abi::{Buffers, Direction, Engine, File, Io, IoId, Job, Queued};

use super::{
    console,
    end::{self, End},
    placement, workload,
};
use crate::{
    client::{Method, Persist},
    config::ClientConfig,
    error::{Error, Result, failure},
    protocol::Range,
    report::Outcome,
    transport::Device,
    workspace::{Sharing, Source, Storage, Workspace},
};

pub struct LocalJob {
    source: Option<Source>,
    /// With the part of fio's file that it stands for.
    workspace: Option<(Workspace, Range)>,
    buffers: Option<Buffers>,
    uncommitted: Vec<IoId>,
    /// With the time at which each was issued.
    done: VecDeque<(IoId, Duration)>,
}

impl LocalJob {
    pub fn new(job: &Job) -> Result<Self> {
        let options = ClientConfig {
            method: Method::Gpspm,
            persist: Persist::Write,
            shared_port: false,
            append_log: false,
            arrivals: None,
        };
        let depth = workload::prepare_client(job, options)?.depth as usize;
        Ok(Self {
            source: None,
            workspace: None,
            buffers: None,
            uncommitted: Vec::with_capacity(depth),
            done: VecDeque::with_capacity(depth),
        })
    }

    /// The writes of one batch share a fence.
    fn transfer(&mut self, job: &Job) -> Result<()> {
        let opened = self.workspace.as_mut().zip(self.buffers.as_ref());
        let ((workspace, window), buffers) = opened.expect("fio opens a file before it queues");
        let mut has_written = false;
        for io in self.uncommitted.iter().map(|&id| job.io(id)) {
            match io.direction() {
                Direction::Sync => {}
                Direction::Read => {
                    let (offset, bytes) = locate(io, *window, buffers.as_ref())?;
                    workspace.load(offset, bytes);
                }
                _ => {
                    let (offset, bytes) = locate(io, *window, buffers.as_ref())?;
                    workspace.store(offset, bytes)?;
                    has_written = true;
                }
            }
        }
        match has_written {
            true => workspace.fence(),
            false => Ok(()),
        }
    }
}

/// The I/O's offset in the workspace, and its buffer.
fn locate<'a>(io: Io<'_>, window: Range, buffers: &'a [AtomicU8]) -> Result<(u64, &'a [AtomicU8])> {
    let range = Range::new(io.offset().wrapping_sub(window.offset), io.length());
    let start = io.address().wrapping_sub(buffers.as_ptr().addr());
    let bytes = (buffers.get(start..)).and_then(|rest| rest.get(..range.length as usize));
    match bytes.filter(|_| range.fits_in(window.length) && io.direction() != Direction::Other) {
        Some(bytes) => Ok((range.offset, bytes)),
        None => Err(failure!(
            EINVAL,
            "role=local takes only reads and writes within size, and no longer than bs"
        )),
    }
}

impl Engine for LocalJob {
    type Error = Error;

    fn attach(&mut self, _: &Job, buffers: Buffers) -> Result<()> {
        self.buffers = Some(buffers);
        Ok(())
    }

    fn file_size(&mut self, job: &Job, file: &File) -> Result<u64> {
        let size;
        (self.source, size) = placement::find_source(job, file)?;
        Ok(size)
    }

    fn open(&mut self, job: &Job, file: &File) -> Result<()> {
        // No card has to register it.
        let (workspace, _) =
            placement::open_workspace(job, file, self.source.take(), Sharing::Shared)?;
        let window = end::window(file);
        console::announce_local(job, workspace.memory().backing, window.length);
        self.workspace = Some((workspace, window));
        Ok(())
    }

    fn queue(&mut self, _: &Job, io: Io<'_>) -> Result<Queued> {
        self.uncommitted.push(io.id());
        Ok(Queued::Taken)
    }

    fn commit(&mut self, job: &Job) -> Result<()> {
        if self.uncommitted.is_empty() {
            return Ok(());
        }
        let now = job.now();
        self.transfer(job)?;
        job.mark_submitted(self.uncommitted.len());
        for id in self.uncommitted.drain(..) {
            job.mark_issued(id, now);
            self.done.push_back((id, now));
        }
        Ok(())
    }

    fn reap(&mut self, _: &Job, _: usize) -> Result<usize> {
        Ok(self.done.len())
    }

    fn take_done(&mut self, job: &Job) -> Option<IoId> {
        let (id, issued) = self.done.pop_front()?;
        job.io(id).set_issue_time(issued);
        Some(id)
    }

    /// fio has counted what it has queued as issued, even if it never commits it.
    fn finish(&mut self, job: &Job) -> Result<()> {
        if !self.uncommitted.is_empty() {
            self.transfer(job)?;
        }
        let now = job.now();
        (self.done).extend(self.uncommitted.drain(..).map(|id| (id, now)));
        Ok(())
    }
}

impl End for LocalJob {
    fn device(&self) -> Option<&Device> {
        None
    }

    fn outcome(&self) -> Option<Outcome> {
        None
    }
}
