//! What a job measures, in words.

use std::path::PathBuf;

use record::{Caveat, Disk, DiskFlush, LinkKind, Method, TailUpdate, Verdict};
use record::{WireChoice, Word};

use crate::{
    client::Persist,
    config::{Config, Role, TransportKind, replicas::Address},
    protocol::{Backing, Features, Range},
    transport::Device,
};

/// What a job measures, known once it listens or has connected.
#[derive(Clone)]
pub struct Conditions {
    /// The server's.
    pub address: Address,
    pub device: Device,
    pub backing: Backing,
    pub disk: Option<Disk>,
    /// On a client of the staged path: the staging memory that it has got.
    pub staging: Option<u64>,
    /// The server's.
    pub direct_write_to_pmem: bool,
    /// Within `path`, on a server that has one.
    pub workspace: Range,
    pub path: Option<PathBuf>,
    /// A server's depends on who has come.
    pub wire: Option<&'static str>,
    /// On a client with a log.
    pub tail_update: Option<TailUpdate>,
    pub depth: u32,
    pub cq_mod: u32,
    pub memory_node: Option<u32>,
    pub cpu_node: Option<u32>,
}

/// On the job's writes, wherever they go.
pub fn verdict_on<'a>(servers: impl IntoIterator<Item = &'a Conditions>, role: Role) -> Verdict {
    Verdict::of_replicas(&Vec::from_iter(
        servers.into_iter().map(|it| it.verdict(role)),
    ))
}

/// The job's line and, with replicas, one more for each server. The `fiorpma` command waits for
/// "listening on" and "connected to".
pub fn describe(config: &Config, servers: &[Conditions]) -> Vec<String> {
    let mut first = servers[0].describe(config, verdict_on(servers, config.role));
    let numbers = config.unusual_numbers();
    if !numbers.is_empty() {
        first += &format!("; {}", numbers.join(" "));
    }
    let Role::Client(client) = config.role else {
        return vec![format!("listening on {first}")];
    };
    let mut line = format!("connected to {first}");
    if client.queue_pairs > 1 {
        line += &format!("; queue_pairs={}", client.queue_pairs);
    }
    if client.breakdown {
        line += "; breakdown=1";
    }
    if let Some(arrivals) = client.arrivals {
        let process = arrivals.process.word();
        line += &format!("; arrival_rate={} arrival_process={process}", arrivals.rate);
    }
    let (count, quorum) = (servers.len(), config.replicas.quorum);
    if count == 1 {
        return vec![line];
    }
    line += &format!("; {count} servers, quorum={quorum}");
    if quorum < count {
        line += &format!(" replica_lag={}", config.replicas.lag);
    }
    let each = (1..).zip(servers).map(|(number, server)| {
        let own = server.describe(config, server.verdict(config.role));
        format!("server {number} of {count} is {own}")
    });
    [line].into_iter().chain(each).collect()
}

pub fn describe_local(backing: Backing, size: u64, disk: Option<(&Disk, DiskFlush)>) -> String {
    let (kind, verdict) = (backing.kind.name(), backing.own_verdict());
    let skipped = skipped_flushes(backing);
    let disk = disk.map_or_else(String::new, |(disk, flush)| {
        describe_disk(disk, Some(flush))
    });
    format!("role=local backing={kind} ({verdict}) size={size}; no network{skipped}{disk}")
}

fn describe_disk(disk: &Disk, flush: Option<DiskFlush>) -> String {
    let switch = |value: Option<bool>| value.map(|it| u8::from(it).to_string());
    let facts = [
        ("disk", disk.device.clone()),
        (
            "model",
            disk.model.as_ref().map(|model| format!("{model:?}")),
        ),
        ("write_cache", switch(disk.write_cache)),
        ("fua", switch(disk.fua)),
        ("file_system", disk.file_system.clone()),
        ("sector_size", disk.sector_size.map(|size| size.to_string())),
        ("disk_flush", flush.map(|flush| flush.to_string())),
    ];
    let known = facts
        .into_iter()
        .filter_map(|(name, value)| Some(format!("{name}={}", value?)));
    let known = Vec::from_iter(known).join(" ");
    let gap = if known.is_empty() { "" } else { ", " };
    format!("; {}{gap}{known}", disk.access)
}

