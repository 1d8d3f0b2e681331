use std::fs;

use harness::Lab;

use crate::common::*;

#[test]
fn every_threads_logs_on_shm_reach_its_runs_folder_and_no_other() {
    let lab = Lab::alone();
    let servers = [(); 2].map(|()| FioServer::start(&lab, lab.program("fio")));
    let plan = plan(1, "600ms", "threads = 2\nbaseline = 'local'");
    let sweep = across(sweep(&lab, lab.ports(4), &plan), &servers).args(["--client", "local"]);
    let sweep = sweep.start();
    let mut folders = Vec::from_iter(servers.iter().map(|it| it.process.folder().to_owned()));
    folders.push(sweep.folder().into());
    sweep.finish().succeeded();

    let rows = report_rows(&lab);
    let (remote, local) = (&rows[0], rows.last().unwrap());
    for (row, side, role, threads) in [
        (remote, "client-1", "client", 2),
        (remote, "client-2", "client", 2),
        (local, "target", "local", 4),
    ] {
        let jobs = jobs(&saved(&lab, row, 1, &format!("{side}.json")), role);
        let worst = |thread| {
            let log = saved(&lab, row, 1, &format!("{side}.lat.{thread}.log"));
            let values = log
                .lines()
                .map(|it| it.split(", ").nth(1).unwrap().parse::<u64>().unwrap());
            values.max()
        };
        let maxima = jobs.iter().map(|it| it["write"]["lat_ns"]["max"].as_u64());
        assert_eq!(
            Vec::from_iter((0..threads).map(worst)),
            Vec::from_iter(maxima),
            "{side}"
        );
    }
    for chart in ["I/O rate over the run", "Worst latency in each 10 ms"] {
        assert!(report_page(&lab).contains(chart), "{chart}");
    }
    for file in folders.iter().flat_map(|it| fs::read_dir(it).unwrap()) {
        let name = file.unwrap().file_name();
        assert!(!name.to_string_lossy().contains(".log"), "{name:?}");
    }
}
