//! Jobs that cannot work are refused at once, with the option, its value, the cause and the remedy.

use harness::{Job, Lab, MIB, Outcome, guest};
use std::path::Path;

/// Options, and the pieces of the error that they must bring.
pub type Case<'a> = (&'a str, &'a [&'a str]);

/// Runs `job` with each case's options, all in one fio.
#[track_caller]
pub fn assert_refused(lab: &Lab, job: &Job, cases: &[Case]) -> Outcome {
    let name = |index| format!("case{index}");
    let jobs = cases.iter().enumerate().map(|(index, (options, _))| {
        let job = job.clone().named(name(index)).without("report_file");
        job.set("thread", index % 2).with(options)
    });
    let run = lab.fio(jobs).run().failed_with(&[]);
    for (index, (_, pieces)) in cases.iter().enumerate() {
        run.assert_said(&name(index), &[&["error: "], *pieces].concat());
        let job = run.job(&name(index));
        assert!(job.count("error") != 0 && job.written() == 0, "{run}");
    }
    run
}

#[test]
fn bad_values_of_the_engines_options_are_refused_on_shm() {
    let lab = Lab::new();
    let client = lab.client(lab.port());
    #[rustfmt::skip]
    assert_refused(&lab, &client, &[
        ("port=abc", &["port=abc", "from 1 to 65535"]),
        ("port=0", &["port=0", "from 1 to 65535"]),
        ("port=70000", &["port=70000", "from 1 to 65535"]),
        ("port=-1", &["port=-1", "from 1 to 65535"]),
        ("port=7k", &["port=7k", "from 1 to 65535"]),
        ("role=both", &["role=both", "client or server"]),
        ("transport=tcp", &["transport=tcp", "rdma or shm"]),
        ("wire=fast", &["wire=fast", "auto or classic"]),
        ("method=%s%n", &["method=%s%n", "gpspm or apm or flush or copy"]),
        ("persist=1", &["persist=1", "write or fsync or never"]),
        ("busy_wait_polling=2", &["busy_wait_polling=2", "0 or 1"]),
        ("cq_mod=0", &["cq_mod=0", "from 1 to 4096"]),
        ("io_timeout=0", &["io_timeout=0", "10s"]),
        ("io_timeout=none", &["io_timeout=none", "1h"]),
        ("connect_timeout=soon", &["connect_timeout=soon", "500ms"]),
        ("connect_timeout=99999999999999999999", &["connect_timeout=9", "365d"]),
        ("spin_time=-5", &["spin_time=-5", "microseconds"]),
        ("transport=rdma serverip=192.0.2.1:7204", &["serverip=192.0.2.1:7204", "port="]),
        ("transport=rdma serverip=[::1]:7204", &["serverip=[::1]:7204", "port="]),
        ("transport=rdma serverip=192.0.2.1/24", &["serverip=192.0.2.1/24", "address"]),
        ("report_file=no/folder", &["report_file=no/folder", "No such file"]),
    ]);
}

#[test]
fn missing_options_and_a_port_beyond_the_last_are_refused_on_shm() {
    let lab = Lab::new();
    let client = lab.client(lab.port()).without("serverip").without("role");
    #[rustfmt::skip]
    assert_refused(&lab, &client, &[
        ("", &["role is not set", "role=client or role=server"]),
        ("role=client transport=rdma", &["serverip is not set", "transport=shm"]),
        ("role=server transport=rdma", &["serverip is not set", "transport=shm"]),
    ]);
    // The first clone is refused for its depth, so that it does not touch a port that is not ours.
    let servers = lab.server(u16::MAX).with("numjobs=2 iodepth=65536");
    let run = lab.fio([servers]).run().failed_with(&[]);
    run.assert_said("server.1", &["port=65535", "numjobs", "lower port"]);
}

#[test]
fn workloads_that_cannot_work_and_all_beyond_a_limit_are_refused_on_shm() {
    let lab = Lab::new();
    #[rustfmt::skip]
    assert_refused(&lab, &lab.client(lab.port()), &[
        ("rw=trim", &["rw=trim", "use reads and writes"]),
        ("rw=trimwrite", &["rw=trim"]),
        ("verify=md5 trim_percentage=5 verify_state_save=0", &["trim_percentage"]),
        ("io_submit_mode=offload", &["io_submit_mode=offload", "numjobs"]),
        ("nrfiles=2", &["nrfiles=2", "numjobs"]),
        ("filename=a:b", &["nrfiles=2", "colon"]),
        ("zonemode=zbd zonesize=64k", &["zonemode=zbd", "strided"]),
        ("create_only=1", &["create_only", "drop"]),
        ("iodepth=65536", &["iodepth=65536", "limit of 65535"]),
        ("bs=1025m size=2g", &["bs=1074790400", "1073741824"]),
        ("bssplit=4k/99:2g/1 size=2g", &["bs=2147483648", "1073741824"]),
        ("role=server iodepth=65536", &["iodepth=65536", "limit of 65535"]),
        ("role=server connections=4097", &["connections=4097", "from 1 to 4096"]),
        ("role=server connections=64", &["size=131072", "connections=64", "raise size"]),
        ("role=server size=1000t", &["size=1099511627776000", "lower size"]),
        ("role=server nrfiles=2", &["nrfiles=2", "numjobs"]),
        ("role=server flow=1", &["flow", "client's section"]),
        ("role=server create_only=1", &["create_only", "drop"]),
    ]);
}

