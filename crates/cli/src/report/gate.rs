//! `--fail-if-worse`: whether a sweep is worse than the first, beyond a limit and beyond noise.

use std::{collections::HashMap, str::FromStr};

use distrs::{Normal, StudentsT};
use itertools::Itertools;
use serde::Serialize;

use super::{
    comparison::Comparison,
    dataset::Dataset,
    figures::Estimate,
    metric::{BANDWIDTH, MEAN, Metric, P50, P99, P99_9},
    ratio::BIN_WIDTH,
};
use crate::{
    plan::Point,
    units::{counted, rounded},
};

pub const EXIT_CODE: u8 = 3;
/// Under `persist = "fsync"`, only the syncs' latency holds the flush.
const JUDGED: [Metric; 6] = [MEAN, P50, P99, P99_9, BANDWIDTH, Metric::Sync];
/// How often the gate may fail a sweep that is no worse, however many figures it has.
const FALSE_ALARMS: f64 = 0.05;

/// In percent.
#[derive(Clone, Copy, Serialize)]
pub struct Limit(f64);

impl FromStr for Limit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (number, has_sign) = match text.trim().strip_suffix('%') {
            Some(number) => (number, true),
            None => (text, false),
        };
        match number.trim().parse::<f64>() {
            Ok(share) if !has_sign && share.fract() > 0.0 && share < 2.0 => Err(format!(
                "{text:?} could be a percentage or a ratio: write it as in 20%"
            )),
            Ok(percent @ 0.0..=1e6) => Ok(Self(percent)),
            _ => Err(format!("{text:?} is not a percentage, such as 20%")),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Worse,
    /// The point failed or is unfinished, or only the first sweep has it.
    Missing,
    /// Beyond the limit, but not beyond noise.
    Inconclusive,
}

#[derive(Serialize)]
pub struct Finding {
    sweep: String,
    point: String,
    figure: Option<&'static str>,
    outcome: Outcome,
    message: String,
}

#[derive(Serialize)]
pub struct Gate {
    limit_percent: Limit,
    pub passed: bool,
    compared: usize,
    findings: Vec<Finding>,
}

struct Pair {
    metric: Metric,
    old: Estimate,
    new: Estimate,
}

impl Gate {
    pub fn judge(comparison: &Comparison, limit: Limit) -> Self {
        let (first, others) = comparison
            .sweeps
            .split_first()
            .expect("a report has a sweep");
        let (mut findings, mut compared) = (Vec::new(), 0);
        for (index, sweep) in (1..).zip(others) {
            let mut find = |point: &Point, metric: Option<Metric>, outcome, what| {
                findings.push(Finding {
                    sweep: sweep.label.clone(),
                    point: point.id(0),
                    figure: metric.map(Metric::column),
                    outcome,
                    message: format!("{}, {point}: {what}", sweep.label),
                })
            };
            let mut pairs = Vec::new();
            for point in first.points.keys().chain(sweep.points.keys()).unique() {
                let is_expected = first.points.get(point).is_some_and(|it| it.total.runs > 0);
                if let Some(what) = shortfall(sweep, point, is_expected) {
                    find(point, None, Outcome::Missing, what);
                }
                let pair = |metric| {
                    let [old, new] = comparison.old_and_new(index, point, metric)?;
                    Some((point, Pair { metric, old, new }))
                };
                pairs.extend(JUDGED.into_iter().filter_map(pair));
            }
            let (points, pairs): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
            let outcomes = outcomes(&pairs, limit, FALSE_ALARMS / others.len() as f64);
            for (point, pair, outcome) in itertools::izip!(points, &pairs, outcomes) {
                outcome.inspect(|&it| find(point, Some(pair.metric), it, pair.describe()));
            }
            compared += pairs.len();
        }
        findings.sort_by_key(|it| std::cmp::Reverse(it.outcome as u8));
        Self {
            limit_percent: limit,
            passed: compared > 0
                && findings
                    .iter()
                    .all(|it| it.outcome == Outcome::Inconclusive),
            compared,
            findings,
        }
    }

