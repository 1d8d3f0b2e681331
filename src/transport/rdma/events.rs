//! A card's asynchronous events: its ports' state, and the errors that no completion carries.
//!
//! The threads of one fio share a context and its one descriptor, so any of them may read another's
//! event. Whoever reads one therefore puts it in a journal, where each looks for its own.

use std::{
    collections::VecDeque,
    ffi::CStr,
    io,
    mem::{self, MaybeUninit},
    os::fd::RawFd,
    sync::atomic::{AtomicU64, Ordering},
};

use parking_lot::Mutex;
use verbs_sys as sys;

use super::card::Card;
use crate::error::{Error, failure};

/// Every job looks ten times a second, so only a storm of events pushes out one that is unseen.
const MOST_KEPT: usize = 1024;

static JOURNAL: Mutex<VecDeque<Entry>> = Mutex::new(VecDeque::new());
/// How many entries there have ever been. A wait that finds no news takes no lock.
static ENTRIES: AtomicU64 = AtomicU64::new(0);

type Kind = sys::ibv_event_type;

/// A port that is down may come back in time, so it ends nothing.
const FATAL: [Kind; 4] = [
    sys::IBV_EVENT_QP_FATAL,
    sys::IBV_EVENT_QP_REQ_ERR,
    sys::IBV_EVENT_QP_ACCESS_ERR,
    sys::IBV_EVENT_DEVICE_FATAL,
];

#[derive(Default)]
pub struct Stopped {
    pub all: bool,
    pub queue_pairs: Vec<u32>,
    /// Those that take no further receive from a shared queue.
    pub drained: Vec<u32>,
}

struct Entry {
    position: u64,
    context: usize,
    subject: Subject,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Subject {
    Card,
    Port(u8),
    QueuePair(u32),
}

/// Where the journal's next entry will be.
pub fn position() -> u64 {
    ENTRIES.load(Ordering::Acquire)
}

/// One job's view of its card's events.
pub struct Events {
    card: Card,
    /// `None` once the device is gone, since the descriptor then stays readable.
    descriptor: Option<RawFd>,
    seen: u64,
}

impl Events {
    pub fn of(card: &Card) -> Self {
        Self {
            card: card.clone(),
            descriptor: Some(card.event_descriptor()),
            seen: position(),
        }
    }

    pub fn descriptor(&self) -> Option<RawFd> {
        self.descriptor
    }

    /// The queue pairs that have stopped, as any thread has read since the last call. `None` if
    /// there is no news at all.
    pub fn take_news(&mut self) -> Option<Stopped> {
        let since = mem::replace(&mut self.seen, position());
        (since != self.seen).then(|| {
            let (journal, mut stopped) = (JOURNAL.lock(), Stopped::default());
            let fresh = journal
                .iter()
                .rev()
                .take_while(|entry| entry.position >= since);
            for entry in fresh.filter(|it| it.context == self.card.context().addr()) {
                match (entry.subject, entry.kind) {
                    (Subject::QueuePair(number), sys::IBV_EVENT_QP_LAST_WQE_REACHED) => {
                        stopped.drained.push(number)
                    }
                    (_, kind) if !FATAL.contains(&kind) => {}
                    (Subject::QueuePair(number), _) => stopped.queue_pairs.push(number),
                    _ => stopped.all = true,
                }
            }
            stopped
        })
    }

    /// Moves what the descriptor holds into the journal.
    #[cold]
    pub fn read(&mut self) {
        let mut journal = JOURNAL.lock();
        loop {
            let (subject, kind) = match self.next() {
                Ok(event) => event,
                Err(cause) => {
                    let is_open = cause.kind() == io::ErrorKind::WouldBlock;
                    return self.descriptor = self.descriptor.filter(|_| is_open);
                }
            };
            // These also explain a timeout, or a stall that the job outlives.
            match (subject, kind) {
                (Subject::Port(port), sys::IBV_EVENT_PORT_ERR | sys::IBV_EVENT_PORT_ACTIVE) => {
                    log::warn!(
                        "{} reports \"{}\" for port {port}",
                        self.card.name(),
                        name(kind)
                    )
                }
                (Subject::Card, _) => log::warn!("{} reports \"{}\"", self.card.name(), name(kind)),
                _ => log::debug!("{} reports \"{}\"", self.card.name(), name(kind)),
            }
            if journal.len() == MOST_KEPT {
                journal.pop_front();
            }
            journal.push_back(Entry {
                position: ENTRIES.fetch_add(1, Ordering::Release),
                context: self.card.context().addr(),
                subject,
                kind,
            });
        }
    }

