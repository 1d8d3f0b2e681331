//! The memory that a server offers, and how each kind of it is made persistent.

mod budget;
pub mod cache;
mod mapping;
mod source;

use std::{
    fs::File,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::FileExt,
    },
    ptr::NonNull,
    rc::Rc,
    slice,
    sync::atomic::AtomicU8,
};

pub use budget::{Budget, Claim, CloneGroup};
pub use mapping::{Mapping, check_tail_alignment, chunks};
pub use source::Source;

use platform::System;
use record::{Backing, BackingKind};

use crate::{
    error::{CancelCheck, Context, Error, Result},
    range::Range,
};

/// How the bytes that clients have written become persistent.
pub trait Storage {
    /// Starts to write `range` back. The range lies within the workspace.
    fn flush(&mut self, range: Range) -> Result<()>;

    /// Stores a log's tail all at once, and starts to write it back.
    fn move_tail(&mut self, tail: Range, value: u64) -> Result<()>;

    /// Returns when everything flushed so far is persistent.
    fn fence(&mut self) -> Result<()>;

    /// Makes everything flushed so far persistent ahead of any later store. It need not wait.
    fn order(&mut self) -> Result<()> {
        self.fence()
    }
}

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
    #[inline]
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
        let (mapping, file) = match sharing {
            Sharing::Private => Mapping::private(size).map(|mapping| (mapping, None)),
            Sharing::Shared => Mapping::sealed(size).map(|(mapping, file)| (mapping, Some(file))),
        }
        .context(format_args!("size={size}: cannot get that much DRAM"))
        .map_err(|error| error.advise("lower size"))?;
        let file = file.map(|descriptor| MappedFile {
            descriptor,
            offset: 0,
            alignment: platform::page_size(),
        });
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

/// An ordinary file behind DRAM. DMA into the file's own pages would not mark them dirty.
struct StagedFile {
    source: Source,
    offset: u64,
}

pub struct Workspace {
    memory: Rc<Memory>,
    staged: Option<StagedFile>,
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
            staged: None,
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
        let (backing, numa_node, offset) = (source.backing, source.numa_node, window.offset);

        let (memory, staged) = if backing.kind.is_staged() {
            let memory = Memory::dram(window.length, backing, sharing, check_cancel)?;
            for chunk in chunks(memory.window) {
                check_cancel()?;
                // SAFETY: `at` has checked the range, and nobody else knows this memory yet.
                let bytes = unsafe {
                    slice::from_raw_parts_mut(memory.at(chunk).as_ptr(), chunk.length as usize)
                };
                let read = source.file.read_exact_at(bytes, offset + chunk.offset);
                read.context("cannot read it")?;
            }
            // SAFETY: ignoring a signal installs no code. `ulimit -f` then gives an error, not
            // death.
            unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
            (memory, Some(StagedFile { source, offset }))
        } else {
            let memory = Memory::mapped(source.file, window, source.alignment, backing)?;
            memory.mapping.fault_in(memory.window, check_cancel)?;
            (memory, None)
        };
        Ok(Self {
            memory: memory.settled(),
            staged,
            numa_node,
            _lock: Some(lock),
            claim: None,
        })
    }

    pub fn memory(&self) -> Rc<Memory> {
        Rc::clone(&self.memory)
    }

    /// Writes `bytes` as a local program would, and starts to write them back.
    pub fn store(&mut self, offset: u64, bytes: &[AtomicU8]) -> Result<()> {
        let range = Range::new(offset, bytes.len() as u64);
        let (from, to) = (bytes.as_ptr().cast::<u8>(), self.memory.at(range).as_ptr());
        if self.staged.is_some() {
            // SAFETY: `at` has checked the range, and the slice holds as many bytes.
            unsafe { from.copy_to(to, bytes.len()) };
            return self.flush(range);
        }
        // SAFETY: as above, and the caller's bytes are no part of the workspace.
        unsafe { libpmem_sys::pmem_memcpy_nodrain(to.cast(), from.cast(), bytes.len()) };
        Ok(())
    }

    pub fn load(&self, offset: u64, bytes: &[AtomicU8]) {
        let from = self.memory.at(Range::new(offset, bytes.len() as u64));
        // SAFETY: `at` has checked the range, and atomics may be written through a shared slice.
        unsafe { (from.as_ptr()).copy_to(bytes.as_ptr().cast_mut().cast(), bytes.len()) };
    }

    pub fn numa_node(&self) -> Option<u32> {
        self.numa_node
            .or_else(|| numa_node_of(self.memory.at(Range::default()).addr().get()))
    }

    #[inline]
    fn drain(&self) -> Result<()> {
        let Some(staged) = &self.staged else {
            // SAFETY: a fence touches no memory.
            unsafe { libpmem_sys::pmem_drain() };
            return Ok(());
        };
        staged.explain(staged.source.file.sync_data())
    }
}

impl StagedFile {
    fn explain(&self, outcome: std::io::Result<()>) -> Result<()> {
        let path = self.source.path.display();
        let remedy = "nothing unsaved was acknowledged; free some space or check the disk";
        outcome
            .context(format_args!("cannot save to filename={path}"))
            .map_err(|error| error.advise(remedy))
    }
}

impl Storage for Workspace {
    #[inline]
    fn flush(&mut self, range: Range) -> Result<()> {
        let (start, length) = (self.memory.at(range).as_ptr(), range.length as usize);
        let Some(staged) = &self.staged else {
            cache::order_cleans();
            // DRAM is flushed too, so that its figures include the cost.
            // SAFETY: `at` has checked that the range is mapped.
            unsafe { libpmem_sys::pmem_flush(start.cast(), length) };
            return Ok(());
        };
        // SAFETY: `at` has checked the range. A client may write to it meanwhile, but only the
        // kernel reads these bytes.
        let bytes = unsafe { slice::from_raw_parts(start, length) };
        let offset = staged.offset + range.offset;
        staged.explain(staged.source.file.write_all_at(bytes, offset))
    }

    #[inline]
    fn move_tail(&mut self, tail: Range, value: u64) -> Result<()> {
        let (mapping, place) = (&self.memory.mapping, tail.inside(self.memory.window).offset);
        match &self.staged {
            Some(staged) => check_tail_alignment(staged.offset + tail.offset)?,
            None if cache::store_past_cache(mapping.tail_at(place)?, value) => return Ok(()),
            None => {}
        }
        mapping.store_tail(place, value)?;
        self.flush(tail)
    }

    #[inline]
    fn fence(&mut self) -> Result<()> {
        self.drain().map(|()| cache::await_write_backs())
    }

    #[inline]
    fn order(&mut self) -> Result<()> {
        self.drain().map(|()| cache::order_cleans())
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
