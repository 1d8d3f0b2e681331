//! A disk that reorders, caches, tears and fails, and promises no more than Linux does.

use std::collections::VecDeque;

use fiorpma::{
    error::Result,
    protocol::{PAGE, Range, TAIL_SIZE, tail_of},
    storage::{Command, Disk, Ticket},
    transport::Buffers,
};

use crate::{
    host::Host,
    memory::{Cells, Stamp},
    situation::Situation::*,
    staging::Passage,
    world::{World, trace},
};

pub const FOLIO: u64 = 2 << 20;

enum Work {
    Read(Passage),
    Write(Passage, Stamp),
    Tail {
        job: usize,
        value: u64,
    },
    /// With the writes that were done when it was started.
    Flush(Vec<(Cells, Stamp)>),
}

struct Running {
    ticket: Ticket,
    work: Work,
    /// Of the disk.
    range: Range,
    is_direct: bool,
    syncs: bool,
    /// How many of its cells it has moved.
    moved: usize,
    /// A failed sync has dropped its bytes too. It will report success all the same.
    is_dropped: bool,
}

struct Done {
    ticket: Ticket,
    syncs: bool,
    has_failed: bool,
}

#[derive(Default)]
pub struct Drive {
    unsubmitted: Vec<Running>,
    running: Vec<Running>,
    done: VecDeque<Done>,
    /// The writes that are done, and that no flush covers yet.
    cache: Vec<(Cells, Stamp)>,
}

impl Running {
    fn slice(&self) -> Option<usize> {
        match self.ticket {
            Ticket::Io { slice, .. } => Some(slice),
            Ticket::Flush => None,
        }
    }

    fn writes(&self) -> bool {
        matches!(self.work, Work::Write(..) | Work::Tail { .. })
    }

    /// Whether it passes by what `other` has in the page cache.
    fn bypasses(&self, other: &Self) -> bool {
        let folios = |it: &Self| it.range.aligned(FOLIO);
        let is_cached = !other.is_direct && other.slice().is_some();
        self.writes() && self.is_direct && is_cached && folios(self).overlaps(folios(other))
    }
}

impl Drive {
    pub fn has_done(&self) -> bool {
        !self.done.is_empty()
    }

    pub fn has_unsubmitted(&self) -> bool {
        !self.unsubmitted.is_empty()
    }

    pub fn has_cached(&self) -> bool {
        !self.cache.is_empty()
    }

    pub fn has_torn_write(&self) -> bool {
        self.running.iter().any(|it| it.writes() && it.moved > 0)
    }

    fn commands(&self) -> impl Iterator<Item = &Running> {
        self.running.iter().chain(&self.unsubmitted)
    }
}

impl World {
    pub fn disk_is_busy(&self) -> bool {
        self.has_power && !self.drive.running.is_empty()
    }

    /// Any one command moves some of its cells, or ends.
    pub fn move_the_disk(&mut self) {
        let index = self.rng.usize(..self.drive.running.len());
        let mut command = self.drive.running.remove(index);
        let cells = match &command.work {
            Work::Read(passage) | Work::Write(passage, _) => passage.places.len(),
            Work::Tail { .. } | Work::Flush(_) => 0,
        };
        let end = match self.rng.bool() {
            true => cells,
            false => self.rng.usize(command.moved..=cells),
        };
        let part = std::mem::replace(&mut command.moved, end)..end;
        match &command.work {
            Work::Read(passage) => self.load(passage, part),
            Work::Write(passage, stamp) => {
                let is_same = self.staged_write(passage) == *stamp;
                assert!(is_same, "staging memory has changed under the disk");
                let first = passage.cells.start;
                (self.memory).write_in_order(first + part.start..first + part.end, *stamp);
            }
            Work::Tail { .. } | Work::Flush(_) => {}
        }
        let has_failed = std::mem::take(match command.syncs && self.next_fence_fails {
            true => &mut self.next_fence_fails,
            false => &mut self.next_flush_fails,
        });
        if end < cells && !has_failed {
            return self.drive.running.insert(index, command);
        }
        trace!(
            self,
            "disk: {:?} has ended; failed: {has_failed}", command.ticket
        );
        self.situations.note_if(index > 0, CommandsOutOfOrder);
        let (ticket, syncs) = (command.ticket, command.syncs);
        match has_failed {
            true => self.fail_command(command),
            false => self.end_command(command),
        }
        self.drive.done.push_back(Done {
            ticket,
            syncs,
            has_failed,
        });
    }

