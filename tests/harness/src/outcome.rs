//! What a finished fio left behind.

use crate::{FlushLog, Json, flushes};
use serde_json::{Deserializer, Value};
use std::{
    fmt::{self, Display},
    fs,
    ops::Range,
    path::{Path, PathBuf},
    process::ExitStatus,
    sync::OnceLock,
};

pub(crate) const JOB_FILE: &str = "jobs.fio";

/// What a program that runs in `folder` has printed on this stream so far.
pub(crate) fn captured(folder: &Path, stream: &str) -> String {
    String::from_utf8_lossy(&fs::read(folder.join(stream)).unwrap_or_default()).into()
}

/// Displays as the command, the job file and the output: put it in an assertion's message.
pub struct Outcome {
    pub stdout: String,
    pub stderr: String,
    /// The folder that it ran in.
    pub folder: PathBuf,
    pub(crate) status: Option<ExitStatus>,
    command: String,
    json: OnceLock<Option<Json>>,
}

impl Outcome {
    pub(crate) fn read(command: &str, folder: &Path) -> Self {
        Self {
            stdout: captured(folder, "stdout"),
            stderr: captured(folder, "stderr"),
            folder: folder.into(),
            status: None,
            command: command.into(),
            json: OnceLock::new(),
        }
    }

    /// The exit code, or `None` after death by a signal.
    pub fn code(&self) -> Option<i32> {
        self.status?.code()
    }

    /// Asserts exit code 0.
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert!(self.code() == Some(0), "expected success from\n{self}");
        self
    }

    /// Asserts a non-zero exit code, no crash, and all these pieces on stderr.
    #[track_caller]
    pub fn failed_with(self, pieces: &[&str]) -> Self {
        let crashed = self.stderr.contains("got signal") || self.stderr.contains("panicked");
        let failed = self.code().is_some_and(|code| code != 0);
        assert!(failed && !crashed, "expected a clean failure from\n{self}");
        for piece in pieces {
            assert!(self.stderr.contains(piece), "no {piece:?} from\n{self}");
        }
        self
    }

    /// Asserts that one line of the engine's about this job has all these pieces.
    #[track_caller]
    pub fn assert_said(&self, job: &str, pieces: &[&str]) {
        let prefix = format!("fiorpma: {job}: ");
        let fits = |line: &str| pieces.iter().all(|piece| line.contains(piece));
        let mut lines = self.stderr.lines();
        assert!(
            lines.any(|line| line.contains(&prefix) && fits(line)),
            "{job} did not say {pieces:?} in\n{self}"
        );
    }

    /// fio's JSON, from its first `{` line.
    #[track_caller]
    pub fn json(&self) -> &Json {
        let json = self.json.get_or_init(|| {
            let start = self.stdout.find("{\n").unwrap_or_default();
            let mut values = Deserializer::from_str(&self.stdout[start..]).into_iter();
            values.next()?.ok().map(Json)
        });
        match json {
            Some(json) => json,
            None => panic!("no JSON from\n{self}"),
        }
    }

    /// The statistics of each clone of a job.
    #[track_caller]
    pub fn jobs(&self, name: &str) -> Vec<Json> {
        let json = self.json();
        let all = json.get("jobs").as_array().into_iter().flatten();
        let named = all.filter(|job| job["jobname"] == name);
        named.cloned().map(Json).collect()
    }

    /// The statistics of a job without clones.
    #[track_caller]
    pub fn job(&self, name: &str) -> Json {
        let mut jobs = self.jobs(name);
        assert!(jobs.len() == 1, "not one job {name:?} in\n{self}");
        jobs.remove(0)
    }

    /// The record `NAME.json`. Clone 2 of `client` is `"client.2"`.
    #[track_caller]
    pub fn report(&self, name: &str) -> Json {
        let record = self.file(&format!("{name}.json"));
        Json(serde_json::from_str::<Value>(&record).unwrap())
    }

    /// The writes that a `Job::traced` issued, in order.
    #[track_caller]
    pub fn writes(&self, job: &str) -> Vec<Range<u64>> {
        let write = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
            [.., "write", offset, length] => {
                let offset: u64 = offset.parse().unwrap();
                Some(offset..offset + length.parse::<u64>().unwrap())
            }
            _ => None,
        };
        let log = self.file(&format!("{job}.iolog"));
        log.lines().filter_map(write).collect()
    }

    /// What `Fio::recording_flushes` recorded. Asserts that a fence followed every flush.
    #[track_caller]
    pub fn flushes(&self) -> FlushLog {
        FlushLog::parse(&self.file(flushes::LOG_FILE))
    }

    /// The sum of what `Fio::on_stand_in` has logged under this name.
    #[track_caller]
    pub fn asked_of_card(&self, name: &str) -> u64 {
        let log = self.file("card.log");
        let counts = log
            .lines()
            .filter_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        counts.map(|count| count.parse::<u64>().unwrap()).sum()
    }

    /// A text file in the run's folder.
    #[track_caller]
    pub fn file(&self, name: &str) -> String {
        match fs::read_to_string(self.folder.join(name)) {
            Ok(text) => text,
            Err(cause) => panic!("{name}: {cause}, after\n{self}"),
        }
    }
}

impl Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let job_file = fs::read_to_string(self.folder.join(JOB_FILE)).unwrap_or_default();
        let job_file = job_file.replace('\n', " ").replace(" [", "\n[");
        let status = self.status.map_or("running".into(), |end| end.to_string());
        // fio's JSON runs to hundreds of lines a job.
        let stdout = self.stdout.split("{\n  \"fio version\"").next().unwrap();
        writeln!(out, "{} ({status})\n{job_file}", self.command)?;
        write!(out, "--- stderr\n{}--- stdout\n{stdout}", self.stderr)
    }
}
