//! One run of one point: its folder's files, and what they say.

use std::{fs, path::Path};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use record::Record;
use serde::{Deserialize, Serialize};

use crate::{
    fio::{JobFile, Output, output::Job},
    plan::DAY_MS,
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

/// A run that succeeded.
pub struct Run {
    pub start_skew_ms: u64,
    pub target: Side,
    pub clients: Vec<Side>,
}

/// One host's part of a run.
pub struct Side {
    pub jobs: Vec<Job>,
    pub records: Vec<Record>,
}

/// The stem of a host's files: the target comes first, then the clients.
pub fn side_name(index: usize) -> String {
    if index == 0 {
        "target".into()
    } else {
        format!("client-{index}")
    }
}

/// The names and contents of a run's files.
pub fn files<'a>(
    status: &Status,
    sides: impl Iterator<Item = (&'a JobFile, Output)>,
) -> Result<Vec<(String, String)>> {
    let mut files = vec![(STATUS.into(), serde_json::to_string_pretty(status)? + "\n")];
    for (index, (jobs, output)) in sides.enumerate() {
        let side = side_name(index);
        files.push((format!("{side}.fio"), jobs.text().into()));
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
    pub fn read(folder: &Path, clients: usize) -> Result<Self> {
        let status = read(folder, STATUS, |json| {
            let status: Status = serde_json::from_str(json)?;
            let skew = status.start_skew_ms;
            ensure!(skew <= DAY_MS, "start_skew_ms cannot be {skew}");
            Ok(status)
        })?;
        if let Some(error) = status.error {
            bail!(error);
        }
        let side = |index, job: &str| -> Result<_> {
            let side = side_name(index);
            let jobs = read(folder, &format!("{side}.json"), |json| {
                let jobs = Job::parse_all(json, job)?;
                ensure!(!jobs.is_empty(), "it has no job called {job}");
                Ok(jobs)
            })?;
            let records = (0..)
                .map(|n| format!("{side}.report.{n}.json"))
                .take_while(|name| folder.join(name).exists())
                .map(|name| read(folder, &name, |json| Ok(Record::parse(json)?)))
                .try_collect()?;
            Ok(Side { jobs, records })
        };
        Ok(Self {
            start_skew_ms: status.start_skew_ms,
            target: side(0, "server")?,
            clients: (1..=clients).map(|n| side(n, "client")).try_collect()?,
        })
    }
}

fn read<T>(folder: &Path, name: &str, parse: impl Fn(&str) -> Result<T>) -> Result<T> {
    let read = || parse(&read_text(&folder.join(name))?);
    read().with_context(|| format!("the saved {name} is damaged"))
}

/// Reads only a regular file, because a pipe or a device may never end.
pub fn read_text(path: &Path) -> Result<String> {
    ensure!(fs::metadata(path)?.is_file(), "it is not a regular file");
    Ok(String::from_utf8_lossy(&fs::read(path)?).into())
}
