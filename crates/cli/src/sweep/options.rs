//! The command line of a sweep.

use std::{
    path::{self, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::ArgGroup;
use itertools::Itertools;
use record::{CpuList, limits::MAX_SERVERS};

use crate::{
    fio::{self, Fio, Host, Literal},
    plan::{self, Draft, Objective},
    results::{Replica, Setup},
    ssh,
    units::{Size, counted},
};

/// Stands for a target's address until the target has been asked.
pub const UNKNOWN_ADDRESS: &str = "ADDRESS-OF-THE-TARGET";

#[derive(clap::Args)]
#[command(group(ArgGroup::new("place").required(true).args(["local", "targets"])))]
pub struct Options {
    /// The results folder: new, empty, or of this same sweep
    #[arg(long, value_name = "DIR", required_unless_present = "dry_run")]
    pub out: Option<PathBuf>,
    /// Run your own plan; `fiorpma plan` prints one to start from
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    /// Run a small plan, which takes about a minute with --local
    #[arg(long, conflicts_with = "plan")]
    quick: bool,
    /// What reports call this sweep [default: the folder's name]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub label: Option<String>,
    /// Print the jobs, and run and write nothing
    #[arg(long)]
    pub dry_run: bool,

    /// The bound on latency for which the report names the highest load, such as "p99 < 20us"
    #[arg(long, value_name = "BOUND")]
    objective: Option<Objective>,

    /// Run all ends on this host: on shm, unless --address is given
    #[arg(long, help_heading = "Hosts")]
    local: bool,
    /// The host that serves the workspace: ssh://[USER@]HOST[:PORT], HOST[,PORT] of a `fio --server`,
    /// or "local". Repeat it for each replica
    #[arg(long = "target", value_name = "HOST", help_heading = "Hosts")]
    targets: Vec<Host>,
    /// A client host, written as a target is; repeat it for more [default: local]
    #[arg(
        long = "client",
        value_name = "HOST",
        conflicts_with = "local",
        help_heading = "Hosts"
    )]
    clients: Vec<Host>,
    /// The address of the target's RDMA device; give one for each target, in their order [default:
    /// the only one that an ssh host has]
    #[arg(long = "address", value_name = "IP", help_heading = "Hosts")]
    addresses: Vec<Literal>,
    /// Use shared memory instead of RDMA, between hosts that are all on one machine
    #[arg(long, conflicts_with = "addresses", help_heading = "Hosts")]
    shm: bool,
    /// The engine's first port; each client thread takes the next
    // Far from the engine's default, where a server that somebody has started by hand would be.
    #[arg(long, default_value_t = 27204, value_parser = clap::value_parser!(u16).range(1..), help_heading = "Hosts")]
    pub port: u16,
    /// Keep the target's jobs on these CPUs, such as 0-7,16 [default: those of its card's NUMA node]
    #[arg(long, value_name = "LIST", help_heading = "Hosts")]
    pub target_cpus: Option<CpuList>,
    /// Keep the clients' jobs on these CPUs [default: those of each one's card's NUMA node]
    #[arg(long, value_name = "LIST", help_heading = "Hosts")]
    pub client_cpus: Option<CpuList>,

    /// The library that drives the cards [default: the engine's, verbs]
    #[arg(long, value_name = "API", value_parser = ["verbs", "librpma"], help_heading = "Fabric")]
    rdma_api: Option<String>,
    /// The type of service of every connection, 0 to 255; on RoCE its top six bits are the DSCP
    #[arg(long, value_name = "N", help_heading = "Fabric")]
    tos: Option<u8>,
    /// How long a card waits before it sends a packet again, such as 4ms [default: the system's]
    #[arg(long, value_name = "TIME", value_parser = ack_timeout, help_heading = "Fabric")]
    ack_timeout: Option<String>,
    /// The address that a client host connects from; give one for each, in their order
    #[arg(long = "sourceip", value_name = "IP", help_heading = "Fabric")]
    sourceips: Vec<Literal>,
    /// Register memory with PCIe relaxed ordering, which leaves APM out
    #[arg(long, conflicts_with = "direct_write_to_pmem", help_heading = "Fabric")]
    relaxed_ordering: bool,

    /// The target's device DAX, block device or existing file, which is overwritten [default: DRAM]
    #[arg(long, value_name = "PATH", help_heading = "Workspace")]
    workspace: Option<PathBuf>,
    /// Leave the workspace's bytes before this one alone
    #[arg(
        long,
        value_name = "SIZE",
        requires = "workspace",
        help_heading = "Workspace"
    )]
    offset: Option<Size>,
    /// The target is set up so that APM and FLUSH are persistent
    #[arg(long, help_heading = "Workspace")]
    pub direct_write_to_pmem: bool,
    /// Overwrite the workspace without asking
    #[arg(long, short, help_heading = "Workspace")]
    pub yes: bool,

    #[command(flatten)]
    pub fio: Fio,
    #[command(flatten)]
    pub remote: ssh::Options,
}

impl Options {
    pub fn plan(&self) -> Result<Draft> {
        let file = self.plan.as_deref();
        let mut plan = file.map_or_else(|| plan::parse(plan::built_in(self.quick)), plan::read)?;
        ensure!(
            self.objective.is_none_or(|it| plan.0.set_objective(it)),
            "--objective needs a study with {}, and the plan has none",
            plan::OBJECTIVES
        );
        Ok(plan)
    }

