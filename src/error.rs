//! The one error type: a kind for the code, a sentence for the user and an errno for fio.

use std::{fmt, io, ops::Deref};

use record::rules::Conflict;

use platform::limits;

pub type Result<T> = std::result::Result<T, Error>;

/// Long waits call this between short ones. Its error ends the wait.
pub type CancelCheck<'a> = &'a dyn Fn() -> Result<()>;

/// What the code does about an error. It never goes by the message or the errno.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Failed,
    /// The user ended the job, which is no failure.
    Stopped,
    /// The server cannot be reached now, and another attempt may succeed.
    TryAgain,
    /// The peer or the device has broken the protocol.
    Protocol,
    TimedOut,
    /// The server has sent the reason for its own failure.
    ServerFailed,
    PortInUse,
}

impl Kind {
    /// What fio is told of an error of this kind.
    pub fn errno(self) -> i32 {
        match self {
            Self::Failed => libc::EIO,
            Self::Stopped => libc::ECANCELED,
            Self::TryAgain => libc::EAGAIN,
            Self::Protocol => libc::EPROTO,
            Self::TimedOut => libc::ETIMEDOUT,
            Self::ServerFailed => libc::EREMOTEIO,
            Self::PortInUse => libc::EADDRINUSE,
        }
    }
}

/// Says what failed, why, and what to do about it. It is boxed, so that the I/O path's results fit
/// in registers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Details {
    pub kind: Kind,
    pub errno: i32,
    pub message: String,
}

impl Error {
    #[cold]
    pub fn new(errno: i32, message: String) -> Self {
        Self(Box::new(Details {
            kind: Kind::Failed,
            errno,
            message,
        }))
    }

    /// For a failed call. If `errno` means that this process has hit a limit, it names the limit.
    pub fn of_call(errno: i32, message: String) -> Self {
        let error = Self::new(errno, message);
        match (errno, limits::address_space()) {
            // Descriptors on their way through a socket count against the same limit.
            (libc::EMFILE | libc::ETOOMANYREFS, _) => error.advise(format_args!(
                "raise `ulimit -n`, which is {}",
                limits::open_files()
            )),
            (libc::ENFILE, _) => error.advise("raise the system's limit, fs.file-max"),
            (libc::ENOMEM, Some(bytes)) => {
                error.advise(format_args!("raise `ulimit -v`, which is {}", bytes / 1024))
            }
            _ => error,
        }
    }

    pub fn stopped() -> Self {
        failure!(Kind::Stopped, "stopped")
    }

    pub fn is_stop(&self) -> bool {
        self.kind == Kind::Stopped
    }

    #[must_use]
    pub fn of_kind(mut self, kind: Kind) -> Self {
        self.0.kind = kind;
        self
    }

    /// Puts `what` ahead of the message.
    #[must_use]
    pub fn within(mut self, what: impl fmt::Display) -> Self {
        self.0.message = format!("{what}: {}", self.message);
        self
    }

    /// Puts `remedy` behind the message.
    #[must_use]
    pub fn advise(mut self, remedy: impl fmt::Display) -> Self {
        self.0.message = format!("{}; {remedy}", self.message);
        self
    }
}

impl Deref for Error {
    type Target = Details;

    fn deref(&self) -> &Details {
        &self.0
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
            Error::of_call(errno, format!("{what}: {cause}"))
        })
    }
}

/// An [`Error`] from the name of an errno or a [`Kind`], and a format string.
macro_rules! failure {
    (Kind::$kind:ident, $($message:tt)+) => {{
        let kind = $crate::error::Kind::$kind;
        $crate::error::Error::new(kind.errno(), format!($($message)+)).of_kind(kind)
    }};
    ($errno:ident, $($message:tt)+) => {
        $crate::error::Error::new(libc::$errno, format!($($message)+))
    };
}

/// An [`Error`] of the kind [`Kind::TryAgain`], from a format string.
macro_rules! try_again {
    ($($message:tt)+) => { $crate::error::failure!(Kind::TryAgain, $($message)+) };
}

/// Returns a [`failure!`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($failure:tt)+) => {
        if !$condition {
            return Err($crate::error::failure!($($failure)+));
        }
    };
}

pub(crate) use {ensure, failure, try_again};

impl From<Conflict> for Error {
    fn from(conflict: Conflict) -> Self {
        let errno = match conflict {
            Conflict::FlushAtClassicServer
            | Conflict::FlushNotOffered
            | Conflict::CopyNotOffered
            | Conflict::DiskUnstaged
            | Conflict::CopyOnly
            | Conflict::ClassicOnFaultyPaging => libc::EOPNOTSUPP,
            _ => libc::EINVAL,
        };
        Self::new(errno, conflict.refusal())
    }
}
