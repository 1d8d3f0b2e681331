//! Values and messages that are mostly sound, so that a peer gets far before it goes wrong.

use arbitrary::{Result, Unstructured};
use fiorpma::{
    client::Persist,
    error::Error,
    limits::MAX_QUEUE_PAIRS,
    protocol::{
        Direction, Encoder, MAX_RANGES, MAX_REQUEST, Range, Region, Strand, Transfer, TransferList,
        Wire,
    },
};

use super::settings::{SLICE, STAGING, UNIT};

/// False once the input has run out.
pub fn one_in(input: &mut Unstructured<'_>, odds: u8) -> Result<bool> {
    Ok(input.int_in_range(1..=odds)? == odds)
}

/// Usually up to `usual`; otherwise near an edge, or anything.
pub fn number(input: &mut Unstructured<'_>, usual: u64) -> Result<u64> {
    Ok(match input.int_in_range(0..=31)? {
        31 => input.arbitrary()?,
        29 | 30 => {
            let edge = *input.choose(&[0, SLICE, 1 << 32, 1 << 63])?;
            edge.wrapping_add_signed(input.arbitrary::<i8>()?.into())
        }
        _ => input.int_in_range(0..=usual)?,
    })
}

pub fn range(input: &mut Unstructured<'_>) -> Result<Range> {
    Ok(Range {
        offset: number(input, SLICE - 256)?,
        length: number(input, 256)?,
    })
}

pub fn persist(input: &mut Unstructured<'_>) -> Result<Persist> {
    input
        .choose(&[Persist::Write, Persist::Fsync, Persist::Never])
        .copied()
}

pub fn strand(input: &mut Unstructured<'_>) -> Result<Strand> {
    let (count, edge) = (
        number(input, 5)? as u16,
        MAX_QUEUE_PAIRS + input.int_in_range(0..=1)?,
    );
    Ok(Strand {
        client: number(input, 2)?,
        index: number(input, 1)? as u16,
        count: if one_in(input, 8)? { edge } else { count },
    })
}

/// `sound` as it is, or changed, cut, lengthened or replaced.
pub fn damaged(input: &mut Unstructured<'_>, mut sound: Vec<u8>) -> Result<Vec<u8>> {
    while one_in(input, 6)? {
        let place = input.int_in_range(0..=sound.len())?;
        let (kind, byte) = (input.int_in_range(0..=3)?, input.arbitrary::<u8>()?);
        let count = usize::from(byte).min(input.len());
        match kind {
            0 if place < sound.len() => sound[place] = byte,
            0 | 1 => sound.truncate(place),
            2 => drop(sound.splice(place..place, input.bytes(count)?.to_vec())),
            _ => sound = input.bytes(count)?.to_vec(),
        }
    }
    sound.truncate(MAX_REQUEST);
    Ok(sound)
}

pub fn request(input: &mut Unstructured<'_>, wire: Wire) -> Result<Vec<u8>> {
    let count = match input.int_in_range(0..=31)? {
        31 => 0,
        30 => MAX_RANGES,
        other => other % 3 + 1,
    };
    let mut ranges = (0..count.min(wire.ranges_per_request()))
        .map(|_| range(input))
        .collect::<Result<Vec<_>>>()?;
    if wire == Wire::Fast {
        ranges.iter_mut().for_each(|range| range.length %= 1 << 32);
    }
    let mut encoder = Encoder::default();
    let sound = encoder.request(wire, number(input, 8)?, ranges.into_iter());
    damaged(input, sound.to_vec())
}

/// What a server says of its medium: usually something exactly if the connection `is_timed`.
fn medium(input: &mut Unstructured<'_>, is_timed: bool) -> Result<Option<u64>> {
    let says = is_timed != one_in(input, 24)?;
    says.then(|| number(input, 5000)).transpose()
}

/// Usually the answer to request `next`.
pub fn answer(input: &mut Unstructured<'_>, next: u64, is_timed: bool) -> Result<Vec<u8>> {
    let (mut encoder, medium) = (Encoder::default(), medium(input, is_timed)?);
    let sound = match input.int_in_range(0..=15)? {
        15 => encoder.failure(input.arbitrary()?),
        13 | 14 => encoder.answer(number(input, 8)?, None, medium),
        11 | 12 => encoder.answer(next, Some(64 * input.int_in_range(0..=8)?), medium),
        _ => encoder.answer(next, None, medium),
    };
    damaged(input, sound.to_vec())
}

/// A request of the staged path, from a client that has `sent` so many transfers.
pub fn transfers(input: &mut Unstructured<'_>, sent: &mut u16) -> Result<Vec<u8>> {
    let mut list = TransferList::default();
    if (*sent == 0) != one_in(input, 24)? {
        list.add_sinks(Region {
            address: number(input, 0)?,
            length: SLICE.wrapping_sub(number(input, 0)?),
            key: 0,
        });
    }
    for _ in 0..input.int_in_range(1..=2)? {
        let mut transfer = Transfer {
            tag: (*sent % 4).wrapping_add(number(input, 0)? as u16),
            direction: match input.int_in_range(0..=15)? {
                0..=9 => Direction::Write {
                    is_durable: !one_in(input, 6)?,
                    is_last: !one_in(input, 3)?,
                },
                10..=14 => Direction::Read {
                    sink: number(input, SLICE - 256)?,
                },
                _ => Direction::Sync,
            },
            range: range(input)?,
            room: input.int_in_range(0..=STAGING as u32 / UNIT - 2)? * UNIT,
        };
        transfer.room = transfer.room.wrapping_add(number(input, 0)? as u32);
        if transfer.direction == Direction::Sync && !one_in(input, 8)? {
            (transfer.range, transfer.room) = Default::default();
        }
        list.add(transfer);
        *sent += 1;
    }
    damaged(input, list.bytes().to_vec())
}

/// Usually an answer to some of the tags that are `out`, in any order.
pub fn tags(input: &mut Unstructured<'_>, mut out: Vec<u16>, is_timed: bool) -> Result<Vec<u8>> {
    let mut tags = Vec::new();
    for _ in 0..input.int_in_range(1..=out.len())? {
        tags.push(out.swap_remove(input.choose_index(out.len())?));
    }
    let is_hostile = one_in(input, 8)?;
    if is_hostile && input.arbitrary()? {
        tags.push(number(input, 4)? as u16);
    }
    let medium = medium(input, is_timed)?;
    let tags = tags.into_iter().map(|tag| (tag, medium));
    let sound = Encoder::default().tags(tags).to_vec();
    if is_hostile {
        damaged(input, sound)
    } else {
        Ok(sound)
    }
}

/// Checked without the engine's own arithmetic.
pub fn lies_in(range: Range, size: u64) -> bool {
    u128::from(range.offset) + u128::from(range.length) <= size.into()
}

/// A peer's bytes must not reach the user's terminal as anything but one line of text.
pub fn assert_printable(error: &Error) {
    let is_plain = !error.message.contains(char::is_control);
    assert!(error.errno != 0 && is_plain, "{error:?}");
}
