//! One study of the report: its legend, charts and remarks.

use std::collections::BTreeMap;

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use maud::{Markup, html};

use super::{
    axis::Axis,
    chart::{self, Line, Mark, Style},
    comparison::Comparison,
    dataset::{Measured, Remark},
    figures::{BANDWIDTH, MEAN, Metric, P99, P99_9, P99_99, Spread},
    series::{self, Series},
    table::table,
};
use crate::{
    plan::{Against, Point, Show, Study},
    units::Size,
};

/// These keep their colours in every chart of every report.
const USUAL_VARIANTS: [&str; 4] = ["GPSPM polling", "GPSPM blocking", "APM", "FLUSH"];

/// One sweep's part of a series, as the legend and the charts show it.
struct Curve<'a> {
    name: String,
    style: Style,
    points: Vec<(&'a Point, &'a Measured)>,
}

pub fn section(comparison: &Comparison, study: &Study, id: &str) -> Result<Markup> {
    let (shared_settings, series) = series::split(study);
    let curves = curves(comparison, &series);
    let charted: &[_] = match (study.show, study.against) {
        (Show::Latency, Against::ServerCpu) => &[MEAN, P99],
        (Show::Latency, _) => &[MEAN, P99, P99_9, P99_99],
        (Show::Bandwidth, Against::BlockSize) => &[BANDWIDTH, Metric::Iops],
        (Show::Bandwidth, _) => &[BANDWIDTH, MEAN],
    };
    Ok(html! {
        section id=(id) {
            h2 { (study.title) }
            p.aside { (shared_settings) (comparison.on_hosts) }
            @if !curves.is_empty() {
                ul.legend {
                    @for curve in &curves {
                        li { (chart::key(curve.style, study.against != Against::ServerCpu)?) span { (curve.name) } }
                    }
                }
                div.charts { @for &metric in charted { (figure(study, &curves, metric)?) } }
            }
            (remarks(comparison, study, &series))
            details open[comparison.several() || !comparison.on_hosts.is_empty()] {
                summary { "Figures" }
                (table(comparison, study, &series))
            }
        }
    })
}

/// Every series of every sweep that has something to draw.
fn curves<'a>(comparison: &'a Comparison, all: &'a [Series]) -> Vec<Curve<'a>> {
    let mut variants = IndexSet::from(USUAL_VARIANTS.map(String::from));
    let settings: IndexSet<_> = all.iter().map(|series| &series.settings).collect();
    let one_variant = all.iter().map(|it| it.points[0].variant()).all_equal();

    let mut curves = Vec::new();
    for series in all {
        let (variant, _) = variants.insert_full(series.points[0].variant());
        let setting = settings.get_index_of(&series.settings).unwrap_or(0);
        let colour = variant + if one_variant { setting } else { 0 };
        let mut by_sweep = BTreeMap::<_, Vec<_>>::new();
        for point in &series.points {
            for (sweep, measured) in comparison.at(point) {
                by_sweep.entry(sweep).or_default().push((point, measured));
            }
        }
        by_sweep.retain(|_, points| points.iter().any(|(_, it)| it.total.runs > 0));
        for (sweep, points) in by_sweep {
            let (name, shape) = match &comparison.sweeps[..] {
                [_] if settings.len() == 1 => (series.name.clone(), colour),
                [_] => (series.name.clone(), setting),
                sweeps => (
                    format!("{}: {}", sweeps[sweep].label, series.name),
                    setting * sweeps.len() + sweep,
                ),
            };
            let dashed = sweep > 0;
            let style = Style {
                colour,
                shape,
                dashed,
            };
            curves.push(Curve {
                name,
                style,
                points,
            });
        }
    }
    curves
}

fn figure(study: &Study, curves: &[Curve], metric: Metric) -> Result<Markup> {
    let mark = |&(point, measured): &(&Point, &Measured)| {
        let spread = |metric| measured.total.get(metric).map(|it| it.spread);
        let set = point
            .position(study.against)
            .map(|x| Spread::exact(x as f64));
        Some(Mark {
            x: set.or(spread(Metric::ServerCpu))?,
            y: spread(metric)?,
            hollow: measured.clients_block,
        })
    };
    let line = |curve: &Curve| Line {
        style: curve.style,
        marks: curve.points.iter().map(mark).collect(),
    };
    let lines = curves.iter().map(line).collect_vec();
    let marks = lines.iter().flat_map(|line| line.marks.iter().flatten());
    let (xs, ys): (Vec<_>, Vec<_>) = marks
        .flat_map(|Mark { x, y, .. }| [(x.least, y.least), (x.most, y.most)])
        .unzip();
    let higher = metric.more_is_better();
    let log = !higher || study.against == Against::BlockSize;
    Ok(html! {
        figure {
            figcaption { (metric.name()) " (" @if higher { "higher" } @else { "lower" } " is better)" }
            @if ys.is_empty() {
                p.empty { "Too few I/Os for this figure: raise the plan's runtime." }
            } @else {
                div role="img" aria-label={ (metric.name()) ". The table below has the same figures." } {
                    (chart::chart(&x_axis(study, &xs), &Axis::fitting(metric.unit().into(), &ys, log), &lines)?)
                }
            }
        }
    })
}

fn x_axis(study: &Study, measured: &[f64]) -> Axis {
    let (title, log) = match study.against {
        Against::BlockSize => ("Block size", true),
        Against::Threads => ("Threads on each client host", true),
        Against::Depth => ("I/Os in flight on each thread", true),
        Against::Batch => ("I/Os submitted together", true),
        Against::ReadPercent => ("Reads, % of I/Os", false),
        Against::Rate => ("I/Os a second on each thread", true),
        Against::Load => ("Load, % of each CPU of the target", false),
        Against::ServerCpu => {
            return Axis::fitting("Server CPU, % of one CPU".into(), measured, false);
        }
    };
    let tick = |position: u64| match study.against {
        Against::BlockSize => (position as f64, Size(position).to_string()),
        _ => (position as f64, position.to_string()),
    };
    let positions = study
        .points
        .iter()
        .filter_map(|it| it.position(study.against));
    Axis::through(title, positions.unique().map(tick).collect(), log)
}

/// Each remark of each sweep once, with the points that it is about.
fn remarks(comparison: &Comparison, study: &Study, all: &[Series]) -> Markup {
    let remarks_on = |point| {
        let sweeps = comparison.at(point);
        sweeps.flat_map(|(sweep, it)| it.remarks.iter().unique().map(move |it| (sweep, it)))
    };
    let in_order = study.points.iter().flat_map(remarks_on);
    let mut subjects: IndexMap<_, _> = in_order.map(|key| (key, Vec::new())).collect();
    subjects.sort_by_cached_key(|&(sweep, _), _| sweep);
    for Series { name, points, .. } in all {
        let remarked = points
            .iter()
            .flat_map(|it| remarks_on(it).map(move |key| (key, it)));
        for (key, some) in remarked.into_group_map() {
            let mut places = some.iter().filter_map(|point| point.place(study.against));
            subjects[&key].push(if some.len() == points.len() {
                name.clone()
            } else {
                format!("{name} at {}", places.join(", "))
            });
        }
    }
    html! {
        @if !subjects.is_empty() {
            ul.remarks {
                @for ((sweep, remark), about) in subjects {
                    li.failed[matches!(remark, Remark::Failed(_))] {
                        b { @if comparison.several() { (comparison.sweeps[sweep].label) ": " } (about.join("; ")) "." }
                        " " (remark) "."
                    }
                }
            }
        }
    }
}
