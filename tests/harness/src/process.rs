//! A running program, and waits with a deadline.

use crate::{Outcome, Signal, flushes, outcome};
use rustix::{
    event::{self, PollFd, PollFlags},
    io::retry_on_intr,
    process::{Pid, PidfdFlags, kill_process, pidfd_open},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    fs::{self, File},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

/// Only a hang takes the default, even in the guest on a busy machine.
static HANG: LazyLock<Duration> = LazyLock::new(|| {
    let seconds = env::var("LAB_HANG").map_or(Ok(240), |text| text.parse());
    Duration::from_secs(seconds.expect("LAB_HANG is a whole number of seconds"))
});
const LONGEST_FAIR_GAP: Duration = Duration::from_millis(30);

/// Polls until `probe` gives a value.
#[track_caller]
pub fn wait_until<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    match poll(probe) {
        Some(value) => value,
        None => panic!("waited {:?} in vain for {what}", *HANG),
    }
}

/// Runs a command that must succeed, and gives its stdout.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    match command.output() {
        Ok(output) if output.status.success() => String::from_utf8_lossy(&output.stdout).into(),
        Ok(output) => panic!(
            "{command:?}: {}\n{}",
            output.status,
            String::from_utf8_lossy(&output.stderr)
        ),
        Err(cause) => panic!("{command:?}: {cause}"),
    }
}

fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let late = start.elapsed() > *HANG;
        match probe() {
            None if !late => thread::sleep(Duration::from_millis(15)),
            result => return result,
        }
    }
}

/// Dropping it kills the program and all that it forked.
#[must_use]
pub struct Process {
    child: Child,
    command: String,
    folder: PathBuf,
}

impl Process {
    pub(crate) fn start(mut command: Command, folder: PathBuf) -> Self {
        let capture = |name| File::create(folder.join(name)).unwrap();
        command.current_dir(&folder).stdin(Stdio::null());
        command.stdout(capture("stdout")).stderr(capture("stderr"));
        let child = command.spawn();
        Self {
            child: child.unwrap_or_else(|cause| panic!("{command:?}: {cause}")),
            command: format!("{command:?}"),
            folder,
        }
    }

    /// The program's process, then its descendants: fio's forked jobs.
    pub fn pids(&self) -> Vec<u32> {
        let parents: Vec<_> = (fs::read_dir("/proc").unwrap())
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
            .filter_map(|pid| Some((pid, parent_of(pid)?)))
            .collect();
        let mut family = vec![self.child.id()];
        let mut next = 0;
        while let Some(&pid) = family.get(next) {
            let children = parents.iter().filter(|(_, parent)| *parent == pid);
            family.extend(children.map(|(child, _)| child));
            next += 1;
        }
        family
    }

    /// Signals the main process, as `kill` or Ctrl-C would.
    pub fn signal(&self, signal: Signal) {
        send(self.child.id(), signal);
    }

    /// Signals the forked jobs too, which `KILL`, `STOP` and `CONT` need.
    pub fn signal_all(&self, signal: Signal) {
        self.pids().into_iter().for_each(|pid| send(pid, signal));
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// What has come on stderr so far.
    pub fn folder(&self) -> &std::path::Path {
        &self.folder
    }

    pub fn stderr(&self) -> String {
        outcome::captured(&self.folder, "stderr")
    }

    /// Waits for this text on stderr.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        self.wait_for_count(text, 1);
    }

    /// Waits until stderr has had this text `count` times.
    #[track_caller]
    pub fn wait_for_count(&mut self, text: &str, count: usize) {
        let seen = poll(|| {
            let ended = !self.is_running();
            let seen = self.stderr().matches(text).count() >= count;
            (seen || ended).then_some(seen)
        });
        let so_far = self.so_far();
        assert!(seen == Some(true), "no {count} x {text:?} from\n{so_far}");
    }

