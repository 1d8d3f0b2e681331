//! Where the time of a job's I/Os went, as `docs/breakdown.md` defines it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Breakdown {
    pub all: Parts,
    /// The slowest 1% of the I/Os.
    pub tail: Parts,
}

/// The means over `count` I/Os. They add up to the mean of fio's `lat`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Parts {
    pub count: u64,
    pub client_us: f64,
    /// `None` on iWARP, and for reads that the server delivers. `server_wait_us` then holds it.
    pub link_us: Option<f64>,
    /// This and the next are `None` where the server's CPU takes no part. `link_us` holds them.
    pub medium_us: Option<f64>,
    pub server_wait_us: Option<f64>,
    /// How much of `client_us` was a wait for room behind earlier I/Os, if any was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backlog_us: Option<f64>,
}

impl Parts {
    pub fn lat_us(&self) -> f64 {
        let others = [self.link_us, self.medium_us, self.server_wait_us];
        self.client_us + others.into_iter().flatten().sum::<f64>()
    }
}
