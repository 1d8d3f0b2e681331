//! What could not run, with each reason once.

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use maud::{Markup, html};

use super::{comparison::Comparison, methods, series};
use crate::{
    plan::{Point, Study},
    results::Exception,
    units::counted,
};

pub const TITLE: &str = "What could not run";

#[derive(Default)]
struct Affected<'a> {
    sweeps: IndexSet<&'a str>,
    points: IndexSet<Point>,
}

/// Whether no sweep could run the point, so that its studies need not name it.
pub fn is_left_out(comparison: &Comparison, point: &Point) -> bool {
    comparison.at(point).all(|(_, it)| it.impossible)
}

pub fn is_wholly_left_out(comparison: &Comparison, study: &Study) -> bool {
    let all = series::split(study).1;
    let mut members = all.iter().flat_map(|it| &it.members);
    members.all(|it| is_left_out(comparison, &it.point))
}

/// `None` if everything could run. `studies` are those that have no section.
pub fn section(comparison: &Comparison, studies: &[Study]) -> Option<Markup> {
    let mut reasons = IndexMap::<_, Affected>::new();
    for sweep in &comparison.sweeps {
        let manifest = &sweep.manifest;
        for point in sweep.points.keys() {
            if let Some(Exception::Impossible(why)) = manifest.exceptions.get(&manifest.id(point)) {
                let affected = reasons.entry(why).or_default();
                affected.sweeps.insert(&sweep.label);
                affected.points.insert(*point);
            }
        }
    }
    let explained = methods::of_measured(comparison);
    let points = reasons.values().flat_map(|it| &it.points);
    let terms = points.filter_map(methods::of_method).unique();
    let terms = terms.filter(|it| !explained.contains(it)).collect_vec();
    (!reasons.is_empty()).then(|| html! {
        section #left-out {
            h2 { (TITLE) }
            @if !terms.is_empty() { (methods::paragraph(&terms)) }
            ul.reasons {
                @for (why, Affected { sweeps, points }) in &reasons {
                    li {
                        @let variants = points.iter().map(Point::variant).unique().join(", ");
                        @if sweeps.len() < comparison.sweeps.len() { b { (sweeps.iter().join(", ")) ": " } }
                        @if !why.starts_with(&variants) { "Points of " (variants) ": " }
                        (why) "."
                        details {
                            summary { (counted(points.len(), "point")) " left out" }
                            ul.remarks { @for point in points { li { (point) } } }
                        }
                    }
                }
                @if !studies.is_empty() {
                    li { "That left nothing to draw for: " (studies.iter().map(|it| &it.title).join("; ")) "." }
                }
            }
        }
    })
}
