//! The results folder, a stored format: docs/results-format.md.

pub mod atomic;
pub mod logs;
mod manifest;
pub mod perftest;
pub mod run;

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use rustix::{
    fs::{FlockOperation, flock},
    io::Errno,
};

pub use manifest::{
    Card, Exception, FORMAT, Machine, Manifest, Replica, Server, Setup, Site, VERSION,
};
pub use run::{End, Run};

use crate::plan::Point;

const MANIFEST: &str = "results.json";
const FAILED: &str = ".failed-";

pub struct Results {
    pub folder: PathBuf,
    pub manifest: Manifest,
}

impl Results {
    pub fn open(folder: &Path) -> Result<Self> {
        let (folder, path) = (folder.to_owned(), folder.join(MANIFEST));
        let name = folder.display();
        let json = run::read_text(&path)
            .with_context(|| format!("{name} is not a results folder: no {MANIFEST} to read"))?;
        let manifest =
            Manifest::parse(&json).with_context(|| format!("cannot use {}", path.display()))?;
        Ok(Self { folder, manifest })
    }

    /// The manifest is never written again, so it keeps any fields of a later release.
    pub fn create(folder: &Path, manifest: Manifest) -> Result<Self> {
        let json = serde_json::to_string_pretty(&manifest)? + "\n";
        atomic::write_file(&folder.join(MANIFEST), &json)?;
        let folder = folder.into();
        Ok(Self { folder, manifest })
    }

    pub fn exception(&self, point: &Point) -> Option<&Exception> {
        self.manifest.exceptions.get(&self.manifest.id(point))
    }

    fn point_folder(&self, point: &Point) -> PathBuf {
        self.folder.join("runs").join(self.manifest.id(point))
    }

    /// Lists the point's folder, so that runs which are only planned cost nothing.
    pub fn saved(&self, point: &Point) -> Result<Saved> {
        let (folder, mut saved) = (self.point_folder(point), Saved::default());
        let entries = match fs::read_dir(&folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(saved),
            entries => entries.with_context(|| format!("cannot read {}", folder.display()))?,
        };
        let planned = |name: &str| {
            let repeats = 1..=self.manifest.plan.repeats;
            name.parse().ok().filter(|repeat| repeats.contains(repeat))
        };
        for entry in entries {
            let name = entry?.file_name().to_string_lossy().into_owned();
            match name.split_once(FAILED) {
                Some((run, _)) => saved.failed_attempts += usize::from(planned(run).is_some()),
                None => saved.repeats.extend(planned(&name)),
            }
        }
        Ok(saved)
    }

    pub fn run_folder(&self, point: &Point, repeat: u32) -> PathBuf {
        self.point_folder(point).join(repeat.to_string())
    }

    pub fn run(&self, point: &Point, repeat: u32) -> Result<Run> {
        let folder = self.run_folder(point, repeat);
        Run::read(&folder, point, self.manifest.setup.clients.len())
    }

    pub fn first_good_run(&self, point: &Point) -> Result<Option<Run>> {
        let mut repeats = self.saved(point)?.repeats.into_iter();
        Ok(repeats.find_map(|repeat| self.run(point, repeat).ok()))
    }

    /// An earlier attempt, which failed, is moved aside.
    pub fn save_run(&self, point: &Point, repeat: u32, files: &[(String, String)]) -> Result<()> {
        let folder = self.run_folder(point, repeat);
        let mut asides = (1..).map(|n| folder.with_file_name(format!("{repeat}{FAILED}{n}")));
        if folder.exists() {
            let aside = asides.find(|it| !it.exists()).expect("numbers never end");
            fs::rename(&folder, aside)
                .with_context(|| format!("cannot move {} aside", folder.display()))?;
        }
        atomic::write_folder(&folder, files)
    }
}

/// What a point's folder holds.
#[derive(Default)]
pub struct Saved {
    pub repeats: BTreeSet<u32>,
    /// How often its runs failed and were tried again.
    pub failed_attempts: usize,
}

/// Keeps other sweeps out of a folder until it is dropped, or this process dies.
pub struct Lock {
    folder: PathBuf,
    created: bool,
    _held: File,
}

impl Lock {
    pub fn take(folder: &Path) -> Result<Self> {
        let (created, name) = (!folder.exists(), folder.display());
        let held = fs::create_dir_all(folder).and_then(|()| File::open(folder));
        let held = held.with_context(|| format!("cannot use {name} as a results folder"))?;
        match flock(&held, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) => {
                bail!("another sweep is using {name}: wait for it, or choose another --out")
            }
            locked => locked.with_context(|| format!("cannot lock {name}"))?,
        }
        Ok(Self {
            folder: folder.into(),
            created,
            _held: held,
        })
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
