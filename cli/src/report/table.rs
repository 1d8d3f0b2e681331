//! A study's figures as a table.

use maud::{Markup, html};

use super::{
    dataset::{Dataset, Measured, Scope},
    figures::{BANDWIDTH, Io, MEAN, Metric, P99, P99_9, P99_99},
    ratio::{Difference, Ratio},
    section::{Section, Series},
};
use crate::{
    plan::{Point, Show},
    units::rounded,
};

pub fn table(section: &Section, all_series: &[Series]) -> Markup {
    let mixed = section
        .study
        .points
        .iter()
        .any(|point| (1..100).contains(&point.read_percent));
    let metrics = match section.study.show {
        Show::Latency if mixed => &[
            MEAN,
            Metric::Mean(Io::Reads),
            Metric::Mean(Io::Writes),
            P99,
            P99_9,
            P99_99,
            Metric::ServerCpu,
        ][..],
        Show::Latency => &[MEAN, P99, P99_9, P99_99, Metric::Iops, Metric::ServerCpu],
        Show::Bandwidth if mixed => &[
            BANDWIDTH,
            Metric::Bandwidth(Io::Reads),
            Metric::Bandwidth(Io::Writes),
            MEAN,
            P99,
            Metric::ServerCpu,
        ],
        Show::Bandwidth => &[BANDWIDTH, Metric::Iops, MEAN, P99, Metric::ServerCpu],
    };
    html! {
        div.scrolls { table.figures {
            thead { tr {
                th { "Point" }
                @for metric in metrics { th { (metric.name()) small { (metric.unit()) } } }
            } }
            @for series in all_series { @for point in &series.points {
                tbody { (rows(section, series, point, metrics)) }
            } }
        } }
    }
}

fn rows(section: &Section, series: &Series, point: &Point, metrics: &[Metric]) -> Markup {
    let datasets = section.datasets;
    let row = |index: usize, measured: &Measured, scope| {
        html! {
            tr {
                @match scope {
                    Scope::Total => th {
                        (series.name)
                        @if let Some(place) = section.place(point) { ", " (place) }
                        @if measured.clients_block { " †" }
                        @if datasets.len() > 1 { small { (datasets[index].label) } }
                        @if measured.failed > 0 && !measured.total.is_empty() {
                            small.failed { (measured.status()) }
                        }
                    },
                    Scope::Host(host) => th.host { (datasets[index].client_name(host)) },
                }
                @if measured.total.is_empty() {
                    td.absent.failed[measured.failed > 0] colspan=(metrics.len()) {
                        (measured.status())
                    }
                } @else {
                    @for &metric in metrics {
                        td { (figure(datasets, index, point, scope, metric, "")) }
                    }
                }
            }
        }
    };
    html! {
        @for (index, dataset) in datasets.iter().enumerate() {
            @if let Some(measured) = dataset.point(point) {
                @if measured.total.is_empty() {
                    (row(index, measured, Scope::Total))
                } @else {
                    @for scope in dataset.scopes() { (row(index, measured, scope)) }
                }
            }
        }
    }
}

/// A sweep's value with its spread, and its ratio to the first sweep's.
pub fn figure(
    datasets: &[Dataset],
    index: usize,
    point: &Point,
    scope: Scope,
    metric: Metric,
    unit: &str,
) -> Markup {
    let Some(estimate) = datasets[index].estimate(point, scope, metric) else {
        return html! { "–" };
    };
    html! {
        span.value { (rounded(estimate.value)) }
        @if !unit.is_empty() { " " span.unit { (unit) } }
        @if estimate.runs.len() > 1 { small { (rounded(estimate.least())) "–" (rounded(estimate.most())) } }
        @if let Some(ratio) = Ratio::to_first(datasets, index, point, scope, metric) {
            small.ratio.better[ratio.difference == Difference::Better].worse[ratio.difference == Difference::Worse] {
                "×" (rounded(ratio.value)) " " (ratio.difference.words())
            }
        }
    }
}
