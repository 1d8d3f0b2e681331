//! How librpma is called: its lock, its log, and its errors.

use std::{
    cell::Cell,
    ffi::{CStr, CString, c_char, c_int},
    fmt,
    net::SocketAddr,
    os::fd::{BorrowedFd, RawFd},
    ptr::{self, NonNull},
    sync::Once,
};

use librpma_sys as sys;
use parking_lot::{ReentrantMutex, ReentrantMutexGuard};

use super::failure::Failure;
use crate::{
    error::{CancelCheck, Context, Error, Result, failure},
    polling::LONGEST_PAUSE,
};

pub const VERSION: &str = sys::VERSION;

/// What a call gives whose failure the caller may want to look into.
pub type Outcome<T> = std::result::Result<T, Failure>;

/// Round the calls that librpma does not make thread-safe. No I/O takes it.
static LOCK: ReentrantMutex<()> = ReentrantMutex::new(());

thread_local! {
    /// The last error in librpma's log.
    static CAUSE: Cell<Option<String>> = const { Cell::new(None) };
}

pub fn lock() -> ReentrantMutexGuard<'static, ()> {
    static LOG: Once = Once::new();
    // SAFETY: `on_log` has the sink's signature and lives as long as the process.
    LOG.call_once(|| unsafe {
        sys::librpma_sys_log_to(on_log);
        sys::rpma_log_set_threshold(sys::RPMA_LOG_THRESHOLD, sys::RPMA_LOG_LEVEL_INFO);
    });
    LOCK.lock()
}

/// For where other threads may hold the lock through a slow address resolution, each in turn.
pub fn lock_unless_cancelled(
    check_cancel: CancelCheck<'_>,
) -> Result<ReentrantMutexGuard<'static, ()>> {
    loop {
        if let Some(_held) = LOCK.try_lock_for(LONGEST_PAUSE) {
            return check_cancel().map(|()| lock());
        }
        check_cancel()?;
    }
}

unsafe extern "C" fn on_log(level: sys::rpma_log_level, text: *const c_char) {
    // SAFETY: the C side passes its own formatted, terminated buffer.
    let text = unsafe { CStr::from_ptr(text) }.to_string_lossy();
    // Errors reach the user through `check`; many of them only mean "try again".
    log::debug!(target: "librpma", "{}", text.trim_end());
    if level <= sys::RPMA_LOG_LEVEL_ERROR {
        _ = CAUSE.try_with(|cause| cause.set(Some(text.trim_end().to_owned())));
    }
}

#[inline]
pub fn check(status: c_int, what: impl fmt::Display) -> Result<()> {
    if status == 0 {
        Ok(())
    } else {
        Err(explain(status, &what).into())
    }
}

#[cold]
fn explain(status: c_int, what: &dyn fmt::Display) -> Failure {
    // SAFETY: librpma returns a static string for any status.
    let general = unsafe { CStr::from_ptr(sys::rpma_err_2str(status)) };
    let logged = CAUSE
        .take()
        .filter(|_| matches!(status, sys::RPMA_E_PROVIDER | sys::RPMA_E_INVAL));
    let line = logged.unwrap_or_else(|| general.to_string_lossy().into_owned());
    match status {
        sys::RPMA_E_NOMEM => Error::of_call(libc::ENOMEM, format!("{what}: {line}")).into(),
        sys::RPMA_E_INVAL => Failure::new(what, &line, libc::EINVAL),
        _ => Failure::new(what, &line, libc::EIO),
    }
}

/// The object that a librpma call gives through its last argument.
pub fn obtain<T>(
    what: impl fmt::Display,
    call: impl FnOnce(*mut *mut T) -> c_int,
) -> Outcome<NonNull<T>> {
    let mut object = ptr::null_mut();
    match call(&raw mut object) {
        0 => Ok(NonNull::new(object).ok_or_else(|| failure!(EIO, "{what}: librpma gave nothing"))?),
        status => Err(explain(status, &what)),
    }
}

/// The descriptor that a librpma call gives, made non-blocking so that no read of it can hang.
pub fn descriptor(call: impl FnOnce(*mut c_int) -> c_int) -> Result<RawFd> {
    let mut descriptor = -1;
    check(call(&raw mut descriptor), "cannot get a descriptor")?;
    // SAFETY: librpma has just given it, and its owner outlives this call.
    let borrowed = unsafe { BorrowedFd::borrow_raw(descriptor) };
    rustix::io::ioctl_fionbio(borrowed, true).context("cannot make a descriptor non-blocking")?;
    Ok(descriptor)
}

/// An address as librpma takes it: without brackets, with any IPv6 scope.
pub fn host_text(address: SocketAddr) -> CString {
    let text = match address {
        SocketAddr::V6(address) if address.scope_id() != 0 => {
            format!("{}%{}", address.ip(), address.scope_id())
        }
        _ => address.ip().to_string(),
    };
    CString::new(text).expect("an address has no NUL")
}

pub fn port_text(address: SocketAddr) -> CString {
    CString::new(address.port().to_string()).expect("a number has no NUL")
}

/// Owns a librpma object, and deletes it under the lock.
pub struct Owned<T> {
    object: *mut T,
    delete: unsafe extern "C" fn(*mut *mut T) -> c_int,
}

impl<T> Owned<T> {
    /// Creates the object under the lock.
    ///
    /// # Safety
    /// `create` must be a sound librpma call that gives a new object, which `delete` deletes.
    /// Whatever the object refers to must outlive it.
    pub unsafe fn new(
        what: impl fmt::Display,
        delete: unsafe extern "C" fn(*mut *mut T) -> c_int,
        create: impl FnOnce(*mut *mut T) -> c_int,
    ) -> Outcome<Self> {
        let _held = lock();
        let object = obtain(what, create)?.as_ptr();
        Ok(Self { object, delete })
    }

    #[inline]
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
        let _held = lock();
        // SAFETY: `delete` belongs to this object, and does nothing if the pointer was cleared.
        let status = unsafe { (self.delete)(self.slot()) };
        if let Err(cause) = check(status, "cannot release an RDMA resource") {
            log::warn!("{cause}");
        }
    }
}
