//! The arithmetic: from fio's jobs to one run's figures, and from runs to an estimate.

use std::collections::BTreeMap;

use itertools::Itertools;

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

/// Every metric, under the name of its column in the CSV.
pub const METRICS: [(&str, Metric); 12] = [
    ("bandwidth_mb_s", BANDWIDTH),
    ("read_mb_s", Metric::Bandwidth(Io::Reads)),
    ("write_mb_s", Metric::Bandwidth(Io::Writes)),
    ("kiops", Metric::Iops),
    ("mean_us", MEAN),
    ("read_mean_us", Metric::Mean(Io::Reads)),
    ("write_mean_us", Metric::Mean(Io::Writes)),
    ("p50_us", P50),
    ("p99_us", P99),
    ("p99_9_us", P99_9),
    ("p99_99_us", P99_99),
    ("server_cpu_percent", Metric::ServerCpu),
];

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

/// The I/Os of some jobs. It holds only sums, so that tallies add up.
#[derive(Clone, Copy, Default)]
struct Tally {
    bytes_per_second: f64,
    iops: f64,
    ios: u128,
    nanoseconds: f64,
}

impl Tally {
    fn of(direction: &Direction) -> Self {
        let latency = &direction.lat_ns;
        Self {
            bytes_per_second: direction.bw_bytes,
            iops: direction.iops,
            ios: latency.samples.into(),
            nanoseconds: latency.mean * latency.samples as f64,
        }
    }

    fn add(&mut self, other: Self) {
        self.bytes_per_second += other.bytes_per_second;
        self.iops += other.iops;
        self.ios += other.ios;
        self.nanoseconds += other.nanoseconds;
    }
}

/// One run, as seen by some or all of its clients.
#[derive(Default)]
pub struct Sample {
    /// Indexed by [`Io`].
    tallies: [Tally; 3],
    /// How many I/Os took about so many nanoseconds.
    histogram: BTreeMap<u64, u128>,
    server_cpu: Option<f64>,
}

impl Sample {
    /// Without servers, the sample has no figure for their CPU use.
    pub fn new<'a>(clients: impl IntoIterator<Item = &'a Job>, servers: &[Job]) -> Self {
        let mut sample = Self::default();
        let [all, reads, writes] = &mut sample.tallies;
        for job in clients {
            reads.add(Tally::of(&job.read));
            writes.add(Tally::of(&job.write));
            for (&bin, &count) in job.read.lat_ns.bins.iter().chain(&job.write.lat_ns.bins) {
                *sample.histogram.entry(bin).or_default() += u128::from(count);
            }
        }
        all.add(*reads);
        all.add(*writes);
        sample.server_cpu = servers.iter().map(|job| job.usr_cpu + job.sys_cpu).sum1();
        sample
    }

    /// Takes the I/Os of several runs together. Only the latencies of the result mean anything.
    fn pooled(samples: &[Self]) -> Self {
        let mut pool = Self::default();
        for sample in samples {
            for (sum, tally) in pool.tallies.iter_mut().zip(sample.tallies) {
                sum.add(tally);
            }
            for (&bin, count) in &sample.histogram {
                *pool.histogram.entry(bin).or_default() += count;
            }
        }
        pool
    }

    fn value(&self, metric: Metric) -> Option<f64> {
        let tally = |io| self.tallies[io as usize];
        let micros = |io, nanoseconds: f64| (tally(io).ios > 0).then_some(nanoseconds / 1e3);
        match metric {
            Metric::Bandwidth(io) => Some(tally(io).bytes_per_second / 1e6),
            Metric::Iops => Some(tally(Io::All).iops / 1e3),
            Metric::Mean(io) => micros(io, tally(io).nanoseconds / tally(io).ios as f64),
            Metric::Tail(one_in) => micros(Io::All, self.tail(one_in.into())? as f64),
            Metric::ServerCpu => self.server_cpu,
        }
    }

    fn tail(&self, one_in: u128) -> Option<u64> {
        let total: u128 = self.histogram.values().sum();
        let mut below = 0;
        let bin = self.histogram.iter().find(|(_, count)| {
            below += *count;
            below >= total - total / one_in
        });
        bin.map(|(&nanoseconds, _)| nanoseconds)
    }
}

