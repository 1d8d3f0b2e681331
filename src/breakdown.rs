//! Adds up the parts of I/Os' latencies, for all and for the slowest 1%, in a fixed amount of memory.

use record::Parts;

use crate::{client::Trip, times::Nanos};

const TAIL: u64 = 100;
/// Each doubling of the latency has 2 to the power of this many bins.
const BIN_BITS: u32 = 5;
/// About 78 hours. Longer latencies share the last bin.
const LONGEST: Nanos = 1 << 48;

/// The sums of some I/Os.
#[derive(Clone, Copy, Default)]
struct Sums {
    count: u64,
    /// Client, link, medium, server wait and backlog, in nanoseconds. Those of an open loop that is
    /// behind for an hour overflow an integer.
    parts: [f64; 5],
}

impl Sums {
    /// Adds `count` average ones of `other`.
    fn add(&mut self, other: &Self, count: u64) {
        let share = count as f64 / other.count.max(1) as f64;
        self.count += count;
        (self.parts.iter_mut().zip(other.parts)).for_each(|(sum, part)| *sum += share * part);
    }
}

pub struct Breakdown {
    /// By latency.
    bins: Vec<Sums>,
    is_answered: bool,
    hides_link: bool,
}

fn bin_of(lat: Nanos) -> usize {
    let lat = lat.min(LONGEST);
    let shift = (lat | 1).ilog2().saturating_sub(BIN_BITS);
    ((u64::from(shift) << BIN_BITS) + (lat >> shift)) as usize
}

impl Default for Breakdown {
    fn default() -> Self {
        Self {
            bins: vec![Sums::default(); bin_of(LONGEST) + 1],
            is_answered: false,
            hides_link: false,
        }
    }
}

impl Breakdown {
    /// Whatever of `lat` the trip does not account for is the client's.
    pub fn add(&mut self, lat: Nanos, trip: Trip) {
        let client = lat.saturating_sub(trip.link + trip.medium + trip.server_wait);
        let parts = [
            client,
            trip.link,
            trip.medium,
            trip.server_wait,
            trip.backlog.min(client),
        ];
        let bin = &mut self.bins[bin_of(lat)];
        bin.count += 1;
        (bin.parts.iter_mut().zip(parts)).for_each(|(sum, part)| *sum += part as f64);
        self.is_answered |= trip.is_answered;
        self.hides_link |= trip.is_answered && trip.hides_link;
    }

    pub fn summary(&self) -> Option<record::Breakdown> {
        let count: u64 = self.bins.iter().map(|bin| bin.count).sum();
        (count > 0).then(|| record::Breakdown {
            all: self.of_slowest(count),
            tail: self.of_slowest(count.div_ceil(TAIL)),
        })
    }

    fn of_slowest(&self, count: u64) -> Parts {
        let mut sums = Sums::default();
        for bin in self.bins.iter().rev() {
            sums.add(bin, bin.count.min(count - sums.count));
        }
        let [client_us, link, medium, server_wait, backlog] =
            sums.parts.map(|sum| (sum / count as f64).round() / 1e3);
        let hidden = if self.hides_link { link } else { 0.0 };
        Parts {
            count,
            client_us,
            link_us: (!self.hides_link).then_some(link),
            medium_us: self.is_answered.then_some(medium),
            server_wait_us: self.is_answered.then_some(server_wait + hidden),
            backlog_us: (backlog > 0.0).then_some(backlog),
        }
    }
}
