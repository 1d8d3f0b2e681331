//! A study's figures as a table.

use maud::{Markup, html};

use super::{
    comparison::Comparison,
    figures::{BANDWIDTH, Estimate, Io, MEAN, Metric, P99, P99_9, P99_99},
    ratio::Difference,
    series::Series,
};
use crate::{
    plan::{Point, Show, Study},
    units::rounded,
};

pub fn table(comparison: &Comparison, study: &Study, all_series: &[Series]) -> Markup {
    let mixed = study
        .points
        .iter()
        .any(|it| (1..100).contains(&it.read_percent));
    let apart = |metric: fn(Io) -> Metric| [Io::All, Io::Reads, Io::Writes].map(metric).to_vec();
    let mut metrics = match study.show {
        Show::Latency if mixed => [apart(Metric::Mean), vec![P99, P99_9, P99_99]].concat(),
        Show::Latency => vec![MEAN, P99, P99_9, P99_99, Metric::Iops],
        Show::Bandwidth if mixed => [apart(Metric::Bandwidth), vec![MEAN, P99]].concat(),
        Show::Bandwidth => vec![BANDWIDTH, Metric::Iops, MEAN, P99],
    };
    metrics.push(Metric::ServerCpu);
    html! {
        div.scrolls { table.figures {
            thead { tr {
                th { "Point" }
                @for metric in &metrics { th { (metric.name()) small { (metric.unit()) } } }
            } }
            @for series in all_series { @for point in &series.points {
                @let name = html! { (series.name) @if let Some(place) = point.place(study.against) { ", " (place) } };
                tbody { (rows(comparison, &name, point, &metrics)) }
            } }
        } }
    }
}

/// For each sweep, a row of totals and one for each of its client hosts.
fn rows(comparison: &Comparison, name: &Markup, point: &Point, metrics: &[Metric]) -> Markup {
    html! {
        @for (index, measured) in comparison.at(point) {
            @let (sweep, failed) = (&comparison.sweeps[index], measured.failed > 0);
            tr {
                th {
                    (name)
                    @if measured.clients_block { " †" }
                    @if comparison.several() { small { (sweep.label) } }
                    @if failed && measured.total.runs > 0 { small.failed { (measured.status()) } }
                }
                @if measured.total.runs == 0 {
                    td.absent.failed[failed] colspan=(metrics.len()) { (measured.status()) }
                } @else {
                    @for &metric in metrics { td { (total(comparison, index, point, metric, "")) } }
                }
            }
            @for (host, figures) in measured.hosts.iter().enumerate() {
                tr {
                    th.host { (sweep.client_name(host)) }
                    @for &metric in metrics { td { (figure(figures.get(metric), "")) } }
                }
            }
        }
    }
}

/// A sweep's total, and its ratio to the first sweep's.
pub fn total(
    comparison: &Comparison,
    sweep: usize,
    point: &Point,
    metric: Metric,
    unit: &str,
) -> Markup {
    html! {
        (figure(comparison.total(sweep, point, metric), unit))
        @if let Some(ratio) = comparison.ratio(sweep, point, metric) {
            small.ratio.better[ratio.difference == Difference::Better].worse[ratio.difference == Difference::Worse] {
                "×" (rounded(ratio.value)) " " (ratio.difference.words())
            }
        }
    }
}

fn figure(estimate: Option<Estimate>, unit: &str) -> Markup {
    let Some(Estimate { spread, runs, .. }) = estimate else {
        return html! { "–" };
    };
    html! {
        span.value { (rounded(spread.value)) }
        @if !unit.is_empty() { " " span.unit { (unit) } }
        @if runs > 1 { small { (rounded(spread.least)) "–" (rounded(spread.most)) } }
    }
}
