//! Writes a disk's workspace once before the first run, so that no run meets a hole.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::request::Sweep;
use crate::{
    console::tell,
    fio::{JobFile, Process, Processes, output::Job},
    interrupt::Interrupted,
    results::End,
    units::Size,
};

const BLOCK: u64 = 1 << 20;

impl Sweep<'_> {
    /// Targets take turns, since two of them may be one machine.
    pub fn fill(&self, to_fill: &[bool]) -> Result<()> {
        for target in to_fill.iter().positions(|&it| it) {
            let end = End::Server(target);
            let length = self.reach(target).0;
            let (size, place) = (Size(length), self.describe(end));
            tell(&format!(
                "Writing {size} once at {place}, so that every run finds it written."
            ));
            // fio writes only whole blocks.
            let rest = length % BLOCK;
            for (start, length) in [(0, length - rest), (length - rest, rest)] {
                if length > 0 {
                    self.write_once(end, start, length)?;
                }
            }
        }
        Ok(())
    }

    fn write_once(&self, end: End, start: u64, length: u64) -> Result<()> {
        let (host, role) = (self.host(end), End::Local.role());
        let workspace = self.options.workspace()?.context("DRAM has no holes")?;
        let block = length.min(BLOCK);
        let mut jobs = JobFile::default();
        jobs.job(role)
            .set("ioengine", self.options.engine(host)?)
            .set("role", role)
            .set("busy_wait_polling", 0)
            .set("filename", workspace.as_filename())
            .set("offset", self.setup.offset + start)
            .set("size", length)
            .set("rw", "write")
            .set("bs", block)
            .set("iodepth", 4)
            // Or a disk that compresses or deduplicates would keep next to none of it.
            .set("refill_buffers", 1);
        let mut fio = Processes::new(&self.options.fio, "json");
        fio.start(0, host, &jobs)?;
        let waited = fio.wait_until(Duration::MAX, |all| all.values().all(Process::ended));
        ensure!(waited.is_ok(), Interrupted);

        let output = fio.all[&0].output();
        let is_whole = |job: &Job| job.error == 0 && job.write.total_ios == length / block;
        let jobs = Job::parse_all(&output.json, role).unwrap_or_default();
        let why = output
            .error_message()
            .unwrap_or("fio did not write all of it".into());
        ensure!(
            jobs.iter().any(is_whole),
            "nothing was measured, because of\n  {}",
            self.blame(end, &anyhow::Error::msg(why))
        );
        Ok(())
    }
}
