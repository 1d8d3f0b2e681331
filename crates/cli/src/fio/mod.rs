//! Drives fio, which does all the measuring.

mod host;
mod job_file;
mod message;
pub mod output;
pub mod probe;
mod processes;
mod program;

pub use host::Host;
pub use job_file::{JobFile, Literal};
pub use message::Message;
pub use output::Output;
pub use processes::{Process, Processes, Started, WaitError};
pub use program::{Fio, LAYOUTS, engine_at, literal_path, release_name};
