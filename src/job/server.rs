//! Drives a [`Server`] from fio's calls, and shows each fenced batch to fio as one write.

use std::{rc::Rc, slice, time::Duration};

use fio_abi::{Direction, Engine, File, Io, IoId, Job, Prepared, Queued};
use record::{BackingKind, DiskFlush, rules};

use super::{
    console,
    end::{End, TIME_TO_STOP},
    placement::{self, Opened},
    server_clock::ServerClock,
    siblings::{self, siblings},
    storage::{self, AnyStorage},
    workload::{self, ServerWorkload},
};
use crate::{
    config::{Config, ServerConfig, options::Side},
    error::{Error, Result, ensure, failure},
    polling::LONGEST_PAUSE,
    report::{Conditions, Outcome, Served},
    server::{Batch, Notice, Server, Settings},
    transport::{Device, Listener},
    workspace::{Drive, Memory, Sharing, Source},
};

/// Reading the clock in every turn would slow a spinning server's polls.
const TURNS_PER_CLOCK_READING: u32 = 1024;

/// Where a server is going to listen.
pub struct Endpoint<L> {
    pub device: Device,
    pub sharing: Sharing,
    /// Why the device cannot use fsdax.
    pub obstacle_to_paging: Option<String>,
    pub listen: Listen<L>,
}

/// It gets the memory that clients may write in place.
type Listen<L> = Box<dyn FnOnce(&Job, Option<Rc<Memory>>, &Settings) -> Result<L>>;

pub struct ServerJob<L> {
    /// Until `open`.
    endpoint: Option<Endpoint<L>>,
    /// From `open` on.
    server: Option<Server<L, AnyStorage>>,
    clock: ServerClock,
    config: Config,
    options: ServerConfig,
    workload: ServerWorkload,
    source: Option<Source>,
    conditions: Option<Conditions>,
    /// fio's one unit, while it stands for a batch.
    in_flight: Option<(IoId, Batch)>,
    first_failure: Option<Error>,
    is_over: bool,
    // These are on the siblings' clock.
    created: Duration,
    /// Since the first client or, before that, since listening.
    running_since: Duration,
    alone_since: Option<Duration>,
}

impl<L: Listener> ServerJob<L> {
    pub fn new(
        config: &Config,
        options: ServerConfig,
        workload: ServerWorkload,
        endpoint: Endpoint<L>,
    ) -> Self {
        Self {
            endpoint: Some(endpoint),
            server: None,
            clock: ServerClock::default(),
            config: config.clone(),
            options,
            workload,
            source: None,
            conditions: None,
            in_flight: None,
            first_failure: None,
            is_over: false,
            created: siblings::now(),
            running_since: Duration::ZERO,
            alone_since: None,
        }
    }

    fn server(&mut self) -> &mut Server<L, AnyStorage> {
        self.server
            .as_mut()
            .expect("fio opens a file before it queues")
    }

    /// Serves until a batch is persisted, or for a short while, since fio has duties of its own.
    fn serve(&mut self, job: &Job) -> Result<Option<Batch>> {
        let mut until = None;
        for turn in 1u32.. {
            let sleeps = self.server().sleeps();
            let batch = self.step(job)?;
            if batch.is_some() {
                return Ok(batch);
            }
            if self.server().has_clients() {
                self.alone_since = None;
            } else {
                job.option(c"end_fsync").set(0);
                self.is_over = self.should_end(job)?;
                break;
            }
            if job.is_stopping() {
                break;
            }
            if self.server().sleeps() != sleeps || turn % TURNS_PER_CLOCK_READING == 0 {
                let now = job.now();
                if now >= *until.get_or_insert(now + LONGEST_PAUSE) {
                    break;
                }
            }
        }
        Ok(None)
    }

    fn step(&mut self, job: &Job) -> Result<Option<Batch>> {
        let (clients, connections) = (self.server().clients(), self.server().connections());
        let server = self
            .server
            .as_mut()
            .expect("fio opens a file before it queues");
        let (batch, wait) = server.step(&self.clock)?;
        server.wait(wait)?;
        self.clock.keep_up(wait);
        while let Some(notice) = self.server().take_notice() {
            self.tell(job, notice);
        }
        if self.server().clients() > clients {
            // The sync is how fio will ask for `linger`.
            job.option(c"end_fsync")
                .set(siblings().has_clients().into());
        }
        // The job's run time starts with the first client that stays, once all its queue pairs are there.
        let has_grown = self.server().connections() > connections;
        if self.server().clients() == 1 && (clients == 0 || has_grown) {
            self.running_since = siblings::now();
            job.reset_statistics();
        }
        Ok(batch)
    }

