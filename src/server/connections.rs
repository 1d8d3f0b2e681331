//! The server's connections: which client gets which slice, and how each one ends.

use std::time::Duration;

use super::{session::Session, state::Server};
use crate::{
    error::{Error, Kind},
    protocol::{Greeting, Hello, Mismatch},
    transport::{ConnectionId, Listener, Reply},
};

impl<L: Listener, M> Server<L, M> {
    pub(super) fn accept_or_reject(&mut self, now: Duration) {
        let settings = self.settings;
        let refusal_of_stranger = |hello: &[u8]| {
            let proof = Hello::decode(hello).and_then(|hello| hello.proof);
            let mismatch = Mismatch::between(settings.token, proof)?;
            log::warn!("turned a client away: {}", mismatch.cause());
            Some(Greeting::encode_mismatch(mismatch))
        };
        let Some(id) = self.free_slice() else {
            self.refused_clients += 1;
            return self.listener.reject(|hello| {
                refusal_of_stranger(hello).unwrap_or_else(|| {
                    let all = settings.connections;
                    log::warn!("turned a client away: all {all} connections are given out");
                    Greeting::encode_full(all)
                })
            });
        };
        self.close(id);

        let mut session = None;
        let accepted = self.listener.accept(id, |hello, region| {
            if let Some(greeting) = refusal_of_stranger(hello) {
                self.refused_clients += 1;
                return Reply::Refusal(greeting);
            }
            let offered = Hello::decode(hello).map(|hello| hello.features);
            let agreed = offered
                .zip(settings.offer())
                .map(|(theirs, ours)| theirs & ours);
            let greeting = Greeting {
                slots: settings.credits(),
                direct_write_to_pmem: settings.direct_write_to_pmem,
                region,
                backing: settings.backing,
                agreed,
                mtu: settings.mtu,
                proof: settings.token.map(|token| token.of_server),
            }
            .long_if_needed();
            let said_hello = offered.is_some();
            session = Some(Session::new(id, &settings, &greeting, said_hello, now));
            Reply::Welcome(greeting.encode())
        });
        match (accepted, session) {
            (Ok(true), Some(session)) => {
                let wire = session.wire();
                log::info!("client {id} connected, with the {} wire", wire.name());
                self.give_out(id);
                self.wires.insert(wire);
                self.sessions[id] = Some(session);
            }
            (Ok(_), _) => {}
            (Err(cause), _) if cause.kind == Kind::NeverStarted => self.could_not_accept(cause),
            (Err(cause), _) => {
                self.give_out(id);
                self.report(id, cause);
            }
        }
    }

    fn give_out(&mut self, id: ConnectionId) {
        self.given_out[id] = true;
        self.clients += 1;
        self.last_obstacle = None;
    }

    /// A server for one client fails. Any other may have room later, and as the client keeps
    /// trying meanwhile, it tells of each obstacle only once.
    pub(super) fn could_not_accept(&mut self, cause: Error) {
        if self.given_out == [false] && !self.settings.keep_serving {
            self.give_out(0);
            self.report(0, cause.of_kind(Kind::Failed));
        } else if self.last_obstacle.replace(cause.clone()).as_ref() != Some(&cause) {
            self.refused_clients += 1;
            self.failures.push_back(cause);
        }
    }

    /// Without `keep_serving` a slice that a client may have written to is never given out again, so
    /// no client overwrites another's data.
    fn free_slice(&self) -> Option<ConnectionId> {
        let mut slices = self.sessions.iter().zip(&self.given_out);
        slices.position(
            |(session, &is_given_out)| match self.settings.keep_serving {
                true => !session.as_ref().is_some_and(Session::is_serving),
                false => !is_given_out || session.as_ref().is_some_and(Session::has_withdrawn),
            },
        )
    }

    /// Probes quiet clients, and closes the connections of those that have gone.
    pub(super) fn check_liveness(&mut self, now: Duration) {
        for id in 0..self.sessions.len() {
            let Some(session) = &mut self.sessions[id] else {
                continue;
            };
            session.watch(&mut self.listener, self.settings.io_timeout, now);
            if session.is_over() {
                self.close(id);
            }
        }
    }

    fn close(&mut self, id: ConnectionId) {
        let Some(session) = self.sessions[id].take() else {
            return;
        };
        self.listener.disconnect(id);
        self.given_out[id] = !session.has_withdrawn();
        self.withdrawals += u64::from(session.has_withdrawn());
        session.add_to(&mut self.counters);
        match session.into_failure() {
            Some(cause) => self.report(id, cause),
            None => log::info!("client {id} left"),
        }
    }

    fn report(&mut self, id: ConnectionId, cause: Error) {
        self.failed_clients += 1;
        self.failures.push_back(match self.settings.connections {
            1 => cause,
            _ => cause.within(format_args!("slice {id}")),
        });
    }
}
