//! The exact bytes on the wire. The classic ones are other programs'; the rest are promised to
//! every later release. A change to any expected value here breaks a peer.

use fiorpma::{
    protocol::{
        Answer, Backing, BackingKind, Direction, Encoder, Features, Greeting, Hello, MAX_ANSWER,
        MAX_RANGES, MAX_REQUEST, Range, Region, Request, Staging, Strand, Tags, Transfer,
        TransferList, Wire, Wish, decode_transfers, immediate_for, range_of_immediate,
    },
    transport::shm::handshake::{ConnectRequest, Offer},
};

use crate::hostile::settings::range;

const CLASSIC_REQUEST: &str = "09 0020000000000000 11 0010000000000000 19 0300000000000000";
const LIST: &str = "fe00 0200 0020000000000000 00100000 0807060504030201 ffffffff";
const CLASSIC_GREETING: &str = "8000 00 15 0807060504030201 0000000400000000 0d0c0b0a 1f 000000";

fn hex(text: &str) -> Vec<u8> {
    let digits = text.replace(' ', "");
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}

fn decode(wire: Wire, bytes: &[u8]) -> Option<(Request, Vec<Range>)> {
    let mut ranges = vec![range(1, 1)];
    let request = Request::decode(wire, bytes, &mut ranges).ok()?;
    Some((request, ranges))
}

fn flush(context: Option<u64>, ranges: &[Range]) -> Option<(Request, Vec<Range>)> {
    Some((Request::Flush { context }, ranges.to_vec()))
}

fn greeting(kind: BackingKind, persistent: bool, agreed: Option<Features>) -> Greeting {
    Greeting {
        slots: 128,
        direct_write_to_pmem: false,
        region: Region {
            address: 0x0102_0304_0506_0708,
            length: 64 << 20,
            key: 0x0a0b_0c0d,
        },
        backing: Backing {
            kind,
            persistent,
            ..Backing::default()
        },
        agreed,
        mtu: None,
        proof: None,
        staging: None,
    }
}

#[test]
fn classic_request() {
    let (bytes, ranges) = (hex(CLASSIC_REQUEST), [range(8192, 4096)]);
    let mut encoder = Encoder::default();
    assert_eq!(encoder.request(Wire::Classic, 3, ranges.into_iter()), bytes);
    assert_eq!(decode(Wire::Classic, &bytes), flush(Some(3), &ranges));
}

#[test]
fn classic_fields_may_be_unknown_or_reordered_but_not_missing() {
    let shuffled = hex("19 0300000000000000 2005 11 0010000000000000 09 0020000000000000");
    let expected = flush(Some(3), &[range(8192, 4096)]);
    assert_eq!(decode(Wire::Classic, &shuffled), expected);
    for field in 0..3 {
        let mut bytes = hex(CLASSIC_REQUEST);
        bytes.drain(9 * field..9 * (field + 1));
        assert_eq!(decode(Wire::Classic, &bytes), None);
    }
}

#[test]
fn fast_request() {
    let ranges = [
        range(8192, 4096),
        range(0x0102_0304_0506_0708, u32::MAX.into()),
    ];
    let mut encoder = Encoder::default();
    assert_eq!(
        encoder.request(Wire::Fast, 3, ranges.into_iter()),
        hex(LIST)
    );
    assert_eq!(decode(Wire::Fast, &hex(LIST)), flush(None, &ranges));
}

#[test]
fn a_list_holds_85_ranges_in_1024_bytes() {
    assert_eq!((MAX_RANGES, MAX_REQUEST, MAX_ANSWER), (85, 1024, 512));
    let list = |count: u8| [vec![0xfe, 0, count, 0], vec![1; 12 * usize::from(count)]].concat();
    assert_eq!(decode(Wire::Fast, &list(85)).unwrap().1.len(), 85);
    assert_eq!(decode(Wire::Fast, &list(86)), None);
}

#[test]
fn a_request_that_is_cut_short_too_long_or_of_the_other_wire_is_malformed() {
    for (wire, own, other) in [
        (Wire::Classic, CLASSIC_REQUEST, LIST),
        (Wire::Fast, LIST, CLASSIC_REQUEST),
    ] {
        let own = hex(own);
        for length in 0..own.len() {
            assert_eq!(decode(wire, &own[..length]), None, "{wire:?}, {length}");
        }
        assert_eq!(decode(wire, &[&own[..], &[0]].concat()), None);
        assert_eq!(decode(wire, &hex(other)), None);
    }
}

