//! A client job's servers: checks each, and puts the layers on them that the job asks for.

use std::collections::BTreeSet;

use fio_abi::Job;
use record::Breakdown;

use super::{console, end, fit::ClientPlan, paging};
use crate::{
    client::{self, IoQueue, Journal, ReplicaSet, Replication, Striped, Summary},
    config::Config,
    error::{Context, Error, Result, ensure},
    protocol::{Greeting, Range},
    report::{Conditions, Outcome, Served},
    transport::{Buffers, Link},
    workspace::{self, Mapping},
};

/// A job's queue pairs to one server. There is at least one.
pub type Connections<L> = Vec<(L, Greeting)>;

pub struct Servers<L> {
    /// Until they are assembled.
    links: Vec<Connections<L>>,
    /// Of each server's first.
    greetings: Vec<Greeting>,
    pub conditions: Vec<Conditions>,
    pub config: Config,
    pub plan: ClientPlan,
    /// For several servers, from `register` on.
    journal: Option<Journal<'static>>,
}

impl<L: Link + 'static> Servers<L> {
    /// With fewer connections than the job names, they are fit only to be left.
    pub fn new(config: &Config, plan: ClientPlan, mut links: Vec<Connections<L>>) -> Self {
        let (mut greetings, mut conditions) = (Vec::new(), Vec::new());
        for (own, address) in links.iter_mut().zip(&config.replicas.servers) {
            let device = own[0].0.device();
            own.iter_mut()
                .for_each(|(_, it)| *it = it.within(config.offer(&device)));
            conditions.push(plan.conditions(address, device, &own[0].1));
            greetings.push(own[0].1);
        }
        Self {
            links,
            greetings,
            conditions,
            config: config.clone(),
            plan,
            journal: None,
        }
    }

    /// Stops at the first server that fails the check, and names it.
    fn check_each(&self, check: impl Fn(&Greeting, &Conditions) -> Result<()>) -> Result<()> {
        let mut servers = self.greetings.iter().zip(&self.conditions);
        servers.try_for_each(|(server, it)| {
            check(server, it).map_err(|cause| self.config.replicas.blame(&it.address, cause))
        })
    }

    /// `own` are fio's buffers. Writes come from those, or from the ring of a replica set.
    pub fn register(&mut self, job: &Job, own: &Buffers) -> Result<()> {
        self.check_each(|server, it| self.plan.check_method(server, &it.device))?;
        self.check_each(paging::check_link)?;
        let replication = self.plan.replication;
        let sources = match replication.ring_size() {
            Some(size) => make_ring(job, size, replication.journal_size())?,
            None => own.clone(),
        };
        let check_cancel = || end::check_stop(job);
        for (links, conditions) in self.links.iter_mut().zip(&mut self.conditions) {
            let ((first, _), further) = links.split_first_mut().expect("there is one");
            first.register(sources.clone(), own.clone(), &check_cancel)?;
            further
                .iter_mut()
                .try_for_each(|(link, _)| link.share(first, &check_cancel))?;
            conditions.memory_node = workspace::numa_node_of(sources.address());
        }
        if self.links.len() > 1 {
            let own = own.clone();
            let keep = move |buffer, place, length| own.copy_to(buffer, &sources, place, length);
            self.journal = Some(Journal::new(replication, keep)?);
        }
        Ok(())
    }

    pub fn file_size(&self, job: &Job) -> Result<u64> {
        self.check_each(|server, _| self.plan.file_size(job, server).map(drop))?;
        self.plan.file_size(job, &self.greetings[0])
    }

    /// `window` is the part that fio has picked.
    pub fn check_window(&self, window: Range) -> Result<()> {
        self.check_each(|server, _| self.plan.check_window(window, server))
    }

    pub fn assemble(&mut self) -> Result<Box<dyn IoQueue>> {
        let mut clients = Vec::new();
        let ClientPlan {
            settings,
            replication,
            ..
        } = self.plan;
        for (links, it) in self.links.drain(..).zip(&mut self.conditions) {
            let members = links
                .into_iter()
                .map(|(link, server)| client::client(link, settings, server));
            let client = match <[_; 1]>::try_from(Vec::from_iter(members)) {
                Ok([only]) => only,
                Err(members) => {
                    let (depth, block) = (replication.server_depth(), replication.largest_block);
                    Box::new(Striped::new(members, settings.persist, depth, block))
                }
            };
            it.tail_update = client.summary().servers[0].tail_update;
            clients.push((format!("server {}", it.address), client));
        }
        let servers = clients.len();
        if servers == 1 {
            return Ok(clients.remove(0).1);
        }
        let journal = match self.journal.take() {
            Some(journal) => journal,
            // The job will write nothing, and so needs no ring.
            None => Journal::new(
                Replication {
                    servers,
                    quorum: servers,
                    ..self.plan.replication
                },
                |_, _, _| {},
            )?,
        };
        Ok(Box::new(ReplicaSet::new(clients, journal)))
    }

    pub fn announce(&self, job: &Job) {
        console::announce(job, &self.config, &self.conditions);
        let servers = self.greetings.iter().zip(&self.conditions);
        let notes = servers.flat_map(|(server, it)| self.plan.notes(server, &it.device));
        for note in BTreeSet::from_iter(notes) {
            console::note(job, note);
        }
    }

    /// A job that has lost a server has not measured what it was asked to.
    pub fn check_losses(&self, summary: &Summary) -> Result<()> {
        let servers = summary.servers.iter().zip(&self.conditions);
        let lost = servers.filter(|(server, _)| server.failure.is_some());
        let names = Vec::from_iter(lost.map(|(_, it)| format!("server {}", it.address)));
        ensure!(
            names.is_empty(),
            ECONNABORTED,
            "the job has lost {}; see above. The other servers have every write",
            names.join(" and ")
        );
        Ok(())
    }

    pub fn outcome(&self, summary: Summary, breakdown: Option<Breakdown>) -> Outcome {
        let servers = summary.servers.into_iter().zip(&self.conditions);
        let served = servers.map(|(server, conditions)| Served {
            error: server.failure.as_ref().map(Error::to_string),
            answer_times: server.answer_times,
            greatest_lag: server.greatest_lag,
            last_of_quorum: server.last_of_quorum,
            ..Served::new(conditions.clone(), server.counters)
        });
        Outcome {
            servers: served.collect(),
            arrivals: summary.arrivals,
            breakdown,
            connections: Vec::new(),
        }
    }
}

/// Memory for the writes that a server outside the quorum has yet to get.
fn make_ring(job: &Job, size: u64, journal_size: u64) -> Result<Buffers> {
    let (advise, needed) = (
        |error: Error| error.advise("lower replica_lag"),
        size + journal_size,
    );
    let available = platform::System::real().available_memory();
    ensure!(
        available.is_none_or(|free| needed <= free),
        ENOMEM,
        "replica_lag and iodepth x bs need {needed} bytes, more than this host has free; lower them"
    );
    let ring = Mapping::private(size).context("cannot get the memory for replica_lag");
    let ring = ring.map_err(advise)?;
    ring.ask_for_huge_pages(&|| end::check_stop(job))?;
    ring.fault_in(ring.whole(), &|| end::check_stop(job))
        .map_err(advise)?;
    Ok(ring.into())
}
