//! Which client gets which slice, and what becomes of each.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap, VecDeque},
    time::Duration,
};

use record::{Connection, Counters};

use super::{
    Settings,
    session::{Departure, Session},
};
use crate::{
    error::Error,
    limits::MAX_CONNECTIONS,
    protocol::{Features, Greeting, Hello, Mismatch, Wire},
    storage::{SliceId, Storage},
    transport::{Admission, ConnectionId, Listener, Reply},
};

#[derive(Debug, PartialEq, Eq)]
pub enum Notice {
    Failed(Error),
    /// It has left before it could touch the workspace, so its slice is free again.
    Withdrew {
        slice: SliceId,
        reason: Option<String>,
    },
    /// The server could not take a client, which keeps trying.
    Obstructed(Error),
}

/// The client of a slice.
#[derive(Default)]
struct Tenant {
    connections: Vec<ConnectionId>,
    /// Those that it has announced, and those that have come.
    queue_pairs: u16,
    joined: u16,
    /// By which the others are known, until they have come.
    key: Option<u64>,
    /// How many of them will start no more work and have no tasks; how many of those have withdrawn.
    settled: u16,
    withdrawn: u16,
    /// Of those that are closed.
    departure: Option<Departure>,
}

/// How far a connection is known to be on its way out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Serving,
    HasTasks,
    Settled,
    Withdrawn,
}

/// Where a connection that asks is to go.
#[derive(Clone, Copy)]
struct Seat {
    slice: SliceId,
    queue_pairs: u16,
    key: Option<u64>,
}

pub struct Roll {
    settings: Settings,
    /// By connection.
    pub sessions: Vec<Option<Session>>,
    stages: Vec<Stage>,
    /// Those of the connections above that are closed. It has room for all.
    free_ids: BinaryHeap<Reverse<ConnectionId>>,
    /// Without `keep_serving` a slice that a client may have written to never comes back here, so
    /// no client overwrites another's data.
    free: BTreeSet<SliceId>,
    tenants: Vec<Tenant>,
    /// The clients that have further queue pairs to come.
    gathering: BTreeMap<u64, SliceId>,
    /// How many queue pairs the clients have announced beyond their first.
    further: u16,
    /// These two count connections.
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
    served: Vec<Option<Connection>>,
}

impl Roll {
    pub fn new(settings: Settings) -> Self {
        let slices = settings.connections.into();
        Self {
            settings,
            sessions: Vec::new(),
            stages: Vec::new(),
            free_ids: BinaryHeap::new(),
            free: (0..slices).collect(),
            tenants: (0..slices).map(|_| Tenant::default()).collect(),
            gathering: BTreeMap::new(),
            further: 0,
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
            served: vec![None; slices],
        }
    }

    /// Answers the listener's request.
    pub fn admit(
        &mut self,
        listener: &mut impl Listener,
        storage: &mut impl Storage,
        now: Duration,
    ) {
        let (settings, free) = (self.settings, self.free.first().copied());
        if free.is_none() && self.gathering.is_empty() {
            return listener.reject(|hello| {
                self.refused += 1;
                self.seat(Hello::decode(hello))
                    .err()
                    .expect("there is no seat")
            });
        }
        // The next client need not wait for the last to disconnect.
        while let Some(&id) = free.and_then(|slice| self.tenants[slice].connections.last()) {
            self.close(id, listener, storage);
        }

        let id = self.free_ids.peek().map_or(self.sessions.len(), |it| it.0);
        let mut welcomed = None;
        let admission = listener.accept(id, |hello| {
            let hello = Hello::decode(hello);
            let seat = match self.seat(hello) {
                Ok(seat) => seat,
                Err(greeting) => {
                    self.refused += 1;
                    return Reply::Refusal(greeting);
                }
            };
            let welcome = settings.welcome(seat.slice, hello, seat.queue_pairs);
            let session = Session::new(id, &settings, &welcome, hello.is_some(), now);
            welcomed = Some((seat, welcome.greeting.slots, session));
            Reply::Welcome(welcome)
        });
        let slice = welcomed.as_ref().map(|(seat, ..)| seat.slice).or(free);
        // The slice of a client that is new. That of any other fares as its first connection does.
        match (admission, slice.filter(|_| slice == free)) {
            (Ok(Admission::Connected(staging)), new) => {
                let (seat, slots, session) = welcomed.expect("it was welcomed");
                if new.is_some() {
                    storage.admit(
                        seat.slice,
                        usize::from(slots) * usize::from(seat.queue_pairs),
                    );
                    self.move_in(seat, session.wire());
                }
                storage.attach(id, staging);
                self.join(id, seat.slice, session);
            }
            (Ok(Admission::Gone), _) => {}
            // A server for one client fails. Any other may have room later.
            (Ok(Admission::Obstructed(cause)), _)
                if settings.connections > 1 || settings.keep_serving =>
            {
                self.note_obstacle(cause)
            }
            (Ok(Admission::Obstructed(cause)) | Err(cause), None) => self.note_obstacle(cause),
            (Ok(Admission::Obstructed(cause)) | Err(cause), Some(slice)) => {
                self.give_out(slice);
                self.free.extend(settings.keep_serving.then_some(slice));
                self.note_failure(slice, cause);
            }
        }
    }

