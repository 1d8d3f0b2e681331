//! What a server is given in place of libpmem, and a storage that is late and out of order.

use fiorpma::{
    error::{Error, Result},
    protocol::{Range, Tail},
    server::Server,
    storage::{Flusher, InPlace, Order, Staged, Storage, Task},
    transport::{Buffers, ConnectionId},
};
use record::Counters;

use crate::{
    host::{Host, error},
    rng::Draw,
    situation::Situation::*,
    world::{World, trace},
};

pub struct StorageBooks {
    /// The job that each slice was last given to.
    pub owners: Vec<usize>,
    /// How many tasks of each slice are yet to be reported.
    pub tasks: Vec<u32>,
    /// The slices that have had a flush since the last fence, as bits.
    flushed_slices: u32,
}

impl StorageBooks {
    pub fn new(slices: usize) -> Self {
        Self {
            owners: vec![0; slices],
            tasks: vec![0; slices],
            flushed_slices: 0,
        }
    }

    pub fn has_tasks(&self) -> bool {
        self.tasks.iter().any(|&tasks| tasks > 0)
    }
}

pub type SimulatedServer<'a> = Server<Host<'a>, Late<'a>>;

pub fn server(host: Host<'_>) -> SimulatedServer<'_> {
    let plan = &host.world.borrow().plan;
    let (settings, piece) = (
        plan.server,
        plan.piece_cells.saturating_mul(8 * plan.cell_size),
    );
    let storage = Late {
        host,
        inner: InPlace::new(
            host,
            settings.connections.into(),
            settings.slots.into(),
            piece,
        ),
        unstarted: Vec::new(),
        unreported: Vec::new(),
    };
    Server::new(host, storage, settings)
}

/// Holds each task back for some steps, both before the real storage and after it.
pub struct Late<'a> {
    host: Host<'a>,
    inner: InPlace<Host<'a>>,
    unstarted: Vec<(Task, Vec<Range>)>,
    unreported: Vec<(Task, Result<()>)>,
}

impl Late<'_> {
    /// Which of so many tasks is next, if any is.
    fn pick(&self, count: usize) -> Option<usize> {
        let world = &mut *self.host.world.borrow_mut();
        match world.plan.storage_is_late {
            _ if count == 0 => None,
            true => (!world.rng.one_in(3)).then(|| world.rng.usize(..count)),
            false => Some(0),
        }
    }
}

impl Storage for Late<'_> {
    fn connect(&mut self, connection: ConnectionId, staging: Option<Buffers>) {
        self.inner.connect(connection, staging);
    }

    fn disconnect(&mut self, connection: ConnectionId) {
        self.inner.disconnect(connection);
    }

    fn start(&mut self, task: Task, order: Order<'_>) {
        let Order::Flush(ranges) = order else { unreachable!("no client is staged") };
        self.host.world.borrow_mut().storage.tasks[task.connection] += 1;
        self.unstarted.push((task, ranges.to_vec()));
    }

    fn has_work(&mut self) -> bool {
        self.inner.has_work() || !self.unstarted.is_empty() || !self.unreported.is_empty()
    }

    fn progress(&mut self, mut on_done: impl FnMut(Task, Result<()>)) -> Result<()> {
        while let Some(mut index) = self.pick(self.unstarted.len()) {
            let picked = self.unstarted[index].0;
            if picked.tail.is_some() {
                // A tail covers the tasks before it.
                let mut tasks = self.unstarted.iter();
                index = tasks
                    .position(|(task, _)| task.connection == picked.connection)
                    .unwrap();
            }
            let (task, ranges) = self.unstarted.remove(index);
            self.inner.start(task, Order::Flush(&ranges));
        }
        self.inner
            .progress(|task, outcome| self.unreported.push((task, outcome)))?;
        let is_cut = self.inner.has_work();
        self.host
            .world
            .borrow_mut()
            .situations
            .note_if(is_cut, FlushInPieces);
        while let Some(index) = self.pick(self.unreported.len()) {
            let (task, outcome) = self.unreported.remove(index);
            let mut world = self.host.world.borrow_mut();
            world.storage.tasks[task.connection] -= 1;
            let mut others = self.unreported.iter().map(|(other, _)| other);
            let overtakes =
                others.any(|it| it.connection == task.connection && it.number < task.number);
            world.situations.note_if(overtakes, DoneOutOfOrder);
            let is_orphan = world.slices[task.connection].is_none();
            world.situations.note_if(is_orphan, DoneAfterClientLeft);
            drop(world);
            on_done(task, outcome);
        }
        Ok(())
    }

    fn add_to(&self, counters: &mut Counters) {
        self.inner.add_to(counters);
    }
}

impl Flusher for Host<'_> {
    fn attach(&mut self, _: usize, _: Option<Buffers>) {}

    fn store(&mut self, _: Staged) {
        unreachable!("no client is staged")
    }

    fn load(&mut self, _: Staged) {
        unreachable!("no client is staged")
    }

    fn flush(&mut self, range: Range) -> Result<()> {
        let world = &mut *self.world.borrow_mut();
        if !world.enter(self.who) {
            return Ok(());
        }
        let (slice, range) = world.begin_flush(range)?;
        match world.is_tail(range) {
            true => world.flush_written_tail(world.storage.owners[slice]),
            false => world.memory.flush(world.memory.cells(slice, range)),
        }
        Ok(())
    }

    fn move_tail(&mut self, Tail { place: tail, value }: Tail) -> Result<()> {
        let world = &mut *self.world.borrow_mut();
        if !world.enter(self.who) {
            return Ok(());
        }
        let (slice, tail) = world.begin_flush(tail)?;
        let job = world.storage.owners[slice];
        assert!(world.is_tail(tail), "a tail is in the wrong place");
        world.store_tail(job, value);
        world.situations.note(TailByServer);
        if world.enter(self.who) {
            world.flush_tail(job);
        }
        Ok(())
    }

    fn fence(&mut self) -> Result<()> {
        let world = &mut *self.world.borrow_mut();
        if !world.enter(self.who) {
            return Ok(());
        }
        trace!(world, "fence");
        let slices = std::mem::take(&mut world.storage.flushed_slices);
        world.fence_tails(!world.next_fence_fails);
        if std::mem::take(&mut world.next_fence_fails) {
            world.situations.note(FenceFailed);
            world.memory.lose_unfenced();
            let tasks = world.storage.tasks.iter().enumerate();
            let slices = tasks.fold(slices, |slices, (slice, &tasks)| {
                slices | u32::from(tasks > 0) << slice
            });
            return Err(world.fail_slices(slices));
        }
        world
            .situations
            .note_if(slices.count_ones() > 1, FenceForSeveralClients);
        world.memory.fence();
        Ok(())
    }
}

impl World {
    /// Gives the slice of a range of the workspace, and the range within that.
    fn begin_flush(&mut self, range: Range) -> Result<(usize, Range)> {
        trace!(self, "flush of {range}");
        let size = self.plan.server.slice_size();
        let slice = (range.offset / size) as usize;
        if std::mem::take(&mut self.next_flush_fails) {
            self.situations.note(FlushFailed);
            return Err(self.fail_slices(1 << slice));
        }
        self.storage.flushed_slices |= 1 << slice;
        Ok((slice, Range::new(range.offset % size, range.length)))
    }

    /// `slices` are bits.
    fn fail_slices(&mut self, slices: u32) -> Error {
        self.storage_has_failed = true;
        for slice in (0..self.slices.len()).filter(|slice| slices >> slice & 1 == 1) {
            self.mark_faulted(self.storage.owners[slice]);
        }
        error(libc::EIO, "the storage failed")
    }
}
