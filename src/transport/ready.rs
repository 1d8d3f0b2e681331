//! The connections that have something to do.

use super::ConnectionId;

/// Each is listed at most once, and listing one allocates nothing.
pub struct Ready {
    ids: Vec<ConnectionId>,
    is_listed: Vec<bool>,
}

impl Ready {
    pub fn new(connections: usize) -> Self {
        Self {
            ids: Vec::with_capacity(connections),
            is_listed: vec![false; connections],
        }
    }

    pub fn make_room(&mut self, connections: usize) {
        if connections > self.is_listed.len() {
            self.is_listed.resize(connections, false);
            self.ids.reserve(connections - self.ids.len());
        }
    }

    pub fn add(&mut self, id: ConnectionId) {
        if !std::mem::replace(&mut self.is_listed[id], true) {
            self.ids.push(id);
        }
    }

    /// The one that was listed last.
    pub fn pop(&mut self) -> Option<ConnectionId> {
        self.ids.pop().inspect(|&id| self.is_listed[id] = false)
    }

    pub fn contains(&self, id: ConnectionId) -> bool {
        self.is_listed[id]
    }

    pub fn ids(&self) -> &[ConnectionId] {
        &self.ids
    }

    /// Visits each in the order of their listing.
    pub fn retain(&mut self, mut stays: impl FnMut(ConnectionId) -> bool) {
        self.ids.retain(|&id| {
            self.is_listed[id] = stays(id);
            self.is_listed[id]
        });
    }
}