    /// Holds the engine to a time that it promises: stderr must have this text `count` times by
    /// then. A stall of the whole machine, which holds this thread up too, is not counted.
    #[track_caller]
    pub fn expect_within(&self, limit: Duration, text: &str, count: usize) {
        let (mut waited, mut last_look) = (Duration::ZERO, Instant::now());
        let seen = wait_until(text, || {
            let late = waited > limit;
            waited += last_look.elapsed().min(LONGEST_FAIR_GAP);
            last_look = Instant::now();
            let seen = self.stderr().matches(text).count() >= count;
            (seen || late).then_some(seen)
        });
        let so_far = self.so_far();
        assert!(
            seen,
            "no {count} x {text:?} within {limit:?} from\n{so_far}"
        );
    }

    /// Under `Fio::recording_flushes`, waits until so many servers have made a `"flush"` or a `"fence"`.
    #[track_caller]
    pub fn wait_for_servers_to(&self, call: &str, servers: usize) {
        wait_until(call, || {
            let log = self.flush_log();
            let calls = log.lines().filter_map(|line| line.split_once(' '));
            let threads: BTreeSet<_> = calls
                .filter_map(|(thread, rest)| rest.starts_with(call).then_some(thread))
                .collect();
            (threads.len() >= servers).then_some(())
        });
    }

    /// Under `Fio::recording_flushes`, the bytes that each server has flushed and fenced so far, in a fixed order.
    pub fn persisted(&self) -> Vec<u64> {
        let log = self.flush_log();
        let (mut flushed, mut fenced) = (BTreeMap::<_, u64>::new(), BTreeMap::new());
        for line in log.lines() {
            match line.split(' ').collect::<Vec<_>>()[..] {
                [thread, "flush", _, length, _] => {
                    *flushed.entry(thread).or_default() += length.parse::<u64>().unwrap();
                }
                [thread, "fence"] => fenced.extend(flushed.get(thread).map(|&sum| (thread, sum))),
                // The last line may be half written.
                _ => {}
            }
        }
        Vec::from_iter(fenced.into_values())
    }

    /// Waits until so many servers have each `persisted` more than `bytes`.
    #[track_caller]
    pub fn wait_for_servers_to_persist(&self, bytes: u64, servers: usize) {
        wait_until("the servers to persist writes", || {
            let beyond = self.persisted().into_iter().filter(|&done| done > bytes);
            (beyond.count() >= servers).then_some(())
        });
    }

    /// Waits for the end, of whatever kind.
    #[track_caller]
    pub fn finish(self) -> Outcome {
        self.finish_within(*HANG)
    }

    #[track_caller]
    pub fn finish_within(mut self, limit: Duration) -> Outcome {
        // This is the commonest wait, and each wake-up is dear under emulation, so it does not poll.
        if self.is_running() {
            let process = pidfd_open(Pid::from_child(&self.child), PidfdFlags::empty()).unwrap();
            let mut end = [PollFd::new(&process, PollFlags::IN)];
            retry_on_intr(|| event::poll(&mut end, Some(&limit.try_into().unwrap()))).unwrap();
        }
        let status = self.child.try_wait().unwrap();
        let mut outcome = self.so_far();
        assert!(status.is_some(), "no end after {limit:?} to\n{outcome}");
        outcome.status = status;
        outcome
    }

    /// Ctrl-C, and the wait for the end.
    #[track_caller]
    pub fn interrupt(self) -> Outcome {
        self.signal(Signal::INT);
        self.finish()
    }

    fn flush_log(&self) -> String {
        fs::read_to_string(self.folder.join(flushes::LOG_FILE)).unwrap()
    }

    fn so_far(&self) -> Outcome {
        Outcome::read(&self.command, &self.folder)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.is_running() {
            // fio's jobs start sessions of their own, so there is no process group to kill.
            self.signal(Signal::STOP);
            self.signal_all(Signal::KILL);
            let _ = self.child.wait();
        }
        if thread::panicking() {
            eprintln!("Also started was\n{}", self.so_far());
        }
    }
}

fn parent_of(pid: u32) -> Option<u32> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let (_name, fields) = stat.rsplit_once(')')?;
    fields.split_whitespace().nth(1)?.parse().ok()
}

fn send(pid: u32, signal: Signal) {
    // A job may have ended by itself meanwhile.
    let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), signal);
}
