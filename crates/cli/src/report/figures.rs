//! The arithmetic: from fio's jobs to one run's figures, and from runs to an estimate.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::metric::{BANDWIDTH, Io, MEAN, METRICS, Metric, P50, P99, P99_9};
use crate::{
    fio::output::{Direction, Job, Latency},
    results::perftest::Perftest,
};

/// The I/Os of some jobs. It holds only sums and a maximum, so that tallies add up.
#[derive(Clone, Copy, Default)]
struct Tally {
    bytes_per_second: f64,
    iops: f64,
    ios: u128,
    nanoseconds: f64,
    longest_ns: u64,
}

impl Tally {
    fn of(direction: &Direction) -> Self {
        Self {
            bytes_per_second: direction.bw_bytes,
            iops: direction.iops,
            ..Self::of_latency(&direction.lat_ns)
        }
    }

    fn of_latency(latency: &Latency) -> Self {
        Self {
            ios: latency.samples.into(),
            nanoseconds: latency.mean * latency.samples as f64,
            longest_ns: latency.max,
            ..Self::default()
        }
    }

    fn mean_micros(self) -> Option<f64> {
        (self.ios > 0).then(|| self.nanoseconds / self.ios as f64 / 1e3)
    }

    fn add(&mut self, other: Self) {
        self.bytes_per_second += other.bytes_per_second;
        self.iops += other.iops;
        self.ios += other.ios;
        self.nanoseconds += other.nanoseconds;
        self.longest_ns = self.longest_ns.max(other.longest_ns);
    }
}

/// How many I/Os took about so many nanoseconds.
type Histogram = BTreeMap<u64, u128>;

/// One run, as seen by some or all of its clients.
#[derive(Default)]
pub struct Sample {
    /// These two are indexed by [`Io`].
    tallies: [Tally; 3],
    histograms: [Histogram; 3],
    syncs: Tally,
    flushes: Tally,
    server_cpu: Option<f64>,
    /// The I/Os a second of each client.
    rates: Vec<f64>,
    /// In bytes a second.
    background: Option<f64>,
    /// All that there is of a run that fio did not make.
    given: Vec<(Metric, f64)>,
}

impl Sample {
    /// Without servers, the sample has no figure for them.
    pub fn new<'a>(
        clients: impl IntoIterator<Item = &'a Job>,
        servers: impl IntoIterator<Item = &'a Job>,
    ) -> Self {
        let mut sample = Self::default();
        for job in clients {
            for (own, direction) in [(Io::Reads, &job.read), (Io::Writes, &job.write)] {
                let bins = direction
                    .lat_ns
                    .bins
                    .iter()
                    .map(|(&bin, &count)| (bin, count.into()));
                for io in [Io::All, own] {
                    sample.add(io as usize, Tally::of(direction), bins.clone());
                }
            }
            sample.rates.push(job.read.iops + job.write.iops);
            (job.sync.iter()).for_each(|it| sample.syncs.add(Tally::of_latency(&it.lat_ns)));
        }
        for job in servers {
            *sample.server_cpu.get_or_insert(0.0) += job.usr_cpu + job.sys_cpu;
        }
        sample
    }

    /// Each server is given as its jobs. A write waits for no flush but those of the `quorum`
    /// quickest, so the slowest of these stands for all.
    pub fn with_flushes<'a>(
        mut self,
        servers: impl IntoIterator<Item = &'a [Job]>,
        quorum: usize,
    ) -> Self {
        let mut flushes = Vec::new();
        for jobs in servers {
            let mut own = Tally::default();
            jobs.iter().for_each(|job| own.add(Tally::of(&job.write)));
            flushes.extend(own.mean_micros().map(|mean| (mean, own)));
        }
        flushes.sort_by(|a, b| a.0.total_cmp(&b.0));
        flushes.truncate(quorum);
        self.flushes = flushes.pop().unwrap_or_default().1;
        self
    }

    /// A server's flushes hold those of both streams, so they say nothing of the first.
    pub fn beside(mut self, background: &[Job]) -> Self {
        for job in background {
            *self.background.get_or_insert(0.0) += job.read.bw_bytes + job.write.bw_bytes;
            self.flushes = Tally::default();
        }
        self
    }

    pub fn of_perftest(run: &Perftest, block_size: u64) -> Self {
        let mut sample = Self::default();
        sample.tallies[Io::All as usize].ios = run.ios.into();
        sample.given = vec![
            (Metric::Iops, run.iops / 1e3),
            (BANDWIDTH, run.iops * block_size as f64 / 1e6),
        ];
        let latencies = run.latencies.into_iter().flatten();
        let figures = [MEAN, P50, P99, P99_9].into_iter().zip(latencies);
        // Its runs cannot be pooled, so each needs enough I/Os for a percentile.
        let is_maximum = |metric| matches!(metric, Metric::Tail(_, one_in) if run.ios < one_in);
        (sample.given).extend(figures.filter(|&(it, _)| !is_maximum(it)));
        sample
    }

    fn add(&mut self, io: usize, tally: Tally, bins: impl Iterator<Item = (u64, u128)>) {
        self.tallies[io].add(tally);
        bins.for_each(|(bin, count)| *self.histograms[io].entry(bin).or_default() += count);
    }

    /// Takes the I/Os of several runs together. Only the latencies of the result mean anything.
    fn pooled(samples: &[Self]) -> Self {
        let mut pool = Self::default();
        for sample in samples {
            for (io, histogram) in sample.histograms.iter().enumerate() {
                pool.add(
                    io,
                    sample.tallies[io],
                    histogram.iter().map(|(&bin, &count)| (bin, count)),
                );
            }
            pool.syncs.add(sample.syncs);
            pool.flushes.add(sample.flushes);
        }
        pool
    }

    fn value(&self, metric: Metric) -> Option<f64> {
        if !self.given.is_empty() {
            return Some(self.given.iter().find(|(it, _)| *it == metric)?.1);
        }
        let tally = |io| self.tallies[io as usize];
        let rates = (self.rates.iter().map(|it| it / 1e3)).filter(|_| self.rates.len() > 1);
        match metric {
            Metric::Bandwidth(io) => Some(tally(io).bytes_per_second / 1e6),
            Metric::Iops => Some(tally(Io::All).iops / 1e3),
            Metric::Mean(io) => tally(io).mean_micros(),
            Metric::Tail(io, one_in) => {
                Some(tail(&self.histograms[io as usize], one_in.into())? as f64 / 1e3)
            }
            Metric::Max(io) => Some(tally(io).longest_ns as f64 / 1e3).filter(|&it| it > 0.0),
            Metric::ServerCpu => self.server_cpu,
            Metric::ServerFlush => self.flushes.mean_micros(),
            Metric::Sync => self.syncs.mean_micros(),
            Metric::Background => Some(self.background? / 1e6),
            Metric::SlowestClient => rates.reduce(f64::min),
            Metric::FastestClient => rates.reduce(f64::max),
        }
    }
}

