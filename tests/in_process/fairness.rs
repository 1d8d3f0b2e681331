//! A small request of one client is answered while a large one of another, which came first, has
//! hardly begun.

use std::collections::VecDeque;

use fiorpma::{
    error::Result,
    protocol::{Direction, Encoder, Features, PAGE, Transfer, TransferList, Wire},
    server::{self, Server},
    storage::{
        Command, Disk, Flusher, Geometry, InPlace, OnDisk, PIECES_IN_FLIGHT, Storage, Ticket,
    },
    transport::Buffers,
};
use record::DiskFlush;

use crate::hostile::{
    mock::{Act, Input, Mock},
    settings::{self, COPY, UNIT, range},
    turn::Turn,
};

const PIECE: u64 = PAGE;
const LARGE: u64 = 64 * PIECE;
const SMALL: u64 = 256;

#[test]
fn a_small_flush_passes_a_large_one() {
    let mock = Mock::default();
    let flush = |length| {
        Encoder::default()
            .request(Wire::Fast, 1, [range(0, length)].into_iter())
            .to_vec()
    };
    let storage = InPlace::new(mock.clone(), 2, 8, PIECE);
    assert!(moved_ahead_of_small(&mock, storage, Features::FAST, flush) <= PIECE);
}

#[test]
fn a_small_copy_passes_a_large_one() {
    let mock = Mock::default();
    let storage = InPlace::new(mock.clone(), 2, 8, PIECE);
    assert!(moved_ahead_of_small(&mock, storage, COPY, staged_write) <= PIECE);
}

#[test]
fn a_small_write_to_a_disk_passes_a_large_one() {
    for flush in [DiskFlush::Auto, DiskFlush::Each, DiskFlush::Batch] {
        let mock = Mock::default();
        let disk = SerialDisk {
            mock: mock.clone(),
            waiting: VecDeque::new(),
            done: None,
        };
        let geometry = Geometry {
            sector: Some(UNIT.into()),
            origin: 0,
            slice_size: LARGE,
            own_pages: fiorpma::range::Range::new(0, 2 * LARGE),
        };
        let storage = OnDisk::new(disk, geometry, flush, 2, PIECE);
        // Its write and its flush each wait for the pieces that the disk has.
        assert!(
            moved_ahead_of_small(&mock, storage, COPY, staged_write)
                <= 2 * PIECES_IN_FLIGHT * PIECE
        );
    }
}

fn staged_write(length: u64) -> Vec<u8> {
    let mut list = TransferList::default();
    list.add(Transfer {
        tag: 0,
        direction: Direction::Write {
            is_durable: true,
            is_last: true,
        },
        range: range(0, length),
        room: 0,
    });
    list.bytes().to_vec()
}

/// How many bytes of the large request were flushed or written before the small one was answered.
fn moved_ahead_of_small(
    mock: &Mock,
    storage: impl Storage,
    offer: Features,
    request: impl Fn(u64) -> Vec<u8>,
) -> u64 {
    let mut settings = server::Settings {
        workspace_size: 2 * LARGE,
        ..settings::server(2)
    };
    settings.staging.most = LARGE;
    let mut server = Server::new(mock.clone(), storage, settings);
    (0..2).for_each(|_| mock.connect(&mut server, &settings::hello(Some(offer))));
    mock.inject(0, Input::Message(request(LARGE)));
    mock.inject(1, Input::Message(request(SMALL)));
    (0..2 * LARGE / PIECE).for_each(|_| server.turn(mock).unwrap());

    let (mut moved, mut answers) = (0, Vec::new());
    for act in mock.acts() {
        match act {
            Act::Flushed(range) | Act::Stored(range, ..) if range.offset < LARGE => {
                moved += range.length
            }
            Act::Sent(id, _) => answers.push((id, moved)),
            _ => {}
        }
    }
    assert_eq!(server.counters().bytes, LARGE + SMALL);
    let [(1, ahead), (0, LARGE)] = answers[..] else {
        panic!("the answers, with the bytes of the large request so far: {answers:?}");
    };
    ahead
}

/// It does one command for each step of the server, in their order.
struct SerialDisk {
    mock: Mock,
    waiting: VecDeque<(Ticket, Command)>,
    done: Option<Ticket>,
}

impl Disk for SerialDisk {
    fn attach(&mut self, _: usize, _: Option<Buffers>) {}

    fn start(&mut self, ticket: Ticket, command: Command) {
        self.waiting.push_back((ticket, command));
    }

    fn submit(&mut self) -> Result<()> {
        if let Some((ticket, command)) = self.waiting.pop_front() {
            if let Command::Write { staged, .. } = command {
                self.mock.store(staged);
            }
            self.done = Some(ticket);
        }
        Ok(())
    }

    fn has_work(&mut self) -> bool {
        self.done.is_some()
    }

    fn take_done(&mut self) -> Option<(Ticket, Result<()>)> {
        self.done.take().map(|ticket| (ticket, Ok(())))
    }
}
