//! A program on this host that cannot outlive this process, even if that is killed.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{self, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Signal, kill_process_group};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::guard::Guard;

/// Ends the guard's group, and removes its arguments. The pause lets a `fio --client` pass the stop
/// on to its server.
const CLEAN_UP: &str = r#"kill -s INT 0; sleep 1; rm -rf -- "$@"; kill -s KILL 0"#;

/// The text of each, by its name.
pub type Files = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
pub struct Input {
    pub stdin: String,
    /// Whether it runs in a new folder, whose files come back.
    pub keeps_files: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Event {
    /// With the time since the program was started.
    Line(Stream, String, Duration),
    Ended(Files),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Stop {
    Ask,
    Kill,
}

impl Event {
    /// The last events of a program that could not start or go on, in the engine's form of an error.
    pub fn failure(why: &str) -> [Self; 2] {
        let line = format!("fiorpma: error: {why}\n");
        [
            Self::Line(Stream::Stderr, line, Duration::ZERO),
            Self::Ended(Files::new()),
        ]
    }
}

pub struct Child {
    /// The program joins its group. Ctrl-C then reaches only us, and a run that it cut short cannot
    /// pass for a whole one.
    guard: Guard,
    program: Option<process::Child>,
    folder: Option<TempDir>,
}

impl Child {
    /// It runs in the `folder`, if there is one, and the files that it leaves there come back.
    pub fn spawn(
        mut command: Command,
        input: &str,
        folder: Option<TempDir>,
        report: impl Fn(Event) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let start = Instant::now();
        let mut child = Self {
            guard: Guard::new(CLEAN_UP, folder.as_ref().map(TempDir::path))?,
            program: None,
            folder,
        };
        let folder = child.folder.as_ref().map(|it| it.path().to_owned());
        if let Some(folder) = &folder {
            command.current_dir(folder);
        }
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(child.guard.group().as_raw_nonzero().get());
        let program = child.program.insert(command.spawn()?);
        let stdout = program.stdout.take().expect("piped");
        let stderr = program.stderr.take().expect("piped");
        thread::spawn(move || {
            let pass_on = |stream, pipe: Box<dyn Read>| {
                lines(pipe).for_each(|line| report(Event::Line(stream, line, start.elapsed())));
            };
            thread::scope(|scope| {
                scope.spawn(|| pass_on(Stream::Stderr, Box::new(stderr)));
                pass_on(Stream::Stdout, Box::new(stdout));
            });
            match folder.as_deref().map(files_in).transpose() {
                Ok(files) => report(Event::Ended(files.unwrap_or_default())),
                Err(error) => Event::failure(&format!("cannot read fio's files: {error}"))
                    .into_iter()
                    .for_each(report),
            }
        });
        // A fio that ends before it has read its jobs says why on those streams.
        let mut stdin = program.stdin.take().expect("piped");
        let _ = stdin.write_all(input.as_bytes());
        Ok(child)
    }

    pub fn stop(&self, how: Stop) {
        let signal = match how {
            Stop::Ask => Signal::INT,
            Stop::Kill => Signal::KILL,
        };
        let _ = kill_process_group(self.guard.group(), signal);
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.stop(Stop::Kill);
        if let Some(program) = &mut self.program {
            let _ = program.wait();
        }
    }
}

/// Each with its line break.
pub fn lines(pipe: impl Read) -> impl Iterator<Item = String> {
    let lines = BufReader::new(pipe).split(b'\n').map_while(Result::ok);
    lines.map(|bytes| format!("{}\n", String::from_utf8_lossy(&bytes)))
}

fn files_in(folder: &Path) -> io::Result<Files> {
    let read = |entry: io::Result<fs::DirEntry>| {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into();
        Ok((name, fs::read_to_string(entry.path())?))
    };
    fs::read_dir(folder)?.map(read).collect()
}
