//! `breakdown=1` on a clock that the test moves, so that every part has one right value.

use std::{cell::Cell, iter, time::Duration};

use fiorpma::{
    breakdown::Breakdown,
    client::{self, Action, IoQueue, Method, Persist, Trip},
    error::Result,
    protocol::{Answer, Encoder, Features, Greeting, Range, Tail, Wire},
    server::{self, Server},
    storage::{Flusher, InPlace, Staged},
    transport::{Buffers, SERVER},
};

use crate::hostile::{
    mock::{Act, Input, Mock},
    settings::{self, range},
    turn::{self, Turn},
};

const TIMED: Features = Features::FAST.union(Features::TIMED);

thread_local!(static NOW: Cell<u64> = const { Cell::new(0) });

/// A client, and the card and server that the test plays. Times are in nanoseconds.
struct Stage {
    mock: Mock,
    client: Box<dyn IoQueue>,
}

impl Stage {
    fn new(method: Method, is_log: bool, greeting: Greeting) -> Self {
        let settings = client::Settings {
            method,
            is_log,
            cq_mod: 16,
            trip_clock: Some(|| Duration::from_nanos(NOW.get())),
            ..settings::client(Persist::Write)
        };
        let mock = Mock::default();
        let client = client::client(mock.clone(), settings, greeting);
        Self { mock, client }
    }

    fn in_place(method: Method) -> Self {
        Self::new(method, false, settings::greeting(Some(TIMED)))
    }

    fn staged(staging: u64) -> Self {
        Self::new(
            Method::Copy,
            false,
            settings::staged_greeting(staging, false),
        )
    }

    fn issue(&mut self, at: u64, actions: &[(u32, Action)]) -> &mut Self {
        NOW.set(at);
        for &(io, action) in actions {
            self.client.queue(io, action).unwrap();
        }
        turn::commit(&mut self.client, &self.mock).unwrap();
        self
    }

    fn step(&mut self, at: u64) -> &mut Self {
        NOW.set(at);
        self.client.turn(&self.mock).unwrap();
        self
    }

    fn complete(&mut self, at: u64) -> &mut Self {
        assert!(!self.mock.finish_work().is_empty(), "nothing was signalled");
        self.step(at)
    }

    fn hear(&mut self, at: u64, message: &[u8]) -> &mut Self {
        self.mock.inject(SERVER, Input::Message(message.to_vec()));
        self.step(at)
    }

    fn answer(&mut self, at: u64, number: u64, medium: u64) -> &mut Self {
        self.hear(at, Encoder::default().answer(number, None, Some(medium)))
    }

    fn answer_tag(&mut self, at: u64, tag: u16, medium: u64) -> &mut Self {
        self.hear(at, Encoder::default().tags(iter::once((tag, Some(medium)))))
    }

    fn trips(&mut self) -> Vec<Trip> {
        Vec::from_iter(iter::from_fn(|| self.client.take_done()).map(|it| it.trip))
    }

    /// Link, wait for the server and medium, of each I/O that is done.
    fn parts(&mut self) -> Vec<[u64; 3]> {
        Vec::from_iter(
            self.trips()
                .iter()
                .map(|it| [it.link, it.server_wait, it.medium]),
        )
    }
}

fn write(io: u32, length: u64) -> (u32, Action) {
    let range = range(u64::from(io) * 1024, length);
    (io, Action::Write { buffer: 0, range })
}

fn read(io: u32) -> (u32, Action) {
    let range = range(0, 64);
    (io, Action::Read { buffer: 0, range })
}

#[test]
fn the_completion_ends_the_link_and_the_answer_tells_the_medium() {
    let mut stage = Stage::in_place(Method::Gpspm);
    stage.issue(100, &[write(0, 64)]).complete(130);
    assert_eq!(stage.answer(200, 1, 25).parts(), [[30, 45, 25]]);
}

#[test]
fn an_answer_that_passes_the_completion_leaves_no_wait() {
    let mut stage = Stage::in_place(Method::Gpspm);
    stage.issue(100, &[write(0, 64)]);
    assert_eq!(stage.answer(200, 1, 25).parts(), [[75, 0, 25]]);
}

