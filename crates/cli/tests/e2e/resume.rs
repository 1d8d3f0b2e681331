use std::{fs, path::Path};

use harness::{Lab, Signal, wait_until};

use crate::common::*;

#[test]
fn ctrl_c_on_shm_leaves_no_fio_and_the_same_command_finishes_the_interleaved_rounds() {
    let lab = Lab::alone();
    let port = lab.ports(2);
    let command = || sweep(&lab, port, &plan(2, "300ms", "block_size = [256, 512]")).arg("--local");
    let mut first = command().start();
    first.wait_for("2/4, ");
    let family = wait_until("both fio processes", || {
        Some(first.pids()).filter(|pids| pids.len() >= 3)
    });
    // Held still, so that it is in mid-sweep however slow this test is.
    first.signal(Signal::STOP);
    command().run().failed_with(&["another sweep is using"]);
    first.signal(Signal::INT);
    first.signal(Signal::CONT);
    let stopped = first.finish().failed_with(&["The same command resumes"]);
    assert_eq!(stopped.code(), Some(130));
    assert!(
        family
            .iter()
            .all(|pid| !Path::new(&format!("/proc/{pid}")).exists())
    );
    assert!(report_page(&lab).contains("Unfinished."));
    let rows = report_rows(&lab);
    let (kept, done) = (
        saved(&lab, &rows[0], 1, "client-1.json"),
        rows.iter().map(|row| number(row, "runs") as usize).sum(),
    );

    assert!((1..4).contains(&done), "{done} runs before the signal");

    let resumed = command().run().succeeded();
    let order: Vec<_> = resumed
        .stderr
        .lines()
        .filter_map(|line| line.split_once("left: ")?.1.split_once(" B,"))
        .map(|(run, _)| run)
        .collect();
    let all = [(1, 256), (1, 512), (2, 512), (2, 256)]
        .map(|(round, size)| format!("round {round}, GPSPM blocking, {size}"));
    assert_eq!(order, all[done..]);
    assert_eq!(column(&report_rows(&lab), "runs"), ["2", "2"]);
    assert_eq!(saved(&lab, &rows[0], 1, "client-1.json"), kept);
    let again = command().args(["--fio", "./no-fio"]).run().succeeded();
    assert!(again.stderr.starts_with("Nothing was run: "), "{again}");
}

#[test]
fn a_failed_point_on_shm_is_shown_and_tried_again_while_the_rest_go_on() {
    let lab = Lab::new();
    let port = lab.ports(3);
    let command = || sweep(&lab, port, &plan(1, briefly(), "threads = [3, 1]")).arg("--local");
    // The run of three threads waits at a gate, until a stranger has taken one of its ports.
    lab.shell(
        r#"cat > gated-fio << END
#!/bin/bash
jobs=\$(cat)
until [[ \$* != *json+* || \$jobs != *numjobs=3* || -e $PWD/gate ]]; do sleep 0.02; done
exec fio "\$@" <<< "\$jobs"
END
chmod +x gated-fio"#,
    );
    let mut first = command().arg("--fio").arg(lab.path("gated-fio")).start();
    first.wait_for("1/2, ");
    let stranger = lab
        .fio([lab.server(port + 2).with("busy_wait_polling=0")])
        .listening();
    lab.file("gate", "");
    first.finish().failed_with(&[
        "Failed: GPSPM blocking",
        "the target on this host",
        "1 run failed",
    ]);
    assert_eq!(
        stranger.interrupt().report("server").counter("clients"),
        0,
        "a sweep writes only to its own server"
    );
    let rows = report_rows(&lab);
    assert_eq!(column(&rows, "status"), ["failed", "ok"]);
    assert!(
        rows[0]["remarks"].contains(&(port + 2).to_string()) && rows[0]["mean_us"].is_empty(),
        "{rows:?}"
    );
    assert!(report_page(&lab).contains("1 of 2 runs failed."));

    command().run().succeeded();
    let rows = report_rows(&lab);
    assert_eq!(column(&rows, "status"), ["ok", "ok"]);
    assert!(rows[0]["remarks"].contains("1 attempt failed"));
}

