//! The staged path, which is `method=copy` and any method on a disk. Each I/O goes through staging
//! memory, and the server answers each when it is done, in any order.

mod room;

use std::{collections::VecDeque, time::Duration};

use record::{Counters, TailUpdate};
use slab::Slab;

use self::room::Room;
use super::{
    Action, Done, Farewell, IoId, IoQueue, Persist, ServerSummary, Settings, Summary, Trip,
    connection::{Awaited, Connection, Heard, unasked},
    trip::{Finish, Lap, Moment},
    write,
};
use crate::{
    error::Result,
    polling::{Clock, Wait},
    protocol::{Direction, Greeting, Range, Staging, Transfer, TransferList, tail_of},
    times::Nanos,
    transport::{
        Transport, Work,
        poll_set::{PollSet, Waitable},
    },
};

/// An I/O that the staging memory cannot hold goes in pieces of which it holds so many, so that the
/// link and the medium work side by side.
const PIECES_IN_STAGING: u64 = 4;
/// A request does not wait for more of its batch once it has so many bytes to write.
const ENOUGH_FOR_A_REQUEST: u64 = 64 << 10;

/// What it means that all the transfers of something are answered.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    None,
    /// One more write is persistent.
    Persists,
    /// So many writes are.
    Syncs(u64),
    /// The log's tail is 0.
    Resets,
}

/// An I/O, or work of the client's own, that has begun.
struct Begun {
    io: Option<IoId>,
    effect: Effect,
    /// Its transfers that are out, and one more while others are to follow.
    open: u32,
    trip: Trip,
}

impl Begun {
    fn new(io: Option<IoId>, effect: Effect) -> Self {
        let (open, trip) = (1, Trip::default());
        Self {
            io,
            effect,
            open,
            trip,
        }
    }
}

/// A transfer that is out.
struct Out {
    begun: usize,
    room: Option<Range>,
    /// Of its request.
    lap: Lap,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reset {
    Due,
    Out,
    Done,
}

pub struct StagedClient<T> {
    connection: Connection<T>,
    settings: Settings,
    staging: Staging,
    staging_size: u64,
    /// How many bytes the job's I/Os may use.
    capacity: u64,
    room: Room,
    credits: usize,
    /// What is not posted yet of each I/O. The first `committed` of them lack only room.
    queued: VecDeque<(IoId, Action)>,
    committed: usize,
    begun: Slab<Begun>,
    /// The first of `queued`, if it is going in pieces.
    in_pieces: Option<usize>,
    /// By tag.
    out: Slab<Out>,
    /// If the job is timed: the tags of `request`, behind those whose requests are not known to
    /// have arrived, with their tickets.
    on_the_way: VecDeque<(Option<u64>, usize)>,
    request: TransferList,
    request_bytes: u64,
    has_named_sinks: bool,
    reset: Reset,
    /// The writes that are meant to become persistent; how many a sync has named; how many are.
    writes: u64,
    synced: u64,
    persisted: u64,
    unsynced_bytes: u64,
    answered: u64,
    done: VecDeque<Done>,
    counters: Counters,
}

impl<T: Transport + Waitable> StagedClient<T> {
    pub fn new(transport: T, settings: Settings, server: Greeting, staging: Staging) -> Self {
        let depth = settings.depth as usize;
        let credits = settings.most_requests().min(server.slots.into()) as usize;
        Self {
            connection: Connection::new(transport, &settings, &server),
            settings,
            staging,
            staging_size: server.region.length,
            capacity: staging.slice_size,
            room: Room::new(server.region.length, credits),
            credits,
            queued: VecDeque::with_capacity(depth),
            committed: 0,
            begun: Slab::with_capacity(credits + 1),
            in_pieces: None,
            out: Slab::with_capacity(credits),
            on_the_way: VecDeque::with_capacity(2 * credits),
            request: TransferList::default(),
            request_bytes: 0,
            has_named_sinks: false,
            reset: Reset::Done,
            writes: 0,
            synced: 0,
            persisted: 0,
            unsynced_bytes: 0,
            answered: 0,
            done: VecDeque::with_capacity(depth),
            counters: Counters::default(),
        }
    }

