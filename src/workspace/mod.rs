//! The memory or the disk that a server offers, and how each kind is made persistent.

mod budget;
mod buffers;
pub mod cache;
mod disk;
mod lock;
mod mapping;
mod source;

use std::{
    fs::File,
    os::fd::{AsFd, OwnedFd},
    ptr::NonNull,
    rc::Rc,
};

pub use budget::{Budget, Claim, CloneGroup};
pub use buffers::Buffers;
pub use disk::{DiskFile, Drive};
pub use mapping::{Mapping, Words, check_tail_alignment, chunks};
pub use source::Source;

use platform::System;
use record::{Backing, BackingKind};

use self::buffers::Areas;
use crate::{
    error::{CancelCheck, Context, Error, Result, ensure},
    protocol::{Range, Tail},
    storage::{Flusher, Staged},
};

/// Whether another process has to map the workspace too. Otherwise a card registers it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    Private,
    Shared,
}

/// A workspace's bytes. A transport holds on to this while a peer can reach them.
pub struct Memory {
    mapping: Mapping,
    /// The workspace within the mapping.
    window: Range,
    pub file: Option<MappedFile>,
    pub backing: Backing,
}

/// How another process can map the workspace.
pub struct MappedFile {
    pub descriptor: OwnedFd,
    /// Of the workspace.
    pub offset: u64,
    pub alignment: u64,
}

impl Memory {
    /// The start of `range` of the workspace. Panics unless all of it is inside.
    pub fn at(&self, range: Range) -> NonNull<u8> {
        self.mapping.at(range.inside(self.window))
    }

    /// Maps only what `window` needs. libpmem's own call would map a whole device, and crashes on
    /// one that hangs off no NVDIMM region.
    fn mapped(file: File, window: Range, alignment: u64, backing: Backing) -> Result<Self> {
        let part = window.aligned(alignment);
        let mapping = match backing.kind {
            BackingKind::Fsdax => Mapping::synchronous(file.as_fd(), part),
            _ => Mapping::shared(file.as_fd(), part),
        };
        let mapping = mapping.context(format_args!("cannot map the {part}"));
        let advise = |error: Error| match (backing.kind, error.errno) {
            (BackingKind::Dram, libc::ENOMEM) => error.advise(
                "too few huge pages are free, so raise vm.nr_hugepages or the mount's size, or \
                 lower size",
            ),
            _ => error,
        };
        Ok(Self {
            mapping: mapping.map_err(advise)?,
            window: Range::new(window.offset - part.offset, window.length),
            file: Some(MappedFile {
                descriptor: file.into(),
                offset: window.offset,
                alignment,
            }),
            backing,
        })
    }

    fn dram(
        size: u64,
        backing: Backing,
        sharing: Sharing,
        check_cancel: CancelCheck<'_>,
    ) -> Result<Self> {
        let (mapping, file) = fresh(size, sharing)
            .context(format_args!("size={size}: cannot get that much DRAM"))
            .map_err(|error| error.advise("lower size"))?;
        let window = mapping.whole();
        mapping.ask_for_huge_pages(check_cancel)?;
        mapping.fault_in(window, check_cancel)?;
        Ok(Self {
            mapping,
            window,
            file,
            backing,
        })
    }

    /// Notes what pages the memory has got, now that it is faulted in.
    fn settled(mut self) -> Rc<Self> {
        let whole = self.mapping.whole();
        let start = self.mapping.at(whole).addr().get() as u64;
        // The kernel does not count the huge pages of fsdax.
        if self.backing.kind != BackingKind::Fsdax {
            self.backing.huge_pages = System::real().has_huge_pages(start..start + whole.length);
        }
        Rc::new(self)
    }
}

fn fresh(size: u64, sharing: Sharing) -> std::io::Result<(Mapping, Option<MappedFile>)> {
    if sharing == Sharing::Private {
        return Ok((Mapping::private(size)?, None));
    }
    let (mapping, descriptor) = Mapping::sealed(size)?;
    let file = MappedFile {
        descriptor,
        offset: 0,
        alignment: platform::page_size(),
    };
    Ok((mapping, Some(file)))
}

/// One connection's staging memory, faulted in.
pub fn staging(size: u64, sharing: Sharing) -> Result<(Buffers, Option<MappedFile>)> {
    let make = || {
        // The kernel would sooner kill a process than refuse. Asking takes longer than a small one.
        let available = (size >= 1 << 20).then(|| System::real().available_memory());
        ensure!(
            available
                .flatten()
                .is_none_or(|available| size <= available / 2),
            ENOMEM,
            "this host has too little memory left"
        );
        let (mapping, file) = fresh(size, sharing).context("cannot map it")?;
        mapping.ask_for_huge_pages(&|| Ok(()))?;
        mapping.fault_in(mapping.whole(), &|| Ok(()))?;
        Ok((mapping.into(), file))
    };
    make().map_err(|error: Error| {
        let error = error.within(format_args!("cannot get {size} bytes of staging memory"));
        error.advise("lower staging_size")
    })
}

