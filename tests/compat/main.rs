//! The plugin in other fio releases, and against the classic engines and its own first release.
//! `make compat` runs these: they are `#[ignore]`d because they download and build their peers.

mod classic;
#[path = "../e2e/examples.rs"]
mod examples;
mod first_release;
#[path = "../e2e/inherited.rs"]
mod inherited;
mod releases;
