//! Fills in the `report_file` record.

use std::time::{Duration, SystemTime};

use platform::{System, rdma::PortReading};
use record::Word;
use record::{
    Arrivals, Breakdown, Connection, Counters, FORMAT, FioLayout, Hardware, Job, Link, Numa,
    Options, Record, Server, Times, VERSION, Verdict, Versions, Workspace,
};

use super::conditions::{Conditions, verdict_on};
use crate::{
    config::{Config, Role, TransportKind, replicas::Address},
    polling::Polling,
    transport::rdma::Librpma,
};

/// What is known of a job from its start.
pub struct Identity {
    pub name: String,
    pub clone: u32,
    pub fio_version: String,
    pub fio_layout: FioLayout,
    pub cpus: Option<usize>,
    pub started: SystemTime,
}

/// What is known of a job at its end.
pub struct Outcome {
    /// A server has only itself.
    pub servers: Vec<Served>,
    pub arrivals: Option<Arrivals>,
    pub breakdown: Option<Breakdown>,
    /// A server's.
    pub connections: Vec<Connection>,
}

pub struct Served {
    pub conditions: Conditions,
    pub counters: Counters,
    // These tell the servers of a replica set apart.
    pub error: Option<String>,
    pub answer_times: Option<Times>,
    pub greatest_lag: u64,
    pub last_of_quorum: u64,
}

impl Served {
    pub fn new(conditions: Conditions, counters: Counters) -> Self {
        Self {
            conditions,
            counters,
            error: None,
            answer_times: None,
            greatest_lag: 0,
            last_of_quorum: 0,
        }
    }
}

/// See `docs/report-file.md`.
pub fn record(
    job: &Identity,
    config: &Config,
    outcome: Option<&Outcome>,
    port: Option<&PortReading>,
    error: Option<&str>,
) -> Record {
    let (system, names) = (System::real(), rustix::system::uname());
    let servers = outcome.map_or(&[][..], |outcome| &outcome.servers);
    let conditions = servers.first().map(|first| &first.conditions);
    let verdict = verdict_on(servers.iter().map(|it| &it.conditions), config.role);
    let replicas = servers.iter().filter(|_| servers.len() > 1);
    Record {
        format: FORMAT.into(),
        version: VERSION,
        job: Job {
            name: job.name.clone(),
            clone: job.clone,
            role: config.side().word().into(),
            host: names.nodename().to_string_lossy().into(),
            started: humantime::format_rfc3339_seconds(job.started).to_string(),
            error: error.map(String::from),
        },
        machine: Some(Hardware {
            cpus: job.cpus,
            cpu_model: system.cpu_model(),
            boot_id: system.boot_id(),
        }),
        versions: Versions {
            fiorpma: release::VERSION.into(),
            fio: job.fio_version.clone(),
            librpma: Librpma::VERSION.map(String::from),
            kernel: Some(names.release().to_string_lossy().into()),
            commit: release::COMMIT.map(String::from),
        },
        link: conditions.map(|conditions| link(config, conditions)),
        numa: conditions.map_or_else(Numa::default, |conditions| Numa {
            card: conditions.device.numa_node,
            memory: conditions.memory_node,
            cpu: conditions.cpu_node,
            card_cpus: (conditions.device.numa_node).and_then(|node| system.usable_cpus_of(node)),
        }),
        backing: conditions.map(|conditions| workspace(config, conditions, verdict)),
        wire: conditions.and_then(|it| it.wire).map(String::from),
        options: options(config, conditions),
        counters: servers.first().map(|first| first.counters),
        port_counters: port.map(|at_start| at_start.rise(&system)),
        fio_layout: Some(job.fio_layout.clone()),
        tail_update: conditions.and_then(|conditions| conditions.tail_update),
        servers: replicas.map(|served| server(config, served)).collect(),
        arrivals: outcome.and_then(|outcome| outcome.arrivals),
        connections: outcome.map_or_else(Vec::new, |outcome| outcome.connections.clone()),
        breakdown: outcome.and_then(|outcome| outcome.breakdown),
    }
}

fn server(config: &Config, served: &Served) -> Server {
    let conditions = &served.conditions;
    Server {
        serverip: serverip(config, &conditions.address),
        port: conditions.address.port,
        error: served.error.clone(),
        link: link(config, conditions),
        backing: workspace(config, conditions, conditions.verdict(config.role)),
        wire: conditions.wire.map(String::from),
        tail_update: conditions.tail_update,
        counters: served.counters,
        answer_times: served.answer_times,
        greatest_lag: served.greatest_lag,
        last_of_quorum: served.last_of_quorum,
    }
}

