//! Every write to every server, each at its own pace. An I/O is done once a quorum has it.

use std::{cell::OnceCell, collections::VecDeque, time::Duration};

use super::{
    Action, Done, Farewell, IoId, IoQueue, ServerSummary, Summary,
    journal::{Journal, Position, Replication},
};
use crate::{
    error::{Error, Result, failure},
    polling::{Clock, Wait},
    times::{Times, nanos},
    transport::poll_set::{PollSet, Waitable},
};

/// The bit of the server that takes the reads.
const FIRST: u16 = 1;

struct Member<'a> {
    client: Box<dyn IoQueue + 'a>,
    name: String,
    failure: Option<Error>,
    /// From the commit of a write until the client has seen this server finish it.
    answer_times: Times,
    /// The bytes of completed writes that it lacks: now, and at most.
    lag: u64,
    greatest_lag: u64,
    /// How many writes this server's answer has completed the quorum of.
    last_of_quorum: u64,
    /// The number of the next entry to give it, and how many it has.
    next: u64,
    holds: u32,
}

impl Member<'_> {
    fn is_active(&self) -> bool {
        self.failure.is_none() && !self.client.is_closed()
    }
}

pub struct ReplicaSet<'a> {
    members: Vec<Member<'a>>,
    /// A bit for each member that has not failed.
    live: u16,
    journal: Journal<'a>,
    /// I/Os that a quorum has, and that wait for a server which is too far behind, and since when.
    ahead: VecDeque<(Done, Position, Duration)>,
    /// When a member was last seen to finish something.
    now: Duration,
    done: VecDeque<Done>,

    /// The member that is polled first, in turn, so that none is favoured in a quorum.
    turn: usize,
    farewell: Option<Farewell>,
    /// The failures that the job has outlived, until it has asked.
    losses: VecDeque<Error>,
}

impl<'a> ReplicaSet<'a> {
    /// Each client has [`Replication::server_depth`], and its server's name for messages.
    pub fn new(clients: Vec<(String, Box<dyn IoQueue + 'a>)>, journal: Journal<'a>) -> Self {
        let depth = journal.replication.depth as usize;
        let member = |(name, client)| Member {
            client,
            name,
            failure: None,
            answer_times: Times::default(),
            lag: 0,
            greatest_lag: 0,
            last_of_quorum: 0,
            next: 0,
            holds: 0,
        };
        Self {
            live: u16::MAX >> (u16::BITS as usize - clients.len()),
            members: clients.into_iter().map(member).collect(),
            journal,
            ahead: VecDeque::with_capacity(depth),
            now: Duration::ZERO,
            done: VecDeque::with_capacity(depth),

            turn: 0,
            farewell: None,
            losses: VecDeque::new(),
        }
    }

    /// Lets each live member `act`, and takes what it has finished.
    fn visit(
        &mut self,
        clock: &dyn Clock,
        act: impl Fn(&mut Self, usize) -> Result<Wait>,
    ) -> Result<Wait> {
        let (count, mut least) = (self.members.len(), None);
        for index in (self.turn..count).chain(0..self.turn) {
            if self.members[index].is_active() {
                let outcome = act(self, index);
                self.collect(index, clock);
                let wait =
                    outcome.or_else(|cause| self.lose(index, cause).map(|()| Wait::Nothing))?;
                least = Some(wait.min(least.unwrap_or(wait)));
            }
        }
        Ok(least.unwrap_or(Wait::Nothing))
    }

    /// Queues what that member has room for. False if that is nothing.
    fn feed(&mut self, index: usize) -> Result<bool> {
        let (member, depth) = (
            &mut self.members[index],
            self.journal.replication.server_depth(),
        );
        let held = member.holds;
        for (number, entry) in self.journal.committed_from(member.next) {
            if entry.pending >> index & 1 == 1 {
                if member.holds == depth {
                    break;
                }
                member.client.queue(number as IoId, entry.action)?;
                member.holds += 1;
            }
            member.next = number + 1;
        }
        Ok(member.holds > held)
    }

    fn step_member(&mut self, index: usize, clock: &dyn Clock) -> Result<Wait> {
        let has_more = self.feed(index)?;
        let Member { client, next, .. } = &mut self.members[index];
        if has_more {
            return client.commit(clock.now());
        }
        if let (Some(farewell), None) = (self.farewell, self.journal.committed_from(*next).next()) {
            client.close(farewell, clock.now());
        }
        client.step(clock)
    }

    fn collect(&mut self, index: usize, clock: &dyn Clock) {
        let member = &mut self.members[index];
        if member.client.done() == 0 {
            return;
        }
        self.now = clock.now();
        while let Some(Done { io: number, trip }) = member.client.take_done() {
            let (position, entry) = self.journal.find(number);
            let (written, is_last) = (entry.written(), entry.missing == 1);
            entry.pending &= !(1 << index);
            entry.missing = entry.missing.saturating_sub(1);
            member.holds -= 1;
            member.lag -= if entry.is_done { written } else { 0 };
            if written > 0 {
                (member.answer_times).add(self.now.saturating_sub(entry.committed_at()));
                member.last_of_quorum += u64::from(is_last);
            }
            if is_last {
                self.ahead
                    .push_back((Done { io: entry.io, trip }, position, self.now));
            }
        }
        self.release();
    }

    /// Completes the I/Os that no server is too far behind.
    fn release(&mut self) {
        self.journal.trim();

        while let Some(&(mut io, position, since)) = self.ahead.front() {
            if !self.journal.is_within_lag(position) {
                break;
            }
            self.ahead.pop_front();
            io.trip.backlog += nanos(self.now.saturating_sub(since));
            self.done.push_back(io);
            // I/Os end in any order, so only the entry can tell who lacks this one.
            let Some(entry) = self.journal.complete(position) else {
                continue;
            };
            for (index, member) in self.members.iter_mut().enumerate() {
                member.lag += u64::from(entry.pending >> index & 1) * entry.written();
                member.greatest_lag = member.greatest_lag.max(member.lag);
            }
        }
    }

    /// Goes on without that member, if the job can.
    #[cold]
    fn lose(&mut self, index: usize, cause: Error) -> Result<()> {
        let Replication {
            servers, quorum, ..
        } = self.journal.replication;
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

    fn cannot_read(&self) -> Error {
        let name = &self.members[0].name;
        failure!(
            ENOTCONN,
            "reads go to {name} alone, which has failed; see above"
        )
    }

    fn active(&mut self) -> impl Iterator<Item = &mut Member<'a>> {
        self.members.iter_mut().filter(|member| member.is_active())
    }
}

impl IoQueue for ReplicaSet<'_> {
    fn begin_log(&mut self) {
        self.active().for_each(|member| member.client.begin_log());
    }

