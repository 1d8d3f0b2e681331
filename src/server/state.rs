//! What a server holds, and what it can be asked without touching a link.

use std::collections::{BTreeSet, VecDeque};

use record::Counters;

use super::{session::Session, settings::Settings};
use crate::{
    error::Error,
    polling::PollTimer,
    protocol::{Encoder, MAX_RANGES, Range, Wire},
};

pub struct Server<L, M> {
    pub(super) listener: L,
    pub(super) storage: M,
    pub(super) settings: Settings,
    pub(super) sessions: Vec<Option<Session>>,
    /// The slices that a client has, or may have written to.
    pub(super) given_out: Vec<bool>,
    pub(super) clients: u64,
    pub(super) withdrawals: u64,
    pub(super) failed_clients: u64,
    pub(super) refused_clients: u64,
    pub(super) fences: u64,
    /// The wires that the clients so far have used.
    pub(super) wires: BTreeSet<Wire>,
    /// Why clients failed, until the caller has asked.
    pub(super) failures: VecDeque<Error>,
    pub(super) counters: Counters,
    /// Why the listener could not take a client, if it has taken none since.
    pub(super) last_obstacle: Option<Error>,
    pub(super) ranges: Vec<Range>,
    pub(super) encoder: Encoder,
    pub(super) timer: PollTimer,
}

impl<L, M> Server<L, M> {
    /// `listener` has [`Settings::queues`] and [`Settings::slices`].
    pub fn new(listener: L, storage: M, settings: Settings) -> Self {
        Self {
            listener,
            storage,
            settings,
            sessions: (0..settings.connections).map(|_| None).collect(),
            given_out: vec![false; settings.connections.into()],
            clients: 0,
            withdrawals: 0,
            failed_clients: 0,
            refused_clients: 0,
            fences: 0,
            wires: BTreeSet::new(),
            failures: VecDeque::new(),
            counters: Counters::default(),
            last_obstacle: None,
            ranges: Vec::with_capacity(MAX_RANGES),
            encoder: Encoder::default(),
            timer: PollTimer::new(settings.io_timeout),
        }
    }

    pub(super) fn sessions(&self) -> impl Iterator<Item = &Session> {
        self.sessions.iter().flatten()
    }

    /// Why a client's connection ended badly, once for each. `Kind::NeverStarted` means that no
    /// slice was used up, and the server goes on as if that client had not come.
    pub fn take_failure(&mut self) -> Option<Error> {
        self.failures.pop_front()
    }

    /// How many clients have come so far, and not withdrawn.
    pub fn clients(&self) -> u64 {
        self.clients - self.withdrawals
    }

    pub fn wires(&self) -> &BTreeSet<Wire> {
        &self.wires
    }

    pub fn sleeps(&self) -> u64 {
        self.timer.sleeps
    }

    pub fn has_clients(&self) -> bool {
        self.sessions().next().is_some()
    }

    /// Whether all the clients that this server is for have come and gone.
    pub fn is_finished(&self) -> bool {
        let all_came = !self.given_out.contains(&false);
        !self.settings.keep_serving && all_came && !self.has_clients()
    }

    pub fn counters(&self) -> Counters {
        let mut counters = Counters {
            fences: Some(self.fences),
            empty_polls: self.timer.empty_polls,
            sleeps: self.timer.sleeps,
            clients: Some(self.clients),
            failed_clients: Some(self.failed_clients),
            refused_clients: Some(self.refused_clients),
            ..self.counters
        };
        self.sessions().for_each(|it| it.add_to(&mut counters));
        counters
    }
}
