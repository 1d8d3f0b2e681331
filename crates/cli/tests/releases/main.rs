//! The command beside other releases, of fio and of itself: `make compat`.

#[path = "../common/mod.rs"]
mod common;
mod figures;
mod fio;

/// What was written against the last release, or stored by it, still works.
mod last_release {
    mod interface;
    mod reports;
    mod sweeps;
}
