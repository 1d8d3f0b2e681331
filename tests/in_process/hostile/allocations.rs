//! An allocator that counts, for each thread.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allocated {
    pub calls: usize,
    pub bytes: usize,
}

impl Allocated {
    pub const NOTHING: Self = Self { calls: 0, bytes: 0 };
}

thread_local! {
    static SO_FAR: Cell<Allocated> = const { Cell::new(Allocated::NOTHING) };
}

/// What this thread allocates while it does `work`.
pub fn during<T>(work: impl FnOnce() -> T) -> (T, Allocated) {
    SO_FAR.set(Allocated::NOTHING);
    (work(), SO_FAR.get())
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work. The default `realloc` and `alloc_zeroed` come here.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Allocated { calls, bytes } = SO_FAR.get();
        SO_FAR.set(Allocated {
            calls: calls + 1,
            bytes: bytes.saturating_add(layout.size()),
        });
        // SAFETY: the caller's promise is passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise is passed on.
        unsafe { System.dealloc(memory, layout) }
    }
}
