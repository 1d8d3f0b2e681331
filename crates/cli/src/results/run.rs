//! One run of one point: its folder's files, and what they say.

use std::{fs, path::Path, time::SystemTime};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use record::Record;
use serde::{Deserialize, Serialize};

use super::{logs, perftest::Perftest};
use crate::{
    fio::{
        BACKGROUND, Output,
        output::{Job, PLAUSIBLE},
    },
    plan::{DAY_MS, Method, Point},
};

const STATUS: &str = "run.json";

#[derive(Serialize, Deserialize)]
pub struct Status {
    pub started: String,
    /// None if the run succeeded.
    pub error: Option<String>,
    /// From the first client thread's connection to the last's.
    pub start_skew_ms: u64,
}

impl Status {
    pub fn starting() -> Self {
        Self {
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            error: None,
            start_skew_ms: 0,
        }
    }
}

/// A run that succeeded.
#[derive(Default)]
pub struct Run {
    pub start_skew_ms: u64,
    pub servers: Vec<Side>,
    /// The jobs that time the I/Os. A local baseline has only these.
    pub clients: Vec<Side>,
    /// The jobs of a second stream, which ran on the first client host.
    pub background: Vec<Job>,
    /// In place of any jobs.
    pub perftest: Option<Perftest>,
}

/// One host's part of a run.
pub struct Side {
    pub jobs: Vec<Job>,
    pub records: Vec<Record>,
}

/// One of the programs of a run. Servers and client hosts are each counted from 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Server(usize),
    Client(usize),
    /// The first target, on its own memory.
    Local,
}

impl End {
    /// The servers come first.
    pub fn all(point: &Point, clients: usize) -> Vec<Self> {
        let servers = (0..point.replicas as usize).map(Self::Server);
        match point.method {
            Method::Local => vec![Self::Local],
            _ => servers.chain((0..clients).map(Self::Client)).collect(),
        }
    }

    /// The name of its fio jobs, and their role.
    pub fn role(self) -> &'static str {
        match self {
            Self::Server(_) => "server",
            Self::Client(_) => "client",
            Self::Local => "local",
        }
    }

    pub(super) fn file_stem(self) -> String {
        match self {
            Self::Server(0) | Self::Local => "target".into(),
            Self::Server(index) => format!("target-{}", index + 1),
            Self::Client(index) => format!("client-{}", index + 1),
        }
    }
}

/// What one end was given, and what it printed.
pub struct Transcript {
    pub end: End,
    pub job_file: String,
    pub output: Output,
}

/// The names and contents of a run's files.
pub fn files(status: &Status, ends: Vec<Transcript>) -> Result<Vec<(String, String)>> {
    let mut files = vec![(STATUS.into(), serde_json::to_string_pretty(status)? + "\n")];
    for Transcript {
        end,
        job_file,
        output,
    } in ends
    {
        let side = end.file_stem();
        files.extend(logs::files(&side, &output));
        files.push((format!("{side}.fio"), job_file));
        files.push((format!("{side}.json"), output.json));
        files.push((format!("{side}.log"), output.log));
        for (n, record) in output.records.into_iter().enumerate() {
            files.push((format!("{side}.report.{n}.json"), record + "\n"));
        }
    }
    files.retain(|(_, text)| !text.is_empty());
    Ok(files)
}

impl Run {
    /// The error is why the run failed, or why it cannot be read.
    pub fn read(folder: &Path, point: &Point, clients: usize) -> Result<Self> {
        let status = read(folder, STATUS, |json| {
            let status: Status = serde_json::from_str(json)?;
            let skew = status.start_skew_ms;
            ensure!(skew <= DAY_MS, "start_skew_ms cannot be {skew}");
            Ok(status)
        })?;
        if let Some(error) = status.error {
            bail!(error);
        }
        let mut run = Self {
            start_skew_ms: status.start_skew_ms,
            ..Self::default()
        };
        if point.method == Method::Perftest {
            let log = format!("{}.log", End::Client(0).file_stem());
            run.perftest = Some(read(folder, &log, |text| Perftest::parse(text, point))?);
            return Ok(run);
        }
        for end in End::all(point, clients) {
            let side = end.file_stem();
            let jobs_called = |job| {
                read(folder, &format!("{side}.json"), |json| {
                    let jobs = Job::parse_all(json, job)?;
                    ensure!(!jobs.is_empty(), "it has no job called {job}");
                    Ok(jobs)
                })
            };
            let jobs = jobs_called(end.role())?;
            if end == End::Client(0) && point.background.is_some() {
                run.background = jobs_called(BACKGROUND)?;
            }
            let mut records: Vec<Record> = (0..)
                .map(|n| format!("{side}.report.{n}.json"))
                .take_while(|name| folder.join(name).exists())
                .map(|name| read(folder, &name, parse_record))
                .try_collect()?;
            records.retain(|it| it.job.name != BACKGROUND);
            match end {
                End::Server(_) => run.servers.push(Side { jobs, records }),
                _ => run.clients.push(Side { jobs, records }),
            }
        }
        // Nothing else tells whether an offered load was reached.
        ensure!(
            !point.is_open_loop() || run.arrival_rate().is_some(),
            "the saved client-1.report.0.json is damaged: it is missing, or has no arrival_rate"
        );
        Ok(run)
    }

    pub fn client_jobs(&self) -> impl Iterator<Item = &Job> {
        self.clients.iter().flat_map(|side| &side.jobs)
    }

    pub fn server_jobs(&self) -> impl Iterator<Item = &Job> {
        self.servers.iter().flat_map(|side| &side.jobs)
    }

    pub fn client_records(&self) -> impl Iterator<Item = &Record> {
        self.clients.iter().flat_map(|side| &side.records)
    }

    /// Of all clients together.
    pub fn iops(&self) -> f64 {
        (self.client_jobs().map(|job| job.read.iops + job.write.iops)).sum()
    }

    /// Of each thread of an open loop.
    pub fn arrival_rate(&self) -> Option<u64> {
        self.client_records().find_map(|it| it.options.arrival_rate)
    }
}

/// Refuses times that no run can have measured, so that every sum and share stays finite.
fn parse_record(json: &str) -> Result<Record> {
    let record = Record::parse(json)?;
    let parts = record.breakdown.iter().flat_map(|it| [it.all, it.tail]);
    let parts = parts.flat_map(|it| {
        [
            Some(it.client_us),
            it.link_us,
            it.medium_us,
            it.server_wait_us,
            it.backlog_us,
        ]
    });
    let answers = record.servers.iter().flat_map(|it| it.answer_times);
    let answers = answers.flat_map(|it| [it.mean_us, it.p99_us, it.max_us]);
    for micros in parts.flatten().chain(answers) {
        ensure!(
            (0.0..=*PLAUSIBLE.end()).contains(&micros),
            "a time cannot be {micros:e} µs"
        );
    }
    Ok(record)
}

pub(super) fn read<T>(folder: &Path, name: &str, parse: impl Fn(&str) -> Result<T>) -> Result<T> {
    let read = || parse(&read_text(&folder.join(name))?);
    read().with_context(|| format!("the saved {name} is damaged"))
}

/// Reads only a regular file, because a pipe or a device may never end.
pub fn read_text(path: &Path) -> Result<String> {
    ensure!(fs::metadata(path)?.is_file(), "it is not a regular file");
    Ok(String::from_utf8_lossy(&fs::read(path)?).into())
}
