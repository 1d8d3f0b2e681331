//! The results folder, a stored format: docs/results-format.md.

pub mod atomic;
mod manifest;
pub mod run;

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

pub use manifest::{Exception, FORMAT, Machine, Manifest, Setup, Site, VERSION};
pub use run::Run;

use crate::plan::Point;

const MANIFEST: &str = "results.json";

pub struct Results {
    pub folder: PathBuf,
    pub manifest: Manifest,
}

impl Results {
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(MANIFEST);
        let json = fs::read_to_string(&path).with_context(|| {
            format!(
                "{} is not a results folder: no {MANIFEST} to read",
                folder.display()
            )
        })?;
        let manifest =
            Manifest::parse(&json).with_context(|| format!("cannot use {}", path.display()))?;
        Ok(Self {
            folder: folder.into(),
            manifest,
        })
    }

    /// The manifest is never written again, so it keeps any fields of a later release.
    pub fn create(folder: &Path, manifest: Manifest) -> Result<Self> {
        let json = serde_json::to_string_pretty(&manifest)? + "\n";
        atomic::write_file(&folder.join(MANIFEST), &json)?;
        Ok(Self {
            folder: folder.into(),
            manifest,
        })
    }

    pub fn exception(&self, point: &Point) -> Option<&Exception> {
        self.manifest.exceptions.get(&point.id())
    }

    fn run_folder(&self, point: &Point, repeat: u32) -> PathBuf {
        self.folder
            .join("runs")
            .join(point.id())
            .join(repeat.to_string())
    }

    /// None if it has not been run.
    pub fn run(&self, point: &Point, repeat: u32) -> Option<Result<Run>> {
        let folder = self.run_folder(point, repeat);
        folder
            .exists()
            .then(|| Run::read(&folder, self.manifest.setup.clients.len()))
    }

    /// An earlier attempt, which failed, is moved aside.
    pub fn save_run(&self, point: &Point, repeat: u32, files: &[(String, String)]) -> Result<()> {
        let folder = self.run_folder(point, repeat);
        if folder.exists() {
            let aside =
                self.earlier_attempt(point, repeat, self.earlier_attempts(point, repeat) + 1);
            fs::rename(&folder, &aside)
                .with_context(|| format!("cannot move {} aside", folder.display()))?;
        }
        atomic::write_folder(&folder, files)
    }

    /// How often this run failed and was tried again.
    pub fn earlier_attempts(&self, point: &Point, repeat: u32) -> usize {
        (1..)
            .take_while(|&attempt| self.earlier_attempt(point, repeat, attempt).exists())
            .count()
    }

    fn earlier_attempt(&self, point: &Point, repeat: u32, attempt: usize) -> PathBuf {
        self.run_folder(point, repeat)
            .with_extension(format!("failed-{attempt}"))
    }
}

/// Keeps other sweeps out of a folder until it is dropped, or this process dies.
pub struct Lock {
    folder: PathBuf,
    created: bool,
    _held: File,
}

impl Lock {
    pub fn take(folder: &Path) -> Result<Self> {
        let created = !folder.exists();
        let held = fs::create_dir_all(folder).and_then(|()| File::open(folder));
        let held =
            held.with_context(|| format!("cannot use {} as a results folder", folder.display()))?;
        match held.try_lock() {
            Ok(()) => Ok(Self {
                folder: folder.into(),
                created,
                _held: held,
            }),
            Err(TryLockError::WouldBlock) => bail!(
                "another sweep is using {}: wait for it, or choose another --out",
                folder.display()
            ),
            Err(TryLockError::Error(error)) => {
                Err(error).with_context(|| format!("cannot lock {}", folder.display()))
            }
        }
    }

    /// The sweep that is already in the folder. Anything else in it is an error.
    pub fn earlier_sweep(&self) -> Result<Option<Results>> {
        if self.folder.join(MANIFEST).exists() {
            return Results::open(&self.folder).map(Some);
        }
        let ours = |name: &str| name.starts_with(atomic::UNFINISHED);
        let empty = fs::read_dir(&self.folder)?
            .flatten()
            .all(|entry| ours(&entry.file_name().to_string_lossy()));
        ensure!(
            empty,
            "{} holds other files and no sweep: choose a new or empty folder for --out",
            self.folder.display()
        );
        Ok(None)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if self.created {
            // Succeeds only if the sweep ended before it had saved anything.
            let _ = fs::remove_dir(&self.folder);
        }
    }
}