    fn end_command(&mut self, command: Running) {
        match command.work {
            _ if command.is_dropped => {}
            Work::Read(_) => {}
            Work::Write(passage, stamp) if command.syncs => {
                self.memory.push_out(passage.cells, stamp)
            }
            Work::Write(passage, stamp) => {
                let is_missed = self.drive.commands().any(|it| it.ticket == Ticket::Flush);
                self.situations.note_if(is_missed, WriteEndedDuringFlush);
                self.drive.cache.push((passage.cells, stamp));
            }
            Work::Tail { job, value } => self.accounts[job].tail.durable = Some(value),
            Work::Flush(covered) => {
                self.situations.note_if(covered.len() > 1, SharedDiskFlush);
                (covered.into_iter()).for_each(|(cells, stamp)| self.memory.push_out(cells, stamp));
            }
        }
    }

    /// A sync that fails takes with it all that is not saved, and no later one says so.
    fn fail_command(&mut self, command: Running) {
        self.situations.note(match command.work {
            Work::Read(_) => DiskReadFailed,
            Work::Write(..) if command.syncs => SyncedWriteFailed,
            Work::Write(..) => DiskWriteFailed,
            Work::Tail { .. } => DiskTailFailed,
            Work::Flush(_) => DiskFlushFailed,
        });
        if !command.syncs {
            return;
        }
        let Drive { running, cache, .. } = &mut self.drive;
        if let Work::Flush(covered) = command.work {
            cache.extend(covered);
        }
        for other in running {
            other.is_dropped = true;
            if let Work::Flush(covered) = &mut other.work {
                cache.append(covered);
            }
        }
        self.situations
            .note_if(!cache.is_empty(), FailureDroppedCache);
        (cache.drain(..)).for_each(|(cells, _)| self.memory.drop_unsaved(cells));
    }

    /// A client starts nothing more in its turn once it has had a piece.
    fn check_turn(&mut self, new: &Running) {
        let (piece, others) = (self.plan.disk_piece(), self.drive.unsubmitted.iter());
        let own = others.filter(|it| it.slice() == new.slice());
        let spent: u64 = own.map(|it| it.range.length).sum();
        // A client that fails gives those that have waited for it a further turn.
        assert!(
            new.range.length <= piece && (spent < piece || self.storage_has_failed),
            "a turn at the disk is longer than a piece"
        );
        let is_sibling = |it: &Running| match (it.ticket, new.ticket) {
            (
                Ticket::Io { sequence, .. },
                Ticket::Io {
                    sequence: other, ..
                },
            ) => sequence == other,
            _ => false,
        };
        let has_sibling = self.drive.commands().any(is_sibling);
        self.situations.note_if(has_sibling, DiskPiecesSideBySide);
    }

