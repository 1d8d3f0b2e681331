//! What a library implements. Every call comes from the job's own thread, after fio has forked.

use crate::{
    engine_options::EngineOption,
    error::{Error, Halt},
    io::{File, Io, IoId},
    job::{Buffers, Job},
};

/// Makes a job's [`Engine`], and outlives it. There is one value for each job.
pub trait Plugin: Default + 'static {
    /// Starts each line that the plugin logs, and names its layout files: see `fio_layout::Store`.
    const NAME: &str;
    /// Whether the engines give each unit its issue time, by the time they hand it back. That spares
    /// fio, from 3.31 on, a reading of the clock for every unit.
    const SETS_ISSUE_TIMES: bool = false;
    type Engine: Engine + ?Sized;

    fn options() -> Vec<EngineOption>;

    /// Called once, in fio's main process. An error makes fio refuse the engine.
    fn load() -> Result<(), Halt> {
        Ok(())
    }

    /// Called in fio's main process for each job, of which some may never start.
    fn foresee(_job: &Job) {}

    fn start(&mut self, job: &Job) -> Result<Box<Self::Engine>, Halt>;

    /// The job has failed before its first I/O.
    fn could_not_start(&mut self) {}

    /// The engine has done all that it will, and is about to be dropped.
    fn retire(&mut self, _engine: &Self::Engine) {}

    /// The job's last call, with the error that it ends with.
    fn conclude(&mut self, _job: &Job, _error: Option<&Error>) -> Result<(), Halt> {
        Ok(())
    }
}

pub enum Prepared {
    Ready,
    /// fio is to take so many units that are done, and to ask again.
    AfterReaping(usize),
    /// The job ends without this unit, once those in flight are done.
    End,
}

pub enum Queued {
    Taken,
    /// Taken, and to be counted as a write of so many bytes.
    TakenAsWrite(u64),
    /// fio gets the unit back at once, and does not count it.
    Skipped,
}

/// One job's I/O, on one file that fio neither creates nor looks at.
///
/// An error ends the job, and fio gets back every unit that the engine has not completed.
pub trait Engine {
    type Error: Into<Halt>;

    /// fio has allocated its units. From 3.41 on, this follows [`Self::file_size`].
    fn attach(&mut self, _job: &Job, _buffers: Buffers) -> Result<(), Self::Error> {
        Ok(())
    }

    /// The size from which fio picks the job's part.
    fn file_size(&mut self, job: &Job, file: &File) -> Result<u64, Self::Error>;

    /// fio has picked that part, and is about to start.
    fn open(&mut self, job: &Job, file: &File) -> Result<(), Self::Error>;

    /// Asked once, after [`Self::open`]. False spares every unit the call below.
    fn prepares(&self) -> bool {
        true
    }

    /// fio has not counted or logged the unit yet, so this is where an engine may hold it back.
    fn prepare(&mut self, _job: &Job, _io: Io<'_>) -> Result<Prepared, Self::Error> {
        Ok(Prepared::Ready)
    }

    fn queue(&mut self, job: &Job, io: Io<'_>) -> Result<Queued, Self::Error>;

    /// Issues the units that have been queued.
    fn commit(&mut self, job: &Job) -> Result<(), Self::Error>;

    /// Waits until `least` units are done, and returns how many are.
    fn reap(&mut self, job: &Job, least: usize) -> Result<usize, Self::Error>;

    fn take_done(&mut self, job: &Job) -> Option<IoId>;

    /// The job is over, by whatever road. Units may be in flight, or queued and not committed, and
    /// fio's logs may be closed already. After a panic, or an error from [`Self::prepare`],
    /// [`Self::commit`] or [`Self::reap`], the engine is not asked to finish.
    fn finish(&mut self, job: &Job) -> Result<(), Self::Error>;
}
