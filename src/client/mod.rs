//! The client: I/Os in, work requests and flush requests out, completed I/Os back.
#![forbid(unsafe_code)]

mod ledger;
mod posting;
mod ranges;
mod settings;
mod stall;

use std::time::Duration;

pub use ledger::IoId;
pub use posting::Action;
pub use ranges::Unflushed;
pub use settings::{Method, Persist, Settings};

use self::{
    posting::{Phase, Sender},
    stall::Stall,
};
use crate::{
    counters::Counters,
    error::{Error, Result, ensure, failure},
    polling::{Clock, PollTimer, Wait},
    protocol::{Answer, Greeting},
    transport::{
        Event, Transport,
        poll_set::{PollSet, Waitable},
    },
};

/// After an error a client is of no further use, except that I/Os already done stay done.
pub struct Client<T> {
    sender: Sender<T>,
    answers_at_last_commit: u64,
    timer: PollTimer,
    answer_stall: Stall,
    link_stall: Stall,
}

impl<T: Transport> Client<T> {
    /// `transport` is connected to `server`, with [`Settings::queues`].
    pub fn new(transport: T, settings: Settings, server: Greeting) -> Self {
        Self {
            sender: Sender::new(transport, settings, server),
            answers_at_last_commit: 0,
            timer: PollTimer::new(settings.io_timeout),
            answer_stall: Stall::default(),
            link_stall: Stall::default(),
        }
    }

    /// Holds an I/O until the next commit. At most `depth` I/Os may be with the client.
    #[inline]
    pub fn queue(&mut self, io: IoId, action: Action) -> Result<()> {
        let size = self.sender.server.region.length;
        match action {
            Action::Write { range, .. } | Action::Read { range, .. } => ensure!(
                range.length > 0 && range.fits_in(size),
                ERANGE,
                "an I/O of {range} does not fit in the workspace of {size} bytes; keep the job \
                 within it, or raise size on the server"
            ),
            Action::Sync => ensure!(
                self.sender.settings.persist != Persist::Never,
                EINVAL,
                "a sync cannot be honoured under persist=never; use persist=fsync"
            ),
        }
        if let Action::Write { range, .. } = action {
            self.sender.transport.expect_write(range);
        }
        self.sender.staged.push_back((io, action));
        Ok(())
    }

    /// Posts and submits the queued I/Os. It never asks for a sleep.
    pub fn commit(&mut self, now: Duration) -> Result<Wait> {
        let is_batch = self.sender.staged.len() - self.sender.committed > 1;
        self.sender.committed = self.sender.staged.len();
        self.sender.post(is_batch)?;
        // A write may be held back behind a request that has been answered meanwhile.
        if self.sender.requested < self.sender.due && self.collect()? > 0 {
            self.sender.post(false)?;
        }

        // An answer shows that the server is there. Without one, only an event check can tell.
        if self.sender.counters.answers != self.answers_at_last_commit {
            self.answers_at_last_commit = self.sender.counters.answers;
            self.timer.defer_event_check(now);
        }
        let wait = self.timer.busy_wait(now);
        if wait == Wait::CheckEvents {
            self.collect()?;
            self.sender.post(false)?;
            self.check_deadlines(now)?;
        }
        self.sender.submit()?;
        Ok(wait)
    }

    /// Acts on the completions that are there, and says what to wait for before the next step.
    pub fn step(&mut self, clock: &impl Clock) -> Result<Wait> {
        let done = self.done();
        let found = self.collect()? > 0;
        // No further write comes while the job waits. Even so, a request for each one held back
        // would break the stream into single writes; two groups of like size keep both ends busy.
        let held = self.sender.writes - self.sender.requested;
        let in_flight = self.sender.requested - self.sender.ledger.persisted();
        self.sender.post(!found && held >= in_flight)?;
        self.sender.submit()?;
        if found || self.done() > done || self.is_closed() {
            self.timer.found_work();
            return Ok(Wait::Nothing);
        }
        let Some(now) = self
            .timer
            .found_nothing(self.sender.settings.polling, clock)
        else {
            return Ok(Wait::Spin);
        };
        self.check_deadlines(now)?;
        Ok(self.timer.idle_wait(self.sender.settings.polling, now))
    }

