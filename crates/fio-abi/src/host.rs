//! The fio that has loaded this library: its release, its functions and its global flags.

use std::{
    ffi::{CStr, CString, OsStr, c_char, c_int, c_uint, c_void},
    io::{self, Write},
    mem,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    ptr::{self, NonNull},
    slice,
    time::Duration,
};

use fio_layout::{Elf, Origin, Store};
use once_cell::sync::OnceCell;

use crate::{
    engine_options::EngineOption,
    error::Error,
    io::{duration, timespec},
    layout::{IoengineOps, Layout},
    ops::{EMPTY, Ops, Table},
    raw::Struct,
};

pub struct Host {
    pub version: String,
    pub layout: Layout,
    pub origin: Origin,
    program: Option<PathBuf>,
    store: Store,
    pub engines: &'static [&'static Ops],
    pub options: Vec<EngineOption>,
    pub fio_gettime: unsafe extern "C" fn(*mut libc::timespec, *mut c_void),
    pub fio_option_find: unsafe extern "C" fn(*const c_char) -> *mut u8,
    pub fio_option_is_set: unsafe extern "C" fn(*mut u8, c_uint) -> bool,
    pub fio_mark_td_terminate: unsafe extern "C" fn(*mut u8),
    pub io_u_queued: unsafe extern "C" fn(*mut u8, *mut u8),
    pub io_u_mark_submit: unsafe extern "C" fn(*mut u8, c_uint),
    pub io_u_queued_complete: unsafe extern "C" fn(*mut u8, c_int) -> c_int,
    pub regrow_logs: unsafe extern "C" fn(*mut u8),
    pub td_io_commit: unsafe extern "C" fn(*mut u8),
    pub td_io_getevents:
        unsafe extern "C" fn(*mut u8, c_uint, c_uint, *const libc::timespec) -> c_int,
    pub reset_all_stats: unsafe extern "C" fn(*mut u8),
    /// From 3.42, which decides on a ramp period before the job starts.
    pub td_ramp_period_init: Option<unsafe extern "C" fn(*mut u8) -> c_int>,
    pub in_ramp_time: Option<unsafe extern "C" fn(*mut u8) -> bool>,
}

pub static HOST: OnceCell<Host> = OnceCell::new();

pub fn host() -> &'static Host {
    HOST.get().expect("fio calls only tables that are filled")
}

/// fio's own clock, so that an engine's stamps and fio's can be subtracted. Panics ahead of any job.
pub fn now() -> Duration {
    host().now()
}

/// `None` in a program that is not fio.
pub fn version() -> Option<String> {
    // SAFETY: in every fio this symbol is a terminated array of char.
    let version = unsafe { CStr::from_ptr(symbol(c"fio_version_string")?.as_ptr().cast()) };
    Some(version.to_string_lossy().into())
}

/// The file of the running fio. That is not the process's own if the loader was run by name.
fn program() -> Option<Elf> {
    // The headers and the build id are never relocated, and any page has this many bytes.
    const HEAD: usize = 1024;
    // SAFETY: `dladdr` gives the start of the mapped file and its terminated name, which both stay.
    let (head, name) = unsafe {
        let mut place = mem::zeroed::<libc::Dl_info>();
        let found = libc::dladdr(symbol(c"fio_version_string")?.as_ptr(), &mut place) != 0;
        (found && !place.dli_fname.is_null()).then(|| {
            let head = slice::from_raw_parts(place.dli_fbase.cast::<u8>(), HEAD);
            (head, CStr::from_ptr(place.dli_fname))
        })?
    };
    let paths = [
        "/proc/self/exe".as_ref(),
        OsStr::from_bytes(name.to_bytes()),
    ];
    let mut files = paths.iter().filter_map(|it| Elf::read(Path::new(it)).ok());
    files.find(|file| file.bytes.starts_with(head))
}

impl Host {
    pub fn resolve(
        version: String,
        plugin: &'static str,
        engines: &'static [&'static Ops],
        options: Vec<EngineOption>,
    ) -> Result<Self, Error> {
        let (program, store) = (program(), Store(plugin));
        let (values, origin) = fio_layout::find(program.as_ref(), &version, store)
            .map_err(|cause| Error::new(libc::ENOTSUP, cause.to_string()))?;
        let layout = Layout::new(&values).map_err(|name| {
            let remedy = format!("make it again with `{plugin} layout`");
            Error::new(libc::ENOTSUP, format!("the layout has no {name}; {remedy}"))
        })?;
        // SAFETY: a layout is measured only for a fio whose functions have these signatures.
        let host = unsafe {
            Self {
                version,
                layout,
                origin,
                program: program.map(|file| file.path),
                store,
                engines,
                options,
                fio_gettime: function(c"fio_gettime")?,
                fio_option_find: function(c"fio_option_find")?,
                fio_option_is_set: function(c"__fio_option_is_set")?,
                fio_mark_td_terminate: function(c"fio_mark_td_terminate")?,
                io_u_queued: function(c"io_u_queued")?,
                io_u_mark_submit: function(c"io_u_mark_submit")?,
                io_u_queued_complete: function(c"io_u_queued_complete")?,
                regrow_logs: function(c"regrow_logs")?,
                td_io_commit: function(c"td_io_commit")?,
                td_io_getevents: function(c"td_io_getevents")?,
                reset_all_stats: function(c"reset_all_stats")?,
                td_ramp_period_init: function(c"td_ramp_period_init").ok(),
                in_ramp_time: (function(c"in_ramp_time").ok()).or(function(c"in_ramp_period").ok()),
            }
        };
        let layout = &host.layout;
        if layout.ops_size as usize > size_of::<Table>() {
            return Err(host.mismatch("the size of ioengine_ops"));
        }
        if builtin_engine_version(layout).is_some_and(|it| it != layout.interface_version) {
            return Err(host.mismatch("FIO_IOOPS_VERSION"));
        }
        Ok(host)
    }

    pub fn now(&self) -> Duration {
        let mut time = timespec(Duration::ZERO);
        // SAFETY: `time` outlives the call, and the second argument is only for debugging.
        unsafe { (self.fio_gettime)(&mut time, ptr::null_mut()) };
        duration(time)
    }

    pub fn mismatch(&self, what: &str) -> Error {
        let expected = match &self.origin {
            Origin::Table => "that release's memory layout".to_owned(),
            Origin::Dwarf(path) | Origin::File(path) => {
                format!("the memory layout in {}", path.display())
            }
        };
        let remedy = fio_layout::remedy(self.program.as_deref(), self.store);
        let message = format!(
            "this build of {} does not have {expected} ({what} differs); {remedy}",
            self.version
        );
        Error::new(libc::ENOTSUP, message)
    }
}

/// The version that fio demands of an engine's table, and would only call "bad". It is read from
/// the last of fio's own engines, which is the neighbour of any that joins their list.
fn builtin_engine_version(layout: &Layout) -> Option<u32> {
    type Register = unsafe extern "C" fn(*mut Table);
    let mut table = EMPTY;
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
