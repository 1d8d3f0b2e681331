//! What a server offers, and how it divides that among its connections.

use std::time::Duration;

use crate::{
    polling::Polling,
    protocol::{Backing, Features, Greeting, Hello, PAGE, Range, Region, Token, tail_of},
    transport::{Queues, send_queue::SendQueue},
};

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub workspace_size: u64,
    pub backing: Backing,
    pub direct_write_to_pmem: bool,
    /// Request slots for all connections together: at least one each.
    pub slots: u16,
    pub connections: u16,
    pub keep_serving: bool,
    /// All but that of the log. `None` under `wire=classic`.
    pub features: Option<Features>,
    pub token: Option<Token>,
    pub mtu: Option<u32>,
    pub cq_mod: u32,
    pub polling: Polling,
    pub io_timeout: Duration,
}

impl Settings {
    /// Equal fixed shares: no client can starve another, and together they never exceed the slots.
    pub fn credits(&self) -> u16 {
        self.slots / self.connections
    }

    /// A slice may be too small for a log.
    pub fn offer(&self) -> Option<Features> {
        let holds_log = tail_of(self.slice_size()).is_some();
        self.features.map(|it| it.with(Features::LOG, holds_log))
    }

    pub(super) fn greeting(&self, hello: Option<Hello>, region: Region) -> Greeting {
        let greeting = Greeting {
            slots: self.credits(),
            direct_write_to_pmem: self.direct_write_to_pmem,
            region,
            backing: self.backing,
            agreed: hello
                .zip(self.offer())
                .map(|(theirs, ours)| theirs.features & ours),
            mtu: self.mtu,
            proof: self.token.map(|token| token.of_server),
        };
        greeting.long_if_needed()
    }

    /// Of each connection.
    pub fn queues(&self) -> Queues {
        Queues {
            sends: SendQueue::capacity_for(self.credits().into(), self.cq_mod),
            // A goodbye and a withdrawal come together, with no answer between them.
            receives: self.credits().max(2).into(),
        }
    }

    /// Zero if the workspace cannot be divided.
    pub fn slice_size(&self) -> u64 {
        match self.connections {
            1 => self.workspace_size,
            many => self.workspace_size / u64::from(many) / PAGE * PAGE,
        }
    }

    pub fn slice(&self, id: usize) -> Range {
        let length = self.slice_size();
        let offset = id as u64 * length;
        Range { offset, length }
    }

    pub fn slices(&self) -> Vec<Range> {
        (0..self.connections.into())
            .map(|id| self.slice(id))
            .collect()
    }
}
