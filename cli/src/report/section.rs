//! One study of the report: its legend, charts and remarks.

use anyhow::Result;
use maud::{Markup, html};

use super::{
    axis::Axis,
    chart::{self, Line, Mark, Spread, Style},
    dataset::{Dataset, Scope, client_hosts},
    figures::{BANDWIDTH, MEAN, Metric, P99, P99_9, P99_99},
    table,
};
use crate::{
    distinct,
    plan::{Against, Point, Show, Study},
    units::Size,
};

/// These keep their colours in every chart of every report.
const USUAL_VARIANTS: [&str; 3] = ["GPSPM polling", "GPSPM blocking", "APM"];

pub struct Section<'a> {
    pub study: Study,
    pub datasets: &'a [Dataset],
}

/// The points of a study that differ only along its axis.
pub struct Series {
    pub name: String,
    pub points: Vec<Point>,
}

impl<'a> Section<'a> {
    /// Studies of the same title and axes become one, with the points of all.
    pub fn all(datasets: &'a [Dataset]) -> Vec<Self> {
        let mut studies: Vec<Study> = Vec::new();
        for dataset in datasets {
            let of_others = studies.len();
            for study in &dataset.manifest.plan.studies {
                let same = |other: &&mut Study| {
                    (&other.title, other.show, other.against)
                        == (&study.title, study.show, study.against)
                };
                match studies[..of_others].iter_mut().find(same) {
                    Some(known) => {
                        known.points = distinct([&known.points[..], &study.points].concat())
                    }
                    None => studies.push(study.clone()),
                }
            }
        }
        studies
            .into_iter()
            .map(|study| Self { study, datasets })
            .collect()
    }

