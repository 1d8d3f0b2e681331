//! What the CPU's caches need of a write, on each architecture.

use std::{arch::asm, sync::atomic::AtomicU64};

/// The size of a line, or 64 where the C library cannot tell.
pub fn line_size() -> usize {
    // SAFETY: the call takes no pointer.
    let size = unsafe { libc::sysconf(libc::_SC_LEVEL1_DCACHE_LINESIZE) };
    usize::try_from(size)
        .ok()
        .filter(|&it| it > 0)
        .unwrap_or(64)
}

/// Fetches the line at `address`, which need not be mapped, for a write.
pub fn prefetch_for_write(address: *const u8) {
    // SAFETY: a prefetch changes nothing and cannot fault.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

pub fn prefetch_for_read(word: &AtomicU64) {
    // SAFETY: a prefetch changes nothing and cannot fault.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetcht0 [{}]", in(reg) word.as_ptr(), options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pldl1keep, [{}]", in(reg) word.as_ptr(), options(nostack, readonly, preserves_flags));
    }
}

/// Stores a word all at once and straight to memory, which spares fetching and flushing its line.
/// [`await_write_backs`] must follow. False, with nothing stored, where the CPU has no such store.
pub fn store_past_cache(_word: &AtomicU64, _value: u64) -> bool {
    // SAFETY: an atomic is aligned, and may be written through a shared reference.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        asm!("movnti [{}], {}", in(reg) _word.as_ptr(), in(reg) _value, options(nostack, preserves_flags));
    }
    cfg!(target_arch = "x86_64")
}

/// On arm64 an acquiring load does not hold back a cache clean, which could so run before the
/// request's data has come, and libpmem's fence does not wait for one. x86-64 needs nothing here.
pub fn order_cleans() {
    // SAFETY: a barrier touches no memory.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        asm!("dsb sy", options(nostack, preserves_flags));
    }
}

/// Runs no further instruction until every earlier store and flush is complete. libpmem's fence
/// holds back only stores, so a reading of the clock would overtake it and miss the write-back.
pub fn await_write_backs() {
    // SAFETY: a barrier touches no memory.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mfence", "lfence", options(nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("dsb sy", "isb", options(nostack, preserves_flags));
    }
}
