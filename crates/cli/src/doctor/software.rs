//! fio and the plugin.

use anyhow::Result;

use super::finding::{Finding, Level};
use crate::fio::{Fio, probe, release_name};

const CLASSIC_NAMES: [&str; 4] = [
    "librpma_gpspm_client",
    "librpma_gpspm_server",
    "librpma_apm_client",
    "librpma_apm_server",
];

const FEWEST_OPEN_FILES: u64 = 20;

pub fn check(fio: &Fio) -> Result<Vec<Finding>> {
    Ok(match fio.version() {
        Ok(version) => {
            let mut findings = vec![Finding::ok("fio", version)];
            findings.extend(plugin(fio)?);
            findings.push(classic_names(fio));
            findings
        }
        Err(error) => vec![Finding::new(
            Level::Error,
            "fio",
            format!("{error:#}"),
            remedy("install fio: apt-get install fio"),
        )],
    })
}

/// Under a very low limit, nothing can be learned of the software.
fn remedy(usual: &str) -> &str {
    match platform::limits::open_files() {
        ..FEWEST_OPEN_FILES => "raise `ulimit -n`",
        _ => usual,
    }
}

fn plugin(fio: &Fio) -> Result<Vec<Finding>> {
    let record = match probe::try_plugin(fio)? {
        Ok(record) => record,
        Err(error) => {
            let usual = "run `make install`, or give --plugin; if the plugin does not know this fio, see `fiorpma layout --help`";
            let message = format!("{error:#}");
            return Ok(vec![Finding::new(
                Level::Error,
                "plugin",
                message,
                remedy(usual),
            )]);
        }
    };
    let version = release_name(&record.versions.fiorpma, &record.versions.commit);
    let engine = fio.engine()?;
    let plugin = match release::name() {
        own if own == version => Finding::ok(
            "plugin",
            format!("{version} runs in this fio as ioengine={engine}"),
        ),
        own => Finding::new(
            Level::Warning,
            "plugin",
            format!("ioengine={engine} is {version}, and this command {own}"),
            "install both from one release",
        ),
    };
    let layout = record
        .fio_layout
        .map(|source| Finding::ok("fio layout", format!("it comes from {source}")));
    Ok([plugin].into_iter().chain(layout).collect())
}

fn classic_names(fio: &Fio) -> Finding {
    const CHECK: &str = "classic names";
    let engines = fio.ask("--enghelp").unwrap_or_default();
    let built_in: Vec<_> = engines
        .split_whitespace()
        .filter(|engine| CLASSIC_NAMES.contains(engine))
        .collect();
    let loads = |name: &str| {
        fio.ask(&format!("--enghelp={name}"))
            .is_ok_and(|help| help.contains("serverip"))
    };
    if !built_in.is_empty() {
        let message = format!(
            "this fio has engines of its own that hide ours: {}",
            built_in.join(", ")
        );
        Finding::new(
            Level::Warning,
            CHECK,
            message,
            "in job files, write ioengine=libfiorpma.so and role=, as sweeps do",
        )
    } else if CLASSIC_NAMES.into_iter().all(loads) {
        Finding::ok(CHECK, "fio has no engines of these names, and finds ours")
    } else {
        let message = "fio has no engines of these names, and does not find ours; only old job files need them";
        Finding::new(
            Level::Note,
            CHECK,
            message,
            "run `make install`, or put the plugin's folder in LD_LIBRARY_PATH",
        )
    }
}
