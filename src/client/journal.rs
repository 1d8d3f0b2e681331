//! The I/Os that some server of a replica set has yet to finish, in the order in which they came.

use std::{collections::VecDeque, time::Duration};

use super::{ledger::IoId, state::Action};

/// Where every server must answer, only a read can overtake, and by this many I/Os.
const MOST_OVERTAKEN: u64 = 4096;

/// How far a completed I/O may be ahead of the oldest that some server has not finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lag {
    pub ios: u64,
    pub bytes: u64,
}

impl Lag {
    pub const OF_NO_SERVER: Self = Self {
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
    /// In nanoseconds, to keep an entry small.
    committed_at: u64,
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

pub struct Journal {
    entries: VecDeque<Entry>,
    /// The number of the oldest entry, and the bytes of the writes before it.
    first: Position,
    committed: u64,
    bytes: u64,
    lag: Lag,
}

impl Journal {
    pub fn new(lag: Lag, depth: u32) -> Self {
        Self {
            entries: VecDeque::with_capacity(lag.ios as usize + depth as usize),
            first: Position { number: 0, end: 0 },
            committed: 0,
            bytes: 0,
            lag,
        }
    }

    pub fn push(&mut self, io: IoId, action: Action, pending: u16, missing: u8) {
        let mut entry = Entry {
            io,
            action,
            pending,
            missing,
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
            entry.committed_at = now.as_nanos() as u64;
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
