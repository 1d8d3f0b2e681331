//! The report's JSON may only grow. `figures-v1.json` is a stored sample: never regenerate it.

use harness::{Fio, Lab};
use serde_json::Value;

use crate::common::*;

/// Lists of sentences, whose number and wording may change.
const PROSE: [&str; 3] = ["answers", "caveats", "remarks"];

/// `new` has every field of `old`, with its value. Only the types of prose are compared.
#[track_caller]
pub fn assert_holds(new: &Value, old: &Value, path: &str) {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            for (key, old) in old {
                let path = format!("{path}.{key}");
                let Some(new) = new.get(key) else {
                    panic!("{path} is gone")
                };
                if old.is_array() && PROSE.contains(&key.as_str()) {
                    assert!(new.is_array(), "{path}");
                } else if path == ".gate.compared" {
                    // The gate may judge more figures.
                    assert!(new.as_u64() >= old.as_u64(), "{path}");
                } else {
                    assert_holds(new, old, &path);
                }
            }
        }
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
            for (index, (new, old)) in new.iter().zip(old).enumerate() {
                assert_holds(new, old, &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(new, old, "{path}"),
    }
}

/// What `command`, a `fiorpma`, prints for these folders of the scratch folder.
pub fn json_by(command: Fio, folders: &[&str], flags: &[&str]) -> Value {
    // It runs one level down, and a label may hold the path.
    let folders = folders.iter().map(|name| format!("../{name}"));
    let report = command.args(["report", "--json"]).args(folders).args(flags);
    serde_json::from_str(&report.run().succeeded().stdout).unwrap()
}

#[test]
fn the_sample_of_version_1_of_the_json_is_still_part_of_what_is_printed() {
    let lab = Lab::new();
    let folders = ["old", "new"];
    for name in folders {
        copy_stored(&lab, "results-v1-rdma", name);
    }
    let now = json_by(fiorpma(&lab), &folders, &["--fail-if-worse", "20"]);
    let stored = serde_json::from_str(include_str!("../figures-v1.json")).unwrap();
    assert_holds(&now, &stored, "");
}
