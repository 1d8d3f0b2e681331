//! Turns fio's calls, in the order and with the gaps that they really have, into an [`Engine`]'s.

use std::{
    any::Any,
    collections::VecDeque,
    mem,
    panic::{self, AssertUnwindSafe},
    ptr::NonNull,
    rc::Rc,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use crate::{
    engine::{Engine, Plugin, Prepared, Queued},
    engine_options::{Block, Saved},
    error::{Error, Halt},
    host,
    io::{Direction, File, IoId},
    job::{Buffers, Job},
    layout::{FioFile, IoU, Layout},
    raw::Struct,
};

/// `enum fio_q_status`
#[repr(C)]
pub enum Status {
    Completed,
    Queued,
    Busy,
}

/// Turns a panic, which has been printed, into an error.
pub fn caught<P: Plugin, T>(work: impl FnOnce() -> T) -> Result<T, Error> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|payload| bug(P::NAME, payload))
}

#[cold]
#[inline(never)]
fn bug(plugin: &str, _payload: Box<dyn Any + Send>) -> Error {
    let message = format!("a bug in {plugin}, described above; please report it");
    Error::new(libc::ENOTRECOVERABLE, message)
}

/// The flag with which fio leaves issue times to the engine, if both are willing.
pub fn issue_time_flag<P: Plugin>(layout: &Layout) -> Option<u32> {
    layout.flag_sets_issue_time.filter(|_| P::SETS_ISSUE_TIMES)
}

/// fio asks for a file's size in its main process, before the job exists. This gets it past that,
/// and makes it ask again inside the job.
pub fn postpone_sizing(job: &Job, file: &File) {
    let zone_mode = job.option(c"zonemode");
    if !job.block.get(&Block::saved()).is_filled {
        // fio sizes its jobs in order, so a clone follows the first of its kind.
        static CLONES: AtomicU64 = AtomicU64::new(1);
        if matches!(job.clone_number(), None | Some(0)) {
            CLONES.store(job.option(c"numjobs").get(), Relaxed);
        }
        let saved = Saved {
            clones: CLONES.load(Relaxed),
            is_filled: true,
            size: job.option(c"size").get(),
            zone_mode: zone_mode.get(),
            create_only: job.option(c"create_only").get(),
        };
        job.block.set(&Block::saved(), saved);
    }
    zone_mode.choose(c"none");
    // It would mark the job as done, after which fio no longer calls to confirm the layout.
    job.option(c"create_only").set(0);
    job.option(c"create_serialize").set(0);
    file.set_size(File::ENDLESS);
}

/// A job's state, from `init` to `cleanup`.
pub struct Driver<P: Plugin> {
    /// `None` once the job has finished, failed or been stopped.
    engine: Option<Box<P::Engine>>,
    plugin: P,
    job: Job,
    is_open: bool,
    /// See [`Engine::prepares`].
    prepares: bool,
    /// False once the engine cannot be asked to finish.
    is_sound: bool,
    /// Which units the engine has.
    held: Vec<bool>,
    /// Units that are fio's again, since the engine has gone.
    leftovers: VecDeque<IoId>,
    /// How many units fio waits for: those that are held, and the leftovers.
    in_flight: usize,
    /// Units that `getevents` has counted and `event` has not handed over yet.
    promised: usize,
    /// fio's `done` flag is lowered until the next `getevents`: see [`Self::queue`].
    owes_done: bool,
    /// A replay times each pause from the last issue, which fio then leaves to the engine too.
    notes_last_issue: bool,
    logs_single_ios: bool,
    error: Option<Error>,
}

