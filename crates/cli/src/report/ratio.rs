//! The statistic of comparisons, which tells a difference between two sweeps from their noise.

use std::fmt;

use distrs::StudentsT;

use super::{
    figures::{Estimate, Noise},
    metric::Metric,
};
use crate::units::rounded;

/// The widest of the bins in fio's histograms, as a share of its value.
pub const BIN_WIDTH: f64 = 1.0 / 64.0;

/// Two figures are called alike only if neither can be more than this many times the other.
const ALIKE: f64 = 1.1;

/// The logarithm of new over old, as the runs estimate it.
#[derive(Clone, Copy)]
pub struct Change {
    log: f64,
    /// Its standard error.
    pub error: f64,
    freedom: f64,
    /// Of the side that has fewer.
    runs: usize,
}

impl Change {
    /// Welch's, which needs two runs on each side.
    pub fn between(old: &Estimate, new: &Estimate) -> Option<Self> {
        let (before, after) = (old.noise?, new.noise?);
        let error = (before.squared_error + after.squared_error).sqrt();
        let share = |it: Noise, runs: usize| it.squared_error.powi(2) / (runs - 1) as f64;
        let freedom = error.powi(4) / (share(before, old.runs) + share(after, new.runs));
        Some(Self {
            log: after.mean - before.mean,
            error,
            freedom: freedom.max(1.0),
            runs: old.runs.min(new.runs),
        })
    }

    /// With this error, taken to come from both sides alike, as it does in sweeps that do not differ.
    pub fn with_even_noise(self, error: f64) -> Self {
        Self {
            error,
            freedom: 2.0 * (self.runs - 1) as f64,
            ..self
        }
    }

    /// Chance moves the estimate further than this in one direction with a probability of `risk`.
    pub fn margin(self, risk: f64) -> f64 {
        StudentsT::ppf(1.0 - risk, self.freedom) * self.error
    }

    /// The least and the greatest ratio within a margin.
    fn interval(self, margin: f64) -> [f64; 2] {
        // The bound keeps the interval finite.
        [-margin, margin].map(|it| (self.log + it).clamp(-99.0, 99.0).exp())
    }
}

pub struct Ratio {
    pub value: f64,
    /// Where the true ratio lies, with a confidence of 95%.
    pub interval: Option<[f64; 2]>,
    pub difference: Difference,
    change: Option<Change>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Difference {
    Better,
    Worse,
    WithinNoise,
    /// The runs are too few or too scattered to tell.
    Inconclusive,
    /// One side has a single run.
    NoiseUnknown,
}

impl Difference {
    pub fn words(self) -> &'static str {
        match self {
            Self::Better => "better",
            Self::Worse => "worse",
            Self::WithinNoise => "within noise",
            Self::Inconclusive => "inconclusive",
            Self::NoiseUnknown => "noise unknown",
        }
    }
}

impl Ratio {
    /// None if the baseline is zero.
    pub fn of(other: &Estimate, baseline: &Estimate, metric: Metric) -> Option<Self> {
        Self::from_change(other, baseline, metric, Change::between(baseline, other))
    }

    pub fn from_change(
        other: &Estimate,
        baseline: &Estimate,
        metric: Metric,
        change: Option<Change>,
    ) -> Option<Self> {
        let value = Some(other.spread.value / baseline.spread.value).filter(|it| it.is_finite())?;
        // Percentiles that agree to the bin in every run may still lie a bin apart.
        let blur = if matches!(metric, Metric::Tail(..)) {
            1.0 + BIN_WIDTH
        } else {
            1.0
        };
        let interval = change
            .map(|it| it.interval(it.margin(0.025)))
            .map(|[low, high]| [low.min(value / blur), high.max(value * blur)]);
        let difference = match interval {
            None => Difference::NoiseUnknown,
            Some([low, high]) if low > 1.0 || high < 1.0 => {
                match (value > 1.0) == metric.more_is_better() {
                    true => Difference::Better,
                    false => Difference::Worse,
                }
            }
            Some([low, high]) if low >= 1.0 / ALIKE && high <= ALIKE => Difference::WithinNoise,
            Some(_) => Difference::Inconclusive,
        };
        Some(Self {
            value,
            interval,
            difference,
            change,
        })
    }

