//! Runs several fio processes side by side, and leaves none behind.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    sync::mpsc::{Receiver, Sender, channel},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use indexmap::IndexMap;
use rustix::process::{Pid, Signal, kill_process_group};

use super::{
    host::Host, job_file::JobFile, message::Message, output::Output, program::Fio, token::Token,
};
use crate::{console::tell, interrupt};

/// Long, because every wake-up here takes a CPU from a job that is being measured.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
const SIGINT_INTERVAL: Duration = Duration::from_millis(500);
const STOP_TIMEOUT: Duration = Duration::from_secs(8);

pub struct Processes<'a> {
    fio: &'a Fio,
    format: &'static str,
    /// Under the numbers that the caller gave them, in the order of their start.
    pub all: Started,
    sender: Sender<Event>,
    events: Receiver<Event>,
}

pub type Started = IndexMap<usize, Process>;

pub struct Process {
    child: Child,
    pub host: Host,
    /// Its stdout and its stderr so far.
    printed: [String; 2],
    pub messages: Vec<(Message, Instant)>,
    open_streams: u8,
    token: Option<Token>,
}

/// Which process and which of its streams, and the next line with its time, or None at the end.
struct Event(usize, usize, Option<(String, Instant)>);

#[derive(Clone, Copy, PartialEq)]
pub enum WaitError {
    Interrupted,
    TimedOut,
}

impl Process {
    pub fn ended(&self) -> bool {
        self.open_streams == 0
    }

    /// When each such message arrived.
    pub fn arrivals(&self, wanted: Message) -> impl Iterator<Item = Instant> {
        self.messages
            .iter()
            .filter_map(move |(message, at)| (*message == wanted).then_some(*at))
    }

    pub fn stderr(&self) -> &str {
        &self.printed[1]
    }

    pub fn output(&self) -> Output {
        Output::new(&self.printed[0], &self.printed[1])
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

    /// Each host gets a fio of its own, so that every line is known to be that host's.
    pub fn start(&mut self, number: usize, host: &Host, jobs: &JobFile) -> Result<()> {
        let mut fio = self.fio_for(host);
        // `fio --client` does not take "-" for its standard input.
        fio.arg("/proc/self/fd/0");
        let spawned = self.launch(number, host, fio, jobs);
        spawned.with_context(|| self.fio.cannot_run())
    }

    /// Has a fio server run a job file that lies on its own host.
    pub fn start_remote_file(&mut self, number: usize, host: &Host, path: &str) -> Result<()> {
        let mut fio = self.fio_for(host);
        fio.arg(format!("--remote-config={path}"));
        let spawned = self.launch(number, host, fio, &JobFile::default());
        spawned.with_context(|| self.fio.cannot_run())
    }

    /// Starts a program other than fio on this host.
    pub fn spawn(&mut self, number: usize, command: Command) -> io::Result<()> {
        self.launch(number, &Host::Local, command, &JobFile::default())
    }

    fn fio_for(&self, host: &Host) -> Command {
        let mut fio = self.fio.command();
        fio.args([&format!("--output-format={}", self.format), "--eta=never"])
            .args(host.client_argument());
        fio
    }

    fn launch(
        &mut self,
        number: usize,
        host: &Host,
        mut command: Command,
        jobs: &JobFile,
    ) -> io::Result<()> {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            // Ctrl-C then reaches only us, and a run that it cut short cannot pass for a whole one.
            .process_group(0)
            .spawn()?;
        self.listen(number, 0, child.stdout.take().expect("piped"));
        self.listen(number, 1, child.stderr.take().expect("piped"));
        // A fio that ends before it has read its jobs says why on those streams.
        let mut stdin = child.stdin.take().expect("piped");
        let _ = stdin.write_all(jobs.text_for_fio().as_bytes());
        let process = Process {
            child,
            host: host.clone(),
            printed: Default::default(),
            messages: Vec::new(),
            open_streams: 2,
            token: jobs.token(),
        };
        self.all.insert(number, process);
        Ok(())
    }

    fn listen(&self, number: usize, stream: usize, pipe: impl Read + Send + 'static) {
        let sender = self.sender.clone();
        thread::spawn(move || {
            for bytes in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
                let line = format!("{}\n", String::from_utf8_lossy(&bytes));
                sender.send(Event(number, stream, Some((line, Instant::now()))))?;
            }
            sender.send(Event(number, stream, None))
        });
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
        for Event(number, stream, line) in first.into_iter().chain(self.events.try_iter()) {
            let process = &mut self.all[&number];
            match line {
                Some((mut line, at)) => {
                    if let Some(token) = &process.token {
                        line = token.conceal_in(&line);
                    }
                    process
                        .messages
                        .extend(Message::parse(&line).map(|it| (it, at)));
                    process.printed[stream] += &line;
                }
                None => process.open_streams = process.open_streams.saturating_sub(1),
            }
        }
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
                self.signal(Signal::INT, |process| {
                    !process.ended() && (process.host != Host::Local || asked == 0)
                });
                asked += 1;
            }
            self.take_events();
        }
        self.signal(Signal::KILL, |_| true);
        for process in self.all.values_mut().filter(|process| !process.ended()) {
            if process.host != Host::Local {
                tell(&format!(
                    "{} does not answer. Any jobs that it has end with their runtime.",
                    process.host
                ));
            }
            process.open_streams = 0;
        }
    }

    /// Children are reaped only on drop, so their process groups cannot have become anyone else's.
    fn signal(&self, signal: Signal, whom: impl Fn(&Process) -> bool) {
        for process in self.all.values().filter(|process| whom(process)) {
            let _ = kill_process_group(Pid::from_child(&process.child), signal);
        }
    }
}

impl Drop for Processes<'_> {
    fn drop(&mut self) {
        self.stop();
        for process in self.all.values_mut() {
            let _ = process.child.wait();
        }
    }
}