#[test]
fn goodbyes() {
    let classic = "09 0000000000000000 11 0000000000000000 19 0000000000000000";
    for (wire, bytes) in [(Wire::Classic, classic), (Wire::Fast, "fe00 0000")] {
        assert_eq!(Encoder::goodbye(wire), hex(bytes));
        assert_eq!(decode(wire, &hex(bytes)), Some((Request::Goodbye, vec![])));
    }
}

#[test]
fn answer() {
    let classic = hex("09 0300000000000000");
    let fast = hex("09 0300000000000000 11 0030000000000000");
    let timed = hex("09 0300000000000000 11 0030000000000000 19 0201000000000000");
    for (message, bytes, medium) in [
        (&classic, None, None),
        (&fast, Some(3 * 4096), None),
        (&timed, Some(3 * 4096), Some(258)),
    ] {
        assert_eq!(Encoder::default().answer(3, bytes, medium), message);
        assert_eq!(
            Answer::decode(message),
            Ok(Answer::Persisted {
                context: 3,
                bytes,
                medium
            })
        );
    }
    assert!((0..9).all(|length| Answer::decode(&classic[..length]).is_err()));
}

#[test]
fn a_failure_fits_a_receive_and_is_one_plain_line() {
    let mut encoder = Encoder::default();
    assert_eq!(encoder.failure("no"), hex("ff 6e6f"));
    assert_eq!(encoder.failure(&"x".repeat(600)).len(), 512);
    let expected = Answer::Failure("a b [2J\u{fffd}".to_owned());
    assert_eq!(Answer::decode(b"\xffa\nb\x1b[2J\xc3"), Ok(expected));
}

#[test]
fn immediates() {
    for (offset, value) in [
        (0, 0b11),
        (1, 1 << 2),
        (256, 1 << 2 | 1),
        (3 * 4096, 3 << 2 | 2),
        (6 << 30, 6 << 16 | 3),
        ((1 << 30) - 1, 0xffff_fffc),
        ((1 << 38) - 256, 0xffff_fffd),
        ((1 << 42) - 4096, 0xffff_fffe),
        ((1 << 46) - 65536, 0xffff_ffff),
    ] {
        assert_eq!(immediate_for(offset), Some(value), "{offset}");
        assert_eq!(range_of_immediate(value, 9), Ok(range(offset, 9)));
    }
    for offset in [(1 << 30) + 1, (1 << 38) + 256, (1 << 42) + 4096, 1 << 46] {
        assert_eq!(immediate_for(offset), None, "{offset}");
    }
    assert!(range_of_immediate(0, 0).is_err());
}

#[test]
fn hello() {
    let hello = Hello::offering(Features::offered(true));
    assert_eq!(hello.encode(), hex("4652504d 01 03000000"));
    assert_eq!(Features::offered(false), Features::from_bits_retain(1));
    // A later version, with more fields; and the padding that RoCE makes of no private data.
    assert_eq!(Hello::decode(&hex("4652504d 02 03000000 ff")), Some(hello));
    assert_eq!(Hello::decode(&[0; 56]), None);
}

#[test]
fn flush_is_agreed_by_a_bit_of_the_hello_and_of_the_greeting() {
    let features = Features::offered(true).with(Features::FLUSH, true);
    assert_eq!(
        Hello::offering(features).encode(),
        hex("4652504d 01 07000000")
    );
    assert_eq!(
        Features::offered(false).with(Features::FLUSH, true),
        Features::from_bits_retain(5)
    );
    assert_eq!(
        Features::offered(true).with(Features::FLUSH, false),
        Features::from_bits_retain(3)
    );
    let with_flush = (0..8).filter(|&bits| Features::from_bits_retain(bits).has_flush());
    assert_eq!(Vec::from_iter(with_flush), [5, 7]);

    // The byte at 40 says whether the memory is persistent, and so which type of FLUSH to post.
    for (kind, persistent, usage, tail) in [
        (BackingKind::Dram, false, "1f", "00 00 01"),
        (BackingKind::DeviceDax, true, "2f", "02 01 02"),
    ] {
        let bytes = hex(&format!(
            "8000 00 15 0807060504030201 0000000400000000 0d0c0b0a {usage} 000000 \
             4652504d 01 07000000 00 {tail} 00 00 00"
        ));
        let greeting = greeting(kind, persistent, Some(features));
        assert_eq!(greeting.encode(), bytes);
        assert_eq!(Greeting::decode(&bytes), Ok(greeting));
        assert!(
            !greeting
                .within(Some(Features::from_bits_retain(3)))
                .features()
                .has_flush()
        );
    }
    let (kind, medium) = (BackingKind::DeviceDax, Some(record::Medium::Adr));
    let with_every_fact = Greeting {
        backing: Backing::new(kind, medium, false).or_behind(false),
        ..greeting(kind, true, Some(features))
    };
    let tail = hex("4652504d 01 07000000 00 02 01 02 01 01 01");
    assert_eq!(with_every_fact.encode()[28..], tail);
}