    fn check(&self, action: Action) -> Result<()> {
        self.members[0].client.check(action)
    }

    fn queue(&mut self, io: IoId, action: Action) -> Result<()> {
        self.check(action)?;
        let (servers, needed) = match action {
            Action::Read { .. } if self.live & FIRST == 0 => return Err(self.cannot_read()),
            Action::Read { .. } => (FIRST, 1),
            _ => (self.live, self.journal.replication.quorum as u8),
        };
        self.journal.push(io, action, servers, needed);
        Ok(())
    }

    fn commit(&mut self, now: Duration) -> Result<Wait> {
        self.journal.commit(now);
        self.turn = (self.turn + 1) % self.members.len();
        let wait = self.visit(&now, |set, index| {
            set.feed(index)?;
            set.members[index].client.commit(now)
        })?;
        Ok(wait.min(Wait::Nothing))
    }

    fn step(&mut self, clock: &dyn Clock) -> Result<Wait> {
        let shared = ReadOnce(clock, OnceCell::new());
        self.visit(clock, |set, index| set.step_member(index, &shared))
    }

    fn done(&self) -> usize {
        self.done.len()
    }

    fn take_done(&mut self) -> Option<Done> {
        self.done.pop_front()
    }

    fn take_loss(&mut self) -> Option<Error> {
        self.losses.pop_front()
    }

    /// A server that has failed is left out.
    fn is_drained(&self) -> bool {
        let mut live = self.members.iter().filter(|it| it.failure.is_none());
        self.journal.committed_from(0).next().is_none() && live.all(|it| it.client.is_drained())
    }

    fn close(&mut self, farewell: Farewell, now: Duration) {
        self.journal.commit(now);
        self.farewell = Some(farewell);
    }

    fn is_closed(&self) -> bool {
        !self.members.iter().any(Member::is_active)
    }

    fn blame_the_silent(&mut self, cause: Error) -> Error {
        // Once all are drained, only goodbyes are left to wait for.
        let (is_drained, mut names) = (self.is_drained(), Vec::new());
        for member in self
            .active()
            .filter(|it| it.client.is_drained() == is_drained)
        {
            member.failure = Some(cause.clone());
            names.push(&*member.name);
        }
        match names.is_empty() {
            true => cause,
            false => cause.within(names.join(" and ")),
        }
    }

    fn abandon(&mut self) {
        self.active().for_each(|member| member.client.abandon());
    }

    fn summary(&self) -> Summary {
        let of_member = |member: &Member<'_>| ServerSummary {
            failure: member.failure.clone(),
            answer_times: member.answer_times.summary(),
            greatest_lag: member.greatest_lag,
            last_of_quorum: member.last_of_quorum,
            ..member.client.summary().servers.remove(0)
        };
        Summary {
            servers: self.members.iter().map(of_member).collect(),
            arrivals: None,
        }
    }
}

/// One reading serves the deadlines of every member in a step.
struct ReadOnce<'a>(&'a dyn Clock, OnceCell<Duration>);

impl Clock for ReadOnce<'_> {
    fn now(&self) -> Duration {
        *self.1.get_or_init(|| self.0.now())
    }
}

impl Waitable for ReplicaSet<'_> {
    fn arm(&mut self, set: &mut PollSet, sleep: Duration) -> bool {
        // Every member is armed, since each then takes its events from the set.
        (self.active()).fold(true, |may_sleep, it| may_sleep & it.client.arm(set, sleep))
    }

    fn take_events(&mut self, set: &PollSet, sleep: Duration) -> Result<()> {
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
