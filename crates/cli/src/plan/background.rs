//! A second stream of I/Os, on the server threads of the one that is measured.

use std::{fmt, iter::zip};

use itertools::Itertools;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::{Map, Value};

use super::{point::Point, words::Method};

/// The axes that say what a client does. The others are of the servers, or of the measurement.
const KEYS: [&str; 15] = [
    "method",
    "block_size",
    "threads",
    "depth",
    "batch",
    "read_percent",
    "pattern",
    "rate",
    "wire",
    "persist",
    "append_log",
    "arrival_rate",
    "arrival_process",
    "queue_pairs",
    "fio",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Background {
    /// `None` for that of the first stream.
    pub method: Option<Method>,
    /// It lasts as long as the command, so that a [`Point`] can be copied.
    workload: &'static Point,
}

impl Background {
    pub fn new(workload: Point, has_own_method: bool) -> Self {
        Self {
            method: has_own_method.then_some(workload.method),
            workload: Box::leak(Box::new(workload.with_plain_workload())),
        }
    }

    pub fn check_keys<'a>(mut keys: impl Iterator<Item = &'a String>) -> Result<(), String> {
        keys.find(|key| !KEYS.contains(&key.as_str()))
            .map_or(Ok(()), |key| {
                Err(format!(
                    "a background stream has no {key:?}: it takes {}",
                    KEYS.join(", ")
                ))
            })
    }

    /// The stream as a point of its own. Its `threads` are those on each server thread.
    pub fn beside(self, first: &Point) -> Point {
        Point {
            method: self.method.unwrap_or(first.method),
            wait: first.wait,
            replicas: first.replicas,
            quorum: first.quorum,
            ..*self.workload
        }
    }

    /// Such as "4 MiB, writes, depth 4".
    pub fn words(self) -> String {
        let method = self.method.map(|it| format!("method={it}"));
        let persist = Some(self.workload.persist).filter(|&it| it != Point::default().persist);
        let settings = zip(self.workload.settings(), Point::default().settings()).enumerate();
        // The size and the mix come first, and are always said.
        let said = settings.filter(|(index, (own, usual))| *index < 2 || own.words != usual.words);
        (said.map(|(_, (own, _))| own.words).chain(method))
            .chain(persist.map(|it| format!("persist={it}")))
            .join(", ")
    }
}

/// Its size, and the keys that are not at their defaults. Folders are named after this.
impl fmt::Display for Background {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let given = zip(self.workload.axes(), Point::default().axes()).filter(|(own, usual)| {
            own != usual || own.0 == "block_size" || own.0 == "method" && self.method.is_some()
        });
        let mut keys = given.map(|((name, _, value), _)| match name {
            "fio" => value,
            _ => format!("{name}={value}"),
        });
        f.write_str(&keys.join(" "))
    }
}

impl Serialize for Background {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let axes = serde_json::to_value(self.workload).map_err(ser::Error::custom)?;
        let keys = KEYS
            .iter()
            .filter(|&&it| it != "method" || self.method.is_some());
        serializer.collect_map(keys.map(|key| (key, &axes[key])))
    }
}

impl<'de> Deserialize<'de> for Background {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let axes = Map::deserialize(deserializer)?;
        Self::check_keys(axes.keys()).map_err(de::Error::custom)?;
        let has_own_method = axes.contains_key("method");
        let workload = Point::deserialize(Value::Object(axes)).map_err(de::Error::custom)?;
        Ok(Self::new(workload, has_own_method))
    }
}
