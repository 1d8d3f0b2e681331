//! Drives a client's [`ReplicaSet`], of one server or more, from fio's calls.

use std::{collections::BTreeSet, slice, time::Duration};

use fio_abi::{Direction, Engine, File, Io, IoId, Job, Queued};

use super::{
    console,
    end::{self, End, TIME_TO_STOP},
    fit::ClientPlan,
    log::LogCursor,
    pacing::Pacing,
    paging,
};
use crate::{
    client::{Action, Client, Member, ReplicaSet, Replication},
    config::Config,
    error::{Context, Error, Result, ensure, failure},
    polling::Wait,
    protocol::{Greeting, Range},
    report::{Conditions, Outcome, Served},
    transport::{Buffers, Device, Link, poll_set::PollSet},
    workspace::{self, Mapping},
};

pub struct ClientJob<L> {
    servers: ReplicaSet<L>,
    /// fio's own, and where writes come from: the same, or the ring of the replica set.
    buffers: Option<(Buffers, Buffers)>,
    uncommitted: Vec<IoId>,
    /// When each unit was committed. fio before 3.31 overwrites its own copy after `queue`.
    issued: Vec<Duration>,
    pacing: Option<Pacing>,
    log: Option<LogCursor>,
    needs_whole_pages: bool,
    config: Config,
    plan: ClientPlan,
    /// These two have an entry for each server.
    greetings: Vec<Greeting>,
    conditions: Vec<Conditions>,
    has_opened: bool,
    /// How much longer the job may wait, once it is interrupted.
    time_to_stop: Duration,
    poll_set: PollSet,
}

impl<L: Link> ClientJob<L> {
    /// With fewer connections than the job names, it is fit only to finish.
    pub fn new(job: &Job, config: &Config, plan: ClientPlan, links: Vec<(L, Greeting)>) -> Self {
        let (mut clients, mut greetings, mut conditions) = (Vec::new(), Vec::new(), Vec::new());
        for ((link, greeting), address) in links.into_iter().zip(&config.replicas.servers) {
            let server = greeting.within(config.offer(&link.device()));
            conditions.push(plan.conditions(address, link.device(), &server));
            clients.push((
                format!("server {address}"),
                Client::new(link, plan.settings, server),
            ));
            greetings.push(server);
        }
        let (depth, servers) = (plan.workload.depth, clients.len());
        Self {
            servers: ReplicaSet::new(
                clients,
                Replication {
                    servers,
                    ..plan.replication
                },
            ),
            buffers: None,
            uncommitted: Vec::with_capacity(depth as usize),
            issued: vec![Duration::ZERO; depth as usize],
            pacing: (plan.options.arrivals).map(|arrivals| Pacing::new(job, arrivals, depth)),
            log: None,
            needs_whole_pages: conditions.iter().any(paging::needs_whole_pages),
            config: config.clone(),
            plan,
            greetings,
            conditions,
            has_opened: false,
            time_to_stop: TIME_TO_STOP,
            poll_set: PollSet::new(servers),
        }
    }

    /// Stops at the first server that fails the check, and names it.
    fn check_each(&self, check: impl Fn(&Greeting, &Conditions) -> Result<()>) -> Result<()> {
        let mut servers = self.greetings.iter().zip(&self.conditions);
        servers.try_for_each(|(server, it)| {
            check(server, it).map_err(|cause| self.config.replicas.blame(&it.address, cause))
        })
    }

    #[inline(always)]
    fn action_of(&self, io: Io<'_>) -> Result<Action> {
        let (offset, length) = (io.offset(), io.length());
        let range = Range { offset, length };
        match io.direction() {
            Direction::Write => {
                let buffer = self.buffer_of(io, range)?;
                self.log.iter().try_for_each(|log| log.check(range))?;
                Ok(Action::Write { buffer, range })
            }
            Direction::Read => {
                (self.buffer_of(io, range)).map(|buffer| Action::Read { buffer, range })
            }
            Direction::Sync => Ok(Action::Sync),
            Direction::Other => Err(failure!(
                EINVAL,
                "only reads, writes and syncs can work; take trims out of the job"
            )),
        }
    }

    #[inline(always)]
    fn buffer_of(&self, io: Io<'_>, range: Range) -> Result<usize> {
        if self.needs_whole_pages {
            paging::check_io(range)?;
        }
        let buffers = self.buffers.as_ref();
        let offset = buffers.and_then(|(buffers, _)| buffers.offset_of(io.address(), range.length));
        let offset = offset.filter(|_| self.fits_in_ring(range.length));
        offset.ok_or_else(move || outside_buffers(range))
    }

    /// A replayed log may hold longer I/Os than `bs`.
    #[inline]
    fn fits_in_ring(&self, length: u64) -> bool {
        let replication = &self.plan.replication;
        length <= replication.largest_block || replication.ring_size().is_none()
    }

    #[inline(always)]
    fn enqueue(&mut self, id: IoId, action: Action) -> Result<()> {
        self.servers.queue(id, action, |buffer, place, length| {
            let (own, ring) = self.buffers.as_ref().expect("a write has its buffer");
            own.copy_to(buffer, ring, place, length);
        })?;
        self.uncommitted.push(id);
        Ok(())
    }

