//! The report's answers, in sentences.

use std::{cmp::Reverse, iter::once};

use itertools::Itertools;
use record::LinkKind;

use super::{
    breakdown_bars, capacity, changes,
    comparison::Comparison,
    dataset::Dataset,
    highlights::{Picks, has_queueing, variants, weight},
    metric::{BANDWIDTH, Io, MEAN, Metric, P50, P99},
    releases, sharing,
};
use crate::{
    plan::{Method, Persist, Point, Wait},
    units::rounded,
};

/// A variant's points of the most bandwidth: among all its workloads, and among the plainest.
const PEAKS: [fn(&Picks) -> Point; 2] = [|it| it.bandwidth.best, |it| it.bandwidth.plain];

/// Each with its topic. None rests on a point that is in doubt, unless it says so.
pub fn answers(comparison: &Comparison) -> Vec<(&'static str, String)> {
    let on_hosts = &comparison.on_hosts;
    let studies = comparison.studies();
    let shared = (studies.iter()).flat_map(|it| sharing::sentences(comparison, it));
    let load = studies
        .iter()
        .flat_map(|it| capacity::sentences(comparison, it));
    let load = load.map(|it| ("Load", Some(it)));
    let load = load.chain(shared.map(|it| ("Sharing", Some(it))));
    let all = match &comparison.sweeps[..] {
        [sweep] => {
            let picks = picks(comparison);
            let first = [
                ("Latency", latency(sweep, &picks, on_hosts)),
                ("Slow writes", breakdown_bars::answer(sweep, "", on_hosts)),
                ("Bandwidth", bandwidth(sweep, &picks, on_hosts)),
            ];
            let last = [
                ("Cost of the flush", flush_cost(sweep, on_hosts)),
                ("Commits", commits(sweep, on_hosts)),
            ];
            first.into_iter().chain(load).chain(last).collect_vec()
        }
        sweeps => {
            let changes = (1..sweeps.len()).flat_map(|it| {
                [
                    ("Change", changes::counts(comparison, it)),
                    ("Overall", changes::overall(comparison, it)),
                    ("Releases", releases::difference(&sweeps[0], &sweeps[it])),
                ]
            });
            let slow = sweeps.iter().map(|it| {
                let whose = capacity::whose(comparison, it);
                ("Slow writes", breakdown_bars::answer(it, &whose, on_hosts))
            });
            changes.chain(slow).chain(load).collect()
        }
    };
    all.into_iter()
        .filter_map(|(topic, text)| Some((topic, text?)))
        .collect()
}

fn picks(comparison: &Comparison) -> Vec<Picks> {
    let variants = variants(comparison).into_iter();
    variants.filter_map(|it| it.picks).collect()
}

/// The points behind one sweep's answers on latency, bandwidth, the cost of the flush and commits.
/// Their rivals are among them even if in doubt, since a look at the run may show why.
pub fn points(comparison: &Comparison) -> [Vec<Point>; 4] {
    let (sweep, picks) = (&comparison.sweeps[0], picks(comparison));
    let with_rivals = |point: Point| once(point).chain(rivals(sweep, &point));
    let peaks = PEAKS.iter().filter_map(|pick| widest(sweep, &picks, *pick));
    let bare = unflushed(sweep).filter(|_| flush_cost(sweep, "").is_some());
    [
        fastest(sweep, &picks)
            .into_iter()
            .flat_map(with_rivals)
            .collect_vec(),
        peaks.map(|(point, _)| point).collect(),
        bare.into_iter().flat_map(with_rivals).collect(),
        logs(sweep)
            .into_iter()
            .flatten()
            .flat_map(|it| rivals(sweep, &it))
            .collect(),
    ]
}

/// Such as "1.2 µs with GPSPM polling, and 8.1 µs with APM".
fn means(sweep: &Dataset, points: impl IntoIterator<Item = Point>) -> Option<String> {
    let means = points
        .into_iter()
        .filter_map(|it| Some((it, sweep.trusted_value(&it, MEAN)?)));
    let sorted = means.sorted_by(|a, b| a.1.total_cmp(&b.1));
    let clauses =
        sorted.map(|(it, mean)| format!("{} with {}", MEAN.show(mean), sweep.variant(&it)));
    match &clauses.collect_vec()[..] {
        [] => None,
        [only] => Some(only.clone()),
        [first @ .., last] => Some(format!("{} and {last}", first.join(", "))),
    }
}

