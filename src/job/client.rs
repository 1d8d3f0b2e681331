//! Drives a [`Client`] from fio's calls.

use std::{slice, time::Duration};

use fio_abi::{Direction, Engine, File, Io, IoId, Job, Queued};
use record::Counters;

use super::{
    console,
    end::{self, End, TIME_TO_STOP},
    workload::ClientWorkload,
};
use crate::{
    client::{Action, Client, Method, Persist, Settings},
    config::Config,
    error::{Error, Result, ensure, failure},
    polling::Wait,
    protocol::{Greeting, Range},
    report::Conditions,
    transport::{Buffers, Device, Link, poll_set::PollSet},
    workspace,
};

pub struct ClientJob<L> {
    client: Client<L>,
    buffers: Option<Buffers>,
    uncommitted: Vec<IoId>,
    /// When each unit was committed. fio overwrites its own copy after `queue`.
    issued: Vec<Duration>,
    config: Config,
    workload: ClientWorkload,
    settings: Settings,
    server: Greeting,
    conditions: Conditions,
    has_opened: bool,
    /// How much longer the job may wait, once it is interrupted.
    time_to_stop: Duration,
    poll_set: PollSet,
}

impl<L: Link> ClientJob<L> {
    pub fn new(
        config: &Config,
        workload: ClientWorkload,
        settings: Settings,
        (link, greeting): (L, Greeting),
    ) -> Self {
        let device = link.device();
        let server = greeting.within(config.offer(&device));
        Self {
            client: Client::new(link, settings, server),
            buffers: None,
            uncommitted: Vec::with_capacity(settings.depth as usize),
            issued: vec![Duration::ZERO; settings.depth as usize],
            config: config.clone(),
            workload,
            settings,
            server,
            conditions: Conditions {
                // An older server does not say what its device is, and it is most likely like ours.
                backing: server.backing.or_behind(device.software),
                direct_write_to_pmem: server.direct_write_to_pmem,
                device,
                workspace: Range::new(0, server.region.length),
                path: None,
                wire: Some(server.features().wire().name()),
                depth: settings.depth,
                cq_mod: settings.cq_mod,
                memory_node: None,
                cpu_node: platform::cpu_numa_node(),
            },
            has_opened: false,
            time_to_stop: TIME_TO_STOP,
            poll_set: PollSet::new(1),
        }
    }

    #[inline]
    fn action_of(&self, io: Io<'_>) -> Result<Action> {
        let (offset, length) = (io.offset(), io.length());
        let range = Range { offset, length };
        let buffer = || {
            let buffers = self.buffers.as_ref();
            let offset = buffers.and_then(|buffers| buffers.offset_of(io.address(), length));
            offset.ok_or_else(|| {
                failure!(
                    EINVAL,
                    "an I/O of {range} lies outside the buffers that fio had at the start; set bs \
                     to the largest I/O"
                )
            })
        };
        match io.direction() {
            Direction::Write => buffer().map(|buffer| Action::Write { buffer, range }),
            Direction::Read => buffer().map(|buffer| Action::Read { buffer, range }),
            Direction::Sync => Ok(Action::Sync),
            Direction::Other => Err(failure!(
                EINVAL,
                "only reads, writes and syncs can work; take trims out of the job"
            )),
        }
    }

    #[inline]
    fn step(&mut self, job: &Job) -> Result<()> {
        let wait = self.client.step(job)?;
        self.wait_for(wait)
    }

    #[inline]
    fn wait_for(&mut self, wait: Wait) -> Result<()> {
        self.poll_set.wait(slice::from_mut(&mut self.client), wait)
    }

    /// Steps the client until `is_enough`, an error, or shortly after a signal.
    #[inline]
    fn wait(&mut self, job: &Job, is_enough: impl Fn(&Client<L>) -> bool) -> Result<()> {
        while !is_enough(&self.client) {
            if job.is_stopping() {
                let outcome = self.wait_while_stopping(job, is_enough);
                job.stop();
                return outcome;
            }
            self.step(job)?;
        }
        Ok(())
    }

    /// The last I/Os of a job that has run its course deserve their full `io_timeout`.
    #[cold]
    fn wait_while_stopping(
        &mut self,
        job: &Job,
        is_enough: impl Fn(&Client<L>) -> bool,
    ) -> Result<()> {
        while !is_enough(&self.client) {
            job.allow_interrupt();
            let before = job.now();
            self.step(job)?;
            if !is_enough(&self.client) && job.is_interrupted() {
                let waited = job.now().saturating_sub(before);
                self.time_to_stop = self.time_to_stop.saturating_sub(waited);
                ensure!(
                    !self.time_to_stop.is_zero(),
                    EINTR,
                    "stopped while the server had not answered; the I/Os in flight are not \
                     counted as done"
                );
            }
        }
        Ok(())
    }
}

