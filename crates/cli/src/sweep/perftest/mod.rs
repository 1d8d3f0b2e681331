//! One run of perftest: its server on the target, and its client on the one client host.

mod command;

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use itertools::Itertools;
use record::CpuList;

use super::{
    jobs::CONNECT_TIMEOUT,
    remote::{ErrorFile, is_plain},
    request::Sweep,
};
use crate::{
    fio::{Host, Message, Output, Processes, Program, WaitError},
    interrupt::{self, Interrupted},
    plan::Point,
    results::{End, Site, perftest::Perftest, run::Transcript},
};

/// Its server gives no sign when it listens, so the client is tried again for this long.
const START_TIMEOUT: Duration = Duration::from_secs(8);
const RETRY_INTERVAL: Duration = Duration::from_millis(150);
const SERVER: usize = 0;

impl Sweep<'_> {
    /// Returns why it failed, if it did.
    pub fn run_perftest(
        &self,
        point: &Point,
        site: &Site,
    ) -> Result<(Option<String>, Vec<Transcript>)> {
        let (fio, target) = (&self.options.fio, &self.setup.target);
        let command = self.perftest_command(point, site.card(End::Server(0)));
        let cpus = self.placement(End::Server(0), site).cpus;
        let (mut all, mut job_file) = (Processes::new(fio, "normal"), String::new());
        let remote = target.is_fio_server().then(ErrorFile::new).transpose()?;
        if let Some(errors) = &remote {
            // A card's name comes from the other host.
            for word in &command {
                ensure!(
                    is_plain(word),
                    "perftest cannot be given {word:?} through fio: rename the device"
                );
            }
            let jobs = errors.job(&command.join(" "), cpus, self.longest_run());
            all.start(SERVER, target, &jobs)?;
            job_file = jobs.text().into();
            // A busy fio server may take longer to get there than the client is tried for.
            _ = all.wait_until(CONNECT_TIMEOUT, |all| {
                all[&SERVER].ended() || all[&SERVER].arrivals(Message::ProgramStarted).count() > 0
            });
        } else if let Err(error) = spawn(&mut all, SERVER, target, &pinned(cpus, &command)) {
            return Ok((Some(format!("{error:#}")), Vec::new()));
        }
        let (error, client) = self.run_perftest_client(&mut all, point, site);
        all.stop();

        let mut server = all.all[&SERVER].output();
        let said = match remote {
            Some(errors) => errors.take(fio, target)?,
            None => all.all[&SERVER].stderr().lines().map(str::trim).join(" "),
        };
        ensure!(!interrupt::requested(), Interrupted);
        server.log = format!("$ {}\n{}", command.join(" "), server.log);
        if target.is_fio_server() {
            server.log += &format!("{said}\n");
        }
        let said = server.error_message().unwrap_or(said);
        let error = error.map(|error| match said.is_empty() {
            true => error,
            false => format!("{error}, and on {}: {said}", self.describe(End::Server(0))),
        });
        let transcripts = vec![
            Transcript {
                end: End::Server(0),
                job_file,
                output: server,
            },
            Transcript {
                end: End::Client(0),
                job_file: String::new(),
                output: client,
            },
        ];
        Ok((error, transcripts))
    }

    fn run_perftest_client(
        &self,
        all: &mut Processes,
        point: &Point,
        site: &Site,
    ) -> (Option<String>, Output) {
        let mut command = self.perftest_command(point, site.card(End::Client(0)));
        command.extend(["--", self.perftest_address()].map(String::from));
        let command = pinned(self.placement(End::Client(0), site).cpus, &command);
        let host = self.host(End::Client(0));
        let (began, mut attempt) = (Instant::now(), SERVER);
        loop {
            attempt += 1;
            _ = all.wait_until(RETRY_INTERVAL, |_| false);
            if let Err(error) = spawn(all, attempt, host, &command) {
                return (Some(format!("{error:#}")), Output::default());
            }
            let waited = all.wait_until(self.longest_run(), |all| all[&attempt].ended());
            let (client, server) = (&all.all[&attempt], &all.all[&SERVER]);
            let mut output = client.output();
            let error = Perftest::parse(&output.log, point).err().map(|_| {
                let cause = match waited {
                    Ok(()) => client.stderr().lines().map(str::trim).take(3).join("; "),
                    Err(_) => format!("it hung for {} s", self.longest_run().as_secs()),
                };
                format!(
                    "{}, whose perftest gave no figures ({cause})",
                    host.in_words()
                )
            });
            let is_hopeless = waited == Err(WaitError::Interrupted)
                || server.ended()
                || began.elapsed() > START_TIMEOUT;
            if error.is_none() || is_hopeless {
                output.log = format!("$ {}\n{}", command.join(" "), output.log);
                return (error, output);
            }
        }
    }
}

fn pinned(cpus: Option<&CpuList>, command: &[String]) -> Vec<String> {
    let taskset = cpus.map(|cpus| ["taskset".into(), "-c".into(), cpus.to_string()]);
    (taskset.into_iter().flatten().chain(command.to_vec())).collect()
}

fn spawn(all: &mut Processes, number: usize, host: &Host, words: &[String]) -> Result<()> {
    let spawned = all.spawn(number, host, Program::Named(words[0].clone()), &words[1..]);
    spawned.map_err(|error| anyhow!("{}, which {error:#}", host.in_words()))
}
