//! A process that meets the real `shm` transport with any handshake, and scribbles on the rings.

use std::{
    fs::File,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::FileExt,
    },
    rc::Rc,
    sync::atomic::Ordering,
    thread,
    time::Duration,
};

use arbitrary::{Result, Unstructured};
use fiorpma::{
    client::{Action, Persist},
    error,
    error::Kind,
    protocol::{Features, Greeting, PAGE, Range},
    server::{self, Server},
    storage::{Flusher, InPlace},
    transport::{
        Buffers, Link,
        shm::{
            ShmLink, ShmListener,
            handshake::{ConnectRequest, Offer},
            ring::{self, Producer},
            socket,
        },
    },
    workspace::{Mapping, Memory, Sharing, Words, Workspace},
};
use rustix::{
    event::{EventfdFlags, PollFd, PollFlags},
    fs::MemfdFlags,
};

use super::{
    Verdict, draw,
    mock::{self, Act, Mock},
    settings::{self, COPY, OFFERS, SLICE, STAGING},
    turn::{self, Failures, Turn},
};

const MOST_MOVES: usize = 16;
const ANY_OFFER: [Option<Features>; 5] = [OFFERS[0], OFFERS[1], OFFERS[2], Some(COPY), Some(COPY)];
/// The tag of a server's write in a ring.
const DELIVERY: u32 = 2;

/// Listens on the first port that is free, so a test only ever connects to its own listener.
pub fn on_free_port<T>(mut listen: impl FnMut(u16) -> error::Result<T>) -> (u16, T) {
    let mut attempts = (23000..24000).filter_map(|port| match listen(port) {
        Err(taken) if taken.kind == Kind::PortInUse => None,
        outcome => Some((port, outcome.unwrap())),
    });
    attempts.next().expect("a port is free")
}

pub fn listen(settings: &server::Settings, memory: Option<Rc<Memory>>) -> (u16, ShmListener) {
    let sleeps = settings.polling.sleeps();
    on_free_port(|port| ShmListener::listen(port, memory.clone(), settings.slices(), sleeps))
}

/// A server on `shm` and DRAM, and its port.
pub fn server<M: Flusher>(
    settings: server::Settings,
    flusher: impl FnOnce(Workspace) -> M,
) -> (u16, Server<ShmListener, InPlace<M>>) {
    let size = settings.workspace_size;
    let workspace = Workspace::in_dram(size, Sharing::Shared, &|| Ok(())).unwrap();
    let (port, listener) = listen(&settings, Some(workspace.memory()));
    (
        port,
        Server::new(
            listener,
            mock::storage(flusher(workspace), &settings),
            settings,
        ),
    )
}

/// Gives `link` buffers that are full of ones.
pub fn register(link: &mut ShmLink, length: u64) {
    let (mapping, file) = Mapping::sealed(length).unwrap();
    File::from(file)
        .write_all_at(&vec![u8::MAX; length as usize], 0)
        .unwrap();
    let buffers = Buffers::from(mapping);
    link.register(buffers.clone(), buffers, &|| Ok(())).unwrap();
}

