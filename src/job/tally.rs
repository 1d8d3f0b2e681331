//! Gives the breakdown the very I/Os that fio counts in `lat`, with the latencies that fio takes.

use std::time::Duration;

use fio_abi::{Direction, IoId, Job};

use crate::{
    breakdown::Breakdown,
    client::Done,
    error::{Result, ensure},
    times::{Nanos, nanos},
};

pub struct Tally {
    breakdown: Breakdown,
    is_ramping: bool,
    /// When the commit of each unit returned. One that left later has waited for room.
    committed: Vec<Nanos>,
    /// Where fio has ended the latencies of the I/Os that it is taking.
    reaped: Option<Duration>,
}

pub fn check(job: &Job) -> Result<()> {
    ensure!(
        job.option(c"disable_lat").get() == 0,
        EINVAL,
        "breakdown=1 cannot work with disable_lat or gtod_reduce, under which fio takes no lat to \
         divide; drop one of the two"
    );
    ensure!(
        job.is_ramping().is_some() || job.option(c"ramp_time").get() == 0,
        ENOTSUP,
        "breakdown=1 cannot work with ramp_time in this fio, which does not tell the engine when \
         the ramp is over; drop one of the two"
    );
    Ok(())
}

impl Tally {
    pub fn new(depth: u32) -> Self {
        Self {
            breakdown: Breakdown::default(),
            committed: vec![0; depth as usize],
            is_ramping: true,
            reaped: None,
        }
    }

    /// After its ramp, fio counts again from the next I/O that it queues.
    pub fn note_queued(&mut self, job: &Job) {
        self.is_ramping = self.is_ramping && job.is_ramping() == Some(true);
    }

    pub fn note_committed(&mut self, job: &Job, ios: &[IoId]) {
        let now = nanos(job.now());
        ios.iter().for_each(|&io| self.committed[io as usize] = now);
    }

    /// fio reads its clock next, and then takes I/Os.
    pub fn note_reaping(&mut self) {
        self.reaped = None;
    }

    pub fn add(&mut self, job: &Job, Done { io, mut trip }: Done) {
        trip.backlog += trip.left.saturating_sub(self.committed[io as usize]);
        let (end, io) = (*self.reaped.get_or_insert_with(|| job.now()), job.io(io));
        if !self.is_ramping && io.direction() != Direction::Sync {
            let lat = end.saturating_sub(io.start_time());
            self.breakdown.add(nanos(lat), trip);
        }
    }

    pub fn summary(&self) -> Option<record::Breakdown> {
        self.breakdown.summary()
    }
}
