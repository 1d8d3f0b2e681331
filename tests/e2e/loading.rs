//! The library in a fio that it does not know, and in a program that is no fio.

use harness::{Lab, Outcome, library};
use std::{
    env::consts::ARCH,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

/// A copy of a binary with one piece of its text replaced.
fn patched(lab: &Lab, binary: &Path, old: &str, new: &str) -> PathBuf {
    let mut bytes = fs::read(binary).unwrap();
    let is_old = |window: &[u8]| window == old.as_bytes();
    let start = bytes.windows(old.len()).position(is_old).unwrap();
    bytes[start..start + old.len()].copy_from_slice(new.as_bytes());
    let copy = lab.file("patched", bytes);
    fs::set_permissions(&copy, fs::Permissions::from_mode(0o755)).unwrap();
    copy
}

/// Runs a pair in a copy of the installed fio that claims to be another release.
fn run_as(lab: &Lab, release: &str) -> Outcome {
    let (fio, version) = (lab.shell("command -v fio"), lab.shell("fio --version"));
    let (old, new) = (version.replace('\n', "\0"), format!("fio-{release}\0"));
    let copy = lab.program(patched(lab, fio.trim().as_ref(), &old, &new));
    let (server, client) = lab.pair();
    copy.job_file(format!("{server}{client}")).run()
}

const REMEDY: [&str; 3] = [
    "debug package",
    "`fiorpma layout --fio /",
    "from 3.19 to 3.4",
];

#[test]
fn an_unknown_release_is_refused_with_the_way_to_describe_it_on_shm() {
    let run = run_as(&Lab::new(), "9.99").failed_with(&["fio-9.99 is not known"]);
    run.failed_with(&REMEDY);
}

#[test]
fn a_fio_with_another_releases_interface_is_refused_on_shm() {
    let lab = Lab::new();
    for release in ["3.19", "3.26"] {
        let run = run_as(&lab, release).failed_with(&["FIO_IOOPS_VERSION differs"]);
        run.failed_with(&REMEDY);
    }
}

#[test]
fn a_field_that_is_not_where_the_layout_has_it_is_noticed_on_shm() {
    let lab = Lab::new();
    let table = include_str!("../../crates/fio-layout/layouts.csv");
    let release = lab
        .shell("fio --version")
        .replace("fio-", &format!("{ARCH},"))
        .replace('\n', ",");
    let row = table.lines().find(|row| row.starts_with(&release)).unwrap();
    let fields = [
        "thread_data.eo",
        "thread_data.io_ops",
        "thread_data.error",
        "thread_data.verror",
        "thread_data.orig_buffer",
        "io_u.index",
        "io_u.buf",
        "fio_file.file_name",
    ];
    for field in fields {
        let cells = row.split(',').zip(table.split(','));
        let moved = cells.map(|(cell, column)| match column == field {
            true => format!("{:01$}", cell.parse::<u32>().unwrap() - 8, cell.len()),
            false => cell.to_owned(),
        });
        let copy = patched(&lab, &library(), row, &moved.collect::<Vec<_>>().join(","));
        let server = lab.server(lab.port()).with("runtime=1");
        let client = server.clone().named("client").with("role=client iodepth=2");
        let engine = format!("external:{}", copy.display());
        let pair = [server, client].map(|job| job.set("ioengine", &engine));
        let run = lab.fio(pair).run().failed_with(&REMEDY);
        assert!(!run.stderr.contains("connected to"), "{field}: {run}");
    }
}

#[test]
fn preloaded_into_another_program_it_does_nothing_on_shm() {
    let lab = Lab::new();
    let echo = lab.program("echo").arg("hello").env("LD_BIND_NOW", "1");
    let run = echo.env("LD_PRELOAD", library()).run().succeeded();
    assert_eq!((&*run.stdout, &*run.stderr), ("hello\n", ""));

    let fio = lab.fio(<[_; 2]>::from(lab.pair()));
    fio.env("LD_PRELOAD", library()).run().succeeded();
}