fn skipped_flushes(backing: Backing) -> &'static str {
    match backing.flushes_skipped {
        Some(true) => "; CPU flushes are skipped (eADR or PMEM_NO_FLUSH=1)",
        _ => "",
    }
}

impl Conditions {
    /// A client's is on its own method, and a server's on the memory itself.
    pub fn verdict(&self, role: Role) -> Verdict {
        match role {
            Role::Client(client) if client.persist == Persist::Never => {
                self.backing.verdict_without_flushes()
            }
            Role::Client(client) => self
                .backing
                .verdict(client.method, self.direct_write_to_pmem),
            Role::Server(_) => self.backing.own_verdict(),
        }
    }

    /// `None` unless this is a server to which an APM client may write.
    pub fn verdict_on_apm_clients(&self, config: &Config) -> Option<Verdict> {
        let verdict = self.backing.verdict(Method::Apm, self.direct_write_to_pmem);
        let is_refused = matches!(
            verdict.caveat,
            Some(Caveat::ApmOnFile | Caveat::ApmWithoutDirectWrites)
        );
        let is_server = matches!(config.role, Role::Server(_));
        (is_server
            && config.transport != TransportKind::Shm
            && !is_refused
            && !self.backing.copy_only)
            .then_some(verdict)
    }

    /// `None` unless this is a server that agrees to `method=flush`.
    pub fn verdict_on_flush_clients(&self, config: &Config) -> Option<Verdict> {
        let is_server = matches!(config.role, Role::Server(_));
        let agrees = config.offer(&self.device).is_some_and(Features::has_flush);
        let verdict = (self.backing).verdict(Method::Flush, self.direct_write_to_pmem);
        (is_server && agrees).then_some(verdict)
    }

    /// `None` unless this is a server of a disk.
    pub fn disk_flush(&self, role: Role) -> Option<DiskFlush> {
        match (role, &self.disk) {
            (Role::Server(server), Some(_)) => Some(server.disk_flush.unwrap_or(DiskFlush::Auto)),
            _ => None,
        }
    }

    fn describe(&self, config: &Config, verdict: Verdict) -> String {
        let Device { name, software, .. } = &self.device;
        let (kind, Address { host, port }) = (&self.device.link, &self.address);
        let (address, link) = match (config.transport, name.as_deref().unwrap_or_default()) {
            (TransportKind::Shm, _) => (String::new(), "transport=shm device=none".to_owned()),
            (TransportKind::Rdma, name) => {
                (format!("{host} "), format!("transport=rdma device={name}"))
            }
        };
        let apm = self.verdict_on_apm_clients(config);
        let flush = self.verdict_on_flush_clients(config);
        let how = match config.role {
            Role::Client(client) => {
                let method = client.method.word();
                let persist = client.persist.word();
                let wire = self.wire.unwrap_or_default();
                format!("method={method} wire={wire} persist={persist}")
            }
            Role::Server(_) => {
                let methods = [
                    (!self.backing.copy_only).then_some("gpspm"),
                    apm.and(Some("apm")),
                    flush.and(Some("flush")),
                    (config.wire == WireChoice::Auto).then_some("copy"),
                ];
                let methods = Vec::from_iter(methods.into_iter().flatten()).join(",");
                let wire = config.wire.word();
                format!("method={methods} wire={wire}")
            }
        };
        let caveat = match (&config.transport, software) {
            (TransportKind::Shm, _) => "shared memory on one host, no network".to_owned(),
            (_, true) => format!("{kind} in software, no card"),
            (_, false) => kind.to_string(),
        };
        let mut line = format!(
            "{address}port {port}: {link} {how} backing={} ({verdict}) size={}; {caveat}",
            self.backing.kind.name(),
            self.workspace.length
        );
        if apm.is_some_and(|apm| apm.persistent != verdict.persistent) {
            line += "; APM is not persistent";
        }
        match flush.and_then(|flush| flush.caveat) {
            Some(Caveat::VisibilityOnly) => line += "; FLUSH gives only visibility",
            Some(caveat @ Caveat::FlushWithoutDirectWrites) => line += &format!("; {caveat}"),
            _ => {}
        }
        line += skipped_flushes(self.backing);
        if let Some(disk) = &self.disk {
            line += &describe_disk(disk, self.disk_flush(config.role));
        }
        if let Some(bytes) = self.staging {
            line += &format!("; staged through {bytes} bytes");
        }
        if let Some(update) = self.tail_update {
            line += &format!("; append_log=1 in {update}");
        }
        if let Some(api) = self.device.api {
            let (device, tuning) = (&self.device, config.rdma.tuning);
            let settings = [
                (
                    "inline_size",
                    device.inline_size.map(|size| size.to_string()),
                ),
                (
                    "reads_in_flight",
                    device.reads_in_flight.map(|reads| reads.to_string()),
                ),
                (
                    "ack_timeout",
                    device
                        .ack_timeout
                        .map(|time| format!("{}us", time.as_micros())),
                ),
                ("comp_vector", device.comp_vector.map(|it| it.to_string())),
                ("tos", device.tos.map(|tos| tos.to_string())),
                ("sourceip", config.rdma.source.clone()),
                (
                    "relaxed_ordering",
                    tuning.relaxed_ordering.then(|| "1".into()),
                ),
            ];
            line += &format!("; rdma_api={}", api.word());
            line.extend(
                settings
                    .into_iter()
                    .filter_map(|(name, value)| Some(format!(" {name}={}", value?))),
            );
        }
        line
    }

