//! The ways in which people start a first run, and the numbers that it prints.

use crate::cards::FAMILIES;
use harness::{Json, KIB, Lab, MIB, Process, checkout, guest, library, release_folder};
use std::fs;

#[test]
fn one_command_line_runs_both_ends_on_shm() {
    let lab = Lab::new();
    let command = format!(
        "cd \"$0\" && LD_LIBRARY_PATH=$PWD exec fio --ioengine=external:libfiorpma.so --transport=shm --port={} \
         --name=server --role=server --size=4m --name=client --role=client --rw=write",
        lab.port()
    );
    let shell = lab.program("sh").args(["-c", &command]);
    let run = shell.arg(release_folder()).run().succeeded();
    assert_eq!(run.stdout.matches("(4096KiB/").count(), 2, "{run}");
}

#[test]
fn make_run_picks_a_transport_and_says_which() {
    let lab = Lab::alone();
    let script = lab.program(checkout().join("packaging/run-local"));
    let script = script.env("CARGO_TARGET_DIR", release_folder().parent().unwrap());
    let script = script.env("FIORPMA_PORT", lab.port().to_string());
    let run = script.arg("--output-format=json").run().succeeded();

    // A host may have a card of its own, so only the guest's choice is known beforehand.
    let on_rdma = run.stderr.starts_with("Running on RDMA device");
    assert!(
        on_rdma || (lab.transport() == "shm" && run.stderr.contains("running on shm")),
        "{run}"
    );
    run.assert_said(
        "client",
        &[if on_rdma {
            "transport=rdma"
        } else {
            "transport=shm"
        }],
    );
    let (client, server) = (run.job("client"), run.job("server"));
    assert!(client.written() > 0);
    assert_eq!(client.written(), server.written());
    assert_ne!(
        client.count("groupid"),
        server.count("groupid"),
        "fio sums a group's bytes"
    );
}

/// One end of the README's job for two hosts, on a port of its own and on DRAM.
pub fn readme_job(lab: &Lab, end: &str, port: u16) -> harness::Fio {
    let readme = fs::read_to_string(checkout().join("README.md")).unwrap();
    let prompt = format!("{end}$ fio ");
    let command = readme.lines().find_map(|line| line.strip_prefix(&prompt));
    let words = command.expect("the README has that job").split_whitespace();
    // The guest has no room for a GiB in each of the servers, and no CPUs for them all to spin.
    let words = words.filter(|word| !word.starts_with("--filename="));
    let words = words.map(|word| word.replace("--size=1g", "--size=4m"));
    let words = words.map(|word| word.replace("--runtime=20", "--runtime=3"));
    let fio = lab.bare_fio().args(words).arg(format!("--port={port}"));
    fio.env("LD_LIBRARY_PATH", release_folder())
}

#[test]
#[ignore = "needs the guest"]
fn make_run_and_the_readmes_job_outlast_ten_quiet_seconds_on_every_family_on_rdma() {
    guest::require();
    let lab = Lab::alone();
    let runs = FAMILIES.map(|family| {
        let script = lab.program(checkout().join("packaging/run-local"));
        let script = script.env("CARGO_TARGET_DIR", release_folder().parent().unwrap());
        let script = script.env("FIORPMA_PORT", lab.port().to_string());
        let port = lab.port();
        let ends = [
            script.arg("--output-format=json"),
            readme_job(&lab, "server", port),
            readme_job(&lab, "client", port),
        ];
        ends.map(|fio| fio.on_stand_in(&format!("{family} pausing")).start())
    });
    for ends in runs {
        let [local, server, client] = ends.map(Process::finish).map(|it| it.succeeded());
        for (server, client) in [(&local, &local), (&server, &client)] {
            let job = client.job("client");
            client.assert_said("client", &["transport=rdma"]);
            assert!(job.count("job_runtime") >= 10_000, "{client}");
            assert!(job.written() > 0 && job.written() == server.job("server").written());
            assert!(server.asked_of_card("probes") > 0, "{server}");
            assert_eq!(server.asked_of_card("leftovers"), 0);
        }
    }
}

