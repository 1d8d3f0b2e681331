//! Why a job ends early.

/// A failure, as fio reports it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub errno: i32,
    /// fio's own summary gets the part before the first semicolon.
    pub message: String,
}

impl Error {
    pub(crate) fn new(errno: i32, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { errno, message }
    }
}

#[derive(Debug)]
pub enum Halt {
    /// The engine has noticed that fio is stopping the job, which is no failure.
    Stopped,
    Failed(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}