    /// The mildest ratio within a margin, if this one is called worse and that is a loss too.
    pub fn loss_beyond(&self, margin: f64, metric: Metric) -> Option<f64> {
        let [low, high] = self.change?.interval(margin);
        let mildest = match metric.more_is_better() {
            true => high.max(self.value),
            false => low.min(self.value),
        };
        let is_loss = self.difference == Difference::Worse && metric.loss_percent(mildest) > 0.0;
        is_loss.then_some(mildest)
    }
}

/// A ratio as people say it, such as "4.2% higher", "91% lower" or "12.0 times as high".
pub fn in_words(ratio: f64) -> String {
    let percent = 100.0 * (ratio - 1.0).abs();
    let direction = if ratio > 1.0 { "higher" } else { "lower" };
    match percent {
        _ if ratio >= 2.0 => format!("{} times as high", rounded(ratio)),
        _ if ratio < 0.01 => "over 99% lower".into(),
        ..0.05 => "the same".into(),
        ..9.95 => format!("{percent:.1}% {direction}"),
        _ => format!("{percent:.0}% {direction}"),
    }
}

impl fmt::Display for Ratio {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let range = match self
            .interval
            .filter(|_| self.difference == Difference::Inconclusive)
        {
            Some([low, high]) if low < 1e-2 || high >= 1e2 => ": the runs differ too much".into(),
            Some([low, high]) => format!(": from {} to {}", in_words(low), in_words(high)),
            None => String::new(),
        };
        write!(
            f,
            "{} ({}{range})",
            in_words(self.value),
            self.difference.words()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::{Difference::*, *};
    use crate::report::metric::{BANDWIDTH, MEAN, P99};

    fn ratio(other: &[f64], baseline: &[f64], metric: Metric) -> Option<Ratio> {
        let [other, baseline] = [other, baseline].map(|runs| Estimate::of(runs).unwrap());
        Ratio::of(&other, &baseline, metric)
    }

    #[test]
    fn a_difference_counts_only_beyond_the_spread_of_the_runs() {
        // With this spread and three runs each, t is 2.776 at a difference of 2.27.
        let baseline = [99.0, 100.0, 101.0];
        for (other, metric, expected) in [
            (&[101.2, 102.2, 103.2][..], BANDWIDTH, WithinNoise),
            (&[101.3, 102.3, 103.3], BANDWIDTH, Better),
            (&[101.3, 102.3, 103.3], MEAN, Worse),
            (&[49.0, 50.0, 51.0], MEAN, Better),
            (&[110.0, 200.0, 290.0], BANDWIDTH, Inconclusive),
            (&[200.0], BANDWIDTH, NoiseUnknown),
        ] {
            let difference = ratio(other, &baseline, metric).unwrap().difference;
            assert_eq!(difference, expected, "{other:?}");
        }
    }

    #[test]
    fn twelve_times_slower_is_never_within_noise() {
        let of = |other: &[f64]| ratio(other, &[0.9, 1.1], MEAN).unwrap().to_string();
        assert_eq!(of(&[9.0, 15.0]), "12.0 times as high (worse)");
        // t is 12.1 at 1.02 degrees of freedom, and the standard error of the logarithms 0.98.
        assert!(of(&[3.0, 21.0]).starts_with("12.0 times as high (inconclusive: "));
        let wide = ratio(&[0.8, 1.0, 1.2], &[0.8, 1.0, 1.2], MEAN).unwrap();
        assert_eq!(
            wide.to_string(),
            "the same (inconclusive: from 37% lower to 58% higher)"
        );
    }

    #[test]
    fn a_ratio_is_put_as_people_say_it() {
        assert_eq!(
            [0.0004, 0.0873, 0.958, 1.0004, 1.0996, 1.5, 2.0]
                .map(in_words)
                .join(", "),
            "over 99% lower, 91% lower, 4.2% lower, the same, 10% higher, 50% higher, 2.00 times as high"
        );
    }

    #[test]
    fn runs_that_agree_to_the_bin_do_not_make_one_bin_a_difference() {
        assert_eq!(
            ratio(&[101.0; 3], &[100.0; 3], P99).unwrap().difference,
            WithinNoise
        );
        assert_eq!(
            ratio(&[104.0; 3], &[100.0; 3], P99).unwrap().difference,
            Worse
        );
        assert_eq!(
            ratio(&[100.0; 3], &[100.0; 3], MEAN).unwrap().difference,
            WithinNoise
        );
    }

    #[test]
    fn there_is_no_ratio_to_zero() {
        assert!(ratio(&[1.0], &[0.0], Metric::ServerCpu).is_none());
    }
}
