//! Every write to every server, each at its own pace. An I/O is done once a quorum has it.

use std::{cell::OnceCell, collections::VecDeque, time::Duration};

use super::{
    journal::{Journal, Lag, Position},
    ledger::IoId,
    state::{Action, Client},
};
use crate::{
    error::{Error, Result, failure},
    polling::{Clock, Wait},
    times::Times,
    transport::{
        Transport,
        poll_set::{PollSet, Waitable},
    },
};

/// A server that is behind may have this many more I/Os in flight than the job, to catch up.
const CATCH_UP_DEPTH: u32 = 64;
/// The bit of the server that takes the reads.
const FIRST: u16 = 1;

#[derive(Clone, Copy, Debug)]
pub struct Replication {
    pub servers: usize,
    pub quorum: usize,
    pub lag: Lag,
    /// The job's.
    pub depth: u32,
    pub largest_block: u64,
}

impl Replication {
    fn has_laggards(&self) -> bool {
        self.quorum < self.servers
    }

    /// The depth of each server's client.
    pub fn server_depth(&self) -> u32 {
        self.depth
            + if self.has_laggards() {
                CATCH_UP_DEPTH
            } else {
                0
            }
    }

    /// The size of the ring in which writes are kept, if a server may need one after it is done.
    /// It holds the lag, the I/Os in flight, and the gap at its end that a write does not fit in.
    pub fn ring_size(&self) -> Option<u64> {
        let in_flight = (u64::from(self.depth) + 1) * self.largest_block;
        self.has_laggards().then(|| self.lag.bytes + in_flight)
    }
}

pub struct Member<T> {
    pub client: Client<T>,
    pub name: String,
    pub failure: Option<Error>,
    /// From the commit of a write until the client has seen this server finish it.
    pub answer_times: Times,
    /// In bytes of completed writes.
    pub greatest_lag: u64,
    /// How many writes this server's answer has completed the quorum of.
    pub last_of_quorum: u64,
    /// The number of the next entry to give it, and how many it has.
    next: u64,
    holds: u32,
    finished_bytes: u64,
}

/// One server's I/Os go straight to its client. After an error the set is of no further use, except
/// that I/Os already done stay done.
pub struct ReplicaSet<T> {
    members: Vec<Member<T>>,
    replication: Replication,
    /// A bit for each member that has not failed.
    live: u16,
    journal: Journal,
    /// Where the next write is kept in the ring.
    ring_head: u64,
    /// I/Os that a quorum has, and that wait for a server which is too far behind.
    ahead: VecDeque<(IoId, Position)>,
    done: VecDeque<IoId>,
    done_bytes: u64,
    /// The member that is polled first, in turn, so that none is favoured in a quorum.
    turn: usize,
    is_closing: bool,
    /// The failures that the job has outlived, until it has asked.
    losses: VecDeque<Error>,
}

impl<T: Transport> ReplicaSet<T> {
    /// Each client has [`Replication::server_depth`], and its server's name for messages.
    pub fn new(clients: Vec<(String, Client<T>)>, replication: Replication) -> Self {
        let (lag, depth) = match replication.servers {
            1 => (Lag { ios: 0, bytes: 0 }, 0),
            _ if replication.has_laggards() => (replication.lag, replication.depth),
            _ => (Lag::OF_NO_SERVER, replication.depth),
        };
        let member = |(name, client)| Member {
            client,
            name,
            failure: None,
            answer_times: Times::default(),
            greatest_lag: 0,
            last_of_quorum: 0,
            next: 0,
            holds: 0,
            finished_bytes: 0,
        };
        Self {
            live: u16::MAX >> (u16::BITS as usize - clients.len()),
            members: clients.into_iter().map(member).collect(),
            replication,
            journal: Journal::new(lag, depth),
            ring_head: 0,
            ahead: VecDeque::with_capacity(depth as usize),
            done: VecDeque::with_capacity(depth as usize),
            done_bytes: 0,
            turn: 0,
            is_closing: false,
            losses: VecDeque::new(),
        }
    }

    /// As [`Client::queue`]. With a [`Replication::ring_size`], the servers take writes from the
    /// ring, and `keep` must copy so many bytes from a buffer to a place there.
    #[inline(always)]
    pub fn queue(
        &mut self,
        io: IoId,
        action: Action,
        keep: impl FnOnce(usize, usize, u64),
    ) -> Result<()> {
        match &mut self.members[..] {
            [only] => only.client.queue(io, action),
            _ => self.queue_for_all(io, action, keep),
        }
    }

