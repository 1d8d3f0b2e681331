//! What this host has, as the kernel describes it. The plugin and the command both ask here, so
//! they cannot disagree about it.
#![forbid(unsafe_code)]

mod dax;
mod disk;
mod dram;
mod huge_pages;
mod interface;
pub mod limits;
mod machine;
mod medium;
mod mounts;
mod port;
pub mod rdma;
mod run_queue;
mod system;

pub use dax::{DAX_DEVICES, DaxDevice, Device, Flushing};
pub use interface::interface_statistics;
pub use machine::{cpu_numa_node, huge_page_size, page_size, usable_cpus};
pub use run_queue::RunQueue;
pub use system::System;