    /// A signal or `exitall` stops the clients of this fio at the same moment as their server, and
    /// they still need it. Returns all that is flushed for them as one batch.
    fn linger(&mut self, job: &Job) -> Result<Option<Batch>> {
        let (until, mut whole) = (job.now() + TIME_TO_STOP, None::<Batch>);
        while self.server().has_clients() && job.now() < until {
            if let Some(batch) = self.step(job)? {
                let bytes = batch.bytes + whole.map_or(0, |whole| whole.bytes);
                whole = Some(Batch { bytes, ..batch });
            }
        }
        Ok(whole)
    }

    fn tell(&mut self, job: &Job, notice: Notice) {
        let cause = match notice {
            Notice::Failed(cause) => return self.client_failed(job, cause),
            Notice::Obstructed(cause) => cause.to_string(),
            Notice::Withdrew { slice, reason } => format!(
                "slice {slice}: the client gave up before its first I/O; see its messages{}",
                reason
                    .map(|reason| format!("; {reason}"))
                    .unwrap_or_default()
            ),
        };
        console::warn(
            job,
            format_args!("a client could not start, and has used up no slice: {cause}"),
        );
    }

    fn client_failed(&mut self, job: &Job, cause: Error) {
        if self.options.keep_serving {
            console::warn(
                job,
                format_args!("a client failed, and the server goes on: {cause}"),
            );
        } else if self.options.connections > 1 {
            console::error(job, &cause);
            self.first_failure.get_or_insert(failure!(
                ECONNABORTED,
                "not every client ended well; see above"
            ));
        } else {
            if self.server().wires().is_empty() {
                // It could not take its client, which would keep trying until connect_timeout.
                siblings().announce_failure(Some(Side::Server));
            }
            self.first_failure = Some(cause);
        }
    }

    /// Asked only while no client is connected, so that nothing here can cut one off.
    fn should_end(&mut self, job: &Job) -> Result<bool> {
        if self.server().is_finished() {
            return Ok(true);
        }
        let (now, came) = (siblings::now(), self.server().clients());
        let alone_since = *self.alone_since.get_or_insert(now);
        if self
            .workload
            .runtime
            .is_some_and(|runtime| now - self.running_since >= runtime)
        {
            if came == 0 {
                console::note(job, "runtime is over, and no client has come");
            }
            return Ok(true);
        }
        if !self.options.keep_serving {
            siblings().check(Side::Client, self.created)?;
        }
        let Some(limit) = self
            .config
            .connect_timeout
            .filter(|&limit| now - alone_since >= limit)
        else {
            return Ok(false);
        };
        ensure!(
            self.options.keep_serving && came > 0,
            Kind::TimedOut,
            "no client came within connect_timeout={} ({came} of {} so far); start one with this \
             serverip and port={}, or raise connect_timeout",
            humantime::format_duration(limit),
            self.options.connections,
            self.config.address().port
        );
        Ok(true)
    }
}

impl<L: Listener> Engine for ServerJob<L> {
    type Error = Error;

    fn file_size(&mut self, job: &Job, file: &File) -> Result<u64> {
        let size;
        (self.source, size) = placement::find_source(job, file)?;
        if let (Some(source), Some(endpoint)) = (&mut self.source, &self.endpoint) {
            let name = format!("filename={}", source.path.display());
            let is_fsdax = source.backing.kind == BackingKind::Fsdax;
            if let Some(obstacle) = endpoint.obstacle_to_paging.as_ref().filter(|_| is_fsdax) {
                console::note(
                    job,
                    format!("{name} is served only to clients with method=copy: {obstacle}"),
                );
                source.backing.copy_only = true;
            }
            let declared = Some(source.backing).filter(|_| self.options.direct_write_to_pmem);
            rules::check_direct_writes(declared, false)
                .and(rules::check_server_wire(source.backing, self.config.wire))
                .map_err(|conflict| Error::from(conflict).within(name))?;
        }
        Ok(size)
    }