fn tail(histogram: &Histogram, one_in: u128) -> Option<u64> {
    let total: u128 = histogram.values().sum();
    let mut below = 0;
    let bin = histogram.iter().find(|(_, count)| {
        below += *count;
        below >= total - total / one_in
    });
    bin.map(|(&nanoseconds, _)| nanoseconds)
}

/// All that a report needs of a point's runs. It is worked out once, and keeps no histogram.
#[derive(Default)]
pub struct Figures {
    pub runs: usize,
    pub ios: u128,
    /// Each with the values of its runs.
    estimates: Vec<(Metric, Estimate, Vec<f64>)>,
}

impl Figures {
    pub fn of(samples: &[Sample]) -> Self {
        let pool = Sample::pooled(samples);
        let ios = |io: Io| pool.tallies[io as usize].ios;
        let estimate = |&(_, metric): &(&str, Metric)| {
            let runs = samples.iter().filter_map(|it| it.value(metric));
            let runs = runs.collect_vec();
            let mut estimate = Estimate::of(&runs)?;
            match metric {
                Metric::Tail(io, one_in) if ios(io) < one_in.into() => return None,
                _ if metric.more_is_better() || metric == Metric::ServerCpu => {}
                // perftest's runs cannot be pooled, so they keep their mean.
                _ if !samples[0].given.is_empty() => {}
                _ => estimate.spread.value = pool.value(metric)?,
            }
            Some((metric, estimate, runs))
        };
        Self {
            runs: samples.len(),
            ios: ios(Io::All),
            estimates: METRICS.iter().filter_map(estimate).collect(),
        }
    }

    /// None without runs, and for a percentile that there are too few I/Os to tell from the
    /// maximum.
    pub fn get(&self, metric: Metric) -> Option<Estimate> {
        Some(self.with_runs(metric)?.0)
    }

    pub fn with_runs(&self, metric: Metric) -> Option<(Estimate, &[f64])> {
        let (_, estimate, runs) = self.estimates.iter().find(|(it, ..)| *it == metric)?;
        Some((*estimate, runs))
    }

    pub fn leave_out(&mut self, metric: Metric) {
        self.estimates.retain(|(it, ..)| *it != metric);
    }