#[test]
fn enghelp_lists_every_option_on_shm() {
    let lab = Lab::new();
    let help = lab
        .program("fio")
        .arg(format!("--enghelp={}", library().display()))
        .run();
    let options = "role transport serverip port rdma_api inline_size tos sourceip relaxed_ordering ack_timeout comp_vector token busy_wait_polling spin_time wire cq_mod connect_timeout \
        io_timeout announce report_file method persist shared_port direct_write_to_pmem connections keep_serving staging_size disk_flush queue_pairs";
    for option in options.split_whitespace() {
        let listed = |line: &str| line.split([' ', ':']).next() == Some(option);
        assert!(help.stdout.lines().any(listed), "no {option} in {help}");
    }
}

#[test]
fn forked_and_threaded_pairs_report_true_numbers() {
    let lab = Lab::new();
    lab.in_both_modes(|mode| {
        for (jobs, work) in [
            ("thread=0", "sync=1"),
            ("thread=1", "rw=randwrite iodepth=8"),
        ] {
            let (server, client) = lab.pair();
            let pair = [server, client.with(work)].map(|job| job.with(mode).with(jobs));
            let run = lab.fio(pair).run().succeeded();

            let (server, client) = (run.job("server"), run.job("client"));
            assert_eq!(
                (client.written(), server.written(), server.read()),
                (128 * KIB, 128 * KIB, 0)
            );
            assert_eq!(client.count("write.clat_ns.N"), 32);
            client.assert_latencies_add_up("write");

            assert!(run.stdout.starts_with('{'), "stdout is fio's alone: {run}");
            let transport = format!("transport={}", lab.transport());
            for job in ["server", "client"] {
                run.assert_said(
                    job,
                    &[
                        &transport,
                        "device=",
                        "method=gpspm",
                        "wire=",
                        "DRAM (not persistent)",
                    ],
                );
            }
        }
    });
}

#[test]
fn a_server_ignores_the_workload_that_it_inherits_on_shm() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let global = harness::Job::new("global")
        .with("rw=randread bs=512 verify=crc32c verify_state_save=0 rate_iops=1 ramp_time=60 number_ios=1");
    let client = client.with("bs=4k rate_iops=0 ramp_time=0 number_ios=0");
    let run = lab.fio([global, server, client]).run().succeeded();
    assert_eq!(
        (run.job("server").written(), run.job("server").read()),
        (128 * KIB, 0)
    );
}

#[test]
fn clones_pair_up_on_consecutive_ports_on_shm() {
    let lab = Lab::new();
    let port = lab.ports(3);
    let pair = [
        lab.server(port),
        lab.client(port).without("size").with("bs=64k"),
    ];
    let run = lab
        .fio(pair.map(|job| job.with("numjobs=3 busy_wait_polling=0")))
        .run()
        .succeeded();
    for job in ["server", "client"] {
        let written: Vec<_> = run.jobs(job).iter().map(Json::written).collect();
        assert_eq!(
            written, [MIB; 3],
            "a client's size defaults to the workspace's"
        );
        for clone in 0..3 {
            let name = format!("{job}.{clone}");
            run.assert_said(&name, &[&format!("port {}", port + clone)]);
            assert_eq!(run.report(&name).count("job.clone"), u64::from(clone));
        }
    }
}

#[test]
fn the_client_may_start_first() {
    let lab = Lab::new();
    let (server, client) = lab.pair();
    let mut client = lab.fio([client]).start();
    client.wait_for("waiting for the server");
    let server = lab.fio([server]).run().succeeded();
    assert_eq!(
        client.finish().succeeded().job("client").written(),
        128 * KIB
    );
    assert_eq!(server.job("server").written(), 128 * KIB);
}

#[test]
fn a_client_gives_up_after_connect_timeout() {
    let lab = Lab::new();
    let port = lab.port();
    let client = lab.client(port).with("connect_timeout=300ms");
    lab.fio([client])
        .run()
        .failed_with(&["connect_timeout", &port.to_string()]);
}
