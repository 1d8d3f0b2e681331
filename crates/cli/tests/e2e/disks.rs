//! Sweeps on disks, and with `method = "copy"`.

use std::{fs, os::unix::fs::MetadataExt};

use harness::{Lab, MIB, guest};
use serde_json::Value;

use crate::{common::*, doctor};

fn record(lab: &Lab, row: &Row, end: &str) -> Value {
    serde_json::from_str(&saved(lab, row, 1, &format!("{end}.report.0.json"))).unwrap()
}

#[track_caller]
fn assert_has(text: &str, all: &[&str]) {
    for words in all {
        assert!(text.contains(words), "no {words:?} in {text}");
    }
}

#[track_caller]
fn assert_share_of(row: &Row, local: &Row) {
    for figure in ["kiops", "mean_us"] {
        let (share, exact) = (
            number(row, &format!("{figure}_of_local")),
            number(row, figure) / number(local, figure),
        );
        assert!((share / exact - 1.0).abs() < 0.01, "{row:?} {local:?}");
    }
}

#[test]
fn copy_is_a_method_like_the_others_and_gets_staging_memory_for_its_depth_on_shm() {
    let lab = Lab::new();
    let axes = "method = 'copy'\nblock_size = '1m'\ndepth = [32, 1025]\nwire = ['auto', 'classic']";
    let command = sweep(&lab, lab.ports(2), &plan(1, "200ms", axes));
    command.arg("--local").run().succeeded();
    let rows = report_rows(&lab);
    assert_eq!(
        column(&rows, "status"),
        ["ok", "not possible", "not possible", "not possible"]
    );
    assert_has(&rows[1]["remarks"], &["no depth above 1024"]);
    assert_has(&rows[2]["remarks"], &["wire=classic"]);
    assert_agrees_with_fio(&rows[0], &saved(&lab, &rows[0], 1, "client-1.json"));
    assert_has(&saved(&lab, &rows[0], 1, "client-1.log"), &["method=copy"]);
    let staging = &record(&lab, &rows[0], "client-1")["backing"]["staging_bytes"];
    assert!(staging.as_u64().unwrap() >= 32 * MIB);
    assert_has(&report_page(&lab), &["Copy blocking"]);
}

#[test]
fn a_sparse_file_on_shm_is_filled_and_measured_beside_its_local_baseline() {
    let lab = Lab::new();
    // The scratch folder may be on tmpfs.
    let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    file.as_file().set_len(1 << 40).unwrap();
    let study = |axes: &str| {
        format!("\n[[study]]\nshow = 'latency'\nagainst = 'depth'\nwait = 'blocking'\n{axes}")
    };
    let axes = "method = ['gpspm', 'copy']\ndepth = 4\ndisk_flush = 'each'\nbaseline = 'local'";
    let more = [
        "block_size = 100",
        "persist = ['never', 'fsync']\nread_percent = 50",
        "threads = 2\nreplicas = 2\nappend_log = true",
        "wire = 'classic'",
    ];
    let plan = plan(1, "200ms", axes) + &more.map(study).concat();
    let port = lab.ports(5);
    let command = || {
        let flags = ["--local", "--yes", "--offset", "512g", "--workspace"];
        sweep(&lab, port, &plan).args(flags).arg(file.path())
    };
    let run = command().run().succeeded();
    assert_has(&run.stderr, &["Writing 4 MiB once"]);
    let allocated = file.as_file().metadata().unwrap().blocks() * 512;
    assert!((4 * MIB..5 * MIB).contains(&allocated), "{allocated}");

    let rows = report_rows(&lab);
    let [each, local, small, .., classic] = &rows[..] else {
        panic!("{rows:?}")
    };
    assert_eq!(column(&rows[..6], "status"), ["ok"; 6], "{run}");
    assert_has(
        &classic["remarks"],
        &["a disk takes no client with wire=classic"],
    );
    assert_eq!(local["id"], "local-d4-each");
    assert_has(&saved(&lab, local, 1, "target.fio"), &["iodepth=4\n"]);
    assert_has(&saved(&lab, local, 1, "target.log"), &["disk_flush=each"]);
    let served = record(&lab, each, "target");
    assert_eq!(served["options"]["disk_flush"], "each");
    assert_eq!(served["backing"]["disk"]["holes"], false);

    let buffered = &record(&lab, small, "target")["counters"]["buffered_writes"];
    assert_figure(small, "buffered_writes", buffered.as_f64().unwrap());
    assert_has(
        &small["remarks"],
        &[&format!("{buffered} of {buffered} writes went through")],
    );
    let disk = &figures(&lab, "results", &[])["sweeps"][0]["disks"][0];
    assert_eq!(disk, &served["backing"]["disk"]);
    let file_system = format!("file system {}", disk["file_system"].as_str().unwrap());
    assert_has(
        &report_page(&lab),
        &[&file_system, "Local disk", "Buffered writes", "io_uring"],
    );

    fs::remove_dir_all(lab.path("results/runs/local-d4-each")).unwrap();
    let resumed = command().run().succeeded().stderr;
    assert!(
        resumed.contains("1/1, ") && !resumed.contains("Writing"),
        "{resumed}"
    );
}

