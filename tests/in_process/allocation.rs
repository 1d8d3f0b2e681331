//! No I/O allocates, on either end, over the real `shm` transport and real DRAM or a real file.

use std::{
    sync::mpsc,
    thread::{self, Scope, ScopedJoinHandle},
    time::{Duration, Instant},
};

use fiorpma::{
    client::{
        self, Action, Farewell, IoQueue, Journal, Lag, Persist, ReplicaSet, Replication, Striped,
    },
    limits::MAX_UNSYNCED_RANGES,
    polling::{Clock, Polling},
    protocol::{Features, PAGE, Strand},
    server::{self, Server},
    storage::{InPlace, OnDisk, Storage},
    transport::{
        Listener,
        poll_set::PollSet,
        send_queue::SendQueue,
        shm::{ShmLink, ShmListener},
    },
    workspace::{DiskFile, Drive, Sharing, Source, Workspace},
};
use record::{Counters, DiskFlush};

use crate::hostile::{
    allocations::{self, Allocated},
    settings::{self, COPY, OFFERS, SLICE, STAGING},
    shm,
    turn::{self, MOST_QUEUE_PAIRS, Turn},
};

const BLOCK: u64 = 64;
/// The server takes a few blocks at once, and defers a longer list or a larger block.
const PIECE: u64 = 4 * BLOCK;
/// Enough to go round the log, and the ring of the replica set.
const RECORDS: u64 = 500;
/// Between steps, so that two spinning ends are quick on a machine with no CPU to spare.
const BREATHER: Duration = Duration::from_micros(1);

pub struct RealClock(pub Instant);

impl Clock for RealClock {
    fn now(&self) -> Duration {
        self.0.elapsed()
    }
}

#[derive(Clone, Copy, Debug)]
enum Medium {
    Dram,
    File,
}

#[derive(Clone, Copy, Debug)]
struct Case {
    medium: Medium,
    block: u64,
    offer: Option<Features>,
    persist: Persist,
    polling: Polling,
    queue_pairs: u16,
    depth: u32,
    batch: u32,
    ios: u32,
    /// Every seventh I/O, where the persist mode allows.
    syncs: bool,
}

#[test]
fn no_io_allocates() {
    let pollings = [Polling::Spin, Polling::BLOCK_AT_ONCE];
    let offers = [
        OFFERS[0],
        OFFERS[1],
        OFFERS[2],
        Some(Features::FAST | Features::TIMED),
    ];
    let pairs = offers.map(|offer| pollings.map(|polling| (offer, polling)));
    for &(offer, polling) in pairs.as_flattened() {
        for persist in [Persist::Write, Persist::Fsync, Persist::Never] {
            for (depth, batch) in [(1, 1), (8, 7), (32, 1), (320, 320)] {
                let counters = run(Case {
                    medium: Medium::Dram,
                    block: BLOCK,
                    offer,
                    persist,
                    polling,
                    queue_pairs: 1,
                    depth,
                    batch,
                    ios: 100 + 3 * depth,
                    syncs: persist != Persist::Never,
                });
                let has_immediates = offer.is_some_and(Features::has_immediates);
                if (persist, depth) == (Persist::Write, 1) {
                    assert_eq!(counters.immediates > 0, has_immediates);
                }
            }
        }
    }
}

#[test]
fn no_staged_io_allocates() {
    for medium in [Medium::Dram, Medium::File] {
        for persist in [Persist::Write, Persist::Fsync, Persist::Never] {
            // On a disk a block of 4 KiB is direct, and the others go through the page cache.
            for (block, depth, batch, polling) in [
                (BLOCK, 1, 1, Polling::Spin),
                (BLOCK, 200, 200, Polling::BLOCK_AT_ONCE),
                (PAGE, 8, 7, Polling::BLOCK_AT_ONCE),
                (3 * PAGE + 1, 2, 1, Polling::Spin),
            ] {
                let offer = COPY.with(Features::TIMED, persist == Persist::Fsync);
                let (offer, ios, syncs) =
                    (Some(offer), 14 + depth * 3 / 2, persist != Persist::Never);
                let counters = run(Case {
                    medium,
                    block,
                    offer,
                    persist,
                    polling,
                    queue_pairs: 1,
                    depth,
                    batch,
                    ios,
                    syncs,
                });
                assert_eq!(
                    counters.ranges > ios.into(),
                    block > staging_size(medium),
                    "pieces"
                );
                assert_eq!(
                    counters.disk_writes > Some(0),
                    matches!(medium, Medium::File)
                );
            }
        }
    }
}

