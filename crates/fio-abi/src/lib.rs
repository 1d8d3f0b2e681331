//! An external fio ioengine in safe Rust, as one binary for every fio release.
//!
//! A library implements [`Plugin`] and [`Engine`], exports an [`Ops`] under each of its engine
//! names, and calls [`load`] from a constructor. Link it with `-z nodelete`, because fio calls
//! `dlclose` while its threads still hold destructors.
//!
//! This crate finds where the running fio keeps its fields, and knows in which order it calls an engine.
//! No offset leaves it, and no panic gets past it.

mod driver;
mod engine;
mod engine_options;
mod error;
mod hooks;
mod host;
mod io;
mod job;
mod layout;
mod ops;
mod option;
mod raw;

pub use engine::{Engine, Plugin, Prepared, Queued};
pub use engine_options::EngineOption;
pub use error::{Error, Halt};
pub use fio_layout::Origin;
pub use hooks::load;
pub use host::{is_daemon, is_read_only, is_server, log_error, now};
pub use io::{Direction, File, Io, IoId};
pub use job::{Buffers, Job};
pub use ops::Ops;
pub use option::JobOption;
