//! A program on another host, where only a fio server can start it.
//!
//! fio passes on nothing that such a program prints. So its errors are gathered there as the
//! `description` of a job file, which that fio server then runs, and which removes itself.

use std::time::Duration;

use anyhow::Result;
use record::CpuList;

use crate::{
    fio::{Fio, Host, JobFile, Message, Processes, random_word},
    sweep::jobs::CONNECT_TIMEOUT,
};

/// Whether fio and the shell both take it as one word, and as nothing but text.
pub fn is_plain(word: &str) -> bool {
    (word.chars()).all(|c| c.is_ascii_alphanumeric() || "-_.=/:".contains(c))
}

/// Names nothing but this run's file.
pub struct ErrorFile(String);

impl ErrorFile {
    pub fn new() -> Result<Self> {
        Ok(Self(format!("/dev/shm/fiorpma-{}", random_word()?)))
    }

    /// The job that runs `command`, a simple command of the shell, and fills this file.
    pub fn job(&self, command: &str, cpus: Option<&CpuList>, longest: Duration) -> JobFile {
        let file = &self.0;
        let options = format!("'[errors]' rw=read bs=1 size=1 filename={file} unlink=1");
        let plain_text = r"tr -cs 'A-Za-z0-9.,:_/=()-' '\040'";
        let gather = format!(
            "exec <{file}.pipe && rm {file}.pipe && printf '%s\\n' {options} && \
             (printf description=: && {plain_text}) | cut -c-250"
        );
        // A fio daemon's standard output may be its connection. fio kills only the process that it
        // has started, so that has to become the program.
        let script = format!(
            "exec >/dev/null 2>&1 && set -C && mkfifo {file}.pipe && ( ({gather}) >{file} & ) && \
             exec {command} 2>{file}.pipe"
        );
        // The `exec` engine splits its arguments at blanks, so the shell's words are kept apart by
        // tabs.
        let mut jobs = JobFile::default();
        jobs.job("server")
            .set("ioengine", "exec")
            .set("program", "/bin/sh")
            .set("arguments", format!("-c {}", script.replace(' ', "\t")))
            .set("std_redirect", 0)
            .set("grace_time", 0)
            .set_some("cpus_allowed", cpus)
            .set("time_based", 1)
            .set("runtime", longest.as_secs());
        jobs
    }

    /// What the program wrote to its stderr, once it has ended.
    pub fn take(self, fio: &Fio, host: &Host) -> Result<String> {
        let mut reader = Processes::new(fio, "normal");
        reader.start_remote_file(0, host, &self.0)?;
        reader.let_finish(CONNECT_TIMEOUT);
        let mut messages = reader.all[&0].messages.iter();
        let said = messages.find_map(|(message, _)| match message {
            Message::Description(text) => Some(text.trim_start_matches(':').trim().into()),
            _ => None,
        });
        Ok(said.unwrap_or_default())
    }
}
