//! The I/Os that some server of a replica set has yet to finish, in the order in which they came.

use std::{collections::VecDeque, time::Duration};

use super::{Action, IoId};
use crate::{
    error::{Error, Result},
    times::{Nanos, nanos},
};

/// Where every server must answer, only a read can overtake, and by this many I/Os.
const MOST_OVERTAKEN: u64 = 4096;

/// A server that is behind may have this many more I/Os in flight than the job, to catch up.
const CATCH_UP_DEPTH: u32 = 64;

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
        self.depth + u32::from(self.has_laggards()) * CATCH_UP_DEPTH
    }

    /// The size of the ring in which writes are kept, if a server may need one after it is done.
    /// It holds the lag, the I/Os in flight, and the gap at its end that a write does not fit in.
    pub fn ring_size(&self) -> Option<u64> {
        let in_flight = (u64::from(self.depth) + 1) * self.largest_block;
        self.has_laggards().then(|| self.lag.bytes + in_flight)
    }

    /// The bytes of the journal's entries.
    pub fn journal_size(&self) -> u64 {
        self.most_entries() as u64 * size_of::<Entry>() as u64
    }

    fn most_entries(&self) -> usize {
        self.lag_in_force().ios as usize + self.depth as usize
    }

    fn lag_in_force(&self) -> Lag {
        match self.has_laggards() {
            true => self.lag,
            false => Lag::OF_NO_SERVER,
        }
    }
}

/// How far a completed I/O may be ahead of the oldest that some server has not finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lag {
    pub ios: u64,
    pub bytes: u64,
}

impl Lag {
    const OF_NO_SERVER: Self = Self {
        ios: MOST_OVERTAKEN,
        bytes: u64::MAX,
    };

    /// Divides `memory` between the writes' bytes and their entries.
    pub fn within(memory: u64, smallest_block: u64) -> Self {
        let entry = size_of::<Entry>() as u64;
        let ios = memory / (smallest_block + entry);
        let bytes = memory - ios * entry;
        Self { ios, bytes }
    }
}

/// Where an I/O stands among all of the job's.
#[derive(Clone, Copy)]
pub struct Position {
    pub number: u64,
    /// The bytes of all writes up to and including this one.
    pub end: u64,
}

pub struct Entry {
    pub io: IoId,
    pub action: Action,
    /// A bit for each server that has yet to finish it.
    pub pending: u16,
    /// How many more must finish it before it is done.
    pub missing: u8,
    /// Whether the job has been told.
    pub is_done: bool,
    committed_at: Nanos,
    end: u64,
}

impl Entry {
    pub fn written(&self) -> u64 {
        match self.action {
            Action::Write { range, .. } => range.length,
            Action::Read { .. } | Action::Sync => 0,
        }
    }

    pub fn committed_at(&self) -> Duration {
        Duration::from_nanos(self.committed_at)
    }
}

/// Copies so many bytes from one of the job's buffers to a place in the ring.
type Keep<'a> = Box<dyn Fn(usize, usize, u64) + 'a>;

pub struct Journal<'a> {
    pub(super) replication: Replication,
    entries: VecDeque<Entry>,
    /// The number of the oldest entry, and the bytes of the writes before it.
    first: Position,
    committed: u64,
    bytes: u64,
    lag: Lag,
    keep: Keep<'a>,
    /// Where the next write is kept in the ring.
    ring_head: u64,
}

impl<'a> Journal<'a> {
    /// With a [`Replication::ring_size`], the servers take writes from the ring, which `keep` fills.
    pub fn new(replication: Replication, keep: impl Fn(usize, usize, u64) + 'a) -> Result<Self> {
        let mut entries = VecDeque::new();
        entries
            .try_reserve_exact(replication.most_entries())
            .map_err(|_| {
                let bytes = replication.journal_size();
                let message =
                    format!("cannot get {bytes} bytes to keep track of the replicas' writes");
                Error::of_call(libc::ENOMEM, message).advise("lower replica_lag")
            })?;
        Ok(Self {
            replication,
            entries,
            first: Position { number: 0, end: 0 },
            committed: 0,
            bytes: 0,
            lag: replication.lag_in_force(),
            keep: Box::new(keep),
            ring_head: 0,
        })
    }

    pub fn push(&mut self, io: IoId, mut action: Action, pending: u16, missing: u8) {
        if let (Action::Write { buffer, range }, Some(size)) =
            (&mut action, self.replication.ring_size())
        {
            assert!(range.length <= self.replication.largest_block);
            if self.ring_head + range.length > size {
                self.ring_head = 0;
            }
            (self.keep)(*buffer, self.ring_head as usize, range.length);
            *buffer = self.ring_head as usize;
            self.ring_head += range.length;
        }
        let mut entry = Entry {
            io,
            action,
            pending,
            missing,
            is_done: false,
            committed_at: 0,
            end: 0,
        };
        self.bytes += entry.written();
        entry.end = self.bytes;
        assert!(
            self.entries.len() < self.entries.capacity(),
            "the lag has outgrown its limit"
        );
        self.entries.push_back(entry);
    }

    pub fn commit(&mut self, now: Duration) {
        let fresh = self.committed.saturating_sub(self.first.number) as usize;
        for entry in self.entries.range_mut(fresh..) {
            entry.committed_at = nanos(now);
        }
        self.committed = self.first.number + self.entries.len() as u64;
    }

    /// The committed entries from that number on, with their numbers.
    pub fn committed_from(&self, number: u64) -> impl Iterator<Item = (u64, &Entry)> {
        let number = number.max(self.first.number);
        let entries = self.entries.range((number - self.first.number) as usize..);
        (number..self.committed).zip(entries)
    }

    /// A server knows an entry by the low bits of its number.
    pub fn find(&mut self, low_bits: IoId) -> (Position, &mut Entry) {
        let index = low_bits.wrapping_sub(self.first.number as IoId);
        let entry = &mut self.entries[index as usize];
        let (number, end) = (self.first.number + u64::from(index), entry.end);
        (Position { number, end }, entry)
    }

    /// Marks an I/O as done, and returns its entry if that is still there.
    pub fn complete(&mut self, position: Position) -> Option<&Entry> {
        let index = position.number.checked_sub(self.first.number)?;
        let entry = &mut self.entries[index as usize];
        entry.is_done = true;
        Some(entry)
    }

    /// Expects nothing more of the servers with these bits. False if one has left a read undone.
    pub fn give_up_on(&mut self, servers: u16) -> bool {
        let mut reads_are_done = true;
        for entry in self
            .entries
            .iter_mut()
            .filter(|it| it.pending & servers != 0)
        {
            entry.pending &= !servers;
            reads_are_done &= !matches!(entry.action, Action::Read { .. });
        }
        reads_are_done
    }

    /// Drops the oldest entries, as far as every server has finished them.
    pub fn trim(&mut self) {
        while let Some(entry) = self.entries.front().filter(|entry| entry.pending == 0) {
            (self.first.number, self.first.end) = (self.first.number + 1, entry.end);
            self.entries.pop_front();
        }
    }

    pub fn is_within_lag(&self, Position { number, end }: Position) -> bool {
        number < self.first.number + self.lag.ios
            && end.saturating_sub(self.first.end) <= self.lag.bytes
    }
}
