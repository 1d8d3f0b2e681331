//! Several pairs in two fios, so that one fault meets every way of running a job.

use harness::{Fio, Job, KIB, Lab, Outcome, Process, guest, wait_until};
use std::{fs, time::Duration};

/// What the documentation promises, after a peer's death and after a signal.
pub const TO_NOTICE: Duration = Duration::from_secs(2);
pub const TO_STOP: Duration = Duration::from_secs(1);

/// A job prints this as it ends, which is well ahead of fio's own end in the guest.
pub const ENDED: &str = "fiorpma-report: ";

const WAYS: [(&str, &str); 4] = [
    ("forked-polling", "thread=0 busy_wait_polling=1"),
    ("threaded-blocking", "thread=1 busy_wait_polling=0"),
    ("forked-blocking", "thread=0 busy_wait_polling=0"),
    ("threaded-polling", "thread=1 busy_wait_polling=1"),
];

pub struct Fleet<'a> {
    lab: &'a Lab,
    ways: Vec<(&'static str, &'static str)>,
    first_port: u16,
}

impl<'a> Fleet<'a> {
    /// Forked and threaded, polling and blocking. Two polling pairs would starve Soft-RoCE.
    pub fn every_way(lab: &'a Lab) -> Self {
        Self::new(lab, if guest::inside() { &WAYS[..2] } else { &WAYS })
    }

    /// A pair for each `(name, options)`. Both of its ends have that name and those options.
    pub fn new(lab: &'a Lab, ways: &[(&'static str, &'static str)]) -> Self {
        Self {
            lab,
            ways: ways.to_vec(),
            first_port: lab.ports(ways.len() as u16),
        }
    }

    pub fn size(&self) -> usize {
        self.ways.len()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.ways.iter().map(|&(name, _)| name)
    }

    pub fn servers(&self, options: &str) -> Fio {
        self.fio(Lab::server, options)
    }

    pub fn clients(&self, options: &str) -> Fio {
        self.fio(Lab::client, options)
    }

    #[track_caller]
    pub fn listening(&self, servers: Fio) -> Process {
        let mut servers = servers.start();
        servers.wait_for_count("listening on", self.size());
        servers
    }

    /// Both ends, once every client has connected.
    #[track_caller]
    pub fn connected(&self, servers: Fio, clients: Fio) -> (Process, Process) {
        let (servers, mut clients) = (servers.start(), clients.start());
        clients.wait_for_count("connected to", self.size());
        (servers, clients)
    }

    /// Waits until every client has asked its stopped server for a connection.
    pub fn wait_for_connect_requests(&self) {
        let ports = self.first_port..self.first_port + self.size() as u16;
        wait_until("the clients to ask for connections", || {
            let list = match guest::inside() {
                true => self.lab.shell("rdma resource show cm_id"),
                false => fs::read_to_string("/proc/net/unix").unwrap(),
            };
            // The listener is listed too.
            let count = |name: String| list.matches(&name).count();
            let has_asked =
                |port| count(format!("@fiorpma/{port}")) + count(format!(":{port} ")) > 1;
            ports.clone().all(has_asked).then_some(())
        });
    }

    /// Waits until every client has counted a write. With `depth` writes in flight, it issues no more till then.
    #[track_caller]
    pub fn wait_for_answers(&self, recording_servers: &Process, depth: u64) {
        recording_servers.wait_for_servers_to_persist(depth * 4 * KIB, self.size());
    }

    /// Every job must report `cause` within `limit`, and carry an error in fio's JSON.
    #[track_caller]
    pub fn all_fail(&self, end: Process, limit: Duration, cause: &[&str]) -> Outcome {
        end.expect_within(limit, ": error: ", self.size());
        let run = end.finish().failed_with(&[]);
        for name in self.names() {
            run.assert_said(name, cause);
            assert_ne!(run.job(name).count("error"), 0, "{name} in {run}");
        }
        run
    }

    fn fio(&self, end: fn(&Lab, u16) -> Job, options: &str) -> Fio {
        let jobs = (self.first_port..).zip(&self.ways);
        self.lab.fio(jobs.map(|(port, (name, way))| {
            let job = end(self.lab, port).named(name).with("report_file=-");
            job.with(options).with(way)
        }))
    }
}
