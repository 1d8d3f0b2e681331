//! Writes that a crash leaves either whole or not there.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use anyhow::{Context, Result};
use tempfile::Builder;

pub const UNFINISHED: &str = ".fiorpma-unfinished";

pub fn write_file(path: &Path, text: &str) -> Result<()> {
    let write = || -> io::Result<_> {
        let mut file = Builder::new()
            .prefix(UNFINISHED)
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(path.with_file_name(""))?;
        write_synced(file.as_file_mut(), text)?;
        Ok(file.persist(path).map(drop)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// The caller holds the results folder's lock, and `path` does not exist.
pub fn write_folder(path: &Path, files: &[(String, String)]) -> Result<()> {
    let write = || {
        let parent = path.with_file_name("");
        fs::create_dir_all(&parent)?;
        let folder = Builder::new().prefix(UNFINISHED).tempdir_in(parent)?;
        for (name, text) in files {
            write_synced(&mut File::create(folder.path().join(name))?, text)?;
        }
        File::open(&folder)?.sync_all()?;
        fs::rename(&folder, path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

fn write_synced(file: &mut File, text: &str) -> io::Result<()> {
    file.write_all(text.as_bytes())?;
    file.sync_all()
}
