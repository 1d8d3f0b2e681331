//! Clients coming and going.

use std::time::Duration;

use super::{Medium, Server, session::Session};
use crate::{
    error::{Error, Kind},
    protocol::{Greeting, Hello, Wire},
    transport::{Listener, Seat},
};

impl<L: Listener, M: Medium> Server<L, M> {
    pub(super) fn receive_visitor(&mut self, now: Duration) {
        let settings = self.settings;
        let Some(seat) = self.seat_for_visitor() else {
            log::warn!(
                "turned a client away: all {} connections are given out",
                settings.connections
            );
            self.counters.refused_clients += 1;
            return self
                .listener
                .turn_away(&Greeting::encode_full(settings.connections));
        };
        self.vacate(seat);

        let mut session = None;
        let admitted = self.listener.admit(seat, |hello, region| {
            let offered = Hello::decode(hello).map(|hello| hello.features);
            let agreed = offered
                .zip(settings.features)
                .map(|(theirs, ours)| theirs & ours);
            let greeting = Greeting {
                slots: settings.credits(),
                direct_write_to_pmem: settings.direct_write_to_pmem,
                region,
                backing: settings.backing,
                agreed,
            }
            .long_if_needed();
            session = Some(Session::new(
                seat,
                &settings,
                &greeting,
                offered.is_some(),
                now,
            ));
            greeting.encode()
        });
        match (admitted, session) {
            (Ok(true), Some(session)) => {
                log::info!(
                    "client {seat} connected, with the {} wire",
                    session.wire().name()
                );
                self.give_out(seat);
                match session.wire() {
                    Wire::Fast => self.counters.fast_clients += 1,
                    Wire::Classic => self.counters.classic_clients += 1,
                }
                self.seats[seat] = Some(session);
            }
            (Ok(_), _) => {}
            (Err(cause), _) if cause.kind == Kind::NeverStarted => self.could_not_admit(cause),
            (Err(cause), _) => {
                self.give_out(seat);
                self.report(seat, cause);
            }
        }
    }

    fn give_out(&mut self, seat: Seat) {
        self.given_out[seat] = true;
        self.counters.clients += 1;
        self.last_obstacle = None;
    }

    /// A server for one client fails. Any other may have room later, and as the client keeps
    /// trying meanwhile, it tells of each obstacle only once.
    pub(super) fn could_not_admit(&mut self, cause: Error) {
        if self.given_out == [false] && !self.settings.keep_serving {
            self.give_out(0);
            self.report(0, cause.of_kind(Kind::Failed));
        } else if self.last_obstacle.replace(cause.clone()).as_ref() != Some(&cause) {
            self.counters.refused_clients += 1;
            self.failures.push_back(cause);
        }
    }

    /// Without `keep_serving` a slice that a client may have written to is never given out again, so
    /// no client overwrites another's data.
    fn seat_for_visitor(&self) -> Option<Seat> {
        if self.settings.keep_serving {
            let is_free = |seat: &Option<Session>| !seat.as_ref().is_some_and(Session::is_serving);
            self.seats.iter().position(is_free)
        } else {
            let is_back = |seat: Seat| {
                self.seats[seat]
                    .as_ref()
                    .is_some_and(Session::has_withdrawn)
            };
            (0..self.seats.len()).find(|&seat| !self.given_out[seat] || is_back(seat))
        }
    }

    /// Probes quiet clients, and frees the seats of those that have gone.
    pub(super) fn attend(&mut self, now: Duration) {
        for seat in 0..self.seats.len() {
            let Some(session) = &mut self.seats[seat] else {
                continue;
            };
            session.watch(&mut self.listener, self.settings.io_timeout, now);
            if session.is_over() {
                self.vacate(seat);
            }
        }
    }

    fn vacate(&mut self, seat: Seat) {
        let Some(session) = self.seats[seat].take() else {
            return;
        };
        self.listener.disconnect(seat);
        self.given_out[seat] = !session.has_withdrawn();
        self.withdrawals += u64::from(session.has_withdrawn());
        session.add_to(&mut self.counters);
        match session.into_failure() {
            Some(cause) => self.report(seat, cause),
            None => log::info!("client {seat} left"),
        }
    }

    fn report(&mut self, seat: Seat, cause: Error) {
        self.counters.failed_clients += 1;
        self.failures.push_back(match self.settings.connections {
            1 => cause,
            _ => cause.within(format_args!("slice {seat}")),
        });
    }
}
