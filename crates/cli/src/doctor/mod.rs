//! `fiorpma doctor`: what on this host stops a run, or would spoil its figures.

mod bug_report;
mod cpu;
mod disks;
mod finding;
mod jobs;
mod libraries;
mod limits;
mod memory;
mod rdma;
mod software;
mod trial;

use std::process::ExitCode;

use anyhow::Result;
use itertools::Itertools;
use platform::System;
use serde_json::json;

use crate::{
    console::{plain, print},
    fio::Fio,
    interrupt,
    units::counted,
};
use finding::{Finding, Level};

#[derive(clap::Args)]
pub struct Options {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    /// Try every method, back end and size class on each card, and end with a block for a bug report
    #[arg(long)]
    thorough: bool,
    #[command(flatten)]
    fio: Fio,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    interrupt::catch()?;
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

    let count = |level| findings.iter().filter(|it| it.level == level).count();
    let can_run = count(Level::Error) == 0;
    let bug_report =
        (options.thorough).then(|| bug_report::write(&system, &findings, &cards, &series));
    if options.json {
        let mut json = json!({"format": "fiorpma-doctor", "version": 1, "can_run": can_run, "findings": findings});
        if let Some(text) = bug_report {
            json["bug_report"] = text.into();
        }
        print(&format!("{json:#}\n"))?;
    } else {
        let verdict = if can_run {
            "Nothing stops a run"
        } else {
            "Nothing can run yet"
        };
        let (errors, warnings) = (
            counted(count(Level::Error), "error"),
            counted(count(Level::Warning), "warning"),
        );
        print(&format!(
            "{}\n{verdict}: {errors}, {warnings}.\n",
            findings.iter().format("")
        ))?;
        if let Some(text) = bug_report {
            print(&format!(
                "\nFor a bug report:\n\n```\n{}```\n",
                plain(&text)
            ))?;
        }
    }
    Ok(if can_run {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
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
