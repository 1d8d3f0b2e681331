//! Debian's fio, changed as a later release might change it.

use std::{convert::identity, env::consts::ARCH, fs};

use fio_layout::{Elf, Origin, table};
use harness::{Lab, changed_fio, fio_builds, library};

use crate::{
    common::fiorpma,
    trial::{assert_refused, assert_works, fio_at, stripped},
};

#[test]
#[ignore = "make test-changed-fios"]
fn dwarf_holds_whatever_the_version_says() {
    let lab = Lab::new();
    for tree in ["renamed", "grown", "late"] {
        let program = changed_fio(tree).join("fio");
        let source = assert_works(&lab, || fio_at(&lab, &program), identity);
        assert_eq!(source, format!("dwarf {}", program.display()));
    }
}

#[test]
#[ignore = "make test-changed-fios"]
fn dwarf_holds_where_the_loader_starts_fio_or_preloads_the_plugin() {
    let (lab, program) = (Lab::new(), changed_fio("renamed").join("fio"));
    let fio = || {
        let loaded = fio_at(&lab, &program).under(["/lib64/ld-linux-x86-64.so.2"]);
        loaded.env("LD_PRELOAD", library())
    };
    let source = assert_works(&lab, fio, identity);
    assert_eq!(source, format!("dwarf {}", program.display()));
}

#[test]
#[ignore = "make test-changed-fios"]
fn a_hook_with_another_argument_is_refused_by_name() {
    let (lab, program) = (Lab::new(), changed_fio("new-hook").join("fio"));
    let words = [
        "ioengine_ops.post_init has the type `fn(int32, *thread_data) int32`",
        "the engine needs `fn(*thread_data) int32`",
    ];
    assert_refused(&lab, || fio_at(&lab, &program), &words);
}

#[test]
#[ignore = "make test-changed-fios"]
fn a_stripped_fio_that_is_not_as_the_table_says_is_refused_with_the_remedy() {
    let lab = Lab::new();
    for (tree, cause) in [
        ("renamed", "the memory layout of fio-9.99 is not known"),
        ("grown", "FIO_IOOPS_VERSION differs"),
        ("late", "verror differs"),
    ] {
        let program = stripped(&lab, tree);
        let remedy = format!("`fiorpma layout --fio {} FROM`", program.display());
        assert_refused(&lab, || fio_at(&lab, &program), &[cause, &remedy]);
    }
}

#[test]
#[ignore = "make test-changed-fios"]
fn a_debug_file_is_found_by_its_link_and_by_its_build_id() {
    let (lab, original) = (Lab::new(), changed_fio("renamed").join("fio"));
    let (program, other) = (stripped(&lab, "renamed"), changed_fio("late").join("fio"));
    // As a distribution packs it: compressed, and sharing a part with another program.
    let id = lab.shell(&format!(
        "objcopy --only-keep-debug '{}' fio.debug; objcopy --only-keep-debug '{}' other.debug
         dwz -m shared.debug -M /usr/lib/debug/.dwz/fio.debug fio.debug other.debug
         objcopy --compress-debug-sections fio.debug
         objcopy --add-gnu-debuglink=fio.debug renamed
         readelf -n renamed | grep -oP 'Build ID: \\K..' | tr '\\n' /
         readelf -n renamed | grep -oP 'Build ID: ..\\K.*'",
        original.display(),
        other.display()
    ));
    let fio = || fio_at(&lab, &program);
    assert_refused(
        &lab,
        fio,
        &["/usr/lib/debug/.dwz/fio.debug, which is missing"],
    );
    lab.shell("install -D shared.debug usr/lib/debug/.dwz/fio.debug");
    let linked = format!("dwarf {}", lab.path("fio.debug").display());
    assert_eq!(assert_works(&lab, fio, identity), linked);

    let by_id = format!("usr/lib/debug/.build-id/{}.debug", id.trim());
    lab.shell(&format!(
        "install -D fio.debug {by_id}; mv other.debug fio.debug"
    ));
    assert_refused(&lab, fio, &["fio-9.99 is not known"]);
    let measure = |path| {
        let found = fio_layout::from_dwarf(&Elf::read(path).unwrap(), &lab.path("usr/lib/debug"));
        found.unwrap().unwrap()
    };
    let expected = (measure(&original).0, Origin::Dwarf(lab.path(&by_id)));
    assert_eq!(measure(&program), expected);
}

#[test]
#[ignore = "make test-changed-fios"]
fn damaged_dwarf_gives_an_error_or_a_layout_and_no_panic() {
    let mut fio = Elf::read(&changed_fio("late").join("fio")).unwrap();
    let lab = Lab::new();
    let section = lab.shell(&format!(
        "objdump -h '{}' | awk '$2 == \".debug_info\" {{ print $6 }}'",
        fio.path.display()
    ));
    let start = usize::from_str_radix(section.trim(), 16).unwrap();
    let refusals = (0..12).filter(|round| {
        let place = start + round * 997;
        fio.bytes[place..place + 8].fill(0xfe);
        fio_layout::from_dwarf(&fio, &lab.path("")).is_err()
    });
    assert!(refusals.count() > 0);
}

#[test]
#[ignore = "make test-changed-fios"]
fn the_table_has_what_the_source_and_the_dwarf_of_3_33_say() {
    let (lab, source) = (Lab::new(), fio_builds().join("../pristine"));
    let rows = fs::read_to_string(harness::checkout().join("crates/fio-layout/layouts.csv"));
    for (compiler, key) in [
        ("cc", "x86_64,3.33,"),
        ("aarch64-linux-gnu-gcc", "aarch64,3.33,"),
    ] {
        let command = fiorpma(&lab).args(["layout", "--row"]).arg(&source);
        let row = command.env("CC", compiler).run().succeeded().stdout;
        assert!(
            row.starts_with(key) && rows.as_ref().unwrap().contains(&row),
            "{row}"
        );
    }
    let optimised = Elf::read(&fio_builds().join("fio-classic")).unwrap();
    let (values, _) = fio_layout::from_dwarf(&optimised, &lab.path(""))
        .unwrap()
        .unwrap();
    assert_eq!(Some(values), table::look_up(ARCH, "3.33"));
}
