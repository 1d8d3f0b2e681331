//! A study in a plan file, whose axes combine into points.

use std::mem;

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::{Itertools, iproduct};
use record::limits::{MAX_DEPTH, MAX_SERVERS};
use serde::{Deserialize, Deserializer, de::Error};
use toml::{Table, Value};

use super::{
    background::Background,
    fio_options::FioOptions,
    objective::Objective,
    point::Point,
    study::{BASELINES, MAX_OFFERED, MAX_POINTS_IN_A_STUDY, MAX_QUEUE_PAIRS, MAX_THREADS, Study},
    values::{Axis, One, Quorum, Rate, ServerThreads, Switch, Within, list},
    words::{Against, Baseline, DiskFlush, Method, Pattern, Persist, Process, Show, Wait, Wire},
};
use crate::units::Size;

/// The steps of a study against throughput that sets no pace of its own. They are closer together
/// where latency bends upwards.
const STEPS_TO_SATURATION: [u32; 8] = [10, 25, 50, 70, 80, 90, 95, 100];
/// Stands for a quorum until the point has its replicas.
const MAJORITY: u32 = u32::MAX;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StudyFile {
    title: Option<String>,
    show: Option<One<Show>>,
    against: Option<One<Against>>,
    method: Option<Axis<Method>>,
    wait: Option<Axis<Wait>>,
    block_size: Option<Axis<Size>>,
    threads: Option<Axis<Within<1, MAX_THREADS>>>,
    depth: Option<Axis<Within<1, MAX_DEPTH>>>,
    batch: Option<Axis<Within<1, MAX_DEPTH>>>,
    read_percent: Option<Axis<Within<0, 100>>>,
    pattern: Option<Axis<Pattern>>,
    rate: Option<Axis<Rate>>,
    load: Option<Axis<Within<0, 100>>>,
    wire: Option<Axis<Wire>>,
    persist: Option<Axis<Persist>>,
    append_log: Option<Axis<Switch>>,
    replicas: Option<Axis<Within<1, MAX_SERVERS>>>,
    quorum: Option<Axis<Quorum>>,
    arrival_rate: Option<Axis<Rate>>,
    offered: Option<Axis<Within<1, MAX_OFFERED>>>,
    arrival_process: Option<Axis<Process>>,
    disk_flush: Option<Axis<DiskFlush>>,
    queue_pairs: Option<Axis<Within<1, MAX_QUEUE_PAIRS>>>,
    breakdown: Option<Axis<Switch>>,
    server_threads: Option<Axis<ServerThreads>>,
    #[serde(default, deserialize_with = "backgrounds")]
    background: Option<Axis<Option<Background>>>,
    #[serde(default, deserialize_with = "fio_options")]
    fio: Option<Axis<FioOptions>>,
    baseline: Option<Axis<Method>>,
    objective: Option<One<Objective>>,
}

impl StudyFile {
    pub fn expand(mut self) -> Result<Study> {
        let One(show) =
            (self.show.take()).context("it needs show = \"latency\" or \"bandwidth\"")?;
        let One(against) =
            (self.against.take()).context("it needs against, as in against = \"depth\"")?;
        let needs_steps =
            against == Against::Throughput && self.rate.is_none() && self.arrival_rate.is_none();
        let steps = needs_steps.then(|| Axis(STEPS_TO_SATURATION.map(Within).into()));
        self.offered = self.offered.or(steps);
        let mut quorums = self.quorum.iter().flat_map(|Axis(quorums)| quorums);

        let title = || format!("The {show} against {against}").replace('_', " ");
        let baseline = |method| match method {
            Method::Local => Ok(Baseline::Local),
            Method::Perftest => Ok(Baseline::Perftest),
            _ => Err(anyhow!(BASELINES)),
        };
        let baselines = self
            .baseline
            .take()
            .into_iter()
            .flat_map(|Axis(methods)| methods);
        Ok(Study {
            title: self.title.take().unwrap_or_else(title),
            show,
            against,
            baselines: baselines.map(baseline).try_collect()?,
            objective: self.objective.take().map(|One(objective)| objective),
            majority: quorums.any(|it| matches!(it, Quorum::Majority)),
            points: self.points()?,
        })
    }

