//! Storage for a disk: keeps many I/Os in flight, and knows which flush has covered which write.

mod command;
mod queue;

use record::{Counters, DiskFlush};

pub use self::command::{Command, Disk, Geometry, Ticket};
use self::{
    command::Access,
    queue::{Io, Kind, Queue, State},
};
use super::{Order, SliceId, Staged, Storage, Task};
use crate::{
    error::{Error, Result},
    polling::Clock,
    range::Range,
    times::nanos,
    transport::{Buffers, Ready},
};

/// A client's long I/Os get further pieces started while it has fewer than these at the disk.
pub const PIECES_IN_FLIGHT: u64 = 4;

#[derive(Default)]
struct Counts {
    reads: u64,
    writes: u64,
    buffered_writes: u64,
    synced_writes: u64,
    tails: u64,
    /// The commands that carried a sync.
    own_syncs: u64,
}

pub struct OnDisk<D> {
    disk: D,
    geometry: Geometry,
    policy: DiskFlush,
    queues: Vec<Queue>,
    /// The most bytes of one command, and about as many as a client starts in its turn.
    piece: u64,
    /// Of the newest I/O of any client.
    sequence: u64,
    /// The queues in which something may be able to go on.
    ready: Ready,
    /// Those that wait for their next turn.
    turns: Ready,
    /// Those that wait for a flush to end.
    flushing: Ready,
    /// Flushes are numbered from 1, and one runs at a time.
    flushes_wanted: u64,
    flushes_begun: u64,
    flushes_ended: u64,
    /// The write tasks that have not been reported.
    writes_out: usize,
    /// Whether direct and buffered I/O have both been seen, so that slices can get in each other's way.
    is_mixed: bool,
    counts: Counts,
}

impl<D: Disk> OnDisk<D> {
    /// `piece` is whole sectors, and at least a page.
    pub fn new(disk: D, geometry: Geometry, policy: DiskFlush, slices: usize, piece: u64) -> Self {
        Self {
            disk,
            geometry,
            policy,
            queues: (0..slices).map(|_| Queue::default()).collect(),
            piece,
            sequence: 0,
            ready: Ready::new(slices),
            turns: Ready::new(slices),
            flushing: Ready::new(slices),
            flushes_wanted: 0,
            flushes_begun: 0,
            flushes_ended: 0,
            writes_out: 0,
            is_mixed: false,
            counts: Counts::default(),
        }
    }

    pub fn disk(&self) -> &D {
        &self.disk
    }

    fn add(&mut self, id: SliceId, task: Option<Task>, kind: Kind, access: Access) {
        self.sequence += 1;
        let is_empty = access.range.length == 0;
        self.is_mixed |= self.geometry.sector.is_some() && !access.is_direct && !is_empty;
        self.queues[id].ios.push(Io {
            sequence: self.sequence,
            task,
            kind,
            access,
            started: 0,
            running: 0,
            state: match kind {
                // That is how a log's tail is made 0.
                Kind::Write(_) if is_empty => State::Saved,
                _ => State::Waiting,
            },
        });
    }

    /// The clients whose I/Os may conflict with this one.
    fn rivals(&self, id: SliceId, access: Access) -> std::ops::Range<SliceId> {
        match self.is_mixed {
            true => self.geometry.near(access.range, self.queues.len()),
            false => id..id + 1,
        }
    }

    /// Each waits only for earlier ones, so none waits for ever.
    fn must_wait(&self, id: SliceId, io: &Io) -> bool {
        self.queues[self.rivals(id, io.access)].iter().any(|queue| {
            let mut earlier = queue.ios.iter().take_while(|it| it.sequence < io.sequence);
            earlier.any(|it| it.is_to_move() && self.geometry.conflict(it.access, io.access))
        })
    }

    fn wake_rivals(&mut self, id: SliceId, access: Access) {
        for rival in self.rivals(id, access) {
            if !self.queues[rival].ios.is_empty() {
                self.ready.add(rival);
            }
        }
    }

    /// Starts a piece's worth of that client's I/Os, and leaves the rest for its next turn.
    fn start_waiting(&mut self, id: SliceId) {
        let mut spent = 0;
        for index in 0..self.queues[id].ios.len() {
            while self.may_start(id, &self.queues[id].ios[index]) {
                if spent >= self.piece {
                    return self.turns.add(id);
                }
                spent += self.start_piece(id, index);
            }
        }
    }

