//! One run of one point: starts fio on every host, waits, and judges what came back.

use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow, bail, ensure};

use super::{Sweep, jobs::CONNECT_TIMEOUT};
use crate::{
    fio::{
        Crew, Cut, JobFile, Member, Output,
        output::{ERROR_TAG, Statistics},
        record::Record,
    },
    interrupt::Interrupted,
    plan::Point,
    results::run::Verdict,
};

const TIME_TO_END: Duration = Duration::from_secs(30);

/// The fio processes of a run. They are numbered as [`Sweep::hosts`] are, whichever started first.
struct Launch<'a> {
    crew: Crew<'a>,
    started: Vec<usize>,
}

/// Why a run did not reach its end.
enum Halt {
    /// This host's fio gave up. What the others say afterwards follows from that.
    Host(usize),
    Cut(Cut),
    NoFio(anyhow::Error),
}

impl Sweep<'_> {
    /// A run that fails has that in its verdict. An error ends the sweep.
    pub fn run_once(&self, point: &Point, jobs: &[JobFile]) -> Result<(Verdict, Vec<Output>)> {
        let started = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let mut launch = Launch {
            crew: Crew::new(&self.options.fio, "json+"),
            started: Vec::new(),
        };
        let ending = self.conduct(&mut launch, point, jobs);
        launch.crew.stop();

        let outputs: Vec<_> = (0..jobs.len())
            .map(|host| launch.member(host).map(Member::output).unwrap_or_default())
            .collect();
        let fault = |host: usize| {
            self.check(point, host, &outputs[host])
                .err()
                .map(|error| format!("{}: {error:#}", self.describe(host)))
        };
        let error = match ending {
            Ok(()) => (0..jobs.len()).rev().find_map(fault),
            Err(Halt::Host(host)) => {
                fault(host).or_else(|| Some(format!("{}: fio ended early", self.describe(host))))
            }
            Err(Halt::Cut(Cut::TimedOut)) => {
                Some("fio did not finish in time, and was stopped".into())
            }
            Err(Halt::Cut(Cut::Interrupted)) => bail!(Interrupted),
            Err(Halt::NoFio(error)) => return Err(error),
        };
        let connected = || {
            launch
                .crew
                .members()
                .iter()
                .flat_map(|member| member.said(": connected to "))
        };
        let skew = connected()
            .max()
            .zip(connected().min())
            .map_or(Duration::ZERO, |(last, first)| last - first);
        Ok((
            Verdict {
                started,
                error,
                start_skew_ms: skew.as_millis() as u64,
            },
            outputs,
        ))
    }

    fn conduct(&self, launch: &mut Launch, point: &Point, jobs: &[JobFile]) -> Result<(), Halt> {
        let start = |launch: &mut Launch, host: usize| {
            launch.started.push(host);
            launch
                .crew
                .start(
                    self.hosts().nth(host).expect("a job file for each host"),
                    &jobs[host],
                )
                .map_err(Halt::NoFio)
        };
        let servers = self.connections(point);
        let clients = 1..jobs.len();
        if clients.len() == 1 {
            // The target first, so that the client cannot reach somebody else's server on a port
            // that is taken.
            start(launch, 0)?;
            self.wait(launch, point, CONNECT_TIMEOUT, |_, target| {
                target.said(": listening on ").count() >= servers
            })?;
            start(launch, 1)?;
        } else {
            // A fio server takes up to a second to start a job. Clients that are already knocking
            // start together.
            clients
                .clone()
                .try_for_each(|client| start(launch, client))?;
            self.wait(launch, point, CONNECT_TIMEOUT, |host, client| {
                self.is_local(host) || client.said("Starting ").count() > 0
            })?;
            start(launch, 0)?;
        }
        let limit = CONNECT_TIMEOUT + self.plan.run_length() + TIME_TO_END;
        self.wait(launch, point, limit, |_, member| member.ended())
    }

    /// Until every fio that has been started is `ready`, or one has failed.
    fn wait(
        &self,
        launch: &mut Launch,
        point: &Point,
        limit: Duration,
        ready: impl Fn(usize, &Member) -> bool,
    ) -> Result<(), Halt> {
        let Launch { crew, started } = launch;
        let failed = |&(&host, member): &(&usize, &Member)| {
            member.said(ERROR_TAG).count() > 0
                || member.ended() && self.check(point, host, &member.output()).is_err()
        };
        let first_failed = |members: &[Member]| {
            started
                .iter()
                .zip(members)
                .find(failed)
                .map(|(&host, _)| host)
        };
        let all_ready = |members: &[Member]| {
            started
                .iter()
                .zip(members)
                .all(|(&host, member)| ready(host, member))
        };
        crew.wait_until(limit, |members| {
            all_ready(members) || first_failed(members).is_some()
        })
        .map_err(Halt::Cut)?;
        first_failed(crew.members()).map_or(Ok(()), |host| Err(Halt::Host(host)))
    }

    /// Goes by what fio printed: `fio --client` exits with 0 even when its jobs never started.
    fn check(&self, point: &Point, host: usize, output: &Output) -> Result<()> {
        let (name, expected) = if host == 0 {
            ("server", self.connections(point))
        } else {
            ("client", point.threads as usize)
        };
        let judge = || {
            let statistics = Statistics::parse(&output.json)?;
            ensure!(
                statistics.jobs(name).count() == expected && output.records.len() == expected,
                "not every job reported"
            );
            for record in &output.records {
                Record::parse(record)?
                    .job
                    .error
                    .map_or(Ok(()), |error| Err(anyhow!(error)))?;
            }
            for job in statistics.jobs(name) {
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
        judge().map_err(|error: anyhow::Error| output.complaint().map_or(error, anyhow::Error::msg))
    }
}

impl Launch<'_> {
    fn member(&self, host: usize) -> Option<&Member> {
        self.crew
            .members()
            .get(self.started.iter().position(|&started| started == host)?)
    }
}