    fn queue_for_all(
        &mut self,
        io: IoId,
        mut action: Action,
        keep: impl FnOnce(usize, usize, u64),
    ) -> Result<()> {
        self.members[0].client.check(action)?;
        let (mut servers, mut needed) = (self.live, self.replication.quorum);
        match (&mut action, self.replication.ring_size()) {
            (Action::Read { .. }, _) if self.live & FIRST == 0 => return Err(self.cannot_read()),
            (Action::Read { .. }, _) => (servers, needed) = (FIRST, 1),
            (Action::Write { buffer, range }, Some(size)) => {
                assert!(range.length <= self.replication.largest_block);
                if self.ring_head + range.length > size {
                    self.ring_head = 0;
                }
                keep(*buffer, self.ring_head as usize, range.length);
                *buffer = self.ring_head as usize;
                self.ring_head += range.length;
            }
            _ => {}
        }
        self.journal.push(io, action, servers, needed as u8);
        Ok(())
    }

    /// As [`Client::commit`].
    #[inline(always)]
    pub fn commit(&mut self, now: Duration) -> Result<Wait> {
        if let [only] = &mut self.members[..] {
            return only.client.commit(now);
        }
        self.journal.commit(now);
        self.turn = (self.turn + 1) % self.members.len();
        let wait = self.visit(&|| now, |client| client.commit(now))?;
        Ok(wait.min(Wait::Nothing))
    }

    /// As [`Client::step`].
    #[inline]
    pub fn step(&mut self, clock: &impl Clock) -> Result<Wait> {
        if let [only] = &mut self.members[..] {
            return only.client.step(clock);
        }
        let shared = ReadOnce(clock, OnceCell::new());
        self.visit(&|| clock.now(), |client| {
            client.admit();
            client.step(&shared)
        })
    }

    /// Gives each live member what it has room for, lets it `act`, and takes what it has finished.
    fn visit(
        &mut self,
        now: &impl Fn() -> Duration,
        act: impl Fn(&mut Client<T>) -> Result<Wait>,
    ) -> Result<Wait> {
        let (count, mut least) = (self.members.len(), None);
        for index in (self.turn..count).chain(0..self.turn) {
            if self.members[index].is_active() {
                let outcome = self.feed(index);
                let outcome = outcome.and_then(|()| act(&mut self.members[index].client));
                self.collect(index, now);
                let wait =
                    outcome.or_else(|cause| self.lose(index, cause).map(|()| Wait::Nothing))?;
                least = Some(wait.min(least.unwrap_or(wait)));
            }
        }
        Ok(least.unwrap_or(Wait::Nothing))
    }

    fn feed(&mut self, index: usize) -> Result<()> {
        let member = &mut self.members[index];
        for (number, entry) in self.journal.committed_from(member.next) {
            if entry.pending >> index & 1 == 1 {
                if member.holds == self.replication.server_depth() {
                    break;
                }
                member.client.queue(number as IoId, entry.action)?;
                member.holds += 1;
            }
            member.next = number + 1;
        }
        if self.is_closing && self.journal.committed_from(member.next).next().is_none() {
            member.client.close();
        }
        Ok(())
    }

    fn collect(&mut self, index: usize, now: &impl Fn() -> Duration) {
        let member = &mut self.members[index];
        if member.client.done() == 0 {
            return;
        }
        let now = now();
        while let Some(number) = member.client.take_done() {
            let (position, entry) = self.journal.find(number);
            let (written, is_last) = (entry.written(), entry.missing == 1);
            entry.pending &= !(1 << index);
            entry.missing = entry.missing.saturating_sub(1);
            member.holds -= 1;
            member.finished_bytes += written;
            if written > 0 {
                (member.answer_times).add(now.saturating_sub(entry.committed_at()));
                member.last_of_quorum += u64::from(is_last);
            }
            if is_last {
                self.ahead.push_back((entry.io, position));
            }
        }
        self.release();
    }

    /// Completes the I/Os that no server is too far behind.
    fn release(&mut self) {
        self.journal.trim();
        let done = self.done.len();
        while let Some(&(io, position)) = self.ahead.front() {
            if !self.journal.is_within_lag(position) {
                break;
            }
            self.ahead.pop_front();
            self.done.push_back(io);
            self.done_bytes = self.done_bytes.max(position.end);
        }
        if self.done.len() > done {
            for member in self.members.iter_mut().filter(|it| it.failure.is_none()) {
                let lag = self.done_bytes.saturating_sub(member.finished_bytes);
                member.greatest_lag = member.greatest_lag.max(lag);
            }
        }
    }

