//! Runs programs on other hosts through the user's own `ssh`.
//!
//! One login to each host starts `fiorpma agent` there, which takes requests on its standard input
//! and ends, with all that it has started, when that input does. So nothing listens on any port.

pub mod agent;
mod destination;
mod facts;
mod login;
mod protocol;
mod refusal;
mod session;

pub use destination::Destination;
pub use facts::{Facts, RdmaAddress};
pub use login::{Logins, Options};
pub use refusal::Refusal;
pub use session::Job;