    /// What fails the gate comes last, where a reader looks first.
    pub fn lines(&self) -> Vec<String> {
        let line = |it: &Finding| format!("{:?}: {}", it.outcome, it.message);
        let count = |outcome| {
            self.findings
                .iter()
                .filter(|it| it.outcome == outcome)
                .count()
        };
        let summary = format!(
            "{}: of {}, {} worse by more than {}% beyond noise, {} inconclusive; {} missing or failed.",
            if self.passed { "Passed" } else { "Failed" },
            counted(self.compared, "figure"),
            count(Outcome::Worse),
            self.limit_percent.0,
            count(Outcome::Inconclusive),
            counted(count(Outcome::Missing), "point"),
        );
        let none = (self.compared == 0).then(|| "The sweeps have no figure in common.".into());
        self.findings
            .iter()
            .map(line)
            .chain(none)
            .chain([summary])
            .collect()
    }
}

/// What a later sweep lacks of a point. Runs that were never made could hide a loss, since one run
/// proves none.
fn shortfall(sweep: &Dataset, point: &Point, is_expected: bool) -> Option<String> {
    let Some(measured) = sweep.points.get(point) else {
        return is_expected.then(|| "not in its plan".into());
    };
    let (runs, planned) = (measured.total.runs, sweep.manifest.plan.repeats as usize);
    if measured.failed > 0 || is_expected && runs == 0 {
        return Some(measured.status().into());
    }
    (is_expected && runs < planned).then(|| format!("only {runs} of {planned} runs made"))
}

impl Pair {
    /// Of a logarithm of new over old: by how much it is worse than the limit allows.
    fn excess(&self, change: f64, Limit(percent): Limit) -> f64 {
        match self.metric.more_is_better() {
            true => (1.0 - percent / 100.0).max(0.0).ln() - change,
            false => change - (1.0 + percent / 100.0).ln(),
        }
    }

    fn describe(&self) -> String {
        let (old, new) = (self.old.spread.value, self.new.spread.value);
        let [before, after] = [old, new].map(|it| self.metric.show(it));
        let caution = match self.old.runs.min(self.new.runs) {
            1 => ", but a single run can never fail the gate: raise the plan's repeats",
            _ => "",
        };
        format!(
            "{} went from {before} to {after} (×{}){caution}",
            self.metric.name(),
            rounded(new / old)
        )
    }
}