/// The server touches nothing outside the client's slice and staging memory, and its memory cannot be resized.
pub fn to_server(input: &mut Unstructured<'_>) -> Result<Verdict> {
    let mock = Mock::default();
    let settings = server::Settings {
        // The shortest sleeps, for a server that has nobody left to serve.
        io_timeout: Duration::from_millis(1),
        ..settings::server(2)
    };
    let (port, mut server) = server(settings, |_| mock.clone());
    let hello = &settings::hello(*input.choose(&ANY_OFFER)?);
    let sleeps = input.arbitrary()?;
    let request = draw::damaged(input, ConnectRequest { sleeps, hello }.encode())?;
    let peer = socket::connect(port).unwrap();
    socket::send(&peer, &request, &[]).unwrap();
    server.turn(&mock).unwrap();
    if ConnectRequest::decode(&request).is_none() {
        assert!(socket::receive(&peer).unwrap().0.is_empty(), "it hangs up");
        return Ok(Verdict::Server { refused: true });
    }
    server.turn(&mock).unwrap();

    let (packet, descriptors) = socket::receive(&peer).unwrap();
    let offer = Offer::decode(&packet).unwrap();
    let Ok(greeting) = Greeting::decode(offer.greeting) else {
        assert!(
            descriptors.is_empty() && !server.has_clients(),
            "a stranger has memory"
        );
        return Ok(Verdict::Server { refused: true });
    };
    let wire = greeting.features().wire();
    for memory in &descriptors[..2] {
        assert!(rustix::fs::ftruncate(memory, 0).is_err());
    }
    let rings = settings::range(0, rings_size(offer.ring_slots));
    let rings = Rings::new(Mapping::shared(descriptors[0].as_fd(), rings).unwrap());
    let (mut producer, mut sent) = (Producer::new(offer.ring_slots), 0);
    for _ in 0..input.int_in_range(0..=MOST_MOVES)? {
        match input.int_in_range(0..=3)? {
            0 | 1 => {
                let (tag, request) = match greeting.staging {
                    _ if draw::one_in(input, 12)? => (DELIVERY, delivery(draw::range(input)?, 0)),
                    Some(_) => (0, draw::transfers(input, &mut sent)?),
                    None => (0, draw::request(input, wire)?),
                };
                _ = producer.push(
                    &rings.requests,
                    tag ^ draw::number(input, 0)? as u32,
                    &request,
                );
            }
            2 => rings.scribble(input)?,
            _ => server.turn(&mock).unwrap(),
        }
        if !server.has_clients() {
            break;
        }
    }
    drop(peer);
    while server.has_clients() {
        mock.pass(Duration::from_secs(1));
        server.turn(&mock).unwrap();
    }

    for act in mock.acts() {
        match act {
            Act::Flushed(range) => assert!(draw::lies_in(range, SLICE)),
            Act::Stored(range, area, place) | Act::Loaded(range, area, place) => {
                assert!(draw::lies_in(range, SLICE) && area == 0 && greeting.staging.is_some());
                assert!(draw::lies_in(
                    settings::range(place, range.length),
                    offer.slice.length
                ));
            }
            _ => {}
        }
    }
    let failure = server.take_failure().inspect(draw::assert_printable);
    Ok(Verdict::Server {
        refused: failure.is_some_and(|failure| failure.kind == Kind::Protocol),
    })
}

