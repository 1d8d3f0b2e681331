//! The plugin in other fio releases, and against the classic engines and its own last release.
//! `make compat` runs these: they are `#[ignore]`d because they download and build their peers.

mod classic;
mod disks;
#[path = "../e2e/examples.rs"]
mod examples;
#[path = "../e2e/goodbyes.rs"]
mod goodbyes;
#[path = "../e2e/inherited.rs"]
mod inherited;
mod last_release;
#[path = "../e2e/logs.rs"]
mod logs;
#[path = "../e2e/open_loop.rs"]
mod open_loop;
#[path = "../e2e/power_cut.rs"]
mod power_cut;
mod releases;
