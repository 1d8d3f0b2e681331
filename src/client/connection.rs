//! A client's connection, whatever it carries: its send queue, its deadlines and its end.

use std::time::Duration;

use record::Counters;

use super::{
    Farewell, Settings,
    stall::Stall,
    trip::{Lap, Moment, Stopwatch, Trip},
};
use crate::{
    error::{Error, Result, ensure, failure},
    polling::{Clock, PollTimer, Polling, Wait},
    protocol::{Answer, Encoder, Greeting, Tags, WITHDRAWAL, Wire},
    times::Nanos,
    transport::{
        Event, SERVER, Transport, Work,
        poll_set::{PollSet, Waitable},
        send_queue::SendQueue,
    },
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    /// Flushing what is left, before it takes leave.
    Draining(Farewell),
    Leaving,
    Closed,
}

pub enum Heard<'a> {
    /// The work request with this ticket is finished, and so are all before it.
    Completion(u64),
    Answer {
        context: u64,
        bytes: Option<u64>,
        medium: Option<Nanos>,
    },
    Transferred(Tags<'a>),
}

impl Heard<'_> {
    /// What an answer says of the medium. Transfers on memory that are done together have one time.
    fn medium(&self) -> Option<Nanos> {
        match self {
            Self::Completion(_) => None,
            Self::Answer { medium, .. } => *medium,
            Self::Transferred(tags) => tags.iter().next()?.1,
        }
    }
}

/// What a client expects of its server: how many answers have come, and whether more are owed.
#[derive(Clone, Copy)]
pub struct Awaited {
    pub answered: u64,
    pub is_owed: bool,
}

pub struct Connection<T> {
    transport: T,
    send_queue: SendQueue,
    phase: Phase,
    wire: Wire,
    /// Whether a withdrawal stands for the goodbye. One of several queue pairs may have only one of
    /// the server's receives.
    withdraws_in_one: bool,
    /// A classic APM server has no receive, not even for a goodbye.
    takes_messages: bool,
    polling: Polling,
    io_timeout: Duration,
    timer: PollTimer,
    answer_stall: Stall,
    link_stall: Stall,
    answers: u64,
    answers_at_last_commit: u64,
    tail_updates: u64,
    stopwatch: Option<Stopwatch>,
}

impl<T: Transport> Connection<T> {
    pub fn new(transport: T, settings: &Settings, server: &Greeting) -> Self {
        Self {
            stopwatch: (settings.trip_clock).map(|clock| {
                Stopwatch::new(clock, transport.completes(), server.backing.kind.is_disk())
            }),
            transport,
            send_queue: SendQueue::new(SERVER, settings.queues().sends, settings.cq_mod),
            phase: Phase::Running,
            wire: server.features().wire(),
            withdraws_in_one: server.features().wire() == Wire::Classic
                || server.features().is_striped(),
            takes_messages: server.slots > 0,
            polling: settings.polling,
            io_timeout: settings.io_timeout,
            timer: PollTimer::new(settings.io_timeout),
            answer_stall: Stall::default(),
            link_stall: Stall::default(),
            answers: 0,
            answers_at_last_commit: 0,
            tail_updates: 0,
        }
    }

    pub fn transport(&self) -> &T {
        &self.transport
    }

    pub fn has_room_for(&self, work_requests: u64) -> bool {
        self.send_queue.has_room_for(work_requests)
    }

    pub fn stopwatch(&self) -> Option<&Stopwatch> {
        self.stopwatch.as_ref()
    }

    /// Of the newest work request.
    pub fn lap(&self) -> Lap {
        self.stopwatch().map_or_else(Lap::default, Stopwatch::lap)
    }

    /// The newest work request has carried data of that I/O.
    pub fn add_data(&self, trip: &mut Trip) {
        self.stopwatch().inspect(|it| it.add_data(trip));
    }

