//! The highest load that meets a study's objective.

use std::time::Duration;

use itertools::Itertools;

use super::{
    comparison::Comparison,
    dataset::Dataset,
    metric::{Io, MEAN, Metric},
    series,
};
use crate::plan::{Against, Objective, Point, Study};

/// What one series of one sweep can take.
pub struct Capacity {
    pub series: String,
    /// The lightest steps, as far as all meet the objective, each with its rate in kIOPS.
    pub met: Vec<(Point, f64)>,
    /// The lightest step that does not meet it. `None` if all that ran do.
    pub stop: Option<(Point, Stop)>,
}

#[derive(Clone, Copy)]
pub enum Stop {
    /// With this latency.
    TooSlow(f64),
    Overloaded,
    /// It has no figure, or one that is in doubt.
    Unknown,
}

impl Capacity {
    /// The step that meets the objective at the highest rate.
    pub fn best(&self) -> Option<(Point, f64)> {
        self.met.iter().copied().max_by(|a, b| a.1.total_cmp(&b.1))
    }
}

/// The figure that an objective bounds, and the bound in that figure's unit.
pub fn bound(objective: Objective) -> (Metric, f64) {
    let metric = objective
        .one_in
        .map_or(MEAN, |it| Metric::Tail(Io::All, it));
    (metric, micros(objective.limit))
}

pub fn micros(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

/// Leaves out the series that have no runs. Without an objective, any sound step will do.
pub fn capacities(sweep: &Dataset, study: &Study) -> Vec<Capacity> {
    let (metric, limit) = study.objective.map_or((MEAN, f64::INFINITY), bound);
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
        if study.is_of_sharing() {
            steps.retain(|it| it.server_threads > 0 && !sweep.points[it].impossible);
        }
        if study.against == Against::ServerThreads {
            steps.reverse();
        }
        steps.truncate(steps.iter().rposition(was_tried)? + 1);
        let met = (steps.iter()).map_while(|it| Some((*it, rate_if_met(it).ok()?)));
        Some(Capacity {
            series: series.name,
            met: met.collect(),
            stop: steps
                .iter()
                .find_map(|it| Some((*it, rate_if_met(it).err()?))),
        })
    };
    series::split(study)
        .1
        .into_iter()
        .filter_map(capacity)
        .collect()
}

/// Names a sweep in a sentence, if there are several.
pub fn whose(comparison: &Comparison, sweep: &Dataset) -> String {
    String::from_iter(comparison.several().then(|| format!(" in {}", sweep.label)))
}

/// One for each sweep.
pub fn sentences(comparison: &Comparison, study: &Study) -> Vec<String> {
    let Some(objective) = study.load_objective() else {
        return Vec::new();
    };
    let (metric, limit) = bound(objective);
    let reached = |sweep: &Dataset, it: &Capacity| {
        let (point, rate) = it.best()?;
        let more = match it.stop {
            None => ", the highest load tried",
            Some((_, Stop::Unknown)) => ", whose next load has no reliable figure",
            Some(_) => "",
        };
        let (rate, waited) = (
            Metric::Iops.show(rate),
            sweep.points[&point].how_clients_waited(),
        );
        Some(format!("{rate} with {}{waited}{more}", it.series))
    };
    let unreached = |it: &Capacity| {
        let what = match it.stop?.1 {
            Stop::TooSlow(latency) => format!("already gave {}", metric.show(latency)),
            Stop::Overloaded => "was more than it could keep up with".into(),
            Stop::Unknown => "has no reliable figure".into(),
        };
        (it.met.is_empty()).then(|| format!(" With {}, the lowest load tried {what}.", it.series))
    };
    let workload = series::split(study).0 + &comparison.on_hosts;
    let caution = match study.points.iter().any(|it| it.rate > 0) {
        true => {
            " With the plan's rate, clients hold back during a stall, which hides it: arrival_rate may give less."
        }
        false => "",
    };
    let sentence = |sweep: &Dataset| {
        let capacities = capacities(sweep, study);
        let (name, limit) = (metric.name().to_lowercase(), metric.show(limit));
        let keeps = format!("keeps {name} under {limit}{}", whose(comparison, sweep));
        let answer = match capacities
            .iter()
            .filter_map(|it| reached(sweep, it))
            .join("; ")
        {
            none if none.is_empty() => format!("The sweep found no load that {keeps}"),
            loads => format!("The highest load that {keeps} is {loads}"),
        };
        let others = String::from_iter(capacities.iter().filter_map(unreached));
        (!capacities.is_empty()).then(|| format!("{answer} ({workload}).{others}{caution}"))
    };
    comparison.sweeps.iter().filter_map(sentence).collect()
}
