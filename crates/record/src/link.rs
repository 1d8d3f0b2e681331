//! The kinds of link that a job can run on.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum LinkKind {
    InfiniBand,
    #[serde(rename = "RoCE")]
    Roce,
    #[serde(rename = "iWARP")]
    Iwarp,
    #[default]
    #[serde(rename = "shm")]
    Shm,
    /// One that a later release has recorded.
    #[serde(untagged)]
    Other(String),
}

impl LinkKind {
    pub fn of(is_iwarp: bool, is_ethernet: bool) -> Self {
        match (is_iwarp, is_ethernet) {
            (true, _) => Self::Iwarp,
            (_, true) => Self::Roce,
            _ => Self::InfiniBand,
        }
    }
}

/// People see the name that a record has.
impl fmt::Display for LinkKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}