    /// Or the greeting that turns it away.
    fn seat(&self, hello: Option<Hello>) -> Result<Seat, Vec<u8>> {
        refusal(&self.settings, hello).map_or(Ok(()), Err)?;
        let strand = hello
            .and_then(|it| it.strand)
            .filter(|_| self.settings.features.is_some());
        let (queue_pairs, key) = (strand.map_or(1, |it| it.count), strand.map(|it| it.client));
        if let Some(&slice) = key.and_then(|key| self.gathering.get(&key)) {
            let queue_pairs = self.tenants[slice].queue_pairs;
            return Ok(Seat {
                slice,
                queue_pairs,
                key,
            });
        }
        let most = match strand {
            // The first has gone meanwhile.
            Some(strand) if strand.index > 0 => 0,
            _ => (self.settings.most_queue_pairs()).min(MAX_CONNECTIONS - self.further + 1),
        };
        if queue_pairs > most {
            log::warn!(
                "turned a client away: there is room for {most} of its {queue_pairs} queue pairs"
            );
            return Err(Greeting::encode_too_many_queue_pairs(most));
        }
        let Some(&slice) = self.free.first() else {
            let all = self.settings.connections;
            log::warn!("turned a client away: all {all} connections are given out");
            return Err(Greeting::encode_full(all));
        };
        Ok(Seat {
            slice,
            queue_pairs,
            key,
        })
    }

    /// The client keeps trying meanwhile, so each obstacle is told only once.
    fn note_obstacle(&mut self, cause: Error) {
        if self.last_obstacle.replace(cause.clone()).as_ref() != Some(&cause) {
            self.refused += 1;
            self.notices.push_back(Notice::Obstructed(cause));
        }
    }

    fn give_out(&mut self, slice: SliceId) {
        self.free.remove(&slice);
        self.admitted += 1;
    }

    fn move_in(
        &mut self,
        Seat {
            slice,
            queue_pairs,
            key,
        }: Seat,
        wire: Wire,
    ) {
        log::info!("client {slice} connected, with the {} wire", wire.name());
        self.wires.insert(wire);
        self.give_out(slice);
        self.gathering.extend(key.map(|key| (key, slice)));
        self.further += queue_pairs - 1;
        self.tenants[slice] = Tenant {
            queue_pairs,
            key,
            ..Tenant::default()
        };
    }

    /// `id` is the lowest that is free.
    fn join(&mut self, id: ConnectionId, slice: SliceId, session: Session) {
        if self.free_ids.pop().is_none() {
            self.sessions.push(None);
            self.free_ids.reserve(self.sessions.len());
            self.stages.push(Stage::Serving);
        }
        (self.sessions[id], self.stages[id]) = (Some(session), Stage::Serving);
        (self.serving, self.connected) = (self.serving + 1, self.connected + 1);
        self.last_obstacle = None;
        let tenant = &mut self.tenants[slice];
        tenant.connections.push(id);
        tenant.joined += 1;
        if let Some(key) = tenant.key.take_if(|_| tenant.joined == tenant.queue_pairs) {
            self.gathering.remove(&key);
        }
    }

