//! Any run of the staged path's requests and answers, at the real server and client.

use std::{
    collections::{BTreeMap, VecDeque},
    iter,
    time::Duration,
};

use arbitrary::{Result, Unstructured};
use fiorpma::{
    client::Action,
    protocol::{
        Direction, Encoder, Features, Range, Region, Tags, Transfer, Wire, decode_transfers,
    },
    transport::SERVER,
};

use super::{
    Verdict, draw,
    mock::{Act, Input, Mock},
    settings::{self, COPY, SLICE, STAGING, UNIT, range},
    turn::{self, Failures, Turn},
};

const MOST_MOVES: usize = 48;
const TAIL: u64 = SLICE - 4096;
const SLOTS: u16 = 4;

/// The whole units of staging memory that a transfer has, and the place of its first byte.
fn room_of(transfer: &Transfer) -> (Range, u64) {
    let (unit, start) = (u64::from(UNIT), u64::from(transfer.room));
    let lead = transfer.range.offset % unit;
    let length = (lead + transfer.range.length).div_ceil(unit) * unit;
    (range(start, length), start + lead)
}

/// What the server may do for one client, going by what it has heard from it.
#[derive(Default)]
struct Account {
    is_log: bool,
    sinks: Option<Region>,
    /// By tag, each with whether it still lacks its fence or, for a read, its delivery.
    out: BTreeMap<u16, (Transfer, bool)>,
    /// The bytes of its writes, and those up to the last that ended an I/O.
    written: u64,
    tail: u64,
    has_left: bool,
    has_offended: bool,
}

impl Account {
    /// The transfers that `event` asks for, if all of them are sound.
    fn hear(&mut self, event: &Input) -> Vec<Transfer> {
        let mut transfers = Vec::new();
        match event {
            _ if self.has_left || self.has_offended => {}
            Input::Finished(_) => {}
            Input::Ended => self.has_left = true,
            Input::Immediate { .. } => self.has_offended = true,
            Input::Message(bytes) if bytes == Encoder::goodbye(Wire::Fast) => self.has_left = true,
            Input::Message(bytes) => {
                self.has_offended = match decode_transfers(bytes, &mut transfers) {
                    Ok(Some(sinks)) => self.sinks.replace(sinks).is_some(),
                    decoded => decoded.is_err(),
                } || !transfers.iter().all(|transfer| self.book(transfer));
            }
        }
        transfers.retain(|_| !self.has_offended);
        transfers
    }

    fn book(&mut self, transfer: &Transfer) -> bool {
        let (length, size) = (
            transfer.range.length,
            if self.is_log { TAIL } else { SLICE },
        );
        let (is_sound, waits) = match transfer.direction {
            Direction::Read { sink } => {
                let holds = |sinks: Region| draw::lies_in(range(sink, length), sinks.length);
                (length > 0 && self.sinks.is_some_and(holds), true)
            }
            Direction::Write { is_durable, .. } => (
                if self.is_log { is_durable } else { length > 0 },
                is_durable,
            ),
            Direction::Sync => (true, true),
        };
        is_sound
            && draw::lies_in(transfer.range, size)
            && draw::lies_in(room_of(transfer).0, STAGING)
            && transfer.room % UNIT == 0
            && transfer.tag < SLOTS
            && self.out.insert(transfer.tag, (*transfer, waits)).is_none()
    }
}

