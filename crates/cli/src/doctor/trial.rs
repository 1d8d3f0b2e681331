//! One short verified job with DRAM as the workspace.

use std::{fmt, net::IpAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use record::{Link, Method, RdmaApi, Record};
use rustix::io::Errno;

use crate::{
    fio::{
        Fio, Host, JobFile, Message, Output, Process, Processes, Started, Token, WaitError,
        is_beyond_librpma, is_port_in_use, output::Job, random_word,
    },
    interrupt::Interrupted,
};

/// Beyond the engine's own timeouts, whose errors say more.
const TIMEOUT: Duration = Duration::from_secs(120);
const PORTS_TO_TRY: usize = 8;
const PAGE: u64 = 4096;
/// fio's checksum comes in a header, for which a smaller block has no room.
pub const SMALLEST_BLOCK: u64 = 48;
const SERVER: usize = 0;
const CLIENT: usize = 1;

pub type Options = &'static [(&'static str, &'static str)];

#[derive(Clone)]
pub struct Trial {
    pub name: String,
    pub api: RdmaApi,
    pub method: Method,
    pub block: u64,
    /// How many each connection writes, and then reads back.
    pub blocks: u64,
    pub depth: u32,
    pub connections: u64,
    /// The client pauses for longer than the server's `io_timeout`.
    pub is_quiet: bool,
    pub both_ends: Options,
    pub client: Options,
}

/// Where the two ends run.
#[derive(Clone, Copy)]
pub struct Route<'a> {
    pub server: &'a Host,
    pub client: &'a Host,
    /// The server's. `None` for `shm`.
    pub address: Option<IpAddr>,
}

pub enum Outcome {
    /// With the client's link.
    Passed(Link),
    /// The engine has found that the card, its driver or a library lacks what the trial needs.
    NotPossible(String),
    Failed(String),
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Passed(_) => f.write_str("ok"),
            Self::NotPossible(why) => write!(f, "not possible: {why}"),
            Self::Failed(why) => write!(f, "FAILED: {why}"),
        }
    }
}

impl Trial {
    /// Default options, but for the depth.
    pub fn plain() -> Self {
        Self {
            name: "the default job".into(),
            api: RdmaApi::Verbs,
            method: Method::Gpspm,
            block: PAGE,
            blocks: 64,
            depth: 4,
            connections: 1,
            is_quiet: false,
            both_ends: &[],
            client: &[],
        }
    }

    /// With both ends on this host.
    pub fn run(&self, fio: &Fio, address: IpAddr) -> Result<Outcome> {
        let route = Route {
            server: &Host::Local,
            client: &Host::Local,
            address: Some(address),
        };
        self.run_along(fio, route)
    }

    pub fn run_along(&self, fio: &Fio, route: Route) -> Result<Outcome> {
        let token = Token::random()?;
        for _ in 1..PORTS_TO_TRY {
            match self.run_on_some_port(fio, route, &token)? {
                Outcome::Failed(why) if is_port_in_use(&why) => {}
                outcome => return Ok(outcome),
            }
        }
        self.run_on_some_port(fio, route, &token)
    }

    fn run_on_some_port(&self, fio: &Fio, route: Route, token: &Token) -> Result<Outcome> {
        // Only binding tells whether an RDMA port is free. These are above Linux's ephemeral ones.
        let port = 61_000 + u16::from_str_radix(&random_word()?[..3], 16)?;
        let [server, client] = self.job_files(fio, route, port, token)?;
        let has_failed = |end: &Process| end.output().engine_error().is_some();
        let mut ends = Processes::new(fio, "json");

        // The client starts only once the port is ours, so it never calls on another's server.
        ends.start(SERVER, route.server, &server)?;
        let is_listening = |all: &Started| all[&SERVER].arrivals(Message::Listening).count() > 0;
        let mut waited = ends.wait_until(TIMEOUT, |all| is_listening(all) || all[&SERVER].ended());
        if waited.is_ok() && is_listening(&ends.all) {
            ends.start(CLIENT, route.client, &client)?;
            waited = ends.wait_until(TIMEOUT, |all| {
                let (server, client) = (&all[&SERVER], &all[&CLIENT]);
                let has_connected = client.arrivals(Message::Connected).count() > 0;
                client.ended() && (server.ended() || has_failed(client) || !has_connected)
            });
        }
        ends.stop();
        ensure!(waited != Err(WaitError::Interrupted), Interrupted);

        let output = |end| ends.all.get(&end).map(Process::output).unwrap_or_default();
        let (server, client) = (output(SERVER), output(CLIENT));
        Ok(match engine_failure(&server, &client) {
            Some(outcome) => outcome,
            None if waited.is_err() => Outcome::Failed(format!("it hung for {TIMEOUT:?}")),
            None => match self.check(&server, &client) {
                Ok(link) => Outcome::Passed(link),
                Err(error) => {
                    Outcome::Failed(match client.error_message().or(server.error_message()) {
                        Some(said) => format!("{error:#} ({said})"),
                        None => format!("{error:#}"),
                    })
                }
            },
        })
    }

