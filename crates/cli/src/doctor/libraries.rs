//! The RDMA libraries, as the loader finds them.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use super::finding::{Finding, Level};

/// The file that the loader takes for `soname`. As with `ldd`, no code of it runs.
fn find(soname: &str) -> Result<Option<PathBuf>> {
    let trace = Command::new("/bin/sh")
        .env("LD_TRACE_LOADED_OBJECTS", "1")
        .env("LD_PRELOAD", soname)
        .output()
        .with_context(|| format!("cannot ask the loader for {soname}"))?;
    let trace = String::from_utf8_lossy(&trace.stdout);
    let path = trace.lines().find_map(|line| {
        let rest = line.trim().strip_prefix(soname)?.strip_prefix(" => ")?;
        Some(rest.rsplit_once(" (")?.0)
    });
    Ok(path.and_then(|path| fs::canonicalize(path).ok()))
}

/// The release of rdma-core.
pub fn rdma_core() -> Option<u32> {
    release_in(&find("libibverbs.so.1").ok()??)
}

/// Release 56.1 installs `libibverbs.so.1.14.56.1`.
fn release_in(library: &Path) -> Option<u32> {
    let name = library.file_name()?.to_str()?;
    let version = name.strip_prefix("libibverbs.so.")?;
    version.split('.').nth(2)?.parse().ok()
}

/// The file of librpma, if it is installed.
pub fn find_librpma() -> Result<Option<PathBuf>> {
    find("librpma.so.0")
}

pub fn librpma() -> Finding {
    describe_librpma(find_librpma())
}

fn describe_librpma(found: Result<Option<PathBuf>>) -> Finding {
    const CHECK: &str = "librpma";
    let message = match found {
        Ok(Some(path)) => {
            let message = format!("{} is there for rdma_api=librpma", path.display());
            return Finding::ok(CHECK, message);
        }
        Ok(None) => "it is not installed, and only rdma_api=librpma needs it".into(),
        Err(error) => format!("{error:#}"),
    };
    let remedy = "keep the default, rdma_api=verbs, or: apt-get install librpma0";
    Finding::new(Level::Note, CHECK, message, remedy)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::testing::assert_found;

    #[test]
    fn the_loader_finds_what_is_there_and_nothing_else() {
        assert!(find("libm.so.6").unwrap().unwrap().is_file());
        let missing = describe_librpma(find("libfiorpma-absent.so.0"));
        assert_found(&[missing], Level::Note, &["only rdma_api=librpma needs it"]);
    }

    #[test]
    fn the_release_of_rdma_core_is_read_and_not_guessed() {
        let release = |name| release_in(Path::new(name));
        assert_eq!(release("/lib/libibverbs.so.1.14.44.0"), Some(44));
        assert_eq!(release("/lib/libibverbs.so.1"), None);
    }
}
