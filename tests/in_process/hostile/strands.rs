//! Queue pairs that name any client, index and count, and come and go in any order.

use std::collections::BTreeMap;

use arbitrary::{Result, Unstructured};
use fiorpma::{
    protocol::{Encoder, Features, Greeting, Hello, WITHDRAWAL, Wire},
    transport::ConnectionId,
};

use super::{
    Verdict, draw,
    mock::{Act, Input, Mock},
    settings::{self, SLICE},
    turn::{Failures, Turn},
};

const MOST_MOVES: usize = 12;
const SLICES: u16 = 2;

/// No slice is shared by two clients, and the queue pairs of one have no more slots than its share.
pub fn to_server(input: &mut Unstructured<'_>) -> Result<Verdict> {
    let (mock, mut settings) = (Mock::default(), settings::server(SLICES));
    settings.keep_serving = input.arbitrary()?;
    let mut server = mock.server(settings, &[]);
    // The slice, client and slots of each connection.
    let mut open = BTreeMap::<ConnectionId, (u64, Option<u64>, u16)>::new();
    let mut refused = false;
    for _ in 0..input.int_in_range(1..=MOST_MOVES)? {
        if !open.is_empty() && draw::one_in(input, 4)? {
            let id = *open.keys().nth(input.choose_index(open.len())?).unwrap();
            let say = |bytes: &[u8]| Input::Message(bytes.to_vec());
            let endings = [
                say(Encoder::goodbye(Wire::Fast)),
                say(WITHDRAWAL),
                Input::Ended,
            ];
            mock.inject(id, input.choose(&endings)?.clone());
            if input.arbitrary()? {
                mock.inject(id, Input::Ended);
            }
            server.turn(&mock).unwrap();
            open.remove(&id);
            mock.acts();
            continue;
        }
        let strand = draw::strand(input)?;
        let hello = Hello {
            strand: Some(strand),
            ..Hello::offering(Features::FAST | Features::STRIPED)
        };
        mock.connect(&mut server, &hello.encode());
        let (id, greeting) = match mock.acts().pop() {
            Some(Act::Greeted(id, greeting)) => (id, Greeting::decode(&greeting)),
            Some(Act::Rejected(greeting)) => (0, Err(Greeting::decode(&greeting).unwrap_err())),
            other => panic!("the server did {other:?}"),
        };
        let Ok(greeting) = greeting.inspect_err(draw::assert_printable) else {
            refused = true;
            continue;
        };

        // Where a flush lands shows which slice it has.
        let request = Encoder::default()
            .request(Wire::Fast, 1, [settings::range(0, 1)].into_iter())
            .to_vec();
        mock.inject(id, Input::Message(request));
        server.turn(&mock).unwrap();
        let slice = mock.acts().into_iter().find_map(|act| match act {
            Act::Flushed(range) => Some(range.offset / SLICE),
            _ => None,
        });
        let (slice, client) = (
            slice.unwrap(),
            (strand.index < strand.count).then_some(strand.client),
        );
        assert_eq!(greeting.features().is_striped(), client.is_some());
        let mut slots = greeting.slots;
        for &(_, other, own_slots) in open.values().filter(|it| it.0 == slice) {
            assert!(
                client.is_some() && other == client,
                "two clients share a slice"
            );
            slots += own_slots;
        }
        assert!(slice < SLICES.into() && slots <= settings.credits());
        assert_eq!(open.insert(id, (slice, client, greeting.slots)), None);
    }
    assert!(settings.keep_serving || server.clients() <= SLICES.into());
    server.take_failure().inspect(draw::assert_printable);
    Ok(Verdict::Server { refused })
}
