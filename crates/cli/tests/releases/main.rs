//! The command beside other releases, of fio and of itself: `make compat`.

#[path = "../common/mod.rs"]
mod common;
mod fio;

/// What was written against release 32d4b3d, or stored by it, still works.
mod first_release {
    mod interface;
    mod sweeps;
}
