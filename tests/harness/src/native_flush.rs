//! Whether the guest can run `method=flush`, found without the engine's help.

use crate::{guest, output_of};
use std::{env::consts::ARCH, fs, process::Command};

/// Soft-RoCE has FLUSH from Linux 6.2, and siw has none.
pub fn device_has_it() -> bool {
    guest::require();
    let kernel = output_of(Command::new("uname").arg("-r"));
    let numbers = kernel.split(['.', '-', '+']).take(2);
    let release = Vec::from_iter(numbers.map(|it| it.trim().parse::<u32>().unwrap()));
    release >= vec![6, 2] && fs::exists("/sys/class/infiniband/rxe0").unwrap()
}

/// rdma-core has it from release 45, which is the third number of the library's version.
pub fn library_has_it() -> bool {
    let library = fs::canonicalize(format!("/usr/lib/{ARCH}-linux-gnu/libibverbs.so.1")).unwrap();
    let (_, version) = library.to_str().unwrap().split_once(".so.").unwrap();
    version.split('.').nth(2).unwrap().parse::<u32>().unwrap() >= 45
}

/// For the tests that have `flush_operation` in their names.
#[track_caller]
pub fn require() {
    assert!(
        device_has_it() && library_has_it(),
        "this test needs a guest with FLUSH: LAB_KERNEL=linux-image-6.12-amd64 LAB_DEBIAN=trixie"
    );
}
