//! The values of the axes that are words.

use std::{fmt, str::FromStr};

use record::Word;
pub use record::{DiskFlush, Persist, Process, WireChoice as Wire};

use super::values::duration;

record::words! {
    pub enum Method { Gpspm, Apm, Flush, Copy, Local, Perftest }

    /// A plan file's "local" becomes `LocalDisk` where the target has a disk.
    pub enum Baseline { Local, LocalDisk, Perftest }

    pub enum Pattern { Random, Sequential }

    pub enum Show { Latency, Bandwidth }

    pub enum Against {
        BlockSize, Threads, Depth, Batch, ReadPercent, Rate, Load, ServerCpu, Replicas, Quorum,
        ArrivalRate, Throughput, QueuePairs, ServerThreads,
    }
}

impl Method {
    /// What the engine's own methods are set against.
    pub const BASELINES: [Self; 2] = [Self::Local, Self::Perftest];

    pub fn is_baseline(self) -> bool {
        Self::BASELINES.contains(&self)
    }

    /// A baseline's writes are as persistent as the server's own flushes.
    pub fn of_engine(self) -> record::Method {
        self.word().parse().unwrap_or(record::Method::Gpspm)
    }
}

impl Baseline {
    /// That of its points.
    pub fn method(self) -> Method {
        match self {
            Self::Local | Self::LocalDisk => Method::Local,
            Self::Perftest => Method::Perftest,
        }
    }
}

impl Against {
    /// Whether the axis sets the pace of the I/Os.
    pub fn is_pace(self) -> bool {
        matches!(self, Self::Rate | Self::ArrivalRate | Self::Throughput)
    }
}

/// What the server does when no request is there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Wait {
    Polling,
    Spin { micros: u32 },
    Blocking,
}

impl FromStr for Wait {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "polling" => Ok(Self::Polling),
            "blocking" => Ok(Self::Blocking),
            time => match duration(time).map(|time| time.as_micros()) {
                Some(micros @ 1..=1_000_000) => Ok(Self::Spin {
                    micros: micros as u32,
                }),
                _ => Err(format!(
                    "{text:?} is not \"polling\", \"blocking\" or a spin time from \"1us\" to \"1s\""
                )),
            },
        }
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Polling => f.write_str("polling"),
            Self::Spin { micros } => write!(f, "{micros}us"),
            Self::Blocking => f.write_str("blocking"),
        }
    }
}

serde_plain::derive_serialize_from_display!(Wait);
serde_plain::derive_deserialize_from_fromstr!(Wait, "a way to wait");
