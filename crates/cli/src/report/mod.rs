//! `fiorpma report`: from results folders to one HTML file and a CSV file beside it.

mod answer_times;
mod answers;
mod axis;
mod behind;
mod bounds;
mod breakdown;
mod breakdown_bars;
mod capacity;
mod changes;
mod chart;
mod closer_look;
mod comparison;
mod conditions;
mod dataset;
mod disks;
mod doubts;
mod figures;
mod gate;
mod headline;
mod highlights;
mod json;
mod left_out;
mod link_events;
mod losses;
mod methods;
mod metric;
mod page;
mod placement;
mod ratio;
mod releases;
mod section;
mod series;
mod sharing;
mod spreadsheet;
mod table;
mod terminal;
mod timeline;
mod verdicts;

use std::{
    fs::{self, File},
    io::Read,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Result, ensure};
use clap::error::ErrorKind;
use itertools::Itertools;

use crate::{
    console::{plain, print, tell},
    interrupt,
    plan::{OBJECTIVES, Objective},
    results::{Results, atomic},
};
use bounds::Bound;
use comparison::Comparison;
use dataset::Dataset;
use gate::Limit;
use verdicts::{Demands, Verdicts};

const REPORT: &str = "report.html";

#[derive(clap::Args)]
pub struct Options {
    /// Results folders. Ratios are to the first
    #[arg(value_name = "DIR", required = true)]
    folders: Vec<PathBuf>,
    /// The HTML file; the CSV goes beside it [default: DIR/report.html, or comparison.html for
    /// several]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Print the figures as JSON, and write no file unless --out is given
    #[arg(long)]
    json: bool,
    /// Exit with 3 if a later sweep is worse than the first by more than this, beyond noise, or
    /// lacks a point; and with 4 if the runs cannot tell
    #[arg(long, value_name = "PERCENT")]
    fail_if_worse: Option<Limit>,
    /// Exit with 3 if a point misses this bound, such as "p99 < 500us" or "iops > 100k", and with 4
    /// if one has too little data to tell. Give it once for each bound
    #[arg(long, value_name = "BOUND")]
    fail_unless: Vec<Bound>,
    /// Name the highest load, or the most clients, under this bound, such as "p99 < 20us", in place of the plan's
    #[arg(long, value_name = "BOUND")]
    objective: Option<Objective>,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    if options.fail_if_worse.is_some() && options.folders.len() < 2 {
        let why = "--fail-if-worse compares sweeps: give the old folder, and then the new one\n";
        clap::Error::raw(ErrorKind::TooFewValues, why).exit();
    }
    let html = match (&options.out, &options.folders[..]) {
        (Some(out), _) => Some(check_out(out)?.into()),
        _ if options.json => None,
        (None, [only]) => Some(only.join(REPORT)),
        (None, _) => Some("comparison.html".into()),
    };
    // Every manifest is checked before any run is read, so that a bad folder is refused at once.
    let mut all: Vec<_> = options
        .folders
        .iter()
        .map(|it| Results::open(it))
        .try_collect()?;
    if let Some(objective) = options.objective {
        let plans = all.iter_mut().map(|it| &mut it.manifest.plan);
        ensure!(
            plans
                .map(|plan| plan.set_objective(objective))
                .filter(|&it| it)
                .count()
                > 0,
            "--objective needs a study with {OBJECTIVES}, and these results have none"
        );
    }
    let demands = Demands {
        limit: options.fail_if_worse,
        bounds: &options.fail_unless,
    };
    let (comparison, mut lines) = match html {
        Some(html) => write(all, &html, demands)?,
        None => (load(all)?, Vec::new()),
    };
    let verdicts = Verdicts::of(&comparison, demands);
    lines.extend(verdicts.lines().map(|line| plain(&line)));
    if options.json {
        lines.iter().for_each(|line| tell(line));
        print(&json::json(&comparison, &verdicts))?;
    } else {
        print(&(lines.join("\n") + "\n"))?;
    }
    Ok(verdicts.exit_code())
}

/// Standard output has only the two paths, for scripts.
pub fn conclude_sweep(results: Results) -> Result<()> {
    let html = results.folder.join(REPORT);
    let (comparison, paths) = write(vec![results], &html, Demands::default())?;
    tell(&terminal::summary(&comparison));
    Ok(print(&(paths.join("\n") + "\n"))?)
}

/// Refuses a name that promises anything but an HTML file.
fn check_out(out: &Path) -> Result<&Path> {
    let mut parts = out.as_os_str().as_bytes().rsplit(|&byte| byte == b'/');
    let name = String::from_utf8_lossy(parts.next().unwrap_or_default()).to_lowercase();
    let is_page = match name.rsplit_once('.') {
        Some((_, extension)) => matches!(extension, "html" | "htm"),
        None => !matches!(&*name, "" | "-"),
    };
    ensure!(
        is_page,
        "--out {} names the HTML file, and the CSV goes beside it: end the name in .html",
        out.display()
    );
    ensure!(
        out.with_file_name(".").is_dir(),
        "--out {} is in a folder that does not exist: create it first",
        out.display()
    );
    Ok(out)
}

/// Also returns the names of the two files.
fn write(all: Vec<Results>, html: &Path, demands: Demands) -> Result<(Comparison, Vec<String>)> {
    let csv = html.with_extension("csv");
    ensure_replaceable(html, page::SIGNATURE)?;
    ensure_replaceable(&csv, spreadsheet::SIGNATURE)?;
    let (page, rows, comparison) = interrupt::abortable(|| {
        let comparison = load(all)?;
        anyhow::Ok((
            page::page(&comparison, &Verdicts::of(&comparison, demands))?,
            spreadsheet::csv(&comparison)?,
            comparison,
        ))
    })?;
    // From here a signal waits, so that the two files are whole and belong together.
    interrupt::catch()?;
    atomic::write_file(html, &page)?;
    atomic::write_file(&csv, &rows)?;
    Ok((
        comparison,
        [html, &csv].map(|it| it.display().to_string()).into(),
    ))
}

/// Sweeps of the same label are told apart by their folders.
fn load(all: Vec<Results>) -> Result<Comparison> {
    let folders = all.iter().map(|it| it.folder.clone()).collect_vec();
    let mut sweeps: Vec<_> = all.into_iter().map(Dataset::load).try_collect()?;
    let uses = sweeps.iter().counts_by(|it| it.label.clone());
    for (sweep, folder) in sweeps.iter_mut().zip(folders) {
        if uses[&sweep.label] > 1 {
            sweep.label += &format!(" ({})", folder.display());
        }
    }
    Ok(Comparison::new(sweeps))
}

/// A report replaces only an earlier report.
fn ensure_replaceable(path: &Path, signature: &str) -> Result<()> {
    let Ok(metadata) = fs::symlink_metadata(path) else {
        return Ok(());
    };
    let mut start = Vec::new();
    if metadata.is_file() {
        File::open(path)?
            .take(signature.len() as u64)
            .read_to_end(&mut start)?;
    }
    let ours = metadata.is_file() && (start.is_empty() || start == signature.as_bytes());
    ensure!(
        ours,
        "{} exists and is no report of fiorpma's: move it, or run `fiorpma report` with another --out",
        path.display()
    );
    Ok(())
}
