//! Runs several fio processes side by side, and leaves none behind.

use std::{
    io::{BufRead, BufReader, Read, Write},
    os::unix::process::CommandExt,
    process::{Child, Stdio},
    sync::mpsc::{Receiver, Sender, channel},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group};

use super::{Fio, Host, JobFile, Output};
use crate::{interrupt, tell};

/// Long, because every wake-up here takes a CPU from a job that is being measured.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
const SIGINT_INTERVAL: Duration = Duration::from_millis(500);
const STOP_TIMEOUT: Duration = Duration::from_secs(8);

pub struct Processes<'a> {
    fio: &'a Fio,
    format: &'static str,
    all: Vec<Process>,
    sender: Sender<Event>,
    events: Receiver<Event>,
}

pub struct Process {
    child: Child,
    host: Host,
    lines: Vec<Line>,
    open_streams: u8,
}

struct Line {
    stream: Stream,
    text: String,
    seen: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Stream {
    Out,
    Err,
}

/// A process's next line, or the end of one of its streams.
struct Event(usize, Option<Line>);

#[derive(Clone, Copy, PartialEq)]
pub enum WaitError {
    Interrupted,
    TimedOut,
}

impl Process {
    pub fn ended(&self) -> bool {
        self.open_streams == 0
    }

    /// When each line that holds these words arrived.
    pub fn said(&self, words: &str) -> impl Iterator<Item = Instant> {
        self.lines
            .iter()
            .filter(move |line| line.text.contains(words))
            .map(|line| line.seen)
    }

    pub fn output(&self) -> Output {
        let all_of = |stream| {
            self.lines
                .iter()
                .filter(|line| line.stream == stream)
                .map(|line| &*line.text)
                .collect()
        };
        let (stdout, stderr): (String, String) = (all_of(Stream::Out), all_of(Stream::Err));
        Output::new(&stdout, &stderr)
    }
}

impl<'a> Processes<'a> {
    /// `format` is fio's `--output-format`.
    pub fn new(fio: &'a Fio, format: &'static str) -> Self {
        let (sender, events) = channel();
        Self {
            fio,
            format,
            all: Vec::new(),
            sender,
            events,
        }
    }

    /// In the order of their start.
    pub fn all(&self) -> &[Process] {
        &self.all
    }

    /// Each host gets a fio of its own, so that every line is known to be that host's.
    pub fn start(&mut self, host: &Host, jobs: &JobFile) -> Result<()> {
        let mut child = (self.fio.command())
            .args([&format!("--output-format={}", self.format), "--eta=never"])
            .args(host.client_argument())
            // `fio --client` does not take "-" for its standard input.
            .arg("/proc/self/fd/0")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            // Ctrl-C then reaches only us, and a run that it cut short cannot pass for a whole one.
            .process_group(0)
            .spawn()
            .with_context(|| self.fio.cannot_run())?;
        self.listen(Stream::Out, child.stdout.take().expect("piped"));
        self.listen(Stream::Err, child.stderr.take().expect("piped"));
        // A fio that ends before it has read its jobs says why on those streams.
        let _ = child
            .stdin
            .take()
            .expect("piped")
            .write_all(jobs.text().as_bytes());
        self.all.push(Process {
            child,
            host: host.clone(),
            lines: Vec::new(),
            open_streams: 2,
        });
        Ok(())
    }

    fn listen(&self, stream: Stream, pipe: impl Read + Send + 'static) {
        let (process, sender) = (self.all.len(), self.sender.clone());
        thread::spawn(move || {
            let lines = BufReader::new(pipe).split(b'\n').map_while(Result::ok);
            let line = |bytes: Vec<u8>| Line {
                stream,
                text: format!("{}\n", String::from_utf8_lossy(&bytes)),
                seen: Instant::now(),
            };
            let _ = lines
                .map(line)
                .map(Some)
                .chain([None])
                .try_for_each(|line| sender.send(Event(process, line)));
        });
    }

    pub fn wait_until(
        &mut self,
        limit: Duration,
        done: impl Fn(&[Process]) -> bool,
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

    fn take_events(&mut self) {
        let first = self.events.recv_timeout(POLL_INTERVAL).ok();
        for Event(process, line) in first.into_iter().chain(self.events.try_iter()) {
            let process = &mut self.all[process];
            match line {
                Some(line) => process.lines.push(line),
                None => process.open_streams = process.open_streams.saturating_sub(1),
            }
        }
    }

    /// Asks every fio to stop, which `fio --client` passes on to its server, and kills those that
    /// do not.
    pub fn stop(&mut self) {
        let start = Instant::now();
        let mut asked = 0;
        while !self.all.iter().all(Process::ended) && start.elapsed() < STOP_TIMEOUT {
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
        for process in self.all.iter_mut().filter(|process| !process.ended()) {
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
        for process in self.all.iter().filter(|process| whom(process)) {
            let _ = kill_process_group(Pid::from_child(&process.child), signal);
        }
    }
}

impl Drop for Processes<'_> {
    fn drop(&mut self) {
        self.stop();
        for process in &mut self.all {
            let _ = process.child.wait();
        }
    }
}
