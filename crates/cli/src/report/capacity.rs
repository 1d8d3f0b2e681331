//! The highest load that meets a study's objective.

use super::{
    comparison::Comparison,
    dataset::Dataset,
    metric::{Io, MEAN, Metric},
    series,
};
use crate::plan::{Objective, Point, Study};

/// What one series of one sweep can take.
pub struct Capacity {
    pub series: String,
    /// The point of the highest rate that meets the objective, and that rate in kIOPS.
    pub best: Option<(Point, f64)>,
    /// That point is the last step that ran, so the series may take more.
    is_last: bool,
    /// The lowest latency of any step that counts.
    lowest: Option<f64>,
}

/// The figure that an objective bounds, and the bound in that figure's unit.
pub fn bound(objective: Objective) -> (Metric, f64) {
    let metric = objective
        .one_in
        .map_or(MEAN, |it| Metric::Tail(Io::All, it));
    (metric, objective.limit.as_secs_f64() * 1e6)
}

/// Leaves out the series that have no runs, and the steps that are in doubt or missed their rate.
pub fn capacities(sweep: &Dataset, study: &Study, objective: Objective) -> Vec<Capacity> {
    let (metric, limit) = bound(objective);
    let has_runs = |point: &Point| sweep.points.get(point).is_some_and(|it| it.total.runs > 0);
    let step = |point: Point| {
        Some((
            point,
            sweep.trusted_value(&point, Metric::Iops)?,
            sweep.trusted_value(&point, metric)?,
        ))
    };
    let capacity = |series: series::Series| {
        let points = series.members.iter().map(|it| it.point);
        let steps = Vec::from_iter(points.clone().filter_map(step));
        let good = steps.iter().filter(|(.., latency)| *latency < limit);
        let best = good
            .max_by(|a, b| a.1.total_cmp(&b.1))
            .map(|&(point, rate, _)| (point, rate));
        (series.is_drawn && points.clone().any(|it| has_runs(&it))).then(|| Capacity {
            is_last: best.map(|(point, _)| point) == points.clone().rfind(has_runs),
            lowest: steps.iter().map(|&(.., latency)| latency).reduce(f64::min),
            series: series.name.clone(),
            best,
        })
    };
    series::split(study)
        .1
        .into_iter()
        .filter_map(capacity)
        .collect()
}

/// One for each sweep.
pub fn sentences(comparison: &Comparison, study: &Study) -> Vec<String> {
    let Some(objective) = study.objective else {
        return Vec::new();
    };
    let (metric, limit) = bound(objective);
    let clause = |sweep: &Dataset, it: &Capacity| match (it.best, it.lowest) {
        (Some((point, rate)), _) => {
            let more = if it.is_last {
                ", the highest step tried"
            } else {
                ""
            };
            let waited = sweep.points[&point].how_clients_waited();
            format!(
                "{} with {}{waited}{more}",
                Metric::Iops.show(rate),
                it.series
            )
        }
        (None, Some(lowest)) => format!(
            "none with {}, whose best was {}",
            it.series,
            metric.show(lowest)
        ),
        (None, None) => format!("unknown with {}, which has no sound step", it.series),
    };
    let workload = series::split(study).0 + &comparison.on_hosts;
    let caution = match study.points.iter().any(|it| it.rate > 0) {
        true => " A rate is a closed loop, which hides stalls: arrival_rate may give less.",
        false => "",
    };
    let sentence = |sweep: &Dataset| {
        let capacities = capacities(sweep, study, objective);
        let clauses = Vec::from_iter(capacities.iter().map(|it| clause(sweep, it)));
        let (name, limit) = (metric.name().to_lowercase(), metric.show(limit));
        let whose = if comparison.several() {
            format!(" in {}", sweep.label)
        } else {
            String::new()
        };
        (!clauses.is_empty()).then(|| {
            format!(
                "The highest load that keeps {name} under {limit}{whose} is {} ({workload}).{caution}",
                clauses.join("; ")
            )
        })
    };
    comparison.sweeps.iter().filter_map(sentence).collect()
}