impl<P: Plugin> Driver<P> {
    pub fn start(job: Job) -> Self {
        let saved = job.block.get(&Block::saved());
        if saved.is_filled {
            job.option(c"size").set(saved.size);
            job.option(c"zonemode").set(saved.zone_mode);
            job.option(c"create_only").set(saved.create_only);
        }
        // Once a job has started, `startdelay` serves only `Job::is_interrupted`.
        job.option(c"startdelay").set(1);
        if job.is_stopping() {
            job.option(c"startdelay").set(0);
        }
        let is_replay = job.option(c"read_iolog").text().is_some();
        let mut driver = Self {
            notes_last_issue: is_replay && issue_time_flag::<P>(&job.host.layout).is_some(),
            logs_single_ios: job.option(c"log_avg_msec").get() == 0,
            engine: None,
            plugin: P::default(),
            job,
            is_open: false,
            prepares: true,
            is_sound: true,
            held: Vec::new(),
            leftovers: VecDeque::new(),
            in_flight: 0,
            promised: 0,
            owes_done: false,
            error: None,
        };
        driver.engine = driver.attempt(|driver| {
            refuse_moving_buffers(&driver.job)?;
            driver.plugin.start(&driver.job)
        });
        driver
    }

    /// On an error or a panic, ends the job.
    fn attempt<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, Halt>) -> Option<T> {
        let outcome = caught::<P, _>(|| work(self));
        self.settle(outcome)
    }

    /// `None` if the job has ended, now or before.
    fn call<T>(
        &mut self,
        work: impl FnOnce(&mut P::Engine, &Job) -> Result<T, <P::Engine as Engine>::Error>,
    ) -> Option<T> {
        let engine = self.engine.as_deref_mut()?;
        let outcome = caught::<P, _>(|| work(engine, &self.job));
        self.settle(outcome)
    }

    fn settle<T>(&mut self, outcome: Result<Result<T, impl Into<Halt>>, Error>) -> Option<T> {
        match outcome {
            Ok(Ok(value)) => return Some(value),
            Ok(Err(cause)) => self.halt(cause),
            Err(panic) => {
                self.is_sound = false;
                self.halt(panic);
            }
        }
        None
    }

    #[cold]
    #[inline(never)]
    fn halt(&mut self, cause: impl Into<Halt>) {
        // A second panic has been printed, and leaves nothing more to try.
        _ = caught::<P, _>(|| {
            self.job.stop();
            if let Halt::Failed(error) = cause.into() {
                self.fail(error);
            }
            self.finish();
        });
    }

    /// Reports the job's first error.
    fn fail(&mut self, error: Error) {
        if self.error.is_some() {
            return;
        }
        if !self.is_open {
            self.plugin.could_not_start();
        }
        // Otherwise fio would blame O_DIRECT.
        self.job.option(c"direct").set(0);
        let (name, label) = (P::NAME, self.job.label());
        host::log_error(&format!("{name}: {label}: error: {}", error.message));
        self.job.set_error(&error);
        self.error = Some(error);
    }

    /// Retires the engine, and makes leftovers of its units: fio can wait for ever for one that it
    /// never gets back.
    fn finish(&mut self) {
        if mem::replace(&mut self.is_sound, false) {
            self.call(|engine, job| engine.finish(job));
        }
        let Some(mut engine) = self.engine.take() else {
            return;
        };
        let take_done = || {
            while let Some(id) = engine.take_done(&self.job) {
                if mem::take(&mut self.held[id as usize]) {
                    self.leftovers.push_back(id);
                }
            }
        };
        if let Err(panic) = caught::<P, _>(take_done) {
            self.fail(panic);
        }
        // One failed unit tells fio. A line for each of thousands would bury the cause.
        // In its verify state, though, fio from 3.41 on takes a failed write for a completed one.
        let is_set = |name| self.job.option(name).get() != 0;
        let saves_state = is_set(c"verify") && is_set(c"verify_state_save");
        let mut errno = (!saves_state).then(|| self.errno());
        for (id, _) in (0..)
            .zip(mem::take(&mut self.held))
            .filter(|&(_, held)| held)
        {
            match errno.take() {
                Some(errno) => self.job.io(id).fail(errno),
                None => self.job.io(id).void(),
            }
            self.leftovers.push_back(id);
        }
        self.plugin.retire(&engine);
    }

    fn errno(&self) -> i32 {
        let error = self.error.as_ref();
        error.map_or(libc::ECANCELED, |error| error.errno)
    }

    /// The unit is kept, and so written to, only if its index is where it should be.
    pub fn add_unit(&mut self, unit: Struct<IoU>) -> Option<()> {
        self.attempt(|Self { job, held, .. }| {
            if unit.peek(&job.host.layout.io_index) != Some(job.units.len() as u32) {
                return Err(job.host.mismatch("io_u.index").into());
            }
            job.units.push(unit);
            held.push(false);
            Ok(())
        })
    }

    pub fn attach(&mut self) -> Option<()> {
        self.engine.as_ref()?;
        let buffers = self.attempt(|driver| Ok(confirm_buffers(&driver.job)?))?;
        self.job.buffers = Some(buffers.clone());
        self.call(|engine, job| engine.attach(job, buffers))
    }

    pub fn size(&mut self, file: Struct<FioFile>) -> Option<()> {
        let file = self.confirm(file)?;
        let size = self.call(|engine, job| engine.file_size(job, &file));
        size.map(|bytes| file.set_size(bytes))
    }

    /// fio opens its file again for each of `loops`, and to verify.
    pub fn open(&mut self, file: Struct<FioFile>) -> Option<()> {
        if !self.is_open {
            let file = self.confirm(file)?;
            self.call(|engine, job| engine.open(job, &file))?;
            self.prepares = self.call(|engine, _| Ok(engine.prepares()))?;
            self.is_open = true;
        }
        Some(())
    }

    fn confirm(&mut self, file: Struct<FioFile>) -> Option<File> {
        self.attempt(|driver| Ok(File::confirm(file, driver.job.host)?))
    }

    pub fn prepare(&mut self, id: IoId) -> Prepared {
        if !self.prepares {
            return Prepared::Ready;
        }
        // Once the engine has gone, `queue` turns the unit down.
        let prepared = self.call_or_abandon(|engine, job| engine.prepare(job, job.io(id)));
        if let Some(Prepared::End) = prepared {
            self.job.stop();
        }
        prepared.unwrap_or(Prepared::Ready)
    }

    /// fio makes room in a log of single I/Os only when its queue is full.
    pub fn regrow_logs(&self) {
        if self.logs_single_ios {
            self.job.regrow_logs();
        }
    }

    pub fn queue(&mut self, id: IoId) -> Status {
        // fio reaps nothing once it is done with a replay or a search for `latency_target`, yet
        // goes on to `end_fsync` and to verify. It would wait for neither, or for ever.
        let done = &self.job.host.layout.job_done;
        if self.job.raw.get(done) != 0 {
            self.job.raw.set(done, 0);
            self.owes_done = true;
        }
        let queued = self.call(|engine, job| engine.queue(job, job.io(id)));
        if self.notes_last_issue {
            self.job.note_last_issue();
        }
        let io = self.job.io(id);
        match queued {
            Some(Queued::Taken) => {}
            Some(Queued::TakenAsWrite(bytes)) => io.become_write(bytes),
            Some(Queued::Skipped) => {
                io.void();
                return Status::Completed;
            }
            // fio would offer a last sync again for ever.
            None if io.direction() == Direction::Sync => {
                io.fail(self.errno());
                return Status::Completed;
            }
            // A failed job is stopping, so fio will neither offer the unit again nor count it.
            None => return Status::Busy,
        }
        self.held[id as usize] = true;
        self.in_flight += 1;
        Status::Queued
    }

    /// An error from `work` leaves the engine unfit to finish.
    fn call_or_abandon<T>(
        &mut self,
        work: impl FnOnce(&mut P::Engine, &Job) -> Result<T, <P::Engine as Engine>::Error>,
    ) -> Option<T> {
        self.is_sound = false;
        let outcome = self.call(work);
        self.is_sound = outcome.is_some();
        outcome
    }

    pub fn commit(&mut self) {
        self.call_or_abandon(|engine, job| engine.commit(job));
    }

    /// Returns how many units fio is to take with [`Self::take_done`].
    pub fn reap(&mut self, least: usize, most: usize) -> usize {
        // Under `latency_target`, fio may ask again before it has taken what it was promised.
        let earlier = self.promised;
        let (mut least, mut most) = (earlier + least, earlier + most);
        let is_last = mem::take(&mut self.owes_done);
        if is_last {
            self.commit();
            (least, most) = (self.in_flight, usize::MAX);
        }
        let in_flight = self.in_flight;
        let done = self.call_or_abandon(|engine, job| {
            let done = engine.reap(job, least)?;
            assert!(done <= in_flight, "more units are done than were queued");
            Ok(done)
        });
        if is_last {
            self.job.raw.set(&self.job.host.layout.job_done, 1);
        }
        self.promised = done.unwrap_or(in_flight).min(most);
        self.promised.saturating_sub(earlier)
    }

    pub fn take_done(&mut self) -> Option<*mut u8> {
        self.promised = self.promised.saturating_sub(1);
        let taken = self.attempt(|driver| {
            let engine = driver.engine.as_mut();
            let id = engine.map(|it| {
                it.take_done(&driver.job)
                    .expect("a unit was counted as done")
            });
            Ok(id.inspect(|&id| assert!(mem::take(&mut driver.held[id as usize]))))
        });
        let id = taken.flatten().or_else(|| self.leftovers.pop_front())?;
        self.in_flight -= 1;
        Some(self.job.io(id).raw.start())
    }

    /// fio is about to free its units and their buffers.
    pub fn detach(&mut self) {
        _ = caught::<P, _>(|| self.finish());
        self.job.release_buffers();
    }

    /// fio takes the job's error after this.
    pub fn conclude(&mut self) {
        // fio gives notice that it frees its buffers only if it has a unit at hand.
        if self.job.buffers.is_some() && self.held.contains(&true) {
            self.is_sound = false;
            let cause = "fio has freed its buffers with I/Os in flight; those may be lost";
            self.halt(Error::new(libc::EIO, cause));
        }
        self.detach();
        self.attempt(|driver| {
            let job = &driver.job;
            if let Some(error) = &driver.error {
                // continue_on_error may have cleared it.
                job.set_error(error);
            } else if !driver.is_open && !job.is_stopping() && !job.has_error() {
                // fio itself would exit with 0.
                let cause = "fio could not start the job; see its message above, and check size, \
                             offset and bs against the size of the file or workspace";
                driver.fail(Error::new(libc::EINVAL, cause));
            }
            driver.plugin.conclude(&driver.job, driver.error.as_ref())
        });
    }
}

