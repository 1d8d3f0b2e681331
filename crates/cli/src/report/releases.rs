//! Which releases of fiorpma made a sweep.

use std::fmt;

use itertools::Itertools;
use serde::Serialize;

use super::dataset::Dataset;
use crate::results::{Machine, Manifest};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Release<'a> {
    version: &'a str,
    commit: Option<&'a str>,
}

#[derive(Serialize)]
pub struct Releases<'a> {
    /// Of all hosts, each once.
    plugins: Vec<Release<'a>>,
    command: Option<Release<'a>>,
}

pub fn plugin(machine: &Machine) -> Release<'_> {
    Release {
        version: &machine.versions.fiorpma,
        commit: machine.versions.commit.as_deref(),
    }
}

pub fn command(manifest: &Manifest) -> Option<Release<'_>> {
    Some(Release {
        version: manifest.site.command.as_deref()?,
        commit: manifest.commit.as_deref(),
    })
}

pub fn of(sweep: &Dataset) -> Releases<'_> {
    let site = &sweep.manifest.site;
    let machines = site.servers().map(|(it, ..)| it).chain(&site.clients);
    Releases {
        plugins: machines.map(plugin).sorted().dedup().collect(),
        command: command(&sweep.manifest),
    }
}

/// The command is named only if it is not of the plugins' release.
pub fn summary(sweep: &Dataset) -> String {
    let Releases { plugins, command } = of(sweep);
    let mut text = format!("fiorpma {}", plugins.iter().join(" and "));
    let other = command.filter(|it| plugins != [*it]);
    text.extend(other.map(|it| format!(", under the command of {it}")));
    text
}

pub fn difference(first: &Dataset, other: &Dataset) -> Option<String> {
    let [old, new] = [first, other].map(summary);
    let (first, other) = (&first.label, &other.label);
    (old != new).then(|| format!("They differ: {first} ran {old}, and {other} ran {new}."))
}

impl fmt::Display for Release<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.commit {
            Some(commit) => write!(f, "{} ({commit})", self.version),
            None => f.write_str(self.version),
        }
    }
}
