//! `fiorpma sweep`: runs a plan, saving each run as it ends.

mod consent;
mod dry_run;
mod exceptions;
mod fill;
mod jobs;
mod logins;
mod options;
mod perftest;
mod placement;
mod progress;
mod remote;
mod request;
mod resume;
mod run;
mod seating;
mod site;
mod terms;
mod trials;

use std::{
    collections::HashSet,
    iter::zip,
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::{Result, ensure};
use itertools::Itertools;
use record::{BackingKind, limits::MAX_RATE};

pub use options::Options;
use progress::Progress;
use request::Sweep;

use crate::{
    console::{print, tell},
    interrupt,
    plan::Point,
    report,
    results::{self, Exception, Lock, Manifest, Results, run::Status},
    units::counted,
};

pub fn run(options: &Options) -> Result<()> {
    let mut sweep = Sweep::new(options)?;
    let Some(folder) = options.out.as_deref().filter(|_| !options.dry_run) else {
        return Ok(print(&sweep.dry_run()?)?);
    };

    let lock = Lock::take(folder)?;
    let earlier = lock.earlier_sweep()?;
    if let Some(Results { manifest, .. }) = &earlier {
        sweep.fit(&manifest.site);
        sweep.keep_addresses_of(&manifest.setup);
        resume::ensure_same(folder, "plan", &manifest.plan, &sweep.plan)?;
        resume::ensure_same(folder, "setup", &manifest.setup, &sweep.setup)?;
        if options.label.is_some() {
            resume::ensure_same(folder, "label", &manifest.label, &options.label)?;
        }
    }
    // Read before Ctrl-C is caught, because a large folder takes a while.
    let done = earlier.as_ref().map(finished_runs).transpose()?;
    let done = done.unwrap_or_default();
    let results = match earlier {
        Some(finished) if missing_runs(&finished, &done).next().is_none() => {
            tell(&format!(
                "Nothing was run: the sweep in {}, started {}, is complete. To measure again, \
                 choose another --out.",
                folder.display(),
                finished.manifest.started
            ));
            return report::conclude_sweep(finished);
        }
        earlier => sweep.prepare(folder, earlier)?,
    };

    let failed = sweep
        .measure(&results, &done)
        .inspect_err(|_| tell("The runs so far are saved. The same command resumes."));
    let reported = report::conclude_sweep(results);
    let failed = failed?;
    reported?;
    ensure!(
        failed == 0,
        "{} failed, as the report shows. The same command tries them again",
        counted(failed, "run")
    );
    Ok(())
}

/// Runs, each as its point and its round.
type Runs = HashSet<(Point, u32)>;

fn runnable_points(results: &Results) -> Vec<Point> {
    let points = results.manifest.plan.points();
    points
        .filter(|point| !matches!(results.exception(point), Some(Exception::Impossible(_))))
        .collect()
}

fn finished_runs(results: &Results) -> Result<Runs> {
    let mut done = Runs::new();
    for point in runnable_points(results) {
        let saved = results.saved(&point)?.repeats.into_iter();
        let good = saved.filter(|&repeat| results.run(&point, repeat).is_ok());
        done.extend(good.map(|repeat| (point, repeat)));
    }
    Ok(done)
}

/// Round by round, and every other round backwards, so that a machine that drifts favours no point.
fn missing_runs<'a>(
    results: &Results,
    done: &'a Runs,
) -> impl Iterator<Item = (Point, u32)> + use<'a> {
    let mut points = runnable_points(results);
    let round = move |repeat| {
        let runs = points.iter().map(|&point| (point, repeat)).collect_vec();
        points.reverse();
        runs
    };
    let all = (1..=results.manifest.plan.repeats).flat_map(round);
    all.filter(|run| !done.contains(run))
}

impl Sweep<'_> {
    fn prepare(&mut self, folder: &Path, earlier: Option<Results>) -> Result<Results> {
        if let Some(Results { manifest, .. }) = &earlier {
            resume::ensure_same_release(folder, manifest)?;
        }
        self.announce_extents();
        interrupt::catch()?;
        self.log_in()?;
        tell("Checking the hosts.");
        let (site, holes) = self.survey()?;
        if let Some(results) = earlier {
            resume::ensure_same(folder, "site", &results.manifest.site, &site)?;
            self.get_consent(&site, &holes)?;
            self.fill(&holes)?;
            return Ok(results);
        }
        self.fit(&site);
        // An SSD answers a read of what was never written without going to its flash.
        let unwritten = zip(holes, site.servers())
            .map(|(holes, (.., backing))| holes || backing.kind == BackingKind::Block)
            .collect_vec();
        self.get_consent(&site, &unwritten)?;
        self.fill(&unwritten)?;
        let manifest = Manifest {
            format: results::FORMAT.into(),
            version: results::VERSION,
            commit: release::COMMIT.map(String::from),
            label: self.options.label.clone(),
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            setup: self.setup.clone(),
            exceptions: self.exceptions(&site)?,
            site,
            plan: self.plan.clone(),
        };
        self.options.fio.logins.ensure_connected()?;
        Results::create(folder, manifest)
    }

    /// Returns how many runs failed.
    fn measure(&self, results: &Results, done: &Runs) -> Result<usize> {
        let (site, exceptions) = (&results.manifest.site, &results.manifest.exceptions);
        let impossible = exceptions.values().filter_map(|it| match it {
            Exception::Impossible(why) => Some(why),
            Exception::ClientsBlock(_) => None,
        });
        let counts = impossible.clone().counts();
        for why in impossible.unique() {
            tell(&format!(
                "Leaving out {}: {why}.",
                counted(counts[why], "point")
            ));
        }

        let planned = runnable_points(results).len() * self.plan.repeats as usize;
        let mut progress = Progress::new(planned - done.len(), self.time_per_run());
        let mut failed = 0;
        for (point, repeat) in missing_runs(results, done) {
            progress.begin(&format!("round {repeat}, {point}"));
            let (status, transcripts) = match self.with_its_rate(point, results)? {
                Some(paced) => self.run_once(&paced, site)?,
                None => {
                    let error =
                        Some("its rate comes from the run with no rate limit, which failed".into());
                    (
                        Status {
                            error,
                            ..Status::starting()
                        },
                        Vec::new(),
                    )
                }
            };
            self.options.fio.logins.ensure_connected()?;
            let files = results::run::files(&status, transcripts)?;
            results.save_run(&point, repeat, &files)?;
            if let Some(error) = status.error {
                progress.tell(&format!("Failed: {point}: {error}"));
                failed += 1;
            }
        }
        Ok(failed)
    }

    fn time_per_run(&self) -> Duration {
        let remote = self.hosts().any(|(_, host)| host.is_fio_server());
        self.plan.run_length() + Duration::from_millis(if remote { 2500 } else { 400 })
    }

    /// Turns `offered` into an arrival rate, which is the same in every round.
    fn with_its_rate(&self, point: Point, results: &Results) -> Result<Option<Point>> {
        let Some(saturation) = point.saturation() else {
            return Ok(Some(point));
        };
        let share = f64::from(point.offered) / 100.0 / self.connections(&point) as f64;
        let rate = match results.first_good_run(&point)? {
            Some(earlier) => earlier.arrival_rate(),
            None => (results.first_good_run(&saturation)?).map(|run| (run.iops() * share) as u64),
        };
        Ok(rate.map(|rate| Point {
            arrival_rate: rate.clamp(1, MAX_RATE.into()) as u32,
            ..point
        }))
    }
}
