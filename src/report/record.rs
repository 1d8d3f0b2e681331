//! Fills in the `report_file` record.

use std::time::{Duration, SystemTime};

use platform::{System, rdma::PortReading};
use record::{
    Counters, FORMAT, FioLayout, Hardware, Job, Link, Numa, Options, Record, VERSION, Versions,
    Workspace,
};

use super::Conditions;
use crate::{
    config::{Config, PERSISTS, Role, SIDES, TransportKind, WIRES, word},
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

/// See `docs/report-file.md`.
pub fn record(
    job: &Identity,
    config: &Config,
    outcome: Option<&(Conditions, Counters)>,
    port: Option<&PortReading>,
    error: Option<&str>,
) -> Record {
    let (system, names) = (System::real(), rustix::system::uname());
    let conditions = outcome.map(|(conditions, _)| conditions);
    Record {
        format: FORMAT.into(),
        version: VERSION,
        job: Job {
            name: job.name.clone(),
            clone: job.clone,
            role: word(&SIDES, config.side()).into(),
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
            fiorpma: env!("CARGO_PKG_VERSION").into(),
            fio: job.fio_version.clone(),
            librpma: Librpma::VERSION.map(String::from),
            kernel: Some(names.release().to_string_lossy().into()),
        },
        link: conditions.map(|Conditions { device, .. }| Link {
            transport: transport_name(config).into(),
            device: device.name.clone(),
            kind: Some(device.link.clone()),
            software: device.software,
            mtu: device.mtu,
            api: device.api,
            inline_size: device.inline_size,
            reads_in_flight: device.reads_in_flight,
        }),
        numa: conditions.map_or_else(Numa::default, |conditions| Numa {
            card: conditions.device.numa_node,
            memory: conditions.memory_node,
            cpu: conditions.cpu_node,
        }),
        backing: conditions.map(|conditions| workspace(config, conditions)),
        wire: conditions.and_then(|it| it.wire).map(String::from),
        options: options(config, conditions),
        counters: outcome.map(|&(_, counters)| counters),
        port_counters: port.map(|at_start| at_start.rise(&system)),
        fio_layout: Some(job.fio_layout.clone()),
    }
}

pub fn log_line(record: &Record) -> String {
    format!("{FORMAT}: {record}")
}

fn workspace(config: &Config, conditions: &Conditions) -> Workspace {
    let (backing, path) = (conditions.backing, conditions.path.as_ref());
    let verdict = conditions.verdict(config.role);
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
    }
}

fn transport_name(config: &Config) -> &'static str {
    match config.transport {
        TransportKind::Rdma { .. } => "rdma",
        TransportKind::Shm => "shm",
    }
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
    Options {
        role: word(&SIDES, config.side()).into(),
        transport: transport_name(config).into(),
        serverip: match &config.transport {
            TransportKind::Rdma { host } => Some(host.clone()),
            TransportKind::Shm => None,
        },
        port: config.port,
        busy_wait_polling: (config.polling == Polling::Spin).into(),
        spin_time: spin_time.as_micros() as u64,
        wire: word(&WIRES, config.offers_fast_wire).into(),
        cq_mod: conditions
            .map(|conditions| conditions.cq_mod)
            .or(config.cq_mod),
        connect_timeout: config.connect_timeout.map(|limit| limit.as_secs_f64()),
        io_timeout: config.io_timeout.as_secs_f64(),
        iodepth: conditions.map(|conditions| conditions.depth),
        method: client.map(|client| client.method.name().into()),
        persist: client.map(|client| word(&PERSISTS, client.persist).into()),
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
    }
}