/// A workspace that is memory.
pub struct Workspace {
    memory: Rc<Memory>,
    staging: Areas,
    numa_node: Option<u32>,
    _lock: Option<File>,
    /// Kept for as long as the memory.
    pub claim: Option<Claim>,
}

impl Workspace {
    pub fn in_dram(size: u64, sharing: Sharing, check_cancel: CancelCheck<'_>) -> Result<Self> {
        let backing = source::backing_of(BackingKind::Dram, None)?;
        let memory = Memory::dram(size, backing, sharing, check_cancel)?.settled();
        Ok(Self {
            memory,
            staging: Areas::default(),
            numa_node: None,
            _lock: None,
            claim: None,
        })
    }

    pub fn in_source(
        source: Source,
        window: Range,
        sharing: Sharing,
        check_cancel: CancelCheck<'_>,
    ) -> Result<Self> {
        source.check_fit(window)?;
        if sharing == Sharing::Private {
            source.check_registrable(&System::real())?;
        }
        let lock = source.lock(window)?;
        let memory = Memory::mapped(source.file, window, source.alignment, source.backing)?;
        memory.mapping.fault_in(memory.window, check_cancel)?;
        Ok(Self {
            memory: memory.settled(),
            staging: Areas::default(),
            numa_node: source.numa_node,
            _lock: Some(lock),
            claim: None,
        })
    }

    pub fn memory(&self) -> Rc<Memory> {
        Rc::clone(&self.memory)
    }

    /// Writes `range` from the buffers as a local program would, and starts to write it back.
    pub fn write(&mut self, range: Range, buffers: &Buffers, offset: usize) {
        self.copy_in(range, buffers.at(offset, range.length), 0);
    }

    /// `from` has the range's length, and is no part of the workspace.
    fn copy_in(&self, range: Range, from: NonNull<u8>, flags: u32) {
        let (to, length) = (self.memory.at(range).as_ptr(), range.length as usize);
        let flags = flags | libpmem_sys::PMEM_F_MEM_NODRAIN;
        // SAFETY: `at` has checked both ends.
        unsafe { libpmem_sys::pmem_memcpy(to.cast(), from.as_ptr().cast(), length, flags) };
    }

    pub fn read(&self, range: Range, buffers: &Buffers, offset: usize) {
        let (from, to) = (self.memory.at(range), buffers.at(offset, range.length));
        // SAFETY: `at` has checked both, and any bytes may be written to buffers.
        unsafe { from.copy_to(to, range.length as usize) };
    }

    pub fn numa_node(&self) -> Option<u32> {
        self.numa_node
            .or_else(|| numa_node_of(self.memory.at(Range::default()).addr().get()))
    }
}

fn drain() {
    // SAFETY: a fence touches no memory.
    unsafe { libpmem_sys::pmem_drain() };
}

impl Flusher for Workspace {
    fn attach(&mut self, area: usize, memory: Option<Buffers>) {
        self.staging.set(area, memory);
    }

    fn flush(&mut self, range: Range) -> Result<()> {
        let (start, length) = (self.memory.at(range).as_ptr(), range.length as usize);
        cache::order_cleans();
        // DRAM is flushed too, so that its figures include the cost.
        // SAFETY: `at` has checked that the range is mapped.
        unsafe { libpmem_sys::pmem_flush(start.cast(), length) };
        Ok(())
    }

    fn store(&mut self, staged: Staged) {
        let from = self.staging.at(staged);
        self.copy_in(staged.range, from, libpmem_sys::PMEM_F_MEM_NONTEMPORAL);
    }

    fn load(&mut self, staged: Staged) {
        self.read(
            staged.range,
            self.staging.get(staged.area),
            staged.place as usize,
        );
    }

    fn move_tail(&mut self, Tail { place: tail, value }: Tail) -> Result<()> {
        let (mapping, place) = (&self.memory.mapping, tail.inside(self.memory.window).offset);
        if cache::store_past_cache(mapping.tail_at(place)?, value) {
            return Ok(());
        }
        mapping.store_tail(place, value)?;
        self.flush(tail)
    }

    fn fence(&mut self) -> Result<()> {
        drain();
        cache::await_write_backs();
        Ok(())
    }

    fn order(&mut self) -> Result<()> {
        drain();
        cache::order_cleans();
        Ok(())
    }
}

/// The NUMA node of the page at `address`, where the kernel knows one.
pub fn numa_node_of(address: usize) -> Option<u32> {
    const NODE_OF_ADDRESS: usize = 1 | 2; // MPOL_F_NODE | MPOL_F_ADDR
    let mut node: u32 = 0;
    // SAFETY: the kernel writes only `node`, and checks `address` itself.
    let status = unsafe {
        libc::syscall(
            libc::SYS_get_mempolicy,
            &raw mut node,
            0usize,
            0usize,
            address,
            NODE_OF_ADDRESS,
        )
    };
    (status == 0).then_some(node)
}
