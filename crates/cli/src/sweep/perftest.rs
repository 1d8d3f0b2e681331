//! One run of perftest: its server under the target's fio, and its client on this host.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use itertools::Itertools;

use super::request::Sweep;
use crate::{
    fio::{Host, JobFile, Output, Processes, WaitError},
    interrupt::Interrupted,
    plan::Point,
    results::{End, perftest::Perftest, run::Transcript},
};

/// Its server gives no sign when it listens, so the client is tried again for this long.
const START_TIMEOUT: Duration = Duration::from_secs(8);
const RETRY_INTERVAL: Duration = Duration::from_millis(150);
const SERVER: usize = 0;

impl Sweep<'_> {
    /// The server's command line, to which the client adds the address.
    pub fn perftest_command(&self, point: &Point) -> Vec<String> {
        let direction = if point.read_percent == 0 {
            "write"
        } else {
            "read"
        };
        let (size, millis) = (point.block_size.0, self.plan.runtime_ms);
        let test = if (point.depth, point.threads) == (1, 1) {
            // Only a count of operations gives percentiles. This many suit a link of 100 MB/s.
            let count = (4 * millis)
                .min(millis * 100_000 / size)
                .clamp(100, 1_000_000);
            format!("lat --iters={count}")
        } else {
            let (seconds, Point { depth, threads, .. }) = (millis.div_ceil(1000), point);
            let batch = point.batch.min(*depth);
            let list = if depth % batch == 0 { batch } else { 1 };
            format!("bw --duration={seconds} --tx-depth={depth} --post_list={list} --qp={threads}")
        };
        let port = self.options.port;
        let line =
            format!("ib_{direction}_{test} --size={size} --port={port} --rdma_cm --CPU-freq");
        let tos = self.setup.tos.map(|tos| format!("--tos={tos}"));
        line.split(' ').map(String::from).chain(tos).collect()
    }

    /// fio's `exec` engine splits its arguments at blanks, so the shell's words are kept apart by
    /// tabs. A fio daemon's standard output may be its connection, so nothing may go there.
    fn perftest_server(&self, point: &Point) -> JobFile {
        let (command, mut jobs) = (self.perftest_command(point).join("\t"), JobFile::default());
        jobs.job("server")
            .set("ioengine", "exec")
            .set("program", "/bin/sh")
            .set("arguments", format!("-c exec\t{command}\t>/dev/null\t2>&1"))
            .set("std_redirect", 0)
            .set("grace_time", 0)
            .set_some("cpus_allowed", self.options.target_cpus.as_ref())
            .set("time_based", 1)
            .set("runtime", self.longest_run().as_secs());
        jobs
    }

    fn perftest_client(&self, point: &Point) -> Vec<String> {
        let cpus = self.options.client_cpus.iter();
        let pinned = cpus.flat_map(|cpus| ["taskset".into(), "-c".into(), cpus.to_string()]);
        let address = ["--".into()].into_iter().chain(self.setup.address.clone());
        (pinned.chain(self.perftest_command(point)).chain(address)).collect()
    }

    /// Returns why it failed, if it did.
    pub fn run_perftest(&self, point: &Point) -> Result<(Option<String>, Vec<Transcript>)> {
        let (server, words) = (self.perftest_server(point), self.perftest_client(point));
        let mut all = Processes::new(&self.options.fio, "normal");
        all.start(SERVER, &self.setup.target, &server)?;
        let (began, mut output) = (Instant::now(), Output::default());
        let mut error = None;
        for attempt in SERVER + 1.. {
            _ = all.wait_until(RETRY_INTERVAL, |_| false);
            let mut client = Command::new(&words[0]);
            client.args(&words[1..]);
            if let Err(cause) = all.spawn(attempt, &Host::Local, client, "") {
                error = Some(format!("this host, which cannot run {}: {cause}", words[0]));
                break;
            }
            let waited = all.wait_until(self.longest_run(), |all| all[&attempt].ended());
            if waited == Err(WaitError::Interrupted) {
                bail!(Interrupted);
            }
            output = all.all[&attempt].output();
            error = Perftest::parse(&output.log, point).err().map(|_| {
                let cause = match waited {
                    Ok(_) => output.log.lines().map(str::trim).tail(2).join("; "),
                    Err(_) => format!("its client hung for {} s", self.longest_run().as_secs()),
                };
                format!("the target, whose perftest gave no figures ({cause})")
            });
            if error.is_none() || began.elapsed() > START_TIMEOUT {
                break;
            }
        }
        all.stop();
        output
            .log
            .insert_str(0, &format!("$ {}\n", words.join(" ")));
        let transcripts = vec![
            Transcript {
                end: End::Server(0),
                job_file: server.text().into(),
                output: all.all[&SERVER].output(),
            },
            Transcript {
                end: End::Client(0),
                job_file: String::new(),
                output,
            },
        ];
        Ok((error, transcripts))
    }
}
