//! Runs several fio processes side by side, and leaves none behind.

use std::{
    sync::mpsc::{Receiver, Sender, channel},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use indexmap::IndexMap;

use super::{
    child::{Child, Event, Files, Stop},
    host::Host,
    job_file::JobFile,
    message::Message,
    output::Output,
    program::{Fio, Program},
    token::Token,
};
use crate::{
    console::tell,
    interrupt::{self, Interrupted},
    ssh,
};

/// Long, because every wake-up here takes a CPU from a job that is being measured.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
const SIGINT_INTERVAL: Duration = Duration::from_millis(500);
const STOP_TIMEOUT: Duration = Duration::from_secs(8);

pub struct Processes<'a> {
    fio: &'a Fio,
    format: &'static str,
    /// Under the numbers that the caller gave them, in the order of their start.
    pub all: Started,
    sender: Sender<(usize, Event)>,
    events: Receiver<(usize, Event)>,
}

pub type Started = IndexMap<usize, Process>;

pub struct Process {
    handle: Handle,
    started: Instant,
    pub host: Host,
    /// Its stdout and its stderr so far.
    printed: [String; 2],
    pub messages: Vec<(Message, Instant)>,
    files: Files,
    has_ended: bool,
    token: Option<Token>,
}

enum Handle {
    Here(Child),
    OverSsh(ssh::Job),
}

#[derive(Clone, Copy, PartialEq)]
pub enum WaitError {
    Interrupted,
    TimedOut,
}

impl Process {
    fn stop(&self, how: Stop) {
        match &self.handle {
            Handle::Here(child) => child.stop(how),
            Handle::OverSsh(job) => job.stop(how),
        }
    }

    pub fn ended(&self) -> bool {
        self.has_ended
    }

    /// When each such message arrived.
    pub fn arrivals(&self, wanted: Message) -> impl Iterator<Item = Instant> {
        self.messages
            .iter()
            .filter_map(move |(message, at)| (*message == wanted).then_some(*at))
    }

    pub fn stdout(&self) -> &str {
        &self.printed[0]
    }

    pub fn stderr(&self) -> &str {
        &self.printed[1]
    }

    pub fn output(&self) -> Output {
        Output {
            files: self.files.clone(),
            ..Output::new(self.stdout(), self.stderr())
        }
    }
}

impl<'a> Processes<'a> {
    /// `format` is fio's `--output-format`.
    pub fn new(fio: &'a Fio, format: &'static str) -> Self {
        let (sender, events) = channel();
        Self {
            fio,
            format,
            all: Started::new(),
            sender,
            events,
        }
    }

    /// Runs a program to its end, on a host that is no fio server. Gives its stdout and its stderr.
    pub fn run(
        fio: &'a Fio,
        host: &Host,
        program: Program,
        arguments: &[&str],
        limit: Duration,
    ) -> Result<(String, String)> {
        let mut one = Self::new(fio, "normal");
        one.spawn(0, host, program, arguments)?;
        let waited = one.wait_until(limit, |all| all[&0].ended());
        ensure!(waited != Err(WaitError::Interrupted), Interrupted);
        ensure!(waited.is_ok(), "it did not end in {} s", limit.as_secs());
        Ok((one.all[&0].stdout().into(), one.all[&0].stderr().into()))
    }

    /// Each host gets a fio of its own, so that every line is known to be that host's.
    pub fn start(&mut self, number: usize, host: &Host, jobs: &JobFile) -> Result<()> {
        // `fio --client` does not take "-" for its standard input.
        self.start_fio(number, host, "/proc/self/fd/0".into(), jobs)
    }

    /// Has a fio server run a job file that lies on its own host.
    pub fn start_remote_file(&mut self, number: usize, host: &Host, path: &str) -> Result<()> {
        let source = format!("--remote-config={path}");
        self.start_fio(number, host, source, &JobFile::default())
    }

    /// Starts a program other than fio, on a host that is no fio server.
    pub fn spawn(
        &mut self,
        number: usize,
        host: &Host,
        program: Program,
        arguments: &[impl AsRef<str>],
    ) -> Result<()> {
        let arguments = Vec::from_iter(arguments.iter().map(|it| it.as_ref().into()));
        self.launch(number, host, program, arguments, &JobFile::default())
    }