    fn begin_command(&mut self, ticket: Ticket, command: Command) -> Running {
        let (work, range, is_direct, syncs, place) = match command {
            Command::Read { staged, is_direct } => {
                self.situations
                    .note([CachedRead, DirectRead][usize::from(is_direct)]);
                (
                    Work::Read(self.passage(staged)),
                    staged.range,
                    is_direct,
                    false,
                    staged.place,
                )
            }
            Command::Write {
                staged,
                is_direct,
                syncs,
            } => {
                self.situations
                    .note([CachedWrite, DirectWrite][usize::from(is_direct)]);
                self.situations.note_if(syncs, SyncedWrite);
                let slice = staged.range.offset / self.plan.server.slice_size();
                self.storage.flushed_slices |= u32::from(!syncs) << slice;
                let passage = self.passage(staged);
                let stamp = self.staged_write(&passage);
                (
                    Work::Write(passage, stamp),
                    staged.range,
                    is_direct,
                    syncs,
                    staged.place,
                )
            }
            Command::Tail {
                slice,
                range,
                value,
                is_direct,
            } => {
                let (slice, job) = (self.plan.server.slice(slice), self.storage.owners[slice]);
                assert!(
                    tail_of(slice.length).unwrap().inside(slice).offset == range.offset
                        && (TAIL_SIZE..=PAGE).contains(&range.length),
                    "a tail is in the wrong place"
                );
                let is_rival =
                    |it: &Running| matches!(it.work, Work::Tail { job: other, .. } if other == job);
                assert!(
                    !self.drive.commands().any(is_rival),
                    "two tails run together"
                );
                self.store_tail(job, value);
                self.situations
                    .note([CachedTail, DirectTail][usize::from(is_direct)]);
                (Work::Tail { job, value }, range, is_direct, true, 0)
            }
            Command::Flush => {
                let is_second = self.drive.commands().any(|it| it.ticket == Ticket::Flush);
                assert!(!is_second, "two flushes run together");
                let covered = std::mem::take(&mut self.drive.cache);
                (Work::Flush(covered), Range::default(), false, true, 0)
            }
        };
        let offset = self.plan.server.staging.origin + range.offset;
        let sector = self.plan.disk.and_then(|disk| disk.sector);
        assert!(
            !is_direct || sector.is_some_and(|it| (offset | range.length | place) % it == 0),
            "a direct command is not whole sectors"
        );
        Running {
            ticket,
            work,
            range: Range::new(offset, range.length),
            is_direct,
            syncs,
            moved: 0,
            is_dropped: false,
        }
    }
}

impl Disk for Host<'_> {
    fn attach(&mut self, area: usize, _: Option<Buffers>) {
        let world = &mut *self.world.borrow_mut();
        let is_used = world.drive.commands().any(|it| {
   matches!(&it.work, Work::Read(passage) | Work::Write(passage, _) if world.connections[passage.link].id == area) });
        assert!(!is_used, "staging memory was taken from under the disk");
    }

    fn start(&mut self, ticket: Ticket, command: Command) {
        let world = &mut *self.world.borrow_mut();
        if !world.enter(self.who) {
            return;
        }
        trace!(world, "disk: {ticket:?} is {command:?}");
        let new = world.begin_command(ticket, command);
        assert!(
            !(world.drive.commands()).any(|old| old.bypasses(&new) || new.bypasses(old)),
            "a direct write runs beside page-cache I/O on its folio"
        );
        world.check_turn(&new);
        world.drive.unsubmitted.push(new);
    }

    fn submit(&mut self) -> Result<()> {
        let drive = &mut self.world.borrow_mut().drive;
        drive.running.append(&mut drive.unsubmitted);
        Ok(())
    }

    fn has_work(&mut self) -> bool {
        let drive = &self.world.borrow().drive;
        drive.has_done() || drive.has_unsubmitted()
    }

    fn take_done(&mut self) -> Option<(Ticket, Result<()>)> {
        let world = &mut *self.world.borrow_mut();
        let Done {
            ticket,
            syncs,
            has_failed,
        } = world.drive.done.pop_front()?;
        let slices = match ticket {
            _ if !has_failed => return Some((ticket, Ok(()))),
            Ticket::Io { slice, .. } if !syncs => 1 << slice,
            _ => world.storage.flushed_slices | world.storage.slices_with_tasks(),
        };
        Some((ticket, Err(world.fail_slices(slices))))
    }
}
