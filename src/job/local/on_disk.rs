//! A local job's disk, under the same storage that a server has.

use std::{collections::VecDeque, time::Duration};

use fio_abi::IoId;
use record::Counters;

use crate::{
    client::Action,
    config::LocalConfig,
    error::{Context, Result},
    limits::{DISK_PIECE, MAX_TRANSFERS},
    polling::{LONGEST_PAUSE, Wait},
    range::Range,
    storage::{Geometry, OnDisk, Order, Staged, Storage, Task},
    transport::poll_set::{PollSet, Waitable},
    workspace::{Buffers, DiskFile, Drive, Mapping},
};

/// The area of fio's buffers. Each of its units has another, for when its buffer will not do.
const BUFFERS: usize = 0;

#[derive(Clone, Default)]
struct Unit {
    /// Whole sectors, for a direct I/O that its own buffer is too short or misplaced for.
    bounce: Option<Buffers>,
    /// Of a read that runs through that: where it lands, and where it is to go.
    delivery: Option<(Range, usize)>,
}

pub struct LocalDisk {
    storage: OnDisk<Drive>,
    geometry: Geometry,
    buffers: Buffers,
    units: Vec<Unit>,
    /// Beyond those that the storage takes at a time.
    waiting: VecDeque<(IoId, Action)>,
    running: usize,
    spins: bool,
    poll_set: PollSet,
}

impl LocalDisk {
    pub fn new(
        file: DiskFile,
        buffers: Buffers,
        depth: usize,
        config: &LocalConfig,
    ) -> Result<Self> {
        let (size, credits) = (file.window.length, depth.min(MAX_TRANSFERS.into()));
        let drive = Drive::new(file, 1, credits)?;
        let geometry = drive.geometry(size);
        let mut storage = OnDisk::new(drive, geometry, config.disk_flush, 1, DISK_PIECE);
        storage.admit(0, credits);
        storage.attach(BUFFERS, Some(buffers.clone()));
        Ok(Self {
            storage,
            geometry,
            buffers,
            units: vec![Unit::default(); depth],
            waiting: VecDeque::with_capacity(depth),
            running: 0,
            spins: config.spins,
            poll_set: PollSet::new(1),
        })
    }

    pub fn facts(&self) -> &record::Disk {
        self.storage.disk().facts()
    }

    pub fn counters(&self) -> Counters {
        let mut counters = Counters::default();
        self.storage.add_to(&mut counters);
        counters
    }

    pub fn issue(&mut self, ios: &[(IoId, Action)], done: &mut VecDeque<IoId>) -> Result<()> {
        self.waiting.extend(ios);
        self.step(done)
    }

    pub fn step(&mut self, done: &mut VecDeque<IoId>) -> Result<()> {
        let room = usize::from(MAX_TRANSFERS) - self.running;
        for _ in 0..room.min(self.waiting.len()) {
            let (id, action) = self.waiting.pop_front().expect("it is there");
            self.start(id, action)?;
        }
        let mut first_failure = Ok(());
        self.storage.progress(&Duration::ZERO, |task, outcome| {
            self.running -= 1;
            let Unit { bounce, delivery } = &mut self.units[task.number as usize];
            if let Some((bounce, (from, to))) = bounce.as_ref().zip(delivery.take()) {
                bounce.copy_to(from.offset as usize, &self.buffers, to, from.length);
            }
            match outcome {
                Ok(()) => done.push_back(task.number as IoId),
                Err(cause) => first_failure = first_failure.clone().and(Err(cause)),
            }
        })?;
        first_failure
    }

    fn start(&mut self, id: IoId, action: Action) -> Result<()> {
        let order = match action {
            Action::Sync => Order::Flush(&[]),
            Action::Write { buffer, range } => Order::Write(self.stage(id, buffer, range, true)?),
            Action::Read { buffer, range } => Order::Read(self.stage(id, buffer, range, false)?),
        };
        let task = Task {
            slice: 0,
            connection: 0,
            number: id.into(),
            bytes: 0,
            taken: Duration::ZERO,
            is_durable: !matches!(action, Action::Read { .. }),
            tail: None,
            medium: None,
        };
        self.storage.start(task, order, &Duration::ZERO);
        self.running += 1;
        Ok(())
    }

    /// Nothing is copied unless direct I/O needs it.
    fn stage(&mut self, id: IoId, buffer: usize, range: Range, writes: bool) -> Result<Staged> {
        let is_whole = self.geometry.is_whole_sectors(range);
        let is_fit = |sector| match is_whole {
            true => (self.buffers.address() + buffer) as u64 % sector == 0,
            false => writes,
        };
        let Some(sector) = self.geometry.sector.filter(|&sector| !is_fit(sector)) else {
            let (area, place) = (BUFFERS, buffer as u64);
            return Ok(Staged { range, area, place });
        };
        let (area, unit) = (1 + id as usize, &mut self.units[id as usize]);
        let place = (self.geometry.origin + range.offset) % sector;
        let size = (place + range.length).next_multiple_of(sector);
        let bounce = match unit.bounce.take().filter(|it| it.length() >= size) {
            Some(bounce) => bounce,
            None => Mapping::private(size)
                .context("cannot get memory for an I/O")?
                .into(),
        };
        match writes {
            true => self
                .buffers
                .copy_to(buffer, &bounce, place as usize, range.length),
            false => unit.delivery = Some((Range::new(place, range.length), buffer)),
        }
        self.storage
            .attach(area, Some(unit.bounce.insert(bounce).clone()));
        Ok(Staged { range, area, place })
    }

    pub fn is_drained(&self) -> bool {
        self.running == 0 && self.waiting.is_empty()
    }

    /// Until there may be something to step for, and not for long.
    pub fn wait(&mut self) -> Result<()> {
        let has_room = self.running < MAX_TRANSFERS.into();
        let wait = match self.storage.has_work() || has_room && !self.waiting.is_empty() {
            true => Wait::Nothing,
            false if self.spins => Wait::Spin,
            false => Wait::Sleep(LONGEST_PAUSE),
        };
        self.poll_set.wait(&mut self.storage, wait)
    }
}

impl Waitable for OnDisk<Drive> {
    fn arm(&mut self, set: &mut PollSet, _: Duration) -> bool {
        self.disk().descriptor().inspect(|it| set.add(it)).is_some()
    }

    fn take_events(&mut self, _: &PollSet, _: Duration) -> Result<()> {
        Ok(())
    }

    fn relax(&self) {
        Storage::relax(self);
    }
}
