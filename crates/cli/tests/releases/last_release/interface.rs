//! Every name that the last release offered is still there.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use harness::{Lab, checkout, last_release, output_of, release_folder};

type Names = BTreeSet<String>;

/// `list` gives the names of a release, from its `target/release`. `known` shows that it finds them.
#[track_caller]
fn assert_kept(known: &str, list: impl Fn(&Path) -> Names) {
    let old = list(&last_release("target/release"));
    assert_all_kept(known, &old, &list(release_folder()));
}

#[track_caller]
fn assert_all_kept(known: &str, old: &Names, new: &Names) {
    assert!(old.contains(known), "no {known:?} in {old:?}");
    let lost = Vec::from_iter(old.difference(new));
    assert!(lost.is_empty(), "these are gone: {lost:?}");
}

fn first_words(text: &str) -> impl Iterator<Item = &str> {
    (text.lines()).filter_map(|line| line.trim_start().split([' ', ':']).next())
}

#[test]
#[ignore = "make compat, with git's history for the last release"]
fn exported_symbols() {
    assert_kept("librpma_apm_server", |release| {
        let mut nm = Command::new("nm");
        nm.args(["--dynamic", "--defined-only", "--format=posix"]);
        let symbols = output_of(nm.arg(release.join("libfiorpma.so")));
        first_words(&symbols).map(String::from).collect()
    });
}

#[test]
#[ignore = "make compat, with git's history for the last release"]
fn engine_options() {
    let lab = Lab::new();
    assert_kept("keep_serving", |release| {
        let flag = format!("--enghelp={}", release.join("libfiorpma.so").display());
        let help = lab.program("fio").arg(flag).run().stdout;
        first_words(&help).map(String::from).collect()
    });
}

#[test]
#[ignore = "make compat, with git's history for the last release"]
fn commands_and_flags() {
    assert_kept("sweep --remote-plugin", |release| {
        let help = |words: &[&str]| output_of(Command::new(release.join("fiorpma")).args(words));
        let top = help(&["-h"]);
        let commands = top.split("Commands:\n").nth(1).unwrap();
        let commands = first_words(commands).take_while(|word| !word.is_empty());
        let mut names = Names::new();
        // `manual` is hidden, and "" stands for the flags that come before a command.
        for command in commands.chain(["manual", ""]).filter(|&it| it != "help") {
            let text = help(&Vec::from_iter(command.split_whitespace().chain(["-h"])));
            let flags = text.lines().flat_map(|line| {
                let words = line.split([' ', ',']).filter(|word| !word.is_empty());
                words.take_while(|word| word.starts_with('-'))
            });
            names.extend(flags.map(|flag| format!("{command} {flag}")));
        }
        names
    });
}

#[test]
#[ignore = "make compat, with git's history for the last release"]
fn files_in_target_release() {
    assert_kept("librpma_gpspm_client", |release| {
        let paths = fs::read_dir(release).unwrap().map(|it| it.unwrap().path());
        // An rlib serves only that release's own tests, and no manual names it.
        let files = paths.filter(|it| it.is_file() && it.extension() != Some("rlib".as_ref()));
        (files.map(|path| path.file_name().unwrap().to_string_lossy().into())).collect()
    });
}

#[test]
#[ignore = "make compat, with git's history for the last release"]
fn make_targets() {
    let makefile = fs::read_to_string(last_release("Makefile")).unwrap();
    let phony = (makefile.lines()).filter_map(|line| line.strip_prefix(".PHONY:"));
    let old = Names::from_iter(phony.flat_map(str::split_whitespace).map(String::from));
    let does_something = |target: &&String| {
        let mut make = Command::new("make");
        make.args(["--dry-run", "--silent", target]);
        let run = make.env_remove("MAKEFLAGS").current_dir(checkout());
        let run = run.output().unwrap();
        run.status.success() && !run.stdout.is_empty()
    };
    let new = old.iter().filter(does_something).cloned().collect();
    assert_all_kept("test-install", &old, &new);
}

#[test]
#[ignore = "make compat, with git's history for the last release"]
fn installed_paths() {
    let lab = Lab::new();
    let installed = |name: &str, source: &Path, release: &Path| {
        let install = lab.program(source.join("packaging/install"));
        let install = install.env("CARGO_TARGET_DIR", release.parent().unwrap());
        let install = install.env("PREFIX", "/usr/local");
        install.env("DESTDIR", lab.path(name)).run().succeeded();
        let paths = lab.shell(&format!("find {name} -printf '%P\\n'"));
        paths.lines().map(String::from).collect()
    };
    let old = installed("old", &last_release(""), &last_release("target/release"));
    let new = installed("new", checkout(), release_folder());
    assert_all_kept("usr/local/bin/fiorpma", &old, &new);
}
