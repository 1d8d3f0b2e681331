//! Drives a [`Client`] from fio's calls.
#![forbid(unsafe_code)]

use std::{mem, ops::RangeInclusive, time::Duration};

use super::{
    engine::{self, Engine, Queued, TIME_TO_STOP},
    io::{Direction, File, Io},
    job::Job,
    workload::ClientWorkload,
};
use crate::{
    client::{Action, Client, IoId, Settings},
    config::Config,
    counters::Counters,
    error::{Result, ensure, failure},
    pacer::Clock,
    protocol::{Greeting, Range},
    report::Conditions,
    transport::{Buffers, Device, Link},
    workspace,
};

struct Unit {
    io: Io,
    /// Just before its first work request. fio overwrites its own copy after `queue`.
    issued: Duration,
    is_ours: bool,
}

pub struct ClientEngine<L> {
    /// `None` once finished.
    client: Option<Client<L>>,
    /// False after an error or a panic inside the client, when it cannot even say goodbye.
    is_sound: bool,
    has_opened: bool,
    units: Vec<Unit>,
    uncommitted: Vec<IoId>,
    done_at_finish: Vec<IoId>,
    buffers: Option<Buffers>,
    config: Config,
    workload: ClientWorkload,
    settings: Settings,
    server: Greeting,
    conditions: Conditions,
    counters: Counters,
    /// fio's `done` flag is lowered until the next reap: see `queue`.
    owes_done: bool,
    /// How much longer the job may wait, once it is interrupted.
    time_to_stop: Duration,
}

impl<L: Link> ClientEngine<L> {
    pub fn new(
        config: &Config,
        workload: ClientWorkload,
        settings: Settings,
        link: L,
        greeting: Greeting,
    ) -> Self {
        let device = link.device();
        let server = greeting.within(config.offer(&device));
        Self {
            client: Some(Client::new(link, settings, server)),
            is_sound: true,
            has_opened: false,
            units: Vec::new(),
            uncommitted: Vec::with_capacity(settings.depth as usize),
            done_at_finish: Vec::new(),
            buffers: None,
            config: config.clone(),
            workload,
            settings,
            server,
            conditions: Conditions {
                // An older server does not say what its device is, and it is most likely like ours.
                backing: server.backing.or_behind(device.software),
                direct_write_to_pmem: server.direct_write_to_pmem,
                device,
                workspace: Range {
                    offset: 0,
                    length: server.region.length,
                },
                path: None,
                wire: Some(server.features().wire()),
                depth: settings.depth,
                cq_mod: settings.cq_mod,
                memory_node: None,
                cpu_node: platform::cpu_numa_node(),
            },
            counters: Counters::default(),
            owes_done: false,
            time_to_stop: TIME_TO_STOP,
        }
    }

    #[inline]
    fn client(&mut self) -> &mut Client<L> {
        self.client
            .as_mut()
            .expect("a finished engine gets no calls")
    }

    /// A panic in `work` leaves the client unsound, as an error does.
    #[inline]
    fn guarded(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.is_sound = false;
        let outcome = work(self);
        self.is_sound = outcome.is_ok();
        outcome
    }

    #[inline]
    fn action_of(&self, io: Io) -> Result<Action> {
        let range = io.range();
        Ok(match io.direction() {
            Direction::Write => {
                let buffer = self.buffer_of(io, range)?;
                Action::Write { buffer, range }
            }
            Direction::Read => {
                let buffer = self.buffer_of(io, range)?;
                Action::Read { buffer, range }
            }
            Direction::Sync => Action::Sync,
            Direction::Other => {
                return Err(failure!(
                    EINVAL,
                    "only reads, writes and syncs can work; take trims out of the job"
                ));
            }
        })
    }

    #[inline]
    fn buffer_of(&self, io: Io, range: Range) -> Result<usize> {
        let offset = self
            .buffers
            .and_then(|buffers| buffers.offset_of(io.data(), range.length));
        offset.ok_or_else(|| {
            failure!(
                EINVAL,
                "an I/O of {range} lies outside the buffers that fio had at the start; set bs to \
                 the largest I/O"
            )
        })
    }

    /// Steps the client until `is_enough`, an error, or shortly after a signal.
    #[inline]
    fn wait(&mut self, job: Job, is_enough: impl Fn(&Client<L>) -> bool) -> Result<()> {
        self.guarded(|engine| {
            while !is_enough(engine.client()) {
                if job.is_stopping() {
                    let outcome = engine.wait_while_stopping(job, is_enough);
                    job.stop();
                    return outcome;
                }
                engine.client().step(&job)?;
            }
            Ok(())
        })
    }

