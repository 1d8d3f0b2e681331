//! The fio that has loaded this library: its release, its functions, and its raw memory.

use std::{
    ffi::{CStr, CString, c_char, c_int, c_uint, c_void},
    io::{self, Write},
    mem, panic,
    ptr::{self, NonNull},
    time::SystemTime,
};

use once_cell::sync::OnceCell;

use super::{
    console,
    layout::{self, Layout},
    siblings::Siblings,
    tables,
    tables::Ops,
};
use crate::error::{Result, failure};

type LogErr = unsafe extern "C" fn(*const c_char, ...) -> isize;

pub struct Host {
    pub version: String,
    pub layout: Layout,
    pub engines: &'static [&'static Ops],
    pub loaded: SystemTime,
    /// Counted before any job has narrowed them with `cpus_allowed`.
    pub cpus: Option<usize>,
    pub siblings: Siblings,
    pub log_err: LogErr,
    pub fio_gettime: unsafe extern "C" fn(*mut libc::timespec, *mut c_void),
    pub fio_option_find: unsafe extern "C" fn(*const c_char) -> *mut u8,
    pub fio_option_is_set: unsafe extern "C" fn(*mut u8, c_uint) -> bool,
    pub fio_mark_td_terminate: unsafe extern "C" fn(*mut u8),
    pub io_u_queued: unsafe extern "C" fn(*mut u8, *mut u8),
    pub io_u_mark_submit: unsafe extern "C" fn(*mut u8, c_uint),
    pub td_io_commit: unsafe extern "C" fn(*mut u8),
    pub reset_all_stats: unsafe extern "C" fn(*mut u8),
    /// From 3.42, which decides on a ramp period before the job starts.
    pub td_ramp_period_init: Option<unsafe extern "C" fn(*mut u8) -> c_int>,
}

static HOST: OnceCell<Host> = OnceCell::new();

/// Fills the ops tables for the fio that is loading us. In any other program, does nothing.
/// Tables that stay empty make fio refuse the engine.
pub fn load(engines: &'static [&'static Ops]) {
    // The panic has been printed, and must not unwind into the loader.
    _ = panic::catch_unwind(panic::AssertUnwindSafe(|| {
        let Some(version) = symbol(c"fio_version_string") else {
            return;
        };
        // SAFETY: in every fio this symbol is a terminated array of char.
        let version = unsafe { CStr::from_ptr(version.as_ptr().cast()) }.to_string_lossy();
        console::start_log();
        match HOST.get_or_try_init(|| Host::resolve(&version, engines)) {
            Ok(host) => tables::fill(host),
            Err(cause) => log_error(&format!("fiorpma: error: {cause}")),
        }
    }));
}

impl Host {
    fn resolve(version: &str, engines: &'static [&'static Ops]) -> Result<Self> {
        let layout = Layout::of(version)?;
        if builtin_engine_version(&layout).is_some_and(|number| number != layout.ops_version_number)
        {
            return Err(layout::mismatch(version, "FIO_IOOPS_VERSION"));
        }
        // SAFETY: each function has had this signature in every release that has a layout.
        unsafe {
            Ok(Self {
                version: version.to_owned(),
                layout,
                engines,
                loaded: SystemTime::now(),
                cpus: platform::usable_cpus(),
                siblings: Siblings::new()?,
                log_err: function(c"log_err")?,
                fio_gettime: function(c"fio_gettime")?,
                fio_option_find: function(c"fio_option_find")?,
                fio_option_is_set: function(c"__fio_option_is_set")?,
                fio_mark_td_terminate: function(c"fio_mark_td_terminate")?,
                io_u_queued: function(c"io_u_queued")?,
                io_u_mark_submit: function(c"io_u_mark_submit")?,
                td_io_commit: function(c"td_io_commit")?,
                reset_all_stats: function(c"reset_all_stats")?,
                td_ramp_period_init: function(c"td_ramp_period_init").ok(),
            })
        }
    }
}

/// The version that fio demands of an engine's table, and would only call "bad". It is read from
/// the last of fio's own engines, which is the neighbour of any that joins their list.
fn builtin_engine_version(layout: &Layout) -> Option<usize> {
    type Enlist = unsafe extern "C" fn(*mut u8);
    let mut guest = [0usize; 64];
    let table = Struct(guest.as_mut_ptr().cast());
    // SAFETY: both take a table, which starts with its two links, and change only the links. fio
    // loads engines from one thread.
    let (next, previous): (usize, usize) = unsafe {
        let join = function::<Enlist>(c"register_ioengine").ok()?;
        let leave = function::<Enlist>(c"unregister_ioengine").ok()?;
        join(table.0);
        let links = (table.read(0), table.read(size_of::<usize>()));
        leave(table.0);
        links
    };
    // A preloaded library comes before any of fio's engines.
    let neighbour = (previous != next).then_some(ptr::with_exposed_provenance_mut(previous))?;
    Some(u32::from_ne_bytes(Struct(neighbour).peek(layout.ops_version)?) as usize)
}