    /// An I/O can always have one piece with the disk, so that the disk sees the client's depth.
    fn may_start(&self, id: SliceId, io: &Io) -> bool {
        match io.state {
            State::Waiting => io.is_to_move() && !self.must_wait(id, io),
            State::Running { .. } => {
                let has_room =
                    self.queues[id].running_bytes < PIECES_IN_FLIGHT.saturating_mul(self.piece);
                io.rest() > 0 && (io.running == 0 || has_room)
            }
            _ => false,
        }
    }

    /// Returns its length.
    fn start_piece(&mut self, slice: SliceId, index: usize) -> u64 {
        let io = self.queues[slice].ios[index];
        let syncs = match io.state {
            State::Running { syncs } => syncs,
            _ => self.begin(&io),
        };
        let (length, is_direct) = (io.rest().min(self.piece), io.access.is_direct);
        let piece_of = |whole: Staged| Staged {
            range: Range::new(whole.range.offset + io.started, length),
            place: whole.place + io.started,
            ..whole
        };
        let command = match io.kind {
            Kind::Read(whole) => Command::Read {
                staged: piece_of(whole),
                is_direct,
            },
            Kind::Write(whole) => Command::Write {
                staged: piece_of(whole),
                is_direct,
                syncs,
            },
            Kind::Tail { value, .. } => Command::Tail {
                slice,
                range: io.access.range,
                value,
                is_direct,
            },
            Kind::Sync => unreachable!("it moves no bytes"),
        };
        self.counts.own_syncs += u64::from(syncs);
        self.queues[slice].start_piece(index, length, syncs);
        let sequence = io.sequence;
        self.disk.start(
            Ticket::Io {
                slice,
                sequence,
                length,
            },
            command,
        );
        length
    }

    /// Counts the I/O, and decides whether it carries its own sync.
    fn begin(&mut self, io: &Io) -> bool {
        let counts = &mut self.counts;
        let Kind::Write(_) = io.kind else {
            counts.reads += u64::from(matches!(io.kind, Kind::Read(_)));
            return matches!(io.kind, Kind::Tail { .. });
        };
        let syncs = io.is_durable()
            && match self.policy {
                DiskFlush::Each => true,
                DiskFlush::Batch => false,
                DiskFlush::Auto => self.writes_out == 1 && io.rest() <= self.piece,
            };
        counts.writes += 1;
        counts.buffered_writes += u64::from(!io.access.is_direct);
        counts.synced_writes += u64::from(syncs);
        syncs
    }

    fn end_piece(&mut self, id: SliceId, sequence: u64, length: u64, outcome: Result<()>) {
        // A flush that has begun already may miss this write.
        let io = self.queues[id].end_piece(sequence, length, self.flushes_begun + 1);
        self.wake_rivals(id, io.access);
        match outcome {
            Ok(()) => self.counts.tails += u64::from(matches!(io.kind, Kind::Tail { .. })),
            Err(cause) => {
                if io.state == (State::Running { syncs: true }) {
                    self.fail_the_unsaved(&cause);
                }
                self.queues[id].failure.get_or_insert(cause);
            }
        }
    }

    fn end_flush(&mut self, outcome: Result<()>) {
        if let Err(cause) = outcome {
            self.fail_the_unsaved(&cause);
        }
        self.flushes_ended = self.flushes_begun;
        while let Some(id) = self.flushing.pop() {
            self.ready.add(id);
        }
    }

    /// A sync that fails may have dropped anything from a cache, and the next would still succeed.
    #[cold]
    fn fail_the_unsaved(&mut self, cause: &Error) {
        for (id, queue) in self.queues.iter_mut().enumerate() {
            if queue.has_unsaved(self.flushes_ended) {
                queue.failure.get_or_insert_with(|| cause.clone());
                self.ready.add(id);
            }
        }
    }

    /// Reports the tasks of a client that has failed, once the disk has let go of its memory.
    #[cold]
    fn give_up(&mut self, id: SliceId, cause: &Error, on_done: &mut impl FnMut(Task, Result<()>)) {
        if self.queues[id].running_bytes > 0 {
            return;
        }
        while let Some(io) = self.queues[id].ios.pop() {
            self.wake_rivals(id, io.access);
            self.writes_out -= usize::from(matches!(io.kind, Kind::Write(_)));
            (io.task.into_iter()).for_each(|task| on_done(task, Err(cause.clone())));
        }
    }

