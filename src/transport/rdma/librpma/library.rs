//! How librpma is loaded and called: its lock, its log, and its errors.

use std::{
    cell::Cell,
    ffi::{CStr, c_char, c_int},
    io,
    os::fd::RawFd,
    ptr::{self, NonNull},
};

use librpma_sys::{self as sys, Librpma};
use once_cell::sync::OnceCell;
use parking_lot::{ReentrantMutex, ReentrantMutexGuard};

use crate::{
    error::{CancelCheck, Error, Result, failure},
    polling::LONGEST_PAUSE,
    transport::rdma::{
        cm::{clear_errno, make_nonblocking},
        failure::{Call, Failure, Outcome},
    },
};

static LIBRARY: OnceCell<Librpma> = OnceCell::new();

/// Guards the calls that librpma does not make thread-safe. No I/O takes it.
static LOCK: ReentrantMutex<()> = ReentrantMutex::new(());

thread_local! {
    /// librpma returns "provider error", and tells the cause only to its log.
    static CAUSE: Cell<Option<String>> = const { Cell::new(None) };
}

/// The calls below librpma, as its log names them.
const CALLS: [(&str, Call); 12] = [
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
    ("RDMA_CM_EVENT_ADDR_CHANGE", Call::PassEvent),
    ("Unexpected event", Call::TakeEvent),
];

pub fn load() -> Result<&'static Librpma> {
    // SAFETY: the bindings describe the library of this name. `on_log` has the sink's signature,
    // and both live as long as the process.
    let library = LIBRARY.get_or_try_init(|| unsafe {
        Librpma::new(sys::SONAME).inspect(|library| {
            library.rpma_log_set_function(sys::librpma_sys_logger(on_log));
            library.rpma_log_set_threshold(sys::RPMA_LOG_THRESHOLD, sys::RPMA_LOG_LEVEL_INFO);
        })
    });
    library.map_err(|cause| {
        failure!(
            ELIBACC,
            "rdma_api=librpma cannot load librpma 1.2 or later: {cause}; install it, or use \
             rdma_api=verbs"
        )
    })
}

pub fn rpma() -> &'static Librpma {
    LIBRARY.get().expect("the back end has loaded it")
}

/// For where other threads may hold the lock through a slow address resolution, each in turn.
pub fn lock(check_cancel: CancelCheck<'_>) -> Result<ReentrantMutexGuard<'static, ()>> {
    loop {
        let held = LOCK.try_lock_for(LONGEST_PAUSE);
        check_cancel()?;
        if let Some(held) = held {
            return Ok(held);
        }
    }
}

unsafe extern "C" fn on_log(level: sys::rpma_log_level_t, text: *const c_char) {
    // SAFETY: the C side passes its own formatted, terminated buffer.
    let text = unsafe { CStr::from_ptr(text) }.to_string_lossy();
    // Errors reach the user through `check`; many of them only mean "try again".
    log::debug!(target: "librpma", "{}", text.trim_end());
    if level <= sys::RPMA_LOG_LEVEL_ERROR {
        _ = CAUSE.try_with(|cause| cause.set(Some(text.trim_end().to_owned())));
    }
}

pub fn check(status: c_int) -> Outcome<()> {
    match status {
        0 => Ok(()),
        _ => Err(explain(status)),
    }
}

#[cold]
fn explain(status: c_int) -> Failure {
    // SAFETY: librpma returns a static string for any status.
    let general = unsafe { CStr::from_ptr(rpma().rpma_err_2str(status)) }.to_string_lossy();
    let logged = CAUSE.take();
    let line = logged.as_deref().unwrap_or(&general);
    let (call, errno) = match status {
        sys::RPMA_E_NOMEM => return Error::of_call(libc::ENOMEM, general.into()).into(),
        sys::RPMA_E_PROVIDER | sys::RPMA_E_INVAL => parse(line),
        _ => return Failure::new(Call::Other, None, general.into()),
    };
    let failure = Failure::new(call, errno, line.into());
    match (call, errno) {
        (Call::CreateQueuePair, Some(libc::EOPNOTSUPP)) => {
            failure.advise("librpma cannot drive this device, so use rdma_api=verbs")
        }
        _ => failure,
    }
}

/// `line` is from the log, such as "ibv_reg_mr() failed: Cannot allocate memory".
fn parse(line: &str) -> (Call, Option<i32>) {
    let call = CALLS.iter().find(|(name, _)| line.contains(name));
    let words = line.rsplit(": ").next().unwrap_or_default();
    let has_these_words = |&errno: &i32| {
        let text = io::Error::from_raw_os_error(errno).to_string();
        text.rsplit_once(" (").is_some_and(|(its, _)| its == words)
    };
    (
        call.map_or(Call::Other, |&(_, call)| call),
        (0..=libc::EHWPOISON).find(has_these_words),
    )
}

/// The object that a librpma call gives through its last argument.
pub fn obtain<T>(call: impl FnOnce(*mut *mut T) -> c_int) -> Outcome<NonNull<T>> {
    let mut object = ptr::null_mut();
    // Only a call that makes something logs an errno that a provider may have left unset.
    clear_errno();
    check(call(&raw mut object))?;
    NonNull::new(object)
        .ok_or_else(|| Failure::new(Call::Other, None, "librpma gave nothing".into()))
}

/// The descriptor that a librpma call gives, made non-blocking.
pub fn descriptor(call: impl FnOnce(*mut c_int) -> c_int) -> Outcome<RawFd> {
    let mut descriptor = -1;
    check(call(&raw mut descriptor))?;
    // SAFETY: librpma has just given it, and its owner outlives this call.
    unsafe { make_nonblocking(descriptor) }.map(|()| descriptor)
}

type Delete<T> = unsafe extern "C" fn(*mut *mut T) -> c_int;

/// Owns a librpma object, and deletes it under the lock.
pub struct Owned<T> {
    object: *mut T,
    delete: Delete<T>,
}

impl<T> Owned<T> {
    /// Creates the object under the lock.
    ///
    /// # Safety
    /// `create` must be a sound librpma call that gives a new object, which `delete` deletes.
    /// Whatever the object refers to must outlive it.
    pub unsafe fn new(
        delete: Delete<T>,
        create: impl FnOnce(*mut *mut T) -> c_int,
    ) -> Outcome<Self> {
        let _held = LOCK.lock();
        let object = obtain(create)?.as_ptr();
        Ok(Self { object, delete })
    }

    pub fn get(&self) -> *mut T {
        self.object
    }

    /// For a call that consumes the object and clears the pointer.
    pub fn slot(&mut self) -> *mut *mut T {
        &raw mut self.object
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        let _held = LOCK.lock();
        // SAFETY: `delete` belongs to this object, and does nothing if the pointer was cleared.
        if let Err(failure) = check(unsafe { (self.delete)(self.slot()) }) {
            log::warn!("{}", failure.during("cannot release an RDMA resource"));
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
            ("ibv_create_cq() failed: Success", Call::CreateQueue, Some(0)),
            ("Unexpected event received: RDMA_CM_EVENT_ADDR_CHANGE", Call::PassEvent, None),
            ("Unexpected event received: RDMA_CM_EVENT_DEVICE_REMOVAL", Call::TakeEvent, None),
        ];
        for (line, call, errno) in cases {
            assert_eq!(parse(line), (call, errno), "{line}");
        }
    }
}
