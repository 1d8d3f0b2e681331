//! `fiorpma doctor`: what on a host stops a run, or would spoil its figures.

mod bug_report;
mod cpu;
mod disks;
mod finding;
mod hosts;
mod jobs;
mod libraries;
mod limits;
mod memory;
mod rdma;
mod software;
mod trial;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use itertools::Itertools;
use platform::System;
use serde::Deserialize;
use serde_json::json;

use crate::{
    console::{plain, print},
    fio::{Fio, Host},
    interrupt, ssh,
    units::counted,
};
use finding::{Finding, Level};

#[derive(clap::Args)]
pub struct Options {
    /// Check these hosts, each as ssh://[USER@]HOST[:PORT] or "local", and then try jobs between the
    /// first and each other one [default: this host]
    #[arg(value_name = "HOST", value_parser = host_with_a_doctor)]
    hosts: Vec<Host>,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    /// Try every method, back end and size class on each card, and end with a block for a bug report
    #[arg(long)]
    thorough: bool,
    #[command(flatten)]
    fio: Fio,
    #[command(flatten)]
    remote: ssh::Options,
}

fn host_with_a_doctor(text: &str) -> Result<Host, String> {
    match text.parse()? {
        Host::Remote { .. } => Err("write another host as ssh://[USER@]HOST[:PORT]".into()),
        host => Ok(host),
    }
}

/// What was found on one host. It reads what `--json` prints there.
#[derive(Deserialize)]
struct Checkup {
    findings: Vec<Finding>,
    bug_report: Option<String>,
}

impl Checkup {
    fn of(findings: Vec<Finding>) -> Self {
        Self {
            findings,
            bug_report: None,
        }
    }

    fn can_run(&self) -> bool {
        self.findings.iter().all(|it| it.level != Level::Error)
    }
}

pub fn run(options: &Options) -> Result<ExitCode> {
    ensure!(options.hosts.iter().all_unique(), "a host is given twice");
    interrupt::catch()?;
    let all = match options.hosts[..] {
        [] => vec![(None, examine(options)?)],
        _ => hosts::check(options)?,
    };
    let can_run = all.iter().all(|(_, it)| it.can_run());
    let blocks = all.iter().filter_map(|(host, it)| {
        let heading = host.map(|host| format!("host: {host}\n"));
        Some(heading.unwrap_or_default() + it.bug_report.as_ref()?)
    });
    let bug_report = blocks.reduce(|all, next| format!("{all}\n{next}"));
    print(&match options.json {
        true => as_json(&all, can_run, bug_report),
        false => plain(&as_text(&all, can_run, bug_report)),
    })?;
    Ok(if can_run {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn examine(options: &Options) -> Result<Checkup> {
    let system = System::real();
    let cards = rdma::cards(&system, &rdma::Tools::real()?)?;
    let mut findings = vec![Finding::ok("fiorpma", release::name())];
    findings.extend(software::check(&options.fio)?);
    findings.push(libraries::librpma());
    findings.extend(rdma::check(&cards));
    let has_software = findings.iter().all(|it| it.level != Level::Error);
    let mut series = Vec::new();
    if has_software {
        series = jobs::try_all(&options.fio, &cards, options.thorough)?;
        findings.extend(series.iter().flat_map(jobs::Series::findings));
    }
    let lock_limit = platform::limits::lock_limit();
    findings.push(memory::locked_memory(
        &system,
        lock_limit,
        !cards.is_empty(),
    ));
    findings.push(limits::open_files(
        platform::limits::open_files(),
        platform::limits::most_open_files(),
    ));
    findings.extend(platform::limits::address_space().map(limits::address_space));
    findings.extend(memory::persistent_memory(&system));
    findings.extend(disks::list(&system));
    findings.push(disks::io_uring());
    let devices = cards.iter().map(|card| &card.device);
    let nodes = devices.filter_map(|it| Some((&*it.name, it.numa_node?)));
    findings.extend(cpu::numa(&system, &nodes.collect_vec()));
    findings.push(cpu::governor(&system));

    let bug_report =
        (options.thorough).then(|| bug_report::write(&system, &findings, &cards, &series));
    Ok(Checkup {
        findings,
        bug_report,
    })
}

fn as_json(all: &[(Option<&Host>, Checkup)], can_run: bool, bug_report: Option<String>) -> String {
    let findings = all.iter().flat_map(|(host, checkup)| {
        checkup.findings.iter().map(move |finding| {
            let mut json = json!(finding);
            if let Some(host) = host {
                json["host"] = json!(host);
            }
            json
        })
    });
    let findings = findings.collect_vec();
    let mut json =
        json!({"format": "fiorpma-doctor", "version": 1, "can_run": can_run, "findings": findings});
    if let Some(text) = bug_report {
        json["bug_report"] = text.into();
    }
    format!("{json:#}\n")
}

fn as_text(all: &[(Option<&Host>, Checkup)], can_run: bool, bug_report: Option<String>) -> String {
    let mut text = String::new();
    for (index, (host, checkup)) in all.iter().enumerate() {
        match host {
            Some(host) => text += &format!("On {}:\n", host.in_words()),
            None if index > 0 => text += "Between the hosts:\n",
            None => {}
        }
        text += &format!("{}\n", checkup.findings.iter().format(""));
    }
    let findings = all.iter().flat_map(|(_, it)| &it.findings);
    let count = |level| findings.clone().filter(|it| it.level == level).count();
    let verdict = if can_run {
        "Nothing stops a run"
    } else {
        "Nothing can run yet"
    };
    let (errors, warnings) = (
        counted(count(Level::Error), "error"),
        counted(count(Level::Warning), "warning"),
    );
    text += &format!("{verdict}: {errors}, {warnings}.\n");
    text.extend(bug_report.map(|block| format!("\nFor a bug report:\n\n```\n{block}```\n")));
    text
}

#[cfg(test)]
mod testing {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    /// A host described by its files. Contents that start with "-> " make a link.
    pub fn host(files: &[(&str, &str)]) -> (tempfile::TempDir, System) {
        let root = tempfile::tempdir().unwrap();
        for (path, contents) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            contents
                .strip_prefix("-> ")
                .map_or_else(|| fs::write(&path, contents), |to| symlink(to, &path))
                .unwrap();
        }
        let system = System(root.path().into());
        (root, system)
    }

    #[track_caller]
    pub fn assert_found(findings: &[Finding], level: Level, words: &[&str]) {
        let found = |finding: &Finding| {
            finding.level == level && words.iter().all(|word| finding.to_string().contains(word))
        };
        assert!(
            findings.iter().any(found),
            "no {level:?} with {words:?} in {findings:#?}"
        );
    }
}
