//! Raw bindings to librpma, and to the few libibverbs calls that describe a device.
#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]
#![allow(clippy::all, reason = "bindgen writes this crate")]

use std::ffi::{c_char, c_int};

include!(concat!(env!("OUT_DIR"), "/bindings.rs"));

/// The librpma release that these bindings were made from.
pub const VERSION: &str = env!("LIBRPMA_VERSION");

unsafe extern "C" {
    /// Sends each line of librpma's log, formatted, to `sink`.
    pub fn librpma_sys_log_to(sink: unsafe extern "C" fn(rpma_log_level, *const c_char)) -> c_int;
}