    fn job_files(&self, fio: &Fio, route: Route, port: u16, token: &Token) -> Result<[JobFile; 2]> {
        let ends = [
            ("server", fio.engine_on(route.server)?),
            ("client", fio.engine_on(route.client)?),
        ];
        let [mut server, mut client] = ends.map(|(role, engine)| {
            let mut jobs = JobFile::default();
            jobs.job(role)
                .set("ioengine", engine)
                .set("role", role)
                .set_some("transport", route.address.is_none().then_some("shm"))
                .set_some("serverip", route.address)
                .set("port", port)
                .set_some("rdma_api", route.address.and(Some(self.api)))
                .set("report_file", "-")
                .set_token(token)
                // Trying out the CPU's clock would take longer than the job.
                .set("clocksource", "clock_gettime");
            for (option, value) in self.both_ends {
                jobs.set(option, value);
            }
            jobs
        });
        let size = self.block * self.blocks;
        // A log has its tail in a further page. The timeout ends a server whose doctor was killed.
        server
            .set(
                "size",
                self.connections * (size.next_multiple_of(PAGE) + PAGE),
            )
            .set("connections", self.connections)
            .set("connect_timeout", TIMEOUT.as_secs());
        client
            .set("method", self.method)
            .set("numjobs", self.connections)
            .set("shared_port", 1)
            .set("rw", "randwrite")
            .set("bs", self.block)
            .set("size", size)
            .set("iodepth", self.depth)
            .set("verify", "crc32c")
            .set("verify_fatal", 1)
            .set("verify_state_save", 0);
        if self.is_quiet {
            client
                .set("thinktime", "10s")
                .set("thinktime_blocks", self.blocks / 2 + 1);
        }
        for (option, value) in self.client {
            client.set(option, value);
        }
        Ok([server, client])
    }

    /// Goes by what was counted, so that a job which did nothing does not pass.
    fn check(&self, server: &Output, client: &Output) -> Result<Link> {
        let clients = Job::parse_all(&client.json, "client")?;
        ensure!(
            clients.len() as u64 == self.connections,
            "not every job reported"
        );
        for Job {
            error, read, write, ..
        } in clients
        {
            ensure!(
                error != i64::from(Errno::ILSEQ.raw_os_error()),
                "the data that came back is not what was written"
            );
            ensure!(error == 0, "fio's job ended with error {error}");
            let (written, read) = (write.total_ios, read.total_ios);
            ensure!(
                written > 0 && read >= written && read >= self.blocks,
                "of {} blocks, {written} were written and {read} were read",
                self.blocks
            );
        }
        let record = |end: &Output| {
            let record = end.records.first().context("a job left no record")?;
            anyhow::Ok(Record::parse(record)?)
        };
        let served = record(server)?.counters.unwrap_or_default();
        ensure!(
            !self.is_quiet || served.work_requests > served.answers,
            "the server did not probe its quiet client"
        );
        record(client)?.link.context("the client named no link")
    }
}

/// The client's word comes first: a server that it has left can only say so.
fn engine_failure(server: &Output, client: &Output) -> Option<Outcome> {
    let (end, role) = match client.engine_error() {
        Some(_) => (client, "client"),
        None => (server, "server"),
    };
    let why = end.engine_error()?;
    // The engine gives fio this number for its own refusals, and never for a call that failed.
    let is_refusal = |job: &Job| job.error == i64::from(Errno::OPNOTSUPP.raw_os_error());
    if is_beyond_librpma(&why)
        || Job::parse_all(&end.json, role).is_ok_and(|jobs| jobs.iter().any(is_refusal))
    {
        return Some(Outcome::NotPossible(why));
    }
    Some(Outcome::Failed(match server.engine_error() {
        Some(also) if also != why => format!("{why} (the server: {also})"),
        _ => why,
    }))
}