/// The same workload under every variant, as far as it persists each write.
pub fn rivals<'a>(sweep: &'a Dataset, of: &Point) -> impl Iterator<Item = Point> + use<'a> {
    let of = *of;
    let is_rival = move |it: &Point| {
        let same = Point {
            method: of.method,
            wait: of.wait,
            persist: of.persist,
            ..*it
        };
        let is_side_line = matches!(it.wait, Wait::Spin { .. }) && it.wait != of.wait;
        same == of && it.persist == Persist::Write && !it.method.is_baseline() && !is_side_line
    };
    sweep.points.keys().copied().filter(is_rival)
}

fn shares(sweep: &Dataset, point: &Point, metric: Metric) -> String {
    let clause = |(baseline, share): (Method, f64)| {
        let name = match (baseline, &sweep.manifest.site.disk) {
            (Method::Local, None) => "local memory",
            (Method::Local, Some(_)) => "the local disk",
            _ => "perftest",
        };
        match share < 1.0 {
            true => format!("{}% of that of {name}", rounded(100.0 * share)),
            false => format!("{} times that of {name}", rounded(share)),
        }
    };
    let what = if metric == MEAN { "mean" } else { "figure" };
    match sweep.shares(point, metric).map(clause).join(" and ") {
        none if none.is_empty() => none,
        shares => format!(" That {what} is {shares}."),
    }
}

fn queueing(point: &Point) -> &'static str {
    match has_queueing(point) {
        true => {
            " That is the time under load, which includes queueing behind other I/Os. The sweep has \
             no reliable figure for one I/O at a time (depth 1, with no arrival rate)."
        }
        false => "",
    }
}

fn fastest(sweep: &Dataset, picks: &[Picks]) -> Option<Point> {
    let lightest = picks.iter().map(|it| it.lightest).min_set_by_key(weight);
    let mean = |it: &Point| sweep.trusted_value(it, MEAN).unwrap_or(f64::MAX);
    lightest
        .into_iter()
        .min_by(|a, b| mean(a).total_cmp(&mean(b)))
}

fn latency(sweep: &Dataset, picks: &[Picks], on_hosts: &str) -> Option<String> {
    let point = fastest(sweep, picks)?;
    let show = |metric: Metric| Some(metric.show(sweep.trusted_value(&point, metric)?));
    let mut text = format!(
        "With {}, the mean is {}, p50 {} and p99 {} ({}{on_hosts}).",
        sweep.variant(&point),
        show(MEAN)?,
        show(P50)?,
        show(P99)?,
        point.workload()
    );
    text += queueing(&point);
    text += &shares(sweep, &point, MEAN);
    let sync = show(Metric::Sync).filter(|_| point.persist == Persist::Fsync);
    text.extend(
        sync.map(|it| format!(" Those writes wait for no flush: a sync takes a mean of {it}.")),
    );
    let whose = match point.replicas {
        1 => "The server's own flush",
        _ => "The flush of the quorum's slowest server",
    };
    let write = show(Metric::Mean(Io::Writes));
    let write = write.filter(|_| point.is_mix() && point.persist == Persist::Write);
    let whole = String::from_iter(write.map(|it| format!(" of a write's {it}")));
    text.extend(show(Metric::ServerFlush).map(|it| format!(" {whose} takes {it}{whole}.")));
    let others = means(sweep, rivals(sweep, &point).filter(|it| *it != point));
    text.extend(others.map(|others| format!(" By comparison, the mean is {others}.")));
    Some(text)
}

fn widest(sweep: &Dataset, picks: &[Picks], pick: fn(&Picks) -> Point) -> Option<(Point, f64)> {
    let best = picks.iter().map(pick);
    let best = best.filter_map(|it| Some((it, sweep.trusted_value(&it, BANDWIDTH)?)));
    best.max_by(|a, b| a.1.total_cmp(&b.1))
}

