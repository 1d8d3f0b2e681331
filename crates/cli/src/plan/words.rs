//! The values of the axes that are words.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// An enum that plans, job files and results all spell with the same words.
macro_rules! words {
    ($name:ident { $($variant:ident = $word:literal),+ }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum $name {
            $(#[serde(rename = $word)] $variant),+
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text.trim().to_lowercase().as_str() {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(format!("{text:?} is not one of: {}", [$($word),+].join(", "))),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str(match self { $(Self::$variant => $word),+ })
            }
        }
    };
}

words!(Method { Gpspm = "gpspm", Apm = "apm", Flush = "flush", Local = "local", Perftest = "perftest" });
words!(Pattern { Random = "random", Sequential = "sequential" });
words!(Wire { Auto = "auto", Classic = "classic" });
words!(Persist { Write = "write", Fsync = "fsync", Never = "never" });
words!(Process { Fixed = "fixed", Poisson = "poisson" });
words!(Show { Latency = "latency", Bandwidth = "bandwidth" });
words!(Against {
    BlockSize = "block_size",
    Threads = "threads",
    Depth = "depth",
    Batch = "batch",
    ReadPercent = "read_percent",
    Rate = "rate",
    Load = "load",
    ServerCpu = "server_cpu",
    Replicas = "replicas",
    Quorum = "quorum",
    ArrivalRate = "arrival_rate",
    Throughput = "throughput"
});

impl Method {
    /// What the engine's own methods are set against.
    pub const BASELINES: [Self; 2] = [Self::Local, Self::Perftest];

    pub fn is_baseline(self) -> bool {
        Self::BASELINES.contains(&self)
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
            time => match humantime::parse_duration(time).map(|time| time.as_micros()) {
                Ok(micros @ 1..=1_000_000) => Ok(Self::Spin {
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
