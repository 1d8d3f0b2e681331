use std::fs;

use harness::{Lab, MIB, guest};

use crate::common::*;

#[test]
fn a_file_on_shm_is_written_only_after_a_yes_and_only_where_announced() {
    let lab = Lab::new();
    let original = vec![0xa5; 3 * MIB as usize];
    let file = lab.file("pci-0000:01 data", &original);
    let answering = |answer: &str| {
        let command = sweep(&lab, lab.ports(2), &plan(1, briefly(), ""))
            .args(["--local", "--offset", "1m", "--workspace"])
            .arg(&file);
        command
            .under(["sh", "-c", "printf \"$0\" | \"$@\"", answer])
            .run()
    };
    for answer in ["", "\n", "no\n"] {
        answering(answer).failed_with(&[
            &format!(
                "up to 1 MiB of {} on this host, from byte 1048576",
                file.display()
            ),
            "give --yes",
        ]);
        assert!(fs::read(&file).unwrap() == original && !lab.path("results").exists());
    }
    answering("Yes\n").succeeded();
    let untouched = fs::read(&file)
        .unwrap()
        .chunks(MIB as usize)
        .map(|part| part.iter().all(|&byte| byte == 0xa5))
        .collect::<Vec<_>>();
    assert_eq!(untouched, [true, false, true]);
}

#[test]
fn a_report_on_shm_says_that_the_target_skipped_its_flushes() {
    let lab = Lab::new();
    let command = sweep(&lab, lab.ports(2), &plan(1, briefly(), "")).arg("--local");
    command.env("PMEM_NO_FLUSH", "1").run().succeeded();
    assert!(report_page(&lab).contains("CPU flushes were skipped"));
}

#[test]
fn a_mistyped_workspace_on_shm_is_not_created() {
    let lab = Lab::new();
    let command = sweep(&lab, lab.ports(2), &plan(1, briefly(), "")).args([
        "--local",
        "--yes",
        "--workspace",
    ]);
    command
        .arg(lab.path("dax9.0"))
        .run()
        .failed_with(&["nothing was run", "dax9.0"]);
    assert!(!lab.path("dax9.0").exists());
}

#[test]
fn a_workspace_on_shm_that_is_too_small_for_the_last_point_is_refused_before_the_first() {
    let lab = Lab::new();
    let original = vec![0xa5; 2 * MIB as usize];
    let file = lab.file("small", &original);
    sweep(&lab, lab.ports(4), &plan(1, briefly(), "threads = [1, 3]"))
        .args(["--local", "--yes", "--workspace"])
        .arg(&file)
        .run()
        .failed_with(&[
            "up to 3 MiB",
            "nothing was run",
            "--workspace=",
            "it has 2097152 bytes",
            "lower the plan's size or --offset",
        ]);
    assert!(fs::read(&file).unwrap() == original && !lab.path("results").exists());
}

#[test]
#[ignore = "needs the guest"]
fn apm_on_pmem_runs_only_with_direct_writes() {
    let lab = Lab::alone();
    let device = guest::device_dax();
    let command = |methods| {
        sweep(&lab, lab.ports(2), &plan(1, briefly(), methods))
            .args(["--local", "--yes", "--workspace"])
            .arg(&device)
    };
    command("method = ['gpspm', 'apm']").run().succeeded();
    let rows = report_rows(&lab);
    assert_eq!(
        (column(&rows, "status"), &*rows[0]["backing"]),
        (vec!["ok", "not possible"], "devdax")
    );
    assert_eq!(rows[0]["persistent"], "true");
    assert!(report_page(&lab).contains("persistent, but the firmware names no persistence domain"));
    assert!(
        rows[1]["remarks"].contains("--direct-write-to-pmem")
            && !report_page(&lab).contains("not persistent memory")
    );

    fs::remove_dir_all(lab.path("results")).unwrap();
    command("method = 'apm'")
        .arg("--direct-write-to-pmem")
        .run()
        .succeeded();
    let row = &report_rows(&lab)[0];
    assert_eq!((&*row["status"], &*row["persistent"]), ("ok", "false"));
    assert!(report_page(&lab).contains("writes were not persistent."));
}
