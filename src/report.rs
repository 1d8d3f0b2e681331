//! The conditions of a run: one line for people, and the `report_file` record.
#![forbid(unsafe_code)]

use std::{
    fs::{File, TryLockError},
    io::Read,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use serde_json::{Value, json};

use crate::{
    config::{Carrier, Config, METHODS, PERSISTS, Role, SIDES, WIRES, word},
    counters::Counters,
    error::{Context, Error, Result, ensure},
    pacer::Polling,
    protocol::{Backing, Range, Wire},
    transport::{Device, rpma},
    workspace,
};

const FORMAT: &str = "fiorpma-report";
const VERSION: u32 = 1;

/// What is known of a job from its start.
pub struct Identity {
    pub name: String,
    pub clone: u32,
    pub fio_version: String,
    pub started: SystemTime,
}

/// What a job measures, known once it listens or has connected.
#[derive(Clone)]
pub struct Conditions {
    pub device: Device,
    pub backing: Backing,
    /// Within `path`, on a server that has one.
    pub workspace: Range,
    pub path: Option<PathBuf>,
    /// A client's. A server's depends on who comes.
    pub wire: Option<Wire>,
    pub depth: u32,
    pub cq_mod: u32,
    pub memory_node: Option<u32>,
    pub cpu_node: Option<u32>,
}

impl Conditions {
    pub fn describe(&self, config: &Config) -> String {
        let Device {
            name,
            kind,
            software,
            ..
        } = &self.device;
        let (address, link) = match (&config.carrier, name.as_deref().unwrap_or_default()) {
            (Carrier::Shm, _) => (String::new(), "transport=shm device=none".to_owned()),
            (Carrier::Rdma { host }, name) => {
                (format!("{host} "), format!("transport=rdma device={name}"))
            }
        };
        let (verb, how) = match config.role {
            Role::Client(client) => {
                let (method, persist) = (
                    word(&METHODS, client.method),
                    word(&PERSISTS, client.persist),
                );
                let wire = self.wire.map_or("", Wire::name);
                (
                    "connected to",
                    format!("method={method} wire={wire} persist={persist}"),
                )
            }
            Role::Server(server) => {
                let apm_is_honest = server.direct_write_to_pmem || !self.backing.persistent;
                let takes_apm = apm_is_honest
                    && config.carrier != Carrier::Shm
                    && !self.backing.kind.is_staged();
                let methods = if takes_apm { "gpspm,apm" } else { "gpspm" };
                (
                    "listening on",
                    format!(
                        "method={methods} wire={}",
                        word(&WIRES, config.offers_fast_wire)
                    ),
                )
            }
        };
        let caveat = match (&config.carrier, software) {
            (Carrier::Shm, _) => "shared memory on one host, no network".to_owned(),
            (_, true) => format!("{kind} in software, no card"),
            (_, false) => (*kind).to_owned(),
        };
        format!(
            "{verb} {address}port {}: {link} {how} backing={} size={}; {caveat}",
            config.port, self.backing, self.workspace.length
        )
    }

    pub fn numa_warning(&self) -> Option<String> {
        let (card, memory) = self
            .device
            .numa_node
            .zip(self.memory_node)
            .filter(|(card, memory)| card != memory)?;
        Some(format!(
            "the card is on NUMA node {card} and the memory on node {memory}, so every transfer \
             crosses sockets; use memory of node {card} (numa_mem_policy=bind:{card}, or its PMem)"
        ))
    }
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
    if config.carrier == Carrier::Shm {
        "shm"
    } else {
        "rdma"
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

/// Claimed before the run, so that a bad path costs no night's work.
pub struct ReportFile {
    file: File,
    path: PathBuf,
}

impl ReportFile {
    /// Replaces nothing but a record that was written before `fio_started`.
    pub fn claim(path: &Path, fio_started: SystemTime) -> Result<Self> {
        let file = Self::open(path, fio_started).map_err(|error| {
            error
                .within(format_args!("report_file={}", path.display()))
                .advise("give each job a path of its own, or -")
        })?;
        Ok(Self {
            file,
            path: path.to_owned(),
        })
    }

    fn open(path: &Path, fio_started: SystemTime) -> Result<File> {
        ensure!(
            path.is_file() || !path.exists(),
            EINVAL,
            "it is not a regular file"
        );
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)
            .context("cannot open it")?;
        let is_locked = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        ensure!(!is_locked, EBUSY, "another job is going to write it");

        let mut start = Vec::new();
        (&file)
            .take(64)
            .read_to_end(&mut start)
            .context("cannot read it")?;
        if !start.is_empty() {
            let is_record =
                String::from_utf8_lossy(&start).contains(&format!("\"format\": \"{FORMAT}\""));
            ensure!(
                is_record,
                EEXIST,
                "it holds something other than a fiorpma record, which would be lost"
            );
            let written = file
                .metadata()
                .and_then(|metadata| metadata.modified())
                .context("cannot examine it")?;
            ensure!(
                written < fio_started,
                EEXIST,
                "an earlier job of this run has written it"
            );
        }
        Ok(file)
    }

    pub fn write(self, record: &Value) -> Result<()> {
        let text = format!("{record:#}\n");
        let written = self
            .file
            .write_all_at(text.as_bytes(), 0)
            .and_then(|()| self.file.set_len(text.len() as u64));
        written.context(format_args!(
            "cannot write report_file={}",
            self.path.display()
        ))
    }
}
