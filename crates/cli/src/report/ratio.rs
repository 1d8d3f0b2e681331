//! Tells a difference between two sweeps from their noise.

use distrs::StudentsT;

use super::figures::{Estimate, Metric};

/// The degrees of freedom are rounded down to one of these, which errs towards "within noise".
const FREEDOMS: [u8; 14] = [1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 30, 60];

/// The widest of the bins in fio's histograms, as a share of its value.
const BIN_WIDTH: f64 = 1.0 / 64.0;

pub struct Ratio {
    pub value: f64,
    pub difference: Difference,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Difference {
    Better,
    Worse,
    WithinNoise,
    /// One side has a single run.
    NoiseUnknown,
}

impl Difference {
    pub fn words(self) -> &'static str {
        match self {
            Self::Better => "better",
            Self::Worse => "worse",
            Self::WithinNoise => "within noise",
            Self::NoiseUnknown => "noise unknown",
        }
    }
}

impl Ratio {
    /// None if the baseline is zero.
    pub fn of(other: &Estimate, baseline: &Estimate, metric: Metric) -> Option<Self> {
        let value = Some(other.spread.value / baseline.spread.value).filter(|it| it.is_finite())?;
        let neighbouring_bins =
            matches!(metric, Metric::Tail(_)) && (value - 1.0).abs() <= BIN_WIDTH;
        let difference = match differ(other, baseline) {
            None => Difference::NoiseUnknown,
            Some(differ) if !differ || neighbouring_bins => Difference::WithinNoise,
            Some(_) if (value > 1.0) == metric.more_is_better() => Difference::Better,
            Some(_) => Difference::Worse,
        };
        Some(Self { value, difference })
    }
}

/// Welch's t-test, which needs two runs on each side.
fn differ(a: &Estimate, b: &Estimate) -> Option<bool> {
    let (error_a, error_b) = (a.squared_error?, b.squared_error?);
    let share = |error: f64, runs: usize| error.powi(2) / (runs - 1) as f64;
    let freedom = (error_a + error_b).powi(2) / (share(error_a, a.runs) + share(error_b, b.runs));
    let step = FREEDOMS
        .into_iter()
        .rfind(|&it| f64::from(it) <= freedom + 1e-9);
    let t = StudentsT::ppf(0.975, step.unwrap_or(1));
    Some((a.mean - b.mean).abs() > t * (error_a + error_b).sqrt())
}

#[cfg(test)]
mod tests {
    use super::{Difference::*, *};
    use crate::report::figures::{BANDWIDTH, MEAN, P99};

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
            (&[110.0, 200.0, 290.0], BANDWIDTH, WithinNoise),
            (&[200.0], BANDWIDTH, NoiseUnknown),
        ] {
            assert_eq!(
                ratio(other, &baseline, metric).unwrap().difference,
                expected,
                "{other:?}"
            );
        }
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
