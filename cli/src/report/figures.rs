//! The arithmetic: from fio's jobs to one run's figures, and from runs to an estimate.

use std::collections::BTreeMap;

use crate::fio::output::{Direction, Job};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Metric {
    Bandwidth(Io),
    Iops,
    Mean(Io),
    /// The latency that all but one I/O in so many stay within.
    Tail(u64),
    ServerCpu,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Io {
    All,
    Reads,
    Writes,
}

pub const BANDWIDTH: Metric = Metric::Bandwidth(Io::All);
pub const MEAN: Metric = Metric::Mean(Io::All);
pub const P50: Metric = Metric::Tail(2);
pub const P99: Metric = Metric::Tail(100);
pub const P99_9: Metric = Metric::Tail(1000);
pub const P99_99: Metric = Metric::Tail(10_000);

impl Metric {
    pub fn name(self) -> String {
        match self {
            Self::Bandwidth(Io::All) => "Bandwidth".into(),
            Self::Bandwidth(Io::Reads) => "Read bandwidth".into(),
            Self::Bandwidth(Io::Writes) => "Write bandwidth".into(),
            Self::Iops => "I/O rate".into(),
            Self::Mean(Io::All) => "Mean latency".into(),
            Self::Mean(Io::Reads) => "Mean read latency".into(),
            Self::Mean(Io::Writes) => "Mean write latency".into(),
            Self::Tail(one_in) => {
                format!("p{} latency", (100 * (one_in - 1)) as f64 / one_in as f64)
            }
            Self::ServerCpu => "Server CPU".into(),
        }
    }

    /// Of every value of this metric.
    pub fn unit(self) -> &'static str {
        match self {
            Self::Bandwidth(_) => "MB/s",
            Self::Iops => "kIOPS",
            Self::Mean(_) | Self::Tail(_) => "µs",
            Self::ServerCpu => "% of one CPU",
        }
    }

    pub fn more_is_better(self) -> bool {
        matches!(self, Self::Bandwidth(_) | Self::Iops)
    }
}

/// The I/Os of some jobs. Only sums and counts, so that tallies add up.
#[derive(Clone, Default)]
struct Tally {
    bytes_per_second: f64,
    iops: f64,
    ios: u64,
    nanoseconds: f64,
    histogram: BTreeMap<u64, u64>,
}

impl Tally {
    fn of(direction: &Direction) -> Self {
        let latency = &direction.lat_ns;
        Self {
            bytes_per_second: direction.bw_bytes,
            iops: direction.iops,
            ios: latency.samples,
            nanoseconds: latency.mean * latency.samples as f64,
            histogram: latency.bins.clone(),
        }
    }

    fn add(mut self, other: &Self) -> Self {
        self.bytes_per_second += other.bytes_per_second;
        self.iops += other.iops;
        self.ios += other.ios;
        self.nanoseconds += other.nanoseconds;
        for (&nanoseconds, count) in &other.histogram {
            *self.histogram.entry(nanoseconds).or_default() += count;
        }
        self
    }

    fn tail(&self, one_in: u64) -> Option<u64> {
        let total: u64 = self.histogram.values().sum();
        let mut below = 0;
        let bin = self.histogram.iter().find(|(_, count)| {
            below += *count;
            below >= total - total / one_in
        });
        bin.map(|(&nanoseconds, _)| nanoseconds)
    }
}

/// One run, as seen by some or all of its clients.
pub struct Sample {
    reads: Tally,
    writes: Tally,
    all: Tally,
    server_cpu: Option<f64>,
}

impl Sample {
    /// Without servers, the sample has no figure for their CPU use.
    pub fn new(clients: &[&Job], servers: &[&Job]) -> Self {
        let sum = |pick: fn(&Job) -> &Direction| {
            clients
                .iter()
                .fold(Tally::default(), |sum, job| sum.add(&Tally::of(pick(job))))
        };
        let (reads, writes) = (sum(|job| &job.read), sum(|job| &job.write));
        let server_cpu = servers
            .iter()
            .map(|job| job.usr_cpu + job.sys_cpu)
            .reduce(|a, b| a + b);
        Self {
            all: reads.clone().add(&writes),
            reads,
            writes,
            server_cpu,
        }
    }

    fn tally(&self, metric: Metric) -> &Tally {
        match metric {
            Metric::Bandwidth(Io::Reads) | Metric::Mean(Io::Reads) => &self.reads,
            Metric::Bandwidth(Io::Writes) | Metric::Mean(Io::Writes) => &self.writes,
            _ => &self.all,
        }
    }

    fn value(&self, metric: Metric) -> Option<f64> {
        let tally = self.tally(metric);
        match metric {
            Metric::Bandwidth(_) => Some(tally.bytes_per_second / 1e6),
            Metric::Iops => Some(tally.iops / 1e3),
            Metric::Mean(_) | Metric::Tail(_) => latency(tally, metric),
            Metric::ServerCpu => self.server_cpu,
        }
    }

    pub fn ios(&self) -> u64 {
        self.all.ios
    }
}

