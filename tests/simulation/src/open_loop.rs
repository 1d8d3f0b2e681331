//! What an open loop must do, worked out apart from it: no I/O early, late or unaccounted for.

use std::time::Duration;

use fiorpma::{
    client::{Arrival, OpenLoop, Schedule},
    polling::LONGEST_PAUSE,
};

use crate::situation::{Situation::*, Situations};

pub struct Timetable {
    /// When each I/O of the run is due, from the start.
    due: Vec<Duration>,
    end: Duration,
    deadline: Duration,
    start: Option<Duration>,
    issued: usize,
    has_given_up: bool,
}

impl Timetable {
    pub fn new(plan: OpenLoop) -> Self {
        let (end, mut schedule) = (
            plan.end().unwrap(),
            Schedule::new(plan.arrivals, plan.seed, plan.ramp),
        );
        Self {
            due: (0..)
                .map(|_| schedule.take())
                .take_while(|&due| due < end)
                .collect(),
            end,
            deadline: end + plan.runtime.unwrap(),
            start: None,
            issued: 0,
            has_given_up: false,
        }
    }

    /// When the job must next act, if it has room.
    pub fn next(&self) -> Option<Duration> {
        Some(self.start? + *self.due.get(self.issued).unwrap_or(&self.end))
    }

    pub fn check(&mut self, arrival: Arrival, now: Duration) {
        let start = *self.start.get_or_insert(now);
        let (next, has_more) = (self.next().unwrap(), self.issued < self.due.len());
        self.has_given_up = has_more && now >= start + self.deadline;
        let expected = match () {
            _ if now < next => Arrival::Later,
            _ if has_more && !self.has_given_up => Arrival::Due(next),
            _ => Arrival::Never,
        };
        assert_eq!(arrival, expected, "after {} I/Os", self.issued);
    }

    pub fn note_issued(&mut self) {
        self.issued += 1;
    }

    /// `cut_at` is when the job has failed, if it has.
    pub fn check_account(
        &self,
        told: record::Arrivals,
        cut_at: Option<Duration>,
        situations: &mut Situations,
    ) {
        let on_time = told.lateness.map_or(0, |it| it.count);
        assert_eq!(
            [told.issued, on_time + told.waited_for_room],
            [self.issued as u64; 2]
        );
        let due_before = |time: Duration| {
            let elapsed = time.saturating_sub(self.start.unwrap_or(time));
            self.due
                .partition_point(|&due| due < elapsed)
                .max(self.issued)
        };
        let owed = match cut_at {
            _ if self.has_given_up => self.due.len()..=self.due.len(),
            Some(time) => due_before(time.saturating_sub(LONGEST_PAUSE))..=due_before(time),
            None => self.issued..=self.issued,
        };
        let accounted = (told.issued + told.unissued) as usize;
        assert!(
            owed.contains(&accounted),
            "{told:?}, of {owed:?} that were due"
        );
        situations.note_if(self.has_given_up, ArrivalsGivenUp);
        situations.note_if(cut_at.is_some() && told.unissued > 0, ArrivalsCutShort);
        situations.note_if(told.waited_for_room > 0, ArrivalWaitedForRoom);
        situations.note_if(self.issued == self.due.len(), EveryArrivalIssued);
    }
}
