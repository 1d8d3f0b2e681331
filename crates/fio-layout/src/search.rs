//! Which source of a layout holds for a fio.

use std::{
    env::consts::ARCH,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};

use crate::{
    elf::Elf,
    file::{LayoutFile, Store},
    measure::measure,
    needs::Values,
    table,
};

/// Where distributions install debug files.
pub const DEBUG_FOLDER: &str = "/usr/lib/debug";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The program itself, or its debug file.
    Dwarf(PathBuf),
    File(PathBuf),
    Table,
}

/// The layout of the running fio. `fio` is its program, unless that cannot be read.
pub fn find(fio: Option<&Elf>, version: &str, store: Store) -> Result<(Values, Origin)> {
    let load = |path: PathBuf| {
        let load = || {
            let file = LayoutFile::read(&path)?;
            file.check_belongs_to(fio.context("fio's program cannot be read, to compare them")?)?;
            anyhow::Ok((file.values, Origin::File(path.clone())))
        };
        load().map_err(|cause| {
            anyhow!(
                "the layout file {} cannot be used: {cause:#}; make it again with `{} layout`, or \
                 remove it and unset {}",
                path.display(),
                store.0,
                store.variable()
            )
        })
    };
    // A file that the user has named is checked even where DWARF overrules it.
    let named = store.named().map(load).transpose()?;
    let measured = fio.map(|fio| from_dwarf(fio, DEBUG_FOLDER.as_ref()));
    let measured = measured.transpose().map_err(|cause| {
        anyhow!(
            "{cause:#}; use another fio, or a newer release of {}",
            store.0
        )
    })?;
    if let Some(found) = measured.flatten().or(named) {
        return Ok(found);
    }
    if let Some(path) = fio.and_then(|fio| store.find(fio)) {
        return load(path);
    }
    let unknown = || {
        let remedy = remedy(fio.map(|fio| &*fio.path), store);
        format!("the memory layout of {version} is not known, and it has no DWARF; {remedy}")
    };
    let values = table::look_up(ARCH, version).with_context(unknown)?;
    Ok((values, Origin::Table))
}

/// `None` if neither the program nor a debug file of it describes fio's types.
pub fn from_dwarf(fio: &Elf, debug_folder: &Path) -> Result<Option<(Values, Origin)>> {
    let by = |debug: &Elf| {
        let values = measure(debug, fio, debug_folder)?;
        Ok(values.map(|values| (values, Origin::Dwarf(debug.path.clone()))))
    };
    match by(fio) {
        Ok(None) => fio.debug_file(debug_folder).map_or(Ok(None), |it| by(&it)),
        found => found,
    }
}

/// What to do about a fio whose layout is not known.
pub fn remedy(fio: Option<&Path>, store: Store) -> String {
    let releases = Vec::from_iter(table::releases(ARCH));
    format!(
        "install its debug package, or run `{} layout --fio {} FROM`, where FROM is its debug \
         file or the source tree that it was built from, or use a fio release from {} to {}",
        store.0,
        fio.unwrap_or("FIO".as_ref()).display(),
        releases.first().unwrap_or(&""),
        releases.last().unwrap_or(&"")
    )
}