    /// `None` under `--local`, where this host runs as many as a point has.
    pub fn most_servers(&self) -> Option<usize> {
        (!self.local).then_some(self.targets.len())
    }

    /// Whether the targets are to be asked for their addresses.
    pub fn finds_addresses(&self) -> bool {
        !self.local && !self.shm && self.addresses.is_empty()
    }

    pub fn setup(&self) -> Result<Setup> {
        let (addresses, targets) = (self.addresses.len(), self.targets.len().max(1));
        ensure!(
            !self.finds_addresses() || !self.targets.iter().any(Host::is_fio_server),
            "--target needs --address, the address of its RDMA device (`fiorpma doctor` there lists them), or --shm. \
             Only a host that is written as ssh://HOST can be asked for it"
        );
        ensure!(
            addresses == 0 || addresses == targets,
            "--address is given {} for {}: give one for each, in the order of --target",
            counted(addresses, "time"),
            counted(targets, "target")
        );
        ensure!(
            targets <= MAX_SERVERS as usize,
            "--target is given {targets} times, and the limit is {MAX_SERVERS}"
        );
        ensure!(
            self.clients.iter().all_unique(),
            "a --client is given twice: raise threads in the plan instead"
        );
        let (given, hosts) = (self.sourceips.len(), self.clients.len().max(1));
        ensure!(
            given == 0 || given == hosts,
            "--sourceip is given {} for {}: give one for each, in the order of --client",
            counted(given, "time"),
            counted(hosts, "client host")
        );
        let has_fabric_flag = self.rdma_api.is_some()
            || self.tos.is_some()
            || self.ack_timeout.is_some()
            || given > 0
            || self.relaxed_ordering;
        ensure!(
            addresses > 0 || self.finds_addresses() || !has_fabric_flag,
            "--rdma-api, --tos, --ack-timeout, --sourceip and --relaxed-ordering do nothing on shm: give --address"
        );
        ensure!(
            self.ack_timeout.is_none() || self.rdma_api.as_deref() != Some("librpma"),
            "--ack-timeout cannot work with --rdma-api librpma, which has no way to set it: drop one of the two"
        );
        let address = |index: usize| match self.finds_addresses() {
            true => Some(UNKNOWN_ADDRESS.into()),
            false => self.addresses.get(index).map(Literal::to_string),
        };
        let replica = |(index, target): (usize, &Host)| Replica {
            target: target.clone(),
            address: address(index),
        };
        Ok(Setup {
            target: self.targets.first().cloned().unwrap_or(Host::Local),
            replicas: self
                .targets
                .iter()
                .enumerate()
                .skip(1)
                .map(replica)
                .collect(),
            clients: if self.clients.is_empty() {
                vec![Host::Local]
            } else {
                self.clients.clone()
            },
            address: address(0),
            workspace: self.workspace()?.as_ref().map(Literal::to_string),
            offset: self.offset.map_or(0, |offset| offset.0),
            direct_write_to_pmem: self.direct_write_to_pmem,
            target_cpus: self.target_cpus.as_ref().map(CpuList::to_string),
            client_cpus: self.client_cpus.as_ref().map(CpuList::to_string),
            rdma_api: self.rdma_api.clone(),
            tos: self.tos,
            ack_timeout: self.ack_timeout.clone(),
            sourceips: self.sourceips.iter().map(Literal::to_string).collect(),
            relaxed_ordering: self.relaxed_ordering,
        })
    }

    pub fn workspace(&self) -> Result<Option<Literal>> {
        // "malloc" is the engine's word for DRAM.
        let Some(path) = self
            .workspace
            .as_ref()
            .filter(|path| path.as_os_str() != "malloc")
        else {
            return Ok(None);
        };
        let here = self.targets.iter().all(|it| *it == Host::Local);
        fio::literal_path(&if here {
            path::absolute(path)?
        } else {
            path.clone()
        })
        .context("--workspace")
        .map(Some)
    }

    /// The value of `ioengine` on a host.
    pub fn engine(&self, host: &Host) -> Result<Literal> {
        match self.remote.remote_plugin.as_deref() {
            Some(path) if *host != Host::Local => fio::engine_at(Some(path)),
            _ => self.fio.engine_on(host),
        }
    }
}

/// Takes what the engine does, and gives each time one spelling.
fn ack_timeout(text: &str) -> Result<String, &'static str> {
    let range = Duration::from_micros(1)..=Duration::from_secs(3600);
    let time = humantime::parse_duration(text.trim()).ok();
    let time = time.filter(|time| range.contains(time));
    time.map(|time| format!("{}us", time.as_micros()))
        .ok_or("write a time with its unit, from 1us to 1h, such as 500us or 4ms")
}

/// Those of a dry run with these arguments.
#[cfg(test)]
pub fn parsed(arguments: &str) -> Options {
    use clap::{Args, FromArgMatches};

    let line = format!("sweep --dry-run {arguments}");
    let command = Options::augment_args(clap::Command::new("sweep"));
    Options::from_arg_matches(&command.get_matches_from(line.split_whitespace())).unwrap()
}
