//! The record, as `docs/report-file.md` describes it. It is a stored format: fields are written in
//! this order, a new one goes last and may be missing, and none changes.

use std::{
    collections::BTreeMap,
    fmt,
    hash::{Hash, Hasher},
};

use serde::{Deserialize, Serialize};

use crate::backing::{Backing, BackingKind, Medium, known_medium};
use crate::tail::TailUpdate;
use crate::{Breakdown, CpuList, Disk, DiskFlush, LinkKind, RdmaApi};

pub const FORMAT: &str = "fiorpma-report";
pub const VERSION: u64 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    #[serde(default)]
    pub format: String,
    pub version: u64,
    pub job: Job,
    pub machine: Option<Hardware>,
    pub versions: Versions,
    pub link: Option<Link>,
    #[serde(default)]
    pub numa: Numa,
    pub backing: Option<Workspace>,
    pub wire: Option<String>,
    #[serde(default)]
    pub options: Options,
    pub counters: Option<Counters>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port_counters: Option<PortCounters>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fio_layout: Option<FioLayout>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tail_update: Option<TailUpdate>,
    /// With `replicas`: each server, `serverip` first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub servers: Vec<Server>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arrivals: Option<Arrivals>,
    /// On a server: each slice that has had a client.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub connections: Vec<Connection>,
    /// On a client with `breakdown=1` that has finished an I/O.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub breakdown: Option<Breakdown>,
}

/// What a server has done for the clients of one slice, over all their queue pairs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Connection {
    pub slice: usize,
    pub requests: u64,
    pub bytes: u64,
}

/// One server of a replica set, as the client has seen it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Server {
    pub serverip: Option<String>,
    pub port: u16,
    pub error: Option<String>,
    pub link: Link,
    pub backing: Workspace,
    pub wire: Option<String>,
    pub tail_update: Option<TailUpdate>,
    pub counters: Counters,
    pub answer_times: Option<Times>,
    pub greatest_lag: u64,
    pub last_of_quorum: u64,
}

/// How well a job has kept to `arrival_rate`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arrivals {
    pub issued: u64,
    /// The I/Os that were due before the engine had them.
    pub waited_for_room: u64,
    /// How long after they were due the engine has issued the others.
    pub lateness: Option<Times>,
    /// How long the job's last I/O had been due when it was issued.
    pub behind_us: f64,
    /// The I/Os that were due while the job ran, and that it never issued.
    #[serde(default)]
    pub unissued: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Times {
    pub count: u64,
    pub mean_us: f64,
    pub p50_us: f64,
    pub p99_us: f64,
    pub p99_9_us: f64,
    pub max_us: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    pub name: String,
    pub clone: u32,
    pub role: String,
    pub host: String,
    pub started: String,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hardware {
    pub cpus: Option<usize>,
    pub cpu_model: Option<String>,
    pub boot_id: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Versions {
    pub fiorpma: String,
    pub fio: String,
    pub librpma: Option<String>,
    pub kernel: Option<String>,
    /// fiorpma's, where its build knew it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
}

/// From where the plugin knew fio's memory layout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "from", rename_all = "lowercase")]
pub enum FioLayout {
    Dwarf {
        path: String,
    },
    File {
        path: String,
    },
    Table,
    /// A source that a later release has recorded.
    #[serde(other)]
    Other,
}

impl fmt::Display for FioLayout {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dwarf { path } => write!(out, "the DWARF in {path}"),
            Self::File { path } => write!(out, "the layout file {path}"),
            Self::Table => write!(out, "the plugin's table of fio releases"),
            Self::Other => write!(out, "a source that this release does not know"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub transport: String,
    pub device: Option<String>,
    pub kind: Option<LinkKind>,
    pub software: bool,
    pub mtu: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api: Option<RdmaApi>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inline_size: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reads_in_flight: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ack_timeout_us: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comp_vector: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tos: Option<u8>,
    /// The card's largest, in bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_message: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Numa {
    pub card: Option<u32>,
    pub memory: Option<u32>,
    pub cpu: Option<u32>,
    /// Those of the card's node that fio may use, on a host whose CPUs are on several nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub card_cpus: Option<CpuList>,
}

/// The record's `backing`: a workspace as one job used it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Workspace {
    pub kind: BackingKind,
    /// On a client, the verdict on its method. On a server, that on the memory itself.
    pub persistent: bool,
    pub bytes: u64,
    pub path: Option<String>,
    pub offset: Option<u64>,
    pub eadr: Option<bool>,
    #[serde(default, deserialize_with = "known_medium")]
    pub medium: Option<Medium>,
    pub flushes_skipped: Option<bool>,
    pub caveat: Option<String>,
    /// On a server that takes APM clients.
    pub apm_persistent: Option<bool>,
    /// On a server that takes `method=flush` clients.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flush_persistent: Option<bool>,
    /// On a server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub huge_pages: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk: Option<Disk>,
    /// On a client of the staged path: the staging memory that it has got.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub staging_bytes: Option<u64>,
    /// On a server.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub copy_only: bool,
}

impl Workspace {
    /// What a server's record says of its memory.
    pub fn backing(&self) -> Backing {
        Backing {
            kind: self.kind,
            persistent: self.persistent,
            eadr: self.eadr,
            medium: self.medium,
            flushes_skipped: self.flushes_skipped,
            copy_only: self.copy_only,
            ..Backing::default()
        }
    }
}

// JSON has no NaN.
impl Eq for Link {}

impl Hash for Link {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.transport, &self.device).hash(state);
    }
}

