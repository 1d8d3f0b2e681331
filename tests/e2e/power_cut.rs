//! `docs/power-cut.md`, with a kill for the cut. `make compat` uses this too.

use crate::examples::job_file;
use harness::{Fio, Lab, Outcome, Signal, checkout};
use std::{fs, path::Path};

const BLOCK: usize = 4096;
const BLOCKS: usize = 2048;

pub fn checks_just_the_completed_writes(lab: &Lab, prepare: impl Fn(Fio) -> Fio) {
    let (port, file) = (lab.port(), lab.file("disk", vec![0; BLOCKS * BLOCK]));
    let server = lab
        .server(port)
        .without("size")
        .set("filename", file.display());
    // Only the fences of mapped memory can be slowed down.
    let server = || {
        lab.fio([server.clone().with("busy_wait_polling=0")])
            .mapping_files()
    };
    let client = |name: &str, run: &str| {
        let fio = job_file(lab, &checkout().join("fio-jobs"), name, port);
        let fio = fio.arg(format!("--aux-path={}", lab.path("").display()));
        prepare(fio).env("FIORPMA_RUN", run)
    };
    let check = |run: &str| -> Outcome {
        let _server = server().start();
        client("power-cut-check", run).run()
    };

    let doomed = server()
        .with_slow_fences(std::time::Duration::from_millis(30))
        .start();
    let writer = client("power-cut-write", "first")
        .arg(format!("--write_iolog={}", lab.path("order").display()))
        .start();
    doomed.wait_for_servers_to_persist(100 * BLOCK as u64, 1);
    doomed.signal_all(Signal::KILL);
    let writer = writer.finish().failed_with(&["server"]);
    let completed = writer.job("power-cut").written() as usize / BLOCK;
    let order = offsets(&lab.path("order"));
    assert!(
        completed >= 64 && completed < order.len(),
        "{completed} of {}",
        order.len()
    );

    // The server may have saved writes that it never acknowledged. A real cut may lose those.
    let mut bytes = fs::read(&file).unwrap();
    order[completed..]
        .iter()
        .for_each(|&offset| bytes[offset..][..BLOCK].fill(0));
    fs::write(&file, &bytes).unwrap();
    let passed = check("first").succeeded();
    assert_eq!(passed.job("power-cut").read() as usize, completed * BLOCK);

    let last = order[completed - 1];
    bytes[last + 1000] ^= 1;
    fs::write(&file, &bytes).unwrap();
    check("first").failed_with(&["verify failed", &format!("offset {last},")]);

    bytes[last + 1000] ^= 1;
    fs::write(&file, &bytes).unwrap();
    check("other").failed_with(&["verify failed"]);
}

/// Of the writes, in the order in which they were issued.
fn offsets(iolog: &Path) -> Vec<usize> {
    let offset = |line: &str| {
        line.split_once(" write ")?
            .1
            .split(' ')
            .next()?
            .parse()
            .ok()
    };
    fs::read_to_string(iolog)
        .unwrap()
        .lines()
        .filter_map(offset)
        .collect()
}
