//! The memory that a server offers, and how each kind of it is made persistent.

mod budget;
mod buffers;
pub mod cache;
mod mapping;
mod source;

use std::{
    fs::File,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::fs::FileExt,
    },
    ptr::NonNull,
    rc::Rc,
    slice,
};

pub use budget::{Budget, Claim, CloneGroup};
pub use buffers::Buffers;
pub use mapping::{Mapping, Words, check_tail_alignment, chunks};
pub use source::Source;

use platform::System;
use record::{Backing, BackingKind};

use crate::{
    error::{CancelCheck, Context, Error, Result},
    protocol::{Range, Tail},
    storage::Flusher,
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

    /// Writes `range` from the buffers as a local program would, and starts to write it back.
    pub fn store(&mut self, range: Range, buffers: &Buffers, offset: usize) -> Result<()> {
        let (from, to) = (buffers.at(offset, range.length), self.memory.at(range));
        let length = range.length as usize;
        if self.staged.is_some() {
            // SAFETY: `at` has checked both.
            unsafe { from.copy_to(to, length) };
            return self.flush(range);
        }
        // SAFETY: as above, and the buffers are no part of the workspace.
        unsafe {
            libpmem_sys::pmem_memcpy_nodrain(to.as_ptr().cast(), from.as_ptr().cast(), length)
        };
        Ok(())
    }

    pub fn load(&self, range: Range, buffers: &Buffers, offset: usize) {
        let (from, to) = (self.memory.at(range), buffers.at(offset, range.length));
        // SAFETY: `at` has checked both, and any bytes may be written to buffers.
        unsafe { from.copy_to(to, range.length as usize) };
    }

    pub fn numa_node(&self) -> Option<u32> {
        self.numa_node
            .or_else(|| numa_node_of(self.memory.at(Range::default()).addr().get()))
    }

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
    fn save(&self, memory: &Memory, mut rest: Range) -> std::io::Result<()> {
        while rest.length > 0 {
            let (file, start) = (
                self.source.file.as_raw_fd(),
                memory.at(rest).as_ptr().cast(),
            );
            let offset = (self.offset + rest.offset) as i64;
            // SAFETY: `at` has checked the range. A client may write to it meanwhile, but only the
            // kernel reads these bytes.
            match unsafe { libc::pwrite(file, start, rest.length as usize, offset) } {
                ..0 => match std::io::Error::last_os_error() {
                    cause if cause.kind() == std::io::ErrorKind::Interrupted => {}
                    cause => return Err(cause),
                },
                0 => return Err(std::io::ErrorKind::WriteZero.into()),
                done => rest = Range::new(rest.offset + done as u64, rest.length - done as u64),
            }
        }
        Ok(())
    }

    fn explain(&self, outcome: std::io::Result<()>) -> Result<()> {
        let path = self.source.path.display();
        let remedy = "nothing unsaved was acknowledged; free some space or check the disk";
        outcome
            .context(format_args!("cannot save to filename={path}"))
            .map_err(|error| error.advise(remedy))
    }
}

impl Flusher for Workspace {
    fn flush(&mut self, range: Range) -> Result<()> {
        let (start, length) = (self.memory.at(range).as_ptr(), range.length as usize);
        let Some(staged) = &self.staged else {
            cache::order_cleans();
            // DRAM is flushed too, so that its figures include the cost.
            // SAFETY: `at` has checked that the range is mapped.
            unsafe { libpmem_sys::pmem_flush(start.cast(), length) };
            return Ok(());
        };
        staged.explain(staged.save(&self.memory, range))
    }

    fn move_tail(&mut self, Tail { place: tail, value }: Tail) -> Result<()> {
        let (mapping, place) = (&self.memory.mapping, tail.inside(self.memory.window).offset);
        match &self.staged {
            Some(staged) => check_tail_alignment(staged.offset + tail.offset)?,
            None if cache::store_past_cache(mapping.tail_at(place)?, value) => return Ok(()),
            None => {}
        }
        mapping.store_tail(place, value)?;
        self.flush(tail)
    }

    fn fence(&mut self) -> Result<()> {
        self.drain().map(|()| cache::await_write_backs())
    }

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
