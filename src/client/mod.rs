//! The client: I/Os in, work requests and flush requests out, completed I/Os back.
#![forbid(unsafe_code)]

mod journal;
mod ledger;
mod log;
mod posting;
mod ranges;
mod replicas;
mod schedule;
mod settings;
mod stall;
mod state;

use std::time::Duration;

pub use journal::Lag;
pub use ledger::IoId;
pub use log::Log;
pub use ranges::Unflushed;
pub use replicas::{Member, ReplicaSet, Replication};
pub use schedule::{Arrivals, Process, Schedule};
pub use settings::{Method, Persist, Settings};
pub use state::{Action, Client};

use self::state::Phase;
use crate::{
    error::{Error, Result, ensure, failure},
    polling::{Clock, Wait},
    protocol::{Answer, Range, TAIL_CONTEXT},
    transport::{
        Event, SERVER, Transport,
        poll_set::{PollSet, Waitable},
    },
};

impl<T: Transport> Client<T> {
    /// Holds an I/O until the next commit. At most `depth` I/Os may be with the client.
    #[inline(always)]
    pub fn queue(&mut self, io: IoId, action: Action) -> Result<()> {
        self.check(action)?;
        if let Action::Write { range, .. } = action {
            self.transport.expect_write(range);
        }
        self.staged.push_back((io, action));
        Ok(())
    }

    #[inline(always)]
    fn check(&self, action: Action) -> Result<()> {
        let size = (self.log).map_or(self.server.region.length, |log| log.tail.offset);
        match action {
            Action::Write { range, .. } | Action::Read { range, .. } => {
                if range.length == 0 || !range.fits_in(size) {
                    return Err(does_not_fit(range, size));
                }
            }
            Action::Sync => ensure!(
                self.settings.persist != Persist::Never,
                EINVAL,
                "a sync cannot be honoured under persist=never; use persist=fsync"
            ),
        }
        Ok(())
    }

    /// Lets the next step post the queued I/Os, in place of a commit.
    fn admit(&mut self) {
        self.committed = self.staged.len();
    }

    /// Posts and submits the queued I/Os. It never asks for a sleep.
    #[inline(always)]
    pub fn commit(&mut self, now: Duration) -> Result<Wait> {
        let gathered = self.gather(now);
        // Even after a failure, since all that counts as posted must have reached the device.
        let submitted = self.send_queue.submit(&mut self.transport);
        gathered.and_then(|wait| submitted.map(|()| wait))
    }

    #[inline]
    fn gather(&mut self, now: Duration) -> Result<Wait> {
        let is_batch = self.staged.len() - self.committed > 1;
        self.admit();
        // A job whose queue is full waits next, so its request may as well share this doorbell.
        let is_full = self.unpersisted_writes() + 1 == u64::from(self.settings.depth);
        self.post(is_batch || (is_full && self.should_request_before_waiting(1)))?;
        // A write may be held back behind a request that has been answered meanwhile.
        if self.requested < self.due && self.collect()? > 0 {
            self.post(false)?;
        }

        // An answer shows that the server is there. Without one, only an event check can tell.
        if self.counters.answers != self.answers_at_last_commit {
            self.answers_at_last_commit = self.counters.answers;
            self.timer.defer_event_check(now);
        }
        let wait = self.timer.busy_wait(now);
        if wait == Wait::CheckEvents {
            self.collect()?;
            self.post(false)?;
            self.check_deadlines(now)?;
        }
        Ok(wait)
    }

    /// Acts on the completions that are there, and says what to wait for before the next step.
    pub fn step(&mut self, clock: &impl Clock) -> Result<Wait> {
        let done = self.done();
        let found = self.collect()? > 0;
        let gathered = self.post(!found && self.should_request_before_waiting(0));
        gathered.and(self.send_queue.submit(&mut self.transport))?;
        if found || self.done() > done || self.is_closed() {
            self.timer.found_work();
            return Ok(Wait::Nothing);
        }
        let Some(now) = self.timer.found_nothing(self.settings.polling, clock) else {
            return Ok(Wait::Spin);
        };
        self.check_deadlines(now)?;
        Ok(self.timer.idle_wait(self.settings.polling, now))
    }

