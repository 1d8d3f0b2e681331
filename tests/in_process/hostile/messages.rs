//! Any run of requests, answers, immediates and completions, at the real server and client.

use std::{iter, time::Duration};

use arbitrary::{Result, Unstructured};
use fiorpma::{
    client::Action,
    protocol::{Answer, Features, Range, Request, Wire, immediate_for, range_of_immediate},
    transport::SERVER,
};

use super::{
    Verdict, draw,
    mock::{Act, Input, Mock},
    settings::{self, OFFERS, SLICE},
    turn::{self, Failures, Turn},
};

const MOST_MOVES: usize = 48;
const TAIL: u64 = SLICE - 4096;

/// What the server may do for one client, going by what it has heard from it.
#[derive(Default)]
struct Account {
    features: Features,
    /// The contexts of the requests that were flushed.
    flushed: Vec<u64>,
    /// Their bytes, and how many of those the tail of a log covers.
    bytes: u64,
    tail: u64,
    has_left: bool,
    has_offended: bool,
}

impl Account {
    /// The ranges that `event` asks for, within the client's slice, and its context.
    fn hear(&mut self, event: &Input) -> Option<(Vec<Range>, u64)> {
        let mut ranges = Vec::new();
        let request = match *event {
            _ if self.has_left || self.has_offended => return None,
            Input::Finished(_) => return None,
            Input::Ended => Some(Request::Goodbye),
            Input::Message(ref bytes) => {
                Request::decode(self.features.wire(), bytes, &mut ranges).ok()
            }
            Input::Immediate { value, length } => {
                ranges.extend(range_of_immediate(value, length));
                (self.features.has_immediates() && length > 0)
                    .then_some(Request::Flush { context: None })
            }
        };
        let size = if self.features.has_log() { TAIL } else { SLICE };
        match request.filter(|_| ranges.iter().all(|&range| draw::lies_in(range, size))) {
            Some(Request::Flush { context }) => {
                return Some((ranges, context.unwrap_or(self.flushed.len() as u64 + 1)));
            }
            Some(Request::Goodbye) => self.has_left = true,
            None => self.has_offended = true,
        }
        None
    }
}

/// The server flushes only what a sound request names, in that client's slice, answers only what
/// it has flushed and fenced, and does neither for a client that has once offended.
pub fn to_server(input: &mut Unstructured<'_>) -> Result<Verdict> {
    let log = Features::offered(true).with(Features::LOG, true);
    let choices = [&OFFERS[..], &[Some(log)]].concat();
    let offers = (0..input.int_in_range(1..=3)?)
        .map(|_| input.choose(&choices).copied())
        .collect::<Result<Vec<_>>>()?;
    let hellos: Vec<_> = offers.iter().copied().map(settings::hello).collect();
    let mock = Mock::default();
    let mut server = mock.server(settings::server(offers.len() as u16), &hellos);

    for _ in 0..input.int_in_range(0..=MOST_MOVES)? {
        let id = input.choose_index(offers.len())?;
        let wire = offers[id].unwrap_or_default().wire();
        match input.int_in_range(0..=31)? {
            0..=11 => server.turn(&mock).unwrap(),
            12..=23 => mock.inject(id, Input::Message(draw::request(input, wire)?)),
            24..=26 => mock.inject(id, immediate(input)?),
            27 | 28 => drop(mock.finish_work()),
            29 => mock.pass(Duration::from_secs(input.int_in_range(0..=6)?)),
            30 => mock.inject(id, Input::Finished(draw::number(input, 8)?)),
            _ => mock.inject(id, Input::Ended),
        }
    }
    server.turn(&mock).unwrap();
    for id in 0..offers.len() {
        mock.inject(id, Input::Ended);
    }
    server.turn(&mock).unwrap();
    assert!(server.is_finished());

    let mut accounts: Vec<_> = offers
        .iter()
        .map(|offer| Account {
            features: offer.unwrap_or_default(),
            ..Account::default()
        })
        .collect();
    audit(&mut accounts, mock.acts());
    let offenders = accounts.iter().filter(|account| account.has_offended);
    let (offenders, failures) = (offenders.count(), iter::from_fn(|| server.take_failure()));
    assert!(failures.inspect(draw::assert_printable).count() >= offenders);
    Ok(Verdict::Server {
        refused: offenders > 0,
    })
}

