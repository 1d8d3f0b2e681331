//! The conditions of a run: one line for people, and the `report_file` record.
#![forbid(unsafe_code)]

mod conditions;
mod file;
mod record;

pub use self::record::{Identity, Outcome, Served, log_line, record};
pub use conditions::{Conditions, describe, describe_local};
pub use file::ReportFile;
