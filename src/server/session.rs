//! One client's connection: what it asks for, what it is sent, and whether it is alive.

use std::time::Duration;

use record::{Connection, Counters};

use super::{
    flushes::Flushes,
    intake::{Intake, Slice, Taken},
    settings::Settings,
    transfers::Transfers,
};
use crate::{
    error::{Error, Result, failure},
    protocol::{Encoder, Features, WITHDRAWAL, Wire},
    storage::{Storage, Task},
    transport::{ConnectionId, Event, Listener, Transport, Welcome, Work, send_queue::SendQueue},
};

/// How long a client has to disconnect, after its goodbye or our failure message.
const TIME_TO_LEAVE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Serving,
    /// The client is owed the reason for a failure.
    Explaining,
    Leaving,
    Over,
}

pub enum Departure {
    Left,
    /// With the reason, if the transport knows one.
    Withdrew(Option<String>),
    Failed(Error),
}

impl Departure {
    /// Of a client, from those of two of its connections.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (failed @ Self::Failed(_), _) | (_, failed @ Self::Failed(_)) => failed,
            (Self::Withdrew(reason), Self::Withdrew(other)) => Self::Withdrew(reason.or(other)),
            _ => Self::Left,
        }
    }
}

enum Books {
    InPlace(Flushes),
    Staged(Transfers),
    /// Nothing more is acknowledged.
    Closed,
}

pub struct Session {
    id: ConnectionId,
    pub served: Connection,
    features: Features,
    books: Books,
    takes_explanations: bool,
    /// A classic APM client sends nothing at all, and just disconnects.
    owes_goodbye: bool,
    /// Until its first request. A server for one client ends with that client, whatever it has done.
    takes_withdrawals: bool,
    state: State,
    departure: Departure,
    /// How many tasks of its requests the storage has.
    tasks: usize,
    send_queue: SendQueue,
    quiet_since: Duration,
    probed_at: Option<Duration>,
    watched_at: Duration,
    leave_by: Option<Duration>,
}

impl Session {
    pub fn new(
        id: ConnectionId,
        settings: &Settings,
        Welcome {
            slice,
            greeting,
            queues,
        }: &Welcome,
        said_hello: bool,
        now: Duration,
    ) -> Self {
        let (features, credits) = (greeting.features(), greeting.slots.into());
        let slice = Slice::new(*slice, id, settings.slice(*slice), features.has_log());
        Self {
            id,
            served: Connection {
                slice: slice.id,
                ..Connection::default()
            },
            features,
            books: match greeting.staging {
                Some(staging) => Books::Staged(Transfers::new(
                    slice,
                    staging,
                    greeting.region.length,
                    credits,
                    features.is_timed(),
                )),
                None => Books::InPlace(Flushes::new(slice, features, credits)),
            },
            takes_explanations: greeting.agreed.is_some(),
            owes_goodbye: said_hello,
            takes_withdrawals: settings.connections > 1,
            state: State::Serving,
            departure: Departure::Left,
            tasks: 0,
            send_queue: SendQueue::new(id, queues.sends, settings.cq_mod),
            quiet_since: now,
            probed_at: None,
            watched_at: now,
            leave_by: None,
        }
    }

    /// If the event is a sound request, starts its tasks.
    pub fn take(&mut self, event: Event<'_>, intake: &mut Intake<'_, impl Storage>) {
        match event {
            Event::Finished(ticket) => {
                (self.send_queue.finish(ticket)).unwrap_or_else(|cause| self.lose(cause))
            }
            Event::Withdrawn(reason) if self.may_withdraw() => {
                (self.state, self.departure) = (State::Over, Departure::Withdrew(reason))
            }
            Event::Message(WITHDRAWAL) if self.may_withdraw() => {
                (self.state, self.departure) = (State::Leaving, Departure::Withdrew(None))
            }
            Event::Withdrawn(_) => self.end(None),
            Event::Ended(cause) => self.end(cause),
            _ if self.state != State::Serving => {}
            Event::Message(WITHDRAWAL) if self.features.is_striped() => self.state = State::Leaving,
            request => match self.take_request(request, intake) {
                Ok(Taken::Goodbye) => self.state = State::Leaving,
                Ok(Taken::Tasks(count)) => {
                    self.tasks += count;
                    self.served.requests += 1;
                    (self.owes_goodbye, self.takes_withdrawals) = (true, false);
                }
                Err(violation) => self.fail(
                    violation
                        .within("the client broke the protocol")
                        .advise("nothing of that request was flushed or answered"),
                ),
            },
        }
    }

    fn take_request(
        &mut self,
        request: Event<'_>,
        intake: &mut Intake<'_, impl Storage>,
    ) -> Result<Taken> {
        intake.counters.immediates += u64::from(matches!(request, Event::Immediate { .. }));
        match (&mut self.books, request) {
            (Books::InPlace(books), Event::Message(bytes)) => books.take_message(bytes, intake),
            (Books::Staged(books), Event::Message(bytes)) => books.take_message(bytes, intake),
            (Books::InPlace(books), Event::Immediate { value, length })
                if self.features.has_immediates() =>
            {
                books.take_immediate(value, length, intake)
            }
            _ => Err(failure!(
                Kind::Protocol,
                "an immediate came, which was not agreed"
            )),
        }
    }