/// The client writes nothing outside the slice that it was offered, and maps no memory that is
/// too short or can be made so. It carries out only a delivery from its staging memory to its buffers.
pub fn to_client(input: &mut Unstructured<'_>) -> Result<Verdict> {
    const FILE_SIZE: u64 = 2 * SLICE;
    let offered = *input.choose(&ANY_OFFER)?;
    let mut greeting = settings::greeting(offered);
    greeting.region.length = draw::number(input, SLICE)?;
    if offered == Some(COPY) {
        greeting = settings::staged_greeting(STAGING ^ draw::number(input, 0)?, false);
    }
    let sound = Offer {
        sleeps: input.arbitrary()?,
        ring_slots: 8u32.rotate_left(draw::number(input, 0)? as u32),
        slice: settings::range(draw::number(input, SLICE)?, greeting.region.length),
        alignment: (PAGE as u32).rotate_left(draw::number(input, 2)? as u32),
        greeting: &greeting.encode(),
    };
    let packet = draw::damaged(input, sound.encode())?;

    let (rings, rings_file) = Mapping::sealed(rings_size(8)).unwrap();
    let (_, workspace) = Mapping::sealed(FILE_SIZE).unwrap();
    let unsealed = rustix::fs::memfd_create("unsealed", MemfdFlags::CLOEXEC).unwrap();
    rustix::fs::ftruncate(&unsealed, FILE_SIZE).unwrap();
    let doorbell = rustix::event::eventfd(0, EventfdFlags::CLOEXEC).unwrap();
    let mut descriptors = vec![
        rings_file.as_fd(),
        workspace.as_fd(),
        doorbell.as_fd(),
        doorbell.as_fd(),
    ];
    let fault = input.int_in_range(0..=23)?;
    match fault {
        20 | 21 => descriptors[fault - 20] = unsealed.as_fd(),
        22 => descriptors[1] = doorbell.as_fd(),
        23 => descriptors.truncate(input.int_in_range(0..=3)?),
        _ => {}
    }

    let (port, listener) = on_free_port(socket::listen);
    let (connected, _peer) = thread::scope(|scope| {
        let peer = scope.spawn(|| {
            wait_until_readable(&listener);
            let peer = socket::accept(&listener).unwrap();
            socket::send(&peer, &packet, &descriptors).unwrap();
            peer
        });
        let hello = settings::hello(offered);
        let connected = ShmLink::connect(port, &hello, false, &|| Ok(()));
        (connected, peer.join().unwrap())
    });
    let (mut link, greeting) = match connected {
        Ok(connected) => connected,
        Err(refusal) => {
            draw::assert_printable(&refusal);
            return Ok(Verdict::Client { refused: true });
        }
    };
    let offer = Offer::decode(&packet).unwrap();
    assert!(fault < 20 && draw::lies_in(offer.slice, FILE_SIZE));

    register(&mut link, FILE_SIZE);
    let settings = settings::client(Persist::Write);
    let mut client = fiorpma::client::client(link, settings, greeting.within(offered));
    let rings = Rings::new(rings);
    let answers = Words::new(
        &rings.mapping,
        ring::words_for(offer.ring_slots),
        ring::words_for(offer.ring_slots),
    );
    let mut producer = Producer::new(offer.ring_slots);
    let (clock, mut injected) = (Mock::default(), 0);
    let mut outcome = Ok(());
    if draw::one_in(input, 2)? {
        let from = settings::range(draw::number(input, STAGING)?, draw::number(input, 256)?);
        let to = draw::number(input, FILE_SIZE + STAGING)?;
        producer
            .push(&answers, DELIVERY, &delivery(from, to))
            .unwrap();
        outcome = client.turn(&clock);
        let is_sound = greeting.staging.is_some()
            && draw::lies_in(from, offer.slice.length)
            && draw::lies_in(settings::range(to, from.length), FILE_SIZE);
        assert_eq!(outcome.is_ok(), is_sound, "a delivery of {from} to {to}");
    }
    for io in 0..input.int_in_range(0..=settings.depth)? {
        let range = match draw::one_in(input, 4)? {
            true => settings::range(0, offer.slice.length),
            false => draw::range(input)?,
        };
        _ = client.queue(io, Action::Write { buffer: 0, range });
        outcome = outcome.and_then(|()| turn::commit(&mut client, &clock));
        if draw::one_in(input, 3)? {
            rings.scribble(input)?;
        } else if injected < client.summary().servers[0].counters.requests {
            injected += 1;
            let tag = draw::number(input, 0)? as u32;
            let answer = match greeting.staging {
                Some(_) => draw::tags(input, vec![0, 1], false)?,
                None => draw::answer(input, injected, false)?,
            };
            _ = producer.push(&answers, tag, &answer);
        }
        outcome = outcome.and_then(|()| client.turn(&clock));
    }

    let mut bytes = vec![0; FILE_SIZE as usize];
    File::from(workspace).read_exact_at(&mut bytes, 0).unwrap();
    let Range { offset, length } = offer.slice;
    bytes.drain(offset as usize..(offset + length) as usize);
    assert!(bytes == vec![0; bytes.len()], "it wrote outside its slice");
    Ok(Verdict::Client {
        refused: outcome.inspect_err(draw::assert_printable).is_err(),
    })
}

fn delivery(from: Range, to: u64) -> Vec<u8> {
    [from.offset, from.length, to]
        .map(u64::to_le_bytes)
        .concat()
}

fn rings_size(slots: u32) -> u64 {
    2 * 8 * ring::words_for(slots) as u64
}

struct Rings {
    mapping: Rc<Mapping>,
    requests: Words,
    words_of_each: usize,
}

impl Rings {
    fn new(mapping: Mapping) -> Self {
        let (words_of_each, mapping) = (mapping.whole().length as usize / 16, Rc::new(mapping));
        Self {
            requests: Words::new(&mapping, 0, words_of_each),
            mapping,
            words_of_each,
        }
    }

    /// Overwrites any word, and more often one of those at the start of either ring.
    fn scribble(&self, input: &mut Unstructured<'_>) -> Result<()> {
        let start = *input.choose(&[0, self.words_of_each])?;
        let place = match input.arbitrary()? {
            true => 16 * input.int_in_range(0..=3)?,
            false => input.choose_index(self.words_of_each)?,
        };
        let ring = Words::new(&self.mapping, start, self.words_of_each);
        ring[place].store(draw::number(input, 16)?, Ordering::Relaxed);
        Ok(())
    }
}

fn wait_until_readable(socket: &OwnedFd) {
    let mut watched = [PollFd::new(socket, PollFlags::IN)];
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut watched, None)).unwrap();
}
