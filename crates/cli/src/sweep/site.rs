//! Checks every host before the first run, and learns what it is.

use std::{collections::BTreeMap, thread};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use record::{Backing, Link, Record, Versions, Workspace};

use super::request::Sweep;
use crate::{
    fio::{Host, probe},
    plan::{Method, Plan, Point, Wait},
    results::{Exception, Machine, Site},
    units::Size,
};

pub const ASSUMED_CPUS: usize = 64;

impl Sweep<'_> {
    /// Writes nothing to the workspace.
    pub fn survey(&self) -> Result<Site> {
        let records = self.ask_every_host()?;
        let machine = |(index, host)| {
            let (_, record) = records
                .iter()
                .find(|(asked, _)| *asked == host)
                .expect("every host was asked");
            machine(record, &records).with_context(|| {
                format!(
                    "{} does not tell its CPUs: install this release of the plugin there",
                    self.describe(index)
                )
            })
        };
        let mut machines: Vec<_> = self
            .hosts()
            .enumerate()
            .map(machine)
            .collect::<Result<_>>()?;
        let (_, target) = &records[0];
        let site = Site {
            command: Some(env!("CARGO_PKG_VERSION").into()),
            target: machines.remove(0),
            clients: machines,
            link: target
                .link
                .clone()
                .context("the target did not name its link")?,
            backing: target
                .backing
                .as_ref()
                .map(Workspace::backing)
                .context("the target did not name its workspace")?,
        };
        for (index, client) in (1..).zip(&site.clients) {
            ensure!(
                self.setup.address.is_some() || client.is(&site.target),
                "shm works only within one machine, and {} is not on the target's: give --address",
                self.describe(index)
            );
        }
        // Or a client host that cannot reach the target would wait out every run of the plan.
        if let Some(error) = self.try_a_read(Method::Gpspm, &site)? {
            bail!("nothing was run, because of\n  {error}");
        }
        Ok(site)
    }

    /// Each once, the target first. The error names all that are not ready.
    fn ask_every_host(&self) -> Result<Vec<(&Host, Record)>> {
        let hosts = self.hosts().unique().collect_vec();
        let mut probes = vec![(hosts[0], self.largest_idle_server()?)];
        let free_port = self.options.port + self.most_connections() as u16;
        for (port, &host) in (free_port..=u16::MAX).zip(&hosts[1..]) {
            let engine = self.options.engine(host)?;
            probes.push((host, probe::smallest_server(&engine, port)));
        }
        let (mut records, mut faults) = (Vec::new(), String::new());
        for (host, answer) in hosts
            .into_iter()
            .zip(probe::ask(&self.options.fio, probes)?)
        {
            let index = self.hosts().position(|it| it == host).unwrap_or(0);
            match answer {
                Ok(record) => records.push((host, record)),
                Err(error) => faults += &format!("\n  {}: {error:#}", self.describe(index)),
            }
        }
        ensure!(faults.is_empty(), "nothing was run, because of{faults}");
        Ok(records)
    }

    /// What becomes of each point that does not run as planned, by its id.
    pub fn exceptions(&self, site: &Site) -> Result<BTreeMap<String, Exception>> {
        let needs_flush = |point: &Point| {
            point.method == Method::Flush
                && !matches!(self.exception(point, site), Some(Exception::Impossible(_)))
        };
        let lack_of_flush = match self.plan.points().any(needs_flush) {
            true => self.try_flush(site)?,
            false => None,
        };
        let exception = |point: &Point| {
            let lack = lack_of_flush.clone().filter(|_| needs_flush(point));
            Some((point.id(0), lack.or_else(|| self.exception(point, site))?))
        };
        Ok(self.plan.points().filter_map(exception).collect())
    }

    /// Only a connection shows that both cards, kernels, libraries and plugins have FLUSH.
    fn try_flush(&self, site: &Site) -> Result<Option<Exception>> {
        Ok(self.try_a_read(Method::Flush, site)?.map(|error| {
            Exception::Impossible(format!(
                "FLUSH needs a card and a plugin that have it on every host, and a trial failed on \
                 {error}"
            ))
        }))
    }

    /// Returns why the read failed, and on which host.
    fn try_a_read(&self, method: Method, site: &Site) -> Result<Option<String>> {
        let trial = Sweep {
            options: self.options,
            setup: self.setup.clone(),
            plan: Plan {
                runtime_ms: self.plan.runtime_ms.min(200),
                ramp_time_ms: 0,
                ..self.plan.clone()
            },
        };
        let point = Point {
            method,
            wait: Wait::Blocking,
            block_size: Size(self.plan.size.0.min(4096)),
            read_percent: 100,
            ..Point::default()
        };
        let (status, _) = trial.run_once(&point, &trial.jobs(&point, site)?)?;
        Ok(status.error)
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
            number: None,
            cpus: if *host == Host::Local {
                thread::available_parallelism().map_or(1, usize::from)
            } else {
                ASSUMED_CPUS
            },
            cpu_model: None,
            versions: Versions::default(),
        };
        Site {
            command: None,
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

/// A machine's number is the place of its first host among `all`.
fn machine(record: &Record, all: &[(&Host, Record)]) -> Option<Machine> {
    let boot_id = |record: &Record| record.machine.as_ref()?.boot_id.clone();
    let hardware = record.machine.as_ref()?;
    Some(Machine {
        name: record.job.host.clone(),
        number: boot_id(record).and_then(|id| {
            all.iter()
                .position(|(_, other)| boot_id(other).as_ref() == Some(&id))
        }),
        cpus: hardware.cpus?,
        cpu_model: hardware.cpu_model.clone(),
        versions: record.versions.clone(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn machines_are_told_apart_whatever_their_names() {
        let all = [("localhost", "a"), ("localhost", "b"), ("container", "a")].map(|(name, id)| {
            let record = json!({
                "version": 1,
                "job": {"host": name},
                "machine": {"cpus": 2, "boot_id": id},
                "versions": {"fiorpma": "", "fio": ""},
            });
            (&Host::Local, serde_json::from_value(record).unwrap())
        });
        let [target, clone, container] = [0, 1, 2].map(|n| machine(&all[n].1, &all).unwrap());
        assert!(!clone.is(&target) && container.is(&target));
    }
}