#[test]
fn no_striped_io_allocates() {
    for (medium, offer) in [
        (Medium::Dram, OFFERS[2]),
        (Medium::Dram, Some(COPY)),
        (Medium::File, Some(COPY)),
    ] {
        for persist in [Persist::Write, Persist::Fsync, Persist::Never] {
            // At the greater depth the I/Os go round the slice, and wait for each other.
            for (depth, batch, polling) in
                [(2, 1, Polling::Spin), (160, 50, Polling::BLOCK_AT_ONCE)]
            {
                let counters = run(Case {
                    medium,
                    block: BLOCK,
                    offer,
                    persist,
                    polling,
                    queue_pairs: MOST_QUEUE_PAIRS,
                    depth,
                    batch,
                    ios: 20 + 2 * depth,
                    syncs: persist != Persist::Never,
                });
                assert_eq!(counters.clients, Some(1));
            }
        }
    }
}

fn staging_size(medium: Medium) -> u64 {
    match medium {
        Medium::Dram => STAGING,
        Medium::File => 3 * PAGE,
    }
}

#[test]
fn a_full_record_of_unsynced_writes_does_not_grow() {
    for offer in OFFERS {
        let counters = run(Case {
            medium: Medium::Dram,
            block: BLOCK,
            offer,
            persist: Persist::Fsync,
            polling: Polling::Spin,
            queue_pairs: 1,
            depth: 32,
            batch: 16,
            ios: 2 * MAX_UNSYNCED_RANGES as u32,
            syncs: false,
        });
        assert!(counters.ranges > MAX_UNSYNCED_RANGES as u64);
    }
}

#[test]
fn the_allocator_counts() {
    let (_, allocated) = allocations::during(|| std::hint::black_box(vec![0u8; 100]));
    assert_eq!((allocated.calls, allocated.bytes), (1, 100));
}

#[test]
fn a_replicated_log_allocates_nothing() {
    let log = Features::offered(true).with(Features::LOG, true);
    let offers = [Some(log), Some(COPY | Features::LOG), None];
    for (quorum, polling, second) in [
        (3, Polling::Spin, Medium::Dram),
        (2, Polling::BLOCK_AT_ONCE, Medium::File),
    ] {
        let clock = RealClock(Instant::now());
        thread::scope(|scope| {
            let servers =
                [Medium::Dram, second, Medium::Dram].map(|it| serve(scope, it, 1, polling, &clock));
            let replication = Replication {
                servers: 3,
                quorum,
                lag: Lag::within(4096, BLOCK),
                depth: 4,
                largest_block: BLOCK,
            };
            let settings = client::Settings {
                depth: replication.server_depth(),
                is_log: true,
                polling,
                ..settings::client(Persist::Write)
            };
            let buffers = replication.ring_size().unwrap_or(4 * BLOCK);
            let client = |((port, _), offer): (&(u16, _), _)| {
                (
                    String::new(),
                    connect(*port, offer, None, settings, buffers),
                )
            };
            let clients = servers.iter().zip(offers).map(client).collect();
            append(
                ReplicaSet::new(clients, Journal::new(replication, |_, _, _| ()).unwrap()),
                &clock,
            );
            for (_, server) in servers {
                let counters = server.join().unwrap();
                assert!(counters.bytes == RECORDS * BLOCK && counters.tail_updates > 1);
            }
        });
    }
}

fn append(mut set: ReplicaSet<'_>, clock: &RealClock) {
    let mut poll_set = PollSet::new(3);
    let mut turn = |set: &mut ReplicaSet<'_>| {
        thread::sleep(BREATHER);
        let wait = set.step(clock).unwrap();
        poll_set.wait(set, wait).unwrap();
    };
    let ((), allocated) = allocations::during(|| {
        set.begin_log();
        for number in 0..RECORDS {
            while number >= 4 && set.done() == 0 {
                turn(&mut set);
            }
            let io = (number >= 4).then(|| set.take_done().unwrap().io);
            let io = io.unwrap_or(number as u32);
            let range = settings::range(number * BLOCK % (SLICE - PAGE), BLOCK);
            let buffer = io as usize * BLOCK as usize;
            (set.queue(io, Action::Write { buffer, range })).unwrap();
            _ = set.commit(clock.now()).unwrap();
        }
        set.close(Farewell::Goodbye, clock.now());
        while !set.is_closed() {
            turn(&mut set);
        }
    });
    assert_eq!(allocated, Allocated::NOTHING);
}

/// Returns the server's counters.
fn run(case: Case) -> Counters {
    let clock = RealClock(Instant::now());
    thread::scope(|scope| {
        let (port, server) = serve(scope, case.medium, case.queue_pairs, case.polling, &clock);
        drive(port, case, &clock);
        server.join().unwrap()
    })
}