    fn points(self) -> Result<Vec<Point>> {
        let all = &mut vec![Point::default()];
        vary(all, self.breakdown, |it, on| it.breakdown = on.0)?;
        vary(all, self.persist, |it, persist| it.persist = persist)?;
        vary(all, self.method, |it, method| it.method = method)?;
        vary(all, self.wait, |it, wait| it.wait = wait)?;
        vary(all, self.disk_flush, |it, how| it.disk_flush = how)?;
        vary(all, self.wire, |it, wire| it.wire = wire)?;
        vary(all, self.pattern, |it, pattern| it.pattern = pattern)?;
        vary(all, self.append_log, |it, log| it.append_log = log.0)?;
        vary(all, self.fio, |it, options| it.fio = options)?;
        vary(all, self.background, |it, stream| it.background = stream)?;
        vary(all, self.server_threads, |it, count| {
            it.server_threads = count.0
        })?;
        vary(all, self.quorum, |it, quorum| {
            it.quorum = match quorum {
                Quorum::All => 0,
                Quorum::Majority => MAJORITY,
                Quorum::Of(servers) => servers,
            }
        })?;
        vary(all, self.replicas, |it, count| it.replicas = count.0)?;
        for point in all.iter_mut().filter(|it| it.quorum == MAJORITY) {
            point.quorum = point.majority();
        }
        vary(all, self.arrival_process, |it, how| {
            it.arrival_process = how
        })?;
        vary(all, self.arrival_rate, |it, rate| it.arrival_rate = rate.0)?;
        vary(all, self.offered, |it, step| it.offered = step.0)?;
        vary(all, self.load, |it, load| it.load = load.0)?;
        vary(all, self.rate, |it, rate| it.rate = rate.0)?;
        vary(all, self.read_percent, |it, mix| it.read_percent = mix.0)?;
        vary(all, self.threads, |it, threads| it.threads = threads.0)?;
        vary(all, self.queue_pairs, |it, count| it.queue_pairs = count.0)?;
        vary(all, self.depth, |it, depth| it.depth = depth.0)?;
        vary(all, self.batch, |it, batch| it.batch = batch.0)?;
        vary(all, self.block_size, |it, size| it.block_size = size)?;
        let most = |of: fn(&Point) -> u32| all.iter().map(of).max().unwrap_or(0);
        let (quorum, replicas) = (most(|it| it.quorum), most(|it| it.replicas));
        ensure!(
            quorum <= replicas,
            "quorum {quorum} is above replicas {replicas}, which counts all servers: raise replicas"
        );
        ensure!(
            all.iter().any(Point::is_open_loop)
                || all.iter().all(|it| it.arrival_process == Process::Fixed),
            "arrival_process does nothing without arrival_rate or offered: give one of them"
        );

        Ok(mem::take(all))
    }
}

/// Replaces each point with one for every value of the axis.
fn vary<T: Copy>(
    points: &mut Vec<Point>,
    axis: Option<Axis<T>>,
    set: fn(&mut Point, T),
) -> Result<()> {
    let Some(Axis(values)) = axis else {
        return Ok(());
    };
    check_count(points.len() * values.len())?;
    let with = |(&(mut point), &value)| {
        set(&mut point, value);
        point
    };
    *points = iproduct!(&*points, &values).map(with).collect();
    Ok(())
}

/// A table, or a list of them. `false`, `"none"` and `{}` stand for none.
fn tables<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    expand: fn(Table) -> Result<Vec<T>>,
) -> Result<Option<Axis<T>>, D::Error> {
    let mut all = Vec::new();
    for value in list(deserializer)? {
        let table = match value {
            Value::Table(table) => table,
            Value::Boolean(false) => Table::new(),
            Value::String(word) if word.trim().eq_ignore_ascii_case("none") => Table::new(),
            other => {
                let found = other.type_str();
                let why = format!("expected {{ key = value }} or \"none\", found {found}");
                return Err(Error::custom(why));
            }
        };
        all.extend(expand(table).map_err(Error::custom)?);
        check_count(all.len()).map_err(Error::custom)?;
    }
    Ok(Some(Axis(all)))
}

fn backgrounds<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Axis<Option<Background>>>, D::Error> {
    tables(deserializer, |table| {
        if table.is_empty() {
            return Ok(vec![None]);
        }
        Background::check_keys(table.keys()).map_err(|why| anyhow!(why))?;
        let has_own_method = table.contains_key("method");
        let workloads = StudyFile::deserialize(table)?.points()?.into_iter();
        Ok((workloads.map(|it| Some(Background::new(it, has_own_method)))).collect())
    })
}

fn fio_options<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Axis<FioOptions>>, D::Error> {
    tables(deserializer, |table| {
        let mut all = vec![Vec::new()];
        let axes = table.into_iter().map(|(name, values)| {
            Axis::<String>::deserialize(values).map(|Axis(values)| (name, values))
        });
        let axes: Vec<_> = axes.try_collect()?;
        for (name, values) in &axes {
            check_count(all.len() * values.len())?;
            let with = |(given, value): (&Vec<_>, _)| [given, &[(&**name, value)][..]].concat();
            all = iproduct!(&all, values.iter().map(String::as_str))
                .map(with)
                .collect();
        }
        (all.into_iter().map(FioOptions::new).try_collect()).map_err(|why| anyhow!(why))
    })
}

fn check_count(points: usize) -> Result<()> {
    if points > MAX_POINTS_IN_A_STUDY {
        bail!("its axes combine into more than {MAX_POINTS_IN_A_STUDY} points: split it");
    }
    Ok(())
}
