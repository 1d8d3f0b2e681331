//! Drives a client's [`IoQueue`] from fio's calls.

use std::time::Duration;

use fio_abi::{Direction, Engine, File, Io, IoId, Job, Prepared, Queued};

use super::{
    console,
    end::{self, End, TIME_TO_STOP},
    log::{self, LogCursor},
    pacing::{self, Books},
    paging,
    servers::Servers,
    tally::Tally,
};
use crate::{
    client::{Action, Arrival, Farewell, IoQueue, Paced},
    error::{Error, Result, failure},
    polling::Wait,
    protocol::Range,
    report::Outcome,
    transport::{Buffers, Device, Link, poll_set::PollSet},
};

pub struct ClientJob<L> {
    servers: Servers<L>,
    buffers: Option<Buffers>,
    /// From `open` on, or from `finish` if the job never got that far.
    run: Option<Run>,
    log: Option<LogCursor>,
    needs_whole_pages: bool,
}

/// The I/Os between fio and the queue.
struct Run {
    queue: Box<dyn IoQueue>,
    uncommitted: Vec<IoId>,
    /// When each unit was committed. fio before 3.31 overwrites its own copy after `queue`.
    issued: Vec<Duration>,
    /// Of an open loop.
    books: Option<Books>,
    /// With `breakdown=1`.
    tally: Option<Tally>,
    /// When the unit that fio is preparing was due.
    due: Duration,
    /// How much longer the job may wait, once it is interrupted.
    time_to_stop: Duration,
    poll_set: PollSet,
}

impl<L: Link + 'static> ClientJob<L> {
    pub fn new(servers: Servers<L>) -> Self {
        Self {
            needs_whole_pages: servers.conditions.iter().any(paging::needs_whole_pages),
            servers,
            buffers: None,
            run: None,
            log: None,
        }
    }

    fn start(&mut self, queue: Box<dyn IoQueue>) -> &mut Run {
        let depth = self.servers.plan.workload.depth as usize;
        let queue_pairs = usize::from(self.servers.plan.options.queue_pairs);
        self.run.insert(Run {
            queue,
            uncommitted: Vec::with_capacity(depth),
            issued: vec![Duration::ZERO; depth],
            books: None,
            tally: None,
            due: Duration::ZERO,
            time_to_stop: TIME_TO_STOP,
            poll_set: PollSet::new(self.servers.conditions.len() * queue_pairs),
        })
    }

    fn run(&mut self) -> &mut Run {
        self.run
            .as_mut()
            .expect("fio opens a file before it queues")
    }

    fn action_of(&self, io: Io<'_>) -> Result<Action> {
        let range = Range::new(io.offset(), io.length());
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

    fn buffer_of(&self, io: Io<'_>, range: Range) -> Result<usize> {
        if self.needs_whole_pages {
            paging::check_io(range)?;
        }
        // A replayed log may hold longer I/Os than `bs`.
        let replication = &self.servers.plan.replication;
        let fits = range.length <= replication.largest_block || replication.ring_size().is_none();
        let buffers = self.buffers.as_ref().filter(|_| fits);
        let offset = buffers.and_then(|it| it.offset_of(io.address(), range.length));
        offset.ok_or_else(move || {
            failure!(
                EINVAL,
                "an I/O of {range} lies outside the buffers that fio had at the start; set bs to \
                 the largest I/O"
            )
        })
    }
}

impl Run {
    fn issue(&mut self, job: &Job, now: Duration) -> Result<()> {
        // The card gets the work first, so that fio's book-keeping overlaps with it.
        let wait = self.queue.commit(now);
        (self.tally.iter_mut()).for_each(|it| it.note_committed(job, &self.uncommitted));
        job.mark_submitted(self.uncommitted.len());
        for id in self.uncommitted.drain(..).filter(|_| self.books.is_none()) {
            self.issued[id as usize] = now;
            job.mark_issued(id, now);
        }
        self.follow(job, wait)
    }

    fn issue_the_rest(&mut self, job: &Job) -> Result<()> {
        match self.uncommitted.is_empty() {
            true => Ok(()),
            false => self.issue(job, job.now()),
        }
    }

    fn step(&mut self, job: &Job) -> Result<()> {
        let wait = self.queue.step(job);
        self.follow(job, wait)
    }

    /// Does what a commit or a step has left to do.
    fn follow(&mut self, job: &Job, wait: Result<Wait>) -> Result<()> {
        if let Some(books) = self.books.as_mut().filter(|_| self.queue.done() > 0) {
            let now = job.now();
            while let Some(done) = self.queue.take_done() {
                books.note_done(done, now);
            }
        }
        let outcome = wait.and_then(|wait| self.poll_set.wait(&mut *self.queue, wait));
        while let Some(cause) = self.queue.take_loss() {
            console::error(job, cause.advise("the job goes on without it"));
        }
        outcome
    }

