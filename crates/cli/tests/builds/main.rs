//! The plugin in builds of fio that no table has, and on arm64.

mod arm64;
mod changed;
#[path = "../common/mod.rs"]
mod common;
mod layout_files;
mod trial;
