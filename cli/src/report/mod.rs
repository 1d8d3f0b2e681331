//! `fiorpma report`: from results folders to one HTML file and a CSV file beside it.

mod axis;
mod chart;
mod conditions;
mod dataset;
mod figures;
mod headline;
mod page;
mod ratio;
mod section;
mod spreadsheet;
mod table;

use std::{
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};

use crate::{
    print,
    results::{Results, atomic},
};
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
    let mut datasets: Vec<_> = options
        .folders
        .iter()
        .map(|folder| Results::open(folder).map(Dataset::load))
        .collect::<Result<_>>()?;
    let labels: Vec<_> = datasets
        .iter()
        .map(|dataset| dataset.label.clone())
        .collect();
    for (dataset, folder) in datasets.iter_mut().zip(&options.folders) {
        if labels
            .iter()
            .filter(|&label| *label == dataset.label)
            .count()
            > 1
        {
            dataset.label += &format!(" ({})", folder.display());
        }
    }
    let default = if let [only] = &options.folders[..] {
        only.join(REPORT)
    } else {
        "comparison.html".into()
    };
    write(&datasets, options.out.as_ref().unwrap_or(&default))
}

pub fn write_beside(results: Results) -> Result<()> {
    let path = results.folder.join(REPORT);
    write(&[Dataset::load(results)], &path)
}

fn write(datasets: &[Dataset], html: &Path) -> Result<()> {
    let csv = html.with_extension("csv");
    ensure!(
        csv != html,
        "--out names the HTML file, and the CSV goes beside it: end the name in .html"
    );
    ensure_replaceable(html, page::SIGNATURE)?;
    ensure_replaceable(&csv, spreadsheet::SIGNATURE)?;
    atomic::write_file(html, &page::page(datasets)?)?;
    atomic::write_file(&csv, &spreadsheet::csv(datasets)?)?;
    Ok(print(&format!("{}\n{}\n", html.display(), csv.display()))?)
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
