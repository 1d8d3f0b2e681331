//! One workload to measure, and the axes along which workloads differ.

use std::{
    hash::Hasher,
    iter::{once, zip},
};

use fnv::FnvHasher;
use serde::{Deserialize, Serialize};

use super::{
    background::Background,
    fio_options::FioOptions,
    words::{Against, Baseline, DiskFlush, Method, Pattern, Persist, Process, Wait, Wire},
};
use crate::units::Size;

/// Version 1 of the results folder has only this many axes.
pub const FIRST_AXES: usize = 11;
/// And version 2 this many.
pub const SECOND_AXES: usize = 18;
/// So many stand before `buffered_writes` in the CSV.
pub const THIRD_AXES: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Point {
    pub method: Method,
    pub wait: Wait,
    pub block_size: Size,
    pub threads: u32,
    pub depth: u32,
    pub batch: u32,
    pub read_percent: u32,
    pub pattern: Pattern,
    pub rate: u32,
    pub load: u32,
    pub wire: Wire,
    pub persist: Persist,
    pub append_log: bool,
    /// All servers, the first included.
    pub replicas: u32,
    /// 0 stands for all of them.
    pub quorum: u32,
    pub arrival_rate: u32,
    /// An arrival rate, as a percentage of the rate that [`Self::saturation`] reaches.
    pub offered: u32,
    pub arrival_process: Process,
    pub disk_flush: DiskFlush,
    /// Of each thread, to each server.
    pub queue_pairs: u32,
    /// Whether the clients record where their time goes, which costs a little.
    pub breakdown: bool,
    /// Of each server, for the clients of all hosts. 0 stands for one for each client.
    pub server_threads: u32,
    pub background: Option<Background>,
    pub fio: FioOptions,
}

impl Point {
    /// Names the point's folder by the axes that are not at their defaults, so that a new axis
    /// renames no folder. The first `spelled_out` axes are named whatever their values.
    pub fn id(&self, spelled_out: usize) -> String {
        let mut parts = Vec::new();
        for (index, (axis, default)) in zip(self.axes(), Self::default().axes()).enumerate() {
            if index < spelled_out || axis != default {
                parts.push(match axis {
                    ("background" | "fio", prefix, text) => {
                        format!("{prefix}{:016x}", digest(&text))
                    }
                    (_, prefix, value) => format!("{prefix}{value}"),
                });
            }
        }
        if parts.is_empty() {
            "default".into()
        } else {
            parts.join("-")
        }
    }

    /// Each axis as its name, its prefix in an id, and its value. A new axis goes at the end.
    pub fn axes(&self) -> [(&'static str, &'static str, String); 24] {
        let server_threads = match self.server_threads {
            0 => "each".into(),
            count => count.to_string(),
        };
        let background = String::from_iter(self.background.map(|it| it.to_string()));
        [
            ("method", "", self.method.to_string()),
            ("wait", "", self.wait.to_string()),
            ("block_size", "bs", self.block_size.0.to_string()),
            ("threads", "t", self.threads.to_string()),
            ("depth", "d", self.depth.to_string()),
            ("batch", "b", self.batch.to_string()),
            ("read_percent", "r", self.read_percent.to_string()),
            ("pattern", "", self.pattern.to_string()),
            ("rate", "rate", self.rate.to_string()),
            ("load", "load", self.load.to_string()),
            ("wire", "", self.wire.to_string()),
            ("persist", "", self.persist.to_string()),
            ("append_log", "log", u8::from(self.append_log).to_string()),
            ("replicas", "n", self.replicas.to_string()),
            ("quorum", "q", self.needed_servers().to_string()),
            ("arrival_rate", "arrivals", self.arrival_rate.to_string()),
            ("offered", "offered", self.offered.to_string()),
            ("arrival_process", "", self.arrival_process.to_string()),
            ("disk_flush", "", self.disk_flush.to_string()),
            ("queue_pairs", "qp", self.queue_pairs.to_string()),
            (
                "breakdown",
                "breakdown",
                u8::from(self.breakdown).to_string(),
            ),
            ("server_threads", "st", server_threads),
            ("background", "bg", background),
            ("fio", "fio", self.fio.to_string()),
        ]
    }

    /// Where the point lies along an axis. `None` for an axis that is measured, not set.
    pub fn position(&self, axis: Against) -> Option<u64> {
        Some(match axis {
            Against::BlockSize => self.block_size.0,
            Against::Threads => self.threads.into(),
            Against::Depth => self.depth.into(),
            Against::Batch => self.batch.into(),
            Against::ReadPercent => self.read_percent.into(),
            Against::Rate => self.rate.into(),
            Against::Load => self.load.into(),
            Against::Replicas => self.replicas.into(),
            Against::Quorum => self.needed_servers().into(),
            Against::ArrivalRate => self.arrival_rate.into(),
            Against::QueuePairs => self.queue_pairs.into(),
            Against::ServerThreads => self.server_threads.into(),
            Against::ServerCpu | Against::Throughput => return None,
        })
    }

    pub fn needed_servers(&self) -> u32 {
        match self.quorum {
            0 => self.replicas,
            quorum => quorum,
        }
    }

    pub fn majority(&self) -> u32 {
        self.replicas / 2 + 1
    }

