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
    let sentence = |sweep: &Dataset| {
        let (all, whose) = (capacities(sweep, study), whose(comparison, sweep));
        let within = study
            .objective
            .filter(|_| !all.is_empty())
            .map(|objective| {
                let (metric, limit) = bound(objective);
                format!(
                    "With {} under {}, a server thread{whose} carries {}",
                    metric.name().to_lowercase(),
                    metric.show(limit),
                    all.iter().map(|it| capacity(sweep, it, metric)).join("; ")
                )
            });
        let rates = all.iter().filter_map(|it| evenness(sweep, it)).join("; ");
        let rates = (!rates.is_empty())
            .then(|| format!("From the slowest client to the fastest{whose}, each got {rates}"));
        let mut parts = within.into_iter().chain(rates);
        let first = format!("{} ({workload}).", parts.next()?);
        Some(parts.fold(first, |text, part| format!("{text} {part}.")))
    };
    comparison.sweeps.iter().filter_map(sentence).collect()
}

fn capacity(sweep: &Dataset, capacity: &Capacity, metric: Metric) -> String {
    let series = &capacity.series;
    let next = capacity.stop.map(|(point, why)| {
        let crowd = crowd(sweep, &point);
        match why {
            Stop::TooSlow(latency) => format!("{crowd} gave {}", metric.show(latency)),
            Stop::Overloaded => format!("it did not keep up with {crowd}"),
            Stop::Unknown => format!("there is no reliable figure for {crowd}"),
        }
    });
    let Some(point) = carried(capacity) else {
        let count = match capacity.stop {
            Some((_, Stop::Unknown)) => "an unknown number",
            _ => "fewer than were tried",
        };
        return format!("{count} with {series}, since {}", next.unwrap_or_default());
    };
    format!(
        "{} with {series}{}, {}",
        crowd(sweep, &point),
        sweep.points[&point].how_clients_waited(),
        next.map_or("the most tried".into(), |it| format!("while {it}"))
    )
}

/// At the most clients that were carried, or else at the fewest that were not.
fn evenness(sweep: &Dataset, capacity: &Capacity) -> Option<String> {
    let points = carried(capacity).into_iter();
    let mut points = points.chain(capacity.stop.map(|(point, _)| point));
    points.find_map(|point| {
        let show = |it: Metric| Some(it.show(sweep.trusted_value(&point, it)?));
        Some(format!(
            "{} to {} among {} with {}",
            show(Metric::SlowestClient)?,
            show(Metric::FastestClient)?,
            counted(all_clients(sweep, &point), "client"),
            capacity.series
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