    fn start_fio(
        &mut self,
        number: usize,
        host: &Host,
        source: String,
        jobs: &JobFile,
    ) -> Result<()> {
        let mut arguments = vec![
            format!("--output-format={}", self.format),
            "--eta=never".into(),
        ];
        arguments.extend(host.client_argument().into_iter().chain([source]));
        self.launch(number, host, Program::Fio, arguments, jobs)
    }

    fn launch(
        &mut self,
        number: usize,
        host: &Host,
        program: Program,
        arguments: Vec<String>,
        jobs: &JobFile,
    ) -> Result<()> {
        let (sender, started) = (self.sender.clone(), Instant::now());
        let report = move |event| drop(sender.send((number, event)));
        let (logins, input) = (&self.fio.logins, jobs.input());
        let handle = match host {
            Host::Ssh(host) => {
                Handle::OverSsh(logins.start(host, program, arguments, input, report))
            }
            _ => Handle::Here(program.spawn(self.fio, &arguments, &input, report)?),
        };
        let process = Process {
            handle,
            started,
            host: host.clone(),
            printed: Default::default(),
            messages: Vec::new(),
            files: Files::new(),
            has_ended: false,
            token: jobs.token(),
        };
        self.all.insert(number, process);
        Ok(())
    }

    pub fn wait_until(
        &mut self,
        limit: Duration,
        done: impl Fn(&Started) -> bool,
    ) -> Result<(), WaitError> {
        let start = Instant::now();
        loop {
            if interrupt::requested() {
                return Err(WaitError::Interrupted);
            } else if done(&self.all) {
                return Ok(());
            } else if start.elapsed() > limit {
                return Err(WaitError::TimedOut);
            }
            self.take_events();
        }
    }

    /// Waits for work that cleans up, which gets a moment even after a Ctrl-C.
    pub fn let_finish(&mut self, limit: Duration) {
        if self.wait_until(limit, |all| all.values().all(Process::ended))
            != Err(WaitError::Interrupted)
        {
            return;
        }
        let start = Instant::now();
        while !self.all.values().all(Process::ended) && start.elapsed() < STOP_TIMEOUT {
            self.take_events();
        }
    }

    fn take_events(&mut self) {
        let first = self.events.recv_timeout(POLL_INTERVAL).ok();
        for (number, event) in first.into_iter().chain(self.events.try_iter()) {
            let process = &mut self.all[&number];
            match event {
                Event::Line(stream, mut line, after) => {
                    if let Some(token) = &process.token {
                        line = token.conceal_in(&line);
                    }
                    // By the program's own host, since ssh may hold a line back for a while.
                    let at = process.started + after.min(process.started.elapsed());
                    process
                        .messages
                        .extend(Message::parse(&line).map(|it| (it, at)));
                    process.printed[stream as usize] += &line;
                }
                Event::Ended(files) => (process.files, process.has_ended) = (files, true),
            }
        }
    }

    /// Has one fio end the jobs that it still runs, and print its results.
    pub fn ask_to_stop(&self, number: usize) {
        self.all[&number].stop(Stop::Ask);
    }

    /// Asks every fio to stop, which `fio --client` passes on to its server, and kills those that
    /// do not.
    pub fn stop(&mut self) {
        let start = Instant::now();
        let mut asked = 0;
        while !self.all.values().all(Process::ended) && start.elapsed() < STOP_TIMEOUT {
            if start.elapsed() >= SIGINT_INTERVAL * asked {
                // A fio server forgets a stop that comes before its jobs. A local fio does not, and
                // would answer a second one in the middle of its JSON.
                self.signal(Stop::Ask, |process| {
                    !process.ended() && (process.host.is_fio_server() || asked == 0)
                });
                asked += 1;
            }
            self.take_events();
        }
        self.signal(Stop::Kill, |_| true);
        for process in self.all.values_mut().filter(|process| !process.ended()) {
            if process.host.is_fio_server() {
                tell(&format!(
                    "{} does not answer. Any jobs that it has end with their runtime.",
                    process.host
                ));
            }
            process.has_ended = true;
        }
    }

    fn signal(&self, how: Stop, whom: impl Fn(&Process) -> bool) {
        for process in self.all.values().filter(|process| whom(process)) {
            process.stop(how);
        }
    }
}

impl Drop for Processes<'_> {
    fn drop(&mut self) {
        self.stop();
    }
}
