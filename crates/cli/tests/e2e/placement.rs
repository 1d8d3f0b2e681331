//! Jobs run on their card's NUMA node. A fio whose records name one stands in for such a host.

use std::fs;

use harness::Lab;
use serde_json::json;

use crate::{common::*, script::script};

#[test]
fn jobs_on_shm_follow_the_node_that_their_records_name_and_resume_only_there() {
    let lab = Lab::new();
    let (port, cpu) = (lab.ports(2), rustix::thread::sched_getcpu().to_string());
    let with_cpus = |cpus: &str| {
        let node = format!(r#"s/"card":null/"card":1,"card_cpus":"{cpus}"/"#);
        let body =
            format!("{{ fio \"$@\" 2>&1 >&3 | sed -u '{node}' >&2; }} 3>&1 | sed -u '{node}'");
        let command = sweep(&lab, port, &plan(1, briefly(), "baseline = 'local'"));
        command
            .args(["--local", "--fio"])
            .arg(script(&lab, "numa-fio", &body))
            .run()
    };
    let job_files = || {
        let rows = report_rows(&lab);
        [(0, "target.fio"), (0, "client-1.fio"), (1, "target.fio")]
            .map(|(row, name)| saved(&lab, &rows[row], 1, name))
    };

    with_cpus(&cpu).succeeded();
    for jobs in job_files() {
        assert!(jobs.contains(&format!("cpus_allowed={cpu}\n")), "{jobs}");
    }
    let page = report_page(&lab);
    assert!(page.contains(&format!("jobs on CPUs {cpu} of NUMA node 1, with the card")));
    assert!(page.contains("with their card on node 1"));
    assert_eq!(
        figures(&lab, "results", &[])["sweeps"][0]["placement"][1],
        json!({"role": "client", "host": "local", "cpus": cpu, "card_node": 1})
    );

    fs::remove_dir_all(lab.path("results/runs/blocking")).unwrap();
    with_cpus("").failed_with(&["site.cards.cpus"]);
    with_cpus(&cpu).succeeded();
    assert!(job_files().iter().all(|it| it.contains("cpus_allowed")));

    fs::remove_dir_all(lab.path("results")).unwrap();
    with_cpus("").succeeded();
    assert!(job_files().iter().all(|it| !it.contains("cpus_allowed")));
    assert!(report_page(&lab).contains("fio may use no CPU of its NUMA node 1"));
}