#[test]
fn a_client_that_does_not_fit_the_workspace_is_told_both_sizes() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let server = server.with("connections=16 size=16m busy_wait_polling=0");
    let _server = lab.fio([server]).listening();
    let workspace = "workspace of 1048576 bytes";
    #[rustfmt::skip]
    assert_refused(&lab, &client.without("size"), &[
        ("size=2m", &["size=2097152", workspace]),
        ("size=2m rw=read continue_on_error=all", &["size=2097152", workspace]),
        ("filesize=2m", &["size=2097152", workspace]),
        ("offset=1m", &["offset=1048576", workspace]),
        ("offset=5g time_based runtime=1h", &["offset=5368709120", workspace]),
        ("offset=768k size=512k", &["size=524288", "offset=786432", workspace]),
        ("offset=75% size=512k", &["size=524288", "offset=786432", workspace]),
        ("bs=2m", &["bs=2097152", workspace]),
        ("rw=rw bs=4k,2m", &["bs=2097152", workspace]),
    ]);
}

#[test]
fn a_client_whose_buffers_fio_could_not_get_writes_nothing() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let _server = lab.fio([server.with("busy_wait_polling=0")]).listening();
    let run = lab.fio([client.with("iomem=mmap:no/folder")]).run();
    let run = run.failed_with(&[]);
    let job = run.job("client");
    assert!(job.count("error") != 0 && job.written() == 0, "{run}");
    // Later releases do not carry on to the engine.
    if run.json().text("fio version") <= "fio-3.33" {
        run.assert_said("client", &["error: ", "buffers", "iodepth x bs"]);
    }
}

#[test]
fn a_port_in_use_is_refused_and_its_server_is_not_disturbed() {
    let lab = Lab::new();
    let port = lab.port();
    let first = lab.fio([lab.server(port)]).listening();
    let in_use = format!("port={port} is in use");
    assert_refused(&lab, &lab.server(port), &[("", &[&in_use, "another port"])]);
    lab.fio([lab.client(port)]).run().succeeded();
    first.finish().succeeded();
}

#[test]
fn an_end_that_cannot_start_releases_the_other_end_in_the_same_fio() {
    let lab = Lab::new();
    let ((server, client), (lone_server, lone_client)) = (lab.pair(), lab.pair());
    let bad_client = lab.fio([lone_server, client.with("rw=trim")]).start();
    let lone_client = lone_client
        .set("port", lab.port())
        .with("connect_timeout=1h");
    let bad_server = lab.fio([server.with("filename=slip"), lone_client]).start();
    let stopped_waiting = "another job of this fio failed to start";
    (bad_client.finish()).failed_with(&["rw=trim", stopped_waiting]);
    (bad_server.finish()).failed_with(&["filename=slip", stopped_waiting]);
}

#[test]
fn an_address_with_no_rdma_device_is_refused_with_the_alternatives() {
    let lab = Lab::new();
    let has_no_device = !Path::new("/sys/class/infiniband").exists();
    let usable = match guest::inside() {
        true => "Usable addresses on this host: 192.0.2.1 (d0), 2001:db8::1 (d0)",
        false if has_no_device => "Usable addresses on this host: none",
        false => "Usable addresses on this host: ",
    };
    let pieces = ["serverip=", usable, "rdma link add", "transport=shm"];
    let options: Vec<_> = ["127.0.0.1", "[::1]", "localhost", "0.0.0.0", "::"]
        .iter()
        .flat_map(|host| ["client", "server"].map(|role| format!("role={role} serverip={host}")))
        .collect();
    let cases: Vec<Case> = options.iter().map(|text| (&**text, &pieces[..])).collect();
    assert_refused(&lab, &lab.client(lab.port()).with("transport=rdma"), &cases);
}

#[test]
#[ignore = "needs the guest"]
fn what_is_beyond_the_device_is_refused_on_soft_roce() {
    guest::require();
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let _server = lab.fio([server.with("size=16m")]).listening();
    #[rustfmt::skip]
    assert_refused(&lab, &client, &[
        ("iodepth=65535 bs=1", &["limit of rxe0", "lower iodepth"]),
        ("role=server iodepth=65535 bs=1", &["limit of rxe0", "lower iodepth"]),
        ("role=server size=1000t", &["size=1099511627776000", "lower size"]),
        ("role=server serverip=192.0.2.2", &["serverip=192.0.2.2", "192.0.2.1 (d0)"]),
    ]);
    // Apart, because a failed server would end this client's wait for its own.
    let large = "bs=16m size=16m";
    let limit = lab.shell("ibv_devinfo -v | sed -n 's/.*max_msg_sz://p'");
    match limit.trim() {
        "0x800000" => {
            let pieces = ["bs=16777216", "limit of rxe0", "8388608"];
            assert_refused(&lab, &client, &[(large, &pieces)]);
        }
        // Newer kernels take more than the engine does.
        "0x80000000" => {
            let run = lab.fio([client.with(large)]).run().succeeded();
            assert_eq!(run.job("client").written(), 16 * MIB);
        }
        other => panic!("rxe0 takes messages of {other} bytes"),
    }
}

#[test]
#[ignore = "needs the guest"]
fn a_low_limit_on_locked_memory_is_named_on_rdma() {
    guest::require();
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let large = lab.server(lab.port()).with("size=8m");
    let _server = lab.fio([server]).start();
    // Root is exempt from the limit for as long as it has this capability.
    let limited = "setpriv --bounding-set=-ipc_lock prlimit --memlock=2097152";
    let fio = lab.fio([large, client.with("bs=128k iodepth=64")]);
    let run = fio.under(limited.split(' ')).run().failed_with(&[]);
    for (job, needed) in [("server", "8388608 bytes"), ("client", "iodepth x bs")] {
        run.assert_said(job, &[needed, "2097152 bytes", "ulimit -l unlimited"]);
    }
}