/// The server copies only what a sound request names, between that client's slice and its own
/// staging memory. It writes only to the buffers that the client has named, and answers only what
/// it has fenced or delivered.
pub fn to_server(input: &mut Unstructured<'_>) -> Result<Verdict> {
    let mut accounts = Vec::new();
    for _ in 0..input.int_in_range(1..=3)? {
        let is_log = draw::one_in(input, 3)?;
        accounts.push(Account {
            is_log,
            ..Account::default()
        });
    }
    let hello = |it: &Account| settings::hello(Some(COPY.with(Features::LOG, it.is_log)));
    let (mock, hellos) = (Mock::default(), Vec::from_iter(accounts.iter().map(hello)));
    let mut server = mock.server(settings::server(hellos.len() as u16), &hellos);

    let mut sent = vec![0; accounts.len()];
    for _ in 0..input.int_in_range(0..=MOST_MOVES)? {
        let id = input.choose_index(accounts.len())?;
        match input.int_in_range(0..=63)? {
            0..=29 => server.turn(&mock).unwrap(),
            30..=53 => mock.inject(id, Input::Message(draw::transfers(input, &mut sent[id])?)),
            54..=59 => drop(mock.finish_work()),
            60 => mock.pass(Duration::from_secs(input.int_in_range(0..=6)?)),
            61 => mock.inject(
                id,
                Input::Immediate {
                    value: 0,
                    length: 8,
                },
            ),
            62 => mock.inject(id, Input::Message(draw::request(input, Wire::Fast)?)),
            _ => mock.inject(id, Input::Ended),
        }
    }
    server.turn(&mock).unwrap();
    (0..accounts.len()).for_each(|id| mock.inject(id, Input::Ended));
    server.turn(&mock).unwrap();
    assert!(server.is_finished());

    audit(&mut accounts, mock.acts());
    let offenders = accounts.iter().filter(|it| it.has_offended).count();
    let failures = iter::from_fn(|| server.take_failure());
    assert!(failures.inspect(draw::assert_printable).count() >= offenders);
    Ok(Verdict::Server {
        refused: offenders > 0,
    })
}

fn audit(accounts: &mut [Account], acts: Vec<Act>) {
    // What the last request has asked for.
    let (mut copies, mut is_fenced) = (VecDeque::new(), true);
    for act in acts {
        match act {
            Act::Heard(id, event) => {
                let account = &mut accounts[id];
                for transfer in account.hear(&event) {
                    let (Range { offset, length }, (_, place)) =
                        (transfer.range, room_of(&transfer));
                    let target = range(id as u64 * SLICE + offset, length);
                    match transfer.direction {
                        Direction::Read { .. } => copies.push_back(Act::Loaded(target, id, place)),
                        Direction::Write { is_last, .. } => {
                            account.written += length;
                            account.tail = if is_last {
                                account.written
                            } else {
                                account.tail
                            };
                            copies.push_back(Act::Stored(target, id, place));
                        }
                        Direction::Sync => {}
                    }
                }
            }
            Act::Stored(..) | Act::Loaded(..) => {
                is_fenced &= matches!(act, Act::Loaded(..));
                assert_eq!(Some(act), copies.pop_front());
            }
            Act::Fenced => {
                is_fenced = true;
                for (transfer, waits) in accounts.iter_mut().flat_map(|it| it.out.values_mut()) {
                    *waits &= matches!(transfer.direction, Direction::Read { .. });
                }
            }
            Act::MovedTail(offset, value) => {
                let account = &accounts[(offset / SLICE) as usize];
                assert!(is_fenced && account.is_log);
                assert_eq!((offset % SLICE, value), (TAIL, account.tail));
            }
            Act::Aimed(id, sinks) => assert_eq!(Some(sinks), accounts[id].sinks),
            Act::Delivered(id, place, sink) => {
                let is_for = |it: &Transfer| {
                    it.direction == Direction::Read { sink: sink.offset }
                        && (it.range.length, room_of(it).1) == (sink.length, place)
                };
                let mut out = accounts[id].out.values_mut();
                out.find(|(it, waits)| *waits && is_for(it))
                    .expect("no read named that")
                    .1 = false;
            }
            Act::Sent(id, bytes) => {
                for (tag, _) in Tags::decode(&bytes).into_iter().flat_map(Tags::iter) {
                    let (_, waits) = accounts[id].out.remove(&tag).expect("the tag is out");
                    assert!(!waits && !accounts[id].has_offended && copies.is_empty());
                }
            }
            Act::Disconnected(id) => accounts[id].has_left = true,
            Act::Greeted(..) => {}
            other => panic!("{other:?} on the staged path"),
        }
    }
}

/// Each I/O has a part of the slice to itself, so that a transfer's offset says whose it is.
const PART: u64 = SLICE / 8;