    pub fn value(&self, metric: Metric) -> Option<f64> {
        Some(self.get(metric)?.spread.value)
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
    /// `None` with a single run, or with a run of zero.
    pub noise: Option<Noise>,
}

/// Of the runs' logarithms, since noise grows with a figure and sweeps are compared by ratio.
#[derive(Clone, Copy)]
pub struct Noise {
    pub mean: f64,
    /// The square of that mean's standard error.
    pub squared_error: f64,
}

impl Estimate {
    pub fn of(runs: &[f64]) -> Option<Self> {
        let (&least, &most) = runs.iter().minmax().into_option()?;
        let count = runs.len() as f64;
        let value = runs.iter().sum::<f64>() / count;
        let mean = runs.iter().map(|run| run.ln()).sum::<f64>() / count;
        let squares: f64 = runs.iter().map(|run| (run.ln() - mean).powi(2)).sum();
        let squared_error = squares / (count - 1.0) / count;
        Some(Self {
            spread: Spread { value, least, most },
            runs: runs.len(),
            noise: (runs.len() > 1 && least > 0.0).then_some(Noise {
                mean,
                squared_error,
            }),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::report::metric::{MAX, P99_99};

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
            let (mean, max) = (time as f64 / count.max(1) as f64, bins.keys().max());
            let latency = json!({"N": count, "mean": mean, "max": max.unwrap_or(&0), "bins": bins});
            json!({"bw_bytes": count * 1000, "iops": count, "total_ios": count, "runtime": 1000, "lat_ns": latency})
        };
        let job = json!({"jobname": "", "error": 0, "usr_cpu": 30, "sys_cpu": 10, "read": direction(reads), "write": direction(writes)});
        serde_json::from_value(job).unwrap()
    }

    fn value(samples: &[Sample], metric: Metric) -> Option<f64> {
        Figures::of(samples).value(metric)
    }

    #[test]
    fn a_slow_job_counts_for_its_ios_and_not_for_half() {
        let jobs = [job(&[], &[(1, 990)]), job(&[(101, 10)], &[])];
        let run = [Sample::new(&jobs, &jobs).with_flushes([&jobs[..]], 1)];
        assert_eq!(value(&run, MEAN), Some(2.0));
        assert_eq!(value(&run, Metric::Mean(Io::Reads)), Some(101.0));
        assert_eq!(value(&run, P99), Some(1.0));
        assert_eq!(value(&run, P99_9), Some(101.0));
        assert_eq!(value(&run, MAX), Some(101.0));
        assert_eq!(value(&run, Metric::Max(Io::Writes)), Some(1.0));
        assert_eq!(value(&run, BANDWIDTH), Some(1.0));
        assert_eq!(value(&run, Metric::Bandwidth(Io::Writes)), Some(0.99));
        assert_eq!(value(&run, Metric::Iops), Some(1.0));
        assert_eq!(value(&run, Metric::SlowestClient), Some(0.01));
        assert_eq!(value(&run, Metric::FastestClient), Some(0.99));
        assert_eq!(value(&run, Metric::ServerCpu), Some(80.0));
        assert_eq!(value(&run, Metric::ServerFlush), Some(1.0));
        assert_eq!(
            P50.by_direction().map(|it| value(&run, it)),
            [Some(101.0), Some(1.0)]
        );
        assert_eq!(
            P99.by_direction().map(|it| value(&run, it)),
            [None, Some(1.0)]
        );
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
        assert_eq!(spread(MAX), Some([301.0, 1.0, 301.0]));
        assert_eq!(value(&runs, MEAN), Some(2.0));
        assert_eq!(spread(Metric::Iops), Some([1.5, 0.01, 2.99]));
    }

    #[test]
    fn short_runs_of_perftest_do_not_add_up_to_a_percentile() {
        let latencies = Some([2.0, 1.0, 4.0, 8.0]);
        for (ios, p99_9) in [(600, None), (1000, Some(8.0))] {
            let run = Perftest {
                ios,
                iops: 5e5,
                latencies,
            };
            let runs = [(); 2].map(|()| Sample::of_perftest(&run, 4096));
            assert_eq!([value(&runs, P99), value(&runs, P99_9)], [Some(4.0), p99_9]);
        }
    }

    #[test]
    fn what_was_not_measured_has_no_figure() {
        let run = [Sample::new([&job(&[], &[(1, 9999)])], &[])];
        for metric in [
            P99_99,
            Metric::Mean(Io::Reads),
            Metric::Max(Io::Reads),
            Metric::ServerCpu,
        ] {
            assert_eq!(value(&run, metric), None, "{metric:?}");
        }
        assert_eq!(value(&[], BANDWIDTH), None);
    }
}