fn link(config: &Config, Conditions { device, .. }: &Conditions) -> Link {
    Link {
        transport: config.transport.word().into(),
        device: device.name.clone(),
        kind: Some(device.link.clone()),
        software: device.software,
        mtu: device.mtu,
        api: device.api,
        inline_size: device.inline_size,
        reads_in_flight: device.reads_in_flight,
        ack_timeout_us: device.ack_timeout.map(|it| it.as_nanos() as f64 / 1e3),
        comp_vector: device.comp_vector,
        tos: device.tos,
        max_message: device.longest_transfer,
    }
}

pub fn log_line(record: &Record) -> String {
    format!("{FORMAT}: {record}")
}

fn workspace(config: &Config, conditions: &Conditions, verdict: Verdict) -> Workspace {
    let (backing, path) = (conditions.backing, conditions.path.as_ref());
    Workspace {
        kind: backing.kind,
        persistent: verdict.persistent,
        bytes: conditions.workspace.length,
        path: path.map(|path| path.to_string_lossy().into()),
        offset: path.map(|_| conditions.workspace.offset),
        eadr: backing.eadr,
        medium: backing.medium,
        flushes_skipped: backing.flushes_skipped,
        caveat: verdict.caveat.map(|caveat| caveat.to_string()),
        apm_persistent: conditions
            .verdict_on_apm_clients(config)
            .map(|apm| apm.persistent),
        flush_persistent: conditions
            .verdict_on_flush_clients(config)
            .map(|flush| flush.persistent),
        huge_pages: backing.huge_pages,
        disk: conditions.disk.clone(),
        staging_bytes: conditions.staging,
        copy_only: backing.copy_only,
    }
}

fn serverip(config: &Config, address: &Address) -> Option<String> {
    (config.transport == TransportKind::Rdma).then(|| address.host.clone())
}

fn options(config: &Config, conditions: Option<&Conditions>) -> Options {
    let spin_time = match config.polling {
        Polling::Spin => Duration::ZERO,
        Polling::Block { spin_time } => spin_time,
    };
    let (client, server) = match config.role {
        Role::Client(client) => (Some(client), None),
        Role::Server(server) => (None, Some(server)),
    };
    let arrivals = client.and_then(|client| client.arrivals);
    let replicas = Some(&config.replicas).filter(|it| it.servers.len() > 1);
    let further = |servers: &[Address]| Vec::from_iter(servers[1..].iter().map(Address::to_string));
    Options {
        role: config.side().word().into(),
        transport: config.transport.word().into(),
        serverip: serverip(config, config.address()),
        port: config.address().port,
        busy_wait_polling: (config.polling == Polling::Spin).into(),
        spin_time: spin_time.as_micros() as u64,
        wire: config.wire.word().into(),
        cq_mod: conditions
            .map(|conditions| conditions.cq_mod)
            .or(config.cq_mod),
        connect_timeout: config.connect_timeout.map(|limit| limit.as_secs_f64()),
        io_timeout: config.io_timeout.as_secs_f64(),
        iodepth: conditions.map(|conditions| conditions.depth),
        method: client.map(|client| client.method.word().into()),
        persist: client.map(|client| client.persist.word().into()),
        shared_port: client.map(|client| client.shared_port.into()),
        direct_write_to_pmem: server.map(|server| server.direct_write_to_pmem.into()),
        connections: server.map(|server| server.connections),
        keep_serving: server.map(|server| server.keep_serving.into()),
        rdma_api: conditions
            .and_then(|conditions| conditions.device.api)
            .or(config.rdma.api),
        inline_size: config.rdma.tuning.inline_size,
        tos: config.rdma.tuning.tos,
        sourceip: config.rdma.source.clone(),
        relaxed_ordering: config.rdma.tuning.relaxed_ordering.then_some(1),
        announce: config.announce.map(u8::from),
        append_log: client.and_then(|client| client.append_log.then_some(1)),
        replicas: replicas.map(|it| further(&it.servers).join(",")),
        quorum: replicas.map(|it| it.quorum),
        replica_lag: replicas.map(|it| it.lag),
        arrival_rate: arrivals.map(|it| it.rate),
        arrival_process: arrivals.map(|it| it.process.word().into()),
        ack_timeout: (config.rdma.tuning.ack_timeout)
            .map(|time| humantime::format_duration(time).to_string()),
        comp_vector: config.rdma.tuning.comp_vector,
        queue_pairs: client
            .map(|client| client.queue_pairs)
            .filter(|&count| count > 1),
        breakdown: client.filter(|client| client.breakdown).map(|_| 1),
        staging_size: server.map(|server| server.staging_size),
        disk_flush: conditions.and_then(|conditions| conditions.disk_flush(config.role)),
    }
}