/// Two t-tests share `risk`. One takes a figure's own noise, and divides its half among all figures.
/// With few runs that proves next to nothing, so the other takes the most noise that any figure of
/// the kind has, and need divide only among the kinds.
fn outcomes(pairs: &[Pair], limit: Limit, risk: f64) -> Vec<Option<Outcome>> {
    let errors = pairs
        .iter()
        .filter_map(|it| Some((it.metric, it.new.change_from(&it.old)?.1)));
    let mut errors: HashMap<_, _> = errors.into_group_map();
    errors
        .values_mut()
        .for_each(|it| it.sort_by(f64::total_cmp));
    // A lone point has no others of each kind to show a second mode, but its other figures may.
    let all = errors
        .values()
        .flatten()
        .copied()
        .sorted_by(f64::total_cmp)
        .collect_vec();
    let least = all
        .get(all.len() / 2)
        .map_or(0.0, |median| median.max(BIN_WIDTH / 2.0));
    let outcome = |pair: &Pair| {
        let shown = (pair.new.spread.value / pair.old.spread.value).ln();
        let is_certain = |(change, own): (f64, f64)| {
            let kind = &errors[&pair.metric];
            let [usual, most] = [kind.len() * 7 / 8, kind.len() - 1].map(|it| kind[it].max(least));
            let [each, of_a_kind] =
                [pairs.len(), errors.len()].map(|it| 1.0 - risk / 2.0 / it as f64);
            let t =
                |confidence| StudentsT::ppf(confidence, (pair.old.runs + pair.new.runs - 2) as f64);
            // A few runs can agree by luck, so the excess must stand out among its kind as well.
            let own_margin = (t(each) * own).max(Normal::ppf(each, 0.0, usual));
            pair.excess(change, limit) > own_margin.min(t(of_a_kind) * most)
        };
        let change = pair.new.change_from(&pair.old);
        (pair.excess(shown, limit) > 0.0).then(|| match change.is_some_and(is_certain) {
            true => Outcome::Worse,
            false => Outcome::Inconclusive,
        })
    };
    pairs.iter().map(outcome).collect()
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    /// The figures that every point has.
    const KINDS: usize = 5;

    /// Draws a run of a figure, given a number from 0 to 1 that is that figure's own.
    type Noise = fn(&mut Rng, f64) -> f64;

    fn lognormal(rng: &mut Rng, deviation: f64) -> f64 {
        Normal::ppf(rng.f64().max(1e-12), 0.0, deviation).exp()
    }

    /// In how many of 200 comparisons the gate fails, if the first figure is `factor` times slower.
    fn failures(points: usize, runs: usize, factor: f64, noise: Noise) -> usize {
        failures_in(200, points, runs, factor, noise)
    }

    fn failures_in(seeds: u64, points: usize, runs: usize, factor: f64, noise: Noise) -> usize {
        let fails = |seed: &u64| {
            let rng = &mut Rng::with_seed(*seed);
            let pair = |index: usize| {
                let own = rng.f64();
                let [old, new] = [1.0, if index == 0 { factor } else { 1.0 }].map(|factor| {
                    let runs = Vec::from_iter((0..runs).map(|_| factor * noise(rng, own)));
                    Estimate::of(&runs).unwrap()
                });
                Pair {
                    metric: JUDGED[index % KINDS],
                    old,
                    new,
                }
            };
            let pairs = Vec::from_iter((0..points * KINDS).map(pair));
            outcomes(&pairs, Limit(20.0), FALSE_ALARMS).contains(&Some(Outcome::Worse))
        };
        (0..seeds).filter(fails).count()
    }

    #[test]
    fn samples_of_one_distribution_fail_at_most_one_time_in_twenty() {
        let noises: [Noise; 4] = [
            |rng, _| lognormal(rng, 0.5),
            |rng, own| lognormal(rng, 0.01 + own.powi(4)),
            |rng, _| lognormal(rng, 0.05) * if rng.u8(..10) == 0 { 10.0 } else { 1.0 },
            |rng, _| lognormal(rng, 0.05) * if rng.bool() { 2.0 } else { 1.0 },
        ];
        for (kind, noise) in noises.into_iter().enumerate() {
            // A lone point comes nearest to the bound, so it takes more seeds to tell.
            for runs in [2, 3] {
                let failures = failures_in(4000, 1, runs, 1.0, noise);
                assert!(
                    failures <= 200,
                    "{failures} of 4000: noise {kind}, {runs} runs"
                );
            }
            for (points, runs) in [(1, 3), (2, 3), (4, 3), (40, 2), (40, 3), (10, 8)] {
                let failures = failures(points, runs, 1.0, noise);
                assert!(
                    failures <= 10,
                    "{failures} of 200: noise {kind}, {points} points, {runs} runs"
                );
            }
        }
    }

    #[test]
    fn one_figure_that_is_clearly_worse_fails_and_one_within_the_limit_does_not() {
        let quiet: Noise = |rng, _| lognormal(rng, 0.02);
        assert_eq!(failures(40, 3, 1.6, quiet), 200);
        assert_eq!(failures(1, 3, 1.6, quiet), 200);
        assert_eq!(failures(40, 3, 1.19, quiet), 0);
        assert_eq!(failures(40, 3, 0.1, quiet), 0);
        assert_eq!(failures(40, 2, 100.0, |rng, _| lognormal(rng, 0.1)), 200);
    }

    #[test]
    fn a_limit_is_a_percentage() {
        for text in ["20%", " 20 % ", "20", "20.0"] {
            assert_eq!(text.parse::<Limit>().unwrap().0, 20.0);
        }
        for text in ["0.2", "1.2", "-5%", "nan", "", "20x"] {
            assert!(text.parse::<Limit>().is_err(), "{text}");
        }
    }
}
