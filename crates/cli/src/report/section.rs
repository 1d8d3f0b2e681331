//! One study of the report: its legend, charts and remarks.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use maud::{Markup, html};

use super::{
    answer_times,
    axis::Axis,
    breakdown_bars, capacity,
    chart::{self, Line, Mark, Style},
    comparison::Comparison,
    dataset::{Measured, Remark},
    figures::Spread,
    metric::{BANDWIDTH, MEAN, Metric, P50, P99, P99_9, P99_99},
    series::{self, Member, Series},
    sharing,
    table::table,
};
use crate::{
    plan::{Against, Point, Show, Study},
    units::Size,
};

/// These keep their colours in every chart of every report.
const USUAL_VARIANTS: [&str; 10] = [
    "GPSPM polling",
    "GPSPM blocking",
    "APM",
    "FLUSH",
    "No flush",
    "perftest",
    "Local memory",
    "Copy polling",
    "Copy blocking",
    "Local disk",
];

/// One sweep's part of a series, as the legend and the charts show it.
struct Curve<'a> {
    name: String,
    style: Style,
    /// Each with the point in whose place it stands.
    points: Vec<(&'a Point, &'a Measured)>,
    client_hosts: usize,
}

pub fn section(comparison: &Comparison, study: &Study, id: &str) -> Result<Markup> {
    let (shared_settings, series) = series::split(study);
    let curves = curves(comparison, &series);
    let mut charted = charted(study);
    charted.extend(study.has_background().then_some(Metric::Background));
    let has_flushes = |it: &Curve| {
        it.points
            .iter()
            .any(|(_, it)| it.total.get(Metric::ServerFlush).is_some())
    };
    charted.retain(|&it| it != Metric::ServerFlush || curves.iter().any(has_flushes));
    let (mut figures, mut lacking) = (Vec::new(), Vec::new());
    for metric in charted.into_iter().filter(|_| !curves.is_empty()) {
        match figure(study, &curves, metric)? {
            Some(figure) => figures.push(figure),
            None => lacking.push(metric.name().to_lowercase()),
        }
    }
    let rows = series::rows(comparison, study.against, &series);
    Ok(html! {
        section id=(id) {
            h2 { (study.title) }
            p.aside { (shared_settings) (comparison.on_hosts) }
            @for sentence in capacity::sentences(comparison, study) { p { (sentence) } }
            @for sentence in sharing::sentences(comparison, study) { p { (sentence) } }
            (breakdown_bars::bars(&rows))
            @if !figures.is_empty() {
                ul.legend {
                    @for curve in &curves {
                        li { (chart::key(curve.style, study.against != Against::ServerCpu)?) span { (curve.name) } }
                    }
                }
                div.charts { @for figure in figures { (figure) } }
            }
            @if !lacking.is_empty() {
                p.remarks { "There were too few I/Os to draw " (lacking.join(" or ")) ": raise the plan's runtime." }
            }
            (remarks(comparison, study.against, &series))
            (answer_times::table(&rows))
            details open[comparison.several() || !comparison.on_hosts.is_empty()] {
                summary { "Figures" }
                (table(comparison, study, &series))
            }
        }
    })
}

fn charted(study: &Study) -> Vec<Metric> {
    let is_mix = study.points.iter().all(Point::is_mix);
    match (study.show, study.against) {
        (Show::Latency, Against::Throughput) => vec![P50, P99, P99_9],
        (Show::Latency, Against::ServerCpu) => vec![MEAN, P99],
        (Show::Latency, _) if is_mix => [MEAN, P99, P99_9, P99_99]
            .map(Metric::by_direction)
            .concat(),
        (Show::Latency, _) => vec![MEAN, Metric::ServerFlush, P50, P99, P99_9, P99_99],
        (Show::Bandwidth, _) if is_mix => [[BANDWIDTH, MEAN], BANDWIDTH.by_direction()].concat(),
        (Show::Bandwidth, Against::BlockSize) => vec![BANDWIDTH, Metric::Iops],
        (Show::Bandwidth, _) => vec![BANDWIDTH, MEAN],
    }
}

