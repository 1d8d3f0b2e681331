//! Stored records, which every later release must open.

use std::{fs, path::Path};

use record::{BackingKind, ParseError, Record};

const NEW_KEYS: &str =
    r#","medium":null,"flushes_skipped":null,"caveat":null,"apm_persistent":null"#;

fn stored(end: &str) -> String {
    let runs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../cli/tests/results-v1-rdma/runs");
    let run = runs.join("apm-blocking-bs4096-t1-d4-b1-r30-random-rate0-load0-auto/1");
    fs::read_to_string(run.join(format!("{end}.report.0.json"))).unwrap()
}

#[test]
fn a_stored_record_is_written_again_with_its_keys_order_and_types() {
    for text in ["client-1", "target"].map(stored) {
        let again = Record::parse(&text).unwrap().to_string();
        assert_eq!(again.replace(NEW_KEYS, ""), text.trim());
    }
}

#[test]
fn a_record_with_the_keys_for_medium_and_flushes_is_written_again_as_it_is() {
    let text =
        include_str!("../../cli/tests/results-v2/runs/blocking-bs512/1/target.report.0.json");
    let record = Record::parse(text).unwrap();
    assert_eq!(record.to_string(), text.trim());
    assert_eq!(record.backing.unwrap().flushes_skipped, Some(false));
}

#[test]
fn later_words_and_fields_are_let_through_but_no_later_version() {
    let text = stored("target");
    let later = text.replace(r#""devdax""#, r#""new","medium":"new","new":1"#);
    let backing = Record::parse(&later).unwrap().backing.unwrap();
    assert_eq!((backing.kind, backing.medium), (BackingKind::Other, None));
    let newer = Record::parse(r#"{"version":2}"#);
    assert!(matches!(newer, Err(ParseError::Newer { version: 2 })));
    let damaged = Record::parse(r#"{"version":1}"#);
    assert!(matches!(damaged, Err(ParseError::Damaged(_))));
}

#[test]
fn a_link_kind_keeps_its_stored_name() {
    use record::LinkKind::{self, *};
    for (name, kind) in [
        ("InfiniBand", InfiniBand),
        ("RoCE", Roce),
        ("iWARP", Iwarp),
        ("shm", Shm),
        ("Later", Other("Later".into())),
    ] {
        assert_eq!(
            serde_json::from_value::<LinkKind>(name.into()).unwrap(),
            kind
        );
        assert_eq!(serde_json::to_value(&kind).unwrap(), name);
        assert_eq!(kind.to_string(), name);
    }
}
