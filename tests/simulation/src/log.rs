//! What a server holds of a job's writes, and the rules for a log's tail.

use std::ops;

use fiorpma::{
    client::Method,
    protocol::{Range, Wire, tail_of},
};

use crate::{
    memory::{Cells, Stamp},
    queue_pair::Write,
    situation::Situation::*,
    world::{World, trace},
};

impl World {
    /// Notes a write that the job has queued.
    pub fn expect_write(&mut self, job: usize, cells: Cells, stamp: Stamp) {
        let length = self.memory.range(&cells).length;
        let writes = &mut self.accounts[job].writes;
        let has_wrapped = writes
            .last()
            .is_some_and(|last| last.cells.end > cells.start);
        let end = writes.last().map_or(0, |last| last.end) + length;
        writes.push(Write {
            cells,
            stamp,
            end,
            is_posted: false,
        });
        self.situations
            .note_if(has_wrapped && self.is_log(job), LogWrapped);
    }

    fn is_log(&self, job: usize) -> bool {
        self.plan.jobs[job].settings.is_log
    }

    /// FLUSH on DRAM gives no more. The other methods do the same work on any memory.
    fn needs_only_visibility(&self, job: usize) -> bool {
        self.plan.jobs[job].settings.method == Method::Flush && !self.plan.server.backing.persistent
    }

    fn keeps_data(&self, job: usize, Write { cells, stamp, .. }: &Write) -> bool {
        self.memory.is_visible(cells.clone(), *stamp)
            && (self.needs_only_visibility(job) || self.memory.would_survive(cells.clone(), *stamp))
    }

    fn kept_tail(&self, job: usize) -> Option<u64> {
        let tail = self.accounts[job].tail;
        match self.needs_only_visibility(job) {
            true => tail.visible,
            false => tail.durable,
        }
    }

    /// Whether a cut now would leave these writes of the job's and, in a log, a tail that covers them.
    pub fn keeps(&self, job: usize, writes: ops::Range<usize>) -> bool {
        let is_covered =
            |write: &Write| !self.is_log(job) || self.kept_tail(job) >= Some(write.end);
        let mut writes = self.accounts[job]
            .writes
            .iter()
            .take(writes.end)
            .skip(writes.start);
        writes.all(|write| self.keeps_data(job, write) && is_covered(write))
    }

    pub fn tail_is_behind(&self, job: usize) -> bool {
        let mut writes = self.accounts[job].writes.iter();
        let first_uncovered = writes.find(|write| Some(write.end) > self.kept_tail(job));
        self.is_log(job) && first_uncovered.is_some_and(|write| self.keeps_data(job, write))
    }

    pub fn check_tail_is_reset(&self, job: usize) {
        assert!(
            !self.is_log(job) || self.kept_tail(job).is_some(),
            "a record has arrived under an earlier job's tail"
        );
    }

    /// Whether `range` of a slice is its tail. Only all of it at once cannot be torn.
    pub fn is_tail(&self, range: Range) -> bool {
        let size = self.plan.server.slice_size();
        let Some(tail) = tail_of(size).filter(|tail| range.end() > tail.offset) else {
            return false;
        };
        let is_whole = range == tail && tail.offset % 8 == 0 && tail.length == 8;
        assert!(
            is_whole || !self.plan.jobs.iter().any(|it| it.settings.is_log),
            "a torn tail: {range}"
        );
        is_whole && self.plan.jobs.iter().any(|it| it.settings.is_log)
    }

    /// A tail can reach the medium at any time once it is visible, so its data must be there first.
    pub fn check_tail(&self, job: usize, value: u64) {
        let Some(writes) = Some(&self.accounts[job].writes).filter(|_| self.is_log(job)) else {
            panic!("job {job} has no log, and has got a tail");
        };
        let covered = &writes[..writes.partition_point(|write| write.end <= value)];
        assert_eq!(
            covered.last().map_or(0, |it| it.end),
            value,
            "a tail is not at a record's end"
        );
        assert!(
            covered.iter().all(|write| self.keeps_data(job, write)),
            "a tail of {value} is ahead of its data"
        );
    }

    pub fn store_tail(&mut self, job: usize, value: u64) {
        trace!(self, "job {job}: the tail is {value}");
        self.check_tail(job, value);
        let account = &mut self.accounts[job];
        let before = account.tail.visible.replace(value);
        assert!(
            before < Some(value),
            "a tail has gone from {before:?} to {value}"
        );
        // An ordinary file is saved by copying, which is not atomic.
        assert!(
            account.tail.flushed.is_none(),
            "a torn tail: it has changed while it was saved"
        );
        let is_new = |write: &&Write| before < Some(write.end) && write.end <= value;
        let is_shared = account.writes.iter().filter(is_new).count() > 1;
        self.situations.note_if(is_shared, SharedTail);
    }

    pub fn flush_tail(&mut self, job: usize) {
        let tail = &mut self.accounts[job].tail;
        tail.flushed = Some(
            tail.visible
                .expect("a flush of a tail that has not arrived"),
        );
    }

    /// As a request from the client has asked.
    pub fn flush_written_tail(&mut self, job: usize) {
        self.flush_tail(job);
        let account = &mut self.accounts[job];
        if matches!(self.connections[account.links.start].greeting, Some(Ok(it)) if it.features().wire() == Wire::Fast)
        {
            account.tail.counted_bytes += 8;
        }
    }

    pub fn fence_tails(&mut self, succeeds: bool) {
        for tail in self.accounts.iter_mut().map(|it| &mut it.tail) {
            tail.durable = tail.flushed.take().filter(|_| succeeds).or(tail.durable);
        }
    }
}
