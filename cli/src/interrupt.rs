//! Turns Ctrl-C and its kin into a request that every wait looks at.

use std::{
    fmt, io,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering},
    },
};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

static REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Call this before starting any fio.
pub fn catch() -> io::Result<()> {
    // `nohup fiorpma sweep` must outlive its terminal.
    let hang_up = (!ignored(SIGHUP)).then_some(SIGHUP);
    for signal in [SIGINT, SIGQUIT, SIGTERM].into_iter().chain(hang_up) {
        signal_hook::flag::register(signal, Arc::clone(&REQUESTED))?;
    }
    Ok(())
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