#[test]
fn a_log_is_agreed_by_a_bit_and_keeps_its_tail_in_the_last_whole_page() {
    let offer = |feature| Hello::offering(Features::offered(true).with(feature, true));
    assert_eq!(offer(Features::LOG).encode(), hex("4652504d 01 0b000000"));
    assert_eq!(
        offer(Features::ATOMIC_WRITE).encode(),
        hex("4652504d 01 13000000")
    );
    let least =
        |has: fn(Features) -> bool| (0..32).find(|&bits| has(Features::from_bits_retain(bits)));
    assert_eq!(least(Features::has_log), Some(9));
    assert_eq!(least(Features::has_atomic_write), Some(21));
    let tails = [8191, 8192, 12287, 12288].map(fiorpma::protocol::tail_of);
    let places = [None, Some(4096), Some(4096), Some(8192)];
    assert_eq!(tails, places.map(|place| Some(range(place?, 8))));
}

#[test]
fn features_are_read_bit_by_bit_whatever_else_a_later_release_offers() {
    for unknown in [0, 8, 1 << 31, !(7 | Features::STAGED.bits())] {
        for (known, wire, has_immediates) in [
            (0, Wire::Classic, false),
            (1, Wire::Fast, false),
            (2, Wire::Classic, false),
            (3, Wire::Fast, true),
        ] {
            let features = Features::from_bits_retain(known | unknown);
            assert_eq!(
                (features.wire(), features.has_immediates()),
                (wire, has_immediates)
            );
            let greeting = greeting(BackingKind::Dram, false, Some(features));
            let taken = Greeting::decode(&greeting.encode()).unwrap();
            assert_eq!(
                taken.within(Some(Features::from_bits_retain(3))).features(),
                Features::from_bits_retain(known)
            );
        }
    }
}

#[test]
fn classic_greeting() {
    let dram = greeting(BackingKind::Dram, false, None);
    let pmem = Greeting {
        direct_write_to_pmem: true,
        ..greeting(BackingKind::Pmem, true, None)
    };
    let of_pmem = "8000 01 15 0807060504030201 0000000400000000 0d0c0b0a 2f 000000";
    for (greeting, bytes) in [(dram, CLASSIC_GREETING), (pmem, of_pmem)] {
        let mut bytes = hex(bytes);
        assert_eq!(greeting.encode(), bytes);
        assert_eq!(Greeting::decode(&bytes), Ok(greeting));
        bytes.resize(196, 0);
        assert_eq!(Greeting::decode(&bytes), Ok(greeting), "padded by RoCE");
    }
}

#[test]
fn extended_greeting() {
    use BackingKind::*;

    for (kind, persistent, usage, tail) in [
        (Dram, false, 0x1f, "00 00"),
        (DeviceDax, true, 0x2f, "02 01"),
        (Fsdax, true, 0x2f, "03 01"),
        (File, true, 0x2f, "04 01"),
        (Tmpfs, false, 0x1f, "05 00"),
        (Forced, false, 0x1f, "06 00"),
    ] {
        let greeting = greeting(kind, persistent, Some(Features::from_bits_retain(3)));
        let mut bytes = hex(&format!(
            "{CLASSIC_GREETING} 4652504d 01 03000000 00 {tail}"
        ));
        bytes[24] = usage;
        bytes.extend([1 + u8::from(persistent), 0, 0, 0]);
        assert_eq!(greeting.encode(), bytes);
        assert_eq!(Greeting::decode(&bytes), Ok(greeting));
    }
}

