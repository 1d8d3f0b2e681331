//! Picks the points behind the answers, whose runs the page draws.

use std::collections::HashSet;

use itertools::Itertools;

use super::{
    answers, breakdown_bars,
    capacity::{Capacity, capacities},
    changes,
    comparison::Comparison,
    dataset::Dataset,
    highlights::{variants, weight},
    metric::MEAN,
    sharing,
};
use crate::plan::{Method, Point, Study};

/// These bound what a report reads twice, and keep a chart legible.
const MOST_GROUPS: usize = 8;
const MOST_SUBJECTS: usize = 8;

/// Points that share their charts.
pub struct Group {
    pub title: String,
    /// What they have in common.
    pub workload: String,
    pub subjects: Vec<Subject>,
}

pub struct Subject {
    pub name: String,
    pub sweep: usize,
    pub point: Point,
}

/// A title, and points with the indexes of their sweeps.
type Choice = (String, Vec<(usize, Point)>);
/// The same within one sweep.
type Titled = (String, Vec<Point>);

/// Leaves out a group whose points have all been drawn before.
pub fn groups(comparison: &Comparison) -> Vec<Group> {
    let choices = match comparison.several() {
        true => of_comparison(comparison),
        false => of_sweep(comparison),
    };
    let has_histogram = |(sweep, point): &(usize, Point)| {
        point.method != Method::Perftest && comparison.total(*sweep, point, MEAN).is_some()
    };
    let mut drawn = HashSet::new();
    let groups = choices.into_iter().filter_map(|(title, points)| {
        let points = points
            .into_iter()
            .filter(has_histogram)
            .unique()
            .collect_vec();
        let new = points.iter().filter(|&&it| drawn.insert(it)).count();
        (new > 0).then(|| group(comparison, title, &points))
    });
    groups.take(MOST_GROUPS).collect()
}

fn of_sweep(comparison: &Comparison) -> Vec<Choice> {
    let sweep = &comparison.sweeps[0];
    let [latency, bandwidth, flush, commits] = answers::points(comparison);
    let studies = sweep.manifest.plan.studies.iter();
    let studies = studies.filter(|it| it.objective.is_some());
    let (loads, misses): (Vec<_>, Vec<_>) = studies.map(|it| of_objective(sweep, it)).unzip();
    let titled = |(title, points): (&str, Vec<Point>)| (title.to_owned(), points);
    let first = [
        ("Latency", latency),
        ("Slow writes", breakdown_bars::lightest(sweep)),
        ("Bandwidth", bandwidth),
    ];
    let last = [("Cost of the flush", flush), ("Commits", commits)];
    let all = first
        .map(titled)
        .into_iter()
        .chain(loads)
        .chain(last.map(titled))
        .chain(misses);
    let mut all = all.collect_vec();
    if all.iter().all(|(_, points)| points.is_empty()) {
        // Where all is in doubt, a look at a run may show why.
        let lightest = sweep.measured_points().into_iter().min_set_by_key(weight);
        all.push(titled(("Latency", lightest)));
    }
    let indexed = |points: Vec<Point>| points.into_iter().map(|it| (0, it)).collect();
    all.into_iter()
        .map(|(title, points)| (title, indexed(points)))
        .collect()
}

/// The last steps that meet it, and the first steps of the series in which none does.
fn of_objective(sweep: &Dataset, study: &Study) -> (Titled, Titled) {
    let (most, least, pick): (_, _, fn(&Capacity) -> _) = match study.is_of_sharing() {
        true => ("most clients", "fewest clients", sharing::carried),
        false => ("highest load", "lowest load", |it| Some(it.best()?.0)),
    };
    let (all, title) = (capacities(sweep, study), &study.title);
    let unmet = all.iter().filter(|it| it.met.is_empty());
    (
        (
            format!("The {most} within the objective: {title}"),
            all.iter().filter_map(pick).collect(),
        ),
        (
            format!("The {least} tried, where the objective was not met: {title}"),
            unmet.filter_map(|it| Some(it.stop?.0)).collect(),
        ),
    )
}

/// Each point by itself, as every sweep has measured it.
fn of_comparison(comparison: &Comparison) -> Vec<Choice> {
    let losses =
        (1..comparison.sweeps.len()).filter_map(|it| changes::greatest_loss(comparison, it));
    let losses = losses
        .map(|it| ("The greatest loss", it))
        .take(MOST_GROUPS / 2);
    let lightest = variants(comparison).into_iter().filter_map(|it| it.picks);
    let all = losses.chain(lightest.map(|it| ("Latency", it.lightest)));
    let choice = |(topic, point): (&str, Point)| {
        let sweeps = comparison.at(&point).map(|(sweep, _)| (sweep, point));
        (format!("{topic}: {}", point.variant()), sweeps.collect())
    };
    all.map(choice).collect()
}

fn group(comparison: &Comparison, title: String, points: &[(usize, Point)]) -> Group {
    let settings = |point: &Point| {
        let unusual = point.settings().into_iter().filter(|it| !it.plain);
        unusual.map(|it| it.words).collect_vec()
    };
    let shown = &points[..points.len().min(MOST_SUBJECTS)];
    let mut shared = settings(&shown[0].1);
    shared.retain(|words| shown.iter().all(|(_, it)| settings(it).contains(words)));
    let subject = |&(sweep, point): &(usize, Point)| {
        let own = settings(&point)
            .into_iter()
            .filter(|it| !shared.contains(it));
        let name = match comparison.several() {
            true => comparison.sweeps[sweep].label.clone(),
            false => [point.variant()].into_iter().chain(own).join(", "),
        };
        Subject {
            name: name + comparison.sweeps[sweep].points[&point].signs(),
            sweep,
            point,
        }
    };
    let mut workload = shared.join(", ") + &comparison.on_hosts;
    if shown.len() < points.len() {
        workload += &format!(
            ". Only the first {MOST_SUBJECTS} of {} are drawn",
            points.len()
        );
    }
    Group {
        title,
        workload,
        subjects: shown.iter().map(subject).collect(),
    }
}
