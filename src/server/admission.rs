//! Which client gets which slice, and what becomes of each.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use record::Counters;

use super::{
    Settings,
    session::{Departure, Session},
};
use crate::{
    error::Error,
    protocol::{Features, Greeting, Hello, Mismatch, Wire},
    storage::Storage,
    transport::{Admission, ConnectionId, Listener, Reply},
};

#[derive(Debug, PartialEq, Eq)]
pub enum Notice {
    Failed(Error),
    /// It has left before it could touch the workspace, so its slice is free again.
    Withdrew {
        slice: ConnectionId,
        reason: Option<String>,
    },
    /// The server could not take a client, which keeps trying.
    Obstructed(Error),
}

pub struct Roll {
    settings: Settings,
    /// Without `keep_serving` a slice that a client may have written to never comes back here, so
    /// no client overwrites another's data.
    free: BTreeSet<ConnectionId>,
    /// Whether each slice's session counts among `serving`.
    is_serving: Vec<bool>,
    pub serving: usize,
    pub connected: usize,
    admitted: u64,
    withdrawn: u64,
    failed: u64,
    refused: u64,
    pub wires: BTreeSet<Wire>,
    pub notices: VecDeque<Notice>,
    /// Why the listener could not take a client, if it has taken none since.
    last_obstacle: Option<Error>,
    /// Of the sessions that are closed.
    counters: Counters,
}

impl Roll {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            free: (0..settings.connections.into()).collect(),
            is_serving: vec![false; settings.connections.into()],
            serving: 0,
            connected: 0,
            admitted: 0,
            withdrawn: 0,
            failed: 0,
            refused: 0,
            wires: BTreeSet::new(),
            notices: VecDeque::new(),
            last_obstacle: None,
            counters: Counters::default(),
        }
    }

    /// Answers the listener's request.
    pub fn admit(
        &mut self,
        sessions: &mut [Option<Session>],
        listener: &mut impl Listener,
        storage: &mut impl Storage,
        now: Duration,
    ) {
        let settings = self.settings;
        let Some(&id) = self.free.first() else {
            listener.reject(|hello| {
                self.refused += 1;
                refusal(&settings, hello).unwrap_or_else(|| {
                    let all = settings.connections;
                    log::warn!("turned a client away: all {all} connections are given out");
                    Greeting::encode_full(all)
                })
            });
            return;
        };
        self.close(id, &mut sessions[id], listener, storage);

        let mut session = None;
        let admission = listener.accept(id, |hello, region| {
            if let Some(greeting) = refusal(&settings, hello) {
                self.refused += 1;
                return Reply::Refusal(greeting);
            }
            let hello = Hello::decode(hello);
            let greeting = settings.greeting(id, hello, region);
            session = Some(Session::new(id, &settings, &greeting, hello.is_some(), now));
            Reply::Welcome(greeting)
        });
        match admission {
            Ok(Admission::Connected(staging)) => {
                storage.connect(id, staging);
                let session = sessions[id].insert(session.expect("it was welcomed"));
                log::info!(
                    "client {id} connected, with the {} wire",
                    session.wire().name()
                );
                self.wires.insert(session.wire());
                self.give_out(id);
                self.is_serving[id] = true;
                (self.serving, self.connected) = (self.serving + 1, self.connected + 1);
            }
            Ok(Admission::Gone) => {}
            // A server for one client fails. Any other may have room later.
            Ok(Admission::Obstructed(cause))
                if settings.connections > 1 || settings.keep_serving =>
            {
                // The client keeps trying meanwhile, so each obstacle is told only once.
                if self.last_obstacle.replace(cause.clone()).as_ref() != Some(&cause) {
                    self.refused += 1;
                    self.notices.push_back(Notice::Obstructed(cause));
                }
            }
            Ok(Admission::Obstructed(cause)) | Err(cause) => {
                self.give_out(id);
                self.free.extend(settings.keep_serving.then_some(id));
                self.note_failure(id, cause);
            }
        }
    }

    fn give_out(&mut self, id: ConnectionId) {
        self.free.remove(&id);
        self.admitted += 1;
        self.last_obstacle = None;
    }

    /// Follows whatever may have changed a session.
    pub fn follow(
        &mut self,
        id: ConnectionId,
        place: &mut Option<Session>,
        listener: &mut impl Listener,
        storage: &mut impl Storage,
    ) {
        let Some(session) = place.as_ref().filter(|it| !it.is_serving()) else {
            return;
        };
        self.serving -= usize::from(std::mem::take(&mut self.is_serving[id]));
        if session.has_tasks() {
            return;
        }
        // The next client need not wait for this one to disconnect.
        if self.settings.keep_serving || session.has_withdrawn() {
            self.free.insert(id);
        }
        if session.is_over() {
            self.close(id, place, listener, storage);
        }
    }

    fn close(
        &mut self,
        id: ConnectionId,
        place: &mut Option<Session>,
        listener: &mut impl Listener,
        storage: &mut impl Storage,
    ) {
        let Some(session) = place.take() else {
            return;
        };
        listener.disconnect(id);
        storage.disconnect(id);
        self.connected -= 1;
        session.add_to(&mut self.counters);
        match session.into_departure() {
            Departure::Left => log::info!("client {id} left"),
            Departure::Failed(cause) => self.note_failure(id, cause),
            Departure::Withdrew(reason) => {
                self.withdrawn += 1;
                self.notices
                    .push_back(Notice::Withdrew { slice: id, reason });
            }
        }
    }

    fn note_failure(&mut self, id: ConnectionId, cause: Error) {
        self.failed += 1;
        self.notices
            .push_back(Notice::Failed(match self.settings.connections {
                1 => cause,
                _ => cause.within(format_args!("slice {id}")),
            }));
    }

    pub fn clients(&self) -> u64 {
        self.admitted - self.withdrawn
    }

    pub fn is_full(&self) -> bool {
        self.free.is_empty()
    }

    pub fn add_to(&self, counters: &mut Counters) {
        counters.clients = Some(self.admitted);
        counters.failed_clients = Some(self.failed + self.withdrawn);
        counters.refused_clients = Some(self.refused);
        counters.work_requests += self.counters.work_requests;
        counters.finished_work_requests += self.counters.finished_work_requests;
        counters.send_completions += self.counters.send_completions;
    }
}

/// For a client that no slice could be given to.
fn refusal(settings: &Settings, hello: &[u8]) -> Option<Vec<u8>> {
    let hello = Hello::decode(hello);
    if let Some(mismatch) = Mismatch::between(settings.token, hello.and_then(|hello| hello.proof)) {
        log::warn!("turned a client away: {}", mismatch.cause());
        return Some(Greeting::encode_mismatch(mismatch));
    }
    let offered = hello.map_or(Features::empty(), |hello| hello.features);
    let conflict = offered.caller().check(settings.backing).err()?;
    log::warn!("turned a client away: {}", conflict.refusal());
    Some(Greeting::encode_conflict(conflict))
}
