//! One run of one point: starts fio on every host, waits, and judges what came back.

use std::time::{Duration, SystemTime};

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use record::Record;

use super::{jobs::CONNECT_TIMEOUT, request::Sweep};
use crate::{
    fio::{Host, JobFile, Message, Output, Process, Processes, Started, WaitError, output::Job},
    interrupt::Interrupted,
    plan::Point,
    results::run::Status,
};

const EXIT_TIMEOUT: Duration = Duration::from_secs(30);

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
        let mut fios = Processes::new(&self.options.fio, "json+");
        let ending = self.run_jobs(&mut fios, point, jobs);
        fios.stop();

        let output = |host| fios.all.get(&host).map(Process::output).unwrap_or_default();
        let outputs = (0..jobs.len()).map(output).collect_vec();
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
        let connected = fios
            .all
            .values()
            .flat_map(|fio| fio.arrivals(Message::Connected));
        let span = connected.minmax().into_option();
        let start_skew_ms = span.map_or(0, |(first, last)| (last - first).as_millis() as u64);
        let status = Status {
            started,
            error,
            start_skew_ms,
        };
        Ok((status, outputs))
    }

    /// The processes are numbered as [`Sweep::hosts`] are.
    fn run_jobs(&self, fios: &mut Processes, point: &Point, jobs: &[JobFile]) -> Result<(), Abort> {
        let hosts = self.hosts().collect_vec();
        let start =
            |fios: &mut Processes, n| fios.start(n, hosts[n], &jobs[n]).map_err(Abort::Spawn);
        if hosts.len() == 2 {
            // The target starts first, so that the client cannot reach somebody else's server on a
            // port that is taken.
            start(fios, 0)?;
            self.wait(fios, point, CONNECT_TIMEOUT, |target| {
                target.arrivals(Message::Listening).count() >= self.connections(point)
            })?;
            start(fios, 1)?;
        } else {
            // A fio server takes up to a second to start a job. Clients that are already connecting
            // start together.
            (1..hosts.len()).try_for_each(|client| start(fios, client))?;
            self.wait(fios, point, CONNECT_TIMEOUT, |client| {
                client.host == Host::Local || client.arrivals(Message::Starting).count() > 0
            })?;
            start(fios, 0)?;
        }
        let limit = CONNECT_TIMEOUT + self.plan.run_length() + EXIT_TIMEOUT;
        self.wait(fios, point, limit, Process::ended)
    }

    /// Waits until every fio that has been started is `ready`, or one has failed.
    fn wait(
        &self,
        fios: &mut Processes,
        point: &Point,
        limit: Duration,
        ready: impl Fn(&Process) -> bool,
    ) -> Result<(), Abort> {
        let failed = |&(&host, fio): &(&usize, &Process)| {
            let mut messages = fio.messages.iter();
            messages.any(|(it, _)| matches!(it, Message::EngineError(_)))
                || fio.ended() && self.check(point, host, &fio.output()).is_err()
        };
        let first_failed = |all: &Started| all.iter().find(failed).map(|(&host, _)| host);
        let done = |all: &Started| all.values().all(&ready) || first_failed(all).is_some();
        fios.wait_until(limit, done).map_err(Abort::Wait)?;
        first_failed(&fios.all).map_or(Ok(()), |host| Err(Abort::Host(host)))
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
                if let Some(error) = Record::parse(record)?.job.error {
                    bail!(error);
                }
            }
            for Job {
                error, read, write, ..
            } in jobs
            {
                ensure!(error == 0, "fio's job ended with error {error}");
                if host > 0 {
                    let (ran, planned) = (read.runtime.max(write.runtime), self.plan.runtime_ms);
                    let ios = read.total_ios + write.total_ios;
                    ensure!(ios > 0, "no I/O completed within the runtime");
                    ensure!(
                        ran >= planned / 2,
                        "fio stopped after {ran} of {planned} ms"
                    );
                }
            }
            Ok(())
        };
        judge().map_err(|error| output.error_message().map_or(error, anyhow::Error::msg))
    }
}