    /// The last I/Os of a job that has run its course deserve their full `io_timeout`.
    #[cold]
    fn wait_while_stopping(
        &mut self,
        job: Job,
        is_enough: impl Fn(&Client<L>) -> bool,
    ) -> Result<()> {
        while !is_enough(self.client()) {
            // fio passes no signal on to a job that is stopping already.
            job.clear_stopping();
            let before = job.now();
            self.client().step(&job)?;
            if !is_enough(self.client()) && job.is_interrupted() {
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

    /// Posts even what fio has queued and never committed, since fio has counted that as issued.
    fn close(&mut self, job: Job) -> Result<()> {
        if !self.has_opened {
            self.client().withdraw();
        }
        let now = job.now();
        for id in self.uncommitted.drain(..) {
            self.units[id as usize].issued = now;
        }
        self.client().close();
        self.wait(job, Client::is_closed).map_err(|cause| {
            cause.within(match self.client().is_drained() {
                true => "every I/O was done, but the goodbye failed",
                false => "the last writes may not be persistent",
            })
        })
    }
}

impl<L: Link> Engine for ClientEngine<L> {
    fn take_units(&mut self, job: Job, units: &[Io]) -> Result<()> {
        if self.workload.writes {
            self.settings.check_writes_to(&self.server)?;
        }
        let Device {
            longest_transfer,
            name,
            ..
        } = &self.conditions.device;
        if let Some((limit, name)) = longest_transfer.zip(name.as_deref()) {
            self.workload.check_block(limit, name)?;
        }
        let buffers = job.buffers().expect("the units lie in them");
        self.client()
            .transport_mut()
            .register(buffers, &|| job.go_on())?;
        self.buffers = Some(buffers);
        self.conditions.memory_node = workspace::numa_node_of(buffers.address());
        self.units = units
            .iter()
            .map(|&io| Unit {
                io,
                issued: Duration::ZERO,
                is_ours: false,
            })
            .collect();
        Ok(())
    }

    fn capacity(&mut self, job: Job, _: File) -> Result<u64> {
        let size = self.server.region.length;
        let offset = job
            .number(c"offset_increment")
            .saturating_mul(job.place().clone.into())
            .saturating_add(job.number(c"offset"));
        let length = self.workload.smallest_block;
        ensure!(
            Range { offset, length }.fits_in(size),
            ERANGE,
            "bs={length} at offset={offset} does not fit in the server's workspace of {size} \
             bytes; lower offset or bs, or raise size on the server"
        );
        Ok(size)
    }

    fn open(&mut self, job: Job, file: File) -> Result<()> {
        let (window, size) = (file.window(), self.server.region.length);
        ensure!(
            window.fits_in(size) || job.text(c"read_iolog").is_some(),
            ERANGE,
            "size={} at offset={} does not fit in the server's workspace of {size} bytes; lower \
             size or offset, or raise size on the server",
            window.length,
            window.offset
        );
        self.has_opened = true;
        engine::announce(job, &self.config, &self.conditions);
        let (depth, slots) = (self.settings.depth, self.server.slots);
        if self.workload.writes && self.settings.sends_requests() && depth > slots.into() {
            job.note(format_args!(
                "iodepth={depth} is above the {slots} request slots that the server gives this \
                 client, so requests wait for a slot; raise iodepth on the server"
            ));
        }
        Ok(())
    }

    fn prepare(&mut self, _: Job, _: Io) -> bool {
        true
    }

    fn queue(&mut self, job: Job, io: Io) -> Result<Queued> {
        // After a replay or a search for `latency_target`, fio goes on to `end_fsync` and to
        // verify, and would wait for neither, or for ever.
        if job.is_done() {
            job.set_done(false);
            self.owes_done = true;
        }
        let (id, action) = (io.index(), self.action_of(io)?);
        self.client().queue(id, action)?;
        self.units[id as usize].is_ours = true;
        self.uncommitted.push(id);
        Ok(Queued::Taken)
    }

    fn commit(&mut self, job: Job) -> Result<()> {
        if self.uncommitted.is_empty() {
            return Ok(());
        }
        let now = job.now();
        let outcome = self.guarded(|engine| engine.client().commit(now));
        job.mark_submitted(self.uncommitted.len());
        for id in self.uncommitted.drain(..) {
            let unit = &mut self.units[id as usize];
            unit.issued = now;
            unit.io.set_issue_time(now);
            unit.io.mark_queued(job);
        }
        outcome
    }

    fn reap(&mut self, job: Job, wanted: RangeInclusive<usize>) -> Result<usize> {
        if mem::take(&mut self.owes_done) {
            // fio will not ask again, so it gets every I/O now.
            self.commit(job)?;
            self.wait(job, |client| client.unfinished().next().is_none())?;
            job.set_done(true);
            return Ok(self.client().done());
        }
        self.wait(job, |client| client.done() >= *wanted.start())?;
        Ok(self.client().done().min(*wanted.end()))
    }

    fn take_done(&mut self) -> Option<Io> {
        let id = match &mut self.client {
            Some(client) => client.take_done(),
            None => self.done_at_finish.pop(),
        };
        let unit = &mut self.units[id? as usize];
        unit.is_ours = false;
        unit.io.set_issue_time(unit.issued);
        Some(unit.io)
    }

    fn finish(&mut self, job: Job) -> (Vec<Io>, Result<()>) {
        let outcome = match self.is_sound {
            true => self.close(job),
            false => Ok(()),
        };
        if let Some(mut client) = self.client.take() {
            self.counters = client.counters();
            self.done_at_finish
                .extend(std::iter::from_fn(|| client.take_done()));
        }
        for &id in &self.done_at_finish {
            self.units[id as usize].is_ours = false;
        }
        let lost = self.units.iter().filter(|unit| unit.is_ours);
        (lost.map(|unit| unit.io).collect(), outcome)
    }

    fn outcome(&self) -> Option<(Conditions, Counters)> {
        Some((self.conditions.clone(), self.counters))
    }
}