    /// Posts work whose completion no I/O waits for.
    pub fn post(&mut self, work: Work<'_>) -> Result<()> {
        let is_request = matches!(
            work,
            Work::Send(_)
                | Work::Write {
                    immediate: Some(_),
                    ..
                }
        );
        let is_timed = is_request && self.stopwatch().is_some_and(Stopwatch::needs_completions);
        self.post_counted(work, is_timed)?;
        self.tail_updates += u64::from(matches!(work, Work::Tail { .. }));
        Ok(())
    }

    /// Posts work whose completion someone waits for, and returns its ticket.
    pub fn post_awaited(&mut self, work: Work<'_>) -> Result<u64> {
        self.post_counted(work, true)
    }

    /// Returns its ticket. Unless it `is_awaited`, it may be known to be finished only with later work.
    pub fn post_counted(&mut self, work: Work<'_>, is_awaited: bool) -> Result<u64> {
        let sent = self.stopwatch.as_mut().map(Stopwatch::start);
        let ticket = self
            .send_queue
            .post(&mut self.transport, work, is_awaited)?;
        if let Some((stopwatch, sent)) = self.stopwatch.as_mut().zip(sent) {
            stopwatch.posted(ticket, sent, !matches!(work, Work::Send(_)));
        }
        Ok(ticket)
    }

    /// mlx5 hands a work request over with the doorbell, which saves the card a read of memory, only
    /// if it is submitted by itself. So a lone write is, ahead of its flush.
    pub fn submit(&mut self) -> Result<()> {
        self.send_queue.submit(&mut self.transport)
    }

    /// Submits even after posting has failed, since all that counts as posted must reach the device.
    pub fn submit_after<V>(&mut self, posted: Result<V>) -> Result<V> {
        self.stopwatch.iter_mut().for_each(Stopwatch::pause);
        let submitted = self.submit();
        posted.and_then(|value| submitted.map(|()| value))
    }

    /// Whether a commit must end with a poll. What lay unseen while fio submitted more would pass
    /// for the time of the link or the server.
    pub fn polls_after_commit(&self) -> bool {
        self.stopwatch.is_some()
    }

