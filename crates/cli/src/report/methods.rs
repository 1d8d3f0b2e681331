//! What the names of the variants mean.

use itertools::Itertools;
use maud::{Markup, html};

use super::comparison::Comparison;
use crate::plan::{Method, Persist, Point, Wait};

/// A word of a variant's name, and the rest of a sentence that begins with it.
pub type Term = (&'static str, &'static str);

pub const PERCENTILES: Term = (
    "p99",
    "is the latency that 99% of the I/Os stay within, and p50 that of half of them.",
);

const CLIENTS_BLOCKED: Term = (
    "Clients blocked (†)",
    "means that the clients slept until each answer came, for lack of CPUs, which adds to latency.",
);

/// The terms in the names of all that has run.
pub fn of_measured(comparison: &Comparison) -> Vec<Term> {
    let ran = |point: &&Point| comparison.at(point).any(|(_, it)| !it.impossible);
    let terms = comparison
        .planned
        .keys()
        .filter(ran)
        .map(terms)
        .unique()
        .collect_vec();
    // Methods first, then the ways to wait, then the rest.
    let in_place = |place: usize| terms.iter().filter_map(move |it| it[place]);
    let mut points = comparison.sweeps.iter().flat_map(|it| it.points.values());
    let blocked = points.any(|it| it.clients_block).then_some(CLIENTS_BLOCKED);
    (0..4).flat_map(in_place).unique().chain(blocked).collect()
}

pub fn of_method(point: &Point) -> Option<Term> {
    let [own, .., baseline] = terms(point);
    own.or(baseline)
}

/// The method, the server's way to wait, when writes are flushed, and the baseline.
fn terms(point: &Point) -> [Option<Term>; 4] {
    let method = match (point.method, point.wait) {
        (Method::Gpspm, _) => (
            "GPSPM",
            "has the server's CPU make each write durable, and then answer.",
        ),
        (Method::Apm, _) => (
            "APM",
            "has the server's network card flush each write, prompted by a read, with no help from its CPU.",
        ),
        (Method::Flush, _) => (
            "FLUSH",
            "has the server's network card flush each write, prompted by RDMA's FLUSH operation.",
        ),
        (Method::Copy, _) => (
            "Copy",
            "has the server's CPU copy each write from a buffer into the medium, and then answer.",
        ),
        (Method::Local, Wait::Blocking) => (
            "Local memory",
            "is a baseline: the server writing its own memory, with no network.",
        ),
        (Method::Local, _) => (
            "Local disk",
            "is a baseline: the server writing its own disk, with no network.",
        ),
        (Method::Perftest, _) => (
            "perftest",
            "is a baseline: the network alone, with nothing made durable.",
        ),
    };
    let wait = match point.wait {
        Wait::Polling => (
            "Polling",
            "keeps a CPU of the server busy looking for requests.",
        ),
        Wait::Spin { .. } => ("Spinning", "polls for the time given, and then sleeps."),
        Wait::Blocking => (
            "Blocking",
            "lets the server sleep until a request wakes it.",
        ),
    };
    let persist = match point.persist {
        Persist::Write => None,
        Persist::Fsync => Some((
            "On fsync",
            "makes writes durable in groups, when the client asks.",
        )),
        Persist::Never => Some(("No flush", "sends writes and never makes them durable.")),
    };
    let (variant, is_baseline) = (point.variant(), point.method.is_baseline());
    let is_named = |(word, _): &Term| variant.to_lowercase().contains(&word.to_lowercase());
    [
        Some(method).filter(|_| !is_baseline && variant.starts_with(method.0)),
        Some(wait).filter(is_named),
        persist.filter(is_named),
        is_baseline.then_some(method),
    ]
}

pub fn paragraph(terms: &[Term]) -> Markup {
    html! { p.methods { @for (word, meaning) in terms { b { (word) } " " (meaning) " " } } }
}