    #[inline(always)]
    fn issue(&mut self, job: &Job) -> Result<()> {
        if self.uncommitted.is_empty() && self.pacing.is_none() {
            return Ok(());
        }
        let now = job.now();
        while let Some((id, action)) = self.pacing.as_mut().and_then(|it| it.take_due(job, now)) {
            self.enqueue(id, action)?;
        }
        if self.uncommitted.is_empty() {
            return Ok(());
        }
        // The card gets the work first, so that fio's book-keeping overlaps with it.
        let wait = self.servers.commit(now);
        let outcome = self.follow(job, wait);
        job.mark_submitted(self.uncommitted.len());
        for id in self.uncommitted.drain(..) {
            self.issued[id as usize] = now;
            job.mark_issued(id, now);
        }
        outcome
    }

    #[inline]
    fn step(&mut self, job: &Job) -> Result<()> {
        if self.pacing.is_some() {
            self.issue(job)?;
        }
        let wait = self.servers.step(job);
        self.follow(job, wait)
    }

    /// Does what a commit or a step of the servers has left to do.
    #[inline(always)]
    fn follow(&mut self, job: &Job, mut wait: Result<Wait>) -> Result<()> {
        if let Some(pacing) = &mut self.pacing {
            let now = (self.servers.done() > 0).then(|| job.now());
            while let Some((id, now)) = self.servers.take_done().zip(now) {
                pacing.note_done(id, now);
            }
            wait = wait.map(|wait| pacing.shorten(wait, self.config.polling, job));
        }
        let servers = slice::from_mut(&mut self.servers);
        let outcome = wait.and_then(|wait| self.poll_set.wait(servers, wait));
        while let Some(cause) = self.servers.take_loss() {
            console::error(job, cause.advise("the job goes on without it"));
        }
        outcome
    }

    #[inline]
    fn done(&self) -> usize {
        self.pacing
            .as_ref()
            .map_or_else(|| self.servers.done(), Pacing::done)
    }

