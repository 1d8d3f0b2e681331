//! Checks every host before the first run, and learns what it is.

use std::thread;

use anyhow::{Context, Result, ensure};

use super::Sweep;
use crate::{
    fio::{
        Host,
        probe::{self, Answer},
        record::{Backing, Link, Versions},
    },
    results::{Machine, Site},
    system::System,
};

impl Sweep<'_> {
    /// The target tries the real address and workspace. Nothing is written to it.
    pub fn survey(&self) -> Result<Site> {
        let answers = self.ask_every_host()?;
        if self.setup.clients.len() > 1 {
            self.check_ports()?;
        }

        let answer_of = |host| {
            answers
                .iter()
                .find(|(asked, _)| *asked == host)
                .expect("every host was asked")
        };
        let mut machines = self
            .hosts()
            .map(answer_of)
            .map(|(host, answer)| machine(host, answer));
        let target = &answers[0].1.record;
        let site = Site {
            target: machines.next().expect("the target was asked"),
            clients: machines.collect(),
            link: target
                .link
                .clone()
                .context("the target did not name its link")?,
            backing: target
                .backing
                .clone()
                .context("the target did not name its workspace")?,
        };
        for (index, client) in (1..).zip(&site.clients) {
            ensure!(
                self.setup.address.is_some() || client.name == site.target.name,
                "shm works only within one machine, but the target is on {} and {} on {}: give --address",
                site.target.name,
                self.describe(index),
                client.name
            );
        }
        Ok(site)
    }

    /// Each once, the target first. The error names all that are not ready.
    fn ask_every_host(&self) -> Result<Vec<(&Host, Answer)>> {
        let hosts = crate::distinct(self.hosts());
        let mut probes = vec![(hosts[0], self.idle_server()?)];
        for (port, &host) in (self.options.port + 1..=u16::MAX).zip(&hosts[1..]) {
            let engine = self.options.engine(host)?;
            probes.push((host, probe::smallest_server(&engine, port)));
        }
        let (mut answers, mut faults) = (Vec::new(), String::new());
        for (host, answer) in hosts
            .into_iter()
            .zip(probe::ask(&self.options.fio, probes)?)
        {
            let index = self.hosts().position(|it| it == host).unwrap_or(0);
            match answer {
                Ok(answer) => answers.push((host, answer)),
                Err(error) => faults += &format!("\n  {}: {error:#}", self.describe(index)),
            }
        }
        ensure!(faults.is_empty(), "nothing was run, because of{faults}");
        Ok(answers)
    }

    /// Several client hosts start ahead of the target, and must not find somebody else's server on
    /// its ports.
    fn check_ports(&self) -> Result<()> {
        let probe = vec![(&self.setup.target, self.server_on_every_port()?)];
        let answer = probe::ask(&self.options.fio, probe)?.remove(0);
        answer
            .map(drop)
            .with_context(|| format!("nothing was run, because of {}", self.describe(0)))
    }

    /// For a dry run, which asks no host: the others are taken to be large, and a workspace to be
    /// PMem.
    pub fn assumed_site(&self) -> Site {
        let machine = |host: &Host| Machine {
            name: if self.setup.address.is_some() {
                host.to_string()
            } else {
                Host::Local.to_string()
            },
            cpus: if *host == Host::Local {
                local_cpus()
            } else {
                ASSUMED_CPUS
            },
            cpu_model: None,
            versions: Versions::default(),
        };
        Site {
            target: machine(&self.setup.target),
            clients: self.setup.clients.iter().map(machine).collect(),
            link: Link::default(),
            backing: Backing {
                persistent: self.setup.workspace.is_some(),
                ..Backing::default()
            },
        }
    }
}

pub const ASSUMED_CPUS: usize = 64;

fn machine(host: &Host, answer: &Answer) -> Machine {
    let here = *host == Host::Local;
    Machine {
        name: answer.record.job.host.clone(),
        cpus: if here { local_cpus() } else { answer.cpus },
        cpu_model: System::real()
            .field("proc/cpuinfo", "model name")
            .filter(|_| here),
        versions: answer.record.versions.clone(),
    }
}

/// Unlike fio's count, this knows about `taskset` and a container's quota.
fn local_cpus() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}
