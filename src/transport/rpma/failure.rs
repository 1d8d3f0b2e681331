//! Why a librpma call failed. librpma returns "provider error", and tells the rest only to its log.
#![forbid(unsafe_code)]

use std::{fmt, io};

use platform::{System, limits};

use crate::error::Error;

/// The call below librpma that failed, as far as anyone acts on it.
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
    /// There was no event, or one of another sort than librpma expected.
    TakeEvent,
    Other,
}

const CALLS: [(&str, Call); 11] = [
    ("rdma_create_id(", Call::CreateId),
    ("rdma_bind_addr(", Call::BindAddress),
    ("rdma_resolve_", Call::Resolve),
    ("rdma_create_qp", Call::CreateQueuePair),
    ("ibv_create_cq(", Call::CreateQueue),
    ("ibv_create_srq(", Call::CreateQueue),
    ("ibv_reg_mr(", Call::RegisterMemory),
    ("rdma_connect(", Call::Connect),
    ("rdma_accept(", Call::Accept),
    ("rdma_get_cm_event(", Call::TakeEvent),
    ("Unexpected event", Call::TakeEvent),
];

#[derive(Debug)]
pub struct Failure {
    pub call: Call,
    /// That call's own errno, if the log gave it.
    pub errno: Option<i32>,
    pub error: Error,
}

impl Failure {
    /// `line` is from the log, such as "ibv_reg_mr() failed: Cannot allocate memory". `reported` is
    /// the errno for fio, unless a limit of this process is to blame.
    pub fn new(what: &dyn fmt::Display, line: &str, reported: i32) -> Self {
        let (call, errno) = parse(line);
        let error = Error::new(reported, format!("{what}: {line}"));
        let (errno, error) = match (call, errno) {
            // That is librdmacm's account of any device node that it cannot open.
            (
                Call::CreateId | Call::BindAddress | Call::Resolve,
                Some(libc::ENOMEM | libc::ENODEV),
            ) if limits::descriptors_are_short() => {
                let message = format!("{what}: too many open files");
                (Some(libc::EMFILE), Error::of_call(libc::EMFILE, message))
            }
            (_, Some(limit @ (libc::EMFILE | libc::ENFILE))) => {
                (errno, Error::of_call(limit, error.message))
            }
            (
                Call::RegisterMemory | Call::CreateQueuePair | Call::CreateQueue,
                Some(libc::ENOMEM | libc::EPERM),
            ) => (errno, blame_pinning(error)),
            (Call::CreateQueuePair | Call::CreateQueue, Some(libc::EINVAL)) => {
                let message = format!(
                    "{what}: the card refuses queues of this size, though they are within the limits \
                     that it reports; lower iodepth or cq_mod ({line})"
                );
                (errno, Error::new(libc::EINVAL, message))
            }
            _ => (errno, error),
        };
        Self { call, errno, error }
    }

    pub fn lacks_descriptors(&self) -> bool {
        matches!(self.errno, Some(libc::EMFILE | libc::ENFILE))
    }
}

fn parse(line: &str) -> (Call, Option<i32>) {
    let call = CALLS.iter().find(|(name, _)| line.contains(name));
    let words = line.rsplit(": ").next().unwrap_or_default();
    let has_these_words = |&errno: &i32| {
        let text = io::Error::from_raw_os_error(errno).to_string();
        text.rsplit_once(" (").is_some_and(|(its, _)| its == words)
    };
    (
        call.map_or(Call::Other, |&(_, call)| call),
        (1..=libc::EHWPOISON).find(has_these_words),
    )
}

/// Pinning memory, for a registration or a queue, counts against `ulimit -l`.
fn blame_pinning(error: Error) -> Error {
    match limits::locked_memory(&System::real()) {
        Some(limit) => Error {
            errno: libc::ENOMEM,
            ..error
        }
        .advise(format_args!(
            "the locked-memory limit is {limit} bytes (`ulimit -l` {}), for all that this process \
             registers; raise it with `ulimit -l unlimited`, or with memlock in \
             /etc/security/limits.conf",
            limit / 1024
        )),
        None => {
            error.advise("the kernel or the device cannot pin that much; lower size or iodepth")
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self {
            call: Call::Other,
            errno: None,
            error,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_gives_the_call_and_its_errno() {
        #[rustfmt::skip]
        let cases = [
            ("rdma_create_qp_ex(max_send_wr=9) failed: Invalid argument", Call::CreateQueuePair, Some(libc::EINVAL)),
            ("rdma_bind_addr(addr=::1) failed: No such device", Call::BindAddress, Some(libc::ENODEV)),
            ("rdma_resolve_route(timeout_ms=400) failed: No such device or address", Call::Resolve, Some(libc::ENXIO)),
            ("ibv_create_comp_channel() failed: Too many open files in system", Call::Other, Some(libc::ENFILE)),
            ("Unexpected event received: RDMA_CM_EVENT_ADDR_CHANGE", Call::TakeEvent, None),
        ];
        for (line, call, errno) in cases {
            assert_eq!(parse(line), (call, errno), "{line}");
        }
    }
}
