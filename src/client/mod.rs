//! The client: I/Os in, work requests and flush requests out, completed I/Os back.
#![forbid(unsafe_code)]

mod ledger;
mod posting;
mod ranges;
mod settings;
mod stall;

use std::{collections::VecDeque, time::Duration};

pub use ranges::Unflushed;
pub use settings::{Method, Persist, Settings};

use self::{ledger::Ledger, stall::Stall};
use crate::{
    counters::Counters,
    error::{Error, Result, ensure, failure},
    limits::MAX_UNSYNCED_RANGES,
    pacer::{Clock, Pacer},
    protocol::{Answer, Encoder, Greeting, Range},
    transport::{Event, SERVER, SendQueue, Transport},
};

pub type IoId = u32;

/// `buffer` is an offset into the memory that the transport has registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Write {
        buffer: usize,
        range: Range,
    },
    Read {
        buffer: usize,
        range: Range,
    },
    /// Done when every earlier write is persistent.
    Sync,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    /// Flushing what is left, before the goodbye.
    Draining,
    SayingGoodbye,
    Closed,
}

/// After an error a client is of no further use, except that I/Os already done stay done.
pub struct Client<T> {
    transport: T,
    settings: Settings,
    server: Greeting,
    phase: Phase,
    withdraws: bool,
    /// I/Os that are not posted yet. The first `committed` of them lack only room.
    staged: VecDeque<(IoId, Action)>,
    committed: usize,
    unflushed: Unflushed,
    /// Writes so far; how many of them must be flushed; how many a request has named.
    writes: u64,
    due: u64,
    requested: u64,
    ranges_per_request: usize,
    /// How many requests may be out.
    credits: usize,
    answers_at_last_commit: u64,
    send_queue: SendQueue,
    ledger: Ledger,
    encoder: Encoder,
    pacer: Pacer,
    answer_stall: Stall,
    link_stall: Stall,
    counters: Counters,
}

impl<T: Transport> Client<T> {
    /// `transport` is connected to `server`, with [`Settings::queues`].
    pub fn new(transport: T, settings: Settings, server: Greeting) -> Self {
        let depth = settings.depth as usize;
        let most_requests = settings.most_requests() as usize;
        let (credits, ranges_per_request) = match settings.method {
            Method::Gpspm => (
                most_requests.min(server.slots.into()),
                server.features().wire().ranges_per_request(),
            ),
            Method::Apm => (most_requests, 1),
        };
        let most_ranges = match settings.persist {
            Persist::Fsync => MAX_UNSYNCED_RANGES,
            Persist::Write | Persist::Never => depth,
        };
        Self {
            transport,
            settings,
            server,
            phase: Phase::Running,
            withdraws: false,
            staged: VecDeque::with_capacity(depth),
            committed: 0,
            unflushed: Unflushed::with_capacity(most_ranges),
            writes: 0,
            due: 0,
            requested: 0,
            ranges_per_request,
            credits,
            answers_at_last_commit: 0,
            send_queue: SendQueue::new(SERVER, settings.queues().sends, settings.cq_mod),
            ledger: Ledger::new(depth, credits),
            encoder: Encoder::default(),
            pacer: Pacer::new(settings.io_timeout),
            answer_stall: Stall::default(),
            link_stall: Stall::default(),
            counters: Counters::default(),
        }
    }

    /// Holds an I/O until the next commit. At most `depth` I/Os may be with the client.
    #[inline]
    pub fn queue(&mut self, io: IoId, action: Action) -> Result<()> {
        let size = self.server.region.length;
        match action {
            Action::Write { range, .. } | Action::Read { range, .. } => ensure!(
                range.length > 0 && range.fits_in(size),
                ERANGE,
                "an I/O of {range} does not fit in the workspace of {size} bytes; keep the job \
                 within it, or raise size on the server"
            ),
            Action::Sync => ensure!(
                self.settings.persist != Persist::Never,
                EINVAL,
                "a sync cannot be honoured under persist=never; use persist=fsync"
            ),
        }
        if let Action::Write { range, .. } = action {
            self.transport.expect_write(range);
        }
        self.staged.push_back((io, action));
        Ok(())
    }

    /// Posts the queued I/Os.
    pub fn commit(&mut self, now: Duration) -> Result<()> {
        let is_batch = self.staged.len() - self.committed > 1;
        self.committed = self.staged.len();
        self.post(is_batch)?;
        // A write may be waiting for company behind a request that has been answered meanwhile.
        if self.requested < self.due && self.collect()? > 0 {
            self.post(false)?;
        }

        // Without answers, nothing but a look would tell that the server has gone.
        if self.counters.answers != self.answers_at_last_commit {
            self.answers_at_last_commit = self.counters.answers;
            self.pacer.put_off_look(now);
        } else if self.pacer.look_is_due(now) {
            self.collect()?;
            self.post(false)?;
            self.check_deadlines(now)?;
            self.transport.wait(Duration::ZERO)?;
        }
        Ok(())
    }

