//! fio and the plugin.

use std::process;

use anyhow::Result;

use super::finding::{Finding, Level};
use crate::fio::{Fio, Host, probe};

const CLASSIC_NAMES: [&str; 4] = [
    "librpma_gpspm_client",
    "librpma_gpspm_server",
    "librpma_apm_client",
    "librpma_apm_server",
];

const FEWEST_OPEN_FILES: u64 = 20;

pub fn check(fio: &Fio) -> Result<Vec<Finding>> {
    Ok(match fio.version() {
        Ok(version) => vec![
            Finding::ok("fio", version),
            plugin(fio)?,
            classic_names(fio),
        ],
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

fn plugin(fio: &Fio) -> Result<Finding> {
    let broken = |error: anyhow::Error| {
        let usual = "run `make install`, or give --plugin; if the plugin does not know this fio, give another with --fio";
        Finding::new(Level::Error, "plugin", format!("{error:#}"), remedy(usual))
    };
    let engine = match fio.engine() {
        Ok(engine) => engine,
        Err(error) => return Ok(broken(error)),
    };
    // On shm a port is only a name. This one is far from the usual ones, and from another doctor's.
    let port = 49152 + (process::id() % 16384) as u16;
    let answer = probe::ask(
        fio,
        vec![(&Host::Local, probe::smallest_server(&engine, port))],
    )?
    .remove(0);
    Ok(match answer.map(|record| record.versions.fiorpma) {
        Ok(version) if version == env!("CARGO_PKG_VERSION") => Finding::ok(
            "plugin",
            format!("{version} runs in this fio as ioengine={engine}"),
        ),
        Ok(version) => Finding::new(
            Level::Warning,
            "plugin",
            format!(
                "ioengine={engine} is {version}, and this command {}",
                env!("CARGO_PKG_VERSION")
            ),
            "install both from one release",
        ),
        Err(error) => broken(error),
    })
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
