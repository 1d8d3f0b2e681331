//! The one error type: a sentence for the user and an errno for fio.

use std::{fmt, io};

pub type Result<T> = std::result::Result<T, Error>;

/// Says what failed, why, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub errno: i32,
    pub message: String,
}

impl Error {
    /// The user ended the job, which is no failure.
    pub fn stopped() -> Self {
        failure!(ECANCELED, "stopped")
    }

    pub fn is_stop(&self) -> bool {
        self.errno == libc::ECANCELED
    }

    /// Puts `what` ahead of the message.
    #[must_use]
    pub fn within(self, what: impl fmt::Display) -> Self {
        let message = format!("{what}: {}", self.message);
        Self { message, ..self }
    }

    /// Puts `remedy` behind the message.
    #[must_use]
    pub fn advise(self, remedy: impl fmt::Display) -> Self {
        let message = format!("{}; {remedy}", self.message);
        Self { message, ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Names the operation that a system call's error belongs to.
pub trait Context<T> {
    fn context(self, what: impl fmt::Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for std::result::Result<T, E> {
    fn context(self, what: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| {
            let cause = cause.into();
            let errno = cause.raw_os_error().unwrap_or(libc::EIO);
            let remedy = match errno {
                libc::EMFILE => "; raise `ulimit -n`",
                _ => "",
            };
            let message = format!("{what}: {cause}{remedy}");
            Error { errno, message }
        })
    }
}

/// An [`Error`] from the name of an errno and a format string.
macro_rules! failure {
    ($errno:ident, $($message:tt)+) => {
        $crate::error::Error { errno: libc::$errno, message: format!($($message)+) }
    };
}

/// Returns a [`failure!`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($failure:tt)+) => {
        if !$condition {
            return Err($crate::error::failure!($($failure)+));
        }
    };
}

pub(crate) use {ensure, failure};
