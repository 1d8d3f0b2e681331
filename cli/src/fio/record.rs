//! The parts of the engine's `report_file` record that a sweep uses.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

const VERSION: u64 = 1;

#[derive(Deserialize)]
pub struct Record {
    pub job: Job,
    pub machine: Option<Hardware>,
    pub versions: Versions,
    pub link: Option<Link>,
    pub numa: Option<Numa>,
    pub backing: Option<Backing>,
    pub wire: Option<String>,
}

#[derive(Deserialize)]
pub struct Job {
    pub host: String,
    pub error: Option<String>,
}

#[derive(Deserialize)]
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
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Link {
    pub transport: String,
    pub device: Option<String>,
    pub kind: Option<String>,
    pub mtu: Option<u32>,
    pub software: bool,
}

#[derive(Deserialize)]
pub struct Numa {
    pub card: Option<u32>,
    pub memory: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Backing {
    pub kind: String,
    pub persistent: bool,
    pub eadr: Option<bool>,
}

impl Backing {
    /// Served from a copy in DRAM, which only the server can save.
    pub fn is_staged(&self) -> bool {
        matches!(&*self.kind, "file" | "tmpfs")
    }
}

impl Record {
    pub fn parse(json: &str) -> Result<Self> {
        const UNREADABLE: &str = "the engine's record cannot be read";
        let record: serde_json::Value = serde_json::from_str(json).context(UNREADABLE)?;
        let version = record["version"].as_u64().context(UNREADABLE)?;
        ensure!(
            version <= VERSION,
            "the engine's record is of version {version}, newer than this command: upgrade it"
        );
        serde_json::from_value(record).context(UNREADABLE)
    }
}