    /// What makes the figures less than they seem.
    pub fn warnings(&self, role: Role) -> Vec<String> {
        let doubts = self.disk.iter().flat_map(|disk| disk.access.doubts());
        let mut warnings = Vec::from_iter(doubts.map(String::from));
        let nodes = self.device.numa_node.zip(self.memory_node);
        if let Some((card, memory)) = nodes.filter(|(card, memory)| card != memory) {
            warnings.push(format!(
                "the card is on NUMA node {card} and the memory on node {memory}, so every \
                 transfer crosses sockets; use memory of node {card} \
                 (numa_mem_policy=bind:{card}, or its PMem)"
            ));
        }
        let apm = self.backing.verdict(Method::Apm, self.direct_write_to_pmem);
        let warning = match role {
            Role::Server(_) if apm.caveat == Some(Caveat::ApmOnSoftware) => {
                "direct_write_to_pmem=1 is not true of a software device, which writes through \
                 the CPU's cache: APM runs, and its writes are NOT persistent"
            }
            Role::Server(server) if server.disk_flush.is_some() && self.disk.is_none() => {
                "disk_flush does nothing on a workspace that is memory"
            }
            Role::Client(client)
                if client.persist != Persist::Write
                    && self.device.link == LinkKind::Iwarp
                    && self.staging.is_none() =>
            {
                "iWARP completes a write once it is sent, so without persist=write its latency \
                 holds no round trip"
            }
            _ => return warnings,
        };
        warnings.push(warning.to_owned());
        warnings
    }
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::config::ClientConfig;

    fn warnings(
        card: Option<u32>,
        memory: Option<u32>,
        link: LinkKind,
        persist: Persist,
    ) -> Vec<String> {
        let conditions = Conditions {
            address: Address::new("localhost".into(), 1, 0).unwrap(),
            tail_update: None,
            device: Device {
                link,
                numa_node: card,
                ..Device::default()
            },
            backing: Backing::default(),
            disk: None,
            staging: None,
            direct_write_to_pmem: false,
            workspace: Range::default(),
            path: None,
            wire: None,
            depth: 1,
            cq_mod: 1,
            memory_node: memory,
            cpu_node: None,
        };
        conditions.warnings(Role::Client(ClientConfig {
            method: Method::Gpspm,
            persist,
            shared_port: false,
            append_log: false,
            queue_pairs: 1,
            breakdown: false,
            arrivals: None,
        }))
    }

    #[test]
    fn card_and_memory_on_different_nodes_get_one_warning() {
        let on = |card, memory| warnings(card, memory, LinkKind::Roce, Persist::Write);
        let apart = on(Some(1), Some(0));
        assert!(apart.len() == 1 && apart[0].contains("node 1 and the memory on node 0"));
        assert!(on(Some(1), Some(1)).is_empty() && on(None, Some(0)).is_empty());
    }

    #[test]
    fn a_latency_without_a_round_trip_is_named() {
        assert_eq!(
            warnings(None, None, LinkKind::Iwarp, Persist::Never).len(),
            1
        );
        assert!(warnings(None, None, LinkKind::Iwarp, Persist::Write).is_empty());
    }
}
