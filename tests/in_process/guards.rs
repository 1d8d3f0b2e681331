//! What a misbehaving peer sends is never acted on or acknowledged, and ends only its connection.

use fiorpma::{
    client::{self, Action, IoQueue, Method, Persist},
    protocol::{Answer, Encoder, Features, Range, Wire},
    transport::SERVER,
};

use crate::hostile::{
    mock::{Act, Input, Mock},
    settings::{self, OFFERS, SLICE, range},
    turn::{self, Failures, Turn},
};

const CLASSIC: Option<Features> = OFFERS[0];
const LISTS: Option<Features> = OFFERS[1];
const IMMEDIATES: Option<Features> = OFFERS[2];

fn request(offer: Option<Features>, ranges: &[Range]) -> Vec<u8> {
    let wire = offer.map_or(Wire::Classic, Features::wire);
    let ranges = ranges.iter().copied();
    Encoder::default().request(wire, 1, ranges).to_vec()
}

fn answer(number: u64) -> Vec<u8> {
    Encoder::default().answer(number, None, None).to_vec()
}

fn what_was_done(mock: &Mock) -> Vec<Act> {
    let mut acts = mock.acts();
    acts.retain(|act| !matches!(act, Act::Heard(..) | Act::Greeted(..)));
    acts
}

/// One of two clients sends `event`, then each sends a sound request.
#[track_caller]
fn server_refuses(offer: Option<Features>, event: Input, reason: &str) {
    let mock = Mock::default();
    let mut server = mock.server(settings::server(2), &[offer; 2].map(settings::hello));
    mock.inject(0, event);
    for id in 0..2 {
        mock.inject(id, Input::Message(request(offer, &[range(SLICE - 8, 8)])));
    }
    server.turn(&mock).unwrap();
    mock.inject(0, Input::Ended);
    server.turn(&mock).unwrap();

    let is_told = |act: &Act| matches!(act, Act::Sent(0, _));
    let (told, acts): (Vec<_>, Vec<_>) = what_was_done(&mock).into_iter().partition(is_told);
    match (offer, &told[..]) {
        (CLASSIC, []) => {}
        (Some(_), [Act::Sent(_, bytes)]) => assert!(
            matches!(Answer::decode(bytes), Ok(Answer::Failure(text)) if text.contains(reason))
        ),
        (_, told) => panic!("the offender was told {told:?}"),
    }
    let bytes = offer.map(|_| 8);
    let for_the_other = [
        Act::Flushed(range(2 * SLICE - 8, 8)),
        Act::Fenced,
        Act::Sent(1, Encoder::default().answer(1, bytes, None).to_vec()),
    ];
    // The two connections have no order between them.
    let (ends, others): (Vec<_>, Vec<_>) = acts
        .into_iter()
        .partition(|act| matches!(act, Act::Disconnected(_)));
    assert_eq!(
        (ends, others),
        (vec![Act::Disconnected(0)], for_the_other.into())
    );
    let failure = server.take_failure().unwrap().to_string();
    let is_named = failure.starts_with("slice 0: the client broke the protocol");
    assert!(is_named && failure.contains(reason), "{failure}");
    assert_eq!(server.take_failure(), None);
}

#[test]
fn a_request_outside_the_slice() {
    for offer in OFFERS {
        for outside in [range(SLICE, 8), range(SLICE - 7, 8), range(u64::MAX - 3, 8)] {
            let reason = format!("{outside}, outside its workspace of {SLICE} bytes");
            server_refuses(offer, Input::Message(request(offer, &[outside])), &reason);
        }
    }
    let overflowing = request(CLASSIC, &[range(8, u64::MAX - 3)]);
    server_refuses(CLASSIC, Input::Message(overflowing), "outside");
}

#[test]
fn one_bad_range_spoils_its_list() {
    let list = request(LISTS, &[range(0, 8), range(SLICE, 8), range(16, 8)]);
    server_refuses(LISTS, Input::Message(list), "outside");
}

#[test]
fn a_request_that_is_cut_short() {
    for offer in OFFERS {
        for length in [0, 15] {
            let bytes = request(offer, &[range(0, 8)])[..length].to_vec();
            let reason = format!("a malformed flush request of {length} bytes");
            server_refuses(offer, Input::Message(bytes), &reason);
        }
    }
}