    pub fn charted(&self) -> &'static [Metric] {
        match (self.study.show, self.study.against) {
            (Show::Latency, Against::ServerCpu) => &[MEAN, P99],
            (Show::Latency, _) => &[MEAN, P99, P99_9, P99_99],
            (Show::Bandwidth, Against::BlockSize) => &[BANDWIDTH, Metric::Iops],
            (Show::Bandwidth, _) => &[BANDWIDTH, MEAN],
        }
    }

    /// A point's settings that are, or are not, `common` to the study. Its axis is neither.
    fn words(&self, point: &Point, common: bool) -> impl Iterator<Item = String> {
        let settings = point
            .settings()
            .into_iter()
            .enumerate()
            .filter(|(_, it)| it.axis != Some(self.study.against));
        settings.filter_map(move |(index, it)| {
            let everywhere = self
                .study
                .points
                .iter()
                .all(|other| other.settings()[index].words == it.words);
            (everywhere == common && !(common && it.plain)).then_some(it.words)
        })
    }

    pub fn series(&self) -> Vec<Series> {
        let mut all: Vec<Series> = Vec::new();
        for point in &self.study.points {
            let name = Vec::from_iter(
                [point.variant()]
                    .into_iter()
                    .chain(self.words(point, false)),
            )
            .join(", ");
            match all.iter_mut().find(|series| series.name == name) {
                Some(series) => series.points.push(*point),
                None => all.push(Series {
                    name,
                    points: vec![*point],
                }),
            }
        }
        all.iter_mut().for_each(|series| {
            series
                .points
                .sort_by_key(|point| point.position(self.study.against))
        });
        all
    }

    /// Where a point lies on the study's axis, in words.
    pub fn place(&self, point: &Point) -> Option<String> {
        point
            .settings()
            .into_iter()
            .find(|it| it.axis == Some(self.study.against))
            .map(|it| it.words)
    }

    /// Every series of every sweep that has something to draw, with its name in the legend and its
    /// look.
    fn drawn<'s>(&self, series: &'s [Series]) -> Vec<(&'a Dataset, &'s Series, String, Style)> {
        let variants = distinct(
            USUAL_VARIANTS
                .map(String::from)
                .into_iter()
                .chain(self.study.points.iter().map(Point::variant)),
        );
        let variant = |series: &Series| {
            variants
                .iter()
                .position(|it| *it == series.points[0].variant())
                .unwrap_or(0)
        };
        let settings = |series: &Series| Vec::from_iter(self.words(&series.points[0], false));
        let all_settings = distinct(series.iter().map(settings));
        let one_variant = series
            .iter()
            .all(|other| variant(other) == variant(&series[0]));

        let mut drawn = Vec::new();
        for series in series {
            let setting = all_settings
                .iter()
                .position(|it| *it == settings(series))
                .unwrap_or(0);
            let colour = variant(series) + if one_variant { setting } else { 0 };
            for (sweep, dataset) in self.datasets.iter().enumerate() {
                if series
                    .points
                    .iter()
                    .any(|point| dataset.point(point).is_some_and(|it| !it.total.is_empty()))
                {
                    let (name, shape) = match self.datasets.len() {
                        1 => (
                            series.name.clone(),
                            if all_settings.len() == 1 {
                                colour
                            } else {
                                setting
                            },
                        ),
                        sweeps => (
                            format!("{}: {}", dataset.label, series.name),
                            setting * sweeps + sweep,
                        ),
                    };
                    drawn.push((
                        dataset,
                        series,
                        name,
                        Style {
                            colour,
                            shape,
                            dashed: sweep > 0,
                        },
                    ));
                }
            }
        }
        drawn
    }

    fn mark(&self, dataset: &Dataset, point: &Point, metric: Metric) -> Option<Mark> {
        let spread = |metric| {
            let estimate = dataset.estimate(point, Scope::Total, metric)?;
            Some(Spread {
                value: estimate.value,
                least: estimate.least(),
                most: estimate.most(),
            })
        };
        let x = match point.position(self.study.against) {
            Some(position) => Spread {
                value: position as f64,
                least: position as f64,
                most: position as f64,
            },
            None => spread(Metric::ServerCpu)?,
        };
        Some(Mark {
            x,
            y: spread(metric)?,
            hollow: dataset.point(point)?.clients_block,
        })
    }

    fn figure(
        &self,
        drawn: &[(&Dataset, &Series, String, Style)],
        metric: Metric,
    ) -> Result<Markup> {
        let line = |(dataset, series, _, style): &(&Dataset, &Series, String, Style)| {
            let planned = series
                .points
                .iter()
                .filter(|point| dataset.point(point).is_some());
            Line {
                style: *style,
                marks: planned
                    .map(|point| self.mark(dataset, point, metric))
                    .collect(),
            }
        };
        let lines: Vec<_> = drawn.iter().map(line).collect();
        let extent = |pick: fn(&Mark) -> Spread| {
            let spreads = lines
                .iter()
                .flat_map(|line| line.marks.iter().flatten().map(pick));
            Vec::from_iter(spreads.flat_map(|spread| [spread.least, spread.most]))
        };
        let values = extent(|mark| mark.y);
        let log = !metric.more_is_better() || self.study.against == Against::BlockSize;
        let caption = format!(
            "{} ({} is better)",
            metric.name(),
            if metric.more_is_better() {
                "higher"
            } else {
                "lower"
            }
        );
        Ok(html! {
            figure {
                figcaption { (caption) }
                @if values.is_empty() {
                    p.empty { "Too few I/Os for this figure: raise the plan's runtime." }
                } @else {
                    div role="img" aria-label={ (metric.name()) ". The table below has the same figures." } {
                        (chart::chart(&self.x_axis(&extent(|mark| mark.x)), &Axis::fitting(metric.unit().into(), &values, log), &lines)?)
                    }
                }
            }
        })
    }

    fn x_axis(&self, measured: &[f64]) -> Axis {
        let against = self.study.against;
        let (title, log) = match against {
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
        let label = |position| {
            if against == Against::BlockSize {
                Size(position).to_string()
            } else {
                position.to_string()
            }
        };
        let positions = distinct(
            self.study
                .points
                .iter()
                .filter_map(|point| point.position(against)),
        );
        Axis::through(
            title,
            positions
                .into_iter()
                .map(|position| (position as f64, label(position)))
                .collect(),
            log,
        )
    }

    /// Each remark once, with the points that it is about.
    fn remarks(&self, all_series: &[Series]) -> Markup {
        let mut items = Vec::new();
        for dataset in self.datasets {
            let remarks = |point: &Point| {
                dataset
                    .point(point)
                    .map_or(&[][..], |measured| &measured.remarks)
            };
            for remark in distinct(self.study.points.iter().flat_map(remarks)) {
                let about = |series: &Series| {
                    let points: Vec<_> = series
                        .points
                        .iter()
                        .filter(|point| remarks(point).contains(remark))
                        .collect();
                    let places: Vec<_> = points
                        .iter()
                        .filter_map(|point| self.place(point))
                        .collect();
                    match points.len() {
                        0 => None,
                        all if all == series.points.len() => Some(series.name.clone()),
                        _ => Some(format!("{} at {}", series.name, places.join(", "))),
                    }
                };
                let about = Vec::from_iter(all_series.iter().filter_map(about)).join("; ");
                items.push(html! {
                    li.failed[remark.starts_with("Failed")] {
                        b { @if self.datasets.len() > 1 { (dataset.label) ": " } (about) "." } " " (remark) "."
                    }
                });
            }
        }
        html! { @if !items.is_empty() { ul.remarks { @for item in items { (item) } } } }
    }

    pub fn html(&self, id: &str) -> Result<Markup> {
        let series = self.series();
        let drawn = self.drawn(&series);
        let common = self
            .study
            .points
            .first()
            .map(|point| Vec::from_iter(self.words(point, true)).join(", "));
        let hosts = client_hosts(self.datasets);
        Ok(html! {
            section id=(id) {
                h2 { (self.study.title) }
                p.aside { (common.unwrap_or_default()) (hosts) }
                @if !drawn.is_empty() {
                    ul.legend {
                        @for (_, _, name, style) in &drawn {
                            li { (chart::key(*style, self.study.against != Against::ServerCpu)?) span { (name) } }
                        }
                    }
                    div.charts { @for &metric in self.charted() { (self.figure(&drawn, metric)?) } }
                }
                (self.remarks(&series))
                details open[self.datasets.len() > 1 || !hosts.is_empty()] {
                    summary { "Figures" }
                    (table::table(self, &series))
                }
            }
        })
    }
}
