//! What one check found, and how it is printed.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// Some kind of run is not possible here.
    Note,
    /// Some runs will fail, or give poor figures.
    Warning,
    /// Nothing can run.
    Error,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Finding {
    pub check: String,
    pub level: Level,
    pub message: String,
    pub remedy: Option<String>,
}

impl Finding {
    pub fn ok(check: &'static str, message: impl Into<String>) -> Self {
        Self {
            check: check.into(),
            level: Level::Ok,
            message: message.into(),
            remedy: None,
        }
    }

    pub fn new(
        level: Level,
        check: &'static str,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self {
            check: check.into(),
            level,
            message: message.into(),
            remedy: Some(remedy.into()),
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let level = format!("{:?}", self.level).to_lowercase();
        writeln!(f, "{level:8} {:15} {}", self.check, self.message)?;
        match &self.remedy {
            Some(remedy) => writeln!(f, "{:25}-> {remedy}", ""),
            None => Ok(()),
        }
    }
}