#[test]
fn a_greeting_tells_the_facts_and_promises_only_what_every_method_keeps() {
    use record::Medium::*;
    // Where the classic bytes are true there are no others, unless the client asks.
    for (medium, skipped, software, direct_write_to_pmem, tail) in [
        (Adr, false, false, true, None),
        (Adr, false, true, false, None),
        (Adr, false, true, true, Some("00 02 01 01 02")),
        (Adr, true, false, false, Some("00 01 01 02 01")),
        (Eadr, true, true, true, Some("01 02 02 02 02")),
        (UnnamedDomain, false, false, false, Some("01 02 03 01 01")),
        (VolatileRegion, false, false, false, Some("00 01 04 01 01")),
        (E820, false, false, false, Some("00 01 05 01 01")),
        (Virtio, false, false, false, Some("00 01 06 01 01")),
        (CxlRam, false, false, false, Some("00 01 07 01 01")),
        (SoftReserved, false, false, false, Some("00 01 08 01 01")),
        (RamDisk, false, false, false, Some("00 01 09 01 01")),
        (Unknown, false, false, false, Some("00 01 0a 01 01")),
        (AssumedAdr, false, false, false, Some("01 02 0c 01 01")),
    ] {
        let kind = BackingKind::DeviceDax;
        let greeting = Greeting {
            backing: Backing::new(kind, Some(medium), skipped).or_behind(software),
            direct_write_to_pmem,
            ..greeting(kind, false, None)
        }
        .long_if_needed();
        let bytes = greeting.encode();
        assert_eq!(bytes.get(39..), tail.map(hex).as_deref(), "{greeting:?}");
        assert!(tail.is_none() || Greeting::decode(&bytes) == Ok(greeting));
    }
}

/// A client that does not know the medium's code still reads the verdict, from the bytes before it.
#[test]
fn a_greeting_tells_what_lies_under_an_ordinary_file() {
    use record::Medium::*;
    for (medium, tail) in [
        (Unknown, "01 02 00 01 01"),
        (RamDisk, "00 01 09 01 01"),
        (Hidden, "01 02 0d 01 01"),
        (DeletedFile, "00 01 0e 01 01"),
        (Unsynced, "00 01 0f 01 01"),
    ] {
        let kind = BackingKind::File;
        let greeting = Greeting {
            backing: Backing::new(kind, Some(medium), false).or_behind(false),
            direct_write_to_pmem: false,
            ..greeting(kind, false, Some(Features::FAST))
        };
        let bytes = greeting.encode();
        assert_eq!(bytes[39..], hex(tail), "{medium:?}");
        assert_eq!(Greeting::decode(&bytes), Ok(greeting));
    }
}

#[test]
fn greeting_of_a_full_server() {
    let bytes = [vec![0; 28], hex("4652504d 01 00000000 01 0500")].concat();
    assert_eq!(Greeting::encode_full(5), bytes);
    let refusal = Greeting::decode(&bytes).unwrap_err();
    assert!(refusal.message.contains("connections=5"), "{refusal}");
}

#[test]
fn a_greeting_that_is_short_or_names_no_workspace_is_refused() {
    let sound = greeting(
        BackingKind::Dram,
        false,
        Some(Features::from_bits_retain(3)),
    )
    .encode();
    let changed = |at: usize, bytes: &[u8]| {
        let mut changed = sound.clone();
        changed[at..][..bytes.len()].copy_from_slice(bytes);
        changed
    };
    // Between these lengths it reads as a classic greeting with some padding.
    let cut = (0..28).chain(37..40).map(|length| sound[..length].to_vec());
    let wrong = [
        changed(3, &[20]),
        changed(12, &[0; 8]),
        changed(4, &[0xff; 8]),
    ];
    for bytes in cut.chain(wrong) {
        let refusal = Greeting::decode(&bytes).unwrap_err().to_string();
        let expected = format!("greeting ({} bytes) is cut short or names no", bytes.len());
        assert!(refusal.contains(&expected), "{refusal}");
    }
}

#[test]
fn shm_handshake() {
    let request = ConnectRequest {
        sleeps: true,
        hello: &[0xaa],
    };
    assert_eq!(request.encode(), hex("4653484d 01 01 aa"));
    assert_eq!(ConnectRequest::decode(&request.encode()), Some(request));

    let offer = Offer {
        sleeps: false,
        ring_slots: 256,
        slice: range(0x1800, 0x1000),
        alignment: 4096,
        greeting: &[0xbb],
    };
    let bytes = hex("4653484d 01 00 00010000 0018000000000000 0010000000000000 00100000 bb");
    assert_eq!(offer.encode(), bytes);
    assert_eq!(Offer::decode(&bytes), Ok(offer));
    assert_eq!(offer.slice.aligned(4096), range(0x1000, 0x2000));
}

