//! One client's connection: its requests checked, its answers owed, and whether it is alive.

use std::{collections::VecDeque, time::Duration};

use record::Counters;

use super::settings::Settings;
use crate::{
    error::{Error, Result, ensure, failure},
    protocol::{
        Encoder, Features, Greeting, Range, Request, TAIL_CONTEXT, TAIL_SIZE, Tail, WITHDRAWAL,
        Wire, range_of_immediate, tail_of,
    },
    storage::Task,
    transport::{ConnectionId, Event, Transport, Work, send_queue::SendQueue},
};

/// How long a client has to disconnect, after its goodbye or our failure message.
const TIME_TO_LEAVE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Serving,
    /// The client is owed the reason for a failure.
    Explaining,
    Leaving,
    Over,
}

#[derive(Default)]
pub enum Departure {
    #[default]
    Left,
    /// With the reason, if the transport knows one.
    Withdrew(Option<String>),
    Failed(Error),
}

/// A request that is not answered yet.
#[derive(Clone, Copy)]
struct Owed {
    context: u64,
    /// Of all the connection's requests up to this one.
    bytes: u64,
    is_done: bool,
}

#[derive(Default)]
pub struct Session {
    id: ConnectionId,
    /// In a log, without the page of its tail.
    slice: Range,
    /// Within the workspace, if this server moves the tail of this client's log.
    tail: Option<Range>,
    features: Features,
    credits: usize,
    takes_explanations: bool,
    /// A classic APM client sends nothing at all, and just disconnects.
    owes_goodbye: bool,
    /// A server for one client ends with that client, whatever it has done.
    takes_withdrawals: bool,
    state: State,
    departure: Departure,
    requests: u64,
    bytes: u64,
    /// The newest requests, of which only those ahead of any unfinished one can be answered.
    unanswered: VecDeque<Owed>,
    /// How many of its requests the storage has.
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
        greeting: &Greeting,
        said_hello: bool,
        now: Duration,
    ) -> Self {
        let slice = settings.slice(id);
        let tail = tail_of(slice.length).filter(|_| greeting.features().has_log());
        Self {
            id,
            slice: Range::new(slice.offset, tail.map_or(slice.length, |tail| tail.offset)),
            tail: tail.map(|tail| tail.inside(slice)),
            features: greeting.features(),
            credits: greeting.slots.into(),
            takes_explanations: greeting.agreed.is_some(),
            owes_goodbye: said_hello,
            takes_withdrawals: settings.connections > 1,
            unanswered: VecDeque::with_capacity(greeting.slots.into()),
            send_queue: SendQueue::new(id, settings.queues().sends, settings.cq_mod),
            quiet_since: now,
            watched_at: now,
            ..Self::default()
        }
    }

    /// If the event was a sound request, gives its task. Its ranges, as ranges of the whole
    /// workspace, are then in `ranges`.
    pub fn take(
        &mut self,
        event: Event<'_>,
        ranges: &mut Vec<Range>,
        counters: &mut Counters,
        now: impl FnOnce() -> Duration,
    ) -> Option<Task> {
        let request = match event {
            Event::Finished(ticket) => {
                self.send_queue
                    .finish(ticket)
                    .unwrap_or_else(|cause| self.lose(cause));
                return None;
            }
            Event::Withdrawn(reason) if self.may_withdraw() => {
                (self.state, self.departure) = (State::Over, Departure::Withdrew(reason));
                return None;
            }
            Event::Message(WITHDRAWAL) if self.may_withdraw() => {
                (self.state, self.departure) = (State::Leaving, Departure::Withdrew(None));
                return None;
            }
            Event::Withdrawn(_) => {
                self.end(None);
                return None;
            }
            Event::Ended(cause) => {
                self.end(cause);
                return None;
            }
            _ if self.state != State::Serving => return None,
            Event::Message(bytes) => Request::decode(self.wire(), bytes, ranges),
            Event::Immediate { value, length } => {
                counters.immediates += 1;
                self.decode_immediate(value, length, ranges)
            }
        };
        match request.and_then(|request| self.accept(request, ranges)) {
            Ok(Request::Goodbye) => self.state = State::Leaving,
            Ok(Request::Flush { context }) => {
                counters.requests += 1;
                counters.ranges += ranges.len() as u64;
                let bytes = ranges.iter().map(|range| range.length).sum();
                let is_tail = bytes == TAIL_SIZE && context >= Some(TAIL_CONTEXT);
                counters.tail_updates += u64::from(is_tail);
                self.tasks += 1;
                return Some(Task {
                    connection: self.id,
                    number: self.requests,
                    bytes: if is_tail { 0 } else { bytes },
                    taken: now(),
                    tail: self.tail.map(|place| Tail {
                        place,
                        value: self.bytes,
                    }),
                });
            }
            Err(violation) => self.fail(
                violation
                    .within("the client broke the protocol")
                    .advise("nothing of that request was flushed or answered"),
            ),
        }
        None
    }

    /// The storage is done with the request of that number.
    pub fn settle(&mut self, number: u64, outcome: Result<()>) {
        self.tasks -= 1;
        let newer = (self.requests - number) as usize;
        match (outcome, self.unanswered.iter_mut().nth_back(newer)) {
            (Ok(()), Some(owed)) => owed.is_done = true,
            (Ok(()), None) => {}
            (Err(cause), _) => self.fail(cause),
        }
    }

    fn may_withdraw(&self) -> bool {
        self.takes_withdrawals && self.requests == 0 && matches!(self.departure, Departure::Left)
    }

    pub fn has_withdrawn(&self) -> bool {
        matches!(self.departure, Departure::Withdrew(_))
    }

    fn decode_immediate(
        &self,
        value: u32,
        length: u32,
        ranges: &mut Vec<Range>,
    ) -> Result<Request> {
        ensure!(
            self.features.has_immediates(),
            Kind::Protocol,
            "an immediate came, which was not agreed"
        );
        ranges.clear();
        ranges.push(range_of_immediate(value, length)?);
        Ok(Request::Flush { context: None })
    }

    fn accept(&mut self, request: Request, ranges: &mut [Range]) -> Result<Request> {
        let Request::Flush { context } = request else {
            return Ok(request);
        };
        ensure!(
            self.unanswered.len() < self.credits,
            Kind::Protocol,
            "more requests came than its {} slots allow",
            self.credits
        );
        for range in ranges {
            ensure!(
                range.fits_in(self.slice.length),
                Kind::Protocol,
                "it asked for a flush of {range}, outside its workspace of {} bytes",
                self.slice.length
            );
            range.offset += self.slice.offset;
            self.bytes = self.bytes.wrapping_add(range.length);
        }
        self.requests += 1;
        self.owes_goodbye = true;
        self.unanswered.push_back(Owed {
            context: context.unwrap_or(self.requests),
            bytes: self.bytes,
            is_done: false,
        });
        Ok(request)
    }

    /// Follows any event or task: posts and submits what is owed, as far as there is room.
    pub fn answer(
        &mut self,
        transport: &mut impl Transport,
        encoder: &mut Encoder,
        counters: &mut Counters,
        now: Duration,
    ) {
        (self.quiet_since, self.probed_at) = (now, None);
        while self.send_queue.has_room() {
            let done = self.unanswered.iter().take_while(|owed| owed.is_done);
            let (covered, counts_bytes) = match self.wire() {
                Wire::Classic => (done.take(1).count(), false),
                Wire::Fast => (done.count(), true),
            };
            let Some(Owed { context, bytes, .. }) = self.unanswered.drain(..covered).next_back()
            else {
                break;
            };
            let answer = encoder.answer(context, counts_bytes.then_some(bytes));
            self.post(transport, Work::Send(answer), false);
            counters.answers += 1;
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
        self.unanswered.clear();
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
                self.unanswered.clear();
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