/// All that a report needs of a point's runs. It is worked out once, and keeps no histogram.
#[derive(Default)]
pub struct Figures {
    pub runs: usize,
    pub ios: u128,
    estimates: Vec<(Metric, Estimate)>,
}

impl Figures {
    pub fn of(samples: &[Sample]) -> Self {
        let pool = Sample::pooled(samples);
        let ios = pool.tallies[Io::All as usize].ios;
        let estimate = |&(_, metric): &(&str, Metric)| {
            let runs = samples.iter().filter_map(|it| it.value(metric));
            let mut estimate = Estimate::of(&runs.collect_vec())?;
            match metric {
                Metric::Tail(one_in) if ios < one_in.into() => return None,
                Metric::Mean(_) | Metric::Tail(_) => estimate.spread.value = pool.value(metric)?,
                _ => {}
            }
            Some((metric, estimate))
        };
        Self {
            runs: samples.len(),
            ios,
            estimates: METRICS.iter().filter_map(estimate).collect(),
        }
    }

    /// None without runs, and for a percentile that there are too few I/Os to tell from the
    /// maximum.
    pub fn get(&self, metric: Metric) -> Option<Estimate> {
        Some(self.estimates.iter().find(|(it, _)| *it == metric)?.1)
    }
}

/// A value, and the least and most of its runs.
#[derive(Clone, Copy)]
pub struct Spread {
    pub value: f64,
    pub least: f64,
    pub most: f64,
}

impl Spread {
    pub fn exact(value: f64) -> Self {
        let (least, most) = (value, value);
        Self { value, least, most }
    }
}

#[derive(Clone, Copy)]
pub struct Estimate {
    /// A latency's value is that of all the runs' I/Os taken together. Any other is their mean.
    pub spread: Spread,
    pub runs: usize,
    pub mean: f64,
    /// The square of the mean's standard error, which a single run does not have.
    pub squared_error: Option<f64>,
}

impl Estimate {
    pub fn of(runs: &[f64]) -> Option<Self> {
        let (&least, &most) = runs.iter().minmax().into_option()?;
        let count = runs.len() as f64;
        let mean = runs.iter().sum::<f64>() / count;
        let squares: f64 = runs.iter().map(|run| (run - mean).powi(2)).sum();
        Some(Self {
            spread: Spread {
                value: mean,
                least,
                most,
            },
            runs: runs.len(),
            mean,
            squared_error: (runs.len() > 1).then(|| squares / (count - 1.0) / count),
        })
    }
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
        Some(Figures::of(samples).get(metric)?.spread.value)
    }

    #[test]
    fn a_slow_job_counts_for_its_ios_and_not_for_half() {
        let jobs = [job(&[], &[(1, 990)]), job(&[(101, 10)], &[])];
        let run = [Sample::new(&jobs, &jobs)];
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
        let runs = [&[(1, 2990)], &[(301, 10)]].map(|writes| Sample::new([&job(&[], writes)], &[]));
        let spread = |metric| {
            Figures::of(&runs)
                .get(metric)
                .map(|it| it.spread)
                .map(|it| [it.value, it.least, it.most])
        };
        assert_eq!(spread(P99), Some([1.0, 1.0, 301.0]));
        assert_eq!(value(&runs, MEAN), Some(2.0));
        assert_eq!(spread(Metric::Iops), Some([1.5, 0.01, 2.99]));
    }

    #[test]
    fn what_was_not_measured_has_no_figure() {
        let run = [Sample::new([&job(&[], &[(1, 9999)])], &[])];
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
