//! How a later sweep differs from the first, in sentences.

use itertools::Itertools;

use super::{
    comparison::Comparison,
    losses::Compared,
    metric::{BANDWIDTH, MEAN, P99},
    ratio::Difference,
};
use crate::units::{counted, rounded};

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
    let losses = (figures.iter()).filter_map(|it| Some((it, it.metric.loss_percent(it.proven?))));
    let whose = format!("{} against {}", other.label, first.label);
    text += &match losses.max_by(|a, b| a.1.total_cmp(&b.1)) {
        Some((it, percent)) => format!(
            "The greatest loss of {whose} that is beyond chance is at least {}%, in {} ({}).",
            rounded(percent),
            name(it),
            it.place()
        ),
        None => format!("The runs are no proof of any loss of {whose}, among so many figures."),
    };
    let mut points = figures.iter().filter_map(|it| it.point);
    if points.any(|it| first.points[&it].is_doubtful || other.points[&it].is_doubtful) {
        text += " That includes the points in doubt (‡), since a loss is often the cause of doubt.";
    }
    (!figures.is_empty()).then_some(text)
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
        "Of {} in mean latency, p99 and bandwidth, {} against {} has {} worse, {} better, {} within \
         noise and {} that the runs cannot tell.",
        counted(ratios.len(), "figure"),
        other.label,
        first.label,
        count(Difference::Worse),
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
                " The greatest {name} is in {}, {ratio} ({point}).",
                metric.name().to_lowercase()
            )
        }));
    }
    (ratios.len() + in_doubt.len() > 0).then_some(text)
}