fn audit(accounts: &mut [Account], acts: Vec<Act>) {
    let mut acts = acts.into_iter().peekable();
    let (mut is_fenced, mut tails_are_fenced) = (true, true);
    while let Some(act) = acts.next() {
        match act {
            Act::Heard(id, event) => {
                let Some((ranges, context)) = accounts[id].hear(&event) else {
                    continue;
                };
                // The server may have given this client up for a reason of its own.
                if matches!(acts.peek(), Some(Act::Flushed(_))) {
                    for Range { offset, length } in ranges {
                        let expected = settings::range(id as u64 * SLICE + offset, length);
                        assert_eq!(acts.next(), Some(Act::Flushed(expected)));
                        accounts[id].bytes += length;
                    }
                    accounts[id].flushed.push(context);
                    is_fenced = false;
                }
            }
            Act::Flushed(range) => panic!("no sound request named {range}"),
            Act::MovedTail(offset, value) => {
                let account = &mut accounts[(offset / SLICE) as usize];
                assert!(is_fenced && account.features.has_log());
                assert_eq!((offset % SLICE, value), (TAIL, account.bytes));
                (account.tail, tails_are_fenced) = (value, false);
            }
            Act::Fenced => (is_fenced, tails_are_fenced) = (true, true),
            Act::Sent(id, bytes) => {
                if let Answer::Persisted { context, .. } = Answer::decode(&bytes).unwrap() {
                    let account = &accounts[id];
                    assert!(is_fenced && account.flushed.contains(&context));
                    assert!(!account.has_offended && tails_are_fenced);
                    assert!(!account.features.has_log() || account.tail == account.bytes);
                }
            }
            Act::Disconnected(id) => accounts[id].has_left = true,
            Act::Stored(..) | Act::Loaded(..) | Act::Aimed(..) | Act::Delivered(..) => {
                panic!("no client is staged")
            }
            Act::Greeted(..)
            | Act::Rejected(_)
            | Act::Wrote(..)
            | Act::Read(_)
            | Act::PostedFlush(..) => {}
        }
    }
}

fn immediate(input: &mut Unstructured<'_>) -> Result<Input> {
    let range = draw::range(input)?;
    Ok(Input::Immediate {
        value: immediate_for(range.offset).unwrap_or(range.offset as u32),
        length: range.length as u32,
    })
}

/// The client takes a write for persistent only on an answer to a request that it sent for that
/// write, and fails at the first message that is anything else.
pub fn to_client(input: &mut Unstructured<'_>) -> Result<Verdict> {
    let greeting = settings::greeting(*input.choose(&OFFERS)?);
    let (is_timed, start) = (input.arbitrary()?, settings::tick());
    let settings = settings::durable_client(is_timed);
    let mock = Mock::default();
    let mut client = fiorpma::client::client(mock.clone(), settings, greeting);
    let mut book = Book::default();
    let (mut issued, mut done, mut injected) = (0, 0, 0);

    for _ in 0..input.int_in_range(0..=MOST_MOVES)? {
        let mut outcome = Ok(());
        match input.int_in_range(0..=31)? {
            0..=7 => outcome = client.turn(&mock),
            8..=15 if issued - done < settings.depth => {
                // No two touch, so each range of a request is one write.
                let range = settings::range(u64::from(issued) * 256, 64);
                let write = Action::Write { buffer: 0, range };
                client.queue(issued, write).unwrap();
                issued += 1;
            }
            8..=21 => outcome = turn::commit(&mut client, &mock),
            22..=27 if injected < book.requests.len() as u64 => {
                injected += 1;
                mock.inject(
                    SERVER,
                    Input::Message(draw::answer(input, injected, is_timed)?),
                );
            }
            22..=28 => drop(mock.finish_work()),
            29 => mock.inject(
                SERVER,
                Input::Message(draw::answer(input, injected + 1, is_timed)?),
            ),
            30 => mock.inject(SERVER, Input::Finished(draw::number(input, 8)?)),
            _ => mock.inject(SERVER, immediate(input)?),
        }
        for act in mock.acts() {
            book.enter(greeting.features().wire(), is_timed, act);
        }
        while let Some(io) = turn::take_done(&mut client, start) {
            assert!(io == done && (io as usize) < book.persistent());
            done += 1;
        }
        if let Err(refusal) = outcome {
            draw::assert_printable(&refusal);
            return Ok(Verdict::Client { refused: true });
        }
        assert!(!book.is_offended, "the client went on");
        assert_eq!(done as usize, book.persistent());
    }
    Ok(Verdict::Client { refused: false })
}

/// What the client may believe, going by what it has sent and heard.
#[derive(Default)]
struct Book {
    /// How many writes each request named.
    requests: Vec<usize>,
    answered: usize,
    is_offended: bool,
}

impl Book {
    fn enter(&mut self, wire: Wire, is_timed: bool, act: Act) {
        match act {
            _ if self.is_offended => {}
            Act::Wrote(_, Some(_)) => self.requests.push(1),
            Act::Sent(_, bytes) => {
                let mut ranges = Vec::new();
                Request::decode(wire, &bytes, &mut ranges).unwrap();
                self.requests.push(ranges.len());
            }
            Act::Heard(_, Input::Message(bytes)) => match Answer::decode(&bytes) {
                Ok(Answer::Persisted { medium: None, .. }) if is_timed => self.is_offended = true,
                Ok(Answer::Persisted { context, bytes, .. })
                    if (self.answered + 1..=self.requests.len()).contains(&(context as usize)) =>
                {
                    let writes: usize = self.requests[..context as usize].iter().sum();
                    self.is_offended = bytes.is_some_and(|bytes| bytes != 64 * writes as u64);
                    if !self.is_offended {
                        self.answered = context as usize;
                    }
                }
                _ => self.is_offended = true,
            },
            Act::Heard(_, Input::Immediate { .. }) => self.is_offended = true,
            _ => {}
        }
    }

    fn persistent(&self) -> usize {
        self.requests[..self.answered].iter().sum()
    }
}
