//! Logs and replicas as axes of a sweep.

use std::fs;

use harness::{Lab, MIB};
use serde_json::Value;

use crate::common::*;

#[test]
fn local_servers_keep_equal_logs_side_by_side_in_the_workspace_on_shm() {
    let lab = Lab::new();
    let file = lab.file("data", vec![0xa5; 4 * MIB as usize]);
    let axes = "append_log = true\nreplicas = 3\nquorum = 2\nread_percent = [0, 50]";
    let command = sweep(&lab, lab.ports(4), &plan(1, briefly(), axes));
    let run = command
        .args(["--local", "--yes", "--workspace"])
        .arg(&file)
        .run()
        .succeeded();
    assert!(run.stderr.contains("overwrites up to 3 MiB"), "{run}");
    let rows = report_rows(&lab);
    assert_eq!(column(&rows, "status"), ["ok", "not possible"]);
    assert_agrees_with_fio(&rows[0], &saved(&lab, &rows[0], 1, "client-1.json"));
    assert!(saved(&lab, &rows[0], 1, "client-1.log").contains("3 servers, quorum=2"));
    assert!(report_page(&lab).contains("Replicas on one machine."));

    let bytes = fs::read(file).unwrap();
    let slices = Vec::from_iter(bytes.chunks(MIB as usize));
    let tail = u64::from_le_bytes(slices[2][MIB as usize - 4096..][..8].try_into().unwrap());
    let third = &jobs(&saved(&lab, &rows[0], 1, "target-3.json"), "server")[0];
    assert!(tail > 0 && third["write"]["io_bytes"] == tail);
    assert!(slices[0] == slices[1] && slices[1] == slices[2]);
    assert!(slices[3].iter().all(|&byte| byte == 0xa5));
}

#[test]
fn each_target_is_a_server_and_a_point_that_needs_more_is_left_out() {
    let lab = Lab::alone();
    let servers = [(); 2].map(|()| FioServer::start(&lab, lab.program("fio")));
    let command = sweep(&lab, lab.ports(3), &plan(1, briefly(), "replicas = [2, 3]"));
    let second = match harness::guest::inside() {
        true => vec!["--address", harness::guest::IPV6_ADDRESS],
        false => vec![],
    };
    let command = across(command, &servers[..1]).args(second);
    command
        .args(["--target", &servers[1].address])
        .run()
        .succeeded();
    let rows = report_rows(&lab);
    assert_eq!(column(&rows, "status"), ["ok", "not possible"]);
    assert!(rows[1]["remarks"].contains("3 servers need --target"));
    let record: Value = saved(&lab, &rows[0], 1, "client-1.report.0.json")
        .parse()
        .unwrap();
    assert_eq!(record["servers"].as_array().unwrap().len(), 2);
    assert!(saved(&lab, &rows[0], 1, "target-2.log").contains("listening on"));
    assert!(report_page(&lab).contains(&servers[1].address));
}

#[test]
fn a_dry_run_on_shm_hosts_gives_each_server_its_own_address_ports_and_bytes() {
    let lab = Lab::new();
    let dry_run = |axes: &str, flags: &str| {
        let command = sweep(&lab, 7000, &plan(2, "1s", axes)).arg("--dry-run");
        command.args(flags.split(' ')).run()
    };
    let two =
        "--target a --address 192.0.2.1 --target b --address 2001:db8::2 --workspace /dev/dax0.0";
    let printed = dry_run("replicas = [2, 3]\nthreads = 4", two)
        .succeeded()
        .stdout;
    for words in [
        "serverip=2001:db8::2\nport=7004\n",
        "offset=4194304\n",
        "replicas=[2001:db8::2]:7004\n",
        "# 1 point to measure, and 1 left out.\n# 2 runs in all, about 7 s.\n",
        "# It takes 8 ports, from 7000 to 7007.\n",
        "# It overwrites up to 8 MiB of /dev/dax0.0 on b,8765, from byte 0.\n",
    ] {
        assert!(printed.contains(words), "no {words:?} in {printed}");
    }
    dry_run("", two).failed_with(&["no point of the plan has replicas = 2"]);
    dry_run("replicas = 2", "--target a --target b --address c")
        .failed_with(&["--address is given 1 time for 2 targets"]);
}

#[test]
fn a_quorum_above_its_replicas_on_shm_is_listed_as_not_possible() {
    let lab = Lab::new();
    let plan = plan(1, briefly(), "replicas = [1, 2]\nquorum = 2");
    sweep(&lab, lab.ports(3), &plan)
        .arg("--local")
        .run()
        .succeeded();
    let why = "quorum of 2 cannot be reached with 1 server";
    let rows = report_rows(&lab);
    assert_eq!(column(&rows, "status"), ["not possible", "ok"]);
    assert!(rows[0]["remarks"].contains(why) && report_page(&lab).contains(why));
    let report = fiorpma(&lab).arg("report").arg(lab.path("results"));
    report.run().succeeded();
}
