//! Clients that share server threads, with each other and with a background stream.

use harness::{Lab, guest};
use serde_json::Value;

use crate::{
    common::{samples::answer, *},
    sshd::{Sshd, with_ssh},
};

fn records(lab: &Lab, row: &Row, side: &str, count: usize) -> Vec<Value> {
    let record = |n| saved(lab, row, 1, &format!("{side}.report.{n}.json")).parse();
    (0..count).map(|n| record(n).unwrap()).collect()
}

/// How many slices of each server thread have been written to, from the least.
fn used_slices(lab: &Lab, row: &Row, side: &str, threads: usize) -> Vec<usize> {
    let used = |record: &Value| {
        let all = record["connections"].as_array().unwrap().iter();
        all.filter(|it| it["bytes"].as_u64() > Some(0)).count()
    };
    let mut all = Vec::from_iter(records(lab, row, side, threads).iter().map(used));
    all.sort();
    all
}

fn written(job: &Value, name: &str) -> f64 {
    job["write"][name].as_f64().unwrap()
}

#[test]
fn clients_share_server_threads_unevenly_beside_a_background_stream() {
    let lab = Lab::alone();
    let axes = "threads = 3\nserver_threads = [2, 4]\nreplicas = 3\nquorum = 'majority'\n\
                objective = 'mean < 10s'\nbreakdown = true\nfio = { random_distribution = 'Zipf:1.20' }\n\
                background = { block_size = '16k', depth = 2, method = 'copy' }";
    let runtime = if guest::inside() { "3s" } else { "300ms" };
    let plan = plan(1, runtime, axes).replace("'block_size'", "'server_threads'");
    let ramp = format!("ramp_time = {}", if guest::inside() { 3 } else { 0 });
    let run = sweep(&lab, lab.ports(22), &plan.replace("ramp_time = 0", &ramp))
        .arg("--local")
        .run()
        .succeeded();
    let rows = report_rows(&lab);
    assert_eq!(column(&rows, "status"), ["ok", "not possible"], "{run}");
    let row = &rows[0];
    assert_eq!(
        ["quorum", "background", "fio", "server_flush_us"].map(|it| &*row[it]),
        [
            "2",
            "method=copy block_size=16384 depth=2",
            "random_distribution=zipf:1.2",
            ""
        ]
    );
    for side in ["target", "target-2", "target-3"] {
        assert_eq!(used_slices(&lab, row, side, 2), [2, 3], "{side}");
    }

    let json = saved(&lab, row, 1, "client-1.json");
    let (clients, background) = (jobs(&json, "client"), jobs(&json, "background"));
    assert_eq!((clients.len(), background.len()), (3, 2));
    let sum = |jobs: &[Value]| jobs.iter().map(|it| written(it, "bw_bytes") / 1e6).sum();
    assert_figure(row, "bandwidth_mb_s", sum(&clients));
    assert_figure(row, "background_mb_s", sum(&background));
    let rates = clients.iter().map(|it| written(it, "iops") / 1e3);
    assert_figure(row, "slowest_client_kiops", rates.fold(f64::MAX, f64::min));
    let distribution = |job: &Value| job["job options"]["random_distribution"].clone();
    assert_eq!(distribution(&clients[2]), "zipf:1.2");
    assert_eq!(distribution(&background[0]), Value::Null);
    let names = records(&lab, row, "client-1", 5).into_iter();
    let mut kinds = names
        .clone()
        .map(|it| (it["job"]["name"] == "client", it["breakdown"].is_object()));
    assert!(kinds.all(|(is_measured, has_breakdown)| is_measured == has_breakdown));
    assert_eq!(
        Vec::from_iter(names.map(|it| it["job"]["name"].clone())),
        ["client", "client", "client", "background", "background"],
        "the background stream ends last"
    );

    let all = figures(&lab, "results", &[]);
    assert_eq!(all["sweeps"][0]["sharing"][0]["clients"], 1, "{all}");
    assert!(answer(&all, "Sharing").contains(": 1 client (3 on 2 threads), the most"));
    assert!(report_page(&lab).contains("Background bandwidth"));
}

