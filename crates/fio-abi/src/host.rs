//! The fio that has loaded this library: its release, its functions and its global flags.

use std::{
    ffi::{CStr, CString, c_char, c_int, c_uint, c_void},
    io::{self, Write},
    mem,
    ptr::{self, NonNull},
};

use once_cell::sync::OnceCell;

use crate::{
    engine_options::EngineOption,
    error::Error,
    layout::{self, IoengineOps, Layout},
    ops::{Ops, Table},
    raw::Struct,
};

pub struct Host {
    pub version: String,
    pub layout: Layout,
    pub engines: &'static [&'static Ops],
    pub options: Vec<EngineOption>,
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

pub static HOST: OnceCell<Host> = OnceCell::new();

#[inline]
pub fn host() -> &'static Host {
    HOST.get().expect("fio calls only tables that are filled")
}

/// `None` in a program that is not fio.
pub fn version() -> Option<String> {
    // SAFETY: in every fio this symbol is a terminated array of char.
    let version = unsafe { CStr::from_ptr(symbol(c"fio_version_string")?.as_ptr().cast()) };
    Some(version.to_string_lossy().into())
}

impl Host {
    pub fn resolve(
        version: String,
        engines: &'static [&'static Ops],
        options: Vec<EngineOption>,
    ) -> Result<Self, Error> {
        let layout = Layout::of(&version)?;
        assert!(layout.ops_size as usize <= size_of::<Table>());
        if builtin_engine_version(&layout).is_some_and(|number| number != layout.interface_version)
        {
            return Err(layout::mismatch(&version, "FIO_IOOPS_VERSION"));
        }
        // SAFETY: each function has had this signature in every release that has a layout.
        unsafe {
            Ok(Self {
                version,
                layout,
                engines,
                options,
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

    pub fn mismatch(&self, what: &str) -> Error {
        layout::mismatch(&self.version, what)
    }
}

/// The version that fio demands of an engine's table, and would only call "bad". It is read from
/// the last of fio's own engines, which is the neighbour of any that joins their list.
fn builtin_engine_version(layout: &Layout) -> Option<u32> {
    type Register = unsafe extern "C" fn(*mut Table);
    let mut table: Table = [0; 64];
    // SAFETY: both take a table, which starts with its two links, and change only the links. fio
    // loads engines from one thread. The neighbour is only peeked at.
    unsafe {
        let register = function::<Register>(c"register_ioengine").ok()?;
        let unregister = function::<Register>(c"unregister_ioengine").ok()?;
        let table = &raw mut table;
        register(table);
        let [next, previous, ..] = table.read();
        unregister(table);
        // A preloaded library comes before any of fio's engines.
        let neighbour = (previous != next).then_some(previous as usize)?;
        Struct::<IoengineOps>::new(ptr::with_exposed_provenance_mut(neighbour))
            .peek(&layout.ops_version)
    }
}

fn symbol(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: the name is terminated.
    NonNull::new(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) })
}

/// # Safety
/// `F` must be the pointer type of the function with this name.
unsafe fn function<F>(name: &CStr) -> Result<F, Error> {
    const { assert!(size_of::<F>() == size_of::<usize>()) };
    let address = symbol(name).ok_or_else(|| {
        let remedy = "use a packaged or default build of fio";
        Error::new(
            libc::ENOTSUP,
            format!("this fio does not export {name:?}; {remedy}"),
        )
    })?;
    // SAFETY: the caller vouches for the type.
    Ok(unsafe { mem::transmute_copy(&address) })
}

/// Whether this is `fio --server`, which sends its log to a `fio --client`.
pub fn is_server() -> bool {
    flag(c"is_backend")
}

/// Whether this is `fio --daemonize`, which has no stderr.
pub fn is_daemon() -> bool {
    flag(c"log_syslog")
}

/// Whether this is `fio --readonly`.
pub fn is_read_only() -> bool {
    flag(c"read_only")
}

fn flag(name: &CStr) -> bool {
    // SAFETY: a flag is a bool or an int. Either has a first byte, which is its lowest.
    symbol(name).is_some_and(|flag| unsafe { flag.cast::<u8>().read() } != 0)
}

/// Writes one line to fio's error log, which goes to stderr and into `--output` too.
pub fn log_error(line: &str) {
    type LogErr = unsafe extern "C" fn(*const c_char, ...) -> isize;
    // SAFETY: that is the signature of `log_err`.
    let log_err = unsafe { function::<LogErr>(c"log_err") };
    match (log_err, CString::new(line)) {
        // SAFETY: the format takes one terminated string.
        (Ok(log_err), Ok(line)) => _ = unsafe { log_err(c"%s\n".as_ptr(), line.as_ptr()) },
        _ => _ = writeln!(io::stderr(), "{line}"),
    }
}
