//! What a server is given in place of libpmem, and a storage that is late and out of order.

use fiorpma::{
    error::{Error, Result},
    polling::Clock,
    protocol::{Range, TAIL_SIZE, Tail},
    server::Server,
    storage::{Flusher, Geometry, InPlace, OnDisk, Order, SliceId, Staged, Storage, Task},
    transport::Buffers,
};
use record::Counters;

use crate::{
    host::{Host, error},
    queue_pair::SERVER,
    rng::Draw,
    situation::Situation::*,
    world::{World, trace},
};

pub struct StorageBooks {
    /// The job that each slice was last given to.
    pub owners: Vec<usize>,
    /// How many tasks of each slice are yet to be reported.
    pub tasks: Vec<u32>,
    /// As bits: the slices that have had a flush or a copy since the last fence or, on a disk, whose
    /// client has had a write with no sync of its own.
    pub flushed_slices: u32,
    /// What the tasks of the staged path have reported as persistent.
    pub staged_bytes: u64,
}

impl StorageBooks {
    pub fn new(slices: usize) -> Self {
        Self {
            owners: vec![0; slices],
            tasks: vec![0; slices],
            flushed_slices: 0,
            staged_bytes: 0,
        }
    }

    pub fn has_tasks(&self) -> bool {
        self.slices_with_tasks() != 0
    }

    /// As bits.
    pub fn slices_with_tasks(&self) -> u32 {
        (self.tasks.iter().rev()).fold(0, |slices, &tasks| slices << 1 | u32::from(tasks > 0))
    }
}

pub type SimulatedServer<'a> = Server<Host<'a>, Late<'a>>;

