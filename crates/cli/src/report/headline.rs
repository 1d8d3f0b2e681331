//! The main figures of each variant, under the answers.

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use maud::{Markup, html};

use super::{
    comparison::Comparison,
    highlights::{Variant, has_queueing, variants},
    metric::{BANDWIDTH, MEAN, Metric, P50, P99},
    table::total,
};
use crate::plan::Point;

pub fn headline(comparison: &Comparison) -> Markup {
    let variants = variants(comparison).into_iter();
    let (variants, absent): (Vec<_>, Vec<_>) = variants.partition(|it| it.picks.is_some());
    let mut reasons = IndexMap::<_, IndexSet<_>>::new();
    for variant in &absent {
        let possible = comparison
            .at(&variant.any_point)
            .filter(|(_, it)| !it.impossible);
        for remark in possible.filter_map(|(_, it)| it.remarks.last()) {
            reasons.entry(remark).or_default().insert(&variant.name);
        }
    }
    html! {
        @if variants.is_empty() {
        } @else if comparison.several() {
            (side_by_side(comparison, &variants))
        } @else {
            (cards(comparison, &variants))
        }
        @for (remark, names) in reasons {
            p.remarks { b { "No main figures for " (names.iter().join(", ")) "." } " " (remark) "." }
        }
    }
}

/// Each as a point, its figures, and what follows their names.
fn facts(variant: &Variant) -> Vec<(&Point, &'static [Metric], &'static str)> {
    let Some(picks) = &variant.picks else {
        return Vec::new();
    };
    let mut facts = vec![(&picks.lightest, &[MEAN, P50, P99][..], "")];
    for (peak, metric) in [
        (&picks.bandwidth, &[BANDWIDTH]),
        (&picks.iops, &[Metric::Iops]),
    ] {
        facts.push((&peak.best, metric, " at its best"));
        facts.extend((peak.plain != peak.best).then_some((&peak.plain, &metric[..], "")));
    }
    facts
}

fn cards(comparison: &Comparison, variants: &[Variant]) -> Markup {
    html! {
        div.cards {
            @for variant in variants {
                div.card {
                    h3 { (variant.name) }
                    @for (point, metrics, rank) in facts(variant) {
                        div.fact {
                            @for &metric in metrics {
                                div {
                                    small { (metric.name()) (rank) }
                                    (total(comparison, 0, point, metric))
                                }
                            }
                            (workload(comparison, point, metrics))
                        }
                    }
                }
            }
        }
        p.remarks { "Under each figure are its lowest and highest run, and how it compares with any baseline." }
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
                        @for (point, metrics, _) in facts(variant) {
                            @for &metric in metrics {
                                tr {
                                    th { (metric.name()) (workload(comparison, point, metrics)) }
                                    @for index in 0..datasets.len() {
                                        td { (total(comparison, index, point, metric)) }
                                    }
                                }
                            }
                        }
                    }
                }
            }
        }
        p.remarks { "Bandwidth and I/O rate are compared on the workload where the first sweep did best. Workloads that are in doubt (‡) in any sweep are passed over." }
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
            @if !is_sum && has_queueing(point) { "; includes queueing" }
            @if measured().any(|it| it.failed > 0) { "; " span.failed { "some runs failed" } }
            @if let Some(percent) = excess.filter(|_| is_sum) { "; may be up to " (percent) "% too high" }
        }
    }
}