    /// Follows whatever may have changed a session.
    pub fn follow(
        &mut self,
        id: ConnectionId,
        listener: &mut impl Listener,
        storage: &mut impl Storage,
    ) {
        let Some(session) = self.sessions[id].as_ref().filter(|it| !it.is_serving()) else {
            return;
        };
        let (slice, is_over) = (session.served.slice, session.is_over());
        let stage = match (session.has_tasks(), session.has_withdrawn()) {
            (true, _) => Stage::HasTasks,
            (false, false) => Stage::Settled,
            (false, true) => Stage::Withdrawn,
        };
        let before = std::mem::replace(&mut self.stages[id], stage);
        let (tenant, reaches) = (&mut self.tenants[slice], |it| before < it && it <= stage);
        self.serving -= usize::from(reaches(Stage::HasTasks));
        tenant.settled += u16::from(reaches(Stage::Settled));
        tenant.withdrawn += u16::from(reaches(Stage::Withdrawn));
        if let Some(key) = tenant.key.take() {
            self.gathering.remove(&key);
        }
        if tenant.withdrawn == tenant.joined
            || self.settings.keep_serving && tenant.settled == tenant.joined
        {
            self.free.insert(slice);
        }
        if is_over && stage >= Stage::Settled {
            self.close(id, listener, storage);
        }
    }

    fn close(
        &mut self,
        id: ConnectionId,
        listener: &mut impl Listener,
        storage: &mut impl Storage,
    ) {
        let session = self.sessions[id].take().expect("it is open");
        listener.disconnect(id);
        storage.attach(id, None);
        self.free_ids.push(Reverse(id));
        self.connected -= 1;
        session.add_to(&mut self.counters);
        add_served(&mut self.served, &session);
        let slice = session.served.slice;
        let (tenant, own) = (&mut self.tenants[slice], session.into_departure());
        tenant.connections.retain(|&other| other != id);
        let departure = match tenant.departure.take() {
            Some(others) => others.and(own),
            None => own,
        };
        if !tenant.connections.is_empty() {
            return tenant.departure = Some(departure);
        }
        self.further -= tenant.queue_pairs - 1;
        match departure {
            Departure::Left => log::info!("client {slice} left"),
            Departure::Failed(cause) => self.note_failure(slice, cause),
            Departure::Withdrew(reason) => {
                self.withdrawn += 1;
                self.notices.push_back(Notice::Withdrew { slice, reason });
            }
        }
    }

    fn note_failure(&mut self, slice: SliceId, cause: Error) {
        self.failed += 1;
        self.notices
            .push_back(Notice::Failed(match self.settings.connections {
                1 => cause,
                _ => cause.within(format_args!("slice {slice}")),
            }));
    }

    pub fn clients(&self) -> u64 {
        self.admitted - self.withdrawn
    }

    pub fn is_full(&self) -> bool {
        self.free.is_empty()
    }

    pub fn served(&self) -> Vec<Connection> {
        let mut served = self.served.clone();
        (self.sessions.iter().flatten()).for_each(|it| add_served(&mut served, it));
        served.into_iter().flatten().collect()
    }

    pub fn add_to(&self, counters: &mut Counters) {
        counters.clients = Some(self.admitted);
        counters.failed_clients = Some(self.failed + self.withdrawn);
        counters.refused_clients = Some(self.refused);
        counters.work_requests += self.counters.work_requests;
        counters.finished_work_requests += self.counters.finished_work_requests;
        counters.send_completions += self.counters.send_completions;
        (self.sessions.iter().flatten()).for_each(|it| it.add_to(counters));
    }
}

fn add_served(by_slice: &mut [Option<Connection>], session: &Session) {
    let Connection {
        slice,
        requests,
        bytes,
    } = session.served;
    let sum = by_slice[slice].get_or_insert(Connection {
        slice,
        ..Connection::default()
    });
    sum.requests += requests;
    sum.bytes += bytes;
}

/// For a client that no slice could be given to.
fn refusal(settings: &Settings, hello: Option<Hello>) -> Option<Vec<u8>> {
    if let Some(mismatch) = Mismatch::between(settings.token, hello.and_then(|hello| hello.proof)) {
        log::warn!("turned a client away: {}", mismatch.cause());
        return Some(Greeting::encode_mismatch(mismatch));
    }
    let offered = hello.map_or(Features::empty(), |hello| hello.features);
    let conflict = offered.caller().check(settings.backing).err()?;
    log::warn!("turned a client away: {}", conflict.refusal());
    Some(Greeting::encode_conflict(conflict))
}