    fn open(&mut self, job: &Job, file: &File) -> Result<()> {
        let endpoint = self.endpoint.take().expect("a job opens once");
        let path = self.source.as_ref().map(|source| source.path.clone());
        let (source, wants_direct) = (self.source.take(), placement::wants_direct(job));
        let (opened, window) =
            placement::open_workspace(job, file, source, endpoint.sharing, wants_direct)?;
        workload::make_endless(job, file);
        let (backing, memory, memory_node, disk) = match &opened {
            Opened::Memory(it) => (it.memory().backing, Some(it.memory()), it.numa_node(), None),
            Opened::Disk(it) => (it.backing, None, None, Some(&it.facts)),
        };

        let ServerConfig {
            direct_write_to_pmem,
            connections,
            keep_serving,
            staging_size,
            disk_flush,
        } = self.options;
        let slots = self.workload.slots;
        let is_software_rdma = endpoint.device.software && endpoint.device.name.is_some();
        let mut settings = Settings {
            workspace_size: window.length,
            backing: backing.or_behind(is_software_rdma),
            direct_write_to_pmem,
            slots,
            connections,
            keep_serving,
            features: None,
            staging: storage::staging_terms(staging_size, window.offset, disk)?,
            token: self.config.token,
            mtu: endpoint.device.mtu,
            cq_mod: self.config.cq_mod_at((slots / connections).into()),
            polling: self.config.polling,
            io_timeout: self.config.io_timeout,
        };
        ensure!(
            settings.slice_size() > 0,
            EINVAL,
            "size={} leaves less than a page for each of connections={connections}; raise size",
            window.length
        );
        let storage = AnyStorage::new(opened, &settings, disk_flush.unwrap_or(DiskFlush::Auto))?;
        let disk = storage.drive().map(|drive| drive.facts().clone());
        settings.staging.disk = disk.as_ref().map(|disk| disk.access);
        let mut listener =
            (endpoint.listen)(job, memory.filter(|_| !backing.copy_only), &settings)?;
        if let Some(descriptor) = storage.drive().and_then(Drive::descriptor) {
            listener.watch(descriptor)?;
        }
        let device = listener.device();
        settings.features = self.config.offer(&device);

        let conditions = Conditions {
            address: self.config.address().clone(),
            tail_update: None,
            device,
            backing: settings.backing,
            disk,
            staging: None,
            direct_write_to_pmem,
            workspace: window,
            path,
            wire: None,
            depth: slots.into(),
            cq_mod: settings.cq_mod,
            memory_node,
            cpu_node: platform::cpu_numa_node(),
        };
        console::announce(job, &self.config, slice::from_ref(&conditions));
        self.conditions = Some(conditions);
        self.server = Some(Server::new(listener, storage, settings));
        self.running_since = siblings::now();
        Ok(())
    }

    fn prepare(&mut self, job: &Job, io: Io<'_>) -> Result<Prepared> {
        if io.direction() == Direction::Sync && job.is_stopping() {
            return Ok(Prepared::Ready);
        }
        // fio holds a job to any inherited rate by the bytes that it queues.
        io.clear();
        Ok(if self.is_over {
            Prepared::End
        } else {
            Prepared::Ready
        })
    }

    fn queue(&mut self, job: &Job, io: Io<'_>) -> Result<Queued> {
        let batch = match io.direction() {
            Direction::Sync => self.linger(job)?,
            _ => self.serve(job)?,
        };
        let Some(batch) = batch else {
            let failure = self.first_failure.take_if(|_| self.is_over);
            return failure.map_or(Ok(Queued::Skipped), Err);
        };
        job.mark_submitted(1);
        self.in_flight = Some((io.id(), batch));
        Ok(Queued::TakenAsWrite(batch.bytes))
    }

    fn commit(&mut self, _: &Job) -> Result<()> {
        Ok(())
    }

    fn reap(&mut self, job: &Job, _: usize) -> Result<usize> {
        // fio ends a latency as this call returns, which is after the answers. Starting it as much
        // later leaves the time from the first request to the fence.
        if let Some((id, batch)) = self.in_flight {
            let start = (job.now()).saturating_sub(batch.fenced.saturating_sub(batch.taken));
            job.io(id).set_start_time(start);
            job.io(id).set_issue_time(start);
        }
        Ok(self.in_flight.iter().len())
    }

    fn take_done(&mut self, _: &Job) -> Option<IoId> {
        self.in_flight.take().map(|(id, _)| id)
    }

    fn finish(&mut self, job: &Job) -> Result<()> {
        let disk = self.conditions.as_ref().and_then(|it| it.disk.as_ref());
        if let Some((disk, server)) = disk.zip(self.server.as_ref()) {
            console::note_buffered_writes(job, disk, &server.counters());
        }
        self.first_failure.take().map_or(Ok(()), Err)
    }
}

impl<L: Listener> End for ServerJob<L> {
    fn device(&self) -> Option<&Device> {
        self.endpoint.as_ref().map(|endpoint| &endpoint.device)
    }

    fn outcome(&self) -> Option<Outcome> {
        let (server, mut conditions) = (self.server.as_ref()?, self.conditions.clone()?);
        conditions.wire = match server.wires()[..] {
            [] => None,
            [wire] => Some(wire.name()),
            _ => Some("mixed"),
        };
        Some(Outcome {
            servers: vec![Served::new(conditions, server.counters())],
            arrivals: None,
            breakdown: None,
            connections: server.served(),
        })
    }
}
