//! The memory that a server offers, and how each kind of it is made persistent.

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

pub use mapping::{Mapping, PAGE, chunks};
pub use source::Source;

use crate::{
    error::{Context, Result, ensure},
    machine,
    patience::GoOn,
    protocol::{Backing, BackingKind, Range},
    server::Medium,
};

/// Whether another process has to map the workspace too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    Private,
    Shared,
}

/// A workspace's bytes. A transport holds on to this while a peer can reach them.
pub struct Memory {
    mapping: Mapping,
    /// The workspace within the mapping, and within `file`.
    window: Range,
    file: Option<(OwnedFd, u64)>,
    pub backing: Backing,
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
        let (file, alignment) = self.file.as_ref()?;
        Some((file.as_fd(), self.window.offset, *alignment))
    }

    fn dram(size: u64, backing: Backing, sharing: Sharing, go_on: GoOn<'_>) -> Result<Self> {
        if let Some(available) = machine::available_memory() {
            ensure!(
                size <= available,
                ENOMEM,
                "size={size} does not fit: this workspace is held whole in DRAM, and {available} \
                 bytes are available; lower size"
            );
        }
        let (mapping, file) = match sharing {
            Sharing::Private => Mapping::private(size).map(|mapping| (mapping, None)),
            Sharing::Shared => {
                Mapping::sealed(size).map(|(mapping, file)| (mapping, Some((file, PAGE))))
            }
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
}

impl Workspace {
    pub fn in_dram(size: u64, sharing: Sharing, go_on: GoOn<'_>) -> Result<Self> {
        let backing = Backing {
            kind: BackingKind::Dram,
            persistent: false,
        };
        let memory = Rc::new(Memory::dram(size, backing, sharing, go_on)?);
        Ok(Self {
            memory,
            staged: None,
            numa_node: None,
            _lock: None,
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
        let must_fit = |size: u64| {
            ensure!(
                window.length > 0 && window.fits_in(size),
                ERANGE,
                "it has {size} bytes, so a workspace of size={} at offset={} does not fit, and the \
                 server grows nothing; lower size or offset",
                window.length,
                window.offset
            );
            Ok(())
        };
        must_fit(source.size)?;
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
            let mapping = Mapping::pmem(&path).context("libpmem cannot map it")?;
            must_fit(mapping.length())?;
            mapping.fault_in(window, go_on)?;
            (
                Memory {
                    mapping,
                    window,
                    file: Some((file.into(), alignment)),
                    backing,
                },
                None,
            )
        };
        Ok(Self {
            memory: Rc::new(memory),
            staged,
            numa_node,
            _lock: Some(lock),
        })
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

/// Whether the platform flushes CPU caches when the power fails.
pub fn has_eadr() -> bool {
    // SAFETY: it takes no arguments and only reads sysfs.
    unsafe { libpmem_sys::pmem_has_auto_flush() == 1 }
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
