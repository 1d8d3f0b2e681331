//! `role=local`: a job that reads and writes a workspace itself, as a baseline for remote figures.

mod on_disk;

use std::{collections::VecDeque, time::Duration};

use fio_abi::{Direction, Engine, File, Io, IoId, Job, Queued};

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
    protocol::Range,
    report::Outcome,
    storage::Flusher,
    transport::Device,
    workspace::{Buffers, Sharing, Source, Workspace},
};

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
        let options = ClientConfig {
            method: Method::Gpspm,
            persist: Persist::Write,
            shared_port: false,
            append_log: false,
            queue_pairs: 1,
            breakdown: false,
            arrivals: None,
        };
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
            done: VecDeque::with_capacity(depth),
        })
    }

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
        }
        match has_written {
            true => workspace.fence(),
            false => Ok(()),
        }
    }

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
        let (opened, Range { length, .. }) = placement::open_workspace(
            job,
            file,
            self.source.take(),
            Sharing::Shared,
            self.wants_direct,
        )?;
        // From here on fio's file is the workspace, as it is for a client.
        file.use_whole(length);
        job.option(c"offset").set(0);
        job.option(c"offset_increment").set(0);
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
        Ok(())
    }

    fn queue(&mut self, _: &Job, io: Io<'_>) -> Result<Queued> {
        let action = self.action_of(io).ok_or_else(|| {
            failure!(
                EINVAL,
                "role=local takes only reads and writes within size, and no longer than bs"
            )
        })?;
        self.uncommitted.push((io.id(), action));
        Ok(Queued::Taken)
    }

    fn commit(&mut self, job: &Job) -> Result<()> {
        if self.uncommitted.is_empty() {
            return Ok(());
        }
        let now = job.now();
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
        Some(id)
    }

    /// fio has counted what it has queued as issued, even if it never commits it.
    fn finish(&mut self, job: &Job) -> Result<()> {
        if !self.uncommitted.is_empty() {
            let issued = self.issue(job.now());
            self.uncommitted.clear();
            issued?;
        }
        self.wait(job, usize::MAX)?;
        if let Some(Medium::Disk(disk)) = &self.medium {
            console::note_buffered_writes(job, disk.facts(), &disk.counters());
        }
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