/// Every series of every sweep that has something to draw.
fn curves<'a>(comparison: &'a Comparison, all: &'a [Series]) -> Vec<Curve<'a>> {
    let all = all.iter().filter(|series| series.is_drawn);
    let own = all
        .clone()
        .filter(|it| !it.members[0].point.method.is_baseline());
    let settings: IndexSet<_> = own
        .clone()
        .chain(all.clone())
        .map(|it| &it.settings)
        .collect();
    let is_plain = own.clone().map(|it| &it.settings).all_equal();
    let one_variant = own.map(Series::variant).all_equal();
    let setting_of = |series: &Series| settings.get_index_of(&series.settings).unwrap_or(0);
    // Colour tells variants apart or, where there is only one, its settings.
    let subject = |series: &Series| {
        let by_setting = one_variant && !series.members[0].point.method.is_baseline();
        (
            series.variant(),
            if by_setting { setting_of(series) } else { 0 },
        )
    };
    let colours = colours(all.clone().map(subject).collect());

    let mut curves = Vec::new();
    for series in all {
        let (colour, setting) = (colours[&subject(series)], setting_of(series));
        let mut by_sweep = BTreeMap::<_, Vec<_>>::new();
        for Member { point, place, .. } in &series.members {
            for (sweep, measured) in comparison.at(point) {
                by_sweep.entry(sweep).or_default().push((place, measured));
            }
        }
        by_sweep.retain(|_, points| points.iter().any(|(_, it)| it.total.runs > 0));
        for (sweep, points) in by_sweep {
            let (name, shape) = match &comparison.sweeps[..] {
                [_] if is_plain => (series.name.clone(), colour),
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
                client_hosts: comparison.sweeps[sweep].client_hosts(),
            });
        }
    }
    curves
}

/// A colour of its own for each variant and setting. The first setting of a usual variant keeps
/// that variant's, and the others start with the colours that are needed least.
pub fn colours(subjects: IndexSet<(String, usize)>) -> HashMap<(String, usize), usize> {
    let usual = |(variant, setting): &(String, usize)| {
        USUAL_VARIANTS
            .iter()
            .position(|it| it == variant && *setting == 0)
    };
    let taken = subjects.iter().filter_map(usual).collect_vec();
    let mut free = [4, 5, 6, 3, 2, 1, 0]
        .into_iter()
        .chain(7..)
        .filter(|it| !taken.contains(it));
    let with_colour = |subject| {
        let colour = usual(&subject).or_else(|| free.next());
        (subject, colour.expect("numbers never end"))
    };
    subjects.into_iter().map(with_colour).collect()
}

/// `None` if no curve has this figure.
fn figure(study: &Study, curves: &[Curve], metric: Metric) -> Result<Option<Markup>> {
    let line = |curve: &Curve| {
        let mark = |&(place, measured): &(&Point, &Measured)| {
            Some(Mark {
                x: x_of(study.against, place, measured, curve.client_hosts)?,
                y: measured.total.get(metric)?.spread,
                hollow: !measured.signs().is_empty(),
            })
        };
        Line {
            style: curve.style,
            marks: curve.points.iter().map(mark).collect(),
        }
    };
    let lines = curves.iter().map(line).collect_vec();
    let marks = lines.iter().flat_map(|line| line.marks.iter().flatten());
    let (xs, mut ys): (Vec<_>, Vec<_>) = marks
        .flat_map(|Mark { x, y, .. }| [(x.least, y.least), (x.most, y.most)])
        .unzip();
    if xs.is_empty() {
        return Ok(None);
    }
    let bound = study.objective.map(capacity::bound);
    let rule = bound
        .filter(|&(bounded, _)| bounded == metric)
        .map(|(_, limit)| limit);
    ys.extend(rule);
    let higher = metric.more_is_better();
    let log = !higher || study.against == Against::BlockSize;
    Ok(Some(html! {
        figure {
            figcaption { (metric.name()) " (" @if higher { "higher" } @else { "lower" } " is better)" @if rule.is_some() { ". The dashed level is the objective" } }
            div role="img" aria-label={ (metric.name()) ". The table below has the same figures." } {
                (chart::chart(&x_axis(study, &xs), &measured_axis("", metric, &ys, log), &lines, rule)?)
            }
        }
    }))
}