#[test]
fn a_server_cannot_claim_more_time_than_has_passed() {
    let mut stage = Stage::in_place(Method::Gpspm);
    stage.issue(100, &[write(0, 64)]).complete(130);
    assert_eq!(stage.answer(200, 1, u64::MAX).parts(), [[0, 0, 100]]);
}

#[test]
fn a_write_that_waits_to_share_a_flush_has_the_parts_of_the_flush_ahead() {
    let mut stage = Stage::in_place(Method::Gpspm);
    stage
        .issue(100, &[write(0, 64), write(1, 64)])
        .complete(110);
    stage.issue(120, &[write(2, 64)]);
    assert_eq!(stage.answer(1000, 1, 5).parts(), [[10, 885, 5]; 2]);
    let parts = stage.complete(1010).answer(1020, 2, 7).parts();
    assert_eq!(parts, [[10, 875 + 3, 5 + 7]]);
}

#[test]
fn behind_a_slow_fence_a_request_waits_for_the_medium() {
    let mut stage = Stage::in_place(Method::Gpspm);
    stage.issue(100, &[write(0, 64)]).complete(110);
    stage.issue(120, &[write(1, 64)]).step(150).complete(160);
    assert_eq!(stage.answer(1000, 1, 800).parts(), [[10, 90, 800]]);
    assert_eq!(stage.answer(1020, 2, 20).parts(), [[10, 30 + 40, 800 + 20]]);
}

#[test]
fn what_the_card_alone_does_is_all_the_links() {
    for action in [write(0, 64), read(0)] {
        let trips = Stage::in_place(Method::Apm)
            .issue(100, &[action])
            .complete(170)
            .trips();
        assert_eq!((trips[0].link, trips[0].is_answered), (70, false));
    }
}

#[test]
fn a_tail_that_follows_its_data_adds_its_round_trip() {
    let mut stage = Stage::new(Method::Apm, true, settings::greeting(None));
    stage.client.begin_log();
    stage.step(10).complete(20).issue(100, &[write(0, 64)]);
    assert_eq!(stage.complete(130).complete(170).parts(), [[70, 0, 0]]);
}

#[test]
fn so_does_the_tail_ahead_of_its_own() {
    let mut stage = Stage::new(Method::Apm, true, settings::greeting(None));
    stage.client.begin_log();
    stage.step(10).complete(20);
    stage.issue(100, &[write(0, 64), write(1, 64)]);
    let tickets = stage.mock.take_tickets();
    for (at, ticket) in [130, 140].into_iter().zip(tickets) {
        stage.mock.inject(SERVER, Input::Finished(ticket));
        stage.step(at);
    }
    let parts = stage.complete(170).complete(200).parts();
    assert_eq!(parts, [[70, 0, 0], [100, 0, 0]]);
}

#[test]
fn transfers_that_are_answered_out_of_order_keep_their_own_times() {
    let mut stage = Stage::staged(2048);
    stage.issue(100, &[write(0, 64)]).complete(110);
    stage.issue(120, &[write(1, 64)]).complete(150);
    assert_eq!(stage.answer_tag(200, 1, 40).parts(), [[30, 10, 40]]);
    assert_eq!(
        stage.answer_tag(900, 0, 700).parts(),
        [[10, 90 - 40, 700 + 40]]
    );
}

#[test]
fn no_time_of_a_write_in_pieces_counts_twice() {
    let mut stage = Stage::staged(256);
    stage.issue(100, &[write(0, 5 * 64)]).complete(110);
    stage.answer_tag(200, 0, 80).complete(210);
    for (at, tag) in [(300, 1), (400, 2), (500, 3), (600, 0)] {
        stage.answer_tag(at, tag, 80);
    }
    assert_eq!(stage.parts(), [[10, 10 + 4 * 20, 5 * 80]]);
}

/// A flush takes a nanosecond for each byte, and a fence 1000.
struct SlowMemory(Mock);

impl Flusher for SlowMemory {
    fn attach(&mut self, _: usize, _: Option<Buffers>) {}
    fn store(&mut self, _: Staged) {}
    fn load(&mut self, _: Staged) {}

    fn flush(&mut self, range: Range) -> Result<()> {
        self.0.pass(Duration::from_nanos(range.length));
        Ok(())
    }

    fn move_tail(&mut self, _: Tail) -> Result<()> {
        Ok(())
    }

    fn fence(&mut self) -> Result<()> {
        self.flush(range(0, 1000))
    }
}