    fn advance(&mut self, id: SliceId, on_done: &mut impl FnMut(Task, Result<()>)) {
        if let Some(cause) = self.queues[id].failure.clone() {
            return self.give_up(id, &cause, on_done);
        }
        let needs = self.queues[id].settle(self.flushes_ended, |io| {
            self.writes_out -= usize::from(matches!(io.kind, Kind::Write(_)));
            io.task.into_iter().for_each(|task| on_done(task, Ok(())));
        });
        if let Some(flush) = needs.flush {
            self.flushes_wanted = self.flushes_wanted.max(flush);
            self.flushing.add(id);
        }
        if let Some((covers, tail)) = needs.tail {
            let (range, value) = (self.geometry.tail(tail.place), tail.value);
            self.add(id, None, Kind::Tail { covers, value }, self.write_of(range));
        }
        self.start_waiting(id);
    }

    fn write_of(&self, range: Range) -> Access {
        Access {
            range,
            writes: true,
            is_direct: self.geometry.writes_directly(range),
        }
    }

    fn read_of(&self, id: SliceId, staged: Staged) -> (Kind, Access) {
        let rounded = self.geometry.rounded(staged, id);
        let access = Access {
            range: staged.range,
            writes: false,
            is_direct: rounded.is_some(),
        };
        (Kind::Read(rounded.unwrap_or(staged)), access)
    }
}

impl<D: Disk> Storage for OnDisk<D> {
    fn admit(&mut self, slice: SliceId, tasks: usize) {
        // One more for a tail.
        self.queues[slice] = Queue::new(tasks + 1);
    }

    fn attach(&mut self, area: usize, memory: Option<Buffers>) {
        self.disk.attach(area, memory);
    }

    fn start(&mut self, task: Task, order: Order<'_>, _: &dyn Clock) {
        let id = task.slice;
        let (kind, access) = match order {
            // No client writes to a disk in place.
            Order::Flush(_) => (Kind::Sync, Access::default()),
            Order::Read(staged) => self.read_of(id, staged),
            Order::Write(staged) => {
                self.writes_out += 1;
                (Kind::Write(staged), self.write_of(staged.range))
            }
        };
        self.add(id, Some(task), kind, access);
        self.ready.add(id);
    }

    fn has_work(&mut self) -> bool {
        !self.ready.ids().is_empty() || self.disk.has_work()
    }

    fn progress(
        &mut self,
        clock: &dyn Clock,
        mut on_done: impl FnMut(Task, Result<()>),
    ) -> Result<()> {
        let mut now = None;
        let mut on_done = |task: Task, outcome| {
            let end = |_| *now.get_or_insert_with(|| clock.now());
            let medium = (task.medium.map(end)).map(|end| nanos(clock.net_time(task.taken, end)));
            on_done(Task { medium, ..task }, outcome)
        };
        while let Some((ticket, outcome)) = self.disk.take_done() {
            match ticket {
                Ticket::Io {
                    slice,
                    sequence,
                    length,
                } => self.end_piece(slice, sequence, length, outcome),
                Ticket::Flush => self.end_flush(outcome),
            }
        }
        while let Some(id) = self.ready.pop() {
            self.advance(id, &mut on_done);
        }
        std::mem::swap(&mut self.ready, &mut self.turns);
        if self.flushes_begun == self.flushes_ended && self.flushes_wanted > self.flushes_begun {
            self.flushes_begun += 1;
            self.disk.start(Ticket::Flush, Command::Flush);
        }
        self.disk.submit()
    }

    fn relax(&self) {
        self.disk.relax();
    }

    fn add_to(&self, counters: &mut Counters) {
        let counts = &self.counts;
        counters.fences = Some(self.flushes_begun + counts.own_syncs);
        counters.tail_updates += counts.tails;
        counters.disk_reads = Some(counts.reads);
        counters.disk_writes = Some(counts.writes);
        counters.buffered_writes = Some(counts.buffered_writes);
        counters.synced_writes = Some(counts.synced_writes);
        counters.disk_flushes = Some(self.flushes_begun);
    }
}
