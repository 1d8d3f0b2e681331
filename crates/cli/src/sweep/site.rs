//! Checks every host before the first run, and learns what it is.

use std::{fs, os::unix::fs::FileTypeExt, path::Path, thread};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use record::{Backing, BackingKind, Disk, Link, Record, Versions, Workspace};
use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};

use super::request::Sweep;
use crate::{
    fio::{Host, probe},
    results::{Card, End, Machine, Server, Site},
};

pub const ASSUMED_CPUS: usize = 64;

impl Sweep<'_> {
    /// Also tells of each target whether its workspace has holes. Writes nothing to it.
    pub fn survey(&self) -> Result<(Site, Vec<bool>)> {
        let answers = self.ask_every_host()?;
        let records = answers.iter().map(|(_, record)| record).collect_vec();
        let machine_of = |end: End| {
            let same_host = answers
                .iter()
                .find(|(it, _)| self.host(*it) == self.host(end));
            let (_, record) = same_host.expect("every host was asked");
            machine(record, &records)
                .with_context(|| format!("{} did not count its CPUs", self.describe(end)))
        };
        let server = |index: usize| {
            let (end, record) = &answers[index];
            let backing = record.backing.as_ref().map(Workspace::backing);
            anyhow::Ok(Server {
                target: machine_of(*end)?,
                link: link(record).context("a target did not name its link")?,
                backing: backing.context("a target did not name its workspace")?,
                // Holes come and go, so they tell nothing of a site.
                disk: record.disk().cloned().map(|mut disk| {
                    disk.access.holes = false;
                    disk
                }),
            })
        };
        let clients = (0..self.setup.clients.len()).map(End::Client);
        let mut site = site_of(
            (0..self.targets()).map(server).try_collect()?,
            clients.clone().map(machine_of).try_collect()?,
        );
        for end in (1..self.targets()).map(End::Server).chain(clients) {
            ensure!(
                self.setup.address.is_some() || machine_of(end)?.is(&site.target),
                "shm works only within one machine, and {} is not on the target's: give --address",
                self.describe(end)
            );
        }
        // Or a client host that cannot reach a target would wait out every run of the plan.
        let (error, ends) = self.try_a_read(&site)?;
        if let Some(error) = error {
            bail!("nothing was run, because of\n  {error}");
        }
        let cards = ends.iter().map(|end| card(&end.output.records[0]));
        site.cards = cards.try_collect()?;
        let holes = records[..self.targets()].iter().map(|it| it.has_holes());
        Ok((site, holes.collect()))
    }

    /// Every target, then each other host once. The error names all that are not ready.
    fn ask_every_host(&self) -> Result<Vec<(End, Record)>> {
        let targets = (0..self.targets()).map(End::Server);
        let clients = (0..self.setup.clients.len()).map(End::Client);
        let is_no_target = |end: &End| targets.clone().all(|it| self.host(it) != self.host(*end));
        let clients = clients.filter(is_no_target).collect_vec();

        let (mut answers, last) = (Vec::new(), self.targets() - 1);
        let free_ports = self.options.port + self.ports() as u16..=u16::MAX;
        // Targets take turns, since two of them may be one machine.
        for target in 0..=last {
            let mut probes = vec![(
                self.host(End::Server(target)),
                self.largest_idle_server(target)?,
            )];
            for (port, &end) in free_ports.clone().zip(&clients).filter(|_| target == last) {
                let engine = self.options.engine(self.host(end))?;
                let mut server = probe::smallest_server(&engine, port);
                server.set_token(&self.token);
                probes.push((self.host(end), server));
            }
            answers.extend(probe::ask(&self.options.fio, probes)?);
        }
        let (mut records, mut faults) = (Vec::new(), String::new());
        for (end, answer) in targets.chain(clients).zip(answers) {
            match answer.and_then(of_this_release) {
                Ok(record) => records.push((end, record)),
                Err(error) => faults += &format!("\n  {}", self.blame(end, &error)),
            }
        }
        ensure!(faults.is_empty(), "nothing was run, because of{faults}");
        Ok(records)
    }

    /// For a dry run, which asks no host: the others are taken to be large, and a workspace to be
    /// persistent.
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
        let server = |index| {
            let host = self.host(End::Server(index));
            let path = self.setup.workspace.as_ref().map(Path::new);
            let is_disk = path.is_some_and(|path| seems_a_disk(host, path));
            Server {
                target: machine(host),
                link: Link::default(),
                backing: Backing {
                    kind: if is_disk {
                        BackingKind::Block
                    } else {
                        BackingKind::Dram
                    },
                    persistent: path.is_some(),
                    ..Backing::default()
                },
                disk: is_disk.then(Disk::default),
            }
        };
        let clients = self.setup.clients.iter().map(machine).collect();
        site_of((0..self.targets()).map(server).collect(), clients)
    }
}

/// Goes by the name where the file cannot be seen.
fn seems_a_disk(host: &Host, path: &Path) -> bool {
    match fs::metadata(path).ok().filter(|_| *host == Host::Local) {
        Some(file) if file.is_file() => statx(CWD, path, AtFlags::empty(), StatxFlags::empty())
            .is_ok_and(|it| !it.stx_attributes.contains(StatxAttributes::DAX)),
        Some(node) => node.file_type().is_block_device(),
        None => {
            let name = path.to_string_lossy();
            name.starts_with("/dev/")
                && !name.starts_with("/dev/dax")
                && !name.starts_with("/dev/hugepages")
        }
    }
}

fn site_of(mut servers: Vec<Server>, clients: Vec<Machine>) -> Site {
    let Server {
        target,
        link,
        backing,
        disk,
    } = servers.remove(0);
    Site {
        command: Some(release::VERSION.into()),
        target,
        clients,
        link,
        backing,
        disk,
        replicas: servers,
        cards: Vec::new(),
    }
}

fn of_this_release(record: Record) -> Result<Record> {
    let theirs = &record.versions.fiorpma;
    ensure!(theirs == release::VERSION, probe::another_release(theirs));
    Ok(record)
}

/// Without the vector, which differs from job to job and so tells nothing of a site.
fn link(record: &Record) -> Option<Link> {
    Some(Link {
        comp_vector: None,
        ..record.link.clone()?
    })
}

fn card(record: &str) -> Result<Card> {
    let record = Record::parse(record)?;
    Ok(Card {
        link: link(&record).context("a host did not name its link")?,
        port: record.port_counters.map(|it| it.port),
        node: record.numa.card,
        cpus: record.numa.card_cpus,
    })
}

/// A machine's number is the place of its first host among `all`.
fn machine(record: &Record, all: &[&Record]) -> Option<Machine> {
    let boot_id = |record: &Record| record.machine.as_ref()?.boot_id.clone();
    let hardware = record.machine.as_ref()?;
    Some(Machine {
        name: record.job.host.clone(),
        number: boot_id(record).and_then(|id| {
            all.iter()
                .position(|other| boot_id(other).as_ref() == Some(&id))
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
            serde_json::from_value::<Record>(record).unwrap()
        });
        let [target, clone, container] =
            [0, 1, 2].map(|n| machine(&all[n], &all.each_ref()).unwrap());
        assert!(!clone.is(&target) && container.is(&target));
    }
}