    /// Whether a job that waits should stop holding back its writes, with `more` still to post.
    /// No further write comes meanwhile. Even so, a request for each one would break the stream
    /// into single writes; two groups of like size keep both ends busy.
    #[inline]
    fn should_request_before_waiting(&self, more: u64) -> bool {
        self.writes + more - self.requested >= self.requested - self.ledger.persisted()
    }

    /// Starts to post what is queued, committed or not, to flush whatever no sync has covered, and
    /// to say goodbye. Step until closed.
    pub fn close(&mut self) {
        self.admit();
        if self.phase == Phase::Running {
            self.phase = Phase::Draining;
        }
    }

    /// Makes the goodbye of a client that has done no I/O give its slice back.
    pub fn withdraw(&mut self) {
        self.withdraws = true;
    }

    /// Ends the connection at once, so that the card lets go of the buffers.
    pub fn abandon(&mut self) {
        self.transport.disconnect(SERVER);
    }

    /// Takes every completion that is there, and returns how many there were.
    fn collect(&mut self) -> Result<usize> {
        let mut on_event = |event: Event<'_>| match event {
            Event::Finished(ticket) => {
                self.send_queue.finish(ticket)?;
                self.ledger.transfers_finished(ticket);
                if self.settings.method != Method::Gpspm {
                    self.ledger.requests_answered(ticket);
                }
                Ok(())
            }
            Event::Message(message) => match Answer::decode(message).map_err(from_server)? {
                Answer::Failure(reason) => {
                    Err(failure!(Kind::ServerFailed, "the server failed: {reason}"))
                }
                _ if self.settings.method != Method::Gpspm => {
                    Err(from_server(ledger::unasked_answer()))
                }
                Answer::Persisted { context, bytes } => {
                    let number = self.log.map_or(context, |_| context & !TAIL_CONTEXT);
                    let ledger = &mut self.ledger;
                    ledger.take_answer(number, bytes).map_err(from_server)?;
                    self.counters.answers += 1;
                    Ok(())
                }
            },
            Event::Immediate { .. } => Err(from_server(failure!(Kind::Protocol, "a write came"))),
            Event::Ended(_) if self.phase == Phase::SayingGoodbye => {
                self.phase = Phase::Closed;
                Ok(())
            }
            Event::Ended(Some(cause)) => Err(cause.within("the connection to the server failed")),
            Event::Ended(None) => Err(failure!(
                ECONNRESET,
                "the server closed the connection: it was stopped, killed, or failed; see its \
                 messages"
            )),
        };
        let mut outcome = Ok(());
        let found = self.transport.poll(|_, event| {
            // Nothing that follows a violation can be believed.
            if outcome.is_ok() {
                outcome = on_event(event);
            }
        })?;
        outcome.map(|()| found)
    }

    fn check_deadlines(&mut self, now: Duration) -> Result<()> {
        let limit = self.settings.io_timeout;
        let (queue, ledger) = (&self.send_queue, &self.ledger);
        let link = self
            .link_stall
            .observe(queue.finished(), queue.expects_completion(), now);
        let answers = self
            .answer_stall
            .observe(ledger.answered(), ledger.requests_out() > 0, now);
        ensure!(
            link.max(answers) < limit,
            Kind::TimedOut,
            "no answer from the server within io_timeout={}: it is stopped or overloaded, or the \
             link is down; check both, or raise io_timeout",
            humantime::format_duration(limit)
        );
        Ok(())
    }
}

impl<T: Transport> Waitable for Client<T> {
    fn arm(&mut self, set: &mut PollSet, sleep: Duration) -> bool {
        self.transport.arm(set, sleep)
    }

    fn take_events(&mut self, set: &PollSet, sleep: Duration) -> Result<()> {
        self.timer.events_checked(!sleep.is_zero());
        self.transport.take_events(set, sleep)
    }

    fn relax(&self) {
        self.transport.relax();
    }
}

#[cold]
#[inline(never)]
fn does_not_fit(range: Range, size: u64) -> Error {
    failure!(
        ERANGE,
        "an I/O of {range} does not fit in the workspace of {size} bytes; keep the job within it, \
         or raise size on the server"
    )
}

fn from_server(violation: Error) -> Error {
    violation
        .within("the server broke the protocol")
        .advise("check that it is a fiorpma or librpma GPSPM server")
}
