//! `results.json`: what a sweep set out to measure, and where.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use record::{Backing, Caveat, CpuList, Disk, Link, Verdict, Versions};
use serde::{Deserialize, Serialize};

use super::End;
use crate::{
    fio::Host,
    plan::{FIRST_AXES, Method, Persist, Plan, Point},
};

pub const FORMAT: &str = "fiorpma-results";
pub const VERSION: u64 = 3;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub format: String,
    pub version: u64,
    /// That of the command, whose version is [`Site::command`], where its build knew it.
    pub commit: Option<String>,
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
    /// As in a job file, such as `4000us`.
    pub ack_timeout: Option<String>,
    /// One for each client, or none.
    #[serde(default)]
    pub sourceips: Vec<String>,
    #[serde(default)]
    pub relaxed_ordering: bool,
    /// The targets after the first.
    #[serde(default)]
    pub replicas: Vec<Replica>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replica {
    pub target: Host,
    pub address: Option<String>,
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
    /// None for memory, and for a file in a folder from before version 3, which was served from DRAM.
    pub disk: Option<Disk>,
    /// One for each of [`Setup::replicas`].
    #[serde(default)]
    pub replicas: Vec<Server>,
    /// What each end used in a trial read: every target, and then every client. Older folders and
    /// dry runs have none.
    #[serde(default)]
    pub cards: Vec<Card>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Card {
    pub link: Link,
    pub port: Option<u8>,
    /// Its NUMA node.
    pub node: Option<u32>,
    /// Those of that node that fio may use, on a host whose CPUs are on several nodes.
    pub cpus: Option<CpuList>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Server {
    pub target: Machine,
    pub link: Link,
    pub backing: Backing,
    pub disk: Option<Disk>,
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

impl Setup {
    /// The host and the address of a server. One that has no target of its own is on the first.
    pub fn server(&self, index: usize) -> (&Host, Option<&String>) {
        match index.checked_sub(1).and_then(|it| self.replicas.get(it)) {
            Some(Replica { target, address }) => (target, address.as_ref()),
            None => (&self.target, self.address.as_ref()),
        }
    }
}

impl Site {
    /// As [`Setup::server`].
    pub fn server(&self, index: usize) -> (&Machine, &Link, Backing) {
        match index.checked_sub(1).and_then(|it| self.replicas.get(it)) {
            Some(it) => (&it.target, &it.link, it.backing),
            None => (&self.target, &self.link, self.backing),
        }
    }

    /// Those that have a target of their own.
    pub fn servers(&self) -> impl Iterator<Item = (&Machine, &Link, Backing)> + Clone {
        (0..=self.replicas.len()).map(|index| self.server(index))
    }

    /// As [`Setup::server`].
    pub fn disk(&self, index: usize) -> Option<&Disk> {
        match index.checked_sub(1).and_then(|it| self.replicas.get(it)) {
            Some(it) => it.disk.as_ref(),
            None => self.disk.as_ref(),
        }
    }

    /// Of each target.
    pub fn disks(&self) -> impl Iterator<Item = Option<&Disk>> {
        (0..=self.replicas.len()).map(|index| self.disk(index))
    }

    /// Whether any of the point's servers has a disk.
    pub fn has_disk(&self, point: &Point) -> bool {
        (0..point.replicas as usize).any(|index| self.disk(index).is_some())
    }

    /// At any of its servers.
    pub fn is_staged(&self, point: &Point) -> bool {
        point.is_staged(self.has_disk(point))
    }

    pub fn card(&self, end: End) -> Option<&Card> {
        self.cards.get(match end {
            End::Server(index) if index <= self.replicas.len() => index,
            End::Server(_) | End::Local => 0,
            End::Client(index) => 1 + self.replicas.len() + index,
        })
    }

    /// Where an end's jobs run unless a flag says otherwise. `None` for anywhere.
    pub fn cpus_near_card(&self, end: End) -> Option<&CpuList> {
        self.card(end)?.cpus.as_ref().filter(|it| !it.0.is_empty())
    }

    /// Of each of the point's servers.
    pub fn backings(&self, point: &Point) -> impl Iterator<Item = Backing> {
        (0..point.replicas as usize).map(|index| {
            let (_, link, backing) = self.server(index);
            backing.or_behind(link.software && !link.is_shm())
        })
    }

    /// On the point's method, at each of its servers.
    fn verdicts(&self, point: &Point, setup: &Setup) -> impl Iterator<Item = Verdict> {
        let (method, is_declared) = (point.method.of_engine(), setup.direct_write_to_pmem);
        self.backings(point)
            .map(move |backing| backing.verdict(method, is_declared))
    }

    pub fn has_caveat(&self, point: &Point, setup: &Setup, caveat: Caveat) -> bool {
        self.verdicts(point, setup)
            .any(|it| it.caveat == Some(caveat))
    }

    /// Whether the point's writes survive a power cut.
    pub fn is_persistent(&self, point: &Point, setup: &Setup) -> bool {
        let flushes = point.persist != Persist::Never && point.method != Method::Perftest;
        flushes && self.verdicts(point, setup).all(|it| it.persistent)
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
    /// The name of the point's folder, which depends on the format's version.
    pub fn id(&self, point: &Point) -> String {
        point.id(if self.version < 2 { FIRST_AXES } else { 0 })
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
        ensure!(
            manifest.setup.replicas.len() == manifest.site.replicas.len(),
            DAMAGED
        );
        manifest.plan.check().context(DAMAGED)?;
        Ok(manifest)
    }
}
