//! `fiorpma report`: from results folders to one HTML file and a CSV file beside it.

mod axis;
mod chart;
mod comparison;
mod conditions;
mod dataset;
mod figures;
mod headline;
mod page;
mod ratio;
mod section;
mod series;
mod spreadsheet;
mod table;

use std::{
    fs::{self, File},
    io::Read,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use itertools::Itertools;

use crate::{
    console::print,
    interrupt,
    results::{Results, atomic},
};
use comparison::Comparison;
use dataset::Dataset;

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
}

pub fn run(options: &Options) -> Result<()> {
    let html = match (&options.out, &options.folders[..]) {
        (Some(out), _) => check_out(out)?.into(),
        (None, [only]) => only.join(REPORT),
        (None, _) => "comparison.html".into(),
    };
    // Every manifest is checked before any run is read, so that a bad folder is refused at once.
    let all = options.folders.iter().map(|it| Results::open(it));
    write(all.try_collect()?, &html)
}

pub fn write_beside(results: Results) -> Result<()> {
    let path = results.folder.join(REPORT);
    write(vec![results], &path)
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

fn write(all: Vec<Results>, html: &Path) -> Result<()> {
    let csv = html.with_extension("csv");
    ensure_replaceable(html, page::SIGNATURE)?;
    ensure_replaceable(&csv, spreadsheet::SIGNATURE)?;
    let (page, rows) = interrupt::abortable(|| {
        let comparison = load(all)?;
        anyhow::Ok((page::page(&comparison)?, spreadsheet::csv(&comparison)?))
    })?;
    // From here a signal waits, so that the two files are whole and belong together.
    interrupt::catch()?;
    atomic::write_file(html, &page)?;
    atomic::write_file(&csv, &rows)?;
    Ok(print(&format!("{}\n{}\n", html.display(), csv.display()))?)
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
