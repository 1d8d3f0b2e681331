//! Where the things under test are.

use crate::{guest, output_of};
use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

/// The top folder of the source tree.
pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .unwrap()
}

/// `target/release`, with the plugin and its links up to date.
pub fn release_folder() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        // The guest cannot write there; the make targets build before they boot it.
        if !guest::inside() {
            let mut make = Command::new("make");
            output_of(make.arg("plugin").current_dir(checkout()));
        }
        // A test binary is TARGET/PROFILE/deps/NAME.
        let test_binary = env::current_exe().unwrap();
        test_binary.ancestors().nth(3).unwrap().join("release")
    });
    &FOLDER
}

/// The plugin as users get it.
pub fn library() -> PathBuf {
    release_folder().join("libfiorpma.so")
}

/// The folder that `tests/lab/fio-builds` prints. `make compat` hands it to the guest, which cannot build it.
pub fn fio_builds() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let build = || output_of(&mut Command::new(checkout().join("tests/lab/fio-builds")));
        let folder = env::var("LAB_FIO_BUILDS").unwrap_or_else(|_| build());
        folder.trim_end().into()
    });
    &FOLDER
}
