//! One job's I/Os over several queue pairs to one server. Each has an ordinary client, so a flush
//! travels where its data did.

mod overlaps;

use std::{collections::VecDeque, time::Duration};

use self::overlaps::{Flight, Flights};
use super::{Action, Done, Farewell, IoId, IoQueue, Persist, ServerSummary, Summary};
use crate::{
    error::Result,
    polling::{Clock, Wait},
    transport::{
        Ready,
        poll_set::{PollSet, Waitable},
    },
};

/// What a member calls its part of a sync. Its other I/Os have their keys among the flights.
const SYNC: IoId = IoId::MAX;

struct Member<'a> {
    client: Box<dyn IoQueue + 'a>,
    holds: u32,
}

pub struct Striped<'a> {
    members: Vec<Member<'a>>,
    persist: Persist,
    /// A member, once for each further read or write that it has room for. They take turns.
    with_room: VecDeque<usize>,
    /// The members that are polled: those that have I/Os, and the first, to hear of the server's end.
    busy: Ready,
    /// Those that have something to commit, and those that have had a write since their last sync.
    fed: Ready,
    unsynced: Ready,
    /// The first `committed` of them wait for room, or for an earlier I/O of the same bytes.
    queued: VecDeque<(IoId, Action)>,
    committed: usize,
    flights: Flights,
    /// The syncs that are done when so many members have finished theirs, and those that come next.
    syncs: Vec<IoId>,
    syncing: usize,
    next_syncs: Vec<IoId>,
    done: VecDeque<Done>,
    /// Until the members have been told.
    farewell: Option<Farewell>,
    is_closing: bool,
}

impl<'a> Striped<'a> {
    /// The depth of each of that many clients: its share, and a sync.
    pub fn member_depth(depth: u32, queue_pairs: u16) -> u32 {
        match queue_pairs {
            1 => depth,
            _ => depth.div_ceil(queue_pairs.into()) + 1,
        }
    }

    /// Each client has [`Self::member_depth`].
    pub fn new(
        clients: Vec<Box<dyn IoQueue + 'a>>,
        persist: Persist,
        depth: u32,
        largest_block: u64,
    ) -> Self {
        let (count, depth) = (clients.len(), depth as usize);
        let mut busy = Ready::new(count);
        busy.add(0);
        Self {
            members: Vec::from_iter(
                clients
                    .into_iter()
                    .map(|client| Member { client, holds: 0 }),
            ),
            persist,
            with_room: (0..count)
                .cycle()
                .take(depth.next_multiple_of(count))
                .collect(),
            busy,
            fed: Ready::new(count),
            unsynced: Ready::new(count),
            queued: VecDeque::with_capacity(depth),
            committed: 0,
            flights: Flights::new(depth, largest_block),
            syncs: Vec::with_capacity(depth),
            syncing: 0,
            next_syncs: Vec::with_capacity(depth),
            done: VecDeque::with_capacity(depth),
            farewell: None,
            is_closing: false,
        }
    }

    fn give(&mut self, index: usize, io: IoId, action: Action) -> Result<()> {
        self.members[index].client.queue(io, action)?;
        self.members[index].holds += 1;
        self.busy.add(index);
        self.fed.add(index);
        Ok(())
    }

    /// Hands out the committed I/Os in order, as far as they can go.
    fn feed(&mut self) -> Result<()> {
        while let Some(&(io, action)) = self.queued.front().filter(|_| self.committed > 0) {
            if let Action::Write { range, .. } | Action::Read { range, .. } = action {
                let writes = matches!(action, Action::Write { .. });
                let flight = Flight { io, range, writes };
                if self.flights.hold_back(flight) {
                    break;
                }
                let index = self
                    .with_room
                    .pop_front()
                    .expect("there is room for the whole depth");
                let key = self.flights.add(flight);
                self.give(index, key as IoId, action)?;
                if writes {
                    self.unsynced.add(index);
                }
            } else {
                self.next_syncs.push(io);
                self.start_syncs()?;
            }
            self.queued.pop_front();
            self.committed -= 1;
        }
        self.start_syncs()
    }

    /// One round of syncs is out at a time, and the next covers all that have come meanwhile.
    fn start_syncs(&mut self) -> Result<()> {
        if self.syncing > 0 || self.next_syncs.is_empty() {
            return Ok(());
        }
        self.syncs.append(&mut self.next_syncs);
        while let Some(index) = self.unsynced.pop() {
            self.give(index, SYNC, Action::Sync)?;
            self.syncing += 1;
        }
        self.end_syncs();
        Ok(())
    }

    fn end_syncs(&mut self) {
        if self.syncing == 0 {
            self.done.extend(self.syncs.drain(..).map(Done::from));
        }
    }

    /// Feeds the members, and has them issue that. `None` if there was nothing.
    fn issue(&mut self, clock: &dyn Clock) -> Result<Option<Wait>> {
        let mut least = None;
        // A sync may be done at once, and so let the next begin.
        while let Some(now) = self
            .feed()
            .map(|()| (!self.fed.ids().is_empty()).then(|| clock.now()))?
        {
            for place in 0..self.fed.ids().len() {
                let index = self.fed.ids()[place];
                let wait = self.members[index].client.commit(now);
                self.collect(index);
                least = Some(wait?.min(least.unwrap_or(Wait::Nothing)));
            }
            self.fed.retain(|_| false);
        }
        Ok(least)
    }

