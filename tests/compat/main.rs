//! The same plugin in other fio releases, and against the classic engines. `make compat` runs these:
//! they are `#[ignore]`d because they download and build fio.

mod classic;
#[path = "../e2e/inherited.rs"]
mod inherited;
mod releases;
