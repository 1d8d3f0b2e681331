//! The owner of one memory mapping.

use std::{
    io,
    ops::Index,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    ptr::{self, NonNull},
    rc::Rc,
    slice,
    sync::atomic::{AtomicU8, AtomicU64, Ordering},
};

use platform::{huge_page_size, page_size};
use rustix::{
    fs::{MemfdFlags, SealFlags},
    mm::{self, MapFlags, ProtFlags},
};

use crate::{
    error::{CancelCheck, Context, Result, ensure},
    range::Range,
};

/// Long work on memory checks this often whether it is cancelled.
pub const CHUNK: u64 = 32 << 20;

/// Others write to this memory at any time, so it is reached by raw pointer, or one atomic word
/// at a time.
pub struct Mapping {
    start: NonNull<u8>,
    length: usize,
}

impl Mapping {
    /// Zeroed memory of this process alone.
    pub fn private(length: u64) -> io::Result<Self> {
        Self::map(None, Range::new(0, length), MapFlags::PRIVATE)
    }

    /// Zeroed memory, and a descriptor by which another process can map it but not resize it.
    pub fn sealed(length: u64) -> io::Result<(Self, OwnedFd)> {
        let file =
            rustix::fs::memfd_create("fiorpma", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        rustix::fs::ftruncate(&file, length)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        let mapping = Self::map(Some(file.as_fd()), Range::new(0, length), MapFlags::SHARED)?;
        Ok((mapping, file))
    }

    /// Fails unless a CPU flush is all that a write through the mapping needs.
    pub fn synchronous(file: BorrowedFd<'_>, part: Range) -> io::Result<Self> {
        Self::map(Some(file), part, MapFlags::SHARED_VALIDATE | MapFlags::SYNC)
    }

    /// Synchronous where the file allows it.
    pub fn shared(file: BorrowedFd<'_>, part: Range) -> io::Result<Self> {
        Self::synchronous(file, part).or_else(|cause| match cause.raw_os_error() {
            Some(libc::EOPNOTSUPP | libc::EINVAL) => Self::map(Some(file), part, MapFlags::SHARED),
            _ => Err(cause),
        })
    }

    fn map(file: Option<BorrowedFd<'_>>, part: Range, flags: MapFlags) -> io::Result<Self> {
        // DAX knows its own alignment.
        let wish = match !flags.contains(MapFlags::SYNC) && part.length >= huge_page_size() {
            true => place_for_huge_pages(part),
            false => ptr::null_mut(),
        };
        let (length, access) = (part.length as usize, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: without MAP_FIXED the address is only a wish, so no existing memory is touched.
        let start = unsafe {
            match file {
                Some(file) => mm::mmap(wish, length, access, flags, file, part.offset),
                None => mm::mmap_anonymous(wish, length, access, flags),
            }
        }?;
        let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::AddrNotAvailable)?;
        Ok(Self { start, length })
    }

    pub fn whole(&self) -> Range {
        Range::new(0, self.length as u64)
    }

    /// The start of `part`. Panics unless all of it is mapped.
    pub fn at(&self, part: Range) -> NonNull<u8> {
        assert!(
            part.fits_in(self.length as u64),
            "{part} is outside the mapping"
        );
        // SAFETY: the offset lies within the mapping.
        unsafe { self.start.add(part.offset as usize) }
    }

    /// For what this program's own jobs share for as long as it runs, and no peer can reach.
    pub fn leak_words(self) -> &'static [AtomicU64] {
        let Self { start, length } = *Box::leak(Box::new(self));
        // SAFETY: the pages stay, they are aligned, and any bits are an AtomicU64.
        unsafe { slice::from_raw_parts(start.as_ptr().cast(), length / 8) }
    }