#[test]
fn a_classic_server_takes_a_withdrawal_for_a_goodbye() {
    let decoded = decode(Wire::Classic, fiorpma::protocol::WITHDRAWAL);
    assert_eq!(decoded, Some((Request::Goodbye, vec![])));
}

#[test]
fn a_hello_has_its_wish_behind_the_place_of_its_proof() {
    let hello = Hello {
        wish: Some(Wish {
            depth: 32,
            largest_block: 4096,
        }),
        ..Hello::offering(Features::offered(true) | Features::STAGED | Features::COPY)
    };
    let bytes = |proof: &str| {
        hex(&format!(
            "4652504d 01 63000000 {} 20000000 00100000",
            proof.repeat(16)
        ))
    };
    let with_proof = Hello {
        proof: Some([0xaa; 16]),
        ..hello
    };
    for (hello, bytes) in [(hello, bytes("00")), (with_proof, bytes("aa"))] {
        assert_eq!(hello.encode(), bytes);
        assert_eq!(Hello::decode(&bytes), Some(hello));
    }
}

#[test]
fn a_hello_has_its_strand_behind_the_place_of_its_wish() {
    let strand = Strand {
        client: 0x0102_0304_0506_0708,
        index: 2,
        count: 1024,
    };
    let in_place = Hello {
        strand: Some(strand),
        ..Hello::offering(Features::FAST | Features::STRIPED)
    };
    let staged = Hello {
        features: in_place.features | Features::STAGED,
        proof: Some([0xaa; 16]),
        wish: Some(Wish {
            depth: 32,
            largest_block: 4096,
        }),
        ..in_place
    };
    for (hello, bits, proof, wish) in [
        (in_place, "81", "00", "00000000 00000000"),
        (staged, "a1", "aa", "20000000 00100000"),
    ] {
        let proof = proof.repeat(16);
        let bytes = hex(&format!(
            "4652504d 01 {bits}000000 {proof} {wish} 0807060504030201 0200 0004"
        ));
        assert_eq!(hello.encode(), bytes);
        assert_eq!(Hello::decode(&bytes), Some(hello));
        assert_eq!(Hello::decode(&bytes[..44]).unwrap().strand, None);
    }
    for hello in [
        Hello {
            features: Features::FAST,
            ..in_place
        },
        Hello {
            features: Features::STRIPED,
            ..in_place
        },
        Hello {
            strand: Some(Strand { count: 2, ..strand }),
            ..in_place
        },
    ] {
        assert_eq!(Hello::decode(&hello.encode()).unwrap().strand, None);
    }
}

#[test]
fn a_client_with_too_many_queue_pairs_is_told_how_many_it_may_have() {
    let (bytes, full) = (
        Greeting::encode_too_many_queue_pairs(258),
        Greeting::encode_full(258),
    );
    assert_eq!(
        (&bytes[..37], &bytes[37..]),
        (&full[..37], &hex("08 0201")[..])
    );
    let refusal = Greeting::decode(&bytes).unwrap_err();
    assert!(
        refusal.message.contains("room for 258 queue pairs"),
        "{refusal}"
    );
    assert!(Greeting::decode(&bytes[..39]).is_err());
}

#[test]
fn a_greeting_ends_with_the_staging() {
    let access = |direct, io_uring, holes| {
        Some(record::DiskAccess {
            direct,
            io_uring,
            holes,
        })
    };
    for (disk, flags) in [
        (None, "00"),
        (access(false, false, false), "01"),
        (access(true, false, false), "03"),
        (access(false, true, false), "05"),
        (access(false, false, true), "09"),
    ] {
        let (slice_size, unit, skew) = (1 << 40, 4096, 512);
        let greeting = Greeting {
            staging: Some(Staging {
                slice_size,
                unit,
                skew,
                disk,
            }),
            ..greeting(
                BackingKind::Block,
                true,
                Some(Features::FAST | Features::STAGED),
            )
        };
        let bytes = hex(&format!(
            "8000 00 15 0807060504030201 0000000400000000 0d0c0b0a 2f 000000 \
             4652504d 01 21000000 00 07 01 02 00 00 00 00 {} \
             0000000000010000 00100000 00020000 {flags}",
            "00".repeat(16)
        ));
        assert_eq!(greeting.encode(), bytes);
        assert_eq!(Greeting::decode(&bytes), Ok(greeting));
        assert!((37..bytes.len()).all(|length| Greeting::decode(&bytes[..length]).is_err()));
    }
}

