//! One run of one point: starts fio on every host, waits, and judges what came back.

use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow, bail, ensure};
use record::Record;

use super::{Sweep, jobs::CONNECT_TIMEOUT};
use crate::{
    fio::{
        JobFile, Output, Process, Processes, WaitError,
        output::{ERROR_TAG, Job},
    },
    interrupt::Interrupted,
    plan::Point,
    results::run::Status,
};

const EXIT_TIMEOUT: Duration = Duration::from_secs(30);

/// The fio processes of a run. They are numbered as [`Sweep::hosts`] are, whichever started first.
struct ActiveRun<'a> {
    processes: Processes<'a>,
    started: Vec<usize>,
}

/// Why a run did not reach its end.
enum Abort {
    /// This host's fio gave up. What the others say afterwards follows from that.
    Host(usize),
    Wait(WaitError),
    Spawn(anyhow::Error),
}

impl Sweep<'_> {
    /// A run that fails has that in its status. An error ends the sweep.
    pub fn run_once(&self, point: &Point, jobs: &[JobFile]) -> Result<(Status, Vec<Output>)> {
        let started = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let mut run = ActiveRun {
            processes: Processes::new(&self.options.fio, "json+"),
            started: Vec::new(),
        };
        let ending = self.run_jobs(&mut run, point, jobs);
        run.processes.stop();

        let outputs: Vec<_> = (0..jobs.len())
            .map(|host| run.process(host).map(Process::output).unwrap_or_default())
            .collect();
        let fault = |host: usize| {
            self.check(point, host, &outputs[host])
                .err()
                .map(|error| format!("{}: {error:#}", self.describe(host)))
        };
        let error = match ending {
            Ok(()) => (0..jobs.len()).rev().find_map(fault),
            Err(Abort::Host(host)) => {
                fault(host).or_else(|| Some(format!("{}: fio ended early", self.describe(host))))
            }
            Err(Abort::Wait(WaitError::TimedOut)) => {
                Some("fio did not finish in time, and was stopped".into())
            }
            Err(Abort::Wait(WaitError::Interrupted)) => bail!(Interrupted),
            Err(Abort::Spawn(error)) => return Err(error),
        };
        let connected = || {
            run.processes
                .all()
                .iter()
                .flat_map(|process| process.said(": connected to "))
        };
        let skew = connected()
            .max()
            .zip(connected().min())
            .map_or(Duration::ZERO, |(last, first)| last - first);
        Ok((
            Status {
                started,
                error,
                start_skew_ms: skew.as_millis() as u64,
            },
            outputs,
        ))
    }

    fn run_jobs(&self, run: &mut ActiveRun, point: &Point, jobs: &[JobFile]) -> Result<(), Abort> {
        let start = |run: &mut ActiveRun, host: usize| {
            run.started.push(host);
            run.processes
                .start(
                    self.hosts().nth(host).expect("a job file for each host"),
                    &jobs[host],
                )
                .map_err(Abort::Spawn)
        };
        let servers = self.connections(point);
        let clients = 1..jobs.len();
        if clients.len() == 1 {
            // The target first, so that the client cannot reach somebody else's server on a port
            // that is taken.
            start(run, 0)?;
            self.wait(run, point, CONNECT_TIMEOUT, |_, target| {
                target.said(": listening on ").count() >= servers
            })?;
            start(run, 1)?;
        } else {
            // A fio server takes up to a second to start a job. Clients that are already connecting
            // start together.
            clients.clone().try_for_each(|client| start(run, client))?;
            self.wait(run, point, CONNECT_TIMEOUT, |host, client| {
                self.is_local(host) || client.said("Starting ").count() > 0
            })?;
            start(run, 0)?;
        }
        let limit = CONNECT_TIMEOUT + self.plan.run_length() + EXIT_TIMEOUT;
        self.wait(run, point, limit, |_, process| process.ended())
    }

    /// Until every fio that has been started is `ready`, or one has failed.
    fn wait(
        &self,
        run: &mut ActiveRun,
        point: &Point,
        limit: Duration,
        ready: impl Fn(usize, &Process) -> bool,
    ) -> Result<(), Abort> {
        let ActiveRun { processes, started } = run;
        let failed = |&(&host, process): &(&usize, &Process)| {
            process.said(ERROR_TAG).count() > 0
                || process.ended() && self.check(point, host, &process.output()).is_err()
        };
        let first_failed =
            |all: &[Process]| started.iter().zip(all).find(failed).map(|(&host, _)| host);
        let all_ready = |all: &[Process]| {
            started
                .iter()
                .zip(all)
                .all(|(&host, process)| ready(host, process))
        };
        processes
            .wait_until(limit, |all| all_ready(all) || first_failed(all).is_some())
            .map_err(Abort::Wait)?;
        first_failed(processes.all()).map_or(Ok(()), |host| Err(Abort::Host(host)))
    }

    /// Goes by what fio printed: `fio --client` exits with 0 even when its jobs never started.
    fn check(&self, point: &Point, host: usize, output: &Output) -> Result<()> {
        let (name, expected) = if host == 0 {
            ("server", self.connections(point))
        } else {
            ("client", point.threads as usize)
        };
        let judge = || {
            let jobs = Job::parse_all(&output.json, name)?;
            ensure!(
                jobs.len() == expected && output.records.len() == expected,
                "not every job reported"
            );
            for record in &output.records {
                Record::parse(record)?
                    .job
                    .error
                    .map_or(Ok(()), |error| Err(anyhow!(error)))?;
            }
            for job in jobs {
                ensure!(job.error == 0, "fio's job ended with error {}", job.error);
                if host > 0 {
                    let (ran, planned) = (
                        job.read.runtime.max(job.write.runtime),
                        self.plan.runtime_ms,
                    );
                    ensure!(
                        job.read.total_ios + job.write.total_ios > 0,
                        "no I/O completed within the runtime"
                    );
                    ensure!(
                        ran >= planned / 2,
                        "fio stopped after {ran} of {planned} ms"
                    );
                }
            }
            Ok(())
        };
        judge().map_err(|error: anyhow::Error| {
            output.error_message().map_or(error, anyhow::Error::msg)
        })
    }
}

impl ActiveRun<'_> {
    fn process(&self, host: usize) -> Option<&Process> {
        self.processes
            .all()
            .get(self.started.iter().position(|&started| started == host)?)
    }
}
