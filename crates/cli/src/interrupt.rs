//! Turns Ctrl-C and its kin into a request that every wait looks at.

use std::{
    fmt, io,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering},
    },
};

use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM},
    flag,
};

static REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
static EXIT_AT_ONCE: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

pub const EXIT_CODE: u8 = 130;

/// Call this before starting any fio, or writing any file.
pub fn catch() -> io::Result<()> {
    // `nohup fiorpma sweep` must outlive its terminal.
    let hang_up = (!ignored(SIGHUP)).then_some(SIGHUP);
    for signal in [SIGINT, SIGQUIT, SIGTERM].into_iter().chain(hang_up) {
        flag::register_conditional_shutdown(signal, EXIT_CODE.into(), Arc::clone(&EXIT_AT_ONCE))?;
        flag::register(signal, Arc::clone(&REQUESTED))?;
    }
    Ok(())
}

/// Runs work that leaves nothing to clean up, so that a signal may end the process in its midst.
pub fn abortable<T>(work: impl FnOnce() -> T) -> T {
    EXIT_AT_ONCE.store(true, Ordering::SeqCst);
    let result = work();
    EXIT_AT_ONCE.store(false, Ordering::SeqCst);
    result
}

fn ignored(signal: i32) -> bool {
    platform::System::real().status_mask("SigIgn") & (1 << (signal - 1)) != 0
}

pub fn requested() -> bool {
    REQUESTED.load(Ordering::Relaxed)
}

#[derive(Debug)]
pub struct Interrupted;

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("interrupted")
    }
}

impl std::error::Error for Interrupted {}