    fn post_batch(&mut self, now: Duration) -> Result<Wait> {
        self.committed = self.queued.len();
        self.post()?;
        let wait = self.connection.wait_after_commit(now);
        // An I/O may be held back for room that has come free meanwhile.
        if self.committed > 0 || wait == Wait::CheckEvents {
            self.collect()?;
            self.post()?;
            self.connection.check_deadlines(self.awaited(), now)?;
        }
        Ok(wait)
    }

    /// Posts what is due, as far as credits, staging memory and the send queue allow.
    fn post(&mut self) -> Result<()> {
        while self.has_room_for_next() && self.post_next()? {
            if self.request.is_full() || self.request_bytes >= ENOUGH_FOR_A_REQUEST {
                self.send_request()?;
            }
        }
        self.send_request()?;
        match !self.connection.is_running() && self.is_drained() {
            true => self.connection.take_leave(),
            false => Ok(()),
        }
    }

    /// For a write, and for the request that is being gathered. A sync of nothing needs none.
    fn has_room_for_next(&self) -> bool {
        let is_sync = matches!(self.queued.front(), Some((_, Action::Sync)));
        self.out.len() < self.credits && self.connection.has_room_for(2)
            || is_sync && self.persisted == self.writes && self.reset == Reset::Done
    }

    /// Adds at most one transfer to the request. False if nothing is due, or it has to wait.
    fn post_next(&mut self) -> Result<bool> {
        let next = self.queued.front().copied().filter(|_| self.committed > 0);
        match (self.reset, next) {
            (Reset::Due, _) => {
                self.reset = Reset::Out;
                let (is_durable, is_last) = (true, true);
                self.ask(
                    None,
                    Effect::Resets,
                    Direction::Write {
                        is_durable,
                        is_last,
                    },
                );
            }
            // Until then, an earlier job's tail would cover this job's records.
            (Reset::Out, _) => return Ok(false),
            (_, Some((io, Action::Sync))) => {
                self.sync(Some(io));
                self.take_first();
            }
            (_, Some((io, Action::Write { buffer, range }))) => {
                return self.post_piece(io, buffer, range, true);
            }
            (_, Some((io, Action::Read { buffer, range }))) => {
                return self.post_piece(io, buffer, range, false);
            }
            (_, None) if !self.connection.is_running() && self.synced < self.writes => {
                self.sync(None)
            }
            (_, None) => return Ok(false),
        }
        Ok(true)
    }

    fn sync(&mut self, io: Option<IoId>) {
        if self.persisted == self.writes {
            return self.done.extend(io.map(Done::from));
        }
        self.synced = self.writes;
        self.counters.bytes += std::mem::take(&mut self.unsynced_bytes);
        let effect = match self.settings.persist {
            Persist::Fsync => Effect::Syncs(self.writes),
            Persist::Write | Persist::Never => Effect::None,
        };
        self.ask(io, effect, Direction::Sync);
    }

    /// Asks for something that moves no bytes.
    fn ask(&mut self, io: Option<IoId>, effect: Effect, direction: Direction) {
        let begun = self.begun.insert(Begun::new(io, effect));
        self.add(begun, direction, Range::default(), None);
    }

    fn add(&mut self, begun: usize, direction: Direction, range: Range, room: Option<Range>) {
        let lap = Lap::default();
        let tag = self.out.insert(Out { begun, room, lap });
        if self.connection.stopwatch().is_some() {
            self.on_the_way.push_back((None, tag));
        }
        self.request.add(Transfer {
            tag: tag as u16,
            direction,
            range,
            room: room.map_or(0, |room| room.offset as u32),
        });
    }

    /// The part of `rest` that goes next. A cut falls between two units of the medium.
    fn piece_of(&self, rest: Range) -> Range {
        if self.in_pieces.is_none() && self.staging.room_for(rest) <= self.staging_size {
            return rest;
        }
        let unit = u64::from(self.staging.unit);
        let room = (self.staging_size / PIECES_IN_STAGING / unit).max(1) * unit;
        Range::new(rest.offset, rest.length.min(room - self.staging.lead(rest)))
    }

