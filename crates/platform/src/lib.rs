//! What this host has, as the kernel describes it. The plugin and the command both ask here, so
//! they cannot disagree about it.
#![forbid(unsafe_code)]

mod system;

pub use system::System;
