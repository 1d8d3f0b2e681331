//! What a server offers, and how it divides that among its connections.

use std::time::Duration;

use record::DiskAccess;

use crate::{
    limits::MAX_TRANSFERS,
    polling::Polling,
    protocol::{
        Backing, Features, Greeting, Hello, PAGE, Range, Region, Staging, Token, Wish, tail_of,
    },
    transport::{ConnectionId, Queues, send_queue::SendQueue},
};

/// How the staging memory of any connection is sized and laid out.
#[derive(Clone, Copy, Debug)]
pub struct StagingTerms {
    /// Whole units, and at least one.
    pub most: u64,
    /// See [`Staging::unit`].
    pub unit: u32,
    /// Where the workspace starts on its medium.
    pub origin: u64,
    pub disk: Option<DiskAccess>,
}

impl StagingTerms {
    /// Enough for that many of the client's largest I/Os, however they are aligned.
    fn size_for(self, wish: Wish, slots: u16) -> u64 {
        let unit = u64::from(self.unit);
        let each = u64::from(wish.largest_block).next_multiple_of(unit) + unit;
        let count = wish.depth.min(slots.into()).max(1);
        (each * u64::from(count)).min(self.most)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub workspace_size: u64,
    pub backing: Backing,
    pub direct_write_to_pmem: bool,
    /// Request slots for all connections together: at least one each.
    pub slots: u16,
    pub connections: u16,
    pub keep_serving: bool,
    /// All but those of the log and of staging. `None` under `wire=classic`.
    pub features: Option<Features>,
    pub staging: StagingTerms,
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

    /// How many transfers a client of the staged path may have out.
    pub fn staged_credits(&self) -> u16 {
        self.credits().min(MAX_TRANSFERS)
    }

    /// A slice may be too small for a log.
    pub fn offer(&self) -> Option<Features> {
        let holds_log = tail_of(self.slice_size()).is_some();
        self.features.map(|it| it.with(Features::LOG, holds_log))
    }

    /// `region` is that of the slice. Of staging memory, the greeting has only the length.
    pub(super) fn greeting(
        &self,
        id: ConnectionId,
        hello: Option<Hello>,
        region: Region,
    ) -> Greeting {
        let mut greeting = Greeting {
            slots: self.credits(),
            direct_write_to_pmem: self.direct_write_to_pmem,
            region,
            backing: self.backing,
            agreed: hello
                .zip(self.offer())
                .map(|(theirs, ours)| theirs.features & ours),
            mtu: self.mtu,
            proof: self.token.map(|token| token.of_server),
            staging: None,
        };
        let staged = hello.filter(|it| it.features.caller().is_staged_on(self.backing));
        if let Some((hello, agreed)) = staged.zip(greeting.agreed) {
            let (terms, slice, slots) = (self.staging, self.slice(id), self.staged_credits());
            greeting.slots = slots;
            greeting.agreed = Some(agreed & (Features::FAST | Features::LOG) | Features::STAGED);
            greeting.region = Region {
                length: terms.size_for(hello.wish.unwrap_or_default(), slots),
                ..Region::default()
            };
            greeting.staging = Some(Staging {
                slice_size: slice.length,
                unit: terms.unit,
                skew: ((terms.origin + slice.offset) % u64::from(terms.unit)) as u32,
                disk: terms.disk,
            });
        }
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