    /// False if it has to wait for staging memory.
    fn post_piece(&mut self, io: IoId, buffer: usize, rest: Range, writes: bool) -> Result<bool> {
        let piece = self.piece_of(rest);
        let Some(room) = self.room.take(self.staging.room_for(piece)) else {
            return Ok(false);
        };
        let (is_last, persist) = (piece == rest, self.settings.persist);
        let is_lone = is_last && self.committed == 1 && self.out.is_empty();
        let is_durable = writes && persist == Persist::Write;
        let begun = self.in_pieces.take().unwrap_or_else(|| {
            self.writes += u64::from(writes && persist != Persist::Never);
            self.synced += u64::from(is_durable);
            let effect = if is_durable {
                Effect::Persists
            } else {
                Effect::None
            };
            self.begun.insert(Begun::new(Some(io), effect))
        });
        if is_last {
            self.take_first();
        } else {
            self.begun[begun].open += 1;
            self.in_pieces = Some(begun);
            if let Action::Write { buffer, range } | Action::Read { buffer, range } =
                &mut self.queued[0].1
            {
                *buffer += piece.length as usize;
                *range = Range::new(piece.end(), rest.length - piece.length);
            }
        }
        self.counters.ranges += 1;
        let direction = if writes {
            let place = Range::new(room.offset + self.staging.lead(piece), piece.length);
            self.connection.post(write(buffer, place, None))?;
            self.connection.add_data(&mut self.begun[begun].trip);
            if is_lone {
                self.connection.submit()?;
            }
            self.request_bytes += piece.length;
            match is_durable {
                true => self.counters.bytes += piece.length,
                false => self.unsynced_bytes += piece.length,
            }
            Direction::Write {
                is_durable,
                is_last,
            }
        } else {
            // The bytes come back ahead of the answer, and nothing tells when they set out.
            self.begun[begun].trip.hides_link = true;
            if !std::mem::replace(&mut self.has_named_sinks, true) {
                self.request.add_sinks(self.connection.transport().sinks());
            }
            Direction::Read {
                sink: buffer as u64,
            }
        };
        self.add(begun, direction, piece, Some(room));
        Ok(true)
    }

    fn take_first(&mut self) {
        self.queued.pop_front();
        self.committed -= 1;
    }

    fn send_request(&mut self) -> Result<()> {
        if !self.request.is_empty() {
            self.connection.post(Work::Send(self.request.bytes()))?;
            self.request.clear();
            self.request_bytes = 0;
            self.counters.requests += 1;
            self.start_laps();
        }
        Ok(())
    }

    fn start_laps(&mut self) {
        let Some(stopwatch) = self.connection.stopwatch() else {
            return;
        };
        let lap = stopwatch.lap();
        for (ticket, tag) in self
            .on_the_way
            .iter_mut()
            .rev()
            .take_while(|it| it.0.is_none())
        {
            (*ticket, self.out[*tag].lap) = (Some(lap.ticket), lap);
        }
        if !stopwatch.needs_completions() {
            self.on_the_way.clear();
        }
    }

    fn collect(&mut self) -> Result<usize> {
        self.connection.collect(|heard, now| {
            let tags = match heard {
                Heard::Completion(ticket) => {
                    now.inspect(|&now| arrive(&mut self.on_the_way, &mut self.out, ticket, now));
                    return Ok(());
                }
                Heard::Answer { .. } => return Err(unasked()),
                Heard::Transferred(tags) => tags,
            };
            for (tag, medium) in tags.iter() {
                let Out { begun, room, lap } =
                    self.out.try_remove(tag.into()).ok_or_else(unasked)?;
                room.into_iter().for_each(|room| self.room.give_back(room));
                self.answered += 1;
                if let Some(at) = now {
                    (self.begun[begun].trip).add(lap, Finish { at, medium }, Nanos::MAX);
                }
                self.begun[begun].open -= 1;
                if self.begun[begun].open == 0 {
                    let Begun {
                        io, effect, trip, ..
                    } = self.begun.remove(begun);
                    self.done.extend(io.map(|io| Done { io, trip }));
                    match effect {
                        Effect::None => {}
                        Effect::Persists => self.persisted += 1,
                        Effect::Syncs(writes) => self.persisted = self.persisted.max(writes),
                        Effect::Resets => self.reset = Reset::Done,
                    }
                }
            }
            Ok(())
        })
    }