    /// One turn of waiting for completions. If it sleeps, that is its last act, and brief.
    pub fn step(&mut self, clock: &impl Clock) -> Result<()> {
        let done = self.done();
        let found = self.collect()? > 0;
        // No company is coming while we wait. Even so, asking for every straggler would break the
        // stream up into single writes for good; two groups of like size keep both ends busy.
        let (held, out) = (
            self.writes - self.requested,
            self.requested - self.ledger.persisted(),
        );
        self.post(!found && held >= out)?;
        if found || self.done() > done || self.is_closed() {
            self.pacer.found_work();
        } else if let Some(now) = self.pacer.found_nothing(self.settings.polling, clock) {
            self.check_deadlines(now)?;
            if let Some(limit) = self.pacer.pause(self.settings.polling, now) {
                self.transport.wait(limit)?;
            }
        } else {
            self.transport.relax();
        }
        Ok(())
    }

    /// How many I/Os [`Self::take_done`] has to give.
    pub fn done(&self) -> usize {
        self.ledger.done()
    }

    pub fn take_done(&mut self) -> Option<IoId> {
        self.ledger.take_done()
    }

    /// The I/Os that are not done.
    pub fn unfinished(&self) -> impl Iterator<Item = IoId> {
        self.ledger
            .unfinished()
            .chain(self.staged.iter().map(|&(io, _)| io))
    }

    /// Starts to post what is queued, committed or not, to flush whatever no sync has covered, and
    /// to say goodbye. Step until closed.
    pub fn close(&mut self) {
        self.committed = self.staged.len();
        self.phase = Phase::Draining;
    }

    /// Makes the goodbye of a client that has done no I/O give its slice back.
    pub fn withdraw(&mut self) {
        self.withdraws = true;
    }

    pub fn is_closed(&self) -> bool {
        self.phase == Phase::Closed
    }

    /// Whether every I/O is done, and every write as persistent as it is meant to be.
    pub fn is_drained(&self) -> bool {
        self.unpersisted_writes() == 0 && self.unfinished().next().is_none()
    }

    /// How many writes are not known to be persistent, though they were meant to be.
    pub fn unpersisted_writes(&self) -> u64 {
        self.writes - self.ledger.persisted()
    }

    pub fn transport_mut(&mut self) -> &mut T {
        &mut self.transport
    }

    pub fn counters(&self) -> Counters {
        let mut counters = self.counters;
        self.send_queue.add_to(&mut counters);
        self.pacer.add_to(&mut counters);
        counters
    }

    /// Takes every completion that is there, and returns how many there were.
    fn collect(&mut self) -> Result<usize> {
        let mut on_event = |event: Event<'_>| match event {
            Event::Finished(ticket) => {
                self.send_queue.finish(ticket)?;
                self.ledger.transfers_finished(ticket);
                if self.settings.method == Method::Apm {
                    self.ledger.requests_answered(ticket);
                }
                Ok(())
            }
            Event::Message(message) => match Answer::decode(message).map_err(from_server)? {
                Answer::Failure(reason) => Err(failure!(EREMOTEIO, "the server failed: {reason}")),
                _ if self.settings.method == Method::Apm => {
                    Err(from_server(ledger::unasked_answer()))
                }
                Answer::Persisted { context, bytes } => {
                    self.ledger
                        .take_answer(context, bytes)
                        .map_err(from_server)?;
                    self.counters.answers += 1;
                    Ok(())
                }
            },
            Event::Immediate { .. } => Err(from_server(failure!(EPROTO, "a write came"))),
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
        let (finished, expected) = (
            self.send_queue.finished(),
            self.send_queue.expects_completion(),
        );
        let link = self.link_stall.observe(finished, expected, now);
        let answers =
            self.answer_stall
                .observe(self.ledger.persisted(), self.ledger.requests_out() > 0, now);
        ensure!(
            link.max(answers) < limit,
            ETIMEDOUT,
            "no answer from the server within io_timeout={}: it is stopped or overloaded, or the \
             link is down; check both, or raise io_timeout",
            humantime::format_duration(limit)
        );
        Ok(())
    }
}

fn from_server(violation: Error) -> Error {
    violation
        .within("the server broke the protocol")
        .advise("check that it is a fiorpma or librpma GPSPM server")
}
