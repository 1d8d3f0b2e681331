//! What a sweep measures: studies, each a list of points.

mod file;
mod point;

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

pub use point::{Against, Method, Pattern, Point, Show, Wait};

use crate::units::Size;

/// A plan with every combination spelled out. Results store this, so they do not depend on a plan
/// file's defaults.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub repeats: u32,
    pub runtime_ms: u64,
    pub ramp_time_ms: u64,
    pub size: Size,
    pub studies: Vec<Study>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Study {
    pub title: String,
    pub show: Show,
    pub against: Against,
    pub points: Vec<Point>,
}

pub fn built_in(quick: bool) -> &'static str {
    if quick {
        include_str!("../../plans/quick.toml")
    } else {
        include_str!("../../plans/full.toml")
    }
}

impl Plan {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || Self::parse(&file::decode(&fs::read(path)?)?);
        read().with_context(|| format!("plan {}", path.display()))
    }

    pub fn parse(text: &str) -> Result<Self> {
        file::parse(text)
    }

    /// Each point once, however many studies show it.
    pub fn points(&self) -> Vec<Point> {
        crate::distinct(
            self.studies
                .iter()
                .flat_map(|study| study.points.iter().copied()),
        )
    }

    /// How long the clients of one run work.
    pub fn run_length(&self) -> Duration {
        Duration::from_millis(self.ramp_time_ms + self.runtime_ms)
    }
}
