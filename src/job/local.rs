//! `role=local`: a job that reads and writes a workspace itself, as a baseline for remote figures.

use std::{collections::VecDeque, time::Duration};

use fio_abi::{Direction, Engine, File, Io, IoId, Job, Queued};

use super::{console, end::End, placement, workload};
use crate::{
    client::{Method, Persist},
    config::ClientConfig,
    error::{Error, Result, failure},
    protocol::Range,
    report::Outcome,
    storage::Flusher,
    transport::Device,
    workspace::{Buffers, Sharing, Source, Workspace},
};

pub struct LocalJob {
    source: Option<Source>,
    /// With its size.
    workspace: Option<(Workspace, u64)>,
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
        let ((workspace, size), buffers) = opened.expect("fio opens a file before it queues");
        let mut has_written = false;
        for io in self.uncommitted.iter().map(|&id| job.io(id)) {
            match io.direction() {
                Direction::Sync => {}
                Direction::Read => {
                    let (range, offset) = locate(io, *size, buffers)?;
                    workspace.load(range, buffers, offset);
                }
                _ => {
                    let (range, offset) = locate(io, *size, buffers)?;
                    workspace.store(range, buffers, offset)?;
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

/// The I/O's place in the workspace, and in the buffers.
fn locate(io: Io<'_>, size: u64, buffers: &Buffers) -> Result<(Range, usize)> {
    let range = Range::new(io.offset(), io.length());
    let offset = buffers.offset_of(io.address(), range.length);
    match offset.filter(|_| range.fits_in(size) && io.direction() != Direction::Other) {
        Some(offset) => Ok((range, offset)),
        None => Err(failure!(
            EINVAL,
            "role=local takes only reads and writes within size, and no longer than bs"
        )),
    }
}

impl Engine for LocalJob {
    type Error = Error;

    fn attach(&mut self, _: &Job, buffers: fio_abi::Buffers) -> Result<()> {
        self.buffers = Some(buffers.into());
        Ok(())
    }

    fn file_size(&mut self, job: &Job, file: &File) -> Result<u64> {
        let mut size;
        (self.source, size) = placement::find_source(job, file)?;
        if self.source.is_none() {
            // fio plans no I/O beyond the file, and DRAM is as large as the job asks.
            let asked = [c"size", c"filesize"].map(|name| job.option(name).values().max());
            size = asked.into_iter().flatten().fold(size, u64::max);
        }
        Ok(size)
    }

    fn open(&mut self, job: &Job, file: &File) -> Result<()> {
        // No card has to register it.
        let (workspace, Range { length, .. }) =
            placement::open_workspace(job, file, self.source.take(), Sharing::Shared)?;
        // From here on fio's file is the workspace, as it is for a client.
        file.use_whole(length);
        job.option(c"offset").set(0);
        job.option(c"offset_increment").set(0);
        console::announce_local(job, workspace.memory().backing, length);
        self.workspace = Some((workspace, length));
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
