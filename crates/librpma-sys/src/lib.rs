//! Raw bindings to librpma. Nothing links to it: [`Librpma::new`] loads it.
#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]
#![allow(clippy::all, reason = "bindgen writes this crate")]

use std::ffi::c_char;

include!(concat!(env!("OUT_DIR"), "/bindings.rs"));

pub const SONAME: &str = "librpma.so.0";

/// The release that the declarations were compared with, if the build found one.
pub const VERSION: Option<&str> = option_env!("LIBRPMA_VERSION");

unsafe extern "C" {
    /// A function for `rpma_log_set_function` that sends each line, formatted, to `sink`.
    pub fn librpma_sys_logger(
        sink: unsafe extern "C" fn(rpma_log_level_t, *const c_char),
    ) -> logger;
}