fn refuse_moving_buffers(job: &Job) -> Result<(), Error> {
    if job.option(c"read_iolog_chunked").get() == 0 || job.option(c"read_iolog").text().is_none() {
        return Ok(());
    }
    let cause = "read_iolog_chunked=1 cannot work: fio may then free buffers that the engine is \
                 using; drop the option";
    Err(Error::new(libc::EINVAL, cause))
}

fn confirm_buffers(job: &Job) -> Result<Buffers, Error> {
    // fio carries on after it has failed to allocate them.
    if job.has_error() {
        let cause =
            "fio could not allocate its buffers (iodepth x bs); lower either, or check iomem";
        return Err(Error::new(libc::ENOMEM, cause));
    }
    let layout = &job.host.layout;
    let start = job.raw.get(&layout.job_buffers);
    let length = job.raw.get(&layout.job_buffers_size);
    let is_inside =
        |unit: &Struct<IoU>| unit.get(&layout.io_buffer).wrapping_sub(start.addr()) < length;
    let start = NonNull::new(start.cast()).filter(|_| job.units.iter().all(is_inside));
    let start = start.ok_or_else(|| job.host.mismatch("io_u.buf or orig_buffer"))?;
    Ok(Buffers(Rc::new(NonNull::slice_from_raw_parts(
        start, length,
    ))))
}
