//! Writes that a crash leaves either whole or not there.

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    process,
};

use anyhow::{Context, Result};

pub const UNFINISHED: &str = ".fiorpma-unfinished";

pub fn write_file(path: &Path, text: &str) -> Result<()> {
    let unfinished = path.with_file_name(format!("{UNFINISHED}-{}", process::id()));
    let written = write_synced(&unfinished, text).and_then(|()| fs::rename(&unfinished, path));
    if written.is_err() {
        let _ = fs::remove_file(&unfinished);
    }
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// The caller holds the results folder's lock, and `path` does not exist.
pub fn write_folder(path: &Path, files: &[(String, String)]) -> Result<()> {
    let unfinished = path.with_file_name(UNFINISHED);
    let write = || {
        if unfinished.exists() {
            fs::remove_dir_all(&unfinished)?;
        }
        fs::create_dir_all(&unfinished)?;
        for (name, text) in files {
            write_synced(&unfinished.join(name), text)?;
        }
        File::open(&unfinished)?.sync_all()?;
        fs::rename(&unfinished, path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

fn write_synced(path: &Path, text: &str) -> std::io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()
}