    /// How many I/Os [`Self::take_done`] has to give.
    pub fn done(&self) -> usize {
        self.sender.ledger.done()
    }

    pub fn take_done(&mut self) -> Option<IoId> {
        self.sender.ledger.take_done()
    }

    /// The I/Os that are not done.
    pub fn unfinished(&self) -> impl Iterator<Item = IoId> {
        self.sender.unfinished()
    }

    /// Starts to post what is queued, committed or not, to flush whatever no sync has covered, and
    /// to say goodbye. Step until closed.
    pub fn close(&mut self) {
        self.sender.committed = self.sender.staged.len();
        self.sender.phase = Phase::Draining;
    }

    /// Makes the goodbye of a client that has done no I/O give its slice back.
    pub fn withdraw(&mut self) {
        self.sender.withdraws = true;
    }

    pub fn is_closed(&self) -> bool {
        self.sender.phase == Phase::Closed
    }

    /// Whether every I/O is done, and every write as persistent as it is meant to be.
    pub fn is_drained(&self) -> bool {
        self.sender.is_drained()
    }

    /// How many writes are not known to be persistent, though they were meant to be.
    pub fn unpersisted_writes(&self) -> u64 {
        self.sender.unpersisted_writes()
    }

    pub fn transport_mut(&mut self) -> &mut T {
        &mut self.sender.transport
    }

    pub fn counters(&self) -> Counters {
        let mut counters = self.sender.counters;
        self.sender.send_queue.add_to(&mut counters);
        (counters.empty_polls, counters.sleeps) = (self.timer.empty_polls, self.timer.sleeps);
        counters
    }

    /// Takes every completion that is there, and returns how many there were.
    fn collect(&mut self) -> Result<usize> {
        let mut on_event = |event: Event<'_>| match event {
            Event::Finished(ticket) => {
                self.sender.send_queue.finish(ticket)?;
                self.sender.ledger.transfers_finished(ticket);
                if self.sender.settings.method == Method::Apm {
                    self.sender.ledger.requests_answered(ticket);
                }
                Ok(())
            }
            Event::Message(message) => match Answer::decode(message).map_err(from_server)? {
                Answer::Failure(reason) => {
                    Err(failure!(Kind::ServerFailed, "the server failed: {reason}"))
                }
                _ if self.sender.settings.method == Method::Apm => {
                    Err(from_server(ledger::unasked_answer()))
                }
                Answer::Persisted { context, bytes } => {
                    let ledger = &mut self.sender.ledger;
                    ledger.take_answer(context, bytes).map_err(from_server)?;
                    self.sender.counters.answers += 1;
                    Ok(())
                }
            },
            Event::Immediate { .. } => Err(from_server(failure!(Kind::Protocol, "a write came"))),
            Event::Ended(_) if self.sender.phase == Phase::SayingGoodbye => {
                self.sender.phase = Phase::Closed;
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
        let found = self.sender.transport.poll(|_, event| {
            // Nothing that follows a violation can be believed.
            if outcome.is_ok() {
                outcome = on_event(event);
            }
        })?;
        outcome.map(|()| found)
    }

    fn check_deadlines(&mut self, now: Duration) -> Result<()> {
        let limit = self.sender.settings.io_timeout;
        let Sender {
            send_queue, ledger, ..
        } = &self.sender;
        let link =
            self.link_stall
                .observe(send_queue.finished(), send_queue.expects_completion(), now);
        let answers = self
            .answer_stall
            .observe(ledger.persisted(), ledger.requests_out() > 0, now);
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
        self.sender.transport.arm(set, sleep)
    }

    fn take_events(&mut self, set: &PollSet, sleep: Duration) -> Result<()> {
        self.timer.events_checked(!sleep.is_zero());
        self.sender.transport.take_events(set, sleep)
    }

    fn relax(&self) {
        self.sender.transport.relax();
    }
}

fn from_server(violation: Error) -> Error {
    violation
        .within("the server broke the protocol")
        .advise("check that it is a fiorpma or librpma GPSPM server")
}
