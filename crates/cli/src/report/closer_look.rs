//! The points behind the answers: their rate and worst latency over a run, and their distribution.

use std::{
    collections::BTreeMap,
    iter::zip,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use maud::{Markup, html};

use super::{
    axis::Axis,
    behind::{Group, Subject},
    chart::{self, Style, Trace},
    comparison::Comparison,
    dataset::Dataset,
    metric::{MEAN, Metric},
    section::{colours, measured_axis},
    timeline::{Timeline, Window},
};
use crate::{
    plan::Point,
    results::{Run, logs},
};

pub const TITLE: &str = "Behind the answers";

/// How many I/Os took about so many nanoseconds.
type Histogram = BTreeMap<u64, u128>;

struct Curve<'a> {
    name: &'a str,
    style: Style,
    /// Of all runs.
    histogram: Histogram,
    /// The name of the run that had the slowest I/O.
    run: String,
    timeline: Result<Timeline>,
}

pub fn section(comparison: &Comparison, groups: &[Group]) -> Result<Markup> {
    let read = |it| Curve::read_all(comparison, it);
    let all: Vec<_> = groups.iter().map(read).try_collect()?;
    let has_times = all.iter().flatten().any(|it| it.timeline.is_ok());
    let mut untimed = IndexMap::<_, IndexSet<_>>::new();
    for curve in all.iter().flatten() {
        if let Err(why) = &curve.timeline {
            untimed
                .entry(format!("{why:#}"))
                .or_default()
                .insert(curve.name);
        }
    }
    Ok(html! {
        section #behind {
            h2 { (TITLE) }
            @if has_times { p.aside {
                "One stall shows as a dip in the rate and a single peak in the latency. Slowness all the "
                "time shows as a latency that stays high. The charts over time are of the run that had "
                "the slowest I/O, and the percentiles are of all runs."
            } }
            @for (why, names) in &untimed {
                p.aside {
                    "There are no charts over time"
                    @if has_times || untimed.len() > 1 { " for " (names.iter().join("; ")) }
                    ": " (why) "."
                }
            }
            @for (it, curves) in zip(groups, &all) { (group(it, curves)?) }
        }
    })
}

fn group(group: &Group, curves: &[Curve]) -> Result<Markup> {
    let timed = curves
        .iter()
        .filter_map(|it| Some((it, it.timeline.as_ref().ok()?)));
    let timed = timed.collect_vec();
    let window = timed
        .iter()
        .map(|(_, it)| it.window_ms)
        .sorted()
        .dedup()
        .join(" or ");
    Ok(html! {
        h3 { (group.title) }
        p.aside { (group.workload) }
        ul.legend { @for it in curves { li { (chart::key(it.style, true)?) span { (it.name) } } } }
        div.charts {
            (over_time("I/O rate over the run", &timed, Metric::Iops, |it| Some(it.iops? / 1e3))?)
            (over_time(&format!("Worst latency in each {window} ms"), &timed, MEAN, |it| it.worst_us)?)
            (distribution(curves)?)
            @if !timed.is_empty() { (stalls(&timed)) }
        }
    })
}

impl<'a> Curve<'a> {
    fn read_all(comparison: &Comparison, group: &'a Group) -> Result<Vec<Self>> {
        let variants = group
            .subjects
            .iter()
            .map(|it| it.point.variant())
            .collect_vec();
        // Variants keep the colours that they have in the studies, if that tells the lines apart.
        let usual = colours(variants.iter().map(|it| (it.clone(), 0)).collect());
        let curve = |(index, it): (usize, &'a Subject)| {
            let colour = match usual.len() == variants.len() {
                true => usual[&(it.point.variant(), 0)],
                false => index,
            };
            Self::read(&comparison.sweeps[it.sweep], it, colour)
        };
        group.subjects.iter().enumerate().map(curve).collect()
    }

    fn read(sweep: &Dataset, subject: &'a Subject, colour: usize) -> Result<Self> {
        let (point, mut histogram) = (&subject.point, Histogram::new());
        let (mut slowest, mut its_folder) = ((0, 0), PathBuf::new());
        for folder in &sweep.points[point].run_folders {
            let run = Run::read(folder, point, sweep.client_hosts())?;
            let directions = run.client_jobs().flat_map(|it| [&it.read, &it.write]);
            for latency in directions.map(|it| &it.lat_ns) {
                for (&nanoseconds, &count) in &latency.bins {
                    *histogram.entry(nanoseconds).or_default() += u128::from(count);
                    // The slowest I/Os of two runs can share a bin.
                    if (nanoseconds, latency.max) > slowest {
                        slowest = (nanoseconds, latency.max);
                        its_folder.clone_from(folder);
                    }
                }
            }
        }
        histogram.retain(|_, count| *count > 0);
        Ok(Self {
            name: &subject.name,
            style: Style {
                colour,
                shape: colour,
                dashed: false,
            },
            histogram,
            run: its_folder
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into(),
            timeline: timeline(sweep, point, &its_folder),
        })
    }
}

