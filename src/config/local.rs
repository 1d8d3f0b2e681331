//! The options of a job with `role=local`, which has no peer.

use record::DiskFlush;

use super::options::{OPTIONS, Values};
use crate::error::Result;

/// These take effect on a disk alone.
const OF_DISKS: [&str; 2] = ["disk_flush", "busy_wait_polling"];

pub struct LocalConfig {
    pub announce: Option<bool>,
    pub disk_flush: DiskFlush,
    pub spins: bool,
    /// About options that are set and do nothing: on any workspace, and on memory.
    pub notes: Vec<String>,
    pub notes_on_memory: Vec<String>,
}

impl LocalConfig {
    /// `None` for a client or a server.
    pub fn parse(values: Values<'_>) -> Result<Option<Self>> {
        let role = values.text("role").unwrap_or_default();
        if !role.eq_ignore_ascii_case("local") {
            return Ok(None);
        }
        values.refuse_garbled()?;
        let names = OPTIONS.iter().filter_map(|spec| spec.name.to_str().ok());
        let idle = names.filter(|&name| !matches!(name, "role" | "announce"));
        let notes = |of_disks: bool, place: &str| {
            let set = idle.clone().filter(|name| values.text(name).is_some());
            let set = set.filter(|name| OF_DISKS.contains(name) == of_disks);
            Vec::from_iter(set.map(|name| format!("{name} does nothing with role=local{place}")))
        };
        Ok(Some(Self {
            announce: values.switch("announce")?,
            disk_flush: values.choice("disk_flush")?.unwrap_or(DiskFlush::Auto),
            spins: values.switch("busy_wait_polling")?.unwrap_or(true),
            notes: notes(false, ""),
            notes_on_memory: notes(true, " on memory"),
        }))
    }
}
