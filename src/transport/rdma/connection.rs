//! One queue pair, from its request to its end.

use std::{os::fd::RawFd, rc::Rc};

use super::{
    backend::{Backend, Completion, ConnectionEvent, Operation, QueuePair, WorkRequest},
    completions::{Fault, Message, Queue, Scratch},
    events::{self, Events, History},
    failure::{Failure, Outcome},
    memory::{Domain, MessagePool, Registered},
};
use crate::{
    error::{Error, Result, failure},
    protocol::{Range, Region},
    transport::{Buffers, Event, Queues, Refused, Work},
};

pub struct Connection<B: Backend> {
    // First, so that the queue pair is gone before any memory that it uses.
    pub queue: Queue<B, B::QueuePair>,
    /// One buffer for each place in the send queue, so that the next is always free.
    messages: MessagePool<B>,
    next_message: usize,
    /// On a server: this client's staging memory, and how large its sinks are.
    pub staging: Option<Registered<B, Buffers>>,
    sinks_size: u64,
    /// Posted, and not submitted yet.
    gathered: Vec<WorkRequest<B::Key>>,
    /// Completions that were asked for and have not come.
    awaited: u32,
    is_established: bool,
    /// Its start, in the journal of the card's events.
    since: u64,
    pub end: End,
}

/// What is known of a connection's end.
#[derive(Default)]
pub struct End {
    /// Once it has ended: the failure, if it was no plain disconnect.
    cause: Option<Option<Error>>,
    /// The queue pair has stopped, and thrown work away.
    is_flushed: bool,
    /// The client has rejected the greeting, with the reason if there is one.
    withdrawal: Option<Option<String>>,
}

impl End {
    pub fn has_come(&self) -> bool {
        self.cause.is_some() || self.is_flushed
    }

    /// Keeps the first cause, which is the real one.
    pub fn note(&mut self, cause: Option<Error>) {
        self.cause = Some(self.cause.take().flatten().or(cause));
    }

    #[cold]
    pub fn note_failed(&mut self, fault: Fault) {
        match fault.is_flush() {
            true => self.is_flushed = true,
            false => self.note(Some(fault.into_error())),
        }
    }
}

impl<B: Backend> Connection<B> {
    /// Gets the buffers for messages of these sizes, and posts the receives unless they are shared.
    pub fn new(
        domain: &Rc<Domain<B>>,
        queue_pair: B::QueuePair,
        queues: Queues,
        send_size: usize,
        receive_size: Option<usize>,
    ) -> Result<Self> {
        let messages = MessagePool::new(domain, queues.sends, send_size)?;
        let receives = receive_size.map(|size| MessagePool::new(domain, queues.receives, size));
        Ok(Self {
            queue: Queue::new(
                queue_pair,
                receives.transpose()?,
                queues.sends + queues.receives,
            )?,
            messages,
            next_message: 0,
            staging: None,
            sinks_size: 0,
            gathered: Vec::with_capacity(queues.sends as usize),
            awaited: 0,
            is_established: false,
            since: events::position(),
            end: End::default(),
        })
    }

    pub fn events(&self) -> RawFd {
        self.queue.raw.event_descriptor()
    }

    /// Takes the event that made [`Self::events`] readable.
    pub fn next_event(&mut self) -> Result<ConnectionEvent> {
        let event = self.queue.raw.next_event();
        self.is_established |= matches!(event, Ok(ConnectionEvent::Established));
        event.map_err(|failure| failure.during("an unexpected connection event came"))
    }

    /// Acts on the event that made [`Self::events`] readable.
    pub fn take_event(&mut self) {
        match self.next_event() {
            Ok(ConnectionEvent::Established | ConnectionEvent::AddressChanged) => {}
            Ok(ConnectionEvent::Rejected(rejection)) if !self.is_established => {
                self.end.withdrawal = Some(rejection.reason);
                self.end.note(None)
            }
            Ok(ConnectionEvent::Disconnected | ConnectionEvent::Rejected(_)) => self.end.note(None),
            Ok(ConnectionEvent::Lost(event)) => self.end.note(Some(failure!(
                EHOSTUNREACH,
                "it was lost ({event}); check the link and the device"
            ))),
            Err(cause) => self.end.note(Some(cause)),
        }
    }

    /// It must have started.
    pub fn history(&self, events: &Events) -> History {
        events.history(self.queue.raw.number(), self.since)
    }