fn timeline(sweep: &Dataset, point: &Point, run: &Path) -> Result<Timeline> {
    let threads = logs::read_all(run, point, sweep.client_hosts())?;
    ensure!(!threads.is_empty(), "the sweep kept no logs of its runs");
    Ok(Timeline::new(&threads, sweep.manifest.plan.runtime_ms))
}

fn over_time(
    title: &str,
    curves: &[(&Curve, &Timeline)],
    metric: Metric,
    value: fn(&Window) -> Option<f64>,
) -> Result<Markup> {
    let trace = |(curve, timeline): &(&Curve, &Timeline)| {
        let middle = |index: usize| (index as f64 + 0.5) * timeline.window_ms as f64;
        let windows = timeline.windows.iter().enumerate();
        Trace {
            style: curve.style,
            path: windows
                .map(|(index, it)| Some((middle(index), value(it)?)))
                .collect(),
        }
    };
    let lengths = curves
        .iter()
        .map(|(_, it)| it.window_ms * it.windows.len() as u64);
    let millis = lengths.max().unwrap_or(0) as f64;
    let (unit, size) = if millis < 2e3 {
        ("ms", 1.0)
    } else {
        ("s", 1e3)
    };
    let time = Axis::fitting(
        format!("Time into the run, {unit}"),
        size,
        (0.0, millis),
        false,
    );
    figure(
        title,
        &time,
        metric,
        &curves.iter().map(trace).collect_vec(),
    )
}

fn distribution(curves: &[Curve]) -> Result<Markup> {
    let trace = |curve: &Curve| Trace {
        style: curve.style,
        path: stretched(&curve.histogram).into_iter().map(Some).collect(),
    };
    let traces = curves.iter().map(trace).collect_vec();
    let ends = traces.iter().filter_map(|it| *it.path.last()?);
    let most = ends.map(|(nines, _)| nines).fold(0.0, f64::max);
    let tick = |nines: usize| {
        let percentile = match nines {
            0 => "0".into(),
            1 => "90".into(),
            2 => "99".into(),
            _ => format!("99.{}", "9".repeat(nines - 2)),
        };
        (nines as f64, percentile)
    };
    let ticks = (0..=most as usize).map(tick).collect();
    let x = Axis::through(
        "Percentile: % of I/Os within that latency",
        ticks,
        &[most],
        false,
    );
    figure(
        "Latency of all I/Os, with the tail stretched",
        &x,
        MEAN,
        &traces,
    )
}

/// The steps of a histogram, as microseconds over the number of nines in the percentile. The slowest
/// of a million I/Os is at six.
fn stretched(histogram: &Histogram) -> Vec<(f64, f64)> {
    let total: u128 = histogram.values().sum();
    let nines = |slower: u128| (total as f64 / slower.max(1) as f64).log10();
    let mut left = total;
    let step = |(&nanoseconds, count): (&u64, &u128)| {
        let from = nines(left);
        left -= count;
        [from, nines(left)].map(|it| (it, nanoseconds as f64 / 1e3))
    };
    histogram.iter().flat_map(step).collect()
}

/// Nothing, if there is nothing to draw.
fn figure(title: &str, x: &Axis, metric: Metric, traces: &[Trace]) -> Result<Markup> {
    let ys = traces.iter().flat_map(|it| it.path.iter().flatten());
    let ys = ys.map(|(_, y)| *y).collect_vec();
    Ok(html! {
        @if !ys.is_empty() {
            figure {
                figcaption { (title) }
                div role="img" aria-label=(title) {
                    (chart::traces(x, &measured_axis("", metric, &ys, !metric.more_is_better()), traces)?)
                }
            }
        }
    })
}

/// What the charts over time show, in figures.
fn stalls(curves: &[(&Curve, &Timeline)]) -> Markup {
    html! {
        div.scrolls { table.figures.stalls {
            thead { tr { th {} th { "Worst latency of a typical window" } th { "Worst of the run" } th { "Longest gap" } } }
            @for (curve, timeline) in curves {
                @let worst = timeline.windows.iter().filter_map(|it| it.worst_us).sorted_by(f64::total_cmp).collect_vec();
                tbody { tr {
                    th { (curve.name) small { "run " (curve.run) } }
                    @for micros in [worst.get(worst.len().saturating_sub(1) / 2), worst.last()] {
                        td { (micros.map_or("–".into(), |&it| MEAN.show(it))) }
                    }
                    td { @match timeline.longest_gap_ms() { 0 => "none", millis => { (millis) " ms" } } }
                } }
            }
        } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_nine_of_the_tail_gets_the_same_room() {
        let histogram = Histogram::from([(1000, 900), (5000, 90), (80_000, 10)]);
        assert_eq!(
            stretched(&histogram),
            [
                (0.0, 1.0),
                (1.0, 1.0),
                (1.0, 5.0),
                (2.0, 5.0),
                (2.0, 80.0),
                (3.0, 80.0)
            ]
        );
    }
}
