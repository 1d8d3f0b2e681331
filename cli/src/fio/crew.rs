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
const LOOK_UP_EVERY: Duration = Duration::from_millis(200);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(500);
const TIME_TO_STOP: Duration = Duration::from_secs(8);

pub struct Crew<'a> {
    fio: &'a Fio,
    format: &'static str,
    members: Vec<Member>,
    sender: Sender<Event>,
    events: Receiver<Event>,
}

pub struct Member {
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

/// A member's next line, or the end of one of its streams.
struct Event(usize, Option<Line>);

#[derive(Clone, Copy, PartialEq)]
pub enum Cut {
    Interrupted,
    TimedOut,
}

impl Member {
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

impl<'a> Crew<'a> {
    /// `format` is fio's `--output-format`.
    pub fn new(fio: &'a Fio, format: &'static str) -> Self {
        let (sender, events) = channel();
        Self {
            fio,
            format,
            members: Vec::new(),
            sender,
            events,
        }
    }

    /// In the order of their start.
    pub fn members(&self) -> &[Member] {
        &self.members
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
        self.members.push(Member {
            child,
            host: host.clone(),
            lines: Vec::new(),
            open_streams: 2,
        });
        Ok(())
    }

    fn listen(&self, stream: Stream, pipe: impl Read + Send + 'static) {
        let (member, sender) = (self.members.len(), self.sender.clone());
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
                .try_for_each(|line| sender.send(Event(member, line)));
        });
    }

    pub fn wait_until(
        &mut self,
        limit: Duration,
        done: impl Fn(&[Member]) -> bool,
    ) -> Result<(), Cut> {
        let start = Instant::now();
        loop {
            if interrupt::requested() {
                return Err(Cut::Interrupted);
            } else if done(&self.members) {
                return Ok(());
            } else if start.elapsed() > limit {
                return Err(Cut::TimedOut);
            }
            self.take_events();
        }
    }

    fn take_events(&mut self) {
        let first = self.events.recv_timeout(LOOK_UP_EVERY).ok();
        for Event(member, line) in first.into_iter().chain(self.events.try_iter()) {
            let member = &mut self.members[member];
            match line {
                Some(line) => member.lines.push(line),
                None => member.open_streams = member.open_streams.saturating_sub(1),
            }
        }
    }

    /// Asks every fio to stop, which `fio --client` passes on to its server, and kills those that
    /// do not.
    pub fn stop(&mut self) {
        let start = Instant::now();
        let mut asked = 0;
        while !self.members.iter().all(Member::ended) && start.elapsed() < TIME_TO_STOP {
            if start.elapsed() >= ASK_AGAIN_AFTER * asked {
                // A fio server forgets a stop that comes before its jobs. A local fio does not, and
                // would answer a second one in the middle of its JSON.
                self.signal(Signal::INT, |member| {
                    !member.ended() && (member.host != Host::Local || asked == 0)
                });
                asked += 1;
            }
            self.take_events();
        }
        self.signal(Signal::KILL, |_| true);
        for member in self.members.iter_mut().filter(|member| !member.ended()) {
            if member.host != Host::Local {
                tell(&format!(
                    "{} does not answer. Any jobs that it has end with their runtime.",
                    member.host
                ));
            }
            member.open_streams = 0;
        }
    }

    /// Children are reaped only on drop, so their process groups cannot have become anyone else's.
    fn signal(&self, signal: Signal, whom: impl Fn(&Member) -> bool) {
        for member in self.members.iter().filter(|member| whom(member)) {
            let _ = kill_process_group(Pid::from_child(&member.child), signal);
        }
    }
}

impl Drop for Crew<'_> {
    fn drop(&mut self) {
        self.stop();
        for member in &mut self.members {
            let _ = member.child.wait();
        }
    }
}
