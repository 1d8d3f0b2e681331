//! A point, in words.

use std::fmt;

use itertools::Itertools;

use super::{
    point::Point,
    words::{Against, DiskFlush, Method, Persist, Process, Wait, Wire},
};
use crate::units::counted;

pub struct Setting {
    axis: Option<Against>,
    pub words: String,
    /// The usual value, which goes without saying unless the point's neighbours have another.
    pub plain: bool,
}

impl Setting {
    pub fn lies_along(&self, axis: Against) -> bool {
        (self.axis).is_some_and(|own| own == axis || own.is_pace() && axis.is_pace())
    }

    /// Names a quorum as a majority, and leaves any other setting alone.
    pub fn with_a_majority(mut self) -> Self {
        if self.axis == Some(Against::Quorum) {
            (self.words, self.plain) = ("quorum of a majority".into(), false);
        }
        self
    }

    pub fn describe<'a>(settings: impl IntoIterator<Item = &'a Self>) -> String {
        let unusual = settings.into_iter().filter(|it| !it.plain);
        unusual.map(|it| &it.words).join(", ")
    }
}

impl Point {
    /// How a write is made persistent: what a sweep compares above all.
    pub fn variant(&self) -> String {
        let wait = match self.wait {
            Wait::Spin { micros } => format!("spinning {micros} µs"),
            wait => wait.to_string(),
        };
        let method = match (self.method, self.wait) {
            (Method::Local, Wait::Blocking) => "Local memory".into(),
            (Method::Local, _) => "Local disk".into(),
            (Method::Perftest, _) => "perftest".into(),
            (Method::Apm, Wait::Blocking) => "APM".into(),
            (Method::Flush, Wait::Blocking) => "FLUSH".into(),
            // Their server waits only for a background stream.
            (Method::Apm, _) => format!("APM with the server {wait}"),
            (Method::Flush, _) => format!("FLUSH with the server {wait}"),
            (Method::Gpspm, _) => format!("GPSPM {wait}"),
            (Method::Copy, _) => format!("Copy {wait}"),
        };
        match (self.persist, self.method, self.wait) {
            (Persist::Write, ..) => method,
            (Persist::Fsync, ..) => format!("{method} on fsync"),
            (Persist::Never, Method::Gpspm, Wait::Blocking) => "No flush".into(),
            (Persist::Never, ..) => format!("{method} with no flush"),
        }
    }

    pub fn settings(&self) -> [Setting; 19] {
        use Against::*;
        let mix = match self.read_percent {
            0 => "writes".into(),
            100 => "reads".into(),
            percent => format!("{percent}% reads"),
        };
        let pace = match (self.rate, self.arrival_rate, self.offered) {
            (0, 0, 0) => "no rate limit".into(),
            (0, 0, percent) => format!("{percent}% of saturation"),
            (0, rate, _) => counted(rate, "arrival") + " a second",
            (rate, ..) => counted(rate, "I/O") + " a second",
        };
        let load = match self.load {
            0 => "no load".into(),
            load => format!("{load}% CPU load"),
        };
        let quorum = match self.quorum {
            0 => "quorum of all".into(),
            quorum => format!("quorum of {quorum}"),
        };
        let log = if self.append_log { "a log" } else { "no log" };
        let is_even = self.arrival_process == Process::Fixed;
        let process = if is_even { "even" } else { "Poisson" };
        let breakdown = if self.breakdown { "with the" } else { "no" };
        let server_threads = match self.server_threads {
            0 => "a server thread each".into(),
            count => counted(count, "server thread"),
        };
        let background = match self.background {
            None => "no background stream".into(),
            Some(stream) => format!("beside a background stream ({})", stream.words()),
        };
        let fio = match self.fio.is_empty() {
            true => "fio's defaults".into(),
            false => self.fio.to_string(),
        };
        let batch = format!("batches of up to {}", self.batch);
        [
            (Some(BlockSize), self.block_size.to_string(), false),
            (Some(ReadPercent), mix, false),
            (None, format!("{} offsets", self.pattern), false),
            (None, log.into(), !self.append_log),
            (
                Some(Replicas),
                counted(self.replicas, "server"),
                self.replicas == 1,
            ),
            (Some(Quorum), quorum, self.quorum == 0),
            (Some(Threads), counted(self.threads, "thread"), false),
            (
                Some(ServerThreads),
                server_threads,
                self.server_threads == 0,
            ),
            (
                Some(QueuePairs),
                counted(self.queue_pairs, "queue pair"),
                self.queue_pairs == 1,
            ),
            (Some(Depth), format!("depth {}", self.depth), false),
            (Some(Batch), batch, self.batch == 1),
            (Some(Rate), pace, !self.is_paced()),
            (None, format!("{process} arrivals"), is_even),
            (Some(Load), load, self.load == 0),
            (None, format!("wire={}", self.wire), self.wire == Wire::Auto),
            (
                None,
                format!("disk_flush={}", self.disk_flush),
                self.disk_flush == DiskFlush::Auto,
            ),
            (None, fio, self.fio.is_empty()),
            (None, background, self.background.is_none()),
            (None, format!("{breakdown} breakdown"), !self.breakdown),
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
        Some(settings.find(|it| it.lies_along(axis))?.words)
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}, {}", self.variant(), self.workload())
    }
}
