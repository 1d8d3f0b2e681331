//! `--fail-unless`: holds every point's figures against bounds.

use std::{cmp::Ordering, fmt, str::FromStr};

use itertools::Itertools;
use serde::Serialize;

use super::{
    capacity,
    dataset::{Dataset, LEAST_IOS, Measured},
    gate::Verdict,
    metric::{BANDWIDTH, MAX, Metric},
};
use crate::{
    plan::{Inequality, Persist, Point, Rate},
    units::counted,
};

/// Each in MB/s. A `Gb/s` counts bits, and is told from a `GB/s` by its case.
const BANDWIDTH_UNITS: [(&str, f64); 6] = [
    ("kib/s", 1024.0 / 1e6),
    ("mib/s", 1024.0 * 1024.0 / 1e6),
    ("gib/s", 1024.0 * 1024.0 * 1024.0 / 1e6),
    ("kb/s", 1e-3),
    ("mb/s", 1.0),
    ("gb/s", 1e3),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Bound {
    metric: Metric,
    /// In the metric's unit.
    limit: f64,
    may_equal: bool,
    /// As it was given.
    text: String,
}

impl FromStr for Bound {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = || {
            let given = Inequality::parse(text)?;
            let is_floor = given.side == Ordering::Greater;
            let (metric, limit) = match given.figure.as_str() {
                "max" => (MAX, capacity::micros(given.longest()?)),
                "iops" if is_floor => {
                    let Rate(rate) = given.limit.trim_end_matches("iops").parse().ok()?;
                    (Metric::Iops, f64::from(rate) / 1e3)
                }
                "bandwidth" | "bw" if is_floor && text.contains("B/") => {
                    (BANDWIDTH, megabytes_a_second(&given.limit)?)
                }
                _ => capacity::bound(given.objective()?),
            };
            (limit > 0.0 && limit.is_finite()).then(|| Self {
                metric,
                limit,
                may_equal: given.may_equal,
                text: text.split_whitespace().join(" "),
            })
        };
        read().ok_or_else(|| {
            "write one bound, in quotes: mean, p50, p99, p99.9, p99.99 or max under a time with its \
             unit, as in \"p99 < 500us\", or as in \"iops > 100k\" or \"bandwidth > 1.5GB/s\""
                .into()
        })
    }
}