#[test]
fn a_server_counts_a_clients_own_flushes_and_the_fence_and_no_other_work() {
    let (mock, mut answers) = (Mock::default(), Vec::new());
    let settings = server::Settings {
        features: Some(TIMED),
        ..settings::server(3)
    };
    let storage = InPlace::new(SlowMemory(mock.clone()), 3, settings.slots.into(), 4096);
    let mut server = Server::new(mock.clone(), storage, settings);
    for offer in [TIMED, Features::FAST, TIMED] {
        mock.connect(&mut server, &settings::hello(Some(offer)));
    }
    for requests in [
        &[(0, 3 * 4096), (1, 300), (2, 64)][..],
        &[(2, 8)],
        &[],
        &[(0, 16)],
    ] {
        for &(id, length) in requests {
            let ranges = iter::once(range(0, length));
            let request = Encoder::default().request(Wire::Fast, 0, ranges).to_vec();
            mock.inject(id, Input::Message(request));
        }
        server.turn(&mock).unwrap();
    }
    for act in mock.acts() {
        if let Act::Sent(id, bytes) = act {
            let Ok(Answer::Persisted { medium, .. }) = Answer::decode(&bytes) else {
                panic!("{bytes:?}")
            };
            answers.push((id, medium));
        }
    }
    let timed = |id, bytes: u64| (id, Some(bytes + 1000));
    assert_eq!(
        answers,
        [
            (1, None),
            timed(2, 64),
            timed(2, 8),
            timed(0, 3 * 4096),
            timed(0, 16)
        ]
    );
}

fn trip(link: u64, medium: u64, server_wait: u64) -> Trip {
    let mut trip = Trip::default();
    (trip.link, trip.medium, trip.server_wait) = (link, medium, server_wait);
    trip.is_answered = medium > 0;
    trip
}

#[test]
fn the_tail_is_the_slowest_hundredth() {
    let mut breakdown = Breakdown::default();
    assert_eq!(breakdown.summary(), None);
    (0..990).for_each(|_| breakdown.add(4000, trip(1000, 2000, 500)));
    (0..10).for_each(|_| breakdown.add(104_000, trip(1000, 2000, 100_500)));
    let record::Breakdown { all, tail } = breakdown.summary().unwrap();
    let parts = |count, server_wait_us| record::Parts {
        count,
        client_us: 0.5,
        link_us: Some(1.0),
        medium_us: Some(2.0),
        server_wait_us: Some(server_wait_us),
        backlog_us: None,
    };
    assert_eq!([all, tail], [parts(1000, 1.5), parts(10, 100.5)]);
}

#[test]
fn the_tail_of_any_latencies_is_right_to_two_percent() {
    for seed in 0..100 {
        let (mut rng, mut breakdown) = (fastrand::Rng::with_seed(seed), Breakdown::default());
        let (count, bits) = (rng.usize(1..3000), rng.u32(12..60));
        let mut lats =
            Vec::from_iter((0..count).map(|_| rng.u64(..1 << bits.min(47)) >> rng.u32(..4)));
        lats.iter()
            .for_each(|&lat| breakdown.add(lat, trip(lat / 2, 0, 0)));
        lats.sort_unstable_by(|a, b| b.cmp(a));
        let slowest = &lats[..count.div_ceil(100)];
        let mean = slowest.iter().sum::<u64>() as f64 / slowest.len() as f64 / 1e3;
        let tail = breakdown.summary().unwrap().tail;
        assert!(
            (tail.lat_us() / mean - 1.0).abs() < 0.02,
            "seed {seed}: {tail:?}, {mean}"
        );
    }
}

#[test]
fn a_part_that_cannot_be_told_apart_is_null_and_another_holds_it() {
    let parts_of = |trip| {
        let mut breakdown = Breakdown::default();
        breakdown.add(9000, trip);
        let all = breakdown.summary().unwrap().all;
        assert_eq!(all.lat_us(), 9.0);
        [all.link_us, all.medium_us, all.server_wait_us]
    };
    assert_eq!(parts_of(trip(7000, 0, 0)), [Some(7.0), None, None]);
    let mut hiding = trip(1000, 2000, 3000);
    hiding.hides_link = true;
    assert_eq!(parts_of(hiding), [None, Some(2.0), Some(4.0)]);
}
