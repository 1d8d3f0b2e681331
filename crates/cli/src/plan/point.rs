//! One workload to measure, and the axes along which workloads differ.

use std::{fmt, iter::zip, str::FromStr};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::units::{Size, counted};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Point {
    pub method: Method,
    pub wait: Wait,
    pub block_size: Size,
    pub threads: u32,
    pub depth: u32,
    pub batch: u32,
    pub read_percent: u32,
    pub pattern: Pattern,
    pub rate: u32,
    pub load: u32,
    pub wire: Wire,
}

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

words!(Method { Gpspm = "gpspm", Apm = "apm", Flush = "flush" });
words!(Pattern { Random = "random", Sequential = "sequential" });
words!(Wire { Auto = "auto", Classic = "classic" });
words!(Show { Latency = "latency", Bandwidth = "bandwidth" });
words!(Against {
    BlockSize = "block_size",
    Threads = "threads",
    Depth = "depth",
    Batch = "batch",
    ReadPercent = "read_percent",
    Rate = "rate",
    Load = "load",
    ServerCpu = "server_cpu"
});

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

/// One setting of a point, in words.
pub struct Setting {
    pub axis: Option<Against>,
    pub words: String,
    /// The usual value, which goes without saying unless the point's neighbours have another.
    pub plain: bool,
}

impl Setting {
    pub fn describe<'a>(settings: impl IntoIterator<Item = &'a Self>) -> String {
        let unusual = settings.into_iter().filter(|it| !it.plain);
        unusual.map(|it| &it.words).join(", ")
    }
}

impl Point {
    /// Names the point's folder by the axes that are not at their defaults, so that a new axis
    /// renames no folder. The first `spelled_out` axes are named whatever their values.
    pub fn id(&self, spelled_out: usize) -> String {
        let mut parts = Vec::new();
        for (index, (axis, default)) in zip(self.axes(), Self::default().axes()).enumerate() {
            if index < spelled_out || axis != default {
                let (_, prefix, value) = axis;
                parts.push(format!("{prefix}{value}"));
            }
        }
        if parts.is_empty() {
            "default".into()
        } else {
            parts.join("-")
        }
    }

    /// Each axis as its name, its prefix in an id, and its value. A new axis goes at the end.
    pub fn axes(&self) -> [(&'static str, &'static str, String); 11] {
        [
            ("method", "", self.method.to_string()),
            ("wait", "", self.wait.to_string()),
            ("block_size", "bs", self.block_size.0.to_string()),
            ("threads", "t", self.threads.to_string()),
            ("depth", "d", self.depth.to_string()),
            ("batch", "b", self.batch.to_string()),
            ("read_percent", "r", self.read_percent.to_string()),
            ("pattern", "", self.pattern.to_string()),
            ("rate", "rate", self.rate.to_string()),
            ("load", "load", self.load.to_string()),
            ("wire", "", self.wire.to_string()),
        ]
    }

    /// The method and the server's way of waiting: what a sweep compares above all.
    pub fn variant(&self) -> String {
        match (self.method, self.wait) {
            (Method::Apm, _) => "APM".into(),
            (Method::Flush, _) => "FLUSH".into(),
            (Method::Gpspm, Wait::Spin { micros }) => format!("GPSPM spinning {micros} µs"),
            (Method::Gpspm, wait) => format!("GPSPM {wait}"),
        }
    }

    pub fn settings(&self) -> [Setting; 9] {
        use Against::*;
        let mix = match self.read_percent {
            0 => "writes".into(),
            100 => "reads".into(),
            percent => format!("{percent}% reads"),
        };
        let rate = match self.rate {
            0 => "no rate limit".into(),
            rate => format!("{rate} I/Os a second"),
        };
        let load = match self.load {
            0 => "no load".into(),
            load => format!("{load}% CPU load"),
        };
        let batch = format!("batches of up to {}", self.batch);
        [
            (Some(BlockSize), self.block_size.to_string(), false),
            (Some(ReadPercent), mix, false),
            (None, format!("{} offsets", self.pattern), false),
            (Some(Threads), counted(self.threads, "thread"), false),
            (Some(Depth), format!("depth {}", self.depth), false),
            (Some(Batch), batch, self.batch == 1),
            (Some(Rate), rate, self.rate == 0),
            (Some(Load), load, self.load == 0),
            (None, format!("wire={}", self.wire), self.wire == Wire::Auto),
        ]
        .map(|(axis, words, plain)| Setting { axis, words, plain })
    }

    /// Everything but the variant, in words.
    pub fn workload(&self) -> String {
        Setting::describe(&self.settings())
    }

    /// The point's setting of an axis, in words.
    pub fn place(&self, axis: Against) -> Option<String> {
        let mut settings = self.settings().into_iter();
        Some(settings.find(|it| it.axis == Some(axis))?.words)
    }

    /// Where the point lies along an axis. The server's CPU use is measured, not set.
    pub fn position(&self, axis: Against) -> Option<u64> {
        Some(match axis {
            Against::BlockSize => self.block_size.0,
            Against::Threads => self.threads.into(),
            Against::Depth => self.depth.into(),
            Against::Batch => self.batch.into(),
            Against::ReadPercent => self.read_percent.into(),
            Against::Rate => self.rate.into(),
            Against::Load => self.load.into(),
            Against::ServerCpu => return None,
        })
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}, {}", self.variant(), self.workload())
    }
}

/// Results folders leave these values out, so they can never change.
impl Default for Point {
    fn default() -> Self {
        Self {
            method: Method::Gpspm,
            wait: Wait::Polling,
            block_size: Size(4096),
            threads: 1,
            depth: 1,
            batch: 1,
            read_percent: 0,
            pattern: Pattern::Random,
            rate: 0,
            load: 0,
            wire: Wire::Auto,
        }
    }
}
