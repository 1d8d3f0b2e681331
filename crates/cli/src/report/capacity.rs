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
    /// The highest step up to which all meet the objective, and its rate in kIOPS.
    pub best: Option<(Point, f64)>,
    /// The lowest step that does not meet it. `None` if all that ran do.
    stop: Option<Stop>,
}

#[derive(Clone, Copy)]
enum Stop {
    /// With this latency.
    TooSlow(f64),
    Overloaded,
    /// It has no figure, or one that is in doubt.
    Unknown,
}

/// The figure that an objective bounds, and the bound in that figure's unit.
pub fn bound(objective: Objective) -> (Metric, f64) {
    let metric = objective
        .one_in
        .map_or(MEAN, |it| Metric::Tail(Io::All, it));
    (metric, objective.limit.as_secs_f64() * 1e6)
}

/// Leaves out the series that have no runs.
pub fn capacities(sweep: &Dataset, study: &Study, objective: Objective) -> Vec<Capacity> {
    let (metric, limit) = bound(objective);
    let has_runs = |point: &Point| sweep.points.get(point).is_some_and(|it| it.total.runs > 0);
    let was_tried = |point: &Point| sweep.points[point].total.runs + sweep.points[point].failed > 0;
    let rate_if_met = |point: &Point| {
        let value = |metric| sweep.trusted_value(point, metric).ok_or(Stop::Unknown);
        if sweep.points[point].is_overloaded {
            return Err(Stop::Overloaded);
        }
        match value(metric)? {
            latency if latency < limit => value(Metric::Iops),
            latency => Err(Stop::TooSlow(latency)),
        }
    };
    let capacity = |series: series::Series| {
        let steps = series.members.iter().map(|it| it.point);
        let mut steps = Vec::from_iter(steps.filter(|it| sweep.points.contains_key(it)));
        if !series.is_drawn || !steps.iter().any(has_runs) {
            return None;
        }
        steps.truncate(steps.iter().rposition(was_tried)? + 1);
        let met = (steps.iter()).map_while(|it| Some((*it, rate_if_met(it).ok()?)));
        Some(Capacity {
            series: series.name,
            best: met.max_by(|a, b| a.1.total_cmp(&b.1)),
            stop: steps.iter().find_map(|it| rate_if_met(it).err()),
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
    let clause = |sweep: &Dataset, it: &Capacity| {
        let series = &it.series;
        let Some((point, rate)) = it.best else {
            return match it.stop {
                Some(Stop::TooSlow(latency)) => {
                    let latency = metric.show(latency);
                    format!("none with {series}, whose lowest step gave {latency}")
                }
                Some(Stop::Overloaded) => {
                    format!("none with {series}, whose lowest step did not keep up")
                }
                _ => format!("unknown with {series}, whose lowest step has no sound figure"),
            };
        };
        let more = match it.stop {
            None => ", the highest step tried",
            Some(Stop::Unknown) => ", whose next step has no sound figure",
            Some(_) => "",
        };
        let waited = sweep.points[&point].how_clients_waited();
        format!("{} with {series}{waited}{more}", Metric::Iops.show(rate))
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
