//! One run of one point: starts fio on every host, waits, and judges what came back.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use record::Record;

use super::{jobs::CONNECT_TIMEOUT, request::Sweep, terms::in_sweep_terms};
use crate::{
    fio::{
        BACKGROUND, JobFile, Message, Output, Process, Processes, Started, WaitError, output::Job,
    },
    interrupt::Interrupted,
    plan::{Method, Point},
    results::{
        End, Site,
        run::{Status, Transcript},
    },
};

/// Why a run did not reach its end.
enum Abort {
    /// This end's fio gave up. What the others say afterwards follows from that.
    End(usize),
    Wait(WaitError),
    Spawn(anyhow::Error),
}

fn arrivals(fios: &Processes, message: Message) -> impl Iterator<Item = Instant> {
    (fios.all.values()).flat_map(move |fio| fio.arrivals(message.clone()))
}

impl Sweep<'_> {
    /// A run that fails has that in its status. An error ends the sweep.
    pub fn run_once(&self, point: &Point, site: &Site) -> Result<(Status, Vec<Transcript>)> {
        let mut status = Status::starting();
        if point.method == Method::Perftest {
            let (error, transcripts) = self.run_perftest(point, site)?;
            return Ok((Status { error, ..status }, transcripts));
        }
        let ends = self.ends(point);
        let jobs = ends.iter().map(|&end| self.job_file(point, end, site));
        let jobs: Vec<_> = jobs.try_collect()?;
        let mut fios = Processes::new(&self.options.fio, "json+");
        let ending = self.run_jobs(&mut fios, point, &jobs);
        fios.stop();

        let transcript = |number: usize| Transcript {
            end: ends[number],
            job_file: jobs[number].text().into(),
            output: (fios.all.get(&number).map(Process::output)).unwrap_or_default(),
        };
        let transcripts = (0..ends.len()).map(transcript).collect_vec();
        let fault = |Transcript { end, output, .. }: &Transcript| {
            let error = self.check(point, *end, output).err()?;
            Some(self.blame(*end, &error))
        };
        status.error = match ending {
            Ok(()) => (transcripts.iter().rev().find_map(fault))
                .or_else(|| self.late_background(point, &fios)),
            Err(Abort::End(number)) => fault(&transcripts[number])
                .or_else(|| Some(format!("{}: fio ended early", self.describe(ends[number])))),
            Err(Abort::Wait(WaitError::TimedOut)) => {
                Some("fio did not finish in time, and was stopped".into())
            }
            Err(Abort::Wait(WaitError::Interrupted)) => bail!(Interrupted),
            Err(Abort::Spawn(error)) => return Err(error),
        };
        let span = arrivals(&fios, Message::Connected).minmax().into_option();
        status.start_skew_ms = span.map_or(0, |(first, last)| (last - first).as_millis() as u64);
        Ok((status, transcripts))
    }

    fn late_background(&self, point: &Point, fios: &Processes) -> Option<String> {
        let ramp = Duration::from_millis(self.ramp_time_ms(point));
        let measuring = arrivals(fios, Message::Connected).min()? + ramp;
        let last = arrivals(fios, Message::BackgroundConnected).max()?;
        let late = last.checked_duration_since(measuring)?.as_millis();
        Some(format!(
            "the background stream began {late} ms after the measuring: raise the plan's ramp_time"
        ))
    }

    pub fn blame(&self, end: End, error: &anyhow::Error) -> String {
        let why = in_sweep_terms(&format!("{error:#}"));
        format!("{}: {why}", self.describe(end))
    }

    /// The processes are numbered as [`Sweep::ends`] are.
    fn run_jobs(&self, fios: &mut Processes, point: &Point, jobs: &[JobFile]) -> Result<(), Abort> {
        let ends = self.ends(point);
        let start = |fios: &mut Processes, mut numbers: Range<usize>| {
            let started = numbers.try_for_each(|n| fios.start(n, self.host(ends[n]), &jobs[n]));
            started.map_err(Abort::Spawn)
        };
        let count = ends
            .iter()
            .filter(|it| matches!(it, End::Server(_)))
            .count();
        let (servers, clients) = (0..count, count..ends.len());
        if clients.len() == 1 {
            // The servers start first, so that a port that is taken is named as the cause.
            start(fios, servers)?;
            self.wait(fios, point, CONNECT_TIMEOUT, |server| {
                server.arrivals(Message::Listening).count() >= self.seating(point).server_threads
            })?;
            start(fios, clients)?;
        } else {
            // A fio server takes up to a second to start a job. Clients that are already connecting
            // start together.
            start(fios, clients)?;
            self.wait(fios, point, CONNECT_TIMEOUT, |client| {
                !client.host.is_fio_server() || client.arrivals(Message::Starting).count() > 0
            })?;
            start(fios, servers)?;
        }
        if point.background.is_some() {
            // A job prints its record as it ends.
            self.wait(fios, point, self.longest_run(), |fio| {
                let count = |wanted: fn(&Message) -> bool| {
                    fio.messages.iter().filter(|(it, _)| wanted(it)).count()
                };
                let is_server = count(|it| *it == Message::Listening) > 0;
                is_server || count(|it| matches!(it, Message::Record(_))) >= point.threads as usize
            })?;
            fios.ask_to_stop(count);
        }
        self.wait(fios, point, self.longest_run(), Process::ended)
    }

    /// Waits until every fio that has been started is `ready`, or one has failed.
    fn wait(
        &self,
        fios: &mut Processes,
        point: &Point,
        limit: Duration,
        ready: impl Fn(&Process) -> bool,
    ) -> Result<(), Abort> {
        let ends = self.ends(point);
        let failed = |&(&number, fio): &(&usize, &Process)| {
            let mut messages = fio.messages.iter();
            messages.any(|(it, _)| matches!(it, Message::EngineError(_)))
                || fio.ended() && self.check(point, ends[number], &fio.output()).is_err()
        };
        let first_failed = |all: &Started| all.iter().find(failed).map(|(&number, _)| number);
        let done = |all: &Started| all.values().all(&ready) || first_failed(all).is_some();
        fios.wait_until(limit, done).map_err(Abort::Wait)?;
        first_failed(&fios.all).map_or(Ok(()), |number| Err(Abort::End(number)))
    }

    /// Goes by what fio printed: `fio --client` exits with 0 even when its jobs never started.
    fn check(&self, point: &Point, end: End, output: &Output) -> Result<()> {
        let seating = self.seating(point);
        let (threads, beside) = match end {
            End::Server(_) => (seating.server_threads, 0),
            End::Client(0) => (point.threads as usize, seating.background_clients()),
            End::Client(_) => (point.threads as usize, 0),
            End::Local => (self.connections(point), 0),
        };
        let records = if end == End::Local {
            0
        } else {
            threads + beside
        };
        let judge = || {
            let jobs = Job::parse_all(&output.json, end.role())?;
            let background = match beside {
                0 => Vec::new(),
                _ => Job::parse_all(&output.json, BACKGROUND)?,
            };
            ensure!(
                (jobs.len(), background.len(), output.records.len()) == (threads, beside, records),
                "not every job reported"
            );
            for record in &output.records {
                if let Some(error) = Record::parse(record)?.job.error {
                    bail!(error);
                }
            }
            for Job {
                error, read, write, ..
            } in background
            {
                ensure!(error == 0, "the background stream ended with error {error}");
                ensure!(
                    read.bw_bytes + write.bw_bytes > 0.0,
                    "no I/O of the background stream completed: raise the plan's runtime"
                );
                ensure!(
                    read.runtime.max(write.runtime) < self.background_runtime_ms(),
                    "the background stream ended before the clients"
                );
            }
            for Job {
                error, read, write, ..
            } in jobs
            {
                ensure!(error == 0, "fio's job ended with error {error}");
                if !matches!(end, End::Server(_)) {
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