#[test]
fn hosts_on_shm_share_a_thread_and_each_client_keeps_to_its_part_of_a_file() {
    let lab = Lab::alone();
    let hosts = [(); 3].map(|()| FioServer::start(&lab, lab.program("fio")));
    let (size, slices) = (1 << 20, 7);
    let file = lab.file("disk", vec![b'x'; (slices + 2) * size]);
    let axes = "threads = 2\nserver_threads = 3\nblock_size = '64k'\npattern = 'sequential'\n\
                fio = { zero_buffers = true }\n\
                background = { block_size = '1m', fio = { zero_buffers = true } }";
    let plan = plan(1, "1s", axes).replace("ramp_time = 0", "ramp_time = 2");
    across(sweep(&lab, lab.ports(9), &plan), &hosts)
        .args(["--yes", "--offset", "1m", "--workspace"])
        .arg(&file)
        .run()
        .succeeded();
    let row = &report_rows(&lab)[0];
    assert_eq!(used_slices(&lab, row, "target", 3), [2, 2, 3]);
    assert!(number(row, "background_mb_s") > 0.0);
    let bytes = std::fs::read(file).unwrap();
    let is_written = Vec::from_iter(bytes.chunks(size).map(|it| it[0] == 0));
    assert_eq!(is_written, [&[false][..], &[true; 7], &[false]].concat());
    assert_eq!(bytes[(slices + 1) * size..], vec![b'x'; size]);
}

#[test]
fn a_background_stream_on_shm_ends_with_the_clients_of_an_ssh_host() {
    let lab = Lab::alone();
    let client = Sshd::start(&lab, "a", "");
    let plan = plan(
        1,
        "300ms",
        "background = { block_size = '64k', read_percent = 50 }",
    );
    with_ssh(&lab, sweep(&lab, lab.ports(3), &plan))
        .args(["--shm", "--target", "local", "--client", &client.host])
        .run()
        .succeeded();
    let row = &report_rows(&lab)[0];
    let json = saved(&lab, row, 1, "client-1.json");
    assert_agrees_with_fio(row, &json);
    let job = &jobs(&json, "background")[0];
    let bytes = written(job, "bw_bytes") + job["read"]["bw_bytes"].as_f64().unwrap();
    assert_figure(row, "background_mb_s", bytes / 1e6);
}

#[test]
fn fio_takes_every_option_that_a_plan_may_set_on_shm() {
    let lab = Lab::new();
    let axes = "fio = [\n\
        { blockalign = 512, percentage_random = 80, randrepeat = true, randseed = 7, random_distribution = 'zoned:80/20:20/80' },\n\
        { buffer_compress_percentage = 50, buffer_compress_chunk = '1k', dedupe_percentage = 10, refill_buffers = 1, random_distribution = 'pareto:0.9' },\n\
        { thinktime = '1ms', thinktime_blocks = 8, random_distribution = 'normal:10' }]\n\
        [[study]]\nshow = 'latency'\nagainst = 'rate'\nwait = 'blocking'\nrate = '10k'\nfio.rate_process = 'poisson'";
    sweep(&lab, lab.ports(2), &plan(1, briefly(), axes))
        .arg("--local")
        .run()
        .succeeded();
    let rows = report_rows(&lab);
    assert_eq!(column(&rows, "status"), ["ok"; 4]);
    for row in &rows {
        let job = &jobs(&saved(&lab, row, 1, "client-1.json"), "client")[0];
        for (name, value) in row["fio"].split(' ').map(|it| it.split_once('=').unwrap()) {
            let name = name.replace("blockalign", "ba");
            assert_eq!(job["job options"][&name], value, "{name}");
        }
    }
}
