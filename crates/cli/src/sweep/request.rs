//! What a sweep was asked to measure, and on which hosts.

use anyhow::{Result, ensure};

use super::options::Options;
use crate::{
    fio::Host,
    plan::{Plan, Point},
    results::Setup,
};

pub struct Sweep<'a> {
    pub options: &'a Options,
    pub plan: Plan,
    pub setup: Setup,
}

impl<'a> Sweep<'a> {
    pub fn new(options: &'a Options) -> Result<Self> {
        let sweep = Self {
            options,
            plan: options.plan()?,
            setup: options.setup()?,
        };
        let ports = sweep.most_connections() + sweep.setup.clients.len();
        ensure!(
            usize::from(options.port) + ports <= 1 << 16,
            "this plan takes {ports} ports from --port {}: choose a lower one",
            options.port
        );
        Ok(sweep)
    }

    /// The target, then the clients.
    pub fn hosts(&self) -> impl Iterator<Item = &Host> {
        [&self.setup.target].into_iter().chain(&self.setup.clients)
    }

    pub fn any_remote(&self) -> bool {
        self.hosts().any(|host| *host != Host::Local)
    }

    pub fn describe(&self, host: usize) -> String {
        let role = if host == 0 { "target" } else { "client" };
        match self.hosts().nth(host) {
            Some(remote @ Host::Remote { .. }) => format!("{role} {remote}"),
            _ => format!("the {role} on this host"),
        }
    }

    pub fn most_connections(&self) -> usize {
        let all = self.plan.points().map(|point| self.connections(point));
        all.max().unwrap_or(0)
    }

    /// Every client thread has a server thread, a port and `size` bytes of its own.
    pub fn connections(&self, point: &Point) -> usize {
        point.threads as usize * self.setup.clients.len()
    }
}
