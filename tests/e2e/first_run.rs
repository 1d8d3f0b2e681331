//! The ways in which people start a first run.

use harness::{KIB, Lab};

#[test]
fn a_pair_runs_from_one_job_file() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let run = lab.fio([server, client]).run().succeeded();
    assert_eq!(run.job("client").written(), 128 * KIB);
    assert_eq!(run.job("server").written(), 128 * KIB);
}
