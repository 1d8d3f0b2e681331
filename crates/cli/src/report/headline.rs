//! The few figures that a reader sees first.

use indexmap::IndexMap;
use itertools::Itertools;
use maud::{Markup, html};

use super::{
    comparison::Comparison,
    figures::{BANDWIDTH, MEAN, Metric, P99},
    table::total,
};
use crate::plan::{Point, Wait};

struct Variant {
    name: String,
    /// Empty if no sweep has measured it.
    facts: Vec<(Point, &'static [Metric])>,
    any_point: Point,
}

pub fn headline(comparison: &Comparison) -> Markup {
    let variants = variants(comparison);
    if comparison.several() {
        side_by_side(comparison, &variants)
    } else {
        cards(comparison, &variants)
    }
}

fn variants(comparison: &Comparison) -> Vec<Variant> {
    // Spin times, loads, rate limits and reads are side lines, unless the plan has nothing else.
    let side_line = |it: &Point| {
        (
            matches!(it.wait, Wait::Spin { .. }),
            it.load > 0,
            it.rate > 0,
            it.read_percent > 0,
        )
    };
    let mut by_name = IndexMap::<_, Vec<_>>::new();
    for point in comparison.planned.keys().min_set_by_key(|it| side_line(it)) {
        by_name.entry(point.variant()).or_default().push(*point);
    }
    let variant = |(name, points): (String, Vec<Point>)| Variant {
        name,
        facts: facts(comparison, &points).unwrap_or_default(),
        any_point: points[0],
    };
    by_name.into_iter().map(variant).collect()
}

/// Latency at the lightest point nearest 4 KiB, and the best bandwidth and I/O rate, of the first
/// sweep that has measured any of the points.
fn facts(comparison: &Comparison, points: &[Point]) -> Option<Vec<(Point, &'static [Metric])>> {
    let planned = points.iter().flat_map(|point| comparison.at(point));
    let measured = planned.filter(|(_, it)| it.total.get(MEAN).is_some());
    let sweep = measured.map(|(sweep, _)| sweep).min()?;
    let values = |metric| {
        let value =
            move |it: &Point| Some((*it, comparison.total(sweep, it, metric)?.spread.value));
        points.iter().filter_map(value)
    };
    let best = |metric| values(metric).max_by(|a, b| a.1.total_cmp(&b.1));
    let weight = |it: &Point| (it.depth, it.threads, it.block_size.0.abs_diff(4096));
    let lightest = values(MEAN).min_by_key(|(point, _)| weight(point));
    Some(vec![
        (lightest?.0, &[MEAN, P99]),
        (best(BANDWIDTH)?.0, &[BANDWIDTH]),
        (best(Metric::Iops)?.0, &[Metric::Iops]),
    ])
}

fn cards(comparison: &Comparison, variants: &[Variant]) -> Markup {
    html! {
        div.cards {
            @for variant in variants {
                div.card {
                    h3 { (variant.name) }
                    @if variant.facts.is_empty() { p.aside { (why_absent(comparison, variant)) } }
                    @for (point, metrics) in &variant.facts {
                        div.fact {
                            @for &metric in *metrics {
                                div {
                                    small { (metric.name()) @if metric.more_is_better() { " at its best" } }
                                    (total(comparison, 0, point, metric, metric.unit()))
                                }
                            }
                            (workload(comparison, point, metrics))
                        }
                    }
                }
            }
        }
    }
}

fn side_by_side(comparison: &Comparison, variants: &[Variant]) -> Markup {
    let datasets = &comparison.sweeps;
    html! {
        div.scrolls {
            table.figures.headline {
                thead { tr { th {} @for dataset in datasets { th { (dataset.label) } } } }
                @for variant in variants {
                    tbody {
                        tr { th colspan=(datasets.len() + 1) { h3 { (variant.name) } } }
                        @if variant.facts.is_empty() {
                            tr { th.aside colspan=(datasets.len() + 1) { (why_absent(comparison, variant)) } }
                        }
                        @for (point, metrics) in &variant.facts {
                            @for &metric in *metrics {
                                tr {
                                    th { (metric.name()) (workload(comparison, point, metrics)) }
                                    @for index in 0..datasets.len() {
                                        td { (total(comparison, index, point, metric, metric.unit())) }
                                    }
                                }
                            }
                        }
                    }
                }
            }
        }
        p.remarks { "Bandwidth and I/O rate are compared at the best points of the first sweep that has them." }
    }
}

/// What was measured, with all that limits these figures of it.
fn workload(comparison: &Comparison, point: &Point, metrics: &[Metric]) -> Markup {
    let measured = || comparison.at(point).map(|(_, it)| it);
    let is_sum = metrics.iter().any(|metric| metric.more_is_better());
    let excess = measured().filter_map(|it| it.excess_percent).max();
    html! {
        small {
            (point.workload()) (comparison.on_hosts)
            @if measured().any(|it| it.clients_block) { " †" }
            @if measured().any(|it| it.failed > 0) { "; " span.failed { "some runs failed" } }
            @if let Some(percent) = excess.filter(|_| is_sum) { "; may be up to " (percent) "% too high" }
        }
    }
}

fn why_absent(comparison: &Comparison, variant: &Variant) -> String {
    let measured = comparison.at(&variant.any_point);
    let remarks = measured.filter_map(|(_, it)| it.remarks.last());
    remarks.unique().map(|it| format!("{it}. ")).collect()
}
