//! The options of a job with `role=local`, which has no peer.

use super::options::{OPTIONS, Values};
use crate::error::Result;

pub struct LocalConfig {
    pub announce: Option<bool>,
    /// About options that are set and do nothing.
    pub notes: Vec<String>,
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
        let notes = idle.filter(|name| values.text(name).is_some());
        Ok(Some(Self {
            announce: values.switch("announce")?,
            notes: Vec::from_iter(notes.map(|name| format!("{name} does nothing with role=local"))),
        }))
    }
}
