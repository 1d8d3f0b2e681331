//! The few figures that a reader sees first.

use maud::{Markup, html};

use super::{
    dataset::{Dataset, Scope, client_hosts},
    figures::{BANDWIDTH, MEAN, Metric, P99},
    table::figure,
};
use crate::{
    distinct,
    plan::{Point, Wait},
};

struct Variant {
    name: String,
    /// Empty if no sweep has measured it.
    facts: Vec<(Point, &'static [Metric])>,
    any_point: Point,
}

pub fn headline(datasets: &[Dataset]) -> Markup {
    let variants = variants(datasets);
    if datasets.len() == 1 {
        cards(datasets, &variants)
    } else {
        side_by_side(datasets, &variants)
    }
}

fn variants(datasets: &[Dataset]) -> Vec<Variant> {
    let mut points = distinct(
        datasets
            .iter()
            .flat_map(|dataset| dataset.manifest.plan.points()),
    );
    // Spin times, loads, rate limits and reads are side lines, unless the plan has nothing else.
    let side_line = |it: &Point| {
        (
            matches!(it.wait, Wait::Spin { .. }),
            it.load > 0,
            it.rate > 0,
            it.read_percent > 0,
        )
    };
    let plainest = points.iter().map(side_line).min();
    points.retain(|point| Some(side_line(point)) == plainest);

    let variant = |name: String| {
        let points = Vec::from_iter(
            points
                .iter()
                .copied()
                .filter(|point| point.variant() == name),
        );
        let facts = datasets.iter().find_map(|dataset| facts(dataset, &points));
        Variant {
            name,
            facts: facts.unwrap_or_default(),
            any_point: points[0],
        }
    };
    distinct(points.iter().map(Point::variant))
        .into_iter()
        .map(variant)
        .collect()
}

/// Latency at the lightest point nearest 4 KiB, and the best bandwidth and I/O rate.
fn facts(dataset: &Dataset, points: &[Point]) -> Option<Vec<(Point, &'static [Metric])>> {
    let values = |metric| {
        points.iter().filter_map(move |point| {
            Some((*point, dataset.estimate(point, Scope::Total, metric)?.value))
        })
    };
    let best = |metric| values(metric).max_by(|a, b| a.1.total_cmp(&b.1));
    let lightest = values(MEAN).min_by_key(|(point, _)| {
        (
            point.depth,
            point.threads,
            point.block_size.0.abs_diff(4096),
        )
    });
    Some(vec![
        (lightest?.0, &[MEAN, P99]),
        (best(BANDWIDTH)?.0, &[BANDWIDTH]),
        (best(Metric::Iops)?.0, &[Metric::Iops]),
    ])
}

fn cards(datasets: &[Dataset], variants: &[Variant]) -> Markup {
    html! {
        div.cards {
            @for variant in variants {
                div.card {
                    h3 { (variant.name) }
                    @if variant.facts.is_empty() { p.aside { (why_absent(datasets, variant)) } }
                    @for (point, metrics) in &variant.facts {
                        div.fact {
                            @for &metric in *metrics {
                                div {
                                    small { (metric.name()) @if metric.more_is_better() { " at its best" } }
                                    (figure(datasets, 0, point, Scope::Total, metric, metric.unit()))
                                }
                            }
                            (workload(datasets, point, metrics))
                        }
                    }
                }
            }
        }
    }
}

fn side_by_side(datasets: &[Dataset], variants: &[Variant]) -> Markup {
    html! {
        div.scrolls {
            table.figures.headline {
                thead { tr { th {} @for dataset in datasets { th { (dataset.label) } } } }
                @for variant in variants {
                    tbody {
                        tr { th colspan=(datasets.len() + 1) { h3 { (variant.name) } } }
                        @if variant.facts.is_empty() {
                            tr { th.aside colspan=(datasets.len() + 1) { (why_absent(datasets, variant)) } }
                        }
                        @for (point, metrics) in &variant.facts {
                            @for &metric in *metrics {
                                tr {
                                    th { (metric.name()) (workload(datasets, point, metrics)) }
                                    @for index in 0..datasets.len() {
                                        td { (figure(datasets, index, point, Scope::Total, metric, metric.unit())) }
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
fn workload(datasets: &[Dataset], point: &Point, metrics: &[Metric]) -> Markup {
    let measured = || datasets.iter().filter_map(|dataset| dataset.point(point));
    let is_sum = metrics.iter().any(|metric| metric.more_is_better());
    let excess = measured().filter_map(|it| it.excess_percent).max();
    html! {
        small {
            (point.workload()) (client_hosts(datasets))
            @if measured().any(|it| it.clients_block) { " †" }
            @if measured().any(|it| it.failed > 0) { "; " span.failed { "some runs failed" } }
            @if let Some(percent) = excess.filter(|_| is_sum) { "; may be up to " (percent) "% too high" }
        }
    }
}

fn why_absent(datasets: &[Dataset], variant: &Variant) -> String {
    let remarks = datasets
        .iter()
        .filter_map(|dataset| dataset.point(&variant.any_point)?.remarks.last());
    String::from_iter(
        distinct(remarks)
            .into_iter()
            .map(|remark| format!("{remark}. ")),
    )
}
