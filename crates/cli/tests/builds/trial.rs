//! What shows that the plugin works in a fio, or that it has kept out of it.

use std::path::{Path, PathBuf};

use harness::{Fio, Job, KIB, Lab, Outcome, changed_fio};

/// A fio, or the command, that sees no layout file but this test's.
pub fn isolated(lab: &Lab, program: Fio) -> Fio {
    let data = ["XDG_DATA_HOME", "XDG_DATA_DIRS"];
    data.into_iter()
        .fold(program, |it, name| it.env(name, lab.path("data")))
}

pub fn fio_at(lab: &Lab, program: &Path) -> Fio {
    isolated(lab, lab.program(program).arg("--output-format=json"))
}

pub fn stripped(lab: &Lab, tree: &str) -> PathBuf {
    let original = changed_fio(tree).join("fio");
    lab.shell(&format!("strip -o {tree} '{}'", original.display()));
    lab.path(tree)
}

/// Runs a verified job, forked and threaded, beside one that must fail with its reason in fio's own
/// summary. Returns the record's `fio_layout`, as `FROM` or `FROM PATH`.
#[track_caller]
pub fn assert_works(lab: &Lab, fio: impl Fn() -> Fio, adapt: impl Fn(Job) -> Job) -> String {
    let sources = [
        "thread=0 busy_wait_polling=1",
        "thread=1 busy_wait_polling=0",
    ]
    .map(|mode| {
        let (server, client) = lab.pair();
        let client = client.with("rw=randwrite iodepth=8 verify=crc32c verify_state_save=0");
        let lonely = lab.client(lab.port()).named("lonely");
        let lonely = lonely.with("stonewall connect_timeout=20ms");
        let jobs = [server, client, lonely].map(|job| adapt(job).with(mode).to_string());
        let run = fio().job_file(jobs.concat()).run().failed_with(&[]);

        let (server, client) = (run.job("server"), run.job("client"));
        let bytes = [server.written(), client.written(), client.read()];
        assert_eq!(bytes, [128 * KIB; 3], "{run}");
        assert_eq!([server.count("error"), client.count("error")], [0, 0]);
        client.assert_latencies_add_up("write");
        let summary = "err=110/gave up after connect_timeout=20ms";
        assert!(run.stdout.contains(summary), "{run}");
        let source = run.report("client").get("fio_layout").clone();
        let words = ["from", "path"].map(|key| source[key].as_str().unwrap_or_default());
        words.join(" ").trim().to_owned()
    });
    assert_eq!(sources[0], sources[1]);
    sources[0].clone()
}

#[track_caller]
pub fn assert_refused(lab: &Lab, fio: impl Fn() -> Fio, words: &[&str]) -> [Outcome; 2] {
    ["thread=0", "thread=1"].map(|mode| {
        let jobs = <[_; 2]>::from(lab.pair()).map(|job| job.with(mode).to_string());
        let run = fio().job_file(jobs.concat()).run().failed_with(words);
        assert!(!run.stderr.contains("listening on"), "{run}");
        run
    })
}
