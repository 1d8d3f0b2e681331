//! What a server offers, and how it divides that among its connections.

use std::time::Duration;

use record::DiskAccess;

use crate::{
    limits::{MAX_QUEUE_PAIRS, MAX_TRANSFERS},
    polling::Polling,
    protocol::{
        Backing, Features, Greeting, Hello, PAGE, Range, Region, Staging, Token, Wish, tail_of,
    },
    storage::SliceId,
    transport::{Queues, Welcome, send_queue::SendQueue},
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
    /// Enough for that many of the client's largest I/Os, however they are aligned. Its queue pairs
    /// share the most that it can get.
    fn size_for(self, wish: Wish, slots: u16, queue_pairs: u16) -> u64 {
        let unit = u64::from(self.unit);
        let each = u64::from(wish.largest_block).next_multiple_of(unit) + unit;
        let count = wish.depth.min(slots.into()).max(1);
        (each * u64::from(count)).min((self.most / unit / u64::from(queue_pairs)).max(1) * unit)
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

    /// How many queue pairs a client may have. Only a server for one client has receives to spare.
    pub fn most_queue_pairs(&self) -> u16 {
        match self.connections {
            1 => MAX_QUEUE_PAIRS,
            _ => self.credits().min(MAX_QUEUE_PAIRS),
        }
    }

    /// Of each of that many queue pairs of a client.
    fn credits_among(&self, queue_pairs: u16, is_staged: bool) -> u16 {
        let credits = self
            .credits()
            .min(if is_staged { MAX_TRANSFERS } else { u16::MAX });
        match self.connections {
            1 => credits.div_ceil(queue_pairs),
            _ => (credits / queue_pairs).max(1),
        }
    }

    /// A slice may be too small for a log.
    pub fn offer(&self) -> Option<Features> {
        let holds_log = tail_of(self.slice_size()).is_some();
        self.features.map(|it| it.with(Features::LOG, holds_log))
    }

    /// For one of that many queue pairs of the client that gets `slice`.
    pub(super) fn welcome(
        &self,
        slice: SliceId,
        hello: Option<Hello>,
        queue_pairs: u16,
    ) -> Welcome {
        let staged = hello.filter(|it| it.features.caller().is_staged_on(self.backing));
        let (range, slots) = (
            self.slice(slice),
            self.credits_among(queue_pairs, staged.is_some()),
        );
        let is_striped = hello.is_some_and(|it| it.strand.is_some());
        let offer = self.offer().map(|offer| match is_striped {
            true => (offer - Features::LOG) | Features::STRIPED,
            false => offer,
        });
        let mut greeting = Greeting {
            slots,
            direct_write_to_pmem: self.direct_write_to_pmem,
            region: Region {
                length: range.length,
                ..Region::default()
            },
            backing: self.backing,
            agreed: hello
                .zip(offer)
                .map(|(theirs, ours)| theirs.features & ours),
            mtu: self.mtu,
            proof: self.token.map(|token| token.of_server),
            staging: None,
        };
        if let Some((hello, agreed)) = staged.zip(greeting.agreed) {
            let (terms, kept) = (
                self.staging,
                Features::FAST | Features::LOG | Features::STRIPED | Features::TIMED,
            );
            greeting.agreed = Some(agreed & kept | Features::STAGED);
            greeting.region.length =
                terms.size_for(hello.wish.unwrap_or_default(), slots, queue_pairs);
            greeting.staging = Some(Staging {
                slice_size: range.length,
                unit: terms.unit,
                skew: ((terms.origin + range.offset) % u64::from(terms.unit)) as u32,
                disk: terms.disk,
            });
        }
        Welcome {
            slice,
            greeting: greeting.long_if_needed(),
            queues: self.queues_for(slots),
        }
    }

    /// The largest that a connection has.
    pub fn queues(&self) -> Queues {
        self.queues_for(self.credits())
    }

    fn queues_for(&self, credits: u16) -> Queues {
        Queues {
            sends: SendQueue::capacity_for(credits.into(), self.cq_mod),
            // A lone queue pair's goodbye and withdrawal come together, with no answer between them.
            receives: credits.max(2).into(),
        }
    }

    /// Zero if the workspace cannot be divided.
    pub fn slice_size(&self) -> u64 {
        match self.connections {
            1 => self.workspace_size,
            many => self.workspace_size / u64::from(many) / PAGE * PAGE,
        }
    }

    pub fn slice(&self, id: SliceId) -> Range {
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