fn megabytes_a_second(text: &str) -> Option<f64> {
    BANDWIDTH_UNITS.iter().find_map(|(unit, size)| {
        let number: f64 = text.strip_suffix(unit)?.trim().parse().ok()?;
        Some(number * size)
    })
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Why a point does not meet a bound.
enum Shortfall {
    Missed(String),
    /// With what would settle it.
    Untold(String, String),
}

impl Bound {
    fn admits(&self, value: f64) -> bool {
        match self.metric.more_is_better() {
            _ if value == self.limit => self.may_equal,
            true => value > self.limit,
            false => value < self.limit,
        }
    }

    /// A figure that misses the bound is a miss, whatever else its point lacks.
    fn shortfall(&self, sweep: &Dataset, measured: &Measured) -> Option<Shortfall> {
        let (metric, ios) = (self.metric, measured.total.ios);
        let untold = |why: String, remedy: &str| Some(Shortfall::Untold(why, remedy.into()));
        let is_latency = !metric.more_is_better();
        let value = measured.total.value(metric);
        // Even one I/O shows that the maximum is too high, or that the rate is too low.
        let is_telling = ios >= LEAST_IOS || metric == MAX || !is_latency;
        if let Some(value) = value.filter(|&it| is_telling && !self.admits(it)) {
            let (name, value) = (metric.name(), metric.show(value));
            return Some(Shortfall::Missed(format!(
                "{name} is {value}{}",
                measured.signs()
            )));
        }
        if sweep.lacking_runs(measured) > 0 {
            let (runs, planned) = (measured.total.runs, sweep.manifest.plan.repeats);
            let why = format!(
                "{runs} of {} succeeded, and {} failed",
                counted(planned, "run"),
                measured.failed
            );
            let remedy = format!(
                "make the runs that {} lacks, by giving its sweep's command again",
                sweep.label
            );
            return untold(why, &remedy);
        }
        let needed = match metric {
            Metric::Tail(_, one_in) => LEAST_IOS.max(one_in.into()),
            _ => LEAST_IOS,
        };
        let Some(value) = value.filter(|_| ios >= needed) else {
            let why = match ios < needed {
                true => format!("{}, and the figure needs {needed}", counted(ios, "I/O")),
                false => "fio's results lack that figure".into(),
            };
            return untold(why, "measure with a longer `runtime` or more `repeats`");
        };
        if is_latency && measured.is_overloaded {
            let why = "it did not keep up with its rate, so its latencies lack the longest waits";
            return untold(why.into(), "measure at rates that are reached");
        }
        let excess = measured.excess_percent.filter(|_| !is_latency)?;
        if self.admits(value / (1.0 + excess as f64 / 100.0)) {
            return None;
        }
        let why = format!("{} may be up to {excess}% too high", metric.show(value));
        untold(why, "measure with a longer `runtime`")
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Met,
    CannotTell,
    Missed,
}

#[derive(Serialize)]
struct Finding {
    sweep: String,
    point: String,
    bound: String,
    figure: &'static str,
    value: Option<f64>,
    outcome: Outcome,
    message: String,
}

#[derive(Serialize)]
pub struct Bounds {
    bounds: Vec<String>,
    passed: bool,
    verdict: Outcome,
    /// How many points were held against the bounds, and how many could not run.
    judged: usize,
    not_possible: usize,
    /// How many were held against a bound on latency with writes that wait for no flush.
    #[serde(skip)]
    unflushed: usize,
    findings: Vec<Finding>,
    /// What would settle the findings that cannot tell.
    remedies: Vec<String>,
}

impl Bounds {
    pub fn judge(sweeps: &[Dataset], bounds: &[Bound]) -> Self {
        let mut all = Self {
            bounds: bounds.iter().map(Bound::to_string).collect(),
            passed: false,
            verdict: Outcome::Met,
            judged: 0,
            not_possible: 0,
            unflushed: 0,
            findings: Vec::new(),
            remedies: Vec::new(),
        };
        sweeps.iter().for_each(|it| all.check_sweep(it, bounds));
        all.findings.sort_by_key(|it| it.outcome);
        all.remedies = all.remedies.into_iter().unique().collect();
        all.passed = all.verdict == Outcome::Met;
        all
    }

    /// Baselines and the closed loops behind `offered` are not what a plan asks about.
    fn check_sweep(&mut self, sweep: &Dataset, bounds: &[Bound]) {
        let studies = sweep.manifest.plan.studies.iter();
        let points = studies.flat_map(|it| &it.points).unique();
        let (left_out, possible): (Vec<&Point>, Vec<&Point>) =
            points.partition(|&it| sweep.points[it].impossible);
        self.not_possible += left_out.len();
        self.judged += possible.len();
        if bounds.iter().any(|it| !it.metric.more_is_better()) {
            let is_unflushed = |it: &Point| it.persist != Persist::Write && it.read_percent < 100;
            self.unflushed += possible.iter().filter(|it| is_unflushed(it)).count();
        }
        if possible.is_empty() {
            self.verdict = self.verdict.max(Outcome::CannotTell);
            let remedy = format!("measure {} on hosts where its points can run", sweep.label);
            self.remedies.push(remedy);
        }
        for (point, bound) in possible.into_iter().cartesian_product(bounds) {
            self.check_point(sweep, point, bound);
        }
    }

    fn check_point(&mut self, sweep: &Dataset, point: &Point, bound: &Bound) {
        let measured = &sweep.points[point];
        let (outcome, why) = match bound.shortfall(sweep, measured) {
            None => return,
            Some(Shortfall::Missed(why)) => (Outcome::Missed, why),
            Some(Shortfall::Untold(why, remedy)) => {
                self.remedies.push(remedy);
                (Outcome::CannotTell, why)
            }
        };
        self.verdict = self.verdict.max(outcome);
        self.findings.push(Finding {
            sweep: sweep.label.clone(),
            point: point.id(0),
            bound: bound.to_string(),
            figure: bound.metric.column(),
            value: measured.total.value(bound.metric),
            outcome,
            message: format!("{}, {point}: {why}", sweep.label),
        });
    }

    pub fn verdict(&self) -> Verdict {
        match self.verdict {
            Outcome::Met => Verdict::NoWorse,
            Outcome::CannotTell => Verdict::CannotTell,
            Outcome::Missed => Verdict::Worse,
        }
    }

    /// What decides comes last, where a reader looks first.
    pub fn lines(&self) -> Vec<String> {
        let line = |it: &Finding| match it.outcome {
            Outcome::Missed => format!("Missed {}: {}", it.bound, it.message),
            _ => format!("Too little data for {}: {}", it.bound, it.message),
        };
        (self.findings.iter().map(line).chain([self.summary()])).collect()
    }

    pub fn summary(&self) -> String {
        let points = |outcome| {
            let such = self.findings.iter().filter(|it| it.outcome == outcome);
            such.map(|it| (&it.sweep, &it.point)).unique().count()
        };
        let mut text = format!(
            "{}: of {} held against {}, {} missed, and {} had too little data.",
            self.verdict().word(),
            counted(self.judged, "point"),
            self.bounds.join(" and "),
            points(Outcome::Missed),
            points(Outcome::CannotTell),
        );
        if self.unflushed > 0 {
            let points = counted(self.unflushed, "point");
            text += &format!(" At {points}, a write's latency holds no flush.");
        }
        if self.not_possible > 0 {
            text += &format!(" {} more could not run on those hosts.", self.not_possible);
        }
        if !self.remedies.is_empty() {
            text += &format!(" To settle what is open, {}.", self.remedies.join("; and "));
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::metric::{MEAN, P99, P99_9};

    #[test]
    fn a_bound_is_read_as_people_type_it() {
        for (text, metric, limit, may_equal) in [
            ("p99 < 500us", P99, 500.0, false),
            ("p99.9<=1.5ms", P99_9, 1500.0, true),
            (" P99 ≤ 20 µs", P99, 20.0, true),
            ("mean under 7\u{3bc}s", MEAN, 7.0, false),
            ("max < 10ms", MAX, 10_000.0, false),
            ("iops > 100k", Metric::Iops, 100.0, false),
            ("IOPS>=1.5 MIOPS", Metric::Iops, 1500.0, true),
            ("bandwidth above 1.5 GB/s", BANDWIDTH, 1500.0, false),
            ("bw > 1MiB/s", BANDWIDTH, 1.048576, false),
        ] {
            let bound: Bound = text.parse().unwrap();
            assert_eq!((bound.metric, bound.limit), (metric, limit), "{text}");
            assert_eq!(bound.admits(limit), may_equal, "{text}");
            assert_eq!(bound.admits(2.0 * limit), metric.more_is_better(), "{text}");
        }
    }

    #[test]
    fn a_bound_that_could_be_misread_is_refused() {
        for text in [
            "p99",
            "p99 < 500",
            "p99 > 1ms",
            "p99 < 1,5ms",
            "p95 < 1ms",
            "max < 0ms",
            "iops < 100k",
            "iops = 100k",
            "iops > 100,000",
            "iops > 0",
            "bandwidth > 100",
            "bandwidth > 10Gb/s",
            "bandwidth > infMB/s",
            "p99 < 1ms, max < 2ms",
        ] {
            assert!(text.parse::<Bound>().is_err(), "{text}");
        }
    }
}
