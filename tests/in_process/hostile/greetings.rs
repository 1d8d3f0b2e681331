//! Any bytes as a client's hello, and as a server's greeting.

use arbitrary::{Result, Unstructured};
use fiorpma::{
    client::Action,
    limits::MAX_QUEUE_PAIRS,
    protocol::{
        Features, Greeting, Hello, Mismatch, Region, Request, Staging, Wish, decode_transfers,
    },
};

use super::{
    Verdict, draw,
    mock::{Act, Mock},
    settings::{self, COPY, OFFERS, SLICE, STAGING, UNIT},
    turn::{self, Turn},
};

/// Whatever is no hello makes a classic client. Nothing is agreed that either end did not offer.
pub fn to_server(input: &mut Unstructured<'_>) -> Result<Verdict> {
    let mut settings = settings::server(1);
    settings.features = *input.choose(&OFFERS)?;
    let wish = Wish {
        depth: draw::number(input, 8)? as u32,
        largest_block: draw::number(input, STAGING / 2)? as u32,
    };
    let sound = Hello {
        wish: input.arbitrary::<bool>()?.then_some(wish),
        strand: input.arbitrary::<bool>()?.then_some(draw::strand(input)?),
        ..Hello::offering(Features::from_bits_retain(input.arbitrary()?))
    }
    .encode();
    let hello = draw::damaged(input, sound)?;

    let mock = Mock::default();
    mock.server(settings, std::slice::from_ref(&hello));
    let [Act::Greeted(0, greeting)] = &mock.acts()[..] else {
        panic!("the server did not just greet");
    };
    let offered = match hello[..] {
        [b'F', b'R', b'P', b'M', 1..=255, a, b, c, d, ..] => Some(u32::from_le_bytes([a, b, c, d])),
        _ => None,
    };
    let proof = hello.get(9..25).filter(|_| offered.is_some());
    if proof.is_some_and(|proof| proof != [0; 16]) {
        assert_eq!(
            *greeting,
            Greeting::encode_mismatch(Mismatch::ServerHasNone)
        );
        return Ok(Verdict::Server { refused: true });
    }
    let striped = (Features::FAST | Features::STRIPED).bits();
    let may_stripe =
        settings.features.is_some() && offered.is_some_and(|it| it & striped == striped);
    let half = |at| Some(u16::from_le_bytes(*hello.get(at..)?.first_chunk()?));
    let strand = (half(41).zip(half(43))).filter(|(index, count)| may_stripe && index < count);
    let (index, count) = strand.unwrap_or((0, 1));
    let most = if index == 0 { MAX_QUEUE_PAIRS } else { 0 };
    if count > most {
        assert_eq!(*greeting, Greeting::encode_too_many_queue_pairs(most));
        return Ok(Verdict::Server { refused: true });
    }
    // The slice is large enough for a log.
    let more = strand.map_or(Features::LOG, |_| Features::STRIPED);
    let (agreed, slots) = (
        offered.zip(settings.features.map(|it| it | more)),
        settings.slots.div_ceil(count),
    );
    let expected = match agreed {
        Some((theirs, _)) if theirs & COPY.bits() == COPY.bits() => {
            let field = |at| Some(u32::from_le_bytes(*hello.get(at..)?.first_chunk()?).into());
            let (depth, block): (u64, u64) = field(25).zip(field(29)).unwrap_or_default();
            let unit = u64::from(UNIT);
            let units = (block.div_ceil(unit) + 1) * depth.clamp(1, slots.into());
            let share = (STAGING / unit / u64::from(count)).max(1);
            Greeting {
                agreed: Some(
                    Features::FAST | Features::STAGED | more & Features::from_bits_retain(theirs),
                ),
                ..settings::staged_greeting(units.min(share) * unit, false)
            }
        }
        _ => settings::greeting(
            agreed.map(|(theirs, ours)| Features::from_bits_retain(theirs & ours.bits())),
        ),
    };
    let expected = Greeting { slots, ..expected };
    assert_eq!(Greeting::decode(greeting), Ok(expected));
    Ok(Verdict::Server {
        refused: offered.is_none(),
    })
}