    pub fn background_stream(&self) -> Option<Self> {
        Some(self.background?.beside(self))
    }

    /// All that its servers see: its own workload, and any in the background.
    pub fn streams(&self) -> impl Iterator<Item = Self> + Clone + use<> {
        once(*self).chain(self.background_stream())
    }

    /// The most reads and writes that one queue pair has in flight.
    pub fn depth_of_each(&self) -> u32 {
        self.depth.div_ceil(self.queue_pairs)
    }

    pub fn is_open_loop(&self) -> bool {
        self.arrival_rate > 0 || self.offered > 0
    }

    pub fn is_paced(&self) -> bool {
        self.is_open_loop() || self.rate > 0
    }

    /// Whether fio, and not the engine, makes its threads wait between I/Os.
    pub fn sleeps_in_fio(&self) -> bool {
        self.rate > 0 || self.fio.get("thinktime").is_some()
    }

    /// Whether anything but the server's speed sets its rate.
    pub fn is_held_back(&self) -> bool {
        self.is_open_loop() || self.sleeps_in_fio()
    }

    pub fn has_random_pace(&self) -> bool {
        self.arrival_process == Process::Poisson || self.fio.get("rate_process") == Some("poisson")
    }

    pub fn is_mix(&self) -> bool {
        (1..100).contains(&self.read_percent)
    }

    /// Whether every I/O passes through a server's CPU, which reads and writes the workspace.
    pub fn is_staged(&self, has_disk: bool) -> bool {
        self.method == Method::Copy || self.method == Method::Gpspm && has_disk
    }

    /// Whether a server has something to wait for: flush requests, or all I/Os.
    pub fn has_requests(&self, has_disk: bool) -> bool {
        self.streams().any(|it| {
            it.is_staged(has_disk) || it.method == Method::Gpspm && it.persist != Persist::Never
        })
    }

    /// Sets the axes that make no difference to this workload, so that it is measured only once.
    pub fn normalized(mut self, has_disk: bool) -> Self {
        let is_unflushed = self.persist == Persist::Never && self.background.is_none();
        if is_unflushed && self.method.of_engine().flushes_by_card() {
            self.method = Method::Gpspm;
        }
        if !self.has_requests(has_disk) {
            self.wait = Wait::Blocking;
        }
        let syncs_writes = |it: Self| {
            it.is_staged(has_disk) && it.persist == Persist::Write && it.read_percent < 100
        };
        if !(has_disk && self.streams().any(syncs_writes)) {
            self.disk_flush = DiskFlush::Auto;
        }
        if self.quorum == self.replicas {
            self.quorum = 0;
        }
        self.with_plain_workload()
    }

    /// The part of [`Self::normalized`] that holds whatever the servers are.
    pub(super) fn with_plain_workload(mut self) -> Self {
        if self.append_log {
            self.pattern = Pattern::Sequential;
        }
        if !self.is_open_loop() {
            self.arrival_process = Process::Fixed;
        }
        self
    }

    /// The closed loop from which a point with `offered` takes its rate.
    pub fn saturation(&self) -> Option<Self> {
        let closed = Self {
            offered: 0,
            arrival_process: Process::Fixed,
            ..*self
        };
        (self.offered > 0).then_some(closed)
    }

    /// The nearest work that a baseline can do. Results folders rely on this never changing.
    pub fn baseline(&self, baseline: Baseline) -> Option<Self> {
        let plain = Self {
            method: baseline.method(),
            wait: Wait::Blocking,
            block_size: self.block_size,
            threads: self.threads,
            read_percent: self.read_percent,
            ..Self::default()
        };
        match baseline {
            _ if self.method.is_baseline() => None,
            Baseline::LocalDisk => Some(Self {
                wait: Wait::Polling,
                depth: self.depth,
                batch: self.batch,
                pattern: self.pattern,
                disk_flush: self.disk_flush,
                fio: self.fio.unpaced(),
                ..plain
            }),
            Baseline::Local => Some(Self {
                pattern: self.pattern,
                fio: self.fio.unpaced(),
                ..plain
            }),
            Baseline::Perftest if !self.is_mix() => Some(Self {
                wait: Wait::Polling,
                depth: self.depth,
                batch: self.batch,
                pattern: Pattern::Sequential,
                queue_pairs: self.queue_pairs,
                ..plain
            }),
            _ => None,
        }
    }
}

/// Stands in a folder's name for text that could be too long for one.
fn digest(text: &str) -> u64 {
    let mut hasher = FnvHasher::default();
    hasher.write(text.as_bytes());
    hasher.finish()
}

/// Results folders leave these values out, so they can never change.
impl Default for Point {
    fn default() -> Self {
        Self {
            method: Method::Gpspm,
            wait: Wait::Polling,
            block_size: Size(4096),
            threads: 1,
            depth: 1,
            batch: 1,
            read_percent: 0,
            pattern: Pattern::Random,
            rate: 0,
            load: 0,
            wire: Wire::Auto,
            persist: Persist::Write,
            append_log: false,
            replicas: 1,
            quorum: 0,
            arrival_rate: 0,
            offered: 0,
            arrival_process: Process::Fixed,
            disk_flush: DiskFlush::Auto,
            queue_pairs: 1,
            breakdown: false,
            server_threads: 0,
            background: None,
            fio: FioOptions::default(),
        }
    }
}
