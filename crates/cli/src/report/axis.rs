//! A chart's axis: its range, scale and labelled ticks.

use std::ops::Range;

use itertools::{Itertools, iproduct};
use plotters::coord::{
    ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter},
    types::RangedCoordf64,
};

const MOST_TICKS: usize = 8;

#[derive(Clone)]
pub struct Axis {
    pub title: String,
    range: Range<f64>,
    log: bool,
    ticks: Vec<(f64, String)>,
}

impl Axis {
    /// For measured values: from zero, or logarithmic if that is `wanted` and they span a factor of
    /// ten. The ticks count in `unit`.
    pub fn fitting(title: String, unit: f64, (least, most): (f64, f64), log_wanted: bool) -> Self {
        let log = log_wanted && least > 0.0 && most >= 10.0 * least;
        let (range, ticks) = if log {
            let range = least / 1.25..most * 1.25;
            let steps = &[1.0, 2.0, 5.0][..if most > 300.0 * least { 1 } else { 3 }];
            let decades = range.start.log10().floor() as i32..=range.end.log10().ceil() as i32;
            let ticks = iproduct!(decades, steps).map(|(power, step)| step * 10f64.powi(power));
            let ticks = ticks.filter(|tick| range.contains(tick)).collect();
            (range, ticks)
        } else {
            let most = if most > 0.0 { most } else { 1.0 };
            let ticks = RangedCoordf64::from(0.0..1.07 * most).key_points(MOST_TICKS);
            (-0.015 * most..1.07 * most, ticks)
        };
        let label = |tick: f64| {
            format!("{:.6}", tick / unit)
                .trim_end_matches('0')
                .trim_end_matches('.')
                .to_owned()
        };
        Self {
            title: titled(title, log),
            range,
            log,
            ticks: ticks.into_iter().map(|tick| (tick, label(tick))).collect(),
        }
    }

    /// For values that were set: a tick at each, as far as there is room. It reaches `others` too.
    pub fn through(title: &str, mut ticks: Vec<(f64, String)>, others: &[f64], log: bool) -> Self {
        ticks.sort_by(|a, b| a.0.total_cmp(&b.0));
        let values = ticks.iter().map(|(value, _)| value).chain(others).copied();
        let (least, most) = values.minmax().into_option().unwrap_or_default();
        let range = if log {
            let margin = (most / least).powf(0.07).max(1.1);
            least / margin..most * margin
        } else {
            let margin = ((most - least) * 0.07).max(0.1);
            least - margin..most + margin
        };
        let mut axis = Self {
            title: titled(title.into(), log && most > 2.0 * least),
            range,
            log,
            ticks: Vec::new(),
        };
        ticks.dedup_by(|next, kept| {
            axis.share(next.0) - axis.share(kept.0)
                < 0.021 * kept.1.len().max(next.1.len()).max(2) as f64
        });
        axis.ticks = ticks;
        axis
    }

    /// How far along the axis a value lies, from 0 to 1.
    fn share(&self, value: f64) -> f64 {
        let scaled = |value: f64| if self.log { value.ln() } else { value };
        (scaled(value) - scaled(self.range.start))
            / (scaled(self.range.end) - scaled(self.range.start))
    }
}

fn titled(title: String, log: bool) -> String {
    if log {
        format!("{title}, log scale")
    } else {
        title
    }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (start, end): (i32, i32)) -> i32 {
        start + (self.share(*value) * f64::from(end - start)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        let values = self.ticks.iter().map(|(value, _)| *value);
        values.take(hint.max_num_points()).collect()
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        let tick = self.ticks.iter().find(|(at, _)| at == value);
        tick.map(|(_, label)| label.clone()).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(axis: &Axis) -> Vec<&str> {
        axis.ticks.iter().map(|(_, label)| label.as_str()).collect()
    }

    #[test]
    fn a_wide_range_is_logarithmic_and_says_so() {
        let axis = Axis::fitting("µs".into(), 1.0, (0.5, 30.0), true);
        assert_eq!(
            (labels(&axis), &*axis.title),
            (vec!["0.5", "1", "2", "5", "10", "20"], "µs, log scale")
        );
        assert!(
            (axis.share(10.0) - axis.share(5.0) - (axis.share(2.0) - axis.share(1.0))).abs() < 1e-9
        );
    }

    #[test]
    fn a_narrow_range_starts_at_zero() {
        assert_eq!(
            labels(&Axis::fitting(String::new(), 1e3, (95e3, 100e3), true)),
            ["0", "20", "40", "60", "80", "100"]
        );
    }

    #[test]
    fn one_value_or_only_zeros_still_make_an_axis() {
        for axis in [
            Axis::fitting(String::new(), 1.0, (0.0, 0.0), true),
            Axis::through("", vec![(0.0, "0".into())], &[], false),
        ] {
            assert!((0.0..1.0).contains(&axis.share(0.0)));
        }
    }
}
