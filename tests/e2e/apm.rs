//! `method=apm`: the client flushes by itself.

use harness::{KIB, Lab, by_mode, guest};

#[test]
fn apm_is_refused_on_shm() {
    let lab = Lab::new();
    let client = lab.client(lab.port()).with("method=apm");
    lab.fio([client]).run().failed_with(&["method=apm", "shm"]);
}

#[test]
#[ignore = "needs the guest"]
fn one_server_serves_either_method_on_rdma() {
    let lab = Lab::alone();
    let device = guest::device_dax();
    lab.in_both_modes(|mode| {
        let offset = by_mode(mode, "0", "2m");
        let (server, client) = lab.pair();
        let server = server
            .with(mode)
            .with("direct_write_to_pmem=1")
            .set("offset", offset)
            .set("filename", device.display());
        let client = client
            .with(mode)
            .with("method=apm verify=crc32c verify_state_save=0");
        let clients = client.variants(&[
            ("lone", "rw=randwrite sync=1"),
            ("batched", "iodepth=8 iodepth_batch_submit=7 offset=896k"),
            ("synced", "persist=fsync fsync=8"),
            ("gpspm", "method=gpspm"),
        ]);
        let series = lab.series(server, clients).succeeded();
        series
            .server
            .assert_said("server", &["software device", "NOT persistent"]);
        for name in ["lone", "batched", "synced"] {
            let (job, report) = (series.clients.job(name), series.clients.report(name));
            assert_eq!(
                [job.written(), job.read(), report.counter("bytes")],
                [128 * KIB; 3],
                "{name}"
            );
            assert_eq!(report.counter("answers"), 0, "{name}");
            job.assert_latencies_add_up("write");
            series.clients.assert_said(name, &["method=apm"]);
        }
        assert_eq!(series.clients.report("lone").counter("requests"), 32);
        assert_eq!(
            series.server.flushes().bytes(),
            128 * KIB,
            "the GPSPM client's alone"
        );
    });
}

#[test]
#[ignore = "needs the guest"]
fn apm_on_pmem_needs_direct_write_to_pmem_on_rdma() {
    let lab = Lab::alone();
    let (server, client) = lab.pair();
    let server = server.set("filename", guest::device_dax().display());
    let series = lab.series(server, [client.with("method=apm")]);
    let run = series
        .clients
        .failed_with(&["method=apm", "direct_write_to_pmem"]);
    assert_eq!(run.job("client").written(), 0);
}
