//! What a sweep was asked to measure, and on which hosts.

use anyhow::{Result, ensure};

use super::options::Options;
use crate::{
    fio::{Host, Token},
    plan::{Draft, Plan, Point},
    results::{End, Setup, Site},
    units::Size,
};

pub struct Sweep<'a> {
    pub options: &'a Options,
    pub draft: Draft,
    /// That for memory, until [`Self::fit`] says otherwise. Either takes the same ports and bytes.
    pub plan: Plan,
    pub setup: Setup,
    pub token: Token,
}

impl<'a> Sweep<'a> {
    pub fn new(options: &'a Options) -> Result<Self> {
        let draft = options.plan()?;
        let sweep = Self {
            options,
            plan: draft.fitted(&[]),
            draft,
            setup: options.setup()?,
            token: Token::random()?,
        };
        let targets = sweep.targets();
        ensure!(
            sweep.slices_of(targets - 1) > 0 || targets == 1,
            "--target is given {targets} times, and no point of the plan has replicas = {targets}: \
             give fewer, or raise replicas"
        );
        let ports = sweep.ports() + sweep.setup.clients.len();
        ensure!(
            usize::from(options.port) + ports <= 1 << 16,
            "this plan takes {ports} ports from --port {}: choose a lower one",
            options.port
        );
        Ok(sweep)
    }

    pub fn fit(&mut self, site: &Site) {
        let disks = Vec::from_iter(site.disks().map(|it| it.is_some()));
        self.plan = self.draft.fitted(&disks);
    }

    pub fn targets(&self) -> usize {
        1 + self.setup.replicas.len()
    }

    pub fn ends(&self, point: &Point) -> Vec<End> {
        End::all(point, self.setup.clients.len())
    }

    pub fn host(&self, end: End) -> &Host {
        match end {
            End::Server(index) => self.setup.server(index).0,
            End::Client(index) => &self.setup.clients[index],
            End::Local => &self.setup.target,
        }
    }

    /// Every target, and then every client.
    pub fn hosts(&self) -> impl Iterator<Item = (End, &Host)> {
        let targets = (0..self.targets()).map(End::Server);
        let clients = (0..self.setup.clients.len()).map(End::Client);
        targets.chain(clients).map(|end| (end, self.host(end)))
    }

    pub fn any_remote(&self) -> bool {
        self.hosts().any(|(_, host)| *host != Host::Local)
    }

    pub fn describe(&self, end: End) -> String {
        let role = match end {
            End::Client(_) => "client",
            _ => "target",
        };
        match (self.host(end), end) {
            (Host::Local, End::Server(index @ 1..)) => format!("server {} on this host", index + 1),
            (Host::Local, _) => format!("the {role} on this host"),
            (remote, _) => format!("{role} {remote}"),
        }
    }

    pub fn has_servers_for(&self, point: &Point) -> bool {
        (self.options.most_servers()).is_none_or(|most| point.replicas as usize <= most)
    }

    /// How far into a target's workspace the plan reaches, in units of `size`. Each server's slices
    /// follow those of the one before, and so do its ports, since two targets may be one machine.
    pub fn slices_of(&self, target: usize) -> usize {
        let is_local = self.options.most_servers().is_none();
        let reach = |point: Point| {
            let servers = if is_local {
                point.replicas as usize
            } else {
                target + 1
            };
            let is_used = self.has_servers_for(&point) && target < point.replicas as usize;
            is_used.then(|| servers * self.seating(&point).slices())
        };
        self.plan.points().filter_map(reach).max().unwrap_or(0)
    }

    pub fn ports(&self) -> usize {
        let each = (0..self.targets()).map(|target| self.slices_of(target));
        each.max().unwrap_or(0).max(self.setup.clients.len())
    }

    /// How many bytes of a target's workspace, from the offset, the sweep may overwrite.
    pub fn reach(&self, target: usize) -> Size {
        Size(
            self.plan
                .size
                .0
                .saturating_mul(self.slices_of(target) as u64),
        )
    }

    /// What the sweep may overwrite on each target, in words.
    pub fn extents(&self) -> impl Iterator<Item = String> {
        (0..self.targets()).map(|target| {
            let length = self.reach(target);
            let host = self.host(End::Server(target)).in_words();
            let offset = self.setup.offset;
            match &self.setup.workspace {
                Some(path) => format!("up to {length} of {path} on {host}, from byte {offset}"),
                None => format!("up to {length} of DRAM on {host}"),
            }
        })
    }

    /// The clients of the first stream, on all hosts.
    pub fn connections(&self, point: &Point) -> usize {
        point.threads as usize * self.setup.clients.len()
    }
}
