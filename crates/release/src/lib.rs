//! Which release of fiorpma this build is.
#![forbid(unsafe_code)]

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// With `-dirty` if the source had changes. A build outside a git checkout does not know it.
pub const COMMIT: Option<&str> = option_env!("FIORPMA_COMMIT");

/// Such as `0.2.0 (1a2b3c4)`.
pub fn name() -> String {
    COMMIT.map_or(VERSION.into(), |commit| format!("{VERSION} ({commit})"))
}
