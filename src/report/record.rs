//! The `report_file` record. It is a stored format: add fields, and change none.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::{Conditions, FORMAT};
use crate::{
    config::{Carrier, Config, METHODS, PERSISTS, Role, SIDES, WIRES, word},
    counters::Counters,
    error::Error,
    machine,
    pacer::Polling,
    protocol::Wire,
    transport::rpma,
    workspace,
};

const VERSION: u32 = 1;

/// What is known of a job from its start.
pub struct Identity {
    pub name: String,
    pub clone: u32,
    pub fio_version: String,
    pub cpus: Option<usize>,
    pub started: SystemTime,
}

/// See `docs/report-file.md`.
pub fn record(
    job: &Identity,
    config: &Config,
    outcome: Option<&(Conditions, Counters)>,
    error: Option<&Error>,
) -> Value {
    let system = rustix::system::uname();
    let conditions = outcome.map(|(conditions, _)| conditions);
    let is_server = matches!(config.role, Role::Server(_));
    json!({
        "format": FORMAT,
        "version": VERSION,
        "job": {
            "name": job.name,
            "clone": job.clone,
            "role": word(&SIDES, config.side()),
            "host": system.nodename().to_string_lossy(),
            "started": humantime::format_rfc3339_seconds(job.started).to_string(),
            "error": error.map(|error| &error.message),
        },
        "machine": {
            "cpus": job.cpus,
            "cpu_model": machine::cpu_model(),
            "boot_id": machine::boot_id(),
        },
        "versions": {
            "fiorpma": env!("CARGO_PKG_VERSION"),
            "fio": job.fio_version,
            "librpma": rpma::VERSION,
            "kernel": system.release().to_string_lossy(),
        },
        "link": conditions.map(|Conditions { device, .. }| json!({
            "transport": transport_name(config),
            "device": device.name,
            "kind": device.kind,
            "software": device.software,
            "mtu": device.mtu,
        })),
        "numa": {
            "card": conditions.and_then(|conditions| conditions.device.numa_node),
            "memory": conditions.and_then(|conditions| conditions.memory_node),
            "cpu": conditions.and_then(|conditions| conditions.cpu_node),
        },
        "backing": conditions.map(|Conditions { backing, workspace, path, .. }| json!({
            "kind": backing.kind.names().0,
            "persistent": backing.persistent,
            "bytes": workspace.length,
            "path": path.as_ref().map(|path| path.to_string_lossy()),
            "offset": path.as_ref().map(|_| workspace.offset),
            "eadr": is_server.then(workspace::has_eadr),
        })),
        "wire": outcome.and_then(|(conditions, counters)| wire_name(conditions, counters)),
        "options": options(config, conditions),
        "counters": outcome.map(|(_, counters)| json!({
            "requests": counters.requests,
            "ranges": counters.ranges,
            "bytes": counters.bytes,
            "immediates": counters.immediates,
            "answers": counters.answers,
            "fences": is_server.then_some(counters.fences),
            "work_requests": counters.work_requests,
            "finished_work_requests": counters.finished_work_requests,
            "send_completions": counters.send_completions,
            "empty_polls": counters.empty_polls,
            "sleeps": counters.sleeps,
            "clients": is_server.then_some(counters.clients),
            "failed_clients": is_server.then_some(counters.failed_clients),
            "refused_clients": is_server.then_some(counters.refused_clients),
        })),
    })
}

pub fn log_line(record: &Value) -> String {
    format!("{FORMAT}: {record}")
}

fn transport_name(config: &Config) -> &'static str {
    match config.carrier {
        Carrier::Rdma { .. } => "rdma",
        Carrier::Shm => "shm",
    }
}

fn wire_name(conditions: &Conditions, counters: &Counters) -> Option<&'static str> {
    conditions
        .wire
        .map(Wire::name)
        .or(match (counters.fast_clients, counters.classic_clients) {
            (0, 0) => None,
            (_, 0) => Some(Wire::Fast.name()),
            (0, _) => Some(Wire::Classic.name()),
            _ => Some("mixed"),
        })
}

fn options(config: &Config, conditions: Option<&Conditions>) -> Value {
    let spin_time = match config.polling {
        Polling::Spin => Duration::ZERO,
        Polling::Block { spin_time } => spin_time,
    };
    let mut options = json!({
        "role": word(&SIDES, config.side()),
        "transport": transport_name(config),
        "serverip": match &config.carrier {
            Carrier::Rdma { host } => Some(host),
            Carrier::Shm => None,
        },
        "port": config.port,
        "busy_wait_polling": u8::from(config.polling == Polling::Spin),
        "spin_time": spin_time.as_micros() as u64,
        "wire": word(&WIRES, config.offers_fast_wire),
        "cq_mod": conditions.map(|conditions| conditions.cq_mod).or(config.cq_mod),
        "connect_timeout": config.connect_timeout.map(|limit| limit.as_secs_f64()),
        "io_timeout": config.io_timeout.as_secs_f64(),
        "iodepth": conditions.map(|conditions| conditions.depth),
    });
    match config.role {
        Role::Client(client) => {
            options["method"] = word(&METHODS, client.method).into();
            options["persist"] = word(&PERSISTS, client.persist).into();
            options["shared_port"] = u8::from(client.shared_port).into();
        }
        Role::Server(server) => {
            options["direct_write_to_pmem"] = u8::from(server.direct_write_to_pmem).into();
            options["connections"] = server.connections.into();
            options["keep_serving"] = u8::from(server.keep_serving).into();
        }
    }
    options
}
