//! `fiorpma layout`, and what the plugin makes of its files.

use std::{convert::identity, fs, path::Path};

use harness::{Fio, Lab, changed_fio, library};

use crate::{
    common::fiorpma,
    trial::{assert_refused, assert_works, fio_at, isolated, stripped},
};

fn command(lab: &Lab, name: &str, fio: &Path) -> Fio {
    let command = isolated(lab, fiorpma(lab)).args([name, "--fio"]).arg(fio);
    command.arg("--plugin").arg(library())
}

#[test]
#[ignore = "make test-changed-fios"]
fn a_file_from_the_source_or_the_debug_file_is_found_and_named() {
    let lab = Lab::new();
    for (tree, from) in [("renamed", ""), ("grown", "fio"), ("late", "")] {
        let (program, from) = (stripped(&lab, tree), changed_fio(tree).join(from));
        let made = command(&lab, "layout", &program)
            .arg(from)
            .run()
            .succeeded();
        let path = made.stdout.trim();
        assert!(Path::new(path).starts_with(lab.path("data/fiorpma/layouts")));
        let source = assert_works(&lab, || fio_at(&lab, &program), identity);
        assert_eq!(source, format!("file {path}"));
        let findings = command(&lab, "doctor", &program).run().succeeded().stdout;
        assert!(findings.contains(&format!("from the layout file {path}")));
    }
}

#[test]
#[ignore = "make test-changed-fios"]
fn a_wrong_or_damaged_file_is_refused_and_never_passed_over() {
    let (lab, tree) = (Lab::new(), changed_fio("renamed"));
    let (program, file) = (stripped(&lab, "renamed"), lab.path("a layout.json"));
    let make = || command(&lab, "layout", &program).arg(&tree).arg("--out");
    make().arg(&file).run().succeeded();
    let with = |fio: &Path, file: &Path| fio_at(&lab, fio).env("FIORPMA_LAYOUT", file);
    let source = assert_works(&lab, || with(&program, &file), identity);
    assert_eq!(source, format!("file {}", file.display()));

    // The table, or DWARF, would have served for the last two.
    let others = [stripped(&lab, "grown"), "fio".into(), tree.join("fio")];
    for other in others {
        let words = ["made for another binary, a fio-9.99", "`fiorpma layout`"];
        assert_refused(&lab, || with(&other, &file), &words);
    }
    let text = fs::read_to_string(&file).unwrap();
    lab.shell("mkfifo pipe");
    for (bad, cause) in [
        (lab.file("cut", &text[..text.len() / 2]), "it is damaged"),
        (
            lab.file("edited", text.replace("\": 24,", "\": 32,")),
            "its checksum differs",
        ),
        (
            lab.file("later", text.replace("\": 1,", "\": 2,")),
            "newer than this plugin",
        ),
        (lab.path("absent"), "No such file"),
        (lab.path("pipe"), "it is no layout file"),
    ] {
        assert_refused(&lab, || with(&program, &bad), &[cause, "FIORPMA_LAYOUT"]);
    }

    let precious = lab.file("precious", "text");
    make()
        .arg(&precious)
        .run()
        .failed_with(&["choose another --out"]);
    assert_eq!(fs::read_to_string(precious).unwrap(), "text");
}

#[test]
#[ignore = "make test-changed-fios"]
fn no_file_is_made_from_what_does_not_describe_the_fio() {
    let lab = Lab::new();
    let [renamed, late, new_hook] = ["renamed", "late", "new-hook"].map(|it| stripped(&lab, it));
    let script = lab.file("script", "#!/bin/sh\nexec fio \"$@\"\n");
    lab.shell("chmod +x script");
    for (fio, from, cause) in [
        (
            &renamed,
            changed_fio("grown/fio"),
            "belongs to another build",
        ),
        (&renamed, changed_fio("grown"), "is the source of fio-3.33"),
        (&renamed, renamed.clone(), "has no DWARF"),
        (&renamed, lab.path(""), "is no source tree of fio"),
        (&renamed, script.clone(), "no ELF program or debug file"),
        (&script, changed_fio("renamed"), "not to a script"),
        (&late, changed_fio("grown"), "a job does not start"),
        (
            &new_hook,
            changed_fio("new-hook"),
            "ioengine_ops.post_init has the type",
        ),
    ] {
        command(&lab, "layout", fio)
            .arg(from)
            .run()
            .failed_with(&[cause]);
    }
    assert!(!lab.path("data").exists());
}