impl Link {
    pub fn is_shm(&self) -> bool {
        self.transport == "shm"
    }
}

/// The engine's options as they took effect, spelt as in a job file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    pub role: String,
    pub transport: String,
    pub serverip: Option<String>,
    pub port: u16,
    pub busy_wait_polling: u8,
    pub spin_time: u64,
    pub wire: String,
    pub cq_mod: Option<u32>,
    pub connect_timeout: Option<f64>,
    pub io_timeout: f64,
    pub iodepth: Option<u32>,
    // A client's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub persist: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared_port: Option<u8>,
    // A server's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub direct_write_to_pmem: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connections: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep_serving: Option<u8>,
    /// `None` where the job left it to the default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub announce: Option<u8>,
    // Of `rdma`, and all but the first only where the job has set them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rdma_api: Option<RdmaApi>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inline_size: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tos: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sourceip: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub relaxed_ordering: Option<u8>,
    // A client's, where it uses them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub append_log: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quorum: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replica_lag: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arrival_rate: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arrival_process: Option<String>,
    // Of `rdma`, where the job has set them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ack_timeout: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comp_vector: Option<u32>,
    // A server's, and the second only on a disk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub staging_size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk_flush: Option<DiskFlush>,
    /// A client's, where it has several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue_pairs: Option<u16>,
    /// A client's, where it is on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub breakdown: Option<u8>,
}

/// The optional ones are a server's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counters {
    pub requests: u64,
    pub ranges: u64,
    pub bytes: u64,
    pub immediates: u64,
    pub answers: u64,
    pub fences: Option<u64>,
    pub work_requests: u64,
    pub finished_work_requests: u64,
    pub send_completions: u64,
    pub empty_polls: u64,
    pub sleeps: u64,
    pub clients: Option<u64>,
    pub failed_clients: Option<u64>,
    pub refused_clients: Option<u64>,
    #[serde(skip_serializing_if = "is_zero")]
    pub tail_updates: u64,
    // Of a disk. Neither kind of write counts a log's tails.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk_reads: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk_writes: Option<u64>,
    /// Those of the writes that went through the page cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub buffered_writes: Option<u64>,
    /// Those of the writes that carried their own sync.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub synced_writes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk_flushes: Option<u64>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// By how much the counters of the job's port rose over the job, for all users of the port.
/// `None` stands for a rise that cannot be known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PortCounters {
    pub port: u8,
    pub sent_bytes: Option<u64>,
    pub received_bytes: Option<u64>,
    /// These two have the kernel's names and units.
    pub counters: BTreeMap<String, Option<u64>>,
    pub hw_counters: BTreeMap<String, Option<u64>>,
    /// Sent and received, of Ethernet's flow control.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause_frames: Option<u64>,
}

#[derive(Debug)]
pub enum ParseError {
    Damaged(serde_json::Error),
    Newer { version: u64 },
}

impl fmt::Display for ParseError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Damaged(cause) => write!(out, "the engine's record cannot be read: {cause}"),
            Self::Newer { version } => write!(
                out,
                "the engine's record is of version {version}, newer than this command: upgrade it"
            ),
        }
    }
}

impl std::error::Error for ParseError {}

impl Record {
    pub fn disk(&self) -> Option<&Disk> {
        self.backing.as_ref()?.disk.as_ref()
    }

    pub fn has_holes(&self) -> bool {
        self.disk().is_some_and(|it| it.access.holes)
    }

    pub fn parse(json: &str) -> Result<Self, ParseError> {
        // A later version may have another shape, so its number is read first.
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        match serde_json::from_str(json).map_err(ParseError::Damaged)? {
            Versioned { version } if version > VERSION => Err(ParseError::Newer { version }),
            _ => serde_json::from_str(json).map_err(ParseError::Damaged),
        }
    }
}

/// JSON on one line, or with `{:#}` on many.
impl fmt::Display for Record {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let json = match out.alternate() {
            true => serde_json::to_string_pretty(self),
            false => serde_json::to_string(self),
        };
        out.write_str(&json.map_err(|_| fmt::Error)?)
    }
}
