use std::path::Path;

use harness::{Lab, wait_until};

use crate::common::*;

fn servers<const N: usize>(lab: &Lab) -> [FioServer; N] {
    [(); N].map(|()| FioServer::start(lab, lab.program("fio")))
}

#[test]
fn several_client_hosts_are_reported_each_and_in_total() {
    let lab = Lab::alone();
    let servers = servers::<3>(&lab);
    across(sweep(&lab, lab.ports(3), &plan(1, "400ms", "")), &servers)
        .run()
        .succeeded();

    let rows = report_rows(&lab);
    let [total, hosts @ ..] = &rows[..] else {
        panic!("no rows")
    };
    assert_eq!((&*total["host"], hosts.len()), ("total", 2));
    for (index, host) in (1..).zip(hosts) {
        assert!(
            host["host"].contains(&servers[index].address)
                && report_page(&lab).contains(&host["host"])
        );
        assert_agrees_with_fio(host, &saved(&lab, host, 1, &format!("client-{index}.json")));
    }
    let sum = |of: &dyn Fn(&Row) -> f64| hosts.iter().map(of).sum::<f64>();
    assert_figure(
        total,
        "bandwidth_mb_s",
        sum(&|host| number(host, "bandwidth_mb_s")),
    );
    assert_figure(
        total,
        "mean_us",
        sum(&|host| number(host, "mean_us") * number(host, "ios")) / number(total, "ios"),
    );
    assert!(saved(&lab, total, 1, "target.report.1.json").contains("\"fences\""));
}

#[test]
fn every_host_that_is_not_ready_on_shm_is_named_before_anything_runs() {
    let lab = Lab::new();
    // The plugin's path leads through each fio server's own folder, and only one of those has it.
    let in_folder = |folder: &Path| {
        FioServer::start(
            &lab,
            lab.program("fio")
                .under([Path::new("env"), Path::new("-C"), folder]),
        )
    };
    let hosts = [
        in_folder(harness::release_folder()),
        in_folder(Path::new("/")),
    ];
    let nobody = format!("127.0.0.1,{}", lab.port());
    let command = across(sweep(&lab, lab.ports(3), &plan(1, briefly(), "")), &hosts);
    let run = command
        .args([
            "--client",
            &nobody,
            "--remote-plugin",
            "/proc/self/cwd/libfiorpma.so",
        ])
        .run();
    let lacks_plugin = format!("client {}: fio cannot load the plugin", hosts[1].address);
    let run = run.failed_with(&[
        &lacks_plugin,
        &format!("client {nobody}: it cannot be reached"),
    ]);
    assert!(
        !run.stderr.contains(&hosts[0].address) && !lab.path("results").exists(),
        "{run}"
    );
}

#[test]
fn several_clients_on_shm_never_start_while_a_stranger_has_one_of_the_ports() {
    let lab = Lab::new();
    let (servers, port) = (servers::<3>(&lab), lab.ports(4));
    let stranger = lab
        .fio([lab.server(port + 3).with("busy_wait_polling=0")])
        .listening();
    let run = across(
        sweep(&lab, port, &plan(1, briefly(), "threads = 2")),
        &servers,
    )
    .run();
    run.failed_with(&["nothing was run", &format!("port={} is in use", port + 3)]);
    assert_eq!(stranger.interrupt().report("server").counter("clients"), 0);
}

#[test]
fn ctrl_c_on_shm_ends_the_jobs_on_other_hosts_too() {
    let lab = Lab::new();
    let mut servers = servers::<2>(&lab);
    let port = lab.ports(2);
    let mut sweep = across(
        sweep(&lab, port, &plan(1, "1h", "load = 10\nrate = 100")),
        &servers,
    )
    .start();
    sweep.wait_for("1/1, ");
    wait_for_a_connection(port);
    assert_eq!(sweep.interrupt().code(), Some(130));
    wait_until("only the fio servers to be left", || {
        servers
            .iter()
            .all(|server| server.process.pids().len() == 1)
            .then_some(())
    });
    assert!(servers.iter_mut().all(|server| server.process.is_running()));
}