/// A point that has missed its rate lies where it ran.
fn x_of(against: Against, place: &Point, measured: &Measured, hosts: usize) -> Option<Spread> {
    let spread = |metric| Some(measured.total.get(metric)?.spread);
    match against {
        Against::ServerCpu => spread(Metric::ServerCpu),
        Against::Throughput => spread(Metric::Iops),
        _ if against.is_pace() && measured.missed_rate => {
            let threads = f64::from(place.threads) * hosts as f64;
            let Spread { value, least, most } = spread(Metric::Iops).filter(|it| it.least > 0.0)?;
            let [value, least, most] = [value, least, most].map(|it| it * 1e3 / threads);
            Some(Spread { value, least, most })
        }
        _ => Some(Spread::exact(place.position(against)? as f64)),
    }
}

pub fn measured_axis(name: &str, metric: Metric, values: &[f64], log: bool) -> Axis {
    let (least, most) = values
        .iter()
        .copied()
        .minmax()
        .into_option()
        .unwrap_or_default();
    let middle = if least > 0.0 {
        10.0 * (least * most).sqrt()
    } else {
        most
    };
    let (unit, size) = metric.unit_for(middle.clamp(most / 1e3, most));
    Axis::fitting(format!("{name}{unit}"), size, (least, most), log)
}

fn x_axis(study: &Study, measured: &[f64]) -> Axis {
    let (title, log) = match study.against {
        Against::BlockSize => ("Block size", true),
        Against::Threads => ("Threads on each client host", true),
        Against::Depth => ("I/Os in flight on each thread", true),
        Against::QueuePairs => ("Queue pairs of each thread", true),
        Against::ServerThreads => ("Server threads", true),
        Against::Batch => ("I/Os submitted together", true),
        Against::ReadPercent => ("Reads, % of I/Os", false),
        Against::Rate => ("I/Os a second on each thread", true),
        Against::Load => ("Load, % of each CPU of the target", false),
        Against::Replicas => ("Servers", false),
        Against::Quorum => ("Servers in a quorum", false),
        Against::ArrivalRate => ("Arrivals a second on each thread", true),
        Against::ServerCpu => {
            return measured_axis("Server CPU, ", Metric::ServerCpu, measured, false);
        }
        Against::Throughput => {
            return measured_axis("Rate achieved, ", Metric::Iops, measured, false);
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
    Axis::through(title, positions.unique().map(tick).collect(), measured, log)
}

/// Each remark of each sweep once, with the points that it is about. Why a point could not run is
/// said once for the whole page.
fn remarks(comparison: &Comparison, against: Against, all: &[Series]) -> Markup {
    let mut subjects = IndexMap::<_, Vec<_>>::new();
    for Series { name, members, .. } in all {
        let mut places = IndexMap::<_, Vec<_>>::new();
        for Member { point, place, .. } in members {
            for (sweep, measured) in comparison.at(point).filter(|(_, it)| !it.impossible) {
                for remark in measured.remarks.iter().unique() {
                    places
                        .entry((sweep, remark))
                        .or_default()
                        .push(place.place(against));
                }
            }
        }
        for (key, places) in places {
            subjects
                .entry(key)
                .or_default()
                .push(match places.len() == members.len() {
                    true => name.clone(),
                    false => format!("{name} at {}", places.iter().flatten().join(", ")),
                });
        }
    }
    subjects.sort_by_cached_key(|&(sweep, _), _| sweep);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_series_takes_the_colour_of_another() {
        let subjects = [
            ("APM on fsync", 0),
            ("No flush", 0),
            ("APM", 0),
            ("APM", 1),
            ("perftest", 0),
        ];
        let subjects = subjects.map(|(variant, setting)| (variant.to_owned(), setting));
        let colours = colours(subjects.clone().into());
        assert_eq!(subjects.map(|it| colours[&it]), [6, 4, 2, 3, 5]);
    }
}