fn bandwidth(sweep: &Dataset, picks: &[Picks], on_hosts: &str) -> Option<String> {
    let most = |pick| {
        let (point, most) = widest(sweep, picks, pick)?;
        let excess = sweep.points[&point].excess_percent;
        // An offered load is a share of what was reached without one.
        let note = match point.is_held_back() && point.offered == 0 {
            true => " The plan set that pace, so more may be possible.".into(),
            false => shares(sweep, &point, BANDWIDTH),
        };
        Some(format!(
            "{}, with {} ({}{on_hosts}){}.{note}",
            BANDWIDTH.show(most),
            sweep.variant(&point),
            point.workload(),
            String::from_iter(excess.map(|it| format!(", which may be up to {it}% too high"))),
        ))
    };
    let (of_all, plain) = (most(PEAKS[0])?, most(PEAKS[1])?);
    Some(match of_all == plain {
        true => format!("The most is {of_all}"),
        false => {
            format!("The most is {of_all} On its simplest workloads, the sweep reached {plain}")
        }
    })
}

/// The sound points that write, and whose rivals have the same load. An offered load is a share of
/// each variant's own saturation.
fn comparable(sweep: &Dataset) -> impl Iterator<Item = Point> {
    let points = sweep.points.keys().copied();
    points.filter(|it| {
        it.read_percent < 100 && it.offered == 0 && sweep.trusted_value(it, MEAN).is_some()
    })
}

fn unflushed(sweep: &Dataset) -> Option<Point> {
    let is_staged = |point: &Point| sweep.manifest.site.is_staged(point);
    // On shm and iWARP, a write that waits for no flush makes no round trip, unless it is staged.
    let makes_round_trips = |point: &Point| {
        let mut links = (0..point.replicas as usize).map(|it| sweep.manifest.site.server(it).1);
        is_staged(point) || links.all(|it| !it.is_shm() && it.kind != Some(LinkKind::Iwarp))
    };
    comparable(sweep)
        .filter(|it| it.persist == Persist::Never && makes_round_trips(it))
        .min_by_key(|it| (is_staged(it), weight(it)))
}

fn flush_cost(sweep: &Dataset, on_hosts: &str) -> Option<String> {
    let bare = unflushed(sweep)?;
    let is_staged = sweep.manifest.site.is_staged(&bare);
    // The method and the wait are a part of a staged write's time, with or without a flush.
    let is_alike = |it: &Point| !is_staged || (it.method, it.wait) == (bare.method, bare.wait);
    Some(format!(
        "Without a flush{} the mean is {} ({}{on_hosts}). A flush makes it {}.{}",
        sweep.points[&bare].how_clients_waited(),
        MEAN.show(sweep.trusted_value(&bare, MEAN)?),
        bare.workload(),
        means(sweep, rivals(sweep, &bare).filter(is_alike))?,
        queueing(&bare)
    ))
}

/// A log on one server, and on the most that were measured.
fn logs(sweep: &Dataset) -> Option<[Point; 2]> {
    let logs = comparable(sweep).filter(|it| it.append_log);
    let point = logs.min_by_key(|it| (Reverse(it.replicas), weight(it)))?;
    let alone = Point {
        replicas: 1,
        quorum: 0,
        ..point
    };
    Some([alone, point])
}

fn commits(sweep: &Dataset, on_hosts: &str) -> Option<String> {
    let [alone, point] = logs(sweep)?;
    let clause = |point: Point| {
        let place = match point.replicas {
            1 => "one server".into(),
            servers => format!("{} of {servers} servers", point.needed_servers()),
        };
        let means = means(sweep, rivals(sweep, &point))?;
        Some(format!("commits on {place} in a mean of {means}"))
    };
    let mut clauses = [alone, point].into_iter().unique().filter_map(clause);
    let workload = Point {
        append_log: false,
        ..alone
    }
    .workload();
    Some(format!(
        "A log record ({workload}{on_hosts}) {}.",
        clauses.join(". It ")
    ))
}