#[test]
fn a_client_that_cannot_use_the_workspace_is_told_why() {
    use record::rules::Conflict::*;
    for (conflict, code) in [
        (ClassicOnFaultyPaging, "05"),
        (DiskUnstaged, "06"),
        (CopyOnly, "07"),
    ] {
        let bytes = [vec![0; 28], hex("4652504d 01 00000000"), hex(code)].concat();
        assert_eq!(Greeting::encode_conflict(conflict), bytes);
        assert_eq!(Greeting::decode(&bytes), Err(conflict.into()));
    }
}

#[test]
fn staged_request() {
    let write = |is_durable, is_last| Direction::Write {
        is_durable,
        is_last,
    };
    let fields = "0201 00100000 00020000 0807060504030201";
    let mut decoded = Vec::new();
    for (direction, entry) in [
        (write(false, false), format!("04 {fields}")),
        (write(true, false), format!("05 {fields}")),
        (write(false, true), format!("06 {fields}")),
        (write(true, true), format!("07 {fields}")),
        (
            Direction::Read { sink: 0x3000 },
            format!("02 {fields} 0030000000000000"),
        ),
        (Direction::Sync, format!("01 0201 {}", "00".repeat(16))),
    ] {
        let (range, room) = match direction {
            Direction::Sync => Default::default(),
            _ => (range(0x0102_0304_0506_0708, 512), 4096),
        };
        let transfer = Transfer {
            tag: 0x0102,
            direction,
            range,
            room,
        };
        let (mut list, bytes) = (TransferList::default(), hex(&format!("f6 {entry}")));
        list.add(transfer);
        assert_eq!(list.bytes(), bytes);
        assert_eq!(decode_transfers(&bytes, &mut decoded), Ok(None));
        assert_eq!(decoded, [transfer]);
        assert!((0..bytes.len()).all(|it| decode_transfers(&bytes[..it], &mut decoded).is_err()));
    }

    let sinks = greeting(BackingKind::Dram, false, None).region;
    let entry = "00 0807060504030201 0000000400000000 0d0c0b0a";
    let mut list = TransferList::default();
    list.add_sinks(sinks);
    assert_eq!(list.bytes(), hex(&format!("f6 {entry}")));
    let mut decode = |text: &str| decode_transfers(&hex(text), &mut decoded).ok();
    assert_eq!(
        decode(&format!("f6 {entry} 04 {fields}")),
        Some(Some(sinks))
    );
    for malformed in [
        format!("f6 {entry}"),
        format!("f6 {entry} {entry} 04 {fields}"),
        format!("f6 00 ffffffffffffffff 0100000000000000 00000000 04 {fields}"),
        format!("f6 01 {fields}"),
        format!("f6 03 {fields}"),
        format!("f6 08 {fields}"),
        format!("f6 {}", format!("04 {fields}").repeat(54)),
    ] {
        assert_eq!(decode(&malformed), None, "{malformed}");
    }
}

#[test]
fn staged_answer() {
    let (tags, bytes) = (
        [0x0102, 0, 7].map(|tag| (tag, None)),
        hex("f7 0201 0000 0700"),
    );
    assert_eq!(Encoder::default().tags(tags.into_iter()), bytes);
    assert_eq!(Vec::from_iter(Tags::decode(&bytes).unwrap().iter()), tags);
    assert!(
        [0, 1, 2, 4]
            .iter()
            .all(|&length| Tags::decode(&bytes[..length]).is_none())
    );
    assert_eq!(Tags::most(false), 255);
}

#[test]
fn timed_staged_answer() {
    let tags = [(0x0102, Some(3)), (7, Some(1 << 32))];
    let bytes = hex("ef 0201 0300000000000000 0700 0000000001000000");
    assert_eq!(Encoder::default().tags(tags.into_iter()), bytes);
    assert_eq!(Vec::from_iter(Tags::decode(&bytes).unwrap().iter()), tags);
    let whole = (0..bytes.len()).filter(|&length| Tags::decode(&bytes[..length]).is_some());
    assert_eq!(Vec::from_iter(whole), [11]);
    assert_eq!((Tags::most(true), Features::TIMED.bits()), (51, 256));
}
