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

/// The folder that `tests/lab/fio-builds` prints.
pub fn fio_builds() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| built_by("fio-builds", "LAB_FIO_BUILDS"));
    &FOLDER
}

/// One of `fio_builds`, such as `3.39` or `classic`.
#[track_caller]
pub fn fio_release(release: &str) -> PathBuf {
    let program = fio_builds().join(format!("fio-{release}"));
    let hint = "conda-forge's releases need micromamba";
    assert!(program.exists(), "there is no fio {release}: {hint}");
    program
}

/// What the last release calls itself.
pub const LAST_VERSION: &str = "0.1.0";

/// A path in the source tree of the last release, in which `make` has run.
pub fn last_release(path: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> =
        LazyLock::new(|| built_by("last-release", "LAB_LAST_RELEASE"));
    FOLDER.join(path)
}

/// One of the trees of `tests/lab/changed-fios`.
pub fn changed_fio(tree: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> =
        LazyLock::new(|| built_by("changed-fios", "LAB_CHANGED_FIOS"));
    FOLDER.join(tree)
}

/// `fio` or `libfiorpma.so` of `tests/lab/arm64`.
pub fn arm64(name: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| built_by("arm64", "LAB_ARM64"));
    FOLDER.join(name)
}

/// The folder that one of the lab's scripts prints. The guest cannot build, so it is told by `variable`.
fn built_by(script: &str, variable: &str) -> PathBuf {
    let build = |_| output_of(&mut Command::new(checkout().join("tests/lab").join(script)));
    env::var(variable).unwrap_or_else(build).trim_end().into()
}