pub fn server(host: Host<'_>) -> SimulatedServer<'_> {
    let plan = &host.world.borrow().plan;
    let (settings, piece) = (
        plan.server,
        plan.piece_cells
            .saturating_mul(plan.cell_size)
            .max(TAIL_SIZE),
    );
    let connections = settings.connections.into();
    let storage = Late {
        host,
        inner: match plan.disk {
            None => Real::Memory(InPlace::new(
                host,
                connections,
                settings.slots.into(),
                piece,
            )),
            Some(disk) => {
                let geometry = Geometry {
                    sector: disk.sector,
                    origin: settings.staging.origin,
                    slice_size: settings.slice_size(),
                    own_pages: Range::new(0, settings.workspace_size),
                };

                Real::Disk(OnDisk::new(
                    host,
                    geometry,
                    disk.flush,
                    connections,
                    plan.disk_piece(),
                ))
            }
        },
        unstarted: Vec::new(),
        unreported: Vec::new(),
    };
    Server::new(host, storage, settings)
}

enum Real<'a> {
    Memory(InPlace<Host<'a>>),
    Disk(OnDisk<Host<'a>>),
}

macro_rules! either {
    ($real:expr, $storage:ident => $call:expr) => {
        match $real {
            Real::Memory($storage) => $call,
            Real::Disk($storage) => $call,
        }
    };
}

/// An [`Order`] that owns its ranges.
enum Held {
    Flush(Vec<Range>),
    Copy(Order<'static>),
}

/// Holds each task back for some steps, both before the real storage and after it.
pub struct Late<'a> {
    host: Host<'a>,
    inner: Real<'a>,
    unstarted: Vec<(Task, Held)>,
    unreported: Vec<(Task, Result<()>)>,
}

impl Late<'_> {
    fn is_staged(&self, task: &Task) -> bool {
        let world = self.host.world.borrow();
        world.accounts[world.storage.owners[task.slice]].is_staged
    }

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
    fn admit(&mut self, slice: SliceId, tasks: usize) {
        if matches!(self.inner, Real::Disk(_)) {
            self.host.world.borrow_mut().storage.flushed_slices &= !(1 << slice);
        }
        either!(&mut self.inner, it => it.admit(slice, tasks));
    }

    fn attach(&mut self, area: usize, memory: Option<Buffers>) {
        either!(&mut self.inner, it => it.attach(area, memory));
    }

    fn start(&mut self, task: Task, order: Order<'_>, _: &dyn Clock) {
        let held = match order {
            Order::Flush(ranges) => Held::Flush(ranges.to_vec()),
            Order::Write(staged) => Held::Copy(Order::Write(staged)),
            Order::Read(staged) => Held::Copy(Order::Read(staged)),
        };
        self.host.world.borrow_mut().storage.tasks[task.slice] += 1;
        self.unstarted.push((task, held));
    }

    fn has_work(&mut self) -> bool {
        either!(&mut self.inner, it => it.has_work())
            || !self.unstarted.is_empty()
            || !self.unreported.is_empty()
    }

    fn progress(
        &mut self,
        clock: &dyn Clock,
        mut on_done: impl FnMut(Task, Result<()>),
    ) -> Result<()> {
        while let Some(mut index) = self.pick(self.unstarted.len()) {
            let picked = self.unstarted[index].0;
            if picked.tail.is_some() || self.is_staged(&picked) {
                // A tail covers the tasks before it, and transfers take effect in order.
                let mut tasks = self.unstarted.iter();
                index = tasks
                    .position(|(task, _)| task.slice == picked.slice)
                    .unwrap();
            }
            let (task, held) = self.unstarted.remove(index);
            let order = match &held {
                Held::Flush(ranges) => Order::Flush(ranges),
                Held::Copy(order) => *order,
            };
            either!(&mut self.inner, it => it.start(task, order, clock));
        }
        let hold = |task, outcome| self.unreported.push((task, outcome));
        either!(&mut self.inner, it => it.progress(clock, hold))?;
        let is_cut = match &mut self.inner {
            Real::Memory(storage) => storage.has_work(),
            Real::Disk(_) => false,
        };
        self.host
            .world
            .borrow_mut()
            .situations
            .note_if(is_cut, FlushInPieces);
        while let Some(index) = self.pick(self.unreported.len()) {
            let (task, outcome) = self.unreported.remove(index);
            let is_staged = self.is_staged(&task);
            let mut world = self.host.world.borrow_mut();
            world.storage.tasks[task.slice] -= 1;
            world.storage.staged_bytes += task.bytes * u64::from(is_staged && outcome.is_ok());
            let mut others = self.unreported.iter().map(|(other, _)| other);
            let overtakes =
                others.any(|it| it.connection == task.connection && it.number < task.number);
            world
                .situations
                .note_if(overtakes && !is_staged, DoneOutOfOrder);
            let is_orphan = !world.connections[world.ids[task.connection]].ends[SERVER].is_open;
            world.situations.note_if(is_orphan, DoneAfterClientLeft);
            drop(world);
            on_done(task, outcome);
        }
        Ok(())
    }

    fn add_to(&self, counters: &mut Counters) {
        either!(&self.inner, it => it.add_to(counters));
    }
}

impl Flusher for Host<'_> {
    fn attach(&mut self, _: usize, _: Option<Buffers>) {}

    fn store(&mut self, staged: Staged) {
        let world = &mut *self.world.borrow_mut();
        let job = world.connections[world.ids[staged.area]].job;
        world.storage.flushed_slices |= 1 << world.accounts[job].slice;
        if world.enter(self.who) && staged.range.length > 0 {
            trace!(world, "store of {staged:?}");
            let passage = world.passage(staged);
            let stamp = world.staged_write(&passage);
            world.memory.copy(passage.cells, stamp);
            world.situations.note(CopyIn);
        }
    }

    fn load(&mut self, staged: Staged) {
        let world = &mut *self.world.borrow_mut();
        if world.enter(self.who) {
            let passage = world.passage(staged);
            world.load(&passage, 0..passage.places.len());
            world.situations.note(CopyOut);
        }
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
            return Err(world.fail_slices(slices | world.storage.slices_with_tasks()));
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
    pub fn fail_slices(&mut self, slices: u32) -> Error {
        self.storage_has_failed = true;
        for slice in (0..self.storage.owners.len()).filter(|slice| slices >> slice & 1 == 1) {
            self.mark_faulted(self.storage.owners[slice]);
        }
        error(libc::EIO, "the storage failed")
    }
}
