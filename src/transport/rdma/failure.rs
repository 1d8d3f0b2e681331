//! Why a call of a back end failed: which call, with what errno, and what that really means.
#![forbid(unsafe_code)]

use std::{fmt, io};

use platform::{System, limits};

use crate::error::Error;

pub type Outcome<T> = Result<T, Failure>;

/// The call of libibverbs or librdmacm that failed, as far as anyone acts on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    CreateId,
    BindAddress,
    /// Of an address or a route.
    Resolve,
    CreateQueuePair,
    /// A completion queue, or a shared receive queue.
    CreateQueue,
    RegisterMemory,
    Connect,
    Accept,
    /// There was no event, or one of another sort than was expected.
    TakeEvent,
    /// The event was a change of address, which asks nothing of us.
    PassEvent,
    Other,
}

#[derive(Debug)]
pub struct Failure {
    pub call: Call,
    /// That call's own errno, if it is known, and 0 if it set none.
    pub errno: Option<i32>,
    error: Error,
}

impl Failure {
    #[cold]
    pub fn of(call: Call, name: &str, errno: i32) -> Self {
        let text = match errno {
            0 => format!("{name} failed"),
            _ => format!("{name} failed: {}", io::Error::from_raw_os_error(errno)),
        };
        Self::new(call, Some(errno), text)
    }

    /// fio gets `EIO`, unless a limit of this process or of the card is to blame.
    #[cold]
    pub fn new(call: Call, errno: Option<i32>, text: String) -> Self {
        use Call::*;
        let (errno, error) = match (call, errno) {
            // That is librdmacm's account of any device node that it cannot open. ENOENT comes
            // from its second try, under /dev/char, if another thread has just freed a descriptor.
            (
                CreateId | BindAddress | Resolve,
                Some(libc::ENOMEM | libc::ENODEV | libc::ENOENT),
            ) if limits::descriptors_are_short() => {
                let error = Error::of_call(libc::EMFILE, "too many open files".into());
                (Some(libc::EMFILE), error)
            }
            (_, Some(limit @ (libc::EMFILE | libc::ENFILE))) => {
                (errno, Error::of_call(limit, text))
            }
            (RegisterMemory | CreateQueuePair | CreateQueue, Some(libc::ENOMEM | libc::EPERM)) => {
                (errno, blame_pinning(text))
            }
            (CreateQueuePair | CreateQueue, Some(libc::EINVAL | libc::E2BIG)) => {
                let message = format!(
                    "the card refuses queues of this size, though they are within the limits that \
                     it reports; lower iodepth or cq_mod ({text})"
                );
                (errno, Error::new(libc::EINVAL, message))
            }
            (CreateQueuePair | CreateQueue, Some(0)) => {
                let message = format!(
                    "the driver refuses a queue and gives no cause, as bnxt_re does for one that \
                     is too long, and siw for one that follows exactly 576 KiB of others in a \
                     process; lower iodepth, or have fewer connections or threaded jobs in this \
                     fio ({text})"
                );
                (errno, Error::new(libc::EIO, message))
            }
            _ => (errno, Error::new(libc::EIO, text)),
        };
        Self { call, errno, error }
    }

    pub fn lacks_descriptors(&self) -> bool {
        matches!(self.errno, Some(libc::EMFILE | libc::ENFILE))
    }

    /// Adds a remedy that holds for one back end alone.
    #[must_use]
    pub fn advise(self, remedy: &str) -> Self {
        let error = self.error.advise(remedy);
        Self { error, ..self }
    }

    /// The error for the user, who was trying to do `what`.
    #[cold]
    pub fn during(self, what: impl fmt::Display) -> Error {
        self.error.within(what)
    }
}

/// Pinning memory, for a registration or a queue, counts against `ulimit -l`.
fn blame_pinning(text: String) -> Error {
    match limits::locked_memory(&System::real()) {
        Some(limit) => Error::new(libc::ENOMEM, text).advise(format_args!(
            "the locked-memory limit is {limit} bytes (`ulimit -l` {}), for all that this process \
             registers; raise it with `ulimit -l unlimited`, or with memlock in \
             /etc/security/limits.conf",
            limit / 1024
        )),
        None => Error::new(libc::EIO, text)
            .advise("the kernel or the device cannot pin that much; lower size or iodepth"),
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let (call, errno) = (Call::Other, None);
        Self { call, errno, error }
    }
}
