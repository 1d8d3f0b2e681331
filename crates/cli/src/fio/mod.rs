//! Drives fio, which does all the measuring.

mod child;
mod host;
mod job_file;
pub mod logs;
mod message;
pub mod output;
pub mod probe;
mod processes;
mod program;
mod token;

pub use child::{Event, Input, Stop, lines};
pub use host::Host;
pub use job_file::{JobFile, Literal};
pub use message::{BACKGROUND, Message, is_beyond_librpma, is_port_in_use};
pub use output::Output;
pub use processes::{Process, Processes, Started, WaitError};
pub use program::{Fio, LAYOUTS, Program, engine_at, literal_path, release_name};
pub use token::{Token, random_word};
