//! How a later sweep differs from the first, in sentences.

use itertools::Itertools;

use super::{
    comparison::Comparison,
    losses::Compared,
    metric::{BANDWIDTH, MEAN, P99},
    ratio::{Difference, in_words},
};
use crate::{plan::Point, units::counted};

/// All points together, and the greatest loss beyond chance: the one that a gate goes by.
pub fn overall(comparison: &Comparison, sweep: usize) -> Option<String> {
    let figures = &comparison.compared[sweep];
    let (first, other) = (&comparison.sweeps[0], &comparison.sweeps[sweep]);
    let name = |it: &Compared| it.metric.name().to_lowercase();
    let together = figures.iter().filter(|it| it.point.is_none());
    let mut together = together.map(|it| format!("{} is {}", name(it), it.ratio));
    let mut text = match together.join(" and ") {
        none if none.is_empty() => none,
        ratios => format!("Over all points together, {ratios}. "),
    };
    let (old, new) = (&first.label, &other.label);
    text += &match greatest_proven(figures.iter()) {
        Some((it, least)) => format!(
            "The greatest loss that chance cannot explain is in {}, which in {new} is at least {} ({}).",
            name(it),
            in_words(least),
            it.place()
        ),
        None => format!(
            "Allowing for chance, the runs do not prove that {new} is worse than {old} anywhere."
        ),
    };
    let mut points = figures.iter().filter_map(|it| it.point);
    if points.any(|it| first.points[&it].is_doubtful || other.points[&it].is_doubtful) {
        text += " That includes the points in doubt (‡), since a loss is often the cause of doubt.";
    }
    (!figures.is_empty()).then_some(text)
}

/// With its mildest ratio.
fn greatest_proven<'a>(figures: impl Iterator<Item = &'a Compared>) -> Option<(&'a Compared, f64)> {
    let size = |(it, least): &(&Compared, f64)| it.metric.loss_percent(*least);
    let losses = figures.filter_map(|it| Some((it, it.proven?)));
    losses.max_by(|a, b| size(a).total_cmp(&size(b)))
}

/// The point of the greatest loss beyond chance that any single point has.
pub fn greatest_loss(comparison: &Comparison, sweep: usize) -> Option<Point> {
    let figures = comparison.compared[sweep].iter();
    greatest_proven(figures.filter(|it| it.point.is_some()))?
        .0
        .point
}

pub fn counts(comparison: &Comparison, sweep: usize) -> Option<String> {
    let figures = comparison
        .planned
        .keys()
        .cartesian_product([MEAN, P99, BANDWIDTH]);
    let ratios =
        figures.filter_map(|(point, it)| Some((point, it, comparison.ratio(sweep, point, it)?)));
    let (first, other) = (&comparison.sweeps[0], &comparison.sweeps[sweep]);
    let is_sound = |point, it| {
        first
            .trusted_value(point, it)
            .and(other.trusted_value(point, it))
            .is_some()
    };
    let (ratios, in_doubt): (Vec<_>, Vec<_>) =
        ratios.partition(|&(point, it, _)| is_sound(point, it));
    let counts = ratios.iter().counts_by(|(.., ratio)| ratio.difference);
    let count = |difference| counts.get(&difference).copied().unwrap_or(0);
    let mut text = format!(
        "Of {} in mean latency, p99 and bandwidth, {} has {} worse than {}, {} better, {} within \
         noise and {} too scattered to tell.",
        counted(ratios.len(), "figure"),
        other.label,
        count(Difference::Worse),
        first.label,
        count(Difference::Better),
        count(Difference::WithinNoise),
        count(Difference::Inconclusive) + count(Difference::NoiseUnknown),
    );
    if count(Difference::Worse) + count(Difference::Better) > 0 {
        text += " Chance alone makes about one figure in twenty worse or better.";
    }
    if !in_doubt.is_empty() {
        let figures = counted(in_doubt.len(), "figure");
        text +=
            &format!(" That leaves out {figures} of points that are in doubt (‡) in either sweep.");
    }
    for (difference, name) in [(Difference::Worse, "loss"), (Difference::Better, "gain")] {
        let such = ratios
            .iter()
            .filter(|(.., ratio)| ratio.difference == difference);
        let greatest = such.max_by(|a, b| a.2.value.ln().abs().total_cmp(&b.2.value.ln().abs()));
        text.extend(greatest.map(|(point, metric, ratio)| {
            format!(
                " The greatest {name} is in {}, which is {} ({point}).",
                metric.name().to_lowercase(),
                in_words(ratio.value)
            )
        }));
    }
    (ratios.len() + in_doubt.len() > 0).then_some(text)
}
