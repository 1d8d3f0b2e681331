//! A job's life as the engine sees it: started, run by a client or a server, failed, finished.
#![forbid(unsafe_code)]

use std::{
    collections::VecDeque,
    ops::RangeInclusive,
    time::{Duration, SystemTime},
};

use rustix::process::Signal;

use super::{
    console, host,
    io::{File, Io},
    job::Job,
    setup, workload,
};
use crate::{
    config::{Config, ReportTarget},
    counters::Counters,
    error::{Context, Error, Result, failure},
    options::Values,
    report::{self, Conditions, Identity, ReportFile},
};

/// After a signal or `exitall`, the I/Os in flight have this long to finish.
pub const TIME_TO_STOP: Duration = Duration::from_millis(500);

pub enum Queued {
    Taken,
    Done,
    /// fio is to offer the unit again.
    Later,
}

/// What fio asks of a client or a server, in the order of its calls.
pub trait Engine {
    /// fio has allocated its buffers, for these units.
    fn take_units(&mut self, job: Job, units: &[Io]) -> Result<()>;

    /// The size from which fio picks the job's part.
    fn capacity(&mut self, job: Job, file: File) -> Result<u64>;

    /// fio has picked that part, and is about to start.
    fn open(&mut self, job: Job, file: File) -> Result<()>;

    /// False if the job is over.
    fn prepare(&mut self, job: Job, io: Io) -> bool;

    fn queue(&mut self, job: Job, io: Io) -> Result<Queued>;

    fn commit(&mut self, job: Job) -> Result<()>;

    /// Waits until the `wanted` number of units are done, and returns how many fio is to take.
    fn reap(&mut self, job: Job, wanted: RangeInclusive<usize>) -> Result<usize>;

    fn take_done(&mut self) -> Option<Io>;

    /// Lets go of the peer and of fio's buffers, and returns the units that will never be done.
    fn finish(&mut self, job: Job) -> (Vec<Io>, Result<()>);

    /// After `finish`; `None` if the job never got that far.
    fn outcome(&self) -> Option<(Conditions, Counters)>;
}

/// A job's state, from `init` to `cleanup`.
#[derive(Default)]
pub struct Run {
    config: Option<Config>,
    report_file: Option<ReportFile>,
    started: Option<SystemTime>,
    engine: Option<Box<dyn Engine>>,
    pub units: Vec<Io>,
    pub is_open: bool,
    is_finished: bool,
    /// Units that are fio's again, since the job has failed.
    leftovers: VecDeque<Io>,
    /// Units that `getevents` has counted and `event` has not handed over yet.
    pub promised: usize,
    error: Option<Error>,
}

impl Run {
    pub fn start(&mut self, job: Job) -> Result<()> {
        self.started = Some(SystemTime::now());
        job.watch_for_interrupts();
        workload::resume_sizing(job);
        if job.number(c"thread") == 0 {
            // An orphan would hold its port and its peer for ever, with nobody to stop it.
            rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
                .context("cannot tie the job to fio")?;
        }
        let config = self.config.insert(Config::parse(
            Values(&|name| job.engine_option(name)),
            job.place(),
        )?);
        console::configure(config);
        config.notes.iter().for_each(|note| job.note(note));
        if let Some(ReportTarget::File(path)) = &config.report {
            self.report_file = Some(ReportFile::claim(path, job.host.loaded)?);
        }
        self.engine = Some(setup::engine(job, config)?);
        Ok(())
    }

    /// `None` once the job has failed or was stopped.
    #[inline]
    pub fn engine(&mut self) -> Option<&mut (dyn Engine + 'static)> {
        self.engine.as_deref_mut().filter(|_| !self.is_finished)
    }

    pub fn errno(&self) -> i32 {
        self.error.as_ref().map_or(0, |error| error.errno)
    }

    /// Records the first error and stops the job. [`Self::finish`] is to follow.
    pub fn fail(&mut self, job: Job, error: Error) {
        job.stop();
        if error.is_stop() || self.error.is_some() {
            return;
        }
        if !self.is_open {
            job.host
                .siblings
                .announce_failure(self.config.as_ref().map(Config::side));
        }
        // Or fio would blame O_DIRECT.
        job.set(c"direct", 0);
        job.complain(&error);
        job.set_error(&error);
        self.error = Some(error);
    }

    pub fn finish(&mut self, job: Job) -> Result<()> {
        let Some(engine) = self.engine.as_mut().filter(|_| !self.is_finished) else {
            return Ok(());
        };
        self.is_finished = true;
        let (lost, outcome) = engine.finish(job);
        self.leftovers
            .extend(std::iter::from_fn(|| engine.take_done()));
        let errno = self
            .error
            .as_ref()
            .or(outcome.as_ref().err())
            .map_or(libc::ECANCELED, |error| error.errno);
        // One failed unit tells fio; a line for each of thousands would bury the cause.
        if let Some((first, rest)) = lost.split_first() {
            first.fail(errno);
            rest.iter().for_each(|io| io.void());
        }
        self.leftovers.extend(lost);
        outcome
    }

    pub fn leftovers(&self) -> usize {
        self.leftovers.len()
    }

    #[inline]
    pub fn take_done(&mut self) -> Option<Io> {
        self.promised -= 1;
        match self.engine() {
            Some(engine) => engine.take_done(),
            None => self.leftovers.pop_front(),
        }
    }

    /// After [`Self::finish`], as fio is about to take the job's error.
    pub fn conclude(&mut self, job: Job) -> Result<()> {
        if let Some(error) = &self.error {
            // continue_on_error may have cleared it.
            job.set_error(error);
        } else if !self.is_open && !job.is_stopping() && !job.has_error() {
            // fio itself would exit with 0.
            let cause = failure!(
                EINVAL,
                "fio could not start the job; see its message above, and check size, offset and \
                 bs against the workspace"
            );
            self.fail(job, cause);
        }
        self.write_report(job)
    }

    fn write_report(&mut self, job: Job) -> Result<()> {
        let Some(config) = self
            .config
            .as_ref()
            .filter(|config| config.report.is_some())
        else {
            return Ok(());
        };
        let identity = Identity {
            name: job.text(c"name").unwrap_or_default(),
            clone: job.place().clone,
            fio_version: job.host.version.clone(),
            cpus: job.host.cpus,
            started: self.started.unwrap_or(job.host.loaded),
        };
        let outcome = self.engine.as_ref().and_then(|engine| engine.outcome());
        let record = report::record(&identity, config, outcome.as_ref(), self.error.as_ref());
        if config.report == Some(ReportTarget::Log) {
            host::log_error(&report::log_line(&record));
        }
        self.report_file
            .take()
            .map_or(Ok(()), |file| file.write(&record))
    }
}

/// Says what the job measures.
pub fn announce(job: Job, config: &Config, conditions: &Conditions) {
    job.say(&conditions.describe(config));
    for warning in conditions.warnings(config.role) {
        job.note(warning);
    }
}
