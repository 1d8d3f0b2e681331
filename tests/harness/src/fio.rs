//! A fio command line, not started yet.

use crate::{Outcome, Process, fio_release, flushes, outcome::JOB_FILE};
use std::{
    ffi::{OsStr, OsString},
    fs,
    path::PathBuf,
    process::Command,
    time::Duration,
};

/// The two ways in which an ordinary file can be a workspace, for a test that holds of both.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Files {
    Disks,
    Mapped,
}

impl Files {
    pub const BOTH: [Self; 2] = [Self::Disks, Self::Mapped];
}

/// Made by `Lab::fio`. It runs in a folder of its own, where relative paths in its jobs end up.
#[must_use]
pub struct Fio {
    wrapper: Vec<OsString>,
    program: PathBuf,
    arguments: Vec<OsString>,
    environment: Vec<(OsString, OsString)>,
    folder: PathBuf,
}

impl Fio {
    pub(crate) fn new(program: PathBuf, folder: PathBuf) -> Self {
        Self {
            wrapper: Vec::new(),
            program,
            arguments: Vec::new(),
            environment: Vec::new(),
            folder,
        }
    }

    /// Uses one of `tests/lab/fio-builds`, such as `3.39` or `classic`, in place of the installed fio.
    pub fn release(mut self, release: &str) -> Self {
        self.program = fio_release(release);
        self
    }

    /// Runs fio through another program, such as `["prlimit", "--memlock=0"]`.
    pub fn under(mut self, wrapper: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let words = wrapper.into_iter().map(|word| word.as_ref().into());
        self.wrapper.extend(words);
        self
    }

    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let words = arguments.into_iter().map(|word| word.as_ref().into());
        self.arguments.extend(words);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.environment.push((name.into(), value.as_ref().into()));
        self
    }

    /// Runs a job file with exactly these contents.
    pub fn job_file(self, contents: impl AsRef<[u8]>) -> Self {
        fs::write(self.folder.join(JOB_FILE), contents).unwrap();
        self.arg(JOB_FILE)
    }

    /// Has files served as memory, which clients write in place, and not as disks. Such a file
    /// shows a write whether it was flushed or not.
    pub fn mapping_files(self) -> Self {
        self.env("PMEM_IS_PMEM_FORCE", "1")
    }

    pub fn serving(self, files: Files) -> Self {
        match files {
            Files::Disks => self,
            Files::Mapped => self.mapping_files(),
        }
    }

    /// Records every flush and fence of memory, for `Outcome::flushes`. A disk's are not seen.
    pub fn recording_flushes(self) -> Self {
        let log = self.folder.join(flushes::LOG_FILE);
        fs::write(&log, "").unwrap();
        self.env("LD_PRELOAD", env!("FLUSH_LOG_SHIM"))
            .env("FLUSH_LOG", log)
    }

    /// Records flushes, and makes every fence take at least this long.
    pub fn with_slow_fences(self, delay: Duration) -> Self {
        self.recording_flushes()
            .env("FLUSH_LOG_FENCE_DELAY_US", delay.as_micros().to_string())
    }

    /// Makes the guest's device behave as these words of `stand_in.c` say, such as `"mlx5 faulty"`.
    /// What it is asked to do is logged, for `Outcome::asked_of_card`.
    pub fn on_stand_in(self, card: &str) -> Self {
        self.env("LD_PRELOAD", env!("STAND_IN_SHIM"))
            .env("STAND_IN", card)
    }

    pub fn start(self) -> Process {
        let mut words = (self.wrapper.into_iter())
            .chain([self.program.into()])
            .chain(self.arguments);
        let mut command = Command::new(words.next().unwrap());
        // Cargo's search path would let the loader find a debug build of the plugin.
        command.env_remove("LD_LIBRARY_PATH");
        command.args(words).envs(self.environment);
        Process::start(command, self.folder)
    }

    /// Starts fio and waits until a server in it listens.
    #[track_caller]
    pub fn listening(self) -> Process {
        let mut process = self.start();
        process.wait_for("listening on");
        process
    }

    /// Starts fio and waits for it to end, in whatever way.
    #[track_caller]
    pub fn run(self) -> Outcome {
        self.start().finish()
    }
}