fn latency(tally: &Tally, metric: Metric) -> Option<f64> {
    let nanoseconds = match metric {
        Metric::Tail(one_in) => tally.tail(one_in)? as f64,
        _ => tally.nanoseconds / tally.ios as f64,
    };
    (tally.ios > 0).then_some(nanoseconds / 1e3)
}

#[derive(Debug, PartialEq)]
pub struct Estimate {
    /// A latency is that of all the runs' I/Os taken together. Anything else is the mean of the
    /// runs.
    pub value: f64,
    /// What each run gave alone.
    pub runs: Vec<f64>,
}

impl Estimate {
    /// None without runs, and for a percentile that there are too few I/Os to tell from the
    /// maximum.
    pub fn of(samples: &[Sample], metric: Metric) -> Option<Self> {
        let runs: Vec<_> = samples
            .iter()
            .filter_map(|sample| sample.value(metric))
            .collect();
        let pooled = || {
            samples.iter().fold(Tally::default(), |sum, sample| {
                sum.add(sample.tally(metric))
            })
        };
        let value = match metric {
            _ if runs.is_empty() => return None,
            Metric::Tail(one_in) if samples.iter().map(Sample::ios).sum::<u64>() < one_in => {
                return None;
            }
            Metric::Mean(_) | Metric::Tail(_) => latency(&pooled(), metric)?,
            _ => mean(&runs),
        };
        Some(Self { value, runs })
    }

    pub fn least(&self) -> f64 {
        self.runs.iter().copied().fold(f64::INFINITY, f64::min)
    }

    pub fn most(&self) -> f64 {
        self.runs.iter().copied().fold(f64::NEG_INFINITY, f64::max)
    }
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A job of one second whose reads and writes, of 1000 bytes, are given as (microseconds,
    /// count).
    fn job(reads: &[(u64, u64)], writes: &[(u64, u64)]) -> Job {
        let direction = |ios: &[(u64, u64)]| {
            let count: u64 = ios.iter().map(|(_, count)| count).sum();
            let time: u64 = ios
                .iter()
                .map(|(micros, count)| micros * 1000 * count)
                .sum();
            let bins =
                BTreeMap::from_iter(ios.iter().map(|(micros, count)| (micros * 1000, count)));
            let latency =
                json!({"N": count, "mean": time as f64 / count.max(1) as f64, "bins": bins});
            json!({"bw_bytes": count * 1000, "iops": count, "total_ios": count, "runtime": 1000, "lat_ns": latency})
        };
        let job = json!({"jobname": "", "error": 0, "usr_cpu": 30, "sys_cpu": 10, "read": direction(reads), "write": direction(writes)});
        serde_json::from_value(job).unwrap()
    }

    fn value(samples: &[Sample], metric: Metric) -> Option<f64> {
        Estimate::of(samples, metric).map(|estimate| estimate.value)
    }

    #[test]
    fn a_slow_job_counts_for_its_ios_and_not_for_half() {
        let (quick, slow) = (job(&[], &[(1, 990)]), job(&[(101, 10)], &[]));
        let run = [Sample::new(&[&quick, &slow], &[&quick, &slow])];
        assert_eq!(value(&run, MEAN), Some(2.0));
        assert_eq!(value(&run, Metric::Mean(Io::Reads)), Some(101.0));
        assert_eq!(value(&run, P99), Some(1.0));
        assert_eq!(value(&run, P99_9), Some(101.0));
        assert_eq!(value(&run, BANDWIDTH), Some(1.0));
        assert_eq!(value(&run, Metric::Bandwidth(Io::Writes)), Some(0.99));
        assert_eq!(value(&run, Metric::Iops), Some(1.0));
        assert_eq!(value(&run, Metric::ServerCpu), Some(80.0));
    }

    #[test]
    fn runs_pool_their_latencies_and_keep_their_spread() {
        let runs =
            [&[(1, 2990)], &[(301, 10)]].map(|writes| Sample::new(&[&job(&[], writes)], &[]));
        assert_eq!(
            Estimate::of(&runs, P99),
            Some(Estimate {
                value: 1.0,
                runs: vec![1.0, 301.0]
            })
        );
        assert_eq!(value(&runs, MEAN), Some(2.0));
        assert_eq!(
            Estimate::of(&runs, Metric::Iops),
            Some(Estimate {
                value: 1.5,
                runs: vec![2.99, 0.01]
            })
        );
    }

    #[test]
    fn what_was_not_measured_has_no_figure() {
        let run = [Sample::new(&[&job(&[], &[(1, 9999)])], &[])];
        for metric in [P99_99, Metric::Mean(Io::Reads), Metric::ServerCpu] {
            assert_eq!(value(&run, metric), None, "{metric:?}");
        }
        assert_eq!(value(&[], BANDWIDTH), None);
    }

    #[test]
    fn percentiles_have_their_usual_names() {
        assert_eq!(
            [P50, P99, P99_9, P99_99].map(Metric::name),
            [
                "p50 latency",
                "p99 latency",
                "p99.9 latency",
                "p99.99 latency"
            ]
        );
    }
}
