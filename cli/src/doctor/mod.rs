//! `fiorpma doctor`: what on this host stops a run, or would spoil its figures.

mod cpu;
mod limits;
mod memory;
mod rdma;
mod software;

use std::process::ExitCode;

use anyhow::Result;
use platform::System;
use serde::Serialize;
use serde_json::json;

use crate::{console::print, fio::Fio, interrupt, units::counted};

#[derive(clap::Args)]
pub struct Options {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    fio: Fio,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    /// Some kind of run is not possible here.
    Note,
    /// Some runs will fail, or give poor figures.
    Warning,
    /// Nothing can run.
    Error,
}

#[derive(Debug, Serialize)]
struct Finding {
    check: &'static str,
    level: Level,
    message: String,
    remedy: Option<String>,
}

impl Finding {
    fn ok(check: &'static str, message: impl Into<String>) -> Self {
        Self {
            check,
            level: Level::Ok,
            message: message.into(),
            remedy: None,
        }
    }

    fn new(
        level: Level,
        check: &'static str,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self {
            check,
            level,
            message: message.into(),
            remedy: Some(remedy.into()),
        }
    }
}

pub fn run(options: &Options) -> Result<ExitCode> {
    interrupt::catch()?;
    let system = System::real();
    let cards = rdma::cards(&system, &rdma::Tools::real()?)?;
    let mut findings = software::check(&options.fio)?;
    findings.extend(rdma::check(&cards));
    findings.push(memory::locked_memory(
        &system,
        memory::lock_limit(),
        !cards.is_empty(),
    ));
    findings.push(limits::open_files(platform::limits::open_files()));
    findings.extend(platform::limits::address_space().map(limits::address_space));
    findings.extend(memory::persistent_memory(&system));
    findings.extend(cpu::numa(&system, &cards));
    findings.push(cpu::governor(&system));

    let count = |level| {
        findings
            .iter()
            .filter(|finding| finding.level == level)
            .count()
    };
    let can_run = count(Level::Error) == 0;
    if options.json {
        print(&format!(
            "{:#}\n",
            json!({"format": "fiorpma-doctor", "version": 1, "can_run": can_run, "findings": findings})
        ))?;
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
            String::from_iter(findings.iter().map(lines))
        ))?;
    }
    Ok(if can_run {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn lines(
    Finding {
        check,
        level,
        message,
        remedy,
    }: &Finding,
) -> String {
    let remedy = remedy
        .as_ref()
        .map(|remedy| format!("{:25}-> {remedy}\n", ""))
        .unwrap_or_default();
    format!(
        "{:8} {check:15} {message}\n{remedy}",
        format!("{level:?}").to_lowercase()
    )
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
            finding.level == level && words.iter().all(|word| lines(finding).contains(word))
        };
        assert!(
            findings.iter().any(found),
            "no {level:?} with {words:?} in {findings:#?}"
        );
    }
}
