//! A workspace of 6 GiB. It needs that much free memory.

use harness::{KIB, Lab, MIB};

#[test]
#[ignore = "make test-large"]
fn offsets_past_4_gib_work() {
    let lab = Lab::alone();
    let (server, client) = lab.pair();
    // Each block holds its own offset, so a write that wrapped round would spoil `low`.
    let client = client.with("rw=randwrite size=256k iodepth=8");
    // Under emulation, the server takes minutes to fault its workspace in.
    let client = client.with("connect_timeout=200");
    let client = client.traced().with("do_verify=1");
    let clients = client.variants(&[
        ("low", ""),
        ("across", "offset=4194176k bs=256k"),
        ("past", "offset=4g sync=1"),
        ("listed", "offset=4g iodepth_batch=8"),
        ("classic", "offset=4g wire=classic"),
        ("last", "offset=6291200k persist=fsync"),
    ]);
    let check = (client.named("low-again")).with("rw=read");
    let jobs = clients.iter().cloned().chain([check]);
    let series = lab.series(server.with("size=6g"), jobs).succeeded();

    let run = &series.clients;
    assert_eq!(run.report("last").count("backing.bytes"), 6 * KIB * MIB);
    for job in clients.iter().map(|job| job.name()).chain(["low-again"]) {
        assert_eq!(run.job(job).read(), 256 * KIB, "{job}");
    }
    let written: Vec<_> = clients
        .iter()
        .flat_map(|job| run.writes(job.name()))
        .collect();
    harness::assert_same_bytes("all", &written, &series.server.flushes().ranges());
}
