//! Storage for memory: flush or copy each range, and fence once for all.

use std::{collections::VecDeque, slice, time::Duration};

use record::Counters;

use super::{Order, SliceId, Staged, Storage, Task};
use crate::{
    error::{Error, Result},
    polling::Clock,
    protocol::{MAX_RANGES, Range, Tail},
    times::{Nanos, nanos},
    transport::Buffers,
};

/// How the bytes in a workspace become persistent.
pub trait Flusher {
    /// Gives it an area of staging memory, or takes that away.
    fn attach(&mut self, area: usize, memory: Option<Buffers>);

    /// Starts to write `range` back. The range lies within the workspace.
    fn flush(&mut self, range: Range) -> Result<()>;

    /// Copies from staging memory into the workspace, past the caches.
    fn store(&mut self, staged: Staged);

    fn load(&mut self, staged: Staged);

    /// Stores a log's tail all at once, and starts to write it back.
    fn move_tail(&mut self, tail: Tail) -> Result<()>;

    /// Returns when everything flushed so far is persistent.
    fn fence(&mut self) -> Result<()>;

    /// Makes everything flushed so far persistent ahead of any later store. It need not wait.
    fn order(&mut self) -> Result<()> {
        self.fence()
    }
}

/// What is to be done with a range. A copy has its area of staging memory, and its place there.
#[derive(Clone, Copy)]
enum Step {
    Flush,
    Store(u16, u32),
    Load(u16, u32),
    /// Nothing: the oldest waiting task is through.
    Finish,
}

impl Step {
    fn after(self, bytes: u32) -> Self {
        match self {
            Self::Store(area, place) => Self::Store(area, place + bytes),
            Self::Load(area, place) => Self::Load(area, place + bytes),
            other => other,
        }
    }
}

#[derive(Default)]
struct Client {
    /// The steps that wait for their turn, and their tasks.
    backlog: VecDeque<(Range, Step)>,
    waiting: VecDeque<Task>,
    /// Where its tail goes with the next fence.
    tail: Option<Tail>,
    /// The number of the fence that its last copy needs.
    fence: u64,
    /// The time that its steps have taken since a task of its was last done, if those are timed.
    busy: Nanos,
    failure: Option<Error>,
}

pub struct InPlace<F> {
    flusher: F,
    /// About so many bytes are flushed or copied for new requests, and as many for waiting ones, before the
    /// server polls again. Small writes thereby pass large ones.
    piece: u64,
    slots: usize,
    /// On new requests, since the last progress.
    spent: u64,
    clients: Vec<Client>,
    /// The clients that have a backlog.
    turns: VecDeque<SliceId>,
    /// The tasks that lack only a fence, or have failed.
    flushed: Vec<Task>,
    fences: u64,
    tail_updates: u64,
}

impl<F: Flusher> InPlace<F> {
    /// `slots` is about how many tasks there can be.
    pub fn new(flusher: F, slices: usize, slots: usize, piece: u64) -> Self {
        Self {
            flusher,
            piece,
            slots,
            spent: 0,
            clients: (0..slices).map(|_| Client::default()).collect(),
            turns: VecDeque::with_capacity(slices),
            flushed: Vec::with_capacity(slots),
            fences: 0,
            tail_updates: 0,
        }
    }

    fn take_step(&mut self, id: SliceId, range: Range, step: Step) {
        let staged = |area: u16, place: u32| Staged {
            range,
            area: area.into(),
            place: place.into(),
        };
        let client = &mut self.clients[id];
        match step {
            Step::Finish => {
                let task = client.waiting.pop_front();
                self.finish(task.expect("each has its step"));
            }
            _ if client.failure.is_some() => {}
            Step::Flush => client.failure = self.flusher.flush(range).err(),
            Step::Store(area, place) => {
                client.fence = self.fences + 1;
                self.flusher.store(staged(area, place));
            }
            Step::Load(area, place) => self.flusher.load(staged(area, place)),
        }
    }

    fn finish(&mut self, task: Task) {
        let tail = &mut self.clients[task.slice].tail;
        *tail = task.tail.or(*tail);
        self.flushed.push(task);
    }

    /// Does `work`, and returns how long that took from `start`, if there is one.
    fn time(
        &mut self,
        start: Option<Duration>,
        clock: &dyn Clock,
        work: impl FnOnce(&mut Self),
    ) -> Nanos {
        work(self);
        start.map_or(0, |start| nanos(clock.net_time(start, clock.now())))
    }

    /// Takes that step for each of the task's ranges: now if they are small and next, else in turn.
    fn take_or_defer(&mut self, task: Task, ranges: &[Range], step: Step, clock: &dyn Clock) {
        let (id, bytes) = (task.slice, ranges.iter().map(|it| it.length).sum());
        let Client {
            backlog, waiting, ..
        } = &mut self.clients[id];
        if backlog.is_empty() && self.spent < self.piece && self.piece >= bytes {
            // The first request of a poll has only just been taken.
            let is_first = self.flushed.is_empty();
            let start = (task.medium).map(|_| if is_first { task.taken } else { clock.now() });
            self.spent = self.spent.saturating_add(bytes);
            let steps = |it: &mut Self| {
                ranges
                    .iter()
                    .for_each(|&range| it.take_step(id, range, step))
            };
            self.clients[id].busy += self.time(start, clock, steps);
            return self.finish(task);
        }
        if backlog.is_empty() {
            self.turns.push_back(id);
        }
        backlog.extend(ranges.iter().map(|&range| (range, step)));
        backlog.push_back((Range::default(), Step::Finish));
        waiting.push_back(task);
    }