/// No two transfers that are out share staging memory or a tag. An I/O is done exactly when all its
/// bytes are answered, and the client fails at the first message that is anything else.
pub fn to_client(input: &mut Unstructured<'_>) -> Result<Verdict> {
    let size = u64::from(UNIT) * input.int_in_range(1..=48)?;
    let (is_timed, start) = (input.arbitrary()?, settings::tick());
    let (mock, settings) = (Mock::default(), settings::durable_client(is_timed));
    let mut client = fiorpma::client::client(
        mock.clone(),
        settings,
        settings::staged_greeting(size, false),
    );
    let (mut book, mut free) = (Book::default(), Vec::from_iter(0..settings.depth));

    for _ in 0..input.int_in_range(0..=2 * MOST_MOVES)? {
        let mut outcome = Ok(());
        match input.int_in_range(0..=31)? {
            0..=7 if !free.is_empty() => {
                let (io, lead) = (free.remove(0), input.int_in_range(0..=127)?);
                let length = 1 + u64::from(input.arbitrary::<u8>()?) * input.int_in_range(0..=4)?;
                let (buffer, range) = (0, range(u64::from(io) * PART + lead, length));
                let actions = [
                    Action::Write { buffer, range },
                    Action::Read { buffer, range },
                ];
                client.queue(io, *input.choose(&actions)?).unwrap();
                book.unanswered[io as usize] = length;
            }
            0..=13 => outcome = turn::commit(&mut client, &mock),
            14..=27 if !book.out.is_empty() => {
                let out = Vec::from_iter(book.out.keys().copied());
                mock.inject(SERVER, Input::Message(draw::tags(input, out, is_timed)?));
                outcome = client.turn(&mock);
            }
            14..=30 => drop(mock.finish_work()),
            _ => mock.inject(SERVER, Input::Message(draw::answer(input, 1, is_timed)?)),
        }
        mock.acts()
            .into_iter()
            .for_each(|act| book.enter(act, size, is_timed));
        let done = Vec::from_iter(iter::from_fn(|| turn::take_done(&mut client, start)));
        assert_eq!(done, std::mem::take(&mut book.done));
        free.extend(done);
        assert_eq!(outcome.is_err(), book.is_offended, "{outcome:?}");
        if let Err(refusal) = outcome {
            draw::assert_printable(&refusal);
            return Ok(Verdict::Client { refused: true });
        }
    }
    Ok(Verdict::Client { refused: false })
}

/// What the client may believe, going by what it has sent and heard.
#[derive(Default)]
struct Book {
    /// The places that it has written to, and that no request has named yet.
    staged: VecDeque<Range>,
    out: BTreeMap<u16, Transfer>,
    /// In bytes, by I/O.
    unanswered: [u64; 8],
    done: Vec<u32>,
    is_offended: bool,
}

impl Book {
    fn enter(&mut self, act: Act, staging_size: u64, is_timed: bool) {
        match act {
            Act::Wrote(place, None) => self.staged.push_back(place),
            Act::Sent(_, bytes) => {
                let mut transfers = Vec::new();
                decode_transfers(&bytes, &mut transfers).unwrap();
                for transfer in transfers {
                    let (room, place) = room_of(&transfer);
                    assert!(draw::lies_in(room, staging_size) && transfer.room % UNIT == 0);
                    assert!(!self.out.values().any(|it| room_of(it).0.overlaps(room)));
                    assert!(
                        transfer.tag < SLOTS && self.out.insert(transfer.tag, transfer).is_none()
                    );
                    if let Direction::Write { .. } = transfer.direction {
                        assert_eq!(
                            self.staged.pop_front(),
                            Some(range(place, transfer.range.length))
                        );
                    }
                }
            }
            Act::Heard(_, Input::Message(bytes)) if !self.is_offended => {
                let tags = Tags::decode(&bytes).filter(|it| it.is_timed || !is_timed);
                self.is_offended =
                    !tags.is_some_and(|it| it.iter().all(|(tag, _)| self.answer(tag)));
            }
            Act::Heard(..) => {}
            other => panic!("{other:?} on the staged path"),
        }
    }

    fn answer(&mut self, tag: u16) -> bool {
        let Some(Transfer { range, .. }) = self.out.remove(&tag) else {
            return false;
        };
        let io = (range.offset / PART) as usize;
        self.unanswered[io] -= range.length;
        self.done
            .extend((self.unanswered[io] == 0).then_some(io as u32));
        true
    }
}
