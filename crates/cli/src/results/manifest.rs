//! `results.json`: what a sweep set out to measure, and where.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use record::{Backing, Link, Verdict, Versions};
use serde::{Deserialize, Serialize};

use crate::{
    fio::Host,
    plan::{Method, Plan, Point},
};

pub const FORMAT: &str = "fiorpma-results";
pub const VERSION: u64 = 2;
/// Version 1 names these axes in every id, even at their defaults. It differs in nothing else.
const AXES_OF_VERSION_1: usize = 11;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub format: String,
    pub version: u64,
    pub label: Option<String>,
    pub started: String,
    pub setup: Setup,
    pub site: Site,
    /// By point id. A point that is not here runs as planned.
    pub exceptions: BTreeMap<String, Exception>,
    pub plan: Plan,
}

/// The choices of the command line that bear on the figures.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub target: Host,
    pub clients: Vec<Host>,
    /// The target's RDMA address. None for `shm`.
    pub address: Option<String>,
    /// None for DRAM.
    pub workspace: Option<String>,
    pub offset: u64,
    pub direct_write_to_pmem: bool,
    pub target_cpus: Option<String>,
    pub client_cpus: Option<String>,
    // Older folders lack these. They are written even if not given, so that a resumed sweep that
    // adds one differs.
    pub rdma_api: Option<String>,
    pub tos: Option<u8>,
    /// One for each client, or none.
    #[serde(default)]
    pub sourceips: Vec<String>,
    #[serde(default)]
    pub relaxed_ordering: bool,
}

/// What the hosts said about themselves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Site {
    /// The release of the command that wrote the job files.
    pub command: Option<String>,
    pub target: Machine,
    pub clients: Vec<Machine>,
    pub link: Link,
    pub backing: Backing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub name: String,
    /// Hosts with one number are one machine.
    pub number: Option<usize>,
    pub cpus: usize,
    pub cpu_model: Option<String>,
    pub versions: Versions,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exception {
    /// Not run, and why.
    Impossible(String),
    /// Run with clients that block instead of polling, and why.
    ClientsBlock(String),
}

impl Site {
    /// Whether the writes of a point with this method survive a power cut.
    pub fn verdict(&self, method: Method, setup: &Setup) -> Verdict {
        let method = match method {
            Method::Gpspm => record::Method::Gpspm,
            Method::Apm => record::Method::Apm,
            Method::Flush => record::Method::Flush,
        };
        let backing = self.backing.or_behind(self.link.software);
        backing.verdict(method, setup.direct_write_to_pmem)
    }
}

impl Machine {
    pub fn is(&self, other: &Self) -> bool {
        match self.number.zip(other.number) {
            Some((ours, theirs)) => ours == theirs,
            None => self.name == other.name,
        }
    }
}

impl Manifest {
    /// A folder keeps the ids of its version for good, so the release that began it still reads it.
    pub fn id(&self, point: &Point) -> String {
        point.id(if self.version < 2 {
            AXES_OF_VERSION_1
        } else {
            0
        })
    }

    pub fn parse(json: &str) -> Result<Self> {
        const DAMAGED: &str = "it is damaged";
        let value: serde_json::Value = serde_json::from_str(json).context(DAMAGED)?;
        ensure!(value["format"] == FORMAT, "it is not from a fiorpma sweep");
        let version = value["version"].as_u64().context(DAMAGED)?;
        ensure!(
            version <= VERSION,
            "it is of version {version}, and this fiorpma reads up to {VERSION}: upgrade fiorpma"
        );
        let manifest: Self = serde_json::from_value(value).context(DAMAGED)?;
        let clients = manifest.setup.clients.len();
        ensure!(
            clients > 0 && clients == manifest.site.clients.len(),
            DAMAGED
        );
        ensure!(
            [0, clients].contains(&manifest.setup.sourceips.len()),
            DAMAGED
        );
        manifest.plan.check().context(DAMAGED)?;
        Ok(manifest)
    }
}