/// A client that takes the greeting keeps to its region, its slots, and the client's own offer.
pub fn to_client(input: &mut Unstructured<'_>) -> Result<Verdict> {
    let bytes = greeting(input)?;
    let greeting = match Greeting::decode(&bytes) {
        Ok(greeting) => greeting,
        Err(refusal) => {
            draw::assert_printable(&refusal);
            return Ok(Verdict::Client { refused: true });
        }
    };
    assert_eq!(Greeting::decode(&greeting.encode()), Ok(greeting));
    let Region {
        address, length, ..
    } = greeting.region;
    assert!(length > 0 && draw::lies_in(settings::range(address, length), u64::MAX));

    let (settings, offer) = (
        settings::client(draw::persist(input)?),
        *input.choose(&[OFFERS[0], OFFERS[1], OFFERS[2], Some(COPY), Some(COPY)])?,
    );
    let greeting = greeting.within(offer);
    if settings.check_server(&greeting, true).is_err() {
        return Ok(Verdict::Client { refused: true });
    }
    let mock = Mock::default();
    let mut client = fiorpma::client::client(mock.clone(), settings, greeting);
    for io in 0..settings.depth {
        let range = settings::range(draw::number(input, SLICE)?, input.arbitrary::<u8>()?.into());
        let queued = client.queue(io, Action::Write { buffer: 0, range });
        let is_sound = range.length > 0 && draw::lies_in(range, greeting.slice_size());
        assert_eq!(queued.is_ok(), is_sound, "{range}");
        turn::commit(&mut client, &mock).unwrap();
    }
    client.close(
        fiorpma::client::Farewell::Goodbye,
        std::time::Duration::ZERO,
    );
    client.turn(&mock).unwrap();

    let features = offer.unwrap_or_default() & greeting.features();
    let mut receives_used = 0;
    for act in mock.acts() {
        match act {
            Act::Wrote(range, immediate) => {
                assert!(draw::lies_in(range, length));
                assert!(immediate.is_none() || features.has_immediates());
                receives_used += immediate.iter().len();
            }
            Act::Sent(_, bytes) if greeting.staging.is_some() && bytes.len() > 4 => {
                let mut transfers = Vec::new();
                decode_transfers(&bytes, &mut transfers).unwrap();
                for transfer in &transfers {
                    assert!(draw::lies_in(transfer.range, greeting.slice_size()));
                    assert!(transfer.tag < greeting.slots);
                }
                receives_used += transfers.len();
            }
            Act::Sent(_, bytes) => {
                Request::decode(features.wire(), &bytes, &mut Vec::new()).unwrap();
                receives_used += 1;
            }
            _ => {}
        }
    }
    assert!(receives_used <= greeting.slots.into());
    Ok(Verdict::Client { refused: false })
}

fn greeting(input: &mut Unstructured<'_>) -> Result<Vec<u8>> {
    let sound = match draw::one_in(input, 16)? {
        true => Greeting::encode_full(input.arbitrary()?),
        false if draw::one_in(input, 3)? => {
            let unit = UNIT.rotate_left(draw::number(input, 2)? as u32);
            let size = draw::number(input, 8)?.wrapping_mul(unit.into());
            Greeting {
                slots: draw::number(input, 8)? as u16,
                staging: Some(Staging {
                    slice_size: draw::number(input, 2 * SLICE)?,
                    unit,
                    skew: draw::number(input, UNIT.into())? as u32,
                    disk: None,
                }),
                ..settings::staged_greeting(size, false)
            }
            .encode()
        }
        false => Greeting {
            slots: draw::number(input, 8)? as u16,
            region: Region {
                address: draw::number(input, 0)?,
                length: draw::number(input, 2 * SLICE)?,
                key: 0,
            },
            ..settings::greeting(
                input
                    .arbitrary::<Option<u32>>()?
                    .map(Features::from_bits_retain),
            )
        }
        .encode(),
    };
    draw::damaged(input, sound)
}