    fn collect(&mut self, index: usize) {
        while let Some(Done { io: key, trip }) = self.members[index].client.take_done() {
            self.members[index].holds -= 1;
            if key == SYNC {
                self.syncing -= 1;
                self.end_syncs();
            } else {
                let io = self.flights.remove(key as usize);
                self.done.push_back(Done { io, trip });
                self.with_room.push_back(index);
            }
        }
    }

    /// Once every member has all its I/Os.
    fn pass_farewell_on(&mut self, clock: &dyn Clock) {
        let has_handed_out = self.queued.is_empty() && self.next_syncs.is_empty();
        if let Some(farewell) = self.farewell.take_if(|_| has_handed_out) {
            let now = clock.now();
            for (index, member) in self.members.iter_mut().enumerate() {
                member.client.close(farewell, now);
                self.busy.add(index);
            }
        }
    }

    fn leave_out_the_idle(&mut self) {
        let (members, is_leaving) = (&self.members, self.has_told_farewell());
        self.busy.retain(|index| match is_leaving {
            true => !members[index].client.is_closed(),
            false => index == 0 || members[index].holds > 0,
        });
    }

    fn has_told_farewell(&self) -> bool {
        self.is_closing && self.farewell.is_none()
    }
}

impl IoQueue for Striped<'_> {
    fn begin_log(&mut self) {
        unreachable!("a log has one queue pair");
    }

    fn check(&self, action: Action) -> Result<()> {
        self.members[0].client.check(action)
    }

    fn queue(&mut self, io: IoId, action: Action) -> Result<()> {
        self.check(action)?;
        self.queued.push_back((io, action));
        Ok(())
    }

    fn commit(&mut self, now: Duration) -> Result<Wait> {
        self.committed = self.queued.len();
        // An I/O may be held back behind one that has finished meanwhile.
        let wait = self.issue(&now)?.unwrap_or(Wait::Nothing);
        match self.committed {
            0 => Ok(wait),
            _ => Ok(self.step(&now)?.min(wait)),
        }
    }

    fn step(&mut self, clock: &dyn Clock) -> Result<Wait> {
        let issued = self.issue(clock)?;
        self.pass_farewell_on(clock);
        self.leave_out_the_idle();
        let (mut least, done) = (issued, self.done.len());
        for place in 0..self.busy.ids().len() {
            let index = self.busy.ids()[place];
            let wait = self.members[index].client.step(clock);
            self.collect(index);
            least = least.into_iter().chain([wait?]).min();
        }
        self.leave_out_the_idle();
        let found = (self.done.len() > done).then_some(Wait::Nothing);
        let waits = [least, self.issue(clock)?, found];
        Ok(waits.into_iter().flatten().min().unwrap_or(Wait::Nothing))
    }

    fn done(&self) -> usize {
        self.done.len()
    }

    fn take_done(&mut self) -> Option<Done> {
        self.done.pop_front()
    }

    fn is_drained(&self) -> bool {
        let is_idle = self.queued.is_empty() && self.flights.ios().len() == 0 && self.syncing == 0;
        let mut unsynced = self
            .unsynced
            .ids()
            .iter()
            .map(|&index| &self.members[index]);
        is_idle && (self.persist != Persist::Fsync || unsynced.all(|it| it.client.is_drained()))
    }

    fn close(&mut self, farewell: Farewell, _: Duration) {
        self.committed = self.queued.len();
        if !std::mem::replace(&mut self.is_closing, true) {
            self.farewell = Some(farewell);
        }
    }

    fn is_closed(&self) -> bool {
        self.has_told_farewell() && self.busy.ids().is_empty()
    }

    fn abandon(&mut self) {
        self.members.iter_mut().for_each(|it| it.client.abandon());
    }

    fn summary(&self) -> Summary {
        let syncs = self.syncs.iter().chain(&self.next_syncs).copied();
        let queued = self.queued.iter().map(|&(io, _)| io);
        let mut all = ServerSummary {
            unfinished: self.flights.ios().chain(syncs).chain(queued).collect(),
            ..ServerSummary::default()
        };
        for member in &self.members {
            let own = member.client.summary().servers.remove(0);
            let (sum, own_counters) = (&mut all.counters, own.counters);
            all.unpersisted_writes += own.unpersisted_writes;
            sum.requests += own_counters.requests;
            sum.ranges += own_counters.ranges;
            sum.bytes += own_counters.bytes;
            sum.immediates += own_counters.immediates;
            sum.answers += own_counters.answers;
            sum.work_requests += own_counters.work_requests;
            sum.finished_work_requests += own_counters.finished_work_requests;
            sum.send_completions += own_counters.send_completions;
            // Each poll and each sleep of the job is one of the first member's.
            sum.empty_polls = sum.empty_polls.max(own_counters.empty_polls);
            sum.sleeps = sum.sleeps.max(own_counters.sleeps);
        }
        Summary {
            servers: vec![all],
            arrivals: None,
        }
    }
}

impl Waitable for Striped<'_> {
    fn arm(&mut self, set: &mut PollSet, sleep: Duration) -> bool {
        // Every one is armed, since each then takes its events from the set.
        let arm =
            |may_sleep, &index: &usize| may_sleep & self.members[index].client.arm(set, sleep);
        self.busy.ids().iter().fold(true, arm)
    }

    fn take_events(&mut self, set: &PollSet, sleep: Duration) -> Result<()> {
        let take = |&index: &usize| self.members[index].client.take_events(set, sleep);
        self.busy.ids().iter().try_for_each(take)
    }

    fn relax(&self) {
        self.members[0].client.relax();
    }
}
