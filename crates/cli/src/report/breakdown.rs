//! Where the time of a point's I/Os went, over all its jobs and runs.

use record::{Breakdown, Parts};

use crate::results::Run;

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    /// The wait for room behind earlier I/Os. The record counts it in the client's part too.
    Backlog,
    Client,
    Link,
    ServerWait,
    Medium,
}

impl Part {
    /// In the order in which a write meets them.
    pub const ALL: [Self; 5] = [
        Self::Backlog,
        Self::Client,
        Self::Link,
        Self::ServerWait,
        Self::Medium,
    ];

    /// As in the record.
    pub fn field(self) -> &'static str {
        [
            "backlog_us",
            "client_us",
            "link_us",
            "server_wait_us",
            "medium_us",
        ][self as usize]
    }

    /// As in the record. `None` if another part holds it, or there is no such part.
    pub fn of(self, parts: &Parts) -> Option<f64> {
        match self {
            Self::Backlog => parts.backlog_us,
            Self::Client => Some(parts.client_us),
            Self::Link => parts.link_us,
            Self::ServerWait => parts.server_wait_us,
            Self::Medium => parts.medium_us,
        }
    }

    /// Without what another part has too, so that all add up to the latency.
    pub fn alone(self, parts: &Parts) -> Option<f64> {
        match (self, parts.backlog_us) {
            (Self::Client, Some(backlog)) => Some(parts.client_us - backlog),
            _ => self.of(parts),
        }
    }
}

#[derive(Default)]
pub struct BreakdownSums {
    all: Sums,
    tail: Sums,
}

/// The arrays are indexed by [`Part`].
#[derive(Default)]
struct Sums {
    count: u64,
    micros: [f64; 5],
    is_unknown: [bool; 5],
}

impl BreakdownSums {
    pub fn add(&mut self, run: &Run) {
        for Breakdown { all, tail } in run.client_records().filter_map(|it| it.breakdown) {
            self.all.add(&all);
            self.tail.add(&tail);
        }
    }

    pub fn means(&self) -> Option<Breakdown> {
        Some(Breakdown {
            all: self.all.means()?,
            tail: self.tail.means()?,
        })
    }
}

impl Sums {
    fn add(&mut self, parts: &Parts) {
        self.count = self.count.saturating_add(parts.count);
        for part in Part::ALL.into_iter().filter(|_| parts.count > 0) {
            match part.of(parts) {
                Some(mean) => self.micros[part as usize] += mean * parts.count as f64,
                None => self.is_unknown[part as usize] = true,
            }
        }
    }

    /// Parts that one job cannot tell apart are taken together for all.
    fn means(&self) -> Option<Parts> {
        let [backlog, client, link, wait, medium] = self.micros.map(|it| it / self.count as f64);
        let (link_us, server_wait_us, medium_us) = match self.is_unknown {
            [.., true, _] | [.., true] => (Some(link + wait + medium), None, None),
            [.., true, _, _] => (None, Some(link + wait), Some(medium)),
            _ => (Some(link), Some(wait), Some(medium)),
        };
        let parts = Parts {
            count: self.count,
            client_us: client,
            link_us,
            medium_us,
            server_wait_us,
            backlog_us: (backlog > 0.0).then_some(backlog.min(client)),
        };
        (parts.lat_us() > 0.0).then_some(parts)
    }
}