#[test]
fn a_plan_that_only_reads_on_shm_names_the_fill_before_it_asks_and_keeps_to_it() {
    let lab = Lab::new();
    let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    fs::write(file.path(), vec![0xa5; MIB as usize + 4096]).unwrap();
    file.as_file().set_len(3 * MIB).unwrap();
    let (before, port) = (fs::read(file.path()).unwrap(), lab.ports(2));
    let answering = |answer: &str| {
        let command = sweep(&lab, port, &plan(1, "200ms", "read_percent = 100"));
        let command = command
            .args(["--local", "--offset", "1m", "--workspace"])
            .arg(file.path());
        command
            .under(["sh", "-c", "echo $0 | \"$@\"", answer])
            .run()
    };
    answering("no").failed_with(&["only reads, it overwrites all 1 MiB", "give --yes"]);
    assert!(fs::read(file.path()).unwrap() == before);
    answering("yes").succeeded();
    let after = fs::read(file.path()).unwrap();
    let parts = after.chunks(MIB as usize).zip(before.chunks(MIB as usize));
    assert_eq!(
        Vec::from_iter(parts.map(|(now, then)| now == then)),
        [true, false, true]
    );
}

#[test]
#[ignore = "needs the guest"]
fn a_sweep_on_a_block_device_names_what_is_there_and_compares_it_with_its_local_baseline() {
    guest::require();
    let (lab, device) = (Lab::alone(), "/dev/vda");
    lab.shell("wipefs -aq /dev/vda && mkfs.ext4 -qF -Enodiscard /dev/vda 8m");
    let axes = "method = ['gpspm', 'apm', 'copy']\ndepth = 4\nbaseline = 'local'";
    let command = || sweep(&lab, lab.ports(2), &plan(1, "3s", axes)).args(["--workspace", device]);

    let mount = guest::Mount::new(&["-o", "ro", device], lab.path("mounted"));
    // The page cache of a mounted device differs from the device.
    let contents = || lab.shell("dd if=/dev/vda iflag=direct bs=1M count=1 status=none | cksum");
    let before = contents();
    let refused = command().args(["--local", "--yes"]).run();
    refused.failed_with(&["nothing was run", "vda is mounted at"]);
    let found = doctor::doctor(&lab).args(["--fio", "./no-fio"]).run();
    doctor::assert_found(
        &found,
        "note",
        "disk",
        "no FUA, 1 GiB: in use, as vda is mounted at",
    );
    doctor::assert_found(&found, "ok", "io_uring", "allowed");
    assert_eq!(contents(), before);
    drop(mount);
    let before = contents();

    let target = [FioServer::start(&lab, lab.program("fio"))];
    let holds = "HOLDS a file system or volume (ext4)";
    let unanswered = across(command(), &target).under(["sh", "-c", "echo no | \"$@\"", "sh"]);
    unanswered.run().failed_with(&[
        &format!("{} {holds}", target[0].address),
        "nothing was written",
    ]);
    assert_eq!(contents(), before);

    let run = command().args(["--local", "--yes"]).run().succeeded();
    assert_has(
        &run.stderr,
        &[&format!("this host {holds}"), "Writing 1 MiB once"],
    );
    let rows = report_rows(&lab);
    assert_eq!(
        column(&rows, "id"),
        ["blocking-d4", "apm-blocking-d4", "local-d4"]
    );
    assert_eq!(column(&rows, "status"), ["ok", "not possible", "ok"]);
    let facts = ["backing", "persistent", "buffered_writes"].map(|it| &*rows[0][it]);
    assert_eq!(facts, ["block", "true", "0"]);
    assert_ne!(contents(), before);
    assert_share_of(&rows[0], &rows[2]);
    let disk = "vda, model unknown, with a write cache, no FUA, sectors of 512 bytes";
    assert_has(
        &report_page(&lab),
        &[disk, "direct I/O through io_uring", "Local disk"],
    );
}

#[test]
#[ignore = "needs the guest"]
fn fsdax_without_paging_is_swept_with_copy_alone() {
    let lab = Lab::alone();
    let mount = guest::Mount::fsdax(lab.path("pmem"));
    let file = mount.path().join("file");
    fs::write(&file, vec![0; MIB as usize]).unwrap();
    let axes = "method = ['gpspm', 'copy']\nblock_size = 256";
    let command = sweep(&lab, lab.ports(2), &plan(1, briefly(), axes));
    command
        .args(["--local", "--yes", "--workspace"])
        .arg(&file)
        .run()
        .succeeded();
    let rows = report_rows(&lab);
    assert_eq!(column(&rows, "status"), ["not possible", "ok"]);
    assert_has(&rows[0]["remarks"], &["takes only method=copy"]);
    assert_eq!(
        [&rows[1]["backing"], &rows[1]["persistent"]],
        ["fsdax", "true"]
    );
    assert!(fs::read(&file).unwrap().iter().any(|&byte| byte != 0));
}
