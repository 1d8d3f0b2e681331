//! `method=flush`: the client persists with the RDMA FLUSH operation.

use crate::memory::with_fake;
use harness::{Job, KIB, Lab, Series, by_mode, guest, native_flush};
use std::{fs, path::Path};

const CLIENTS: [(&str, &str); 4] = [
    ("lone", "rw=randwrite sync=1"),
    ("batched", "iodepth=8 iodepth_batch_submit=7 offset=896k"),
    (
        "deep",
        "rw=randwrite bs=512 iodepth=64 iodepth_batch_submit=16",
    ),
    ("synced", "persist=fsync fsync=8"),
];

/// Every client reads back what it wrote, and the server's CPU does nothing for any of them.
fn verified_series(
    lab: &Lab,
    server: Job,
    client: Job,
    variants: &[(&str, &str)],
    persistent: bool,
) -> Series {
    let client = client.with("method=flush verify=crc32c verify_state_save=0");
    let series = lab.series(server, client.variants(variants)).succeeded();
    for (name, _) in variants {
        let (job, report) = (series.clients.job(name), series.clients.report(name));
        let bytes = [job.written(), job.read(), report.counter("bytes")];
        assert_eq!(bytes, [128 * KIB; 3], "{name}");
        assert_eq!(report.counter("answers"), 0, "{name}");
        assert_eq!(report.text("options.method"), "flush");
        assert_eq!(report.flag("backing.persistent"), persistent, "{name}");
        job.assert_latencies_add_up("write");
    }
    let flushes = |name| series.clients.report(name).counter("requests");
    assert_eq!(flushes("lone"), 32, "one for each write");
    assert_eq!(flushes("synced"), 4, "one for each run of neighbours");

    let report = series.server.report("server");
    for counter in ["requests", "ranges", "bytes", "answers", "fences"] {
        assert_eq!(report.counter(counter), 0, "{counter}");
    }
    assert_eq!(report.counter("clients"), variants.len() as u64);
    assert_eq!(report.flag("backing.flush_persistent"), persistent);
    assert_eq!(series.server.job("server").written(), 0);
    series
}

#[test]
#[ignore = "needs a guest with FLUSH"]
fn the_flush_operation_gives_only_visibility_on_dram() {
    native_flush::require();
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let series = verified_series(
        &lab,
        server.with("busy_wait_polling=0"),
        client,
        &CLIENTS,
        false,
    );
    let caveat = "FLUSH gives only visibility on this workspace";
    let verdict = format!("(not persistent: {caveat})");
    series
        .clients
        .assert_said("lone", &["method=flush", &verdict]);
    assert_eq!(series.clients.report("lone").text("backing.caveat"), caveat);
    let said = [
        "method=gpspm,apm,flush,copy ",
        "FLUSH gives only visibility",
    ];
    series.server.assert_said("server", &said);
}

#[test]
#[ignore = "needs a guest with FLUSH"]
fn the_flush_operation_is_persistent_on_the_nvdimm() {
    native_flush::require();
    let lab = Lab::alone();
    let device = guest::device_dax();
    lab.in_both_modes(|mode| {
        let (server, client) = lab.pair();
        let server = server
            .with(mode)
            .with(by_mode(mode, "offset=0", "offset=2m size=2m connections=2"))
            .set("filename", device.display());
        let series = verified_series(&lab, server, client.with(mode), &CLIENTS, true);
        series
            .clients
            .assert_said("lone", &["method=flush", "device DAX (persistent"]);
        series
            .server
            .assert_said("server", &["method=gpspm,flush,copy "]);
        assert!(!series.server.stderr.contains("visibility"));
    });
}

#[test]
#[ignore = "needs a guest with FLUSH"]
fn the_flush_operation_of_a_card_needs_direct_write_to_pmem() {
    native_flush::require();
    let lab = Lab::alone();
    let (server, client) = lab.pair();
    let server = server.set("filename", guest::device_dax().display());
    // A copy of the device's entry that lies elsewhere and describes itself otherwise is a card.
    lab.shell(
        "mkdir -p cards/rxe0; ln -s $(realpath /sys/class/infiniband/rxe0)/* cards/rxe0
         rm cards/rxe0/node_desc; echo card > cards/rxe0/node_desc",
    );
    let run = |declaration| {
        let pair = [
            server.clone().with(declaration),
            client.clone().with("method=flush"),
        ];
        let cards = Path::new("/sys/class/infiniband");
        with_fake(lab.fio(pair), cards, &lab.path("cards")).run()
    };
    let refused = run("").failed_with(&["method=flush", "set direct_write_to_pmem=1"]);
    assert_eq!(refused.job("client").written(), 0);
    refused.assert_said("server", &["listening", "needs direct_write_to_pmem=1"]);
    assert!(!refused.report("server").flag("backing.flush_persistent"));

    let declared = run("direct_write_to_pmem=1").succeeded();
    assert!(declared.report("client").flag("backing.persistent"));
    assert!(declared.report("server").flag("backing.flush_persistent"));
}