#[inline]
pub fn host() -> &'static Host {
    HOST.get()
        .expect("fio calls only the tables that `load` has filled")
}

fn symbol(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: the name is terminated.
    NonNull::new(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) })
}

/// # Safety
/// `F` must be the pointer type of the function with this name.
unsafe fn function<F>(name: &CStr) -> Result<F> {
    const { assert!(size_of::<F>() == size_of::<usize>()) };
    let address = symbol(name).ok_or_else(|| {
        failure!(
            ENOTSUP,
            "this fio does not export {name:?}; use a packaged or default build of fio"
        )
    })?;
    // SAFETY: the caller vouches for the type.
    Ok(unsafe { mem::transmute_copy(&address) })
}

/// Whether one of fio's global flags, a bool or an int that is 0 or 1, is on.
pub fn flag(name: &CStr) -> bool {
    // SAFETY: either type has a first byte, and on x86-64 that is its lowest.
    symbol(name).is_some_and(|flag| unsafe { flag.cast::<u8>().read() } != 0)
}

/// One line through fio's error log, which a remote fio server sends to its client.
pub fn log_error(line: &str) {
    // SAFETY: that is the signature of `log_err`. It is needed even where no layout is known.
    let log_err = HOST.get().map_or_else(
        || unsafe { function::<LogErr>(c"log_err") },
        |host| Ok(host.log_err),
    );
    match (log_err, CString::new(line)) {
        // SAFETY: the format takes one terminated string.
        (Ok(log_err), Ok(line)) => _ = unsafe { log_err(c"%s\n".as_ptr(), line.as_ptr()) },
        _ => _ = writeln!(io::stderr(), "{line}"),
    }
}

/// Has the kernel read the address, in a futex wait of no time. That takes no descriptor, and no
/// container or emulator can do without the call.
fn is_readable(address: *mut u8) -> bool {
    let word = address.map_addr(|address| address & !(align_of::<u32>() - 1));
    let wait = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
    let no_time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the call writes nothing, and answers a bad address with an error.
    let status =
        unsafe { libc::syscall(libc::SYS_futex, word, wait, u32::MAX, &raw const no_time) };
    let errno = io::Error::last_os_error().raw_os_error();
    status == 0 || matches!(errno, Some(libc::EAGAIN | libc::ETIMEDOUT | libc::EINTR))
}

/// One of fio's structs, whose fields are reached by their offsets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Struct(pub *mut u8);

impl Struct {
    /// # Safety
    /// The struct must be live, and have a `T` at `offset`.
    #[inline]
    pub unsafe fn read<T: Copy>(self, offset: usize) -> T {
        // SAFETY: the caller vouches for it. Volatile, because fio's main thread sets some fields.
        unsafe { self.0.add(offset).cast::<T>().read_volatile() }
    }

    /// # Safety
    /// As for [`Self::read`].
    #[inline]
    pub unsafe fn write<T: Copy>(self, offset: usize, value: T) {
        // SAFETY: the caller vouches for it.
        unsafe { self.0.add(offset).cast::<T>().write_volatile(value) }
    }

    /// The bytes at `offset`, or `None` if they are not mapped. For a layout that is not confirmed
    /// yet.
    pub fn peek<const N: usize>(self, offset: usize) -> Option<[u8; N]> {
        const {
            assert!(
                N > 0 && N <= 4096,
                "the bytes must lie on two pages at most"
            )
        };
        let start = self.0.wrapping_add(offset);
        // SAFETY: the first byte and the last are readable, and any bits are bytes.
        (is_readable(start) && is_readable(start.wrapping_add(N - 1)))
            .then(|| unsafe { start.cast::<[u8; N]>().read_volatile() })
    }

    /// What the pointer at `offset` points to, with the care of [`Self::peek`].
    pub fn peek_pointer(self, offset: usize) -> Option<Self> {
        Some(Self(ptr::with_exposed_provenance_mut(
            usize::from_ne_bytes(self.peek(offset)?),
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peek_gives_only_what_can_be_read() {
        let (access, flags) = (
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
        );
        // SAFETY: both pages are this test's own, and the second becomes a guard page.
        let pages = unsafe {
            let pages = libc::mmap(ptr::null_mut(), 8192, access, flags, -1, 0);
            assert_eq!(
                libc::mprotect(pages.byte_add(4096), 4096, libc::PROT_NONE),
                0
            );
            pages.write_bytes(0xff, 4092);
            Struct(pages.cast())
        };
        assert_eq!(pages.peek(4091), Some([0xff, 0, 0, 0, 0]));
        assert_eq!(pages.peek::<2>(4095), None);
        assert_eq!(Struct(ptr::null_mut()).peek::<8>(16), None);
    }
}
