//! The crate serves another engine than fiorpma, and keeps that engine's bugs out of fio's memory.

use harness::{Job, Lab, MIB};
use std::env;

fn job(name: &str) -> Job {
    // A test binary is PROFILE/deps/NAME, and `cargo test` builds the examples beside `deps`.
    let engine = env::current_exe()
        .unwrap()
        .with_file_name("../examples/libdisk.so");
    let job = Job::new(name).set("ioengine", format!("external:{}", engine.display()));
    job.with("rw=randwrite iodepth=4 iodepth_batch_complete_max=8 verify=crc32c verify_state_save=0 iomem=mmap")
        .set("bug", name)
}

#[test]
fn it_runs_a_verified_job_and_may_keep_the_buffers() {
    let (lab, names) = (Lab::new(), ["none", "keep_buffers"]);
    let run = lab.fio(names.map(job)).run().succeeded();
    assert_eq!(run.stderr, "");
    for name in names {
        assert_eq!((run.job(name).written(), run.job(name).read()), (MIB, MIB));
    }
}

#[test]
fn a_wrong_use_of_a_safe_function_fails_the_job_and_crashes_nothing() {
    let lab = Lab::new();
    let bugs = [
        "number_into_text",
        "number_into_pointer",
        "text_from_number",
        "foreign_unit",
        "panic_on_handing_over",
        "lost_unit",
        "one_too_many",
    ];
    let run = lab.fio(bugs.map(job)).run();
    assert!(!run.stderr.contains("got signal"), "{run}");
    for bug in bugs {
        assert!(
            run.stderr
                .contains(&format!("disk: {bug}: error: a bug in disk")),
            "{run}"
        );
        assert_ne!(run.job(bug).count("error"), 0);
    }
}