#[test]
#[ignore = "needs a guest with FLUSH"]
fn the_flush_operation_is_offered_on_fsdax_only_if_it_works_with_paging() {
    native_flush::require();
    let lab = Lab::alone();
    let mount = guest::Mount::fsdax(lab.path("pmem"));
    let file = mount.path().join("workspace");
    fs::write(&file, vec![0; 1 << 20]).unwrap();
    let (server, client) = lab.pair();
    let server = (server.with("busy_wait_polling=0")).set("filename", file.display());
    // Soft-RoCE serves fsdax only in whole pages, which leaves out the client of 512 bytes.
    let in_pages = [CLIENTS[0], CLIENTS[1], CLIENTS[3]];
    let series = verified_series(&lab, server.clone(), client.clone(), &in_pages, true);
    (series.clients).assert_said("lone", &["method=flush", "fsdax (persistent"]);

    let clients = client.variants(&[("flush", "method=flush"), ("gpspm", "")]);
    let series = lab.series_with(|fio| fio.on_stand_in("paging"), server, clients);
    let run = series.clients.failed_with(&["server does not offer FLUSH"]);
    let written = ["flush", "gpspm"].map(|name| run.job(name).written());
    assert_eq!(written, [0, 128 * KIB]);
}

/// The server must serve the next client, of another method, as if nothing had happened.
fn assert_refused_by(lab: &Lab, server: &str, words: &str) {
    let (plain, client) = lab.pair();
    let clients = client.variants(&[
        ("writer", "method=flush"),
        ("reader", "method=flush rw=read"),
        ("other", ""),
    ]);
    let series = lab.series(plain.with("busy_wait_polling=0").with(server), clients);
    let run = series.clients.failed_with(&[]);
    for name in ["writer", "reader"] {
        run.assert_said(name, &["error", "method=flush", "cannot work", words]);
        assert_eq!(run.job(name).written() + run.job(name).read(), 0);
    }
    assert_eq!(run.job("other").written(), 128 * KIB);
    assert!(
        !series.server.stderr.contains(",flush"),
        "{}",
        series.server
    );
    let report = series.server.report("server");
    assert!(report.get("backing").get("flush_persistent").is_none());
}

#[test]
#[ignore = "needs a guest with FLUSH"]
fn a_server_that_cannot_take_the_flush_operation_is_named() {
    native_flush::require();
    let lab = Lab::new();
    let classic = "the server is a classic engine or has wire=classic";
    assert_refused_by(&lab, "wire=classic", classic);
    let file = format!("filename={}", lab.file("file", vec![0; 1 << 20]).display());
    assert_refused_by(&lab, &file, "the server's workspace is a disk");
    if guest::librpma_works() {
        assert_refused_by(&lab, "rdma_api=librpma", "the server does not offer FLUSH");
    }
}

#[test]
#[ignore = "needs the guest"]
fn flush_runs_just_where_the_clients_device_and_library_have_it_on_rdma() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let server = server.with("busy_wait_polling=0 rdma_api=verbs");
    let series = lab.series(server, [client.with("method=flush rdma_api=verbs")]);
    let device_has_it = native_flush::device_has_it();
    assert_eq!(
        series.server.stderr.contains(",flush,"),
        device_has_it,
        "{}",
        series.server
    );
    let (run, written) = match (device_has_it, native_flush::library_has_it()) {
        (true, true) => (series.clients.succeeded(), 128 * KIB),
        (true, false) => (
            series
                .clients
                .failed_with(&["method=flush", "client's rdma-core"]),
            0,
        ),
        (false, _) => (
            series
                .clients
                .failed_with(&["method=flush", "client's card"]),
            0,
        ),
    };
    assert_eq!(run.job("client").written(), written);
}

#[test]
fn flush_is_refused_on_shm_and_on_the_classic_wire_before_connecting() {
    let lab = Lab::new();
    let client = lab.client(lab.port()).with("method=flush");
    let run = lab.fio([client.clone()]).run();
    run.failed_with(&["method=flush cannot work with transport=shm"]);
    let classic = client.with("transport=rdma serverip=127.0.0.1 wire=classic");
    lab.fio([classic])
        .run()
        .failed_with(&["this client has wire=classic"]);
}