    fn next(&self) -> io::Result<(Subject, Kind)> {
        let mut event = MaybeUninit::<sys::ibv_async_event>::zeroed();
        // SAFETY: the context is live, the kind says which member of the union holds, and nobody can
        // destroy the event's queue pair until the event is acknowledged.
        unsafe {
            if sys::ibv_get_async_event(self.card.context(), event.as_mut_ptr()) != 0 {
                return Err(io::Error::last_os_error());
            }
            let event = event.assume_init_mut();
            let subject = match event.event_type {
                sys::IBV_EVENT_QP_FATAL
                | sys::IBV_EVENT_QP_REQ_ERR
                | sys::IBV_EVENT_QP_ACCESS_ERR
                | sys::IBV_EVENT_QP_LAST_WQE_REACHED
                | sys::IBV_EVENT_COMM_EST
                | sys::IBV_EVENT_SQ_DRAINED
                | sys::IBV_EVENT_PATH_MIG
                | sys::IBV_EVENT_PATH_MIG_ERR => Subject::QueuePair((*event.element.qp).qp_num),
                sys::IBV_EVENT_PORT_ACTIVE
                | sys::IBV_EVENT_PORT_ERR
                | sys::IBV_EVENT_LID_CHANGE
                | sys::IBV_EVENT_PKEY_CHANGE
                | sys::IBV_EVENT_SM_CHANGE
                | sys::IBV_EVENT_CLIENT_REREGISTER
                | sys::IBV_EVENT_GID_CHANGE => Subject::Port(event.element.port_num as u8),
                _ => Subject::Card,
            };
            let kind = event.event_type;
            sys::ibv_ack_async_event(event);
            Ok((subject, kind))
        }
    }

    /// What has been reported of this queue pair, its port or its card, from position `since` on.
    #[cold]
    pub fn history(&self, queue_pair: u32, since: u64) -> History {
        let port = Subject::Port(self.card.device.port.unwrap_or_default());
        let subjects = [Subject::Card, port, Subject::QueuePair(queue_pair)];
        let mut kinds = Vec::new();
        for entry in JOURNAL.lock().iter() {
            let is_ours =
                entry.context == self.card.context().addr() && subjects.contains(&entry.subject);
            if is_ours && entry.position >= since && !kinds.contains(&entry.kind) {
                kinds.push(entry.kind);
            }
        }
        History(kinds)
    }
}

/// The events that concern one connection, oldest first.
pub struct History(Vec<Kind>);

impl History {
    fn has_stopped(&self) -> bool {
        self.0.iter().any(|kind| FATAL.contains(kind))
    }

    /// The queue pair takes no further receive from a shared queue.
    pub fn has_drained(&self) -> bool {
        self.0.contains(&sys::IBV_EVENT_QP_LAST_WQE_REACHED)
    }

    /// Adds the events to the cause of a connection's end, or makes them its cause.
    pub fn explain(&self, cause: Option<Error>) -> Option<Error> {
        const ROUTINE: [Kind; 3] = [
            sys::IBV_EVENT_COMM_EST,
            sys::IBV_EVENT_SQ_DRAINED,
            sys::IBV_EVENT_QP_LAST_WQE_REACHED,
        ];
        let stop = || {
            let text = "the card has stopped it; see `dmesg`, and the other end's messages";
            failure!(ECONNABORTED, "{text}")
        };
        let cause = cause.or_else(|| self.has_stopped().then(stop))?;
        let notable = self.0.iter().filter(|kind| !ROUTINE.contains(kind));
        let names = Vec::from_iter(notable.map(|&kind| name(kind)));
        Some(match names.is_empty() {
            true => cause,
            false => cause.advise(format_args!("the card's events: {}", names.join(", "))),
        })
    }
}

fn name(kind: Kind) -> String {
    // SAFETY: libibverbs returns a static string for any event.
    let name = unsafe { CStr::from_ptr(sys::ibv_event_type_str(kind)) };
    name.to_string_lossy().into()
}
