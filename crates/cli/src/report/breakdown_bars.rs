//! The breakdown on the page: its sentences among the answers, and a study's stacked bars.

use itertools::Itertools;
use maud::{Markup, html};
use record::{Breakdown, Parts};

use super::{
    answers::rivals, breakdown::Part, dataset::Dataset, highlights::weight, metric::MEAN,
    series::Row,
};
use crate::plan::Point;

/// A narrower piece of a bar has no room for its figure.
const LEAST_LABELLED_PERCENT: f64 = 12.0;

type Pick = fn(&Breakdown) -> Parts;
const SETS: [(&str, Pick); 2] = [("All I/Os", |it| it.all), ("The slowest 1%", |it| it.tail)];

impl Part {
    fn name(self) -> &'static str {
        [
            "Waiting in the queue",
            "Client",
            "Link",
            "Waiting for the server",
            "Medium",
        ][self as usize]
    }

    fn meaning(self, is_shm: bool) -> &'static str {
        match self {
            Self::Backlog => "the I/O waited in the client for room, behind earlier ones",
            Self::Client => "fio and the engine, before sending and after the answer",
            Self::Link if is_shm => "on shared memory, the copy",
            Self::Link => "the network and both cards",
            Self::ServerWait => "for its CPU, or behind other work",
            Self::Medium => "the server's flush, copy or disk",
        }
    }

    /// Where time is spent, with whatever else this part holds.
    fn place(self, parts: &Parts, is_shm: bool) -> &'static str {
        match self {
            Self::Backlog => "waiting in the client for room, behind earlier ones",
            Self::Client => "in the client",
            Self::Link if is_shm => "in the copy to shared memory",
            Self::Link if parts.medium_us.is_none() => "on the link and in the medium together",
            Self::Link => "on the link",
            Self::ServerWait if parts.link_us.is_none() => "on the link or waiting for the server",
            Self::ServerWait => "waiting for the server's CPU or behind its other work",
            Self::Medium => "in the medium (the server's flush, copy or disk)",
        }
    }

    fn percent(self, parts: &Parts) -> Option<f64> {
        Some(100.0 * self.alone(parts)? / parts.lat_us())
    }

    fn class(self) -> &'static str {
        self.field().trim_end_matches("_us")
    }
}

/// The points of the answer: the lightest that has a breakdown, under every variant.
pub fn lightest(sweep: &Dataset) -> Vec<Point> {
    let has_one = |point: &Point| {
        let measured = &sweep.points[point];
        !measured.is_doubtful && measured.breakdown.means().is_some()
    };
    let points = sweep.points.keys().copied().filter(has_one);
    let Some(first) = points.min_by_key(weight) else {
        return Vec::new();
    };
    let others = rivals(sweep, &first).filter(has_one);
    [first].into_iter().chain(others).unique().collect()
}

pub fn answer(sweep: &Dataset, whose: &str, on_hosts: &str) -> Option<String> {
    let points = lightest(sweep);
    let first = points.first()?;
    let ios = match first.read_percent {
        0 => "writes",
        100 => "reads",
        _ => "I/Os",
    };
    let mut last_place = String::new();
    let sentence = |point: &Point| {
        let tail = sweep.points[point].breakdown.means()?.tail;
        let shares = Part::ALL
            .into_iter()
            .filter_map(|it| Some((it, it.percent(&tail)?)));
        let mut largest = shares.sorted_by(|a, b| b.1.total_cmp(&a.1));
        let (part, percent) = largest.next()?;
        let (variant, mean) = (sweep.variant(point), MEAN.show(tail.lat_us()));
        let place_of = |part: Part| part.place(&tail, sweep.manifest.site.link.is_shm());
        // A backlog is no cause: any part that stalls makes one.
        let cause = largest.next().filter(|_| matches!(part, Part::Backlog));
        let cause =
            cause.map(|(it, _)| format!(", and the largest part of the rest {}", place_of(it)));
        let place = place_of(part).to_owned() + &cause.unwrap_or_default();
        let is_repeated = std::mem::replace(&mut last_place, place.clone()) == place;
        let place = if is_repeated {
            "in the same place"
        } else {
            &place
        };
        Some(match point == first {
            true => format!(
                "With {variant}{whose}, the slowest 1% of the {ios} take {mean} on average, and spend \
                 {percent:.0}% of that {place} ({}{on_hosts}).",
                Point {
                    breakdown: false,
                    ..*point
                }
                .workload()
            ),
            false => format!("With {variant} they take {mean}, {percent:.0}% of it {place}."),
        })
    };
    Some(points.iter().filter_map(sentence).join(" "))
}

pub fn bars(rows: &[Row]) -> Markup {
    let drawn = rows
        .iter()
        .filter_map(|it| Some((it, it.measured.breakdown.means()?)));
    let drawn = drawn.collect_vec();
    if drawn.is_empty() {
        return html! {};
    }
    let is_shm = drawn
        .iter()
        .all(|(row, _)| row.sweep.manifest.site.link.is_shm());
    let lacking = |part: Part| {
        let such = drawn.iter().filter(|(_, it)| part.of(&it.all).is_none());
        Some(such.map(|(row, _)| &row.name).join("; ")).filter(|it| !it.is_empty())
    };
    let has_backlog = drawn.iter().any(|(_, it)| it.all.backlog_us.is_some());
    let parts = &Part::ALL[usize::from(!has_backlog)..];
    html! {
        ul.legend {
            @for part in parts {
                li { span.swatch.(part.class()) {} span { (part.name()) span.aside { " (" (part.meaning(is_shm)) ")" } } }
            }
        }
        div.charts {
            @for (title, pick) in SETS {
                figure.stacks {
                    figcaption { (title) ": mean latency, and its parts" }
                    @for (row, breakdown) in &drawn { (bar(&row.name, &pick(breakdown))) }
                }
            }
        }
        ul.remarks {
            @if let Some(names) = lacking(Part::Medium) {
                li { b { (names) "." } " The server's CPU has no part in these I/Os, so Link also holds the time in the medium and any wait at the server." }
            }
            @if let Some(names) = lacking(Part::Link) {
                li { b { (names) "." } " The client cannot see when these requests reach the server, so Waiting for the server also holds the time on the link." }
            }
        }
        details {
            summary { "The parts, in figures" }
            div.scrolls { table.figures {
                thead { tr { th { "Point" } th { "Of" } @for part in parts { th { (part.name()) } } } }
                @for (row, breakdown) in &drawn { tbody { @for (index, (title, pick)) in SETS.iter().enumerate() {
                    tr {
                        @if index == 0 { th rowspan="2" { (row.name) } }
                        td { (title) }
                        @for part in parts { td { (part.alone(&pick(breakdown)).map_or("–".into(), |it| MEAN.show(it))) } }
                    }
                } } }
            } }
        }
    }
}

fn bar(name: &str, parts: &Parts) -> Markup {
    let piece = |part: Part| {
        let (micros, percent) = (part.alone(parts)?, part.percent(parts)?);
        Some(html! {
            span.(part.class()) style={ "width:" (format!("{percent:.2}")) "%" } title={ (part.name()) ": " (MEAN.show(micros)) } {
                @if percent >= LEAST_LABELLED_PERCENT { (format!("{percent:.0}%")) }
            }
        })
    };
    html! {
        p { span { (name) } b { (MEAN.show(parts.lat_us())) } }
        div.stack { @for piece in Part::ALL.into_iter().filter_map(piece) { (piece) } }
    }
}
