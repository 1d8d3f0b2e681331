//! `role=local`: a job that reads and writes a workspace itself, as a baseline for remote figures.

<<<<<<< Updated upstream
mod on_disk;

=======
>>>>>>> Stashed changes
use std::{collections::VecDeque, time::Duration};

use fio_abi::{Direction, Engine, File, Io, IoId, Job, Queued};

<<<<<<< Updated upstream
use self::on_disk::LocalDisk;
use super::{
    console,
    end::{End, TIME_TO_STOP},
    placement::{self, Opened},
    workload::{self, ClientWorkload},
};
use crate::{
    client::{Action, Method, Persist},
    config::{ClientConfig, LocalConfig},
    error::{Error, Result, ensure, failure},
    limits::MAX_TRANSFERS,
=======
use super::{console, end::End, placement, workload};
use crate::{
    client::{Method, Persist},
    config::ClientConfig,
    error::{Error, Result, failure},
>>>>>>> Stashed changes
    protocol::Range,
    report::Outcome,
    storage::Flusher,
    transport::Device,
    workspace::{Buffers, Sharing, Source, Workspace},
};

<<<<<<< Updated upstream
enum Medium {
    Memory(Workspace),
    Disk(Box<LocalDisk>),
}

pub struct LocalJob {
    config: LocalConfig,
    workload: ClientWorkload,
    wants_direct: bool,
    source: Option<Source>,
    /// From `open` on.
    medium: Option<Medium>,
    size: u64,
    buffers: Option<Buffers>,
    uncommitted: Vec<(IoId, Action)>,
    /// When each unit was committed.
    issued: Vec<Duration>,
    done: VecDeque<IoId>,
}

impl LocalJob {
    pub fn new(job: &Job, config: LocalConfig) -> Result<Self> {
=======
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
>>>>>>> Stashed changes
        let options = ClientConfig {
            method: Method::Gpspm,
            persist: Persist::Write,
            shared_port: false,
            append_log: false,
            arrivals: None,
        };
<<<<<<< Updated upstream
        let wants_direct = placement::wants_direct(job);
        let workload = workload::prepare_client(job, options)?;
        let depth = workload.depth as usize;
        Ok(Self {
            config,
            workload,
            wants_direct,
            source: None,
            medium: None,
            size: 0,
            buffers: None,
            uncommitted: Vec::with_capacity(depth),
            issued: vec![Duration::ZERO; depth],
=======
        let depth = workload::prepare_client(job, options)?.depth as usize;
        Ok(Self {
            source: None,
            workspace: None,
            buffers: None,
            uncommitted: Vec::with_capacity(depth),
>>>>>>> Stashed changes
            done: VecDeque::with_capacity(depth),
        })
    }

<<<<<<< Updated upstream
    fn action_of(&self, io: Io<'_>) -> Option<Action> {
        if io.direction() == Direction::Sync {
            return Some(Action::Sync);
        }
        let range = Some(Range::new(io.offset(), io.length()))
            .filter(|it| it.length > 0 && it.fits_in(self.size))?;
        let buffer = self
            .buffers
            .as_ref()?
            .offset_of(io.address(), range.length)?;
        match io.direction() {
            Direction::Read => Some(Action::Read { buffer, range }),
            Direction::Write => Some(Action::Write { buffer, range }),
            _ => None,
        }
    }

    /// In memory, the writes of one batch share a fence, and all is done at once.
    fn issue(&mut self, now: Duration) -> Result<()> {
        let opened = self.medium.as_mut().zip(self.buffers.as_ref());
        let (medium, buffers) = opened.expect("fio opens a file before it queues");
        (self.uncommitted.iter()).for_each(|&(id, _)| self.issued[id as usize] = now);
        let workspace = match medium {
            Medium::Memory(workspace) => workspace,
            Medium::Disk(disk) => return disk.issue(&self.uncommitted, &mut self.done),
        };
        let mut has_written = false;
        for &(id, action) in &self.uncommitted {
            match action {
                Action::Sync => {}
                Action::Read { buffer, range } => workspace.read(range, buffers, buffer),
                Action::Write { buffer, range } => {
                    workspace.write(range, buffers, buffer);
                    has_written = true;
                }
            }
            self.done.push_back(id);
=======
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
>>>>>>> Stashed changes
        }
        match has_written {
            true => workspace.fence(),
            false => Ok(()),
        }
    }
<<<<<<< Updated upstream

    /// Until that many I/Os are done, or all, or shortly after a signal.
    fn wait(&mut self, job: &Job, least: usize) -> Result<()> {
        let Some(Medium::Disk(disk)) = &mut self.medium else {
            return Ok(());
        };
        let (mut is_stopping, mut interrupted) = (false, None);
        let mut wait = || {
            disk.step(&mut self.done)?;
            while self.done.len() < least && !disk.is_drained() {
                is_stopping |= job.is_stopping();
                if is_stopping {
                    job.allow_interrupt();
                }
                disk.wait()?;
                disk.step(&mut self.done)?;
                ensure!(
                    !(is_stopping && job.is_interrupted())
                        || job.now() < *interrupted.get_or_insert(job.now() + TIME_TO_STOP),
                    EINTR,
                    "stopped while the disk had not answered; the I/Os in flight are not counted as done"
                );
            }
            Ok(())
        };
        let outcome = wait();
        if is_stopping {
            job.stop();
        }
        outcome
=======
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
>>>>>>> Stashed changes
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
<<<<<<< Updated upstream
        let (opened, Range { length, .. }) = placement::open_workspace(
            job,
            file,
            self.source.take(),
            Sharing::Shared,
            self.wants_direct,
        )?;
=======
        let (workspace, Range { length, .. }) =
            placement::open_workspace(job, file, self.source.take(), Sharing::Shared)?;
>>>>>>> Stashed changes
        // From here on fio's file is the workspace, as it is for a client.
        file.use_whole(length);
        job.option(c"offset").set(0);
        job.option(c"offset_increment").set(0);
<<<<<<< Updated upstream
        self.size = length;
        self.medium = Some(match opened {
            Opened::Memory(workspace) => {
                (self.config.notes_on_memory.iter()).for_each(|note| console::note(job, note));
                console::announce_local(job, workspace.memory().backing, length, None);
                Medium::Memory(workspace)
            }
            Opened::Disk(file) => {
                let buffers = self
                    .buffers
                    .clone()
                    .expect("fio has its buffers before it opens a file");
                let (backing, depth) = (file.backing, self.workload.depth);
                let disk = LocalDisk::new(file, buffers, depth as usize, &self.config)?;
                console::announce_local(
                    job,
                    backing,
                    length,
                    Some((disk.facts(), self.config.disk_flush)),
                );
                if depth > MAX_TRANSFERS.into() {
                    console::note(
                        job,
                        format!(
                            "iodepth={depth} is above the limit for a disk, so I/Os run at a depth of {MAX_TRANSFERS}"
                        ),
                    );
                }
                Medium::Disk(disk.into())
            }
        });
=======
        console::announce_local(job, workspace.memory().backing, length);
        self.workspace = Some((workspace, length));
>>>>>>> Stashed changes
        Ok(())
    }

    fn queue(&mut self, _: &Job, io: Io<'_>) -> Result<Queued> {
<<<<<<< Updated upstream
        let action = self.action_of(io).ok_or_else(|| {
            failure!(
                EINVAL,
                "role=local takes only reads and writes within size, and no longer than bs"
            )
        })?;
        self.uncommitted.push((io.id(), action));
=======
        self.uncommitted.push(io.id());
>>>>>>> Stashed changes
        Ok(Queued::Taken)
    }

    fn commit(&mut self, job: &Job) -> Result<()> {
        if self.uncommitted.is_empty() {
            return Ok(());
        }
        let now = job.now();
<<<<<<< Updated upstream
        let issued = self.issue(now);
        job.mark_submitted(self.uncommitted.len());
        (self.uncommitted.drain(..)).for_each(|(id, _)| job.mark_issued(id, now));
        issued
    }

    fn reap(&mut self, job: &Job, least: usize) -> Result<usize> {
        self.wait(job, least).map(|()| self.done.len())
    }

    fn take_done(&mut self, job: &Job) -> Option<IoId> {
        let id = self.done.pop_front()?;
        job.io(id).set_issue_time(self.issued[id as usize]);
=======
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
>>>>>>> Stashed changes
        Some(id)
    }

    /// fio has counted what it has queued as issued, even if it never commits it.
    fn finish(&mut self, job: &Job) -> Result<()> {
        if !self.uncommitted.is_empty() {
<<<<<<< Updated upstream
            let issued = self.issue(job.now());
            self.uncommitted.clear();
            issued?;
        }
        self.wait(job, usize::MAX)
=======
            self.transfer(job)?;
        }
        let now = job.now();
        (self.done).extend(self.uncommitted.drain(..).map(|id| (id, now)));
        Ok(())
>>>>>>> Stashed changes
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