    /// Takes every completion that is there, and returns how many there were. If the connection is
    /// timed, each comes with the time at which it was seen, where that says something of the link.
    pub fn collect(
        &mut self,
        mut hear: impl FnMut(Heard<'_>, Option<Moment>) -> Result<()>,
    ) -> Result<usize> {
        let mut on_event = |event: Event<'_>| match event {
            Event::Finished(ticket) => {
                self.send_queue.finish(ticket)?;
                let stopwatch = self.stopwatch.as_ref().filter(|it| !it.copies());
                let now = stopwatch.map(|it| it.at(it.now()));
                hear(Heard::Completion(ticket), now)
            }
            Event::Message(message) => {
                let heard = understand(message)?;
                let now = self
                    .stopwatch
                    .as_mut()
                    .map(|it| time_answer(it, &heard))
                    .transpose()?;
                hear(heard, now).map_err(from_server)?;
                self.answers += 1;
                Ok(())
            }
            Event::Immediate { .. } => Err(from_server(failure!(Kind::Protocol, "a write came"))),
            Event::Ended(_) if self.phase == Phase::Leaving => {
                self.phase = Phase::Closed;
                Ok(())
            }
            Event::Ended(Some(cause)) => Err(cause.within("the connection to the server failed")),
            Event::Ended(None) | Event::Withdrawn(_) => Err(failure!(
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

    /// An answer shows that the server is there. Without one, only an event check can tell.
    pub fn wait_after_commit(&mut self, now: Duration) -> Wait {
        if std::mem::replace(&mut self.answers_at_last_commit, self.answers) != self.answers {
            self.timer.defer_event_check(now);
        }
        self.timer.busy_wait(now)
    }

    pub fn wait_after_step(
        &mut self,
        found_work: bool,
        awaited: Awaited,
        clock: &dyn Clock,
    ) -> Result<Wait> {
        if found_work || self.is_closed() {
            self.timer.found_work();
            return Ok(Wait::Nothing);
        }
        let Some(now) = self.timer.found_nothing(self.polling, clock) else {
            return Ok(Wait::Spin);
        };
        self.check_deadlines(awaited, now)?;
        Ok(self.timer.idle_wait(self.polling, now))
    }

    pub fn check_deadlines(&mut self, awaited: Awaited, now: Duration) -> Result<()> {
        let queue = &self.send_queue;
        let link = (self.link_stall).observe(queue.finished(), queue.expects_completion(), now);
        let answers = (self.answer_stall).observe(awaited.answered, awaited.is_owed, now);
        ensure!(
            link.max(answers) < self.io_timeout,
            Kind::TimedOut,
            "no answer from the server within io_timeout={}: it is stopped or overloaded, or the \
             link is down; check both, or raise io_timeout",
            humantime::format_duration(self.io_timeout)
        );
        Ok(())
    }

    pub fn close(&mut self, farewell: Farewell) {
        if self.phase == Phase::Running {
            self.phase = Phase::Draining(farewell);
        }
    }

    pub fn is_running(&self) -> bool {
        self.phase == Phase::Running
    }

    pub fn is_closed(&self) -> bool {
        self.phase == Phase::Closed
    }

    /// Takes the next step towards the end, once the client is drained.
    pub fn take_leave(&mut self) -> Result<()> {
        if let (Phase::Draining(farewell), true) = (self.phase, self.has_room_for(1)) {
            // Signalling these settles the last run of work requests, however short it is.
            let withdraws = farewell == Farewell::Withdrawal;
            if self.takes_messages && !(withdraws && self.withdraws_in_one) {
                self.post_awaited(Work::Send(Encoder::goodbye(self.wire)))?;
            }
            if self.takes_messages && withdraws {
                self.post_awaited(Work::Send(WITHDRAWAL))?;
            }
            self.phase = Phase::Leaving;
        }
        if self.phase == Phase::Leaving && !self.send_queue.expects_completion() {
            self.disconnect();
            self.phase = Phase::Closed;
        }
        Ok(())
    }

    pub fn disconnect(&mut self) {
        self.transport.disconnect(SERVER);
    }

    pub fn add_to(&self, counters: &mut Counters) {
        self.send_queue.add_to(counters);
        (counters.empty_polls, counters.sleeps) = (self.timer.empty_polls, self.timer.sleeps);
        (counters.answers, counters.tail_updates) = (self.answers, self.tail_updates);
    }
}

impl<T: Waitable> Waitable for Connection<T> {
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

/// A server's own failure is an error here too.
fn understand(message: &[u8]) -> Result<Heard<'_>> {
    if let Some(tags) = Tags::decode(message) {
        return Ok(Heard::Transferred(tags));
    }
    match Answer::decode(message).map_err(from_server)? {
        Answer::Persisted {
            context,
            bytes,
            medium,
        } => Ok(Heard::Answer {
            context,
            bytes,
            medium,
        }),
        Answer::Failure(reason) => Err(failure!(Kind::ServerFailed, "the server failed: {reason}")),
    }
}

fn time_answer(stopwatch: &mut Stopwatch, heard: &Heard<'_>) -> Result<Moment> {
    let untimed = || {
        from_server(failure!(
            Kind::Protocol,
            "an answer came without the time that was agreed"
        ))
    };
    let now = stopwatch.at(stopwatch.now());
    stopwatch.add_answer(now.time, heard.medium().ok_or_else(untimed)?);
    Ok(now)
}

#[cold]
pub fn unasked() -> Error {
    failure!(Kind::Protocol, "an answer came that was never asked for")
}

fn from_server(violation: Error) -> Error {
    violation
        .within("the server broke the protocol")
        .advise("check that it is a fiorpma or librpma GPSPM server")
}
