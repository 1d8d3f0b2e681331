//! Raw bindings to libibverbs and librdmacm.
#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]
#![allow(clippy::all, reason = "bindgen writes this crate")]

include!(concat!(env!("OUT_DIR"), "/bindings.rs"));

/// The FLUSH operation, which rdma-core has from release 45. It is declared here so that a build
/// against older headers can use it wherever the library and the device turn out to have it.
pub mod flush {
    use super::ibv_qp_ex;

    pub const SEND_OPERATION: u64 = 1 << 11;
    pub const DEVICE_GLOBAL: u64 = 1 << 38;
    pub const DEVICE_PERSISTENT: u64 = 1 << 39;
    /// Among a device's operations on memory that is paged on demand.
    pub const PAGED: u32 = 1 << 6;
    pub const ACCESS_GLOBAL: u32 = 1 << 8;
    pub const ACCESS_PERSISTENT: u32 = 1 << 9;
    pub const TYPE_GLOBAL: u8 = 1;
    pub const TYPE_PERSISTENT: u8 = 2;
    const LEVEL_RANGE: u8 = 0;

    /// `ibv_wr_flush`, for a range.
    ///
    /// # Safety
    /// The queue pair must have been created with [`SEND_OPERATION`], and be between `wr_start`
    /// and `wr_complete`.
    pub unsafe fn add(qp: *mut ibv_qp_ex, key: u32, address: u64, length: usize, kind: u8) {
        type Flush = unsafe extern "C" fn(*mut ibv_qp_ex, u32, u64, usize, u8, u8);
        // SAFETY: `wr_atomic_write` and then `wr_flush` follow `wr_abort`.
        unsafe {
            let flush = (&raw const (*qp).wr_abort).add(2).cast::<Flush>().read();
            flush(qp, key, address, length, kind, LEVEL_RANGE)
        }
    }
}

/// The ATOMIC WRITE operation, which rdma-core has from release 44. It is declared as FLUSH is.
pub mod atomic_write {
    use super::ibv_qp_ex;

    pub const SEND_OPERATION: u64 = 1 << 12;
    pub const DEVICE: u64 = 1 << 40;
    pub const PAGED: u32 = 1 << 7;

    /// `ibv_wr_atomic_write`, which copies the bytes.
    ///
    /// # Safety
    /// As for [`super::flush::add`].
    pub unsafe fn add(qp: *mut ibv_qp_ex, key: u32, address: u64, bytes: &[u8; 8]) {
        type Write = unsafe extern "C" fn(*mut ibv_qp_ex, u32, u64, *const u8);
        // SAFETY: `wr_atomic_write` follows `wr_abort`.
        unsafe {
            let write = (&raw const (*qp).wr_abort).add(1).cast::<Write>().read();
            write(qp, key, address, bytes.as_ptr())
        }
    }
}
