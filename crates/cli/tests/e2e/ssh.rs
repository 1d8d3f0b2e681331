//! Sweeps and the doctor on hosts that are reached through a real sshd.

use std::{fs, net::TcpListener, os::unix::fs::symlink};

use harness::{Fio, Lab, Process, Signal, guest, wait_until};
use rustix::process::{Pid, kill_process, kill_process_group};
use serde_json::Value;

use crate::{common::*, script::script, sshd::*};

fn hosts(lab: &Lab) -> [Sshd; 2] {
    ["a", "b"].map(|alias| Sshd::start(lab, alias, ""))
}

fn sweep_between(lab: &Lab, port: u16, plan: &str, target: &str, client: &str) -> Fio {
    with_ssh(lab, sweep(lab, port, plan)).args(["--shm", "--target", target, "--client", client])
}

fn manifest(lab: &Lab) -> Value {
    serde_json::from_slice(&fs::read(lab.path("results/results.json")).unwrap()).unwrap()
}

#[test]
fn one_command_on_shm_takes_two_hosts_to_a_report_with_one_login_each() {
    let lab = Lab::new();
    let [a, b] = hosts(&lab);
    // The target has fiorpma as `make install` leaves it, outside its loader's path.
    fs::remove_file(lab.path("a/bin/fiorpma")).unwrap();
    fs::copy(env!("CARGO_BIN_EXE_fiorpma"), lab.path("a/bin/fiorpma")).unwrap();
    fs::create_dir(lab.path("a/lib")).unwrap();
    symlink(harness::library(), lab.path("a/lib/libfiorpma.so")).unwrap();
    let spy = r#"jobs=$(cat); echo "$* $(env)" >> $here/visible; grep ^token= <<< "$jobs" >> $here/tokens
                 PATH=${PATH#*:} exec fio "$@" < <(echo "$jobs")"#;
    script(&lab, "b/bin/fio", spy);

    let user = lab.shell("id -un");
    let client = format!("ssh://{}@127.0.0.1:{}", user.trim(), b.port);
    let (port, plan) = (lab.ports(2), plan(2, briefly(), ""));
    let command =
        || sweep_between(&lab, port, &plan, &a.host, &client).args(["--fio", "no-fio-here"]);
    let dry = command().arg("--dry-run").run().succeeded().stdout;
    assert!(dry.contains(&format!("# For client {client}\n")), "{dry}");
    assert_eq!([a.logins(), b.logins()], [0, 0]);

    let run = command().run().succeeded();
    assert_eq!(left_behind(&lab), [""; 0]);
    assert_eq!([a.logins(), b.logins()], [1, 1]);
    let (rows, setup) = (report_rows(&lab), &manifest(&lab)["setup"]);
    assert_eq!([&setup["target"], &setup["clients"][0]], [&a.host, &client]);
    assert!(report_page(&lab).contains(&client) && number(&rows[0], "kiops") > 0.0);
    assert!(!saved(&lab, &rows[0], 2, "client-1.lat.0.log").is_empty());
    let plugin = format!("ioengine={}", lab.path("a/lib/libfiorpma.so").display());
    assert!(saved(&lab, &rows[0], 2, "target.fio").contains(&plugin));
    let token = lab.shell("sort -u tokens | cut -d = -f 2");
    let shown = lab.shell("cat visible; find results -type f -exec cat {} +") + &run.stderr;
    assert!(token.trim().len() == 32 && !shown.contains(token.trim()));

    lab.shell("rm -r results/runs/*/2");
    command().run().succeeded();
    assert!(saved(&lab, &rows[0], 2, "client-1.json").contains("\"jobs\""));
    assert!(command().run().succeeded().stderr.contains("is complete"));
    assert_eq!([a.logins(), b.logins()], [2, 2]);
}

#[test]
fn replicas_on_shm_mix_ssh_hosts_a_fio_server_and_this_host() {
    let lab = Lab::new();
    let ([a, b], server) = (hosts(&lab), FioServer::start(&lab, lab.program("fio")));
    let plan = plan(1, briefly(), "replicas = 3");
    sweep_between(&lab, lab.ports(8), &plan, &a.host, &b.host)
        .args([
            "--target",
            &server.address,
            "--target",
            &a.host,
            "--client",
            "local",
        ])
        .run()
        .succeeded();
    let rows = report_rows(&lab);
    assert!(rows[1]["host"].contains(&b.host), "{rows:?}");
    assert_agrees_with_fio(&rows[1], &saved(&lab, &rows[1], 1, "client-1.json"));
    assert_eq!([a.logins(), b.logins()], [1, 1]);
}

/// Its fio has been started on both hosts, for a run that would take an hour.
fn endless_sweep(lab: &Lab, target: &str, client: &str) -> Process {
    let (port, plan) = (lab.ports(2), plan(1, "1h", "load = 10\nrate = 100"));
    let mut sweep = sweep_between(lab, port, &plan, target, client).start();
    sweep.wait_for("1/1, ");
    wait_for_a_connection(port);
    sweep
}

fn pid(number: u32) -> Pid {
    Pid::from_raw(number as i32).unwrap()
}

#[test]
fn a_sweep_on_shm_leaves_nothing_behind_whichever_signal_ends_it() {
    let lab = Lab::new();
    let [a, b] = hosts(&lab);
    let finish = |sweep: Process, code| {
        assert_eq!(sweep.finish().code(), code);
        wait_until_nothing_is_left(&lab);
        fs::remove_dir_all(lab.path("results")).unwrap();
    };
    // A terminal's Ctrl-C reaches ssh as well.
    let sweep = endless_sweep(&lab, &a.host, &b.host);
    kill_process_group(pid(sweep.pids()[0]), Signal::INT).unwrap();
    finish(sweep, Some(130));

    let sweep = endless_sweep(&lab, &a.host, &b.host);
    sweep.signal(Signal::TERM);
    finish(sweep, Some(130));

    let sweep = endless_sweep(&lab, "local", &b.host);
    sweep.signal(Signal::KILL);
    finish(sweep, None);
}

#[test]
fn a_lost_connection_on_shm_ends_the_sweep_and_every_job() {
    let lab = Lab::new();
    let [a, b] = hosts(&lab);
    // ssh itself, and then the agent, which gets no chance to clean up.
    for victim in ["-- a exec", "fiorpma agent"] {
        let sweep = endless_sweep(&lab, &a.host, &b.host);
        let family = [sweep.pids(), a.process.pids()].concat();
        let is_victim = |(pid, line): &(u32, String)| family.contains(pid) && line.contains(victim);
        let (number, _) = running(&lab).into_iter().find(is_victim).unwrap();
        kill_process(pid(number), Signal::KILL).unwrap();
        let lost = "the ssh connection to ssh://a was lost";
        sweep
            .finish()
            .failed_with(&[lost, "The same command resumes"]);
        wait_until_nothing_is_left(&lab);
        assert_eq!(column(&report_rows(&lab), "status"), ["not run"]);
        fs::remove_dir_all(lab.path("results")).unwrap();
    }
}

#[test]
fn a_failed_run_on_shm_names_its_host_and_leaves_nothing_behind() {
    let lab = Lab::new();
    let [a, b] = hosts(&lab);
    let failing = r#"jobs=$(cat); exec fio "$@" < <(echo "${jobs/rw=randwrite/rw=nonsense}")"#;
    sweep_between(
        &lab,
        lab.ports(2),
        &plan(1, briefly(), ""),
        &a.host,
        &b.host,
    )
    .arg("--remote-fio")
    .arg(script(&lab, "it's a fio", failing))
    .run()
    .failed_with(&["client ssh://b: ", "1 run failed"]);
    assert_eq!(left_behind(&lab), [""; 0]);
}

#[test]
fn every_host_on_shm_that_cannot_be_used_is_named_with_what_to_do() {
    let lab = Lab::new();
    let good = Sshd::start(&lab, "good", "");
    let with = |alias: &str, program: &str, body: &str| {
        let sshd = Sshd::start(&lab, alias, "");
        script(&lab, &format!("{alias}/bin/{program}"), body);
        sshd
    };
    let changed = Sshd::start(&lab, "changed", "");
    lab.shell(r#"echo "changed $(cat user_key.pub)" >> known_hosts"#);
    let no_key = "AuthorizedKeysFile none";
    let old = "echo \"error: unrecognized subcommand 'agent'\" >&2; exit 2";
    #[rustfmt::skip]
    let bad = [
        (Sshd::start(&lab, "stranger", ""), "does not know its host key: run `ssh stranger` once"),
        (changed, "its host key is not the one that ssh knows"),
        (Sshd::start(&lab, "keyless", no_key), "refuses the login"),
        (Sshd::start(&lab, "password", &format!("{no_key}\nPasswordAuthentication yes")), "asks for a password, and there is no terminal"),
        (with("bare", "fiorpma", "exec no-fiorpma-here"), "install it there, or give its path with --remote-fiorpma"),
        (with("old", "fiorpma", old), "its fiorpma is older than 0.2.0"),
        (with("new", "fiorpma", "echo fiorpma-agent 7.0.0; cat"), "its fiorpma is 7.0.0"),
        (with("fioless", "fio", "exit 1"), "fio cannot be run there: install it"),
    ];
    let closed = format!("ssh://127.0.0.1:{}", lab.port());
    let command = |client| {
        sweep_between(
            &lab,
            lab.ports(20),
            &plan(1, briefly(), ""),
            &good.host,
            client,
        )
    };
    let clients = bad.iter().flat_map(|(it, _)| ["--client", &it.host]);
    let run = command(&closed).args(clients).run();
    let run = run.failed_with(&["nothing was run", "Connection refused"]);
    let expected = bad.iter().map(|(it, words)| (&it.host, *words));
    for (host, words) in expected.chain([(&closed, "cannot be reached")]) {
        let names_it =
            |line: &str| line.starts_with(&format!("  client {host}: ")) && line.contains(words);
        assert!(run.stderr.lines().any(names_it), "{host}: {run}");
    }
    assert!(!run.stderr.contains("target ssh://good:") && !lab.path("results").exists());
    assert_eq!(left_behind(&lab), [""; 0]);

    command("local")
        .args(["--remote-plugin", "/no/libfiorpma.so"])
        .run()
        .failed_with(&[
            "target ssh://good: fio cannot load the plugin",
            "install fiorpma there",
        ]);
}

#[test]
fn a_login_on_shm_that_hangs_ends_with_the_command() {
    let lab = Lab::new();
    let a = Sshd::start(&lab, "a", "");
    // It takes a connection, and says nothing.
    let silent = TcpListener::bind(("127.0.0.1", lab.port())).unwrap();
    let host = format!("{}:{}", a.host, silent.local_addr().unwrap().port());
    for (signal, code) in [(Signal::INT, Some(130)), (Signal::KILL, None)] {
        // With a way to ask for a password, a login has no time limit.
        let sweep = sweep_between(&lab, lab.ports(2), &plan(1, briefly(), ""), &host, "local")
            .env("SSH_ASKPASS_REQUIRE", "force")
            .start();
        let _connection = silent.accept().unwrap();
        wait_until("the guard", || {
            let mut all = running(&lab).into_iter();
            all.find(|(_, line)| line.contains("fiorpma-guard"))
        });
        sweep.signal(signal);
        assert_eq!(sweep.finish().code(), code);
        wait_until_nothing_is_left(&lab);
    }
}

#[test]
fn a_passphrase_on_shm_is_asked_for_once_in_a_terminal() {
    let lab = Lab::new();
    let a = Sshd::start(&lab, "a", "");
    lab.shell("ssh-keygen -q -p -N secret -f user_key");
    let typist = r#"{ until grep -qs 'Enter passphrase' screen; do sleep 0.05; done; echo secret; } |
                    SHELL=/bin/bash script -qfec "${*@Q}" screen"#;
    let command = sweep(&lab, lab.ports(2), &plan(2, briefly(), ""));
    let run = in_lab(&lab, command.under([script(&lab, "typist", typist)]))
        .args(["--shm", "--target", &a.host, "--client", &a.host])
        .run()
        .succeeded();
    assert_eq!(run.stdout.matches("Enter passphrase").count(), 1, "{run}");
    assert_eq!(column(&report_rows(&lab), "status"), ["ok"]);
}

#[test]
fn a_name_on_shm_that_is_no_name_never_reaches_ssh() {
    let lab = Lab::new();
    fs::create_dir(lab.path("bin")).unwrap();
    script(&lab, "bin/ssh", "touch $here/reached");
    for host in [
        "ssh://-oProxyCommand=x",
        "ssh://a\nexec_prerun=x",
        "ssh://$(x)@a",
    ] {
        for words in [
            &["doctor"][..],
            &["sweep", "--shm", "--out", "results", "--target"],
        ] {
            let run = with_ssh(&lab, fiorpma(&lab)).args(words).arg(host).run();
            assert!(
                run.code() == Some(2) && run.stderr.contains("ssh://[USER@]HOST[:PORT]"),
                "{run}"
            );
        }
    }
    assert!(!lab.path("reached").exists());
}

fn doctor(lab: &Lab, hosts: &[&str]) -> Fio {
    let command = with_ssh(lab, fiorpma(lab)).arg("doctor").args(hosts);
    command.arg("--plugin").arg(harness::library())
}

#[test]
fn the_doctor_on_shm_checks_each_host_and_then_a_job_each_way() {
    let lab = Lab::new();
    let [a, b] = hosts(&lab);
    let printed = doctor(&lab, &[&a.host, &b.host]).run().succeeded().stdout;
    for words in [
        "On ssh://a:\nok ",
        "On ssh://b:\nok ",
        "Between the hosts:\nok ",
    ] {
        assert!(printed.contains(words), "{printed}");
    }
    for way in ["from ssh://a to ssh://b", "from ssh://b to ssh://a"] {
        let has_passed = |line: &str| line.contains(way) && line.ends_with("all that it wrote");
        assert!(printed.lines().any(has_passed), "{printed}");
    }
    assert_eq!(left_behind(&lab), [""; 0]);

    // Each is well by itself, and one's clients of a pair lose their token.
    let body = r#"jobs=$(cat); [[ $jobs != *role=client*connect_timeout=10* ]] || jobs=${jobs/token=/token=x}
                  PATH=${PATH#*:} exec fio "$@" < <(echo "$jobs")"#;
    script(&lab, "b/bin/fio", body);
    let closed = format!("ssh://127.0.0.1:{}", lab.port());
    let run = doctor(&lab, &["local", &b.host, &closed, "--json"]).run();
    let json: Value = serde_json::from_str(&run.stdout).unwrap();
    let errors = json["findings"].as_array().unwrap().iter();
    let errors = Vec::from_iter(errors.filter(|it| it["level"] == "error"));
    assert!(run.code() == Some(1) && json["can_run"] == false, "{run}");
    assert_eq!([&errors[0]["host"], &errors[0]["check"]], [&closed, "ssh"]);
    let message = errors[1]["message"].as_str().unwrap();
    assert!(
        message.starts_with("a job from ssh://b to local") && message.contains("token"),
        "{run}"
    );
}

#[test]
#[ignore = "needs the guest"]
fn ssh_hosts_tell_their_address_and_run_the_engine_and_perftest_on_it() {
    let lab = Lab::alone();
    let [a, b] = hosts(&lab);
    let plan = lab.file("plan.toml", plan(1, briefly(), "baseline = 'perftest'"));
    let port = lab.ports(2).to_string();
    with_ssh(&lab, fiorpma(&lab))
        .args([
            "sweep", "--target", &a.host, "--client", &b.host, "--port", &port,
        ])
        .arg("--plan")
        .arg(plan)
        .arg("--out")
        .arg(lab.path("results"))
        .run()
        .succeeded();
    assert_eq!(manifest(&lab)["setup"]["address"], guest::ADDRESS);
    let rows = report_rows(&lab);
    assert_eq!(column(&rows, "status"), ["ok", "ok"], "{rows:?}");
    assert_agrees_with_fio(&rows[0], &saved(&lab, &rows[0], 1, "client-1.json"));

    let printed = doctor(&lab, &["local", &a.host]).run().succeeded().stdout;
    let job = format!("a job from local to ssh://a at {} (", guest::ADDRESS);
    let has_passed = |line: &str| line.starts_with("ok") && line.contains(&job);
    assert!(printed.lines().any(has_passed), "{printed}");
    assert_eq!(left_behind(&lab), [""; 0]);
}
