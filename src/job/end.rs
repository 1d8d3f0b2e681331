//! What the two ends of a connection have in common as fio jobs.

use std::time::Duration;

use fio_abi::{Engine, File, Job};

use crate::{
    error::{Error, Result, failure},
    polling::Clock,
    protocol::Range,
    report::Outcome,
    transport::Device,
};

/// After a signal or `exitall`, the I/Os in flight have this long to finish.
pub const TIME_TO_STOP: Duration = Duration::from_millis(500);

/// A client or a server.
pub trait End: Engine<Error = Error> {
    /// As far as it is known when the job starts.
    fn device(&self) -> Option<&Device>;

    /// `None` if the job never got as far as to measure anything.
    fn outcome(&self) -> Option<Outcome>;
}

impl Clock for Job {
    fn now(&self) -> Duration {
        Job::now(self)
    }
}

/// Ends a wait during set-up when fio stops the job.
pub fn check_stop(job: &Job) -> Result<()> {
    match job.is_stopping() {
        false => Ok(()),
        true if job.is_interrupted() || !job.option(c"steadystate").is_given() => {
            Err(Error::stopped())
        }
        true => Err(failure!(
            ETIMEDOUT,
            "steadystate has ended the job before its first I/O, since fio counts from its own start; \
             start the server first, or lengthen ss_ramp"
        )),
    }
}

pub fn window(file: &File) -> Range {
    let (offset, length) = file.window();
    Range { offset, length }
}