    /// Goes on without that member, if the job can.
    #[cold]
    fn lose(&mut self, index: usize, cause: Error) -> Result<()> {
        let Replication {
            servers, quorum, ..
        } = self.replication;
        let member = &mut self.members[index];
        member.client.abandon();
        member.failure = Some(cause.clone());
        let cause = cause.within(&member.name);
        self.live &= !(1 << index);
        let left = self.live.count_ones() as usize;
        if left < quorum {
            return Err(cause.advise(format_args!(
                "that leaves {left} of {servers} servers, fewer than quorum={quorum}"
            )));
        }
        self.losses.push_back(cause);
        if !self.journal.give_up_on(1 << index) {
            return Err(self.cannot_read());
        }
        self.release();
        Ok(())
    }

    /// For a job that waits no longer: makes `cause` the failure of each server that it waited for,
    /// and names those.
    pub fn blame_the_silent(&mut self, cause: Error) -> Error {
        if self.members.len() == 1 {
            return cause;
        }
        // Once all are drained, only goodbyes are left to wait for.
        let is_drained = self.is_drained();
        let is_silent =
            |it: &&mut Member<T>| it.is_active() && it.client.is_drained() == is_drained;
        let mut names = Vec::new();
        for member in self.members.iter_mut().filter(is_silent) {
            member.failure = Some(cause.clone());
            names.push(&*member.name);
        }
        match names.is_empty() {
            true => cause,
            false => cause.within(names.join(" and ")),
        }
    }

    fn cannot_read(&self) -> Error {
        let name = &self.members[0].name;
        failure!(
            ENOTCONN,
            "reads go to {name} alone, which has failed; see above"
        )
    }

    /// Why a server was lost that the job can do without, once for each.
    pub fn take_loss(&mut self) -> Option<Error> {
        self.losses.pop_front()
    }

    /// How many I/Os [`Self::take_done`] has to give.
    #[inline]
    pub fn done(&self) -> usize {
        match &self.members[..] {
            [only] => only.client.done(),
            _ => self.done.len(),
        }
    }

    #[inline]
    pub fn take_done(&mut self) -> Option<IoId> {
        match &mut self.members[..] {
            [only] => only.client.take_done(),
            _ => self.done.pop_front(),
        }
    }

    pub fn members(&self) -> &[Member<T>] {
        &self.members
    }

    pub fn clients(&mut self) -> impl Iterator<Item = &mut Client<T>> {
        let live = self.members.iter_mut().filter(|it| it.failure.is_none());
        live.map(|member| &mut member.client)
    }

    /// Whether every live server has all that was committed, as persistent as it is meant to be.
    pub fn is_drained(&self) -> bool {
        let mut live = self.members.iter().filter(|it| it.failure.is_none());
        self.journal.committed_from(0).next().is_none() && live.all(|it| it.client.is_drained())
    }

    /// Starts to give every server all that is queued, committed or not. Step until closed.
    pub fn close(&mut self, now: Duration) {
        self.journal.commit(now);
        self.is_closing = true;
        if let [only] = &mut self.members[..] {
            only.client.close();
        }
    }

    pub fn is_closed(&self) -> bool {
        !self.members.iter().any(Member::is_active)
    }
}

/// One reading serves the deadlines of every member in a step.
struct ReadOnce<'a, C>(&'a C, OnceCell<Duration>);

impl<C: Clock> Clock for ReadOnce<'_, C> {
    fn now(&self) -> Duration {
        *self.1.get_or_init(|| self.0.now())
    }
}

impl<T> Member<T> {
    fn is_active(&self) -> bool {
        self.failure.is_none() && !self.client.is_closed()
    }
}

impl<T: Transport> Waitable for ReplicaSet<T> {
    fn arm(&mut self, set: &mut PollSet, sleep: Duration) -> bool {
        let active = self.members.iter_mut().filter(|it| it.is_active());
        let mut may_sleep = true;
        // Every member is armed, since each then takes its events from the set.
        active.for_each(|it| may_sleep &= it.client.arm(set, sleep));
        may_sleep
    }

    fn take_events(&mut self, set: &PollSet, sleep: Duration) -> Result<()> {
        if let [only] = &mut self.members[..] {
            return only.client.take_events(set, sleep);
        }
        for index in 0..self.members.len() {
            if self.members[index].is_active() {
                let outcome = self.members[index].client.take_events(set, sleep);
                outcome.or_else(|cause| self.lose(index, cause))?;
            }
        }
        Ok(())
    }

    fn relax(&self) {
        self.members[0].client.relax();
    }
}
