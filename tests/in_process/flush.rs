//! `method=flush`: which servers a client takes, what it posts, and what that is called.

use fiorpma::{
    client::{Action, Method, Persist, Settings},
    protocol::{Backing, BackingKind, Features, Greeting},
};
use record::{Caveat, Medium};

use crate::hostile::{
    mock::{Act, Mock},
    settings::{self, range},
    turn,
};

const AGREED: Option<Features> = Some(Features::from_bits_retain(7));

fn client() -> Settings {
    Settings {
        method: Method::Flush,
        ..settings::client(Persist::Write)
    }
}

#[test]
fn a_server_that_has_not_agreed_is_named_and_refused() {
    use BackingKind::*;
    for (agreed, kind, words) in [
        (
            None,
            Dram,
            "the server is a classic engine or has wire=classic",
        ),
        (
            Some(Features::from_bits_retain(0)),
            DeviceDax,
            "the server is a classic engine",
        ),
        (
            Some(Features::from_bits_retain(3)),
            Dram,
            "the server does not offer FLUSH",
        ),
        (
            Some(Features::from_bits_retain(3)),
            Tmpfs,
            "the server's workspace is a disk",
        ),
        (AGREED, File, "the server's workspace is a disk"),
    ] {
        let server = Greeting {
            backing: Backing::new(kind, None, false),
            ..settings::greeting(agreed)
        };
        let refusal = client().check_server(&server, false).unwrap_err();
        assert!(refusal.message.contains(words), "{refusal}");
    }
}

#[test]
fn the_type_of_a_flush_and_its_verdict_follow_the_memory() {
    use {BackingKind::*, Caveat::VisibilityOnly};
    for (kind, medium, skipped, persistent, caveat) in [
        (Dram, None, false, false, Some(VisibilityOnly)),
        (Forced, None, false, false, Some(VisibilityOnly)),
        (
            DeviceDax,
            Some(Medium::E820),
            false,
            false,
            Some(VisibilityOnly),
        ),
        (
            DeviceDax,
            Some(Medium::Adr),
            true,
            false,
            Some(VisibilityOnly),
        ),
        (DeviceDax, Some(Medium::Adr), false, true, None),
        (Fsdax, Some(Medium::Eadr), true, true, None),
        (
            Fsdax,
            Some(Medium::UnnamedDomain),
            false,
            true,
            Some(Caveat::Medium("the firmware names no persistence domain")),
        ),
    ] {
        // APM is not persistent behind a software device, which must not rub off on FLUSH.
        let sent = Greeting {
            backing: Backing::new(kind, medium, skipped).or_behind(true),
            direct_write_to_pmem: true,
            ..settings::greeting(AGREED)
        };
        let server = Greeting::decode(&sent.encode()).unwrap();
        let verdict = server.backing.verdict(Method::Flush, false);
        assert_eq!((verdict.persistent, verdict.caveat), (persistent, caveat));

        client().check_server(&server, false).unwrap();
        let mock = Mock::default();
        let mut client = fiorpma::client::client(mock.clone(), client(), server);
        let writes = [range(0, 64), range(64, 64), range(512, 8)];
        for (io, range) in (0..).zip(writes) {
            client
                .queue(io, Action::Write { buffer: 0, range })
                .unwrap();
        }
        turn::commit(&mut client, &mock).unwrap();
        let expected = [
            Act::Wrote(writes[0], None),
            Act::Wrote(writes[1], None),
            Act::PostedFlush(range(0, 128), persistent),
            Act::Wrote(writes[2], None),
            Act::PostedFlush(writes[2], persistent),
        ];
        assert_eq!(mock.acts(), expected, "{sent:?}");
        assert_eq!(client.done(), 0);
    }
}

#[test]
fn a_flush_on_a_card_needs_direct_writes_and_one_in_software_does_not() {
    for (medium, is_software, direct_write_to_pmem, persistent) in [
        (Medium::Adr, false, false, false),
        (Medium::Eadr, false, false, false),
        (Medium::Adr, false, true, true),
        (Medium::Adr, true, false, true),
    ] {
        let sent = Greeting {
            backing: Backing::new(BackingKind::DeviceDax, Some(medium), false)
                .or_behind(is_software),
            direct_write_to_pmem,
            ..settings::greeting(AGREED)
        };
        let server = Greeting::decode(&sent.encode()).unwrap();
        let verdict = server.backing.verdict(Method::Flush, direct_write_to_pmem);
        let caveat = (!persistent).then_some(Caveat::FlushWithoutDirectWrites);
        assert_eq!((verdict.persistent, verdict.caveat), (persistent, caveat));

        let refusal = client().check_server(&server, true).err();
        assert_eq!(refusal.is_none(), persistent, "{sent:?}");
        for words in ["method=flush", "set direct_write_to_pmem=1"] {
            assert!(refusal.iter().all(|it| it.message.contains(words)));
        }
        let unflushed = Settings {
            persist: Persist::Never,
            ..client()
        };
        unflushed.check_server(&server, true).unwrap();
    }
}