#[test]
fn a_bad_immediate() {
    let immediate = |value, length| Input::Immediate { value, length };
    server_refuses(CLASSIC, immediate(0, 8), "not agreed");
    server_refuses(LISTS, immediate(0, 8), "not agreed");
    server_refuses(IMMEDIATES, immediate(0, 0), "no length");
    server_refuses(IMMEDIATES, immediate(u32::MAX, 8), "outside");
    server_refuses(IMMEDIATES, immediate(0, SLICE as u32 + 1), "outside");
}

#[test]
fn more_requests_than_slots() {
    let mock = Mock::default();
    let mut server = mock.server(settings::server(1), &[settings::hello(CLASSIC)]);
    for _ in 0..5 {
        mock.inject(0, Input::Message(request(CLASSIC, &[range(0, 8)])));
    }
    server.turn(&mock).unwrap();
    let mut expected = vec![Act::Flushed(range(0, 8)); 4];
    expected.extend([Act::Fenced, Act::Disconnected(0)]);
    assert_eq!(what_was_done(&mock), expected);
    let failure = server.take_failure().unwrap().to_string();
    assert!(failure.contains("than its 4 slots allow"), "{failure}");
}

/// A client has had the first of two writes answered, and then gets `event` and a sound answer.
#[track_caller]
fn client_refuses(event: Input, reason: &str) {
    let mock = Mock::default();
    let mut client = client_with_two_writes(&mock, Method::Gpspm);
    for event in [Input::Message(answer(1)), event, Input::Message(answer(2))] {
        mock.inject(SERVER, event);
    }
    let failure = client.turn(&mock).unwrap_err().to_string();
    assert!(failure.contains(reason), "{failure}");
    assert_eq!(
        [client.take_done(), client.take_done()],
        [Some(0.into()), None]
    );
    assert_eq!(client.summary().servers[0].unfinished, [1]);
}

fn client_with_two_writes(mock: &Mock, method: Method) -> Box<dyn IoQueue> {
    let settings = client::Settings {
        method,
        ..settings::client(Persist::Write)
    };
    let mut client = fiorpma::client::client(mock.clone(), settings, settings::greeting(CLASSIC));
    for (io, range) in [(0, range(0, 8)), (1, range(16, 8))] {
        let write = Action::Write { buffer: 0, range };
        client.queue(io, write).unwrap();
    }
    turn::commit(&mut client, mock).unwrap();
    client
}

#[test]
fn an_answer_that_was_never_asked_for() {
    for number in [0, 1, 3, u64::MAX] {
        client_refuses(Input::Message(answer(number)), "never asked for");
    }
}

#[test]
fn an_answer_for_other_bytes_than_were_written() {
    let short = Encoder::default().answer(2, Some(12), None).to_vec();
    client_refuses(
        Input::Message(short),
        "flushed 12 bytes where 16 were asked for",
    );
}

#[test]
fn an_answer_to_an_apm_client() {
    let mock = Mock::default();
    let mut client = client_with_two_writes(&mock, Method::Apm);
    mock.inject(SERVER, Input::Message(answer(2)));
    let failure = client.turn(&mock).unwrap_err().to_string();
    assert!(failure.contains("never asked for"), "{failure}");
    assert_eq!(client.done(), 0);
}

#[test]
fn anything_else_in_place_of_an_answer() {
    let (value, length) = (0, 8);
    let failure = Encoder::default().failure("disk full").to_vec();
    client_refuses(Input::Message(answer(2)[..8].to_vec()), "malformed answer");
    client_refuses(Input::Message(failure), "the server failed: disk full");
    client_refuses(Input::Immediate { value, length }, "a write came");
    client_refuses(Input::Finished(99), "not outstanding");
    client_refuses(Input::Ended, "the server closed the connection");
}

#[test]
fn an_io_outside_the_workspace_is_not_posted() {
    let mock = Mock::default();
    let (settings, greeting) = (settings::client(Persist::Write), settings::greeting(LISTS));
    let mut client = fiorpma::client::client(mock.clone(), settings, greeting);
    for range in [range(SLICE - 7, 8), range(u64::MAX, 8), range(0, 0)] {
        let buffer = 0;
        for action in [
            Action::Write { buffer, range },
            Action::Read { buffer, range },
        ] {
            assert_eq!(client.queue(0, action).unwrap_err().errno, libc::ERANGE);
        }
    }
    turn::commit(&mut client, &mock).unwrap();
    assert_eq!(mock.acts(), []);
}
