//! Finds where a fio binary keeps what an ioengine needs: from its DWARF, from a layout file, or
//! from the table of known releases, in that order.
#![forbid(unsafe_code)]

mod dwarf;
mod elf;
mod file;
mod measure;
mod needs;
mod search;
pub mod table;

pub use elf::Elf;
pub use file::{LayoutFile, Store};
pub use measure::{measure, probe_source};
pub use needs::Values;
pub use search::{DEBUG_FOLDER, Origin, find, from_dwarf, remedy};
