//! `--fail-if-worse`: holds a comparison's figures against a limit.

use std::{process::ExitCode, str::FromStr};

use itertools::Itertools;
use serde::Serialize;

use super::{
    comparison::Comparison, dataset::Dataset, losses::Compared, metric::Metric, ratio::Difference,
};
use crate::{
    plan::Point,
    units::{counted, rounded},
};

/// Stands for a point's id, in a finding on all points together.
const ALL_POINTS: &str = "all";
/// With fewer, only a large loss stands out.
const TELLING_REPEATS: u32 = 5;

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

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    NoWorse,
    CannotTell,
    Worse,
}

impl Verdict {
    pub fn word(self) -> &'static str {
        match self {
            Self::NoWorse => "Passed",
            Self::CannotTell => "Cannot tell",
            Self::Worse => "Failed",
        }
    }

    pub fn exit_code(self) -> ExitCode {
        ExitCode::from(match self {
            Self::NoWorse => 0,
            Self::Worse => 3,
            Self::CannotTell => 4,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    /// A percentile is beyond the limit, but only through some of its runs.
    Outlier,
    /// Beyond the limit, but not beyond noise.
    Inconclusive,
    /// The first sweep lacks runs of the point.
    Incomplete,
    /// The point failed or is unfinished, or only the first sweep has it.
    Missing,
    Worse,
}

impl Outcome {
    fn verdict(self) -> Verdict {
        match self {
            Self::Outlier => Verdict::NoWorse,
            Self::Inconclusive | Self::Incomplete => Verdict::CannotTell,
            Self::Missing | Self::Worse => Verdict::Worse,
        }
    }

    /// `None` within the limit.
    fn of(figure: &Compared, Limit(percent): Limit) -> Option<Self> {
        let is_beyond = |ratio| figure.metric.loss_percent(ratio) > percent;
        let is_outlier = matches!(figure.metric, Metric::Tail(_, one_in) if one_in > 2)
            && figure.ratio.difference != Difference::Worse
            && !is_beyond(figure.new.spread.least / figure.old.spread.value);
        is_beyond(figure.ratio.value).then(|| match figure.proven {
            Some(least) if is_beyond(least) => Self::Worse,
            _ if is_outlier => Self::Outlier,
            _ => Self::Inconclusive,
        })
    }
}

#[derive(Serialize)]
struct Finding {
    sweep: String,
    point: String,
    figure: Option<&'static str>,
    outcome: Outcome,
    message: String,
}

#[derive(Serialize)]
pub struct Gate {
    limit_percent: Limit,
    passed: bool,
    compared: usize,
    findings: Vec<Finding>,
    verdict: Verdict,
    /// What would settle it, if the gate cannot tell.
    remedies: Vec<String>,
}

impl Gate {
    pub fn judge(comparison: &Comparison, limit: Limit) -> Self {
        let first = &comparison.sweeps[0];
        let mut gate = Self {
            limit_percent: limit,
            passed: false,
            compared: 0,
            findings: Vec::new(),
            verdict: Verdict::NoWorse,
            remedies: Vec::new(),
        };
        gate.check_baseline(first);
        for (sweep, figures) in comparison.sweeps.iter().zip(&comparison.compared).skip(1) {
            gate.check_points(first, sweep);
            gate.check_figures(first, sweep, figures);
        }
        gate.findings.sort_by_key(|it| it.outcome);
        gate.passed = gate.verdict == Verdict::NoWorse;
        gate.remedies = match gate.verdict {
            Verdict::CannotTell => gate.remedies.into_iter().unique().collect(),
            _ => Vec::new(),
        };
        gate
    }

    fn check_baseline(&mut self, first: &Dataset) {
        for (point, measured) in &first.points {
            if first.lacking_runs(measured) > 0 {
                self.find_lack(first, point, Outcome::Incomplete);
                self.remedies.push(format!(
                    "make the runs that {} lacks, by giving its sweep's command again",
                    first.label
                ));
            }
        }
    }

    /// Runs that were never made could hide a loss.
    fn check_points(&mut self, first: &Dataset, sweep: &Dataset) {
        for point in first.points.keys().chain(sweep.points.keys()).unique() {
            let is_expected = first.points.get(point).is_some_and(|it| it.total.runs > 0);
            let is_missing = sweep.points.get(point).map_or(is_expected, |it| {
                it.failed > 0 || is_expected && (it.impossible || sweep.lacking_runs(it) > 0)
            });
            if is_missing {
                self.find_lack(sweep, point, Outcome::Missing);
            }
        }
    }

    fn check_figures(&mut self, first: &Dataset, sweep: &Dataset, figures: &[Compared]) {
        self.compared += figures.iter().filter(|it| it.point.is_some()).count();
        if figures.is_empty() {
            self.verdict = self.verdict.max(Verdict::CannotTell);
            self.remedies.push(format!(
                "measure the same points in {} and {}, which have no figure in common",
                first.label, sweep.label
            ));
        }
        for figure in figures {
            let Some(outcome) = Outcome::of(figure, self.limit_percent) else {
                continue;
            };
            self.find(Finding {
                sweep: sweep.label.clone(),
                point: figure.point.map_or(ALL_POINTS.into(), |it| it.id(0)),
                figure: Some(figure.metric.column()),
                outcome,
                message: format!("{}, {}: {}", sweep.label, figure.place(), describe(figure)),
            });
            if outcome == Outcome::Inconclusive {
                let repeats = first.manifest.plan.repeats.min(sweep.manifest.plan.repeats);
                self.remedies.push(format!(
                    "measure both sweeps with `repeats = {}` or more, on quiet hosts",
                    repeats.saturating_mul(2).max(TELLING_REPEATS)
                ));
            }
        }
    }

    fn find_lack(&mut self, sweep: &Dataset, point: &Point, outcome: Outcome) {
        let what = match sweep.points.get(point) {
            None => "not in its plan".into(),
            Some(it) if it.failed > 0 || it.total.runs == 0 => it.status().into(),
            Some(it) => format!(
                "only {} of {} runs made",
                it.total.runs, sweep.manifest.plan.repeats
            ),
        };
        self.find(Finding {
            sweep: sweep.label.clone(),
            point: point.id(0),
            figure: None,
            outcome,
            message: format!("{}, {point}: {what}", sweep.label),
        });
    }

    fn find(&mut self, finding: Finding) {
        self.verdict = self.verdict.max(finding.outcome.verdict());
        self.findings.push(finding);
    }

    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// What decides comes last, where a reader looks first.
    pub fn lines(&self) -> Vec<String> {
        let line = |it: &Finding| format!("{:?}: {}", it.outcome, it.message);
        let findings = self.findings.iter().map(line);
        findings.chain([self.summary()]).collect()
    }

    pub fn summary(&self) -> String {
        let count = |outcome| {
            let such = self.findings.iter().filter(|it| it.outcome == outcome);
            such.filter(|it| it.point != ALL_POINTS).count()
        };
        let is_all_worse = |it: &Finding| it.point == ALL_POINTS && it.outcome == Outcome::Worse;
        let mut text = format!(
            "{}: of {}, {} worse by more than {}% beyond noise, {} inconclusive; {} missing or failed.",
            self.verdict.word(),
            counted(self.compared, "figure"),
            count(Outcome::Worse),
            self.limit_percent.0,
            count(Outcome::Inconclusive),
            counted(
                count(Outcome::Missing) + count(Outcome::Incomplete),
                "point"
            ),
        );
        if self.findings.iter().any(is_all_worse) {
            text += " All points together are worse by more than that, beyond noise.";
        }
        if !self.remedies.is_empty() {
            text += &format!(" To settle it, {}.", self.remedies.join("; and "));
        }
        text
    }
}

fn describe(figure: &Compared) -> String {
    let Compared { metric, ratio, .. } = figure;
    let [before, after] = [figure.old, figure.new].map(|it| metric.show(it.spread.value));
    let proven = match (figure.proven, ratio.difference) {
        (Some(least), _) => format!(
            ", a loss of at least {}%",
            rounded(metric.loss_percent(least))
        ),
        (None, Difference::Worse) => ", which chance could explain among so many figures".into(),
        (None, _) => String::new(),
    };
    format!(
        "{} went from {before} to {after}, {ratio}{proven}",
        metric.name()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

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