impl<L: Link> Engine for ClientJob<L> {
    type Error = Error;

    fn attach(&mut self, job: &Job, buffers: fio_abi::Buffers) -> Result<()> {
        self.settings.check_agreement(&self.server)?;
        if self.workload.writes {
            self.settings.check_writes_to(&self.server)?;
        }
        let device = &self.conditions.device;
        if let Some((limit, name)) = device.longest_transfer.zip(device.name.as_deref()) {
            self.workload.check_block(limit, name)?;
        }
        let buffers = self.buffers.insert(Buffers::new(buffers));
        let link = self.client.transport_mut();
        link.register(buffers.clone(), &|| end::check_stop(job))?;
        self.conditions.memory_node = workspace::numa_node_of(buffers.address());
        Ok(())
    }

    fn file_size(&mut self, job: &Job, _: &File) -> Result<u64> {
        let size = self.server.region.length;
        let offset = (job.option(c"offset_increment").get())
            .saturating_mul(job.clone_number().unwrap_or(0).into())
            .saturating_add(job.option(c"offset").get());
        let length = self.workload.smallest_block;
        ensure!(
            Range { offset, length }.fits_in(size),
            ERANGE,
            "bs={length} at offset={offset} does not fit in the server's workspace of {size} \
             bytes; lower offset or bs, or raise size on the server"
        );
        Ok(size)
    }

    fn open(&mut self, job: &Job, file: &File) -> Result<()> {
        let (window, size) = (end::window(file), self.server.region.length);
        ensure!(
            window.fits_in(size) || self.workload.replays,
            ERANGE,
            "size={} at offset={} does not fit in the server's workspace of {size} bytes; lower \
             size or offset, or raise size on the server",
            window.length,
            window.offset
        );
        self.has_opened = true;
        console::announce(job, &self.config, &self.conditions);
        let (depth, slots) = (self.settings.depth, self.server.slots);
        if self.workload.writes && self.settings.sends_requests() && depth > slots.into() {
            let note = format!(
                "iodepth={depth} is above the {slots} request slots that the server gives this \
                 client, so requests wait for a slot; raise iodepth on the server"
            );
            console::note(job, note);
        }
        let Settings {
            method, persist, ..
        } = self.settings;
        let flushes = self.workload.writes && method != Method::Gpspm && persist != Persist::Never;
        let limit = self.conditions.device.reads_in_flight;
        if let Some(limit) =
            limit.filter(|&limit| depth > limit && (self.workload.reads || flushes))
        {
            let note = format!(
                "iodepth={depth} is above the {limit} reads and flushes that the cards allow in \
                 flight, so on the wire those run at a depth of {limit}"
            );
            console::note(job, note);
        }
        Ok(())
    }

    fn queue(&mut self, _: &Job, io: Io<'_>) -> Result<Queued> {
        let (id, action) = (io.id(), self.action_of(io)?);
        self.client.queue(id, action)?;
        self.uncommitted.push(id);
        Ok(Queued::Taken)
    }

    fn commit(&mut self, job: &Job) -> Result<()> {
        if self.uncommitted.is_empty() {
            return Ok(());
        }
        let now = job.now();
        // The card gets the work first, so that fio's book-keeping overlaps with it.
        let outcome = self.client.commit(now).and_then(|it| self.wait_for(it));
        job.mark_submitted(self.uncommitted.len());
        for id in self.uncommitted.drain(..) {
            self.issued[id as usize] = now;
            job.mark_issued(id, now);
        }
        outcome
    }

    fn reap(&mut self, job: &Job, least: usize) -> Result<usize> {
        self.wait(job, |client| client.done() >= least)?;
        Ok(self.client.done())
    }

    fn take_done(&mut self, job: &Job) -> Option<IoId> {
        let id = self.client.take_done()?;
        job.io(id).set_issue_time(self.issued[id as usize]);
        Some(id)
    }

    /// Posts even what fio has queued and never committed, since fio has counted that as issued.
    fn finish(&mut self, job: &Job) -> Result<()> {
        if !self.has_opened {
            self.client.withdraw();
        }
        let now = job.now();
        for id in self.uncommitted.drain(..) {
            self.issued[id as usize] = now;
        }
        self.client.close();
        self.wait(job, Client::is_closed).map_err(|cause| {
            cause.within(match self.client.is_drained() {
                true => "every I/O was done, but the goodbye failed",
                false => "the last writes may not be persistent",
            })
        })
    }
}

impl<L: Link> End for ClientJob<L> {
    fn device(&self) -> Option<&Device> {
        Some(&self.conditions.device)
    }

    fn outcome(&self) -> Option<(Conditions, Counters)> {
        Some((self.conditions.clone(), self.client.counters()))
    }
}