    /// Its last event, once it has ended, with what the card has reported of it.
    pub fn take_end(&mut self, events: &mut Events) -> Option<Event<'static>> {
        // Only iWARP flushes work on a disconnect. Newer Soft-RoCE has no other word for a dead link.
        let cause_of_flush = || {
            let is_iwarp = self.messages.registered.domain.card.is_iwarp();
            (!is_iwarp).then(|| Fault::FLUSH.into_error())
        };
        let cause = (self.end.cause.take()).or_else(|| self.end.is_flushed.then(cause_of_flush))?;
        if let Some(reason) = self.end.withdrawal.take() {
            return Some(Event::Withdrawn(reason));
        }
        events.read();
        Some(Event::Ended(self.history(events).explain(cause)))
    }

    /// Copies the bytes for the next work request into registered memory.
    pub fn stage(&mut self, bytes: &[u8]) -> (B::Key, usize) {
        let index = self.next_message;
        self.next_message = (index + 1) % self.messages.count;
        self.messages.write(index, bytes);
        (self.messages.key(), index * self.messages.size)
    }

    pub fn aim(&mut self, sinks: Region) -> Result<()> {
        let aimed = self.queue.raw.set_remote(sinks);
        aimed.map_err(|failure| failure.during("cannot use the client's buffers"))?;
        self.sinks_size = sinks.length;
        Ok(())
    }

    /// Gathers the work that needs no workspace.
    pub fn post(&mut self, work: Work<'_>, ticket: Option<u64>) {
        let write = Operation::Write { immediate: None };
        let (operation, local, remote) = match (work, &self.staging) {
            (Work::Send(message), _) => (
                Operation::Send,
                Some(self.stage(message)),
                Range::new(0, message.len() as u64),
            ),
            (Work::Probe, _) => (write, None, Range::default()),
            (Work::Write { buffer, range, .. }, Some(staging)) => {
                assert!(range.fits_in(self.sinks_size));
                (write, Some(staging.local(buffer, range.length)), range)
            }
            _ => unreachable!("only a client reaches a workspace"),
        };
        // SAFETY: a message lies in its pool, and a write is checked. Both memories are shorter than
        // 4 GiB, and outlive the queue pair.
        unsafe {
            self.gather(WorkRequest {
                operation,
                local,
                remote,
                ticket,
            })
        }
    }

    /// # Safety
    /// As for [`QueuePair::post_sends`].
    pub unsafe fn gather(&mut self, work: WorkRequest<B::Key>) {
        self.awaited += u32::from(work.ticket.is_some());
        self.gathered.push(work);
    }

    pub fn submit(&mut self) -> std::result::Result<(), Refused> {
        let mut posted = 0;
        // SAFETY: whoever gathered the work has vouched for it.
        let outcome: Outcome<()> =
            unsafe { self.queue.raw.post_sends(&self.gathered, &mut posted) };
        let outcome = outcome.map_err(|failure| self.refused(posted, cause_of_refusal(failure)));
        self.gathered.clear();
        outcome
    }

    /// The gathered work, from the request at `first` on.
    pub fn refused(&self, first: usize, cause: Error) -> Refused {
        let refused = &self.gathered[first..];
        Refused {
            work_requests: refused.len() as u64,
            signalled: refused.iter().filter(|work| work.ticket.is_some()).count() as u64,
            cause,
        }
    }

    /// Whether its own completion queue may come to hold something. With shared receives, most of
    /// those have nothing to expect.
    pub fn needs_polls(&self) -> bool {
        let expects =
            self.queue.receives.is_some() || self.awaited > 0 || self.queue.drain.is_notified;
        expects && self.queue.descriptor().is_some()
    }

    /// Hands over what its own completion queue holds.
    pub fn poll(&mut self, scratch: &mut Scratch, on_event: impl FnMut(Event<'_>)) -> usize {
        let sort = sorter(&mut self.awaited, &mut self.end, on_event);
        let taken = self.queue.take_all(scratch, false, sort);
        taken
            .map_err(|cause| self.end.note(Some(cause)))
            .unwrap_or(0)
    }

    /// Hands over completions of its own from a shared queue.
    pub fn deliver(
        &mut self,
        completions: &[Completion],
        message: &mut Message,
        on_event: impl FnMut(Event<'_>),
    ) {
        let sort = sorter(&mut self.awaited, &mut self.end, on_event);
        let delivered = self.queue.deliver(completions, message, false, sort);
        delivered.unwrap_or_else(|cause| self.end.note(Some(cause)));
    }
}

/// Passes events on, and keeps faults for the connection's end.
fn sorter(
    awaited: &mut u32,
    end: &mut End,
    mut on_event: impl FnMut(Event<'_>),
) -> impl FnMut(u32, std::result::Result<Event<'_>, Fault>) {
    move |_, event| match event {
        Ok(event) => {
            *awaited = awaited.saturating_sub(matches!(event, Event::Finished(_)).into());
            on_event(event);
        }
        Err(fault) => end.note_failed(fault),
    }
}

pub fn ended() -> Error {
    failure!(ENOTCONN, "the connection has ended")
}

#[cold]
fn cause_of_refusal(failure: Failure) -> Error {
    let failure = match failure.errno {
        Some(libc::EINVAL) => failure.advise(
            "some cards refuse work once the connection has ended, so check the link, and the \
             other end's messages",
        ),
        _ => failure,
    };
    failure.during("cannot post a work request")
}

impl<B: Backend> Drop for Connection<B> {
    fn drop(&mut self) {
        self.queue.raw.disconnect();
    }
}