    fn done(&self) -> usize {
        (self.books.as_ref()).map_or_else(|| self.queue.done(), Books::done)
    }

    /// Holds fio until its next I/O is due, and has it take those that are done meanwhile.
    fn await_arrival(&mut self, job: &Job) -> Result<Prepared> {
        // A batch of I/Os that are all due is not broken up for a poll.
        let mut has_polled = !self.uncommitted.is_empty() || self.done() > 0;
        while !job.is_stopping() {
            let now = job.now();
            self.books
                .iter_mut()
                .for_each(|it| it.take_over_runtime(job, now));
            match self.queue.next_arrival(now) {
                Arrival::Never => return Ok(Prepared::End),
                Arrival::Due(due) if has_polled || self.queue.is_drained() => {
                    self.due = due;
                    return Ok(Prepared::Ready);
                }
                Arrival::Due(_) => {
                    let wait = self.queue.step(job).map(|wait| wait.min(Wait::Nothing));
                    self.follow(job, wait)?;
                }
                Arrival::Later if self.done() > 0 => {}
                Arrival::Later => self.issue_the_rest(job).and_then(|()| self.step(job))?,
            }
            if self.done() > 0 {
                return Ok(Prepared::AfterReaping(self.done()));
            }
            has_polled = true;
        }
        self.queue.cut_short(job.now());
        Ok(Prepared::End)
    }

    /// Steps the queue until `is_enough`, an error, or shortly after a signal.
    fn wait(&mut self, job: &Job, is_enough: impl Fn(&Self) -> bool) -> Result<()> {
        while !is_enough(self) {
            if job.is_stopping() {
                let outcome = self.wait_while_stopping(job, &is_enough);
                job.stop();
                return outcome;
            }
            self.step(job)?;
        }
        Ok(())
    }

    /// The last I/Os of a job that has run its course deserve their full `io_timeout`.
    fn wait_while_stopping(&mut self, job: &Job, is_enough: &dyn Fn(&Self) -> bool) -> Result<()> {
        self.note_end(job);
        while !is_enough(self) {
            job.allow_interrupt();
            let before = job.now();
            self.step(job)?;
            if !is_enough(self) && job.is_interrupted() {
                let waited = job.now().saturating_sub(before);
                self.time_to_stop = self.time_to_stop.saturating_sub(waited);
                if self.time_to_stop.is_zero() {
                    return Err(self.queue.blame_the_silent(failure!(
                        EINTR,
                        "stopped while the server had not answered; the I/Os in flight are not \
                         counted as done"
                    )));
                }
            }
        }
        Ok(())
    }

    fn note_end(&mut self, job: &Job) {
        if self.books.as_ref().is_some_and(|it| it.is_cut_short(job)) {
            self.queue.cut_short(job.now());
        }
    }

    fn tell_shortfall(&self, job: &Job) {
        if let Some((books, arrivals)) = self.books.as_ref().zip(self.queue.summary().arrivals) {
            books.tell_shortfall(job, &arrivals);
        }
    }

    /// After such an error, fio does not ask the job to finish.
    fn or_give_up<T>(&mut self, job: &Job, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        work(self).inspect_err(|_| {
            self.queue.cut_short(job.now());
            self.tell_shortfall(job);
        })
    }

    /// Posts even what fio has queued and never committed, since fio has counted that as issued.
    fn close(&mut self, job: &Job, farewell: Farewell) -> Result<()> {
        let now = job.now();
        for id in self.uncommitted.drain(..) {
            self.issued[id as usize] = now;
        }
        self.note_end(job);
        self.queue.close(farewell, now);
        self.tell_shortfall(job);
        self.wait(job, |run| run.queue.is_closed())
            .map_err(|cause| {
                // A replica set leaves out a server that has failed, whose writes may lack a flush.
                let mut servers = self.queue.summary().servers.into_iter();
                let has_all =
                    servers.all(|it| it.unpersisted_writes == 0 && it.unfinished.is_empty());
                cause.within(match has_all && self.queue.is_drained() {
                    true => "every I/O was done, but the goodbye failed",
                    false => "the last writes may not be persistent",
                })
            })
    }
}

