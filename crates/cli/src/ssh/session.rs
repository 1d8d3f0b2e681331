//! One running `ssh`, and the jobs of the agent behind it.

use std::{
    collections::HashMap,
    io::{self, Read, Write},
    process::{Child, Command, Stdio},
    sync::{
        Arc, Mutex, MutexGuard,
        mpsc::{Receiver, RecvTimeoutError, Sender, channel},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::{
    facts::Facts,
    protocol::{self, GREETING, HEARTBEAT_INTERVAL, Reply, Request},
};
use crate::{
    console::tell,
    fio::{Event, Input, Program, Stop, lines},
    guard::Guard,
    interrupt::{self, Interrupted},
};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
const LOGOUT_TIMEOUT: Duration = Duration::from_secs(8);
const LAST_WORDS_TIMEOUT: Duration = Duration::from_secs(1);
const LINES_KEPT: usize = 50;

pub struct Session {
    ssh: Child,
    /// `None` logs out.
    requests: Sender<Option<Request>>,
    state: Arc<Mutex<State>>,
}

/// What the threads that read from ssh have learned.
#[derive(Default)]
struct State {
    version: Option<String>,
    facts: Option<Facts>,
    /// The last lines of ssh's stderr, which has the other host's too.
    said: Vec<String>,
    has_said_all: bool,
    is_over: bool,
    jobs_started: u64,
    running: HashMap<u64, Box<dyn Fn(Event) + Send>>,
}

pub enum Greeting {
    Ready(Facts),
    AnotherRelease(String),
    /// With ssh's exit code.
    Ended(Option<i32>),
    TimedOut,
}

/// A program on the other host. Dropping it kills that.
pub struct Job {
    number: u64,
    requests: Sender<Option<Request>>,
}

impl Session {
    /// `shows_login` passes on what ssh says until the agent answers, since that may ask for something.
    pub fn open(mut ssh: Command, shows_login: bool) -> io::Result<Self> {
        // It stays in our process group, or it could not ask for a password.
        ssh.stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut ssh = ssh.spawn()?;
        let (requests, outgoing) = channel();
        let state = Arc::<Mutex<State>>::default();
        let [for_stdout, for_stderr] = [(); 2].map(|()| Arc::clone(&state));
        let stdin = ssh.stdin.take().expect("piped");
        let stdout = ssh.stdout.take().expect("piped");
        let stderr = ssh.stderr.take().expect("piped");
        thread::spawn(move || send_requests(stdin, &outgoing));
        thread::spawn(move || take_replies(stdout, &for_stdout));
        thread::spawn(move || take_complaints(stderr, &for_stderr, shows_login));
        Ok(Self {
            ssh,
            requests,
            state,
        })
    }

    pub fn greeting(&mut self, limit: Duration) -> Result<Greeting> {
        // Until it has logged in, ssh does not notice that its input has ended.
        let guard = Guard::new(&format!("kill {}", self.ssh.id()), None)?;
        wait_until(limit, || {
            let state = lock(&self.state);
            interrupt::requested() || state.facts.is_some() || state.is_over
        });
        drop(guard);
        ensure!(!interrupt::requested(), Interrupted);
        let state = lock(&self.state);
        let (version, facts, is_over) = (state.version.clone(), state.facts.clone(), state.is_over);
        drop(state);
        Ok(match (version, facts) {
            (_, Some(facts)) => Greeting::Ready(facts),
            (Some(version), _) if version != release::VERSION => Greeting::AnotherRelease(version),
            _ if is_over => Greeting::Ended(self.close()),
            _ => Greeting::TimedOut,
        })
    }

    pub fn is_over(&self) -> bool {
        lock(&self.state).is_over
    }

    pub fn last_words(&self) -> Vec<String> {
        // A ProxyCommand may keep the stream open.
        wait_until(LAST_WORDS_TIMEOUT, || lock(&self.state).has_said_all);
        lock(&self.state).said.clone()
    }

    /// If the connection is lost, the job ends with an error.
    pub fn start(
        &self,
        program: Program,
        arguments: Vec<String>,
        input: Input,
        report: impl Fn(Event) + Send + 'static,
    ) -> Job {
        let mut state = lock(&self.state);
        state.jobs_started += 1;
        let job = state.jobs_started;
        state.running.insert(job, Box::new(report));
        if state.is_over {
            state.fail_jobs();
        }
        let _ = self.requests.send(Some(Request::Start {
            job,
            program,
            arguments,
            input,
        }));
        Job {
            number: job,
            requests: self.requests.clone(),
        }
    }

    /// Waits for the agent to clean up, and gives ssh's exit code.
    fn close(&mut self) -> Option<i32> {
        let _ = self.requests.send(None);
        let has_agent = lock(&self.state).version.is_some();
        let is_ending = has_agent || self.is_over();
        let ssh = &mut self.ssh;
        let has_ended = |ssh: &mut Child| !matches!(ssh.try_wait(), Ok(None));
        if !(is_ending && wait_until(LOGOUT_TIMEOUT, || has_ended(ssh)) || has_ended(ssh)) {
            // This lets it turn the terminal's echo on again, and end its ProxyCommand.
            let _ = kill_process(Pid::from_child(ssh), Signal::TERM);
            wait_until(LAST_WORDS_TIMEOUT, || has_ended(ssh));
            let _ = ssh.kill();
        }
        ssh.wait().ok()?.code()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.close();
    }
}

impl State {
    fn fail_jobs(&mut self) {
        for (_, report) in self.running.drain() {
            let events = Event::failure("its ssh connection was lost");
            events.into_iter().for_each(report);
        }
    }
}

impl Job {
    pub fn stop(&self, how: Stop) {
        let _ = self.requests.send(Some(Request::Stop(self.number, how)));
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let _ = self.requests.send(Some(Request::Forget(self.number)));
    }
}

fn send_requests(mut stdin: impl Write, requests: &Receiver<Option<Request>>) -> Result<()> {
    loop {
        match requests.recv_timeout(HEARTBEAT_INTERVAL) {
            Ok(Some(request)) => protocol::send(&mut stdin, &request)?,
            Err(RecvTimeoutError::Timeout) => protocol::send(&mut stdin, &Request::Heartbeat)?,
            Ok(None) | Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}

fn take_replies(stdout: impl Read, state: &Mutex<State>) {
    let mut lines = lines(stdout);
    let version = lines.find_map(|line| Some(line.strip_prefix(GREETING)?.trim().to_owned()));
    let is_ours = version.as_deref() == Some(release::VERSION);
    lock(state).version = version;
    while let Some(line) = is_ours.then(|| lines.next()).flatten() {
        let reply = serde_json::from_str(&line);
        let mut state = lock(state);
        match reply {
            Ok(Reply::Facts(facts)) => state.facts = Some(facts),
            Ok(Reply::Event(job, event)) => {
                let is_last = matches!(event, Event::Ended(_));
                if let Some(report) = state.running.get(&job) {
                    report(event);
                }
                if is_last {
                    state.running.remove(&job);
                }
            }
            Err(error) => {
                state
                    .said
                    .push(format!("its answer cannot be read: {error}"));
                break;
            }
        }
    }
    let mut state = lock(state);
    state.is_over = true;
    state.fail_jobs();
}

fn take_complaints(stderr: impl Read, state: &Mutex<State>, shows_login: bool) {
    for line in lines(stderr).filter(|line| !line.trim().is_empty()) {
        let mut state = lock(state);
        if shows_login && state.version.is_none() {
            tell(line.trim_end());
        }
        if state.said.len() >= LINES_KEPT {
            state.said.remove(0);
        }
        state.said.push(line.trim().into());
    }
    lock(state).has_said_all = true;
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().expect("no thread panics with it")
}

/// Whether that came about in time.
fn wait_until(limit: Duration, mut is_done: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !is_done() {
        if start.elapsed() > limit {
            return false;
        }
        thread::sleep(POLL_INTERVAL);
    }
    true
}
