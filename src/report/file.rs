//! The file that a record goes to.

use std::{fs::File, io::Read, os::unix::fs::FileExt, path::Path, time::SystemTime};

use record::{FORMAT, Record};
use rustix::{
    fs::{FlockOperation, flock},
    io::Errno,
};

use crate::error::{Context, Result, ensure};

/// Claimed before the run, so that a bad path costs no night's work. It is empty until the job ends.
pub struct ReportFile {
    file: File,
    name: String,
}

impl ReportFile {
    /// Replaces nothing but a record that was written before `fio_started`.
    pub fn claim(path: &Path, fio_started: SystemTime) -> Result<Self> {
        let name = format!("report_file={}", path.display());
        let remedy = "give each job a path of its own, or -";
        let file = Self::open(path, fio_started).map_err(|it| it.within(&name).advise(remedy))?;
        Ok(Self { file, name })
    }

    /// Empties the file if it holds an earlier run's record, and leaves any other alone. It takes no
    /// lock, which would turn away a job that claims the file meanwhile.
    pub fn clear(path: &Path, fio_started: SystemTime) {
        let open = || File::options().read(true).write(true).open(path).ok();
        if let Some(file) = path.is_file().then(open).flatten() {
            // A job that goes on to claim the file says what is wrong with it.
            _ = empty(&file, fio_started);
        }
    }

    fn open(path: &Path, fio_started: SystemTime) -> Result<File> {
        ensure!(
            path.is_file() || !path.exists(),
            EINVAL,
            "it is not a regular file"
        );
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)
            .context("cannot open it")?;
        let is_locked =
            flock(&file, FlockOperation::NonBlockingLockExclusive) == Err(Errno::WOULDBLOCK);
        ensure!(!is_locked, EBUSY, "another job is going to write it");
        empty(&file, fio_started)?;
        Ok(file)
    }

    pub fn write(self, record: &Record) -> Result<()> {
        let text = format!("{record:#}\n");
        let written = self
            .file
            .write_all_at(text.as_bytes(), 0)
            .and_then(|()| self.file.set_len(text.len() as u64));
        written.context(format_args!("cannot write {}", self.name))
    }
}

/// Fails unless the file is empty already, or holds a record from before `fio_started`.
fn empty(file: &File, fio_started: SystemTime) -> Result<()> {
    let mut start = Vec::new();
    let read = file.take(64).read_to_end(&mut start);
    if read.context("cannot read it")? == 0 {
        return Ok(());
    }
    ensure!(
        String::from_utf8_lossy(&start).contains(&format!("\"format\": \"{FORMAT}\"")),
        EEXIST,
        "it holds something other than a fiorpma record, which would be lost"
    );
    let written = file.metadata().and_then(|metadata| metadata.modified());
    ensure!(
        written.context("cannot examine it")? < fio_started,
        EEXIST,
        "an earlier job of this run has written it"
    );
    // The run may end in a power cut.
    let emptied = file.set_len(0).and_then(|()| file.sync_data());
    emptied.context("cannot empty it")
}