impl<L: Link + 'static> Engine for ClientJob<L> {
    type Error = Error;

    fn attach(&mut self, job: &Job, buffers: fio_abi::Buffers) -> Result<()> {
        (self.servers).register(job, self.buffers.insert(buffers.into()))
    }

    fn file_size(&mut self, job: &Job, _: &File) -> Result<u64> {
        self.servers.file_size(job)
    }

    fn open(&mut self, job: &Job, file: &File) -> Result<()> {
        let (window, plan) = (end::window(file), &self.servers.plan);
        self.servers.check_window(window)?;
        // A job that only verifies must leave the log as it has found it.
        if plan.settings.is_log && job.option(c"verify_only").get() == 0 {
            log::check_backlog(job, window.length, &plan.workload)?;
            self.log = Some(LogCursor::new(window.length, plan.workload.largest_block));
        }
        let open_loop = (plan.options.arrivals)
            .map(|it| pacing::plan(job, it, &plan.workload, plan.settings.polling));
        let books = open_loop.map(|plan| Books::open(job, plan)).transpose()?;
        let tally = (plan.options.breakdown).then(|| Tally::new(plan.workload.depth));
        let mut queue = self.servers.assemble()?;
        if let Some(plan) = open_loop {
            queue = Box::new(Paced::new(queue, plan));
        }
        if self.log.is_some() {
            queue.begin_log();
        }
        self.servers.announce(job);
        let run = self.start(queue);
        (run.books, run.tally) = (books, tally);
        run.wait(job, |run| run.queue.is_drained())
    }

    fn prepares(&self) -> bool {
        self.servers.plan.options.arrivals.is_some()
    }

    fn prepare(&mut self, job: &Job, io: Io<'_>) -> Result<Prepared> {
        let run = self.run();
        if io.direction() == Direction::Sync {
            run.due = job.now();
            return Ok(Prepared::Ready);
        }
        run.or_give_up(job, |run| run.await_arrival(job))
    }

    fn queue(&mut self, job: &Job, io: Io<'_>) -> Result<Queued> {
        let (id, action) = (io.id(), self.action_of(io)?);
        let run = self.run();
        run.queue.queue(id, action)?;
        run.uncommitted.push(id);
        run.tally.iter_mut().for_each(|it| it.note_queued(job));
        if let Some(books) = &mut run.books {
            books.note_due(job, id, run.due);
            // This may end the ramp, which resets fio's counts, and must precede this unit's.
            run.issued[id as usize] = job.now();
            job.mark_issued(id, run.issued[id as usize]);
        }
        if let (Some(log), Action::Write { range, .. }) = (&mut self.log, action) {
            log.append(range);
        }
        Ok(Queued::Taken)
    }

    fn commit(&mut self, job: &Job) -> Result<()> {
        let run = self.run();
        if run.uncommitted.is_empty() {
            return Ok(());
        }
        let now = job.now();
        let has_room = |books: &Books| run.uncommitted.len() < books.batch;
        // In an open loop, I/Os share a batch only if they are due together.
        if run.books.as_ref().is_some_and(has_room)
            && matches!(run.queue.next_arrival(now), Arrival::Due(_))
        {
            return Ok(());
        }
        run.or_give_up(job, |run| run.issue(job, now))
    }

    fn reap(&mut self, job: &Job, least: usize) -> Result<usize> {
        self.run().or_give_up(job, |run| {
            run.issue_the_rest(job)?;
            run.wait(job, |run| run.done() >= least)?;
            run.books.iter_mut().for_each(|it| it.note_reaped(job));
            run.tally.iter_mut().for_each(Tally::note_reaping);
            Ok(run.done())
        })
    }

    fn take_done(&mut self, job: &Job) -> Option<IoId> {
        let run = self.run.as_mut()?;
        let (done, delay) = match &mut run.books {
            None => (run.queue.take_done()?, Duration::ZERO),
            Some(books) => books.take_done(job)?,
        };
        run.tally.iter_mut().for_each(|it| it.add(job, done));
        (job.io(done.io)).set_issue_time(run.issued[done.io as usize] + delay);
        Some(done.io)
    }

    fn finish(&mut self, job: &Job) -> Result<()> {
        let (run, farewell) = match &mut self.run {
            Some(run) => (run, Farewell::Goodbye),
            None => {
                let queue = self.servers.assemble()?;
                (self.start(queue), Farewell::Withdrawal)
            }
        };
        run.close(job, farewell)?;
        let summary = run.queue.summary();
        self.servers.check_losses(&summary)
    }
}

impl<L: Link + 'static> End for ClientJob<L> {
    fn device(&self) -> Option<&Device> {
        Some(&self.servers.conditions[0].device)
    }

    fn outcome(&self) -> Option<Outcome> {
        let run = self.run.as_ref()?;
        let breakdown = run.tally.as_ref().and_then(Tally::summary);
        Some(self.servers.outcome(run.queue.summary(), breakdown))
    }
}
