//! A script that reads the last release's figures and exit codes reads the same from this one.

use harness::Lab;

use super::sweeps::old_fiorpma;
use crate::{
    common::*,
    figures::{assert_holds, json_by},
};

#[test]
#[ignore = "make compat, with git's history for the last release"]
fn every_stored_results_folder_gives_the_same_figures() {
    let lab = Lab::new();
    for name in ["results-v1", "results-v1-rdma", "results-v2"] {
        copy_stored(&lab, name, name);
        let [new, old] = [fiorpma(&lab), old_fiorpma(&lab)].map(|it| json_by(it, &[name], &[]));
        assert!(old["sweeps"][0]["points"][0]["ios"].as_u64().unwrap() > 0);
        assert_holds(&new, &old, name);
    }
}

#[test]
#[ignore = "make compat, with git's history for the last release"]
fn exit_codes() {
    let lab = Lab::new();
    for name in ["whole", "same", "partial"] {
        copy_stored(&lab, "results-v1-rdma", name);
    }
    lab.shell("rm -r partial/runs/apm-*");
    lab.file("bad.toml", "repeats = 0");
    for (line, code) in [
        ("plan --quick", 0),
        ("report ../whole", 0),
        ("report --json --fail-if-worse 20 ../whole ../same", 0),
        ("report ../absent", 1),
        ("sweep --local --dry-run --plan ../bad.toml", 1),
        ("report", 2),
        ("sweep --no-such-flag", 2),
        ("report --json --fail-if-worse 20 ../whole ../partial", 3),
    ] {
        for command in [old_fiorpma(&lab), fiorpma(&lab)] {
            let run = command.args(line.split(' ')).run();
            assert_eq!(run.code(), Some(code), "{line}: {run}");
        }
    }
}