    fn awaited(&self) -> Awaited {
        Awaited {
            answered: self.answered,
            is_owed: !self.out.is_empty(),
        }
    }
}

/// An answer may be seen ahead of its request's completion, and its tag be in use again.
fn arrive(
    on_the_way: &mut VecDeque<(Option<u64>, usize)>,
    out: &mut Slab<Out>,
    ticket: u64,
    now: Moment,
) {
    while let Some(&(Some(own), tag)) = on_the_way.front().filter(|it| it.0 <= Some(ticket)) {
        on_the_way.pop_front();
        if let Some(out) = out.get_mut(tag).filter(|it| it.lap.ticket == own) {
            out.lap.arrive(now);
        }
    }
}

impl<T: Transport + Waitable> IoQueue for StagedClient<T> {
    fn begin_log(&mut self) {
        assert!(self.settings.is_log && self.writes == 0);
        self.capacity = tail_of(self.capacity).map_or(0, |tail| tail.offset);
        self.reset = Reset::Due;
    }

    fn check(&self, action: Action) -> Result<()> {
        self.settings.check_action(action, self.capacity)
    }

    fn queue(&mut self, io: IoId, action: Action) -> Result<()> {
        self.check(action)?;
        self.queued.push_back((io, action));
        Ok(())
    }

    fn commit(&mut self, now: Duration) -> Result<Wait> {
        let posted = self.post_batch(now);
        let wait = self.connection.submit_after(posted)?;
        if self.connection.polls_after_commit() {
            self.collect()?;
        }
        Ok(wait)
    }

    fn step(&mut self, clock: &dyn Clock) -> Result<Wait> {
        let done = self.done();
        let found = self.collect()? > 0;
        let posted = self.post();
        self.connection.submit_after(posted)?;
        let found_work = found || self.done() > done;
        (self.connection).wait_after_step(found_work, self.awaited(), clock)
    }

    fn done(&self) -> usize {
        self.done.len()
    }

    fn take_done(&mut self) -> Option<Done> {
        self.done.pop_front()
    }

    fn is_drained(&self) -> bool {
        let is_idle = self.queued.is_empty() && self.begun.is_empty() && self.reset == Reset::Done;
        is_idle && self.persisted == self.writes
    }

    fn close(&mut self, farewell: Farewell, _: Duration) {
        self.committed = self.queued.len();
        self.connection.close(farewell);
    }

    fn is_closed(&self) -> bool {
        self.connection.is_closed()
    }

    fn abandon(&mut self) {
        self.connection.disconnect();
    }

    fn summary(&self) -> Summary {
        let begun = self.begun.iter().filter_map(|(_, begun)| begun.io);
        let queued = self.queued.iter().skip(self.in_pieces.iter().len());
        let mut server = ServerSummary {
            counters: self.counters,
            tail_update: self.settings.is_log.then_some(TailUpdate::ByServer),
            unfinished: begun.chain(queued.map(|&(io, _)| io)).collect(),
            unpersisted_writes: self.writes - self.persisted + u64::from(self.reset != Reset::Done),
            ..ServerSummary::default()
        };
        self.connection.add_to(&mut server.counters);
        Summary {
            servers: vec![server],
            arrivals: None,
        }
    }
}

impl<T: Waitable> Waitable for StagedClient<T> {
    fn arm(&mut self, set: &mut PollSet, sleep: Duration) -> bool {
        self.connection.arm(set, sleep)
    }

    fn take_events(&mut self, set: &PollSet, sleep: Duration) -> Result<()> {
        self.connection.take_events(set, sleep)
    }

    /// If the disk is this host's, the kernel's workers for it may need the CPU that this end spins on.
    fn relax(&self) {
        match self.staging.disk {
            Some(_) => std::thread::yield_now(),
            None => self.connection.relax(),
        }
    }
}
