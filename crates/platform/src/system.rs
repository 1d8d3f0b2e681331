//! Reads what the kernel says about this host.

use std::{fs, io, path::PathBuf, str::FromStr};

pub(crate) const RDMA_DEVICES: &str = "sys/class/infiniband";

/// The root under which `sys` and `proc` lie. Tests describe hardware that they lack in a folder.
#[derive(Clone)]
pub struct System(pub PathBuf);

impl System {
    pub fn real() -> Self {
        Self("/".into())
    }

    /// `None` if the file is absent or empty. A verdict must rest on this, and not on
    /// [`Self::read`], since a file that cannot be read may be the one that forbids it.
    pub fn try_read(&self, path: &str) -> io::Result<Option<String>> {
        let bytes = if_present(fs::read(self.0.join(path)))?.unwrap_or_default();
        Ok(Some(String::from_utf8_lossy(&bytes).trim().to_owned()).filter(|text| !text.is_empty()))
    }

    /// For a fact that only describes the host, and may go unsaid.
    pub fn read(&self, path: &str) -> Option<String> {
        self.try_read(path).ok()?
    }

    pub fn number<N: FromStr>(&self, path: &str) -> Option<N> {
        self.read(path)?.parse().ok()
    }

    /// The names in a folder that start with `prefix`, shorter numbers first.
    pub fn try_list(&self, folder: &str, prefix: &str) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in if_present(fs::read_dir(self.0.join(folder)))?
            .into_iter()
            .flatten()
        {
            names.push(entry?.file_name().to_string_lossy().into_owned());
        }
        names.retain(|name| name.starts_with(prefix));
        names.sort_by_key(|name| (name.len(), name.clone()));
        Ok(names)
    }

    /// For names that only describe the host, and may go unsaid.
    pub fn list(&self, folder: &str, prefix: &str) -> Vec<String> {
        self.try_list(folder, prefix).unwrap_or_default()
    }

    /// The last part of the path that a link leads to.
    pub fn link(&self, path: &str) -> Option<String> {
        let target = fs::read_link(self.0.join(path)).ok()?;
        Some(target.file_name()?.to_str()?.into())
    }

    /// The value of the first `name: value` line in a file.
    pub fn field(&self, path: &str, name: &str) -> Option<String> {
        let text = self.read(path)?;
        let mut fields = text.lines().filter_map(|line| line.split_once(':'));
        fields
            .find(|(key, _)| key.trim() == name)
            .map(|(_, value)| value.trim().into())
    }

    /// One of this process's sets of signals or capabilities.
    pub fn status_mask(&self, name: &str) -> u64 {
        self.field("proc/self/status", name)
            .and_then(|mask| u64::from_str_radix(&mask, 16).ok())
            .unwrap_or(0)
    }
}

/// Takes only "no such file" for absence. Any other failure says nothing about the file.
pub(crate) fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