    /// As [`Self::leak_words`].
    pub fn leak_bytes(self) -> &'static [AtomicU8] {
        let words = self.leak_words();
        // SAFETY: nobody has the words, and any bits are an AtomicU8.
        unsafe { slice::from_raw_parts(words.as_ptr().cast(), size_of_val(words)) }
    }

    /// Stores a log's tail all at once, and after all that this thread has stored before.
    pub fn store_tail(&self, offset: u64, value: u64) -> Result<()> {
        self.tail_at(offset)?
            .store(value.to_le(), Ordering::Release);
        Ok(())
    }

    pub fn tail_at(&self, offset: u64) -> Result<&AtomicU64> {
        check_tail_alignment(offset)?;
        // SAFETY: the word is mapped and aligned, and any bits are an AtomicU64.
        Ok(unsafe { AtomicU64::from_ptr(self.at(Range::new(offset, 8)).as_ptr().cast()) })
    }

    /// For fresh DRAM, and a wish: the kernel may have none to give. Most systems give shared
    /// memory huge pages only on a collapse, which needs one small page to start from.
    pub fn ask_for_huge_pages(&self, check_cancel: CancelCheck<'_>) -> Result<()> {
        let mut outcome = self.advise(self.whole(), libc::MADV_HUGEPAGE);
        let mut offsets =
            (0..self.length as u64 / huge_page_size()).map(|page| page * huge_page_size());
        while let (Ok(()), Some(offset)) = (&outcome, offsets.next()) {
            check_cancel()?;
            let advise = |length, advice| self.advise(Range { offset, length }, advice);
            outcome = advise(page_size(), libc::MADV_POPULATE_WRITE)
                .and_then(|()| advise(huge_page_size(), libc::MADV_COLLAPSE));
        }
        if let Err(cause) = outcome {
            log::info!("the workspace may lack huge pages: {cause}");
        }
        Ok(())
    }

    /// Takes the page faults of `part` now, so that no I/O is charged for them. Changes no byte.
    pub fn fault_in(&self, part: Range, check_cancel: CancelCheck<'_>) -> Result<()> {
        for chunk in chunks(part) {
            check_cancel()?;
            match self.advise(chunk, libc::MADV_POPULATE_WRITE) {
                // Linux before 5.14, or a device that does not take this advice.
                Err(cause) if cause.raw_os_error() == Some(libc::EINVAL) => self.touch(chunk),
                outcome => outcome
                    .context("cannot fault the workspace in")
                    .map_err(|error| {
                        error.advise("free some memory or disk space, or lower size")
                    })?,
            }
        }
        Ok(())
    }

    fn advise(&self, part: Range, advice: i32) -> io::Result<()> {
        let lead = (part.offset % page_size()) as usize;
        let start = self.at(part).as_ptr().wrapping_sub(lead);
        // SAFETY: the pages are this mapping's, and no advice of ours changes their contents.
        match unsafe { libc::madvise(start.cast(), lead + part.length as usize, advice) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    fn touch(&self, part: Range) {
        for offset in (part.offset..part.end())
            .step_by(page_size() as usize)
            .chain([part.end() - 1])
        {
            // SAFETY: `at` has checked the byte, and it is accessed atomically.
            let byte = unsafe { AtomicU8::from_ptr(self.at(Range { offset, length: 1 }).as_ptr()) };
            // Whether it matches or not, this is a write access that leaves the value as it is.
            _ = byte.compare_exchange(0, 0, Ordering::Relaxed, Ordering::Relaxed);
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let start = self.start.as_ptr().cast();
        // SAFETY: this is the whole mapping, and whatever uses it holds on to this owner.
        _ = unsafe { mm::munmap(start, self.length) };
    }
}

/// A tail that crosses a boundary of 8 bytes could be torn.
pub fn check_tail_alignment(place: u64) -> Result<()> {
    ensure!(
        place % 8 == 0,
        EINVAL,
        "append_log=1 cannot work: the server's workspace starts at no multiple of 8 bytes, so the \
         tail could be torn; change offset on the server"
    );
    Ok(())
}

/// Some words of a mapping, which stays for as long as they do.
#[derive(Clone)]
pub struct Words {
    first: NonNull<AtomicU64>,
    count: usize,
    _mapping: Rc<Mapping>,
}

impl Words {
    /// Panics unless all are mapped.
    pub fn new(mapping: &Rc<Mapping>, first: usize, count: usize) -> Self {
        let bytes = |words: usize| (words as u64).checked_mul(8).expect("they can be mapped");
        Self {
            first: mapping.at(Range::new(bytes(first), bytes(count))).cast(),
            count,
            _mapping: Rc::clone(mapping),
        }
    }
}

impl Index<usize> for Words {
    type Output = AtomicU64;

    fn index(&self, index: usize) -> &AtomicU64 {
        assert!(index < self.count);
        // SAFETY: the word is mapped and aligned, and any bits are an AtomicU64.
        unsafe { self.first.add(index).as_ref() }
    }
}

/// A free address at which the huge pages of this part of a file line up with the CPU's.
fn place_for_huge_pages(part: Range) -> *mut libc::c_void {
    let room = part.length.saturating_add(huge_page_size()) as usize;
    // SAFETY: the kernel picks the address, and the mapping is removed unused.
    let free = unsafe {
        let free = mm::mmap_anonymous(ptr::null_mut(), room, ProtFlags::empty(), MapFlags::PRIVATE);
        free.and_then(|free| mm::munmap(free, room).map(|()| free))
    };
    free.map_or(ptr::null_mut(), |free| {
        let lead = (part.offset as usize).wrapping_sub(free.addr()) % huge_page_size() as usize;
        free.wrapping_byte_add(lead)
    })
}

pub fn chunks(part: Range) -> impl Iterator<Item = Range> {
    let offsets = (part.offset..part.end()).step_by(CHUNK as usize);
    offsets.map(move |offset| Range::new(offset, CHUNK.min(part.end() - offset)))
}
