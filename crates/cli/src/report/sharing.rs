//! How many clients a server thread carries within an objective, and how evenly it serves them.

use itertools::Itertools;
use serde_json::{Value, json};

use super::{
    capacity::{Capacity, Stop, bound, capacities, whose},
    comparison::Comparison,
    dataset::Dataset,
    metric::Metric,
    series,
};
use crate::{
    plan::{Point, Study},
    units::counted,
};

fn all_clients(sweep: &Dataset, point: &Point) -> usize {
    point.threads as usize * sweep.client_hosts()
}

/// Where the clients do not divide evenly, the threads that have fewer count.
fn clients_of_a_thread(sweep: &Dataset, point: &Point) -> usize {
    all_clients(sweep, point) / point.server_threads as usize
}

/// Such as "8 clients", or "2 clients (5 on 2 threads)".
fn crowd(sweep: &Dataset, point: &Point) -> String {
    let each = counted(clients_of_a_thread(sweep, point), "client");
    match point.server_threads {
        1 => each,
        threads => format!(
            "{each} ({} on {threads} threads)",
            all_clients(sweep, point)
        ),
    }
}

/// The point with the most clients up to which all meet the objective.
pub fn carried(capacity: &Capacity) -> Option<Point> {
    Some(capacity.met.last()?.0)
}

/// One for each sweep.
pub fn sentences(comparison: &Comparison, study: &Study) -> Vec<String> {
    if !study.is_of_sharing() {
        return Vec::new();
    }
    let workload = series::split(study).0 + &comparison.on_hosts;
    let bound = study.objective.map(bound);
    let question = match bound {
        Some((metric, limit)) => format!(
            "How many clients does a server thread carry with {} under {}",
            metric.name().to_lowercase(),
            metric.show(limit)
        ),
        None => "How evenly do shared server threads serve their clients".into(),
    };
    let sentence = |sweep: &Dataset| {
        let answer = |it: &Capacity| {
            let count = bound.map(|(metric, _)| count(sweep, it, metric));
            let facts = count.into_iter().chain(evenness(sweep, it)).join("; ");
            let point = carried(it).or(it.stop.map(|(point, _)| point))?;
            let waited = sweep.points[&point].how_clients_waited();
            (!facts.is_empty()).then(|| format!(" With {}{waited}: {facts}.", it.series))
        };
        let answers: String = capacities(sweep, study).iter().filter_map(answer).collect();
        let whose = whose(comparison, sweep);
        (!answers.is_empty()).then(|| format!("{question}{whose} ({workload})?{answers}"))
    };
    comparison.sweeps.iter().filter_map(sentence).collect()
}

fn count(sweep: &Dataset, capacity: &Capacity, metric: Metric) -> String {
    let carried = carried(capacity).map(|it| crowd(sweep, &it));
    let Some((point, why)) = capacity.stop else {
        return carried.unwrap_or_default() + ", the most tried";
    };
    let crowd = crowd(sweep, &point);
    let outcome = match why {
        Stop::TooSlow(latency) => format!("gave {}", metric.show(latency)),
        Stop::Overloaded => "asked for more than it could keep up with".into(),
        Stop::Unknown => "gave no reliable figure".into(),
    };
    match (carried, why) {
        (Some(carried), _) => format!("{carried}, while {crowd} {outcome}"),
        (None, Stop::Unknown) => format!("unknown, since {crowd} {outcome}"),
        (None, _) => format!("not even {crowd}, which {outcome}"),
    }
}

/// At the most clients that were carried, or else at the fewest that were not.
fn evenness(sweep: &Dataset, capacity: &Capacity) -> Option<String> {
    let points = carried(capacity).into_iter();
    let mut points = points.chain(capacity.stop.map(|(point, _)| point));
    points.find_map(|point| {
        let show = |it: Metric| Some(it.show(sweep.trusted_value(&point, it)?));
        Some(format!(
            "the slowest of {} got {}, and the fastest {}",
            counted(all_clients(sweep, &point), "client"),
            show(Metric::SlowestClient)?,
            show(Metric::FastestClient)?
        ))
    })
}

pub fn json(sweep: &Dataset) -> Vec<Value> {
    let studies = sweep.manifest.plan.studies.iter();
    let studies = studies.filter(|it| it.is_of_sharing() && it.objective.is_some());
    let series = studies.flat_map(|study| {
        capacities(sweep, study).into_iter().map(move |it| {
            let point = carried(&it);
            json!({
                "study": study.title,
                "objective": study.objective,
                "series": it.series,
                "point": point.map(|it| it.id(0)),
                "clients": point.map(|it| clients_of_a_thread(sweep, &it)),
            })
        })
    });
    series.collect()
}