    /// Steps the servers until `is_enough`, an error, or shortly after a signal.
    #[inline]
    fn wait(&mut self, job: &Job, is_enough: impl Fn(&Self) -> bool) -> Result<()> {
        while !is_enough(self) {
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
    fn wait_while_stopping(&mut self, job: &Job, is_enough: impl Fn(&Self) -> bool) -> Result<()> {
        while !is_enough(self) {
            job.allow_interrupt();
            let before = job.now();
            self.step(job)?;
            if !is_enough(self) && job.is_interrupted() {
                self.pacing.iter_mut().for_each(|it| it.cancel(job));
                let waited = job.now().saturating_sub(before);
                self.time_to_stop = self.time_to_stop.saturating_sub(waited);
                if self.time_to_stop.is_zero() {
                    return Err(self.servers.blame_the_silent(failure!(
                        EINTR,
                        "stopped while the server had not answered; the I/Os in flight are not \
                         counted as done"
                    )));
                }
            }
        }
        Ok(())
    }

    /// A job that has lost a server has not measured what it was asked to.
    fn check_losses(&self) -> Result<()> {
        let lost = self
            .servers
            .members()
            .iter()
            .filter(|it| it.failure.is_some());
        let names = Vec::from_iter(lost.map(|member| &*member.name));
        ensure!(
            names.is_empty(),
            ECONNABORTED,
            "the job has lost {}; see above. The other servers have every write",
            names.join(" and ")
        );
        Ok(())
    }
}

// Formatting a range inside `queue` would keep it out of registers there.
#[cold]
#[inline(never)]
fn outside_buffers(range: Range) -> Error {
    failure!(
        EINVAL,
        "an I/O of {range} lies outside the buffers that fio had at the start; set bs to the \
         largest I/O"
    )
}

/// Memory for the writes that a server outside the quorum has yet to get.
fn make_ring(job: &Job, size: u64) -> Result<Buffers> {
    let advise = |error: Error| error.advise("lower replica_lag");
    ensure!(
        platform::System::real()
            .available_memory()
            .is_none_or(|free| size <= free),
        ENOMEM,
        "replica_lag and iodepth x bs need {size} bytes, more than this host has free; lower them"
    );
    let ring = Mapping::private(size).context("cannot get the memory for replica_lag");
    let ring = ring.map_err(advise)?;
    ring.ask_for_huge_pages(&|| end::check_stop(job))?;
    ring.fault_in(ring.whole(), &|| end::check_stop(job))
        .map_err(advise)?;
    Ok(Buffers::new(ring))
}

impl<L: Link> Engine for ClientJob<L> {
    type Error = Error;

    fn attach(&mut self, job: &Job, buffers: fio_abi::Buffers) -> Result<()> {
        self.check_each(|server, it| self.plan.check_method(server, &it.device))?;
        self.check_each(paging::check_link)?;
        let own = Buffers::new(buffers);
        let sources = match self.plan.replication.ring_size() {
            Some(size) => make_ring(job, size)?,
            None => own.clone(),
        };
        for (client, conditions) in self.servers.clients().zip(&mut self.conditions) {
            let link = client.transport_mut();
            link.register(sources.clone(), own.clone(), &|| end::check_stop(job))?;
            conditions.memory_node = workspace::numa_node_of(sources.address());
        }
        self.buffers = Some((own, sources));
        Ok(())
    }

    fn file_size(&mut self, job: &Job, _: &File) -> Result<u64> {
        self.check_each(|server, _| self.plan.file_size(job, server).map(drop))?;
        self.plan.file_size(job, &self.greetings[0])
    }

    fn open(&mut self, job: &Job, file: &File) -> Result<()> {
        self.check_each(|server, _| self.plan.check_window(end::window(file), server))?;
        self.has_opened = true;
        console::announce(job, &self.config, &self.conditions);
        let servers = self.greetings.iter().zip(&self.conditions);
        let notes = servers.flat_map(|(server, it)| self.plan.notes(server, &it.device));
        BTreeSet::from_iter(notes)
            .iter()
            .for_each(|note| console::note(job, note));
        // A job that only verifies must leave the log as it has found it.
        if self.plan.settings.is_log && job.option(c"verify_only").get() == 0 {
            let largest_record = self.plan.workload.largest_block;
            self.log = Some(LogCursor::new(end::window(file).length, largest_record));
            self.servers.clients().for_each(Client::begin_log);
            self.wait(job, |this| this.servers.is_drained())?;
        }
        self.pacing.iter_mut().for_each(|it| it.start(job.now()));
        Ok(())
    }

    fn prepares(&self) -> bool {
        self.pacing.is_some()
    }

    fn prepare(&mut self, _: &Job, io: Io<'_>) -> bool {
        self.pacing
            .as_ref()
            .is_none_or(|it| it.has_more() || io.direction() == Direction::Sync)
    }

    fn queue(&mut self, job: &Job, io: Io<'_>) -> Result<Queued> {
        let (id, action) = (io.id(), self.action_of(io)?);
        match &mut self.pacing {
            None => self.enqueue(id, action)?,
            Some(pacing) => {
                if !pacing.hold(id, action, job.now()) {
                    return Ok(Queued::Busy);
                }
            }
        }
        if let (Some(log), Action::Write { range, .. }) = (&mut self.log, action) {
            log.append(range);
        }
        Ok(Queued::Taken)
    }

    fn commit(&mut self, job: &Job) -> Result<()> {
        self.issue(job)
    }

    fn reap(&mut self, job: &Job, least: usize) -> Result<usize> {
        self.wait(job, |this| this.done() >= least)?;
        self.pacing
            .iter_mut()
            .for_each(|it| it.note_reaped(job.now()));
        Ok(self.done())
    }

    fn take_done(&mut self, job: &Job) -> Option<IoId> {
        let (id, delay) = match &mut self.pacing {
            None => (self.servers.take_done()?, Duration::ZERO),
            Some(pacing) => pacing.take_done(job)?,
        };
        job.io(id).set_issue_time(self.issued[id as usize] + delay);
        Some(id)
    }

    /// Posts even what fio has queued and never committed, since fio has counted that as issued.
    fn finish(&mut self, job: &Job) -> Result<()> {
        if !self.has_opened {
            self.servers.clients().for_each(Client::withdraw);
        }
        let now = job.now();
        for id in self.uncommitted.drain(..) {
            self.issued[id as usize] = now;
        }
        if let Some((pacing, arrivals)) = self.pacing.as_mut().zip(self.plan.options.arrivals) {
            pacing.cancel(job);
            pacing
                .shortfall(arrivals.rate)
                .inspect(|it| console::warn(job, it));
        }
        self.servers.close(now);
        self.wait(job, |this| this.servers.is_closed())
            .map_err(|cause| {
                // The set leaves out a server that has failed, whose writes may still lack a flush.
                let mut members = self.servers.members().iter();
                let is_drained =
                    self.servers.is_drained() && members.all(|it| it.client.is_drained());
                cause.within(match is_drained {
                    true => "every I/O was done, but the goodbye failed",
                    false => "the last writes may not be persistent",
                })
            })?;
        self.check_losses()
    }
}

impl<L: Link> End for ClientJob<L> {
    fn device(&self) -> Option<&Device> {
        Some(&self.conditions[0].device)
    }

    fn outcome(&self) -> Option<Outcome> {
        let served = |(member, conditions): (&Member<L>, &Conditions)| Served {
            error: member.failure.as_ref().map(Error::to_string),
            answer_times: member.answer_times.summary(),
            greatest_lag: member.greatest_lag,
            last_of_quorum: member.last_of_quorum,
            ..Served::new(conditions.clone(), member.client.counters())
        };
        let servers = self.servers.members().iter().zip(&self.conditions);
        Some(Outcome {
            servers: servers.map(served).collect(),
            arrivals: self.pacing.as_ref().map(Pacing::summary),
        })
    }
}
