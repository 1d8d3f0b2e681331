//! What a client on `shm` does while its server holds back the answer.

use std::{
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use fiorpma::{
    client::{self, Action, IoQueue, Persist},
    error::Result,
    polling::{Clock, Polling, Wait},
    transport::{
        poll_set::{PollSet, Waitable},
        shm::ShmLink,
    },
};

use crate::{
    allocation::RealClock,
    hostile::{
        mock::Mock,
        settings::{self, OFFERS, range},
        shm,
        turn::Turn,
    },
};

/// A blocking client with one write in flight. Its server answers when it is told to.
fn client_of_a_held_server<'scope>(
    scope: &'scope thread::Scope<'scope, '_>,
    clock: &Mock,
) -> (Box<dyn IoQueue>, mpsc::Sender<()>) {
    let ((tell_port, port), (release, released)) = (mpsc::channel(), mpsc::channel());
    scope.spawn(move || {
        let (port, mut server) = shm::server(settings::server(1), |workspace| workspace);
        let clock = RealClock(Instant::now());
        tell_port.send(port).unwrap();
        while !server.has_clients() {
            server.turn(&clock).unwrap();
        }
        // The client stays connected until the test drops the sender.
        for () in released {
            server.turn(&clock).unwrap();
        }
    });
    let hello = settings::hello(OFFERS[2]);
    let (mut link, greeting) =
        ShmLink::connect(port.recv().unwrap(), &hello, true, &|| Ok(())).unwrap();
    shm::register(&mut link, 8);
    let settings = client::Settings {
        polling: Polling::BLOCK_AT_ONCE,
        ..settings::client(Persist::Write)
    };
    let mut client = fiorpma::client::client(link, settings, greeting);
    let (buffer, range) = (0, range(0, 8));
    client.queue(0, Action::Write { buffer, range }).unwrap();
    _ = client.commit(clock.now()).unwrap();
    (client, release)
}

struct All<'a>(&'a mut [Box<dyn IoQueue>]);

impl Waitable for All<'_> {
    fn arm(&mut self, set: &mut PollSet, sleep: Duration) -> bool {
        self.0
            .iter_mut()
            .fold(true, |all, it| all & it.arm(set, sleep))
    }

    fn take_events(&mut self, set: &PollSet, sleep: Duration) -> Result<()> {
        self.0
            .iter_mut()
            .try_for_each(|it| it.take_events(set, sleep))
    }
}

fn step_all(clients: &mut [Box<dyn IoQueue>], clock: &Mock) -> Wait {
    clients
        .iter_mut()
        .map(|it| it.step(clock).unwrap())
        .min()
        .unwrap()
}

#[test]
fn either_of_two_servers_ends_one_sleep() {
    for first in 0..2 {
        thread::scope(|scope| {
            let (clock, mut set) = (Mock::default(), PollSet::new(2));
            let (mut clients, releases): (Vec<_>, Vec<_>) = (0..2)
                .map(|_| client_of_a_held_server(scope, &clock))
                .unzip();
            assert!(matches!(step_all(&mut clients, &clock), Wait::Sleep(_)));

            releases[first].send(()).unwrap();
            while clients[first].done() == 0 {
                let wait = step_all(&mut clients, &clock);
                set.wait(&mut All(&mut clients), wait).unwrap();
            }
            assert_eq!(clients[1 - first].done(), 0);

            // Only the poll can find a closed socket, so this shows that it watches each connection.
            let (closed, other) = (first, 1 - first);
            let mut releases = Vec::from_iter(releases.into_iter().map(Some));
            releases[closed] = None;
            let deadline = Instant::now() + Duration::from_secs(60);
            while let Ok(wait) = clients[closed].step(&clock) {
                assert!(Instant::now() < deadline, "the poll missed a connection");
                let wait = wait.min(clients[other].step(&clock).unwrap());
                set.wait(&mut All(&mut clients), wait).unwrap();
            }
        });
    }
}

#[test]
fn a_connection_that_a_busy_one_keeps_awake_still_gets_its_event_checks() {
    thread::scope(|scope| {
        let clock = Mock::default();
        let (mut client, _release) = client_of_a_held_server(scope, &clock);
        assert!(matches!(client.step(&clock), Ok(Wait::Sleep(_))));
        clock.pass(Duration::from_secs(1));
        assert_eq!(client.step(&clock), Ok(Wait::CheckEvents));
        assert_eq!(client.summary().servers[0].counters.sleeps, 0);
    });
}

#[test]
fn the_commit_that_fills_the_queue_requests_the_writes_held_back() {
    thread::scope(|scope| {
        let clock = Mock::default();
        let (mut client, _release) = client_of_a_held_server(scope, &clock);
        for io in 1..settings::client(Persist::Write).depth {
            assert_eq!(client.summary().servers[0].counters.requests, 1);
            let (buffer, range) = (0, range(8 * u64::from(io), 8));
            client.queue(io, Action::Write { buffer, range }).unwrap();
            _ = client.commit(clock.now()).unwrap();
        }
        assert_eq!(client.summary().servers[0].counters.requests, 2);
    });
}
