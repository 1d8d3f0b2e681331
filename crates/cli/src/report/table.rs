//! A study's figures as a table.

use maud::{Markup, html};

use super::{
    comparison::Comparison,
    figures::Estimate,
    left_out::is_left_out,
    metric::{BANDWIDTH, Io, MAX, MEAN, Metric, P50, P99, P99_9, P99_99},
    ratio::Difference,
    series::{Member, Series},
};
use crate::{
    plan::{Method, Persist, Point, Show, Study},
    units::rounded,
};

pub fn table(comparison: &Comparison, study: &Study, all_series: &[Series]) -> Markup {
    let metrics = columns(study);
    html! {
        div.scrolls { table.figures {
            thead { tr {
                th { "Point" }
                @for metric in &metrics { th { (metric.name()) } }
            } }
            @for series in all_series { @for Member { point, place, .. } in &series.members {
                @if !is_left_out(comparison, point) {
                    tbody { (rows(comparison, &series.name_at(place, study.against), point, &metrics)) }
                }
            } }
        } }
    }
}

fn columns(study: &Study) -> Vec<Metric> {
    let mut metrics = match study.show {
        Show::Latency => vec![
            MEAN,
            Metric::ServerFlush,
            P50,
            P99,
            P99_9,
            P99_99,
            MAX,
            Metric::Iops,
        ],
        Show::Bandwidth => vec![BANDWIDTH, Metric::Iops, MEAN, P50, P99, MAX],
    };
    let has_syncs = study.points.iter().any(|it| it.persist == Persist::Fsync);
    metrics.extend(has_syncs.then_some(Metric::Sync));
    if study.points.iter().any(|it| it.server_threads > 0) {
        metrics.extend([Metric::SlowestClient, Metric::FastestClient]);
    }
    metrics.extend(study.has_background().then_some(Metric::Background));
    metrics.push(Metric::ServerCpu);
    metrics
}

/// For each sweep, a row of totals and one for each of its client hosts. In a mix, the reads and the
/// writes follow each of those.
fn rows(comparison: &Comparison, name: &str, point: &Point, metrics: &[Metric]) -> Markup {
    let directions = |cell: &dyn Fn(Metric) -> Markup| {
        html! {
            @if point.is_mix() {
                @for (io, name) in [(Io::Reads, "Reads"), (Io::Writes, "Writes")] {
                    tr {
                        th.direction { (name) }
                        @for metric in metrics { td { @if let Some(it) = metric.of(io) { (cell(it)) } } }
                    }
                }
            }
        }
    };
    html! {
        @for (index, measured) in comparison.at(point) {
            @let (sweep, failed) = (&comparison.sweeps[index], measured.failed > 0);
            tr {
                th {
                    (name)
                    (measured.signs())
                    @if comparison.several() { small { (sweep.label) } }
                    @if failed && measured.total.runs > 0 { small.failed { (measured.status()) } }
                }
                @if measured.total.runs == 0 {
                    td.absent.failed[failed] colspan=(metrics.len()) { (measured.status()) }
                } @else {
                    @for &metric in metrics { td { (total(comparison, index, point, metric)) } }
                }
            }
            @if measured.total.runs > 0 { (directions(&|it| total(comparison, index, point, it))) }
            @for (host, figures) in measured.hosts.iter().enumerate() {
                tr {
                    th.host { (sweep.client_name(host)) }
                    @for &metric in metrics { td { (figure(figures.get(metric), metric)) } }
                }
                (directions(&|it| figure(figures.get(it), it)))
            }
        }
    }
}

/// A sweep's total, its share of each baseline, and its ratio to the first sweep's.
pub fn total(comparison: &Comparison, sweep: usize, point: &Point, metric: Metric) -> Markup {
    html! {
        (figure(comparison.total(sweep, point, metric), metric))
        @for (baseline, share) in comparison.sweeps[sweep].shares(point, metric) {
            small { (share_of(baseline, share)) }
        }
        @if let Some(ratio) = comparison.ratio(sweep, point, metric) {
            small.ratio.better[ratio.difference == Difference::Better].worse[ratio.difference == Difference::Worse] {
                (ratio)
            }
        }
    }
}

fn share_of(baseline: Method, share: f64) -> String {
    match share < 2.0 {
        true => format!("{}% of {baseline}", rounded(100.0 * share)),
        false => format!("{} times {baseline}", rounded(share)),
    }
}

fn figure(estimate: Option<Estimate>, metric: Metric) -> Markup {
    let Some(Estimate { spread, runs, .. }) = estimate else {
        return html! { "–" };
    };
    let (unit, size) = metric.unit_for(spread.value);
    let [value, least, most] =
        [spread.value, spread.least, spread.most].map(|it| rounded(it / size));
    html! {
        span.value { (value) } " " span.unit { (unit.trim_end_matches(" of one CPU")) }
        @if runs > 1 { small { (least) "–" (most) } }
    }
}