    /// The storage is done with that task.
    pub fn settle(
        &mut self,
        Task {
            number,
            bytes,
            medium,
            ..
        }: Task,
        outcome: Result<()>,
    ) {
        self.tasks -= 1;
        self.served.bytes += outcome.as_ref().map_or(0, |()| bytes);
        match (outcome, &mut self.books) {
            (Ok(()), Books::InPlace(books)) => books.settle(number, medium),
            (Ok(()), Books::Staged(books)) => books.settle(number, medium),
            (Ok(()), Books::Closed) => {}
            (Err(cause), _) => self.fail(cause),
        }
    }

    fn may_withdraw(&self) -> bool {
        self.takes_withdrawals && matches!(self.departure, Departure::Left)
    }

    pub fn has_withdrawn(&self) -> bool {
        matches!(self.departure, Departure::Withdrew(_))
    }

    /// Follows any event or task: posts and submits what is owed, as far as there is room.
    pub fn answer(
        &mut self,
        transport: &mut impl Listener,
        encoder: &mut Encoder,
        counters: &mut Counters,
        now: Duration,
    ) {
        (self.quiet_since, self.probed_at) = (now, None);
        if let Books::Staged(Transfers { new_sinks, .. }) = &mut self.books {
            let aimed = new_sinks.take().map(|sinks| transport.aim(self.id, sinks));
            aimed
                .unwrap_or(Ok(()))
                .unwrap_or_else(|cause| self.fail(cause));
        }
        while self.send_queue.has_room() {
            let work = match &mut self.books {
                Books::InPlace(books) => books.next_answer(encoder, counters).map(Work::Send),
                Books::Staged(books) => books.next_work(encoder, counters),
                Books::Closed => None,
            };
            let Some(work) = work else { break };
            self.post(transport, work, false);
        }
        if let (State::Explaining, Departure::Failed(cause), true) =
            (self.state, &self.departure, self.send_queue.has_room())
        {
            let reason = encoder.failure(&cause.message);
            self.state = State::Leaving;
            self.post(transport, Work::Send(reason), true);
        }
        self.submit(transport);
    }

    /// An idle queue pair notices no dead link, so a quiet client gets a probe, which only its
    /// card has to acknowledge. Quiet time, probe and the loop's ticks fit in `io_timeout`.
    pub fn watch(&mut self, transport: &mut impl Transport, io_timeout: Duration, now: Duration) {
        // `now` may be long after the last poll, if the server itself was held up.
        let polled_after = std::mem::replace(&mut self.watched_at, now);
        if self.state != State::Serving {
            if now >= *self.leave_by.get_or_insert(now + TIME_TO_LEAVE) {
                self.state = State::Over;
            }
        } else if let Some(probed_at) = self.probed_at {
            if polled_after.saturating_sub(probed_at) >= io_timeout / 2 {
                self.lose(failure!(
                    Kind::TimedOut,
                    "the client vanished: it sent no disconnect, and its card has not answered \
                     within io_timeout={}; check its host and the link",
                    humantime::format_duration(io_timeout)
                ));
            }
        } else if now.saturating_sub(self.quiet_since) >= io_timeout / 4 {
            self.probed_at = Some(now);
            if !self.send_queue.expects_completion() {
                self.post(transport, Work::Probe, true);
                self.submit(transport);
            }
        }
    }

    fn post(&mut self, transport: &mut impl Transport, work: Work<'_>, awaited: bool) {
        if let Err(cause) = self.send_queue.post(transport, work, awaited) {
            self.lose(cause);
        }
    }

    fn submit(&mut self, transport: &mut impl Transport) {
        if let Err(cause) = self.send_queue.submit(transport) {
            self.lose(cause);
        }
    }

    /// Ends the connection with nothing more acknowledged, telling the client why if it can hear.
    fn fail(&mut self, cause: Error) {
        if matches!(self.departure, Departure::Failed(_)) {
            return;
        }
        let can_explain = self.takes_explanations && self.state != State::Over;
        self.lose(cause);
        if can_explain {
            self.state = State::Explaining;
        }
    }

    fn lose(&mut self, cause: Error) {
        if let Departure::Left = self.departure {
            self.departure = Departure::Failed(cause);
        }
        self.books = Books::Closed;
        self.state = State::Over;
    }

    fn end(&mut self, cause: Option<Error>) {
        match (self.state, cause) {
            (State::Serving, Some(cause)) => {
                self.lose(cause.within("the connection to the client failed"))
            }
            (State::Serving, None) if self.owes_goodbye => self.lose(failure!(
                ECONNRESET,
                "the client disconnected without a goodbye: it was killed or failed; see its \
                 messages"
            )),
            _ => {
                self.books = Books::Closed;
                self.state = State::Over;
            }
        }
    }

    pub fn wire(&self) -> Wire {
        self.features.wire()
    }

    pub fn has_tasks(&self) -> bool {
        self.tasks > 0
    }

    pub fn is_serving(&self) -> bool {
        self.state == State::Serving
    }

    pub fn is_over(&self) -> bool {
        self.state == State::Over
    }

    pub fn into_departure(self) -> Departure {
        self.departure
    }

    pub fn add_to(&self, counters: &mut Counters) {
        self.send_queue.add_to(counters);
    }
}