/// A server's port and thread. It counts from the very first I/O.
fn serve<'a>(
    scope: &'a Scope<'a, '_>,
    medium: Medium,
    queue_pairs: u16,
    polling: Polling,
    clock: &'a RealClock,
) -> (u16, ScopedJoinHandle<'a, Counters>) {
    let (tell_port, port) = mpsc::channel();
    let server = scope.spawn(move || {
        let mut settings = server::Settings {
            slots: 128,
            polling,
            features: Some(Features::offered(true) | Features::TIMED),
            ..settings::server(1)
        };
        settings.staging.most = staging_size(medium);
        match medium {
            Medium::Dram => {
                let workspace = Workspace::in_dram(SLICE, Sharing::Shared, &|| Ok(())).unwrap();
                let (port, listener) = shm::listen(&settings, Some(workspace.memory()));
                let storage = InPlace::new(workspace, 1, settings.slots.into(), PIECE);
                tell_port.send(port).unwrap();
                serve_one(Server::new(listener, storage, settings), queue_pairs, clock)
            }
            Medium::File => {
                let drive = drive_on_new_file(&mut settings);
                let (port, mut listener) = shm::listen(&settings, None);
                drive
                    .descriptor()
                    .inspect(|&it| listener.watch(it).unwrap());
                let geometry = drive.geometry(SLICE);
                let storage = OnDisk::new(drive, geometry, DiskFlush::Auto, 1, PAGE);
                tell_port.send(port).unwrap();
                serve_one(Server::new(listener, storage, settings), queue_pairs, clock)
            }
        }
    });
    (port.recv().unwrap(), server)
}

fn drive_on_new_file(settings: &mut server::Settings) -> Drive {
    let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    std::fs::write(&file, [0; SLICE as usize]).unwrap();
    let source = Source::open(&platform::System::real(), file.path()).unwrap();
    let disk = DiskFile::open(source, settings::range(0, SLICE), true, &|| Ok(())).unwrap();
    settings.backing = disk.backing;
    settings.staging.unit = disk.facts.sector_size.unwrap_or(settings.staging.unit);
    settings.staging.disk = Some(disk.facts.access);
    Drive::new(disk, 1, settings.credits().into()).unwrap()
}

fn serve_one(
    mut server: Server<ShmListener, impl Storage>,
    queue_pairs: u16,
    clock: &RealClock,
) -> Counters {
    while server.connections() < queue_pairs.into() {
        server.turn(clock).unwrap();
    }
    let ((), allocated) = allocations::during(|| {
        while !server.is_finished() {
            thread::sleep(BREATHER);
            server.turn(clock).unwrap();
        }
    });
    assert_eq!(server.take_notice(), None);
    assert_eq!(allocated, Allocated::NOTHING, "the server");
    server.counters()
}

fn connect(
    port: u16,
    offer: Option<Features>,
    strand: Option<Strand>,
    settings: client::Settings,
    buffers: u64,
) -> Box<dyn IoQueue> {
    let (hello, sleeps) = (settings::hello_of(offer, strand), settings.polling.sleeps());
    let (mut link, greeting) = ShmLink::connect(port, &hello, sleeps, &|| Ok(())).unwrap();
    shm::register(&mut link, buffers);
    client::client(link, settings, greeting)
}

fn drive(port: u16, case: Case, clock: &RealClock) {
    let settings = client::Settings {
        depth: Striped::member_depth(case.depth, case.queue_pairs),
        cq_mod: SendQueue::default_cq_mod(case.depth),
        polling: case.polling,
        trip_clock: (case.offer.is_some_and(Features::is_timed)).then_some(settings::tick),
        ..settings::client(case.persist)
    };
    let (count, buffers) = (case.queue_pairs, u64::from(case.depth) * case.block);
    let member = |index| {
        let strand = (count > 1).then_some(Strand {
            client: 1,
            index,
            count,
        });
        connect(port, case.offer, strand, settings, buffers)
    };
    let mut client = match count {
        1 => member(0),
        _ => Box::new(Striped::new(
            (0..count).map(member).collect(),
            case.persist,
            case.depth,
            case.block,
        )),
    };
    turn::prepare();
    let mut free: Vec<_> = (0..case.depth).collect();

    let ((), allocated) = allocations::during(|| {
        let mut numbers = (0..case.ios).peekable();
        while numbers.peek().is_some() {
            for number in numbers.by_ref().take(free.len().min(case.batch as usize)) {
                let io = free.pop().unwrap();
                client.queue(io, action(case, number, io)).unwrap();
            }
            turn::commit(&mut client, clock).unwrap();
            while free.is_empty() && client.done() == 0 {
                thread::sleep(BREATHER);
                client.turn(clock).unwrap();
            }
            if free.is_empty() {
                free.extend(std::iter::from_fn(|| client.take_done()).map(|it| it.io));
            }
        }
        client.close(Farewell::Goodbye, clock.now());
        while !client.is_closed() {
            thread::sleep(BREATHER);
            client.turn(clock).unwrap();
        }
    });
    assert_eq!(allocated, Allocated::NOTHING, "the client, in {case:?}");
    assert_eq!(free.len() + client.done(), case.depth as usize);
}

fn action(case: Case, number: u32, io: u32) -> Action {
    let (block, buffer) = (case.block, io as usize * case.block as usize);
    let range = settings::range(u64::from(number) * 2 * block % (SLICE - block), block);
    match number % 7 {
        3 => Action::Read { buffer, range },
        6 if case.syncs => Action::Sync,
        _ => Action::Write { buffer, range },
    }
}
