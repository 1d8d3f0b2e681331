//! The storage of a server job, for either kind of workspace.

use record::{Counters, Disk, DiskFlush};

use super::placement::Opened;
use crate::{
    error::{Result, ensure},
    limits::{DISK_PIECE, FLUSH_PIECE, MAX_TRANSFERS},
    polling::Clock,
    server::{Settings, StagingTerms},
    storage::{InPlace, OnDisk, Order, SliceId, Storage, Task},
    transport::Buffers,
    workspace::{Drive, Workspace},
};

/// The unit of staging memory where no sector is larger, so that no two I/Os share a cache line.
const CACHE_LINE: u32 = 64;

pub enum AnyStorage {
    Memory(InPlace<Workspace>),
    Disk(Box<OnDisk<Drive>>),
}

macro_rules! either {
    ($any:expr, $storage:ident => $call:expr) => {
        match $any {
            AnyStorage::Memory($storage) => $call,
            AnyStorage::Disk($storage) => $call,
        }
    };
}

/// `origin` is where the workspace starts on its medium.
pub fn staging_terms(staging_size: u64, origin: u64, disk: Option<&Disk>) -> Result<StagingTerms> {
    let sector = disk.and_then(|disk| disk.sector_size);
    let unit = sector.unwrap_or(0).max(CACHE_LINE);
    ensure!(
        staging_size >= unit.into(),
        EINVAL,
        "staging_size={staging_size} is less than the disk's sector of {unit} bytes; raise it"
    );
    Ok(StagingTerms {
        most: staging_size - staging_size % u64::from(unit),
        unit,
        origin,
        disk: disk.map(|disk| disk.access),
    })
}

impl AnyStorage {
    pub fn new(opened: Opened, settings: &Settings, flush: DiskFlush) -> Result<Self> {
        let (connections, credits) = (
            settings.connections.into(),
            settings.credits().min(MAX_TRANSFERS).into(),
        );
        Ok(match opened {
            Opened::Memory(workspace) => Self::Memory(InPlace::new(
                workspace,
                connections,
                settings.slots.into(),
                FLUSH_PIECE,
            )),
            Opened::Disk(file) => {
                let drive = Drive::new(file, connections, credits)?;
                let geometry = drive.geometry(settings.slice_size());
                Self::Disk(OnDisk::new(drive, geometry, flush, connections, DISK_PIECE).into())
            }
        })
    }

    pub fn drive(&self) -> Option<&Drive> {
        match self {
            Self::Memory(_) => None,
            Self::Disk(storage) => Some(storage.disk()),
        }
    }
}

impl Storage for AnyStorage {
    fn admit(&mut self, slice: SliceId, tasks: usize) {
        either!(self, storage => storage.admit(slice, tasks))
    }

    fn attach(&mut self, area: usize, memory: Option<Buffers>) {
        either!(self, storage => storage.attach(area, memory))
    }

    fn start(&mut self, task: Task, order: Order<'_>, clock: &dyn Clock) {
        either!(self, storage => storage.start(task, order, clock))
    }

    fn has_work(&mut self) -> bool {
        either!(self, storage => storage.has_work())
    }

    fn progress(&mut self, clock: &dyn Clock, on_done: impl FnMut(Task, Result<()>)) -> Result<()> {
        either!(self, storage => storage.progress(clock, on_done))
    }

    fn relax(&self) {
        either!(self, storage => storage.relax())
    }

    fn add_to(&self, counters: &mut Counters) {
        either!(self, storage => storage.add_to(counters))
    }
}
