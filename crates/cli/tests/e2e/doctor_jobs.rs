//! The doctor's check `rdma job`.

use std::path::Path;

use harness::{Fio, Lab, guest, native_flush, wait_until};

use crate::{
    common::fiorpma,
    doctor::{assert_found, doctor},
    script::fio_after,
};

fn with_plugin(doctor: Fio) -> Fio {
    doctor.arg("--plugin").arg(harness::library())
}

#[test]
#[ignore = "needs the guest"]
fn the_doctor_runs_a_job_on_each_address_and_passes_over_a_port_that_is_taken() {
    let lab = Lab::new();
    let port = lab.port();
    let stranger = lab.server(port).with("busy_wait_polling=0");
    let stranger = lab.fio([stranger]).listening();
    let first_try_collides = format!(
        r#"[[ $jobs != *serverip=* ]] || echo "$jobs" >> $here/jobs
           if [[ $jobs == *serverip={}* ]] && mkdir $here/collided 2> /dev/null; then
             jobs=$(sed 's/^port=.*/port={port}/' <<< "$jobs")
           fi"#,
        guest::ADDRESS
    );
    let command = with_plugin(doctor(&lab)).arg("--fio");
    let run = command
        .arg(fio_after(&lab, &first_try_collides))
        .run()
        .succeeded();
    for address in [guest::ADDRESS, guest::IPV6_ADDRESS] {
        let words = format!("{} port 1 at {address} read back", guest::device());
        assert_found(&run, "ok", "rdma job", &words);
    }
    let counts =
        lab.shell("for word in role=server role=client token=; do grep -c ^$word jobs; done");
    assert_eq!(counts, "3\n2\n5\n");
    let served = stranger.interrupt().report("server");
    assert_eq!(
        served.counter("clients") + served.counter("refused_clients"),
        0
    );
}

#[test]
#[ignore = "needs the guest"]
fn the_doctor_quotes_the_engine_on_a_card_that_fails() {
    let lab = Lab::new();
    let run = with_plugin(doctor(&lab))
        .on_stand_in("failing")
        .run()
        .succeeded();
    assert_found(&run, "warning", "rdma job", "ibv_post_send failed");
    assert!(run.stdout.contains("doctor --thorough") && !run.stdout.contains("read back"));
}

#[test]
#[ignore = "needs the guest"]
fn the_doctor_finds_data_that_does_not_come_back() {
    let lab = Lab::new();
    let never_writes = r#"[[ $jobs != *role=client* ]] || jobs+=$'\nverify_only=1'"#;
    let command = with_plugin(doctor(&lab)).arg("--fio");
    let run = command.arg(fio_after(&lab, never_writes)).run().succeeded();
    assert_found(&run, "warning", "rdma job", "not what was written");
}

#[test]
#[ignore = "needs the guest"]
fn ctrl_c_ends_the_doctors_job() {
    let lab = Lab::new();
    let endless =
        r#"[[ $jobs != *role=client* ]] || { jobs+=$'\nthinktime=1s'; touch $here/begun; }"#;
    let command = with_plugin(doctor(&lab)).arg("--fio");
    let doctor = command.arg(fio_after(&lab, endless)).start();
    wait_until("the client", || lab.path("begun").exists().then_some(()));
    let family = doctor.pids();
    assert!(family.len() >= 3);
    assert_eq!(doctor.interrupt().code(), Some(130));
    let is_running = |pid| {
        let status = std::fs::read_to_string(Path::new(&format!("/proc/{pid}/status")));
        status.is_ok_and(|it| !it.contains("zombie"))
    };
    assert!(!family.iter().any(is_running));
}

#[test]
#[ignore = "needs the guest"]
fn the_thorough_doctor_tries_all_that_the_card_can_do() {
    let lab = Lab::alone();
    let command = with_plugin(fiorpma(&lab).args(["doctor", "--thorough"]));
    let run = command
        .start()
        .finish_within(std::time::Duration::from_secs(800))
        .succeeded();
    let block = run.stdout.split("```").nth(1).expect("a block");
    assert!(
        run.stdout.ends_with("```\n") && !block.contains("FAILED"),
        "{run}"
    );
    let kernel = lab.shell("uname -r");
    for fact in [
        &release::name(),
        "fio-3.",
        &kernel,
        guest::link_kind(),
        "MTU 4096",
    ] {
        assert!(block.contains(fact), "no {fact} in {block}");
    }
    let has_flush = native_flush::device_has_it() && native_flush::library_has_it();
    for (trials, count, is_possible) in [
        ("verbs, gpspm", 12, true),
        ("verbs, apm", 7, true),
        ("verbs, flush", 7, has_flush),
        ("verbs, copy", 8, true),
        ("librpma, copy", 8, guest::librpma_works()),
        ("librpma, gpspm", 12, guest::librpma_works()),
        ("librpma, apm", 7, guest::librpma_works()),
        ("librpma, flush", 7, false),
    ] {
        let outcome = if is_possible {
            ": ok"
        } else {
            ": not possible: "
        };
        let lines = block.lines().filter(|line| line.trim().starts_with(trials));
        let right = lines.filter(|line| line.contains(outcome));
        assert_eq!(right.count(), count, "{trials} in {block}");
    }
    let warns = |line: &str| line.starts_with("warning") && line.contains("rdma job");
    assert!(!run.stdout.lines().any(warns), "{run}");
}

#[test]
#[ignore = "needs the guest"]
fn the_doctors_job_passes_on_each_family_of_cards_on_soft_roce() {
    let lab = Lab::new();
    for family in ["mlx5", "bnxt_re", "irdma", "cxgb4"] {
        let run = with_plugin(doctor(&lab)).on_stand_in(family).run();
        assert_found(&run, "ok", "rdma job", guest::ADDRESS);
    }
}