    /// Gives each client that waits its turn, until a piece is spent.
    fn work_off_backlog(&mut self, clock: &dyn Clock) {
        let mut spent = 0;
        while let Some(id) = (spent < self.piece)
            .then(|| self.turns.pop_front())
            .flatten()
        {
            let start = self.clients[id].waiting[0].medium.map(|_| clock.now());
            self.clients[id].busy += self.time(start, clock, |it| it.take_turn(id, &mut spent));
            match &mut self.clients[id].backlog {
                // Starting at the front again leaves most of its memory untouched.
                backlog if backlog.is_empty() => backlog.clear(),
                _ => self.turns.push_back(id),
            }
        }
    }

    fn take_turn(&mut self, id: SliceId, spent: &mut u64) {
        while let Some((rest, step)) = self.clients[id].backlog.front_mut() {
            if *spent >= self.piece && rest.length > 0 {
                break;
            }
            let (part, now) = (Range::new(rest.offset, rest.length.min(self.piece)), *step);
            *rest = Range::new(part.end(), rest.length - part.length);
            match rest.length {
                0 => _ = self.clients[id].backlog.pop_front(),
                _ => *step = now.after(part.length as u32),
            }
            self.take_step(id, part, now);
            *spent = part.length.saturating_add(*spent);
        }
    }

    fn persist_flushed(&mut self) {
        if self.has_sound(|task| task.tail.is_some()) {
            self.fence(F::order);
            self.move_tails();
        }
        if self.has_sound(|task| task.is_durable) {
            self.fence(F::fence);
        }
    }

    fn fence(&mut self, kind: fn(&mut F) -> Result<()>) {
        let Err(cause) = kind(&mut self.flusher) else {
            return self.fences += 1;
        };
        // It may also have lost the first pieces of a task that is still waiting, and copies that a
        // later sync is to persist.
        let waiting = self.turns.iter().copied();
        let unsynced = (0..self.clients.len()).filter(|&id| self.clients[id].fence > self.fences);
        let flushed = self.flushed.iter().map(|task| task.slice);
        for id in Vec::from_iter(waiting.chain(unsynced).chain(flushed)) {
            self.clients[id]
                .failure
                .get_or_insert_with(|| cause.clone());
        }
    }

    fn move_tails(&mut self) {
        for task in &self.flushed {
            let Client { tail, failure, .. } = &mut self.clients[task.slice];
            if let Some(tail) = tail.take().filter(|_| failure.is_none()) {
                *failure = self.flusher.move_tail(tail).err();
                self.tail_updates += u64::from(failure.is_none());
            }
        }
    }

    fn has_sound(&self, test: impl Fn(&Task) -> bool) -> bool {
        let is_sound = |task: &Task| self.clients[task.slice].failure.is_none();
        self.flushed.iter().any(|task| test(task) && is_sound(task))
    }
}

impl<F: Flusher> Storage for InPlace<F> {
    fn admit(&mut self, slice: SliceId, tasks: usize) {
        // A client's word for its queue pairs can make `tasks` far more than the slots.
        let steps = tasks.min(self.slots) * (MAX_RANGES - 1) + 2 * tasks;
        self.clients[slice] = Client {
            backlog: VecDeque::with_capacity(steps),
            waiting: VecDeque::with_capacity(tasks),
            ..Client::default()
        };
        self.flushed.reserve(tasks);
    }

    fn attach(&mut self, area: usize, memory: Option<Buffers>) {
        self.flusher.attach(area, memory);
    }

    fn start(&mut self, task: Task, order: Order<'_>, clock: &dyn Clock) {
        let (ranges, step) = match &order {
            Order::Flush(ranges) => (*ranges, Step::Flush),
            Order::Write(it) => (
                slice::from_ref(&it.range),
                Step::Store(it.area as u16, it.place as u32),
            ),
            Order::Read(it) => (
                slice::from_ref(&it.range),
                Step::Load(it.area as u16, it.place as u32),
            ),
        };
        self.take_or_defer(task, ranges, step, clock);
    }

    fn has_work(&mut self) -> bool {
        !self.flushed.is_empty() || !self.turns.is_empty()
    }

    fn progress(
        &mut self,
        clock: &dyn Clock,
        mut on_done: impl FnMut(Task, Result<()>),
    ) -> Result<()> {
        self.spent = 0;
        self.work_off_backlog(clock);
        let is_timed = self.flushed.iter().any(|task| task.medium.is_some());
        let fencing = self.time(is_timed.then(|| clock.now()), clock, Self::persist_flushed);
        for &task in &self.flushed {
            let Client { failure, busy, .. } = &self.clients[task.slice];
            let medium = task.medium.map(|_| busy + fencing);
            on_done(Task { medium, ..task }, failure.clone().map_or(Ok(()), Err));
        }
        for task in self.flushed.drain(..).filter(|_| is_timed) {
            self.clients[task.slice].busy = 0;
        }
        Ok(())
    }

    fn add_to(&self, counters: &mut Counters) {
        counters.fences = Some(self.fences);
        counters.tail_updates += self.tail_updates;
    }
}
