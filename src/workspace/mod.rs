//! The memory that a server offers, and how each kind of it is made persistent.

mod budget;
mod mapping;
mod source;

use std::{
    fs::File,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::fs::FileExt,
    },
    path::PathBuf,
    ptr::NonNull,
    rc::Rc,
    slice,
};

pub use budget::{Budget, Claim, Family};
pub use mapping::{Mapping, PAGE, chunks};
pub use source::Source;

use platform::System;

use crate::{
    error::{Context, Result},
    patience::GoOn,
    protocol::{Backing, BackingKind, Range},
    server::Medium,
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
    file: Option<MappedFile>,
    pub backing: Backing,
}

struct MappedFile {
    descriptor: OwnedFd,
    /// Of the workspace.
    offset: u64,
    alignment: u64,
}

impl Memory {
    /// The start of `range` of the workspace. Panics unless all of it is inside.
    #[inline]
    pub fn at(&self, range: Range) -> NonNull<u8> {
        assert!(
            range.fits_in(self.window.length),
            "{range} is outside the workspace"
        );
        self.mapping.at(Range {
            offset: self.window.offset + range.offset,
            ..range
        })
    }

    /// How another process can map the workspace: the file, the workspace's offset in it, and the
    /// alignment that a mapping needs.
    pub fn shared_file(&self) -> Option<(BorrowedFd<'_>, u64, u64)> {
        let file = self.file.as_ref()?;
        Some((file.descriptor.as_fd(), file.offset, file.alignment))
    }

    /// Maps only what `window` needs. libpmem's own call would map a whole device, and crashes on
    /// one that hangs off no NVDIMM region.
    fn mapped(file: File, window: Range, alignment: u64, backing: Backing) -> Result<Self> {
        let lead = window.offset % alignment;
        let part = Range {
            offset: window.offset - lead,
            length: (lead + window.length).next_multiple_of(alignment),
        };
        let mapping = match backing.kind {
            BackingKind::Fsdax => Mapping::synchronous(file.as_fd(), part),
            _ => Mapping::shared(file.as_fd(), part),
        };
        Ok(Self {
            mapping: mapping.context(format_args!("cannot map the {part}"))?,
            window: Range {
                offset: lead,
                ..window
            },
            file: Some(MappedFile {
                descriptor: file.into(),
                offset: window.offset,
                alignment,
            }),
            backing,
        })
    }

    fn dram(size: u64, backing: Backing, sharing: Sharing, go_on: GoOn<'_>) -> Result<Self> {
        let (mapping, file) = match sharing {
            Sharing::Private => Mapping::private(size).map(|mapping| (mapping, None)),
            Sharing::Shared => Mapping::sealed(size).map(|(mapping, descriptor)| {
                (
                    mapping,
                    Some(MappedFile {
                        descriptor,
                        offset: 0,
                        alignment: PAGE,
                    }),
                )
            }),
        }
        .context(format_args!("size={size}: cannot get that much DRAM"))
        .map_err(|error| error.advise("lower size"))?;
        let window = Range {
            offset: 0,
            length: size,
        };
        mapping.ask_for_huge_pages(go_on)?;
        mapping.fault_in(window, go_on)?;
        Ok(Self {
            mapping,
            window,
            file,
            backing,
        })
    }
}

/// An ordinary file behind DRAM. DMA into the file's own pages would not mark them dirty.
struct StagedFile {
    file: File,
    path: PathBuf,
    offset: u64,
}

pub struct Workspace {
    memory: Rc<Memory>,
    staged: Option<StagedFile>,
    numa_node: Option<u32>,
    _lock: Option<File>,
    _claim: Option<Claim>,
}

impl Workspace {
    pub fn in_dram(size: u64, sharing: Sharing, go_on: GoOn<'_>) -> Result<Self> {
        let backing = source::backing_of(BackingKind::Dram, None)?;
        let memory = Rc::new(Memory::dram(size, backing, sharing, go_on)?);
        Ok(Self {
            memory,
            staged: None,
            numa_node: None,
            _lock: None,
            _claim: None,
        })
    }

    pub fn in_source(
        source: Source,
        window: Range,
        sharing: Sharing,
        go_on: GoOn<'_>,
    ) -> Result<Self> {
        let name = format!("filename={}", source.path.display());
        Self::open(source, window, sharing, go_on).map_err(|error| error.within(name))
    }

    fn open(source: Source, window: Range, sharing: Sharing, go_on: GoOn<'_>) -> Result<Self> {
        source.check_fit(window)?;
        if sharing == Sharing::Private {
            source.check_registrable(&System::real())?;
        }
        let lock = source.lock(window)?;
        let Source {
            path,
            backing,
            file,
            alignment,
            numa_node,
            ..
        } = source;

        let (memory, staged) = if backing.kind.is_staged() {
            let memory = Memory::dram(window.length, backing, sharing, go_on)?;
            for chunk in chunks(memory.window) {
                go_on()?;
                // SAFETY: `at` has checked the range, and nobody else knows this memory yet.
                let bytes = unsafe {
                    slice::from_raw_parts_mut(memory.at(chunk).as_ptr(), chunk.length as usize)
                };
                file.read_exact_at(bytes, window.offset + chunk.offset)
                    .context("cannot read it")?;
            }
            // SAFETY: ignoring a signal installs no code. `ulimit -f` then gives an error, not
            // death.
            unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
            (
                memory,
                Some(StagedFile {
                    file,
                    path,
                    offset: window.offset,
                }),
            )
        } else {
            let memory = Memory::mapped(file, window, alignment, backing)?;
            memory.mapping.fault_in(memory.window, go_on)?;
            (memory, None)
        };
        Ok(Self {
            memory: Rc::new(memory),
            staged,
            numa_node,
            _lock: Some(lock),
            _claim: None,
        })
    }

    /// Keeps `claim` for as long as the memory.
    #[must_use]
    pub fn holding(self, claim: Claim) -> Self {
        Self {
            _claim: Some(claim),
            ..self
        }
    }

    pub fn memory(&self) -> Rc<Memory> {
        Rc::clone(&self.memory)
    }

    pub fn numa_node(&self) -> Option<u32> {
        self.numa_node
            .or_else(|| numa_node_of(self.memory.at(Range::default()).addr().get()))
    }
}

impl StagedFile {
    fn explain(&self, outcome: std::io::Result<()>) -> Result<()> {
        outcome
            .context(format_args!(
                "cannot save to filename={}",
                self.path.display()
            ))
            .map_err(|error| {
                error.advise("nothing unsaved was acknowledged; free some space or check the disk")
            })
    }
}

impl Medium for Workspace {
    #[inline]
    fn flush(&mut self, range: Range) -> Result<()> {
        let (start, length) = (self.memory.at(range).as_ptr(), range.length as usize);
        match &self.staged {
            // DRAM is flushed too, so that its figures include the cost.
            None => {
                // SAFETY: `at` has checked that the range is mapped.
                unsafe { libpmem_sys::pmem_flush(start.cast(), length) };
                Ok(())
            }
            Some(staged) => {
                // SAFETY: `at` has checked the range. A client may write to it meanwhile, but only
                // the kernel reads these bytes.
                let bytes = unsafe { slice::from_raw_parts(start, length) };
                staged.explain(
                    staged
                        .file
                        .write_all_at(bytes, staged.offset + range.offset),
                )
            }
        }
    }

    fn fence(&mut self) -> Result<()> {
        match &self.staged {
            None => {
                // SAFETY: a fence touches no memory.
                unsafe { libpmem_sys::pmem_drain() };
                Ok(())
            }
            Some(staged) => staged.explain(staged.file.sync_data()),
        }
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
