//! Reads what the kernel says about this host.

use std::{fs, path::PathBuf, str::FromStr};

/// The root under which `sys` and `proc` lie. Tests describe hardware that they lack in a folder.
pub struct System(pub PathBuf);

impl System {
    pub fn real() -> Self {
        Self("/".into())
    }

    pub fn read(&self, path: &str) -> Option<String> {
        let bytes = fs::read(self.0.join(path)).ok()?;
        Some(String::from_utf8_lossy(&bytes).trim().to_owned()).filter(|text| !text.is_empty())
    }

    pub fn number<N: FromStr>(&self, path: &str) -> Option<N> {
        self.read(path)?.parse().ok()
    }

    /// The names in a folder that start with `prefix`, shorter numbers first.
    pub fn list(&self, folder: &str, prefix: &str) -> Vec<String> {
        let entries = fs::read_dir(self.0.join(folder))
            .into_iter()
            .flatten()
            .flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let mut names: Vec<_> = names.filter(|name| name.starts_with(prefix)).collect();
        names.sort_by_key(|name| (name.len(), name.clone()));
        names
    }

    /// The last part of the path that a link leads to.
    pub fn link(&self, path: &str) -> Option<String> {
        Some(
            fs::read_link(self.0.join(path))
                .ok()?
                .file_name()?
                .to_str()?
                .into(),
        )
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
