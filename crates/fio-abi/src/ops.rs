//! The symbol by which fio finds an engine.

use std::{cell::UnsafeCell, ffi::CStr};

use crate::{layout::IoengineOps, raw::Struct};

/// Room for any release's `struct ioengine_ops`.
pub type Table = [u64; 128];
pub const EMPTY: Table = [0; 128];

/// Export one as `ioengine`, or under a name that `ioengine=` is to find.
#[repr(C)]
pub struct Ops {
    // First, because it is all that fio sees.
    table: UnsafeCell<Table>,
    pub(crate) name: &'static CStr,
}

// SAFETY: the table is written once, at load and before any job exists; from then on it is fio's.
unsafe impl Sync for Ops {}

impl Ops {
    pub const fn new(name: &'static CStr) -> Self {
        let table = UnsafeCell::new(EMPTY);
        Self { table, name }
    }

    pub(crate) fn table(&'static self) -> Struct<IoengineOps> {
        // SAFETY: the table is static, and `Host` has checked that this release's fits in it.
        unsafe { Struct::new(self.table.get().cast()) }
    }
}