#[test]
fn a_folder_of_version_1_on_shm_resumes_under_its_own_ids() {
    let lab = Lab::new();
    let port = lab.ports(2);
    let command = || sweep(&lab, port, &plan(2, briefly(), "")).arg("--local");
    command().run().succeeded();
    let id = "gpspm-blocking-bs4096-t1-d1-b1-r0-random-rate0-load0-auto";
    lab.shell(&format!(
        "cd results/runs; rm -r blocking/2; mv blocking {id}"
    ));
    edit(&lab.path("results/results.json"), |json| {
        assert_eq!(json["version"], 3);
        json["version"] = 1.into();
        let backing = json["site"]["backing"].as_object_mut().unwrap();
        backing.retain(|key, _| ["kind", "persistent", "eadr"].contains(&key.as_str()));
    });

    let resumed = command().run().succeeded();
    assert!(resumed.stderr.contains("1/1, "), "{resumed}");
    assert_eq!(
        lab.shell("cd results/runs; echo */*").trim(),
        format!("{id}/1 {id}/2")
    );
    assert_eq!(column(&report_rows(&lab), "runs"), ["2"]);
}

#[test]
fn other_results_and_other_files_on_shm_are_never_overwritten() {
    let lab = Lab::new();
    let port = lab.ports(2);
    let command = |plan: &str| sweep(&lab, port, plan).arg("--local");
    let first = plan(1, briefly(), "");
    fs::create_dir(lab.path("results")).unwrap();
    let notes = lab.file("results/notes", "mine");
    command(&first).run().failed_with(&["holds other files"]);
    fs::remove_file(notes).unwrap();

    command(&first).run().succeeded();
    let everything = || lab.shell("find results -type f -exec sha256sum {} + | sort");
    let before = everything();
    assert!(before.contains("1/client-1.json"), "{before}");
    command(&plan(1, "70ms", ""))
        .run()
        .failed_with(&["another sweep", "plan.runtime_ms was 50 and is now 70"]);
    command(&plan(1, briefly(), "depth = 2"))
        .run()
        .failed_with(&["depth was 1 and is now 2"]);
    command(&first)
        .args(["--client-cpus", "0"])
        .run()
        .failed_with(&["setup.client_cpus"]);
    command(&first)
        .args(["--label", "after"])
        .run()
        .failed_with(&["label was null and is now \"after\""]);
    command(&format!(
        "# The same plan.\r\n{}",
        first.replace("'1m'", "'1024KiB'")
    ))
    .run()
    .succeeded();
    assert_eq!(everything(), before);

    lab.shell(r#"rm -r results/runs; sed -i 's/"fio-3\.[0-9]*"/"fio-3.1"/' results/results.json"#);
    command(&first)
        .run()
        .failed_with(&["versions.fio was \"fio-3.1\""]);
}

#[test]
fn a_folder_on_shm_names_its_commit_and_no_other_release_adds_runs_to_it() {
    let lab = Lab::new();
    let version = fiorpma(&lab).arg("--version").run().succeeded().stdout;
    assert_eq!(version, format!("fiorpma {}\n", release::name()));

    let port = lab.ports(2);
    let command = || sweep(&lab, port, &plan(2, briefly(), "")).arg("--local");
    command().run().succeeded();
    edit(&lab.path("results/results.json"), |json| {
        assert_eq!(json.get("commit"), Some(&release::COMMIT.into()));
        json["commit"] = "0ld0ld0".into();
    });
    let complete = command().run().succeeded();
    assert!(complete.stderr.contains("Nothing was run"), "{complete}");

    lab.shell("rm -r results/runs/*/2");
    let began = format!("fiorpma {} (0ld0ld0) began", release::VERSION);
    command().run().failed_with(&[&began, &release::name()]);
    assert_eq!(
        lab.shell("echo results/runs/*/*"),
        "results/runs/blocking/1\n"
    );
}
