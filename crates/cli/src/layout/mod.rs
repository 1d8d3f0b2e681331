//! `fiorpma layout`: describes a stripped fio to the plugin.

mod source_tree;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use fio_layout::{DEBUG_FOLDER, Elf, LayoutFile, Values, table};

use self::source_tree::SourceTree;
use crate::{
    console::{print, tell},
    fio::{Fio, LAYOUTS, probe},
    interrupt,
    results::atomic,
};

#[derive(clap::Args)]
pub struct Options {
    /// fio's debug file, the same fio before it was stripped, or the source tree that it was built
    /// from
    from: PathBuf,
    /// Write the file here, to be named by FIORPMA_LAYOUT [default: where the plugin finds it by
    /// itself]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Do not try the file in a job, as for a fio that cannot run on this host
    #[arg(long)]
    no_trial: bool,
    /// Print the row of a release's source tree for the plugin's own table, and write nothing
    #[arg(long, conflicts_with_all = ["out", "no_trial"])]
    row: bool,
    #[command(flatten)]
    fio: Fio,
}

pub fn run(mut options: Options) -> Result<()> {
    interrupt::catch()?;
    if options.row {
        let tree = SourceTree::open(&options.from)?;
        let (architecture, values) = tree.measure(|name| tree.declares(name))?;
        return Ok(print(
            &(table::row(architecture, &tree.version, &values) + "\n"),
        )?);
    }
    let program = Elf::read(&options.fio.path()?)
        .and_then(|elf| {
            elf.fio_version()
                .is_some()
                .then_some(elf)
                .context("it is not fio")
        })
        .context("--fio must lead to fio's own program, and not to a script that starts it")?;
    let json = LayoutFile::new(&program, measure(&options.from, &program)?).to_json();
    if let Some(out) = options.out.as_ref().filter(|out| out.exists()) {
        ensure!(
            LayoutFile::read(out).is_ok(),
            "{} exists, and is not a sound layout file: remove it, or choose another --out",
            out.display()
        );
    }
    if !options.no_trial {
        let trial = tempfile::NamedTempFile::new()?;
        fs::write(&trial, &json)?;
        options.fio.layout = Some(trial.path().into());
        probe::try_plugin(&options.fio)?.with_context(|| {
            let from = options.from.display();
            format!("nothing is written, because a job does not start with the layout of {from}")
        })?;
    }
    let (path, how) = match options.out {
        Some(out) => (out, format!("when {} names it", LAYOUTS.variable())),
        None => (LAYOUTS.place(&program)?, "for this user from now on".into()),
    };
    atomic::write_file(&path, &json)?;
    tell(&format!(
        "This is the layout of {}. The plugin takes it {how}.",
        program.path.display()
    ));
    Ok(print(&format!("{}\n", path.display()))?)
}

fn measure(from: &Path, program: &Elf) -> Result<Values> {
    if from.is_dir() {
        return SourceTree::open(from)?.measure_for(program);
    }
    let debug = Elf::read(from)?;
    ensure!(
        debug.describes(program),
        "{} belongs to another build than {}: give that build's debug file, or its source tree",
        from.display(),
        program.path.display()
    );
    fio_layout::measure(&debug, program, DEBUG_FOLDER.as_ref())?.with_context(|| {
        format!(
            "{} has no DWARF for fio's types: give fio's debug file, or its source tree",
            from.display()
        )
    })
}
