//! fio's own features, which work as they do with any engine.

use crate::inherited::servers_ignore_every_workload;
use harness::{Job, Json, KIB, Lab, MIB, guest};

const VERIFY: &str = "verify=crc32c verify_state_save=0";

#[test]
fn servers_ignore_every_workload_option_on_shm() {
    servers_ignore_every_workload(&Lab::new(), |fio| fio);
}

#[test]
fn a_servers_runtime_cuts_no_client_off_on_shm() {
    let lab = Lab::alone();
    let (server, client) = lab.pair();
    let mut client = lab.fio([client.with("rate_iops=16")]).start();
    client.wait_for("waiting for the server");
    let server = lab.fio([server.with("runtime=1 keep_serving=1")]).run();
    assert_eq!(server.succeeded().job("server").written(), 128 * KIB);
    client.finish().succeeded();
}

#[test]
fn depths_are_reached_and_every_shape_of_client_verifies() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let clients = client.with(VERIFY).with("rw=randwrite").variants(&[
        ("32", "iodepth=32 bs=512"),
        ("8192", "iodepth=8192 bs=64 size=576k do_verify=0"),
        ("split", "iodepth=4 bssplit=512/30:4k/40:16k/30"),
        (
            "reaping",
            "iodepth=16 iodepth_batch_complete_min=4 iodepth_batch_complete_max=7",
        ),
        ("peeking", "iodepth=8 iodepth_batch_complete_min=0"),
        ("aside", "iodepth=4 verify_async=2"),
        ("warmed", "pre_read=1 invalidate=1"),
    ]);
    let series = lab.series_with(|fio| fio, server.with("iodepth=8192"), clients);
    let run = series.succeeded().clients;
    let share_at = |job, depth: &str| run.job(job).get("iodepth_level")[depth].as_f64().unwrap();
    assert!(share_at("32", "32") > 50.0 && share_at("8192", ">=64") > 90.0);
    assert_eq!(run.job("8192").written(), 576 * KIB);
    for name in ["32", "split", "reaping", "peeking", "aside", "warmed"] {
        let job = run.job(name);
        assert_eq!([job.written(), job.read()], [128 * KIB; 2], "{name}");
    }
}

/// Clones of a server and a client, in one fio, each of which must verify its own data.
fn run_clones(lab: &Lab, clones: u16, options: &str, server_options: &str) {
    let port = lab.ports(clones);
    let server = lab.server(port).with(server_options);
    let client = lab.client(port).with(VERIFY).with("size=32k iodepth=4");
    let pair = [server, client].map(|job| job.set("numjobs", clones).with(options));
    let run = lab.fio(pair).run().succeeded();
    for job in ["server", "client"] {
        let written: Vec<_> = run.jobs(job).iter().map(Json::written).collect();
        assert_eq!(written, vec![32 * KIB; clones.into()]);
    }
}

#[test]
fn sixteen_jobs_end_cleanly_forked_and_threaded() {
    let lab = Lab::new();
    run_clones(&lab, 8, "busy_wait_polling=0 thread=0", "");
    run_clones(&lab, 8, "busy_wait_polling=0 thread=1", "");
}

#[test]
#[ignore = "needs the guest"]
fn four_clones_share_a_device_dax_on_rdma() {
    let lab = Lab::alone();
    let device = format!("filename={}", guest::device_dax().display());
    run_clones(&lab, 4, "busy_wait_polling=0", &device);
}

#[test]
fn a_cpuio_job_runs_beside_the_server_and_ends_with_it_on_shm() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let load = Job::new("load").with("ioengine=cpuio cpuload=10 exit_on_io_done=1");
    let run = lab.fio([server, load, client.with("size=1m bs=64k")]).run();
    assert_eq!(run.succeeded().job("server").written(), MIB);
}

#[test]
#[ignore = "needs the guest"]
fn host_names_and_ipv6_work_on_rdma() {
    guest::require();
    let lab = Lab::new();
    let (four, six) = (guest::ADDRESS, guest::IPV6_ADDRESS);
    // Debian gives a host's own name a loopback address first.
    let hosts = format!("127.0.1.1 both.test\n{four} four.test both.test\n{six} six.test\n");
    lab.file("hosts", hosts);
    let ends = [
        ("four.test", four),
        (six, "SIX.test"),
        ("both.test", "both.test"),
    ];
    let jobs = ends.into_iter().flat_map(|(listen, connect)| {
        let (server, client) = lab.pair();
        [
            server.set("serverip", listen),
            client.set("serverip", connect),
        ]
    });
    let jobs = jobs.map(|job| job.without("report_file").with("busy_wait_polling=0"));
    let script = "mount --bind ../hosts /etc/hosts && exec \"$0\" \"$@\"";
    let fio = lab
        .fio(jobs)
        .under(["unshare", "--mount", "sh", "-c", script]);
    let run = fio.run().succeeded();
    let written: Vec<_> = run.jobs("server").iter().map(Json::written).collect();
    assert_eq!(written, [128 * KIB; 3]);
}

#[test]
#[ignore = "needs the guest"]
fn a_card_that_cannot_prefetch_gets_a_note_on_rdma() {
    guest::require();
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let file = lab.file("workspace", vec![0; MIB as usize]);
    let fio = lab.fio([server.set("filename", file.display()), client]);
    let run = fio.on_stand_in("paging").run().succeeded();
    assert_eq!(run.report("server").text("backing.kind"), "fsdax");
    assert!(
        run.stderr.contains("cannot prefetch the workspace"),
        "{run}"
    );
    assert_eq!(run.job("server").written(), 128 * KIB);
}
