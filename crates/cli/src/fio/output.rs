//! Reads what fio prints: its JSON, and the text around it.

use std::{collections::BTreeMap, ops::RangeInclusive};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use serde::Deserialize;

use super::{
    child::Files,
    message::{Fault, Message},
};

/// fio prints six decimals, and the top is a petabyte a second or a latency of eleven days.
pub const PLAUSIBLE: RangeInclusive<f64> = 1e-6..=1e15;

/// Everything that one fio printed, taken apart.
#[derive(Default)]
pub struct Output {
    /// Empty if fio printed none.
    pub json: String,
    /// The engine's `report_file` records, as JSON.
    pub records: Vec<String>,
    /// All the rest.
    pub log: String,
    /// What the lines of the log mean.
    pub messages: Vec<Message>,
    /// What it wrote under [`super::JobFile::keep_files`].
    pub files: Files,
}

impl Output {
    pub fn new(stdout: &str, stderr: &str) -> Self {
        let (before, json, after) = split_json(stdout);
        let mut output = Self {
            json: json.into(),
            ..Self::default()
        };
        let lines = [before, after, stderr].into_iter().flat_map(str::lines);
        for line in lines.filter(|line| !line.trim().is_empty()) {
            match Message::parse(line) {
                Some(Message::Record(record)) => output.records.push(record),
                message => {
                    output.messages.extend(message);
                    output.log += &format!("{line}\n");
                }
            }
        }
        output
    }

    pub fn engine_error(&self) -> Option<String> {
        self.messages.iter().find_map(|message| match message {
            Message::EngineError(why) => Some(why.clone()),
            _ => None,
        })
    }

    pub fn has(&self, fault: Fault) -> bool {
        self.messages
            .iter()
            .any(|it| matches!(it, Message::Fio(found, _) if *found == fault))
    }

    /// The words that best say what went wrong: the engine's, or else fio's first few.
    pub fn error_message(&self) -> Option<String> {
        let fio = self.messages.iter().filter_map(|message| match message {
            Message::Fio(_, text) => Some(text),
            _ => None,
        });
        let fio = Some(fio.take(3).join("; ")).filter(|text| !text.is_empty());
        self.engine_error().or(fio)
    }
}

/// fio's JSON runs from a line that is only `{` to one that is only `}`. Other lines may hold
/// braces too.
fn split_json(text: &str) -> (&str, &str, &str) {
    let line_at = |from: usize, wanted: &str| {
        let mut at = from;
        text[from..].split_inclusive('\n').find_map(|line| {
            at += line.len();
            (line.trim_end() == wanted).then(|| at - line.len()..at)
        })
    };
    let Some(first) = line_at(0, "{") else {
        return (text, "", "");
    };
    let end = line_at(first.end, "}").map_or(text.len(), |last| last.end);
    (&text[..first.start], &text[first.start..end], &text[end..])
}

#[derive(Deserialize)]
struct Statistics {
    #[serde(alias = "client_stats")]
    jobs: Vec<Job>,
}

#[derive(Deserialize)]
pub struct Job {
    pub jobname: String,
    pub error: i64,
    pub usr_cpu: f64,
    pub sys_cpu: f64,
    pub read: Direction,
    pub write: Direction,
    pub sync: Option<Syncs>,
}

#[derive(Deserialize)]
pub struct Syncs {
    pub lat_ns: Latency,
}

#[derive(Deserialize)]
pub struct Direction {
    pub bw_bytes: f64,
    pub iops: f64,
    pub total_ios: u64,
    /// In milliseconds.
    pub runtime: u64,
    pub lat_ns: Latency,
}

#[derive(Deserialize)]
pub struct Latency {
    pub mean: f64,
    #[serde(default)]
    pub max: u64,
    #[serde(rename = "N")]
    pub samples: u64,
    /// From `json+`: how many I/Os took about so many nanoseconds.
    #[serde(default)]
    pub bins: BTreeMap<u64, u64>,
}

impl Job {
    /// Reads a job and its clones. Asking by name leaves out the "All clients" sum that
    /// `fio --client` adds.
    pub fn parse_all(text: &str, name: &str) -> Result<Vec<Self>> {
        let (_, json, _) = split_json(text);
        ensure!(!json.is_empty(), "fio printed no results");
        let Statistics { mut jobs } =
            serde_json::from_str(json).context("fio's JSON cannot be read")?;
        jobs.retain(|job| job.jobname == name);
        jobs.iter().try_for_each(Self::check)?;
        Ok(jobs)
    }

    /// Refuses what no run can have measured, so that every sum, ratio and axis stays finite.
    fn check(&self) -> Result<()> {
        let possible = |name: &str, value: f64| {
            ensure!(
                value == 0.0 || PLAUSIBLE.contains(&value),
                "{name} cannot be {value:e}"
            );
            Ok(())
        };
        for io in [&self.read, &self.write] {
            possible("bw_bytes", io.bw_bytes)?;
            possible("iops", io.iops)?;
            possible("total_ios", io.total_ios as f64)?;
            possible("lat_ns.mean", io.lat_ns.mean)?;
            possible("lat_ns.max", io.lat_ns.max as f64)?;
            possible("lat_ns.N", io.lat_ns.samples as f64)?;
            for (&nanoseconds, &count) in &io.lat_ns.bins {
                possible("a number in lat_ns.bins", nanoseconds.max(count) as f64)?;
            }
        }
        if let Some(Syncs { lat_ns }) = &self.sync {
            possible("sync.lat_ns.mean", lat_ns.mean)?;
        }
        possible("usr_cpu", self.usr_cpu)?;
        possible("sys_cpu", self.sys_cpu)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_found_among_whatever_fio_prints() {
        let json = "{\n  \"client_stats\" : [\n  ]\n}\n";
        let stdout = format!(
            "note: {{odd}}\n<a> Starting 1 thread\n<a> fiorpma-report: {{\"a\":1}}\n<a> \n{json}\nbye\n"
        );
        let output = Output::new(&stdout, "fiorpma-report: {\"b\":2}\n");
        assert_eq!(output.json, json);
        assert_eq!(output.records, ["{\"a\":1}", "{\"b\":2}"]);
        assert_eq!(
            output.log,
            "note: {odd}\n<a> Starting 1 thread\n<a> \nbye\n"
        );
        assert!(Job::parse_all(&stdout, "client").unwrap().is_empty());
    }

    #[test]
    fn missing_or_cut_json_is_an_error() {
        assert!(Job::parse_all("fio: failed parsing\n", "client").is_err());
        assert!(Job::parse_all("{\n  \"jobs\" : [\n", "client").is_err());
    }

    #[test]
    fn the_engine_explains_a_failure_better_than_fio() {
        let fio = "<a> fio: pid=7, err=22\n";
        assert_eq!(
            Output::new(fio, "").error_message().unwrap(),
            "fio: pid=7, err=22"
        );
        assert_eq!(
            Output::new(fio, "fiorpma: client: error: no device\n")
                .error_message()
                .unwrap(),
            "no device"
        );
    }
}
